"""Files for a copy of a process, which must never let go of the GIL, as Python's own files do.

Threads that were waiting for the GIL are missing from the copy, and it can hang on trying to wake them.
"""

from __future__ import annotations

import ctypes
import os

_CHUNK_BYTES = 65_536
# Made once, since an array type is a reference cycle, which would be left among the job's garbage.
_Chunk = ctypes.c_char * _CHUNK_BYTES
_libc = ctypes.PyDLL(None, use_errno=True)


def _checked(returned: int, path: str) -> int:
    if returned < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), path)
    return returned


def exists(path: str) -> bool:
    return bool(_libc.access(os.fsencode(path), os.F_OK) == 0)


def read(path: str) -> bytes:
    descriptor = _checked(_libc.open(os.fsencode(path), os.O_RDONLY), path)
    buffer = _Chunk()
    parts: list[bytes] = []
    try:
        while True:
            size = _checked(_libc.read(descriptor, buffer, ctypes.c_size_t(_CHUNK_BYTES)), path)
            if size == 0:
                return b"".join(parts)
            parts.append(buffer.raw[:size])
    finally:
        _libc.close(descriptor)


def write(path: str, content: bytes) -> None:
    descriptor = _checked(_libc.open(os.fsencode(path), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), path)
    try:
        written = 0
        while written < len(content):
            chunk = content[written : written + _CHUNK_BYTES]
            written += _checked(_libc.write(descriptor, chunk, ctypes.c_size_t(len(chunk))), path)
    finally:
        _libc.close(descriptor)


def replace(path: str, content: bytes) -> None:
    """Whoever reads the file finds all of it or none."""
    write(path + ".new", content)
    _checked(_libc.rename(os.fsencode(path + ".new"), os.fsencode(path)), path)


def remove(path: str) -> None:
    """The file need not exist."""
    _libc.unlink(os.fsencode(path))
