"""Notes what the workload creates in /dev/shm.

Once such a file is closed, nothing outside the process can tell whose it is. Only what is noted here, or
bears the mark of one of its processes, is later removed.
"""

from __future__ import annotations

import os
import sys

_LOG = os.environ.get("LEAKBENCH_SHM_LOG", "")


def _note(path: object, source: object = "", even_if_there: bool = False) -> None:
    """A file that is renamed is the workload's only if its `source` was."""
    if not isinstance(path, (str, bytes, os.PathLike)) or not isinstance(source, (str, bytes, os.PathLike)):
        return
    try:
        name = os.path.abspath(os.fsencode(path))
        if name.startswith(b"/dev/shm/") and (even_if_there or not os.path.lexists(name)):
            log = os.open(_LOG, os.O_WRONLY | os.O_APPEND)
            try:
                origin = os.path.abspath(os.fsencode(source)) if source else b""
                os.write(log, b"%d\1%s\1%s\0" % (os.getpid(), name, origin))
            finally:
                os.close(log)
    except (OSError, ValueError):
        pass  # the workload's own call must go on as it would have


def _note_openmp_registration() -> None:
    """LLVM's OpenMP makes this file in every process, and a forked worker exits without removing it."""
    _note(f"/dev/shm/__KMP_REGISTERED_LIB_{os.getpid()}_{os.getuid()}", even_if_there=True)


def _audit(event: str, arguments: tuple[object, ...]) -> None:
    if event == "open":
        if isinstance(arguments[2], int) and arguments[2] & os.O_CREAT:
            _note(arguments[0])
    elif event == "os.mkdir":
        _note(arguments[0])
    elif event == "os.rename":
        _note(arguments[1], source=arguments[0])


def install() -> None:
    _note_openmp_registration()
    os.register_at_fork(after_in_child=_note_openmp_registration)
    if not hasattr(sys, "addaudithook"):  # Python 3.7 has neither hook
        return
    sys.addaudithook(_audit)
    try:
        import _posixshmem  # type: ignore[import-not-found]
    except ImportError:
        return
    shm_open = _posixshmem.shm_open

    def noting_shm_open(path: str, flags: int, mode: int = 0o777) -> int:
        if flags & os.O_CREAT:
            _note("/dev/shm/" + path.lstrip("/"))
        return int(shm_open(path, flags, mode))

    _posixshmem.shm_open = noting_shm_open
