"""What each kind of name may hold.

Names become paths, benchmark names and installers' arguments, so none may start with "-" or ".".
"""

import re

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
# No "::", brackets or slashes, which would name another channel or a URL.
CONDA = Form(
    r"[A-Za-z0-9_][A-Za-z0-9._-]*([ =<>!~][A-Za-z0-9 ._*=<>!~,|+]*)?",
    "a conda-forge package such as numpy=1.26",
)


def check_requirement(text: str) -> None:
    try:
        Requirement(text)
    except ValueError:
        raise UsageError(f"{text!r} is not a requirement. Write it like numpy or 'numpy==2.2.6'.") from None


def conda_name(text: str) -> str:
    return re.split(r"[ =<>!~]", text)[0]


def same_package(one: str, other: str) -> bool:
    return canonicalize_name(one) == canonicalize_name(other)
