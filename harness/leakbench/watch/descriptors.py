"""Lets go of the descriptors that leakbench inherited and has handed on to the job."""

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

_STANDARD_ERROR = 2


def let_go_of_inherited(outputs: Collection[Path]) -> None:
    """Otherwise a pipe, a lock or a port would stay open after the job has closed it.

    Standard error stays, since the verdict goes there. So does a descriptor that one of the `outputs` names,
    as /dev/stdout does.
    """
    needed = []
    for path in outputs:
        with suppress(OSError):
            needed.append(path.stat())
    with open(os.devnull, "r+b") as nothing:
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            with suppress(OSError):  # the listing's own descriptor is closed by now
                is_needed = any(os.path.samestat(os.fstat(descriptor), status) for status in needed)
                if os.get_inheritable(descriptor) and descriptor != _STANDARD_ERROR and not is_needed:
                    os.dup2(nothing.fileno(), descriptor, inheritable=False)
