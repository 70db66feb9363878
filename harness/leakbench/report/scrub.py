"""Takes the user, the host, the home folder and any secret out of text that will be public."""

import getpass
import re
import socket
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from leakbench.masking import mask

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


class Scrubber:
    def __init__(self, folders: Mapping[Path, str] | None = None) -> None:
        """`folders` are further paths to hide, each with what stands in for it."""
        paths = {Path.home(): "~", Path.home().resolve(): "~", **(folders or {})}
        rules = {
            rf"(?<![\w.]){re.escape(str(path))}(?![\w-])": stand_in
            for path, stand_in in paths.items()
            if path.name
        }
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


def _user() -> str:
    with suppress(KeyError, OSError):  # a container may run under an id that has no name
        return getpass.getuser()
    return ""
