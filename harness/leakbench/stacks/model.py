"""What a stack is, once it exists."""

from pathlib import Path

from msgspec import Struct

from leakbench.errors import LeakbenchError
from leakbench.terms import Index


class Package(Struct, frozen=True, omit_defaults=True):
    name: str
    version: str
    index: Index
    build: str | None = None  # conda's build string


class Stack(Struct, frozen=True, kw_only=True):
    python: Path
    python_version: str
    packages: tuple[Package, ...]
    env: dict[str, str] = {}  # what a process needs on top of the caller's environment
    built: bool = True  # False for a user's own interpreter


class StackError(LeakbenchError):
    """The message gives the reason, and the path of the log where there is one."""
