"""Reading with a size limit, and writing so that a crash never leaves half a file."""

import os
from pathlib import Path

from leakbench.errors import LeakbenchError, UsageError
from leakbench.units import format_bytes


def read_limited(path: Path, limit_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            too_large = os.fstat(file.fileno()).st_size > limit_bytes
            content = b"" if too_large else file.read(limit_bytes + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if too_large or len(content) > limit_bytes:
        raise UsageError(f"{path} is over the limit of {format_bytes(limit_bytes)}. Is it the right file?")
    return content


def is_stream(path: Path) -> bool:
    """A pipe, a device or a link such as /dev/stdout, which must be written through and not replaced."""
    return path.is_symlink() or (path.exists() and not path.is_file())


def write_atomically(path: Path, content: bytes | str) -> None:
    data = content.encode() if isinstance(content, str) else content
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        if is_stream(path):
            path.write_bytes(data)
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise LeakbenchError(
            f"Cannot write {path}: {error.strerror}. Free some space, or choose another place."
        ) from error
