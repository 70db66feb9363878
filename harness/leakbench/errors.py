"""The failures that reach the user as a message, and the exit codes of the contract."""

from enum import IntEnum


class Exit(IntEnum):
    OK = 0
    FINDING = 1
    USAGE = 2
    UNMEASURED = 3


class LeakbenchError(Exception):
    """Something could not be built or measured. The message names the cause and the remedy."""

    exit_code = Exit.UNMEASURED


class UsageError(LeakbenchError):
    """A bad argument or a bad file."""

    exit_code = Exit.USAGE
