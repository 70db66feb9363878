"""The failures that reach the user as a message, and the documented exit codes."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import IntEnum

from leakbench.masking import mask
from leakbench.wording import printable


class Exit(IntEnum):
    OK = 0
    FINDING = 1
    USAGE = 2
    UNMEASURED = 3


def gravest(codes: Iterable[Exit]) -> Exit:
    return min(codes, key=[Exit.USAGE, Exit.FINDING, Exit.UNMEASURED, Exit.OK].index, default=Exit.OK)


class LeakbenchError(Exception):
    """Something could not be built or measured. The message names the cause and the remedy."""

    exit_code = Exit.UNMEASURED

    def __init__(self, *args: object) -> None:
        """Masked here, since pytest, a notebook or asv may be the one to print it."""
        super().__init__(*(mask(arg) if isinstance(arg, str) else arg for arg in args))


class UsageError(LeakbenchError):
    """A bad argument or a bad file."""

    exit_code = Exit.USAGE


class MachineError(LeakbenchError):
    """The network, the disk or the machine failed. This says nothing about the code or its packages."""


def require_linux() -> None:
    if not sys.platform.startswith("linux"):
        raise MachineError("Measuring needs Linux: run leakbench there, or in WSL 2 or a container.")


@contextmanager
def explained() -> Iterator[None]:
    """Turns an OSError that no stage foresaw into an error with a remedy."""
    try:
        yield
    except OSError as error:
        raise MachineError(f"{error}. Check the path, its permissions and the free space.") from error


@contextmanager
def exit_on_error() -> Iterator[None]:
    """For a program's entry point: a failure ends it with a message and its exit code."""
    try:
        with explained():
            yield
    except LeakbenchError as error:
        print(printable(f"leakbench: {error}"), file=sys.stderr)
        sys.exit(error.exit_code)
    except KeyboardInterrupt:
        print(
            "leakbench: Interrupted. The files written so far are intact. Run it again to finish.",
            file=sys.stderr,
        )
        sys.exit(Exit.UNMEASURED)
