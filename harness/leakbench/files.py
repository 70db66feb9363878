"""Reading with a size limit, and writing so that a crash never leaves half a file."""

import json
import os
import re
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from leakbench.errors import MachineError, UsageError
from leakbench.later_codes import with_known_codes
from leakbench.masking.data import mask_data
from leakbench.units import MIB, format_bytes

JSON_LIMIT_BYTES = 512 * MIB
_PARTIAL = ".leakbench-partial"
_ABANDONED_AFTER_S = 60  # judged by age, not by pid, since the writer may be on another machine
_SURROGATE = re.compile(r"[\ud800-\udfff]")

Stored = TypeVar("Stored")


class _Header(msgspec.Struct):
    format: int = 1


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


def read_json(path: Path, kind: type[Stored], newest_format: int, remedy: str) -> Stored:
    """Reads a file that leakbench stored, and masks any secret that an earlier release left in it.

    The format number is checked first, since a newer format may have any shape.
    """
    try:
        text = read_limited(path, JSON_LIMIT_BYTES).decode("utf-8-sig")
        if (version := msgspec.json.decode(text, type=_Header).format) > newest_format:
            raise UsageError(
                f"{path} is in format {version}, but this leakbench only reads formats up to "
                f"{newest_format}. Upgrade leakbench."
            )
        return mask_data(_decode(text, kind))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UsageError(f"{path} is damaged, or is another kind of file ({error}). {remedy}") from None


def _decode(text: str, kind: type[Stored]) -> Stored:
    try:
        return msgspec.json.decode(text, type=kind, dec_hook=_from_stored)
    except msgspec.ValidationError:
        data = with_known_codes(msgspec.json.decode(text), kind)
        return msgspec.convert(data, kind, dec_hook=_from_stored, str_keys=True)


def _from_stored(kind: Any, text: str) -> Any:
    """Decodes a custom class, which is stored as its `str` and has a `from_stored` method."""
    return kind.from_stored(text)


def write_json(path: Path, value: object) -> None:
    write_atomically(path, _encode(mask_data(value)) + b"\n")


def _encode(value: object) -> bytes:
    try:
        return msgspec.json.encode(value, enc_hook=str)
    except UnicodeEncodeError:  # a path need not be UTF-8, as JSON must
        text = json.dumps(msgspec.to_builtins(value, enc_hook=str), ensure_ascii=False)
        return msgspec.json.encode(json.loads(_as_utf_8(text)))


def _as_utf_8(text: str) -> bytes:
    """Puts the replacement character for each byte of a name that Python could not decode."""
    return _SURROGATE.sub("\N{REPLACEMENT CHARACTER}", text).encode()


def is_stream(path: Path) -> bool:
    """A pipe, a device or a descriptor such as /dev/stdout, which must be written and not replaced."""
    is_descriptor = path.is_symlink() and str(path.absolute()).startswith(("/dev/", "/proc/"))
    return is_descriptor or (path.exists() and not path.is_file())


def check_writable(path: Path | None) -> None:
    """Call this before long work, so that a bad path fails early. An existing file is not changed."""
    try:
        if path is not None and not is_stream(path):
            _partial_of(path).touch()
            _partial_of(path).unlink()
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None


def write_atomically(path: Path, content: bytes | str) -> None:
    data = content.encode() if isinstance(content, str) else content
    try:
        if is_stream(path):
            path.write_bytes(data)
            return
        partial = _partial_of(path)
        try:
            with partial.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(os.path.realpath(path))
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise unwritable(path, error) from error


def unwritable(path: Path, error: OSError) -> MachineError:
    return MachineError(f"Cannot write {path}: {error.strerror}. Free some space, or choose another place.")


def _partial_of(path: Path) -> Path:
    path = Path(os.path.realpath(path))  # a link stays a link
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned(path.parent)
    return path.with_name(f".{path.name}.{os.getpid()}{_PARTIAL}")


@cache
def _remove_abandoned(folder: Path) -> None:
    """Removes the partial files of killed writers. It runs once per folder, since a folder may be large."""
    for partial in folder.glob(f".*{_PARTIAL}"):
        with suppress(OSError):
            if partial.stat().st_mtime < time.time() - _ABANDONED_AFTER_S:
                partial.unlink()
