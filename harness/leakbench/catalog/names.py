"""What each kind of name may hold.

Names become paths, benchmark names and installers' arguments, so none may start with "-" or ".".
"""

import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from msgspec import Struct
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from leakbench.errors import UsageError


class Form(Struct, frozen=True):
    pattern: str
    wanted: str

    def fits(self, text: str) -> bool:
        return re.fullmatch(self.pattern, text) is not None

    def check(self, text: str) -> None:
        if not self.fits(text):
            raise UsageError(f"{text!r} is not {self.wanted}.")


IDENTIFIER = Form(r"[A-Za-z][A-Za-z0-9_]*", "a name of letters, digits and underscores")
PACKAGE = Form(r"[A-Za-z0-9][A-Za-z0-9._-]*(?<![.-])", "a package's name")
VERSION = Form(r"\d[A-Za-z0-9_.+!-]*", "a version such as 1.6.2")
PYTHON = Form(r"3\.\d+(\.\d+)?", "a Python version such as 3.11")
COMMIT = Form(r"[0-9a-f]{40}|[0-9a-f]{64}", "a commit's full hash")
REPOSITORY = Form(r"(https?|ssh|file)://[^\s#?]+", "a git repository's URL, such as https://example.org/lib")
# No "::", brackets or slashes, which would name another channel or a URL.
CONDA = Form(
    r"[A-Za-z0-9_][A-Za-z0-9._-]*([ =<>!~][A-Za-z0-9 ._*=<>!~,|+]*)?",
    "a conda-forge package such as numpy=1.26",
)


ARCHIVES = (".whl", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".zip")
_EXTRAS = r"(\[[\w\s,.-]*\])?"
_SOURCE = re.compile(rf"(?:({PACKAGE.pattern})\s*{_EXTRAS}\s*@\s*)?(.+?){_EXTRAS}(\s+;.+)?")


class Source(Struct, frozen=True):
    """A requirement that names a folder, a file or a URL in place of a release."""

    name: str | None  # None if the user gave no name, which is then known only after a build
    extras: str
    url: str
    marker: str

    def __str__(self) -> str:
        named = f"{self.name}{self.extras} @ {self.url}" if self.name else self.url + self.extras
        return named + self.marker


def source_of(text: str) -> Source | None:
    """As with pip, a bare word is a package's name even if a folder has that name too."""
    match = _SOURCE.fullmatch(text.strip())
    if match is None or text.startswith("-"):
        return None
    name, extras, place, late_extras, marker = match.groups("")
    if re.match(r"(git\+\w+|https?)://|file:", place):
        url = place.replace(" ", "%20")
    elif "://" not in place and (name or re.match(r"[.~]|[^;]*/", place) or place.endswith(ARCHIVES)):
        path, mark, inner = place.partition("#subdirectory=")
        url = Path(os.path.realpath(os.path.expanduser(path))).as_uri() + mark + inner
    else:
        return None
    return Source(name or None, extras or late_extras, url, marker)


def without_login(text: str) -> str:
    """A URL or a requirement without the user and password of its web address."""
    return re.sub(r"(https?://)[^/\s]*@", r"\1", text)


def local_path(url: str) -> Path:
    return Path(unquote(urlsplit(url).path))


def normal_requirement(text: str) -> str:
    """Checks a value of `--with`, and makes any path in it absolute."""
    if source := source_of(text):
        return str(source)
    check_requirement(text)
    return text


def check_requirement(text: str) -> None:
    try:
        url = Requirement(text).url
    except ValueError:
        raise UsageError(f"{text!r} is not a requirement. Write it like numpy or 'numpy==2.2.6'.") from None
    if url and not source_of(text):
        raise UsageError(f"{text!r} is not a URL that can be installed. Use https, file or git+.")


def conda_name(text: str) -> str:
    return re.split(r"[ =<>!~]", text)[0]


def same_package(name: str, other: str) -> bool:
    return canonicalize_name(name) == canonicalize_name(other)
