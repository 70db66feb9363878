"""Takes the user, the host, the home folder and any secret out of text that will be public."""

import getpass
import re
import socket
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from leakbench.masking import mask
from leakbench.results import Run, Watched

# These say nothing about a person, and are ordinary words in code: `root=`, `user_id`, "Ubuntu 22.04".
_ANONYMOUS = {
    "root",
    "user",
    "runner",
    "ubuntu",
    "admin",
    "test",
    "app",
    "worker",
    "nobody",
    "localhost",
    "vm",
}

# An e-mail address, or a name with a long number that is no usual size of a layer.
_FROM_DATA = re.compile(r"(?<=\.)([\w+-]+@[\w-]+\.\w+|(?:\w*[^\W\d])?(?!1024|2048|4096|8192)\d{4,}\w*)")


class Scrubber:
    def __init__(self, folders: Mapping[Path, str] | None = None, names: Collection[str] = ()) -> None:
        """`folders` are further paths to hide, each with what stands in for it. `names` are hidden too."""
        paths = {Path.home(): "~", Path.home().resolve(): "~", **(folders or {})}
        rules = {
            rf"(?<![\w.]){re.escape(str(path))}(?![\w-])": stand_in
            for path, stand_in in paths.items()
            if path.name
        }
        rules |= {rf"\b{re.escape(name)}\b": "<name>" for name in names}
        host = socket.gethostname()
        for name, stand_in in {host: "<host>", host.partition(".")[0]: "<host>", _user(): "<user>"}.items():
            if name and name.lower() not in _ANONYMOUS:
                rules[rf"(?<![A-Za-z0-9]){re.escape(name)}(?![A-Za-z0-9])"] = stand_in
        # In one pass, so that a stand-in is never itself replaced, and longest first.
        ordered = sorted(rules, key=len, reverse=True)
        self._pattern = re.compile("|".join(f"({pattern})" for pattern in ordered) or "(?!)")
        self._stand_ins = [rules[pattern] for pattern in ordered]

    def __call__(self, text: str) -> str:
        return self._pattern.sub(lambda match: self._stand_ins[(match.lastindex or 1) - 1], mask(text))


def names_from_data(run: Run, code: str = "") -> set[str]:
    """The attributes in its holders' paths that a job made from its data, such as `customer_4471`.

    Those that the `code` has are posted with it anyway.
    """
    paths = [container.path for container in run.series.containers] if run.series else []
    paths += [container.way for container in run.series.containers] if run.series else []
    if isinstance(run, Watched) and run.peak:
        paths += [text for holder in run.peak.holders for text in (holder.path, holder.entry)]
    return {name for path in paths for name in _FROM_DATA.findall(path) if name not in code}


def _user() -> str:
    with suppress(KeyError, OSError):  # a container may run under an id that has no name
        return getpass.getuser()
    return ""
