"""The digests of a draft's files as they were written, which show later whether anyone has edited them.

They are the last key of result.json, so they go wherever the draft is copied. A hidden file would be left
out of a CI system's artifacts.
"""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import msgspec

RESULT = Path("result.json")
_KEY = b',"files":'
_END = b"}\n"


def with_record(files: Mapping[Path, bytes]) -> bytes:
    """Returns result.json with the digests added. Its own is that of the text without them."""
    digests = {str(name): _digest(content) for name, content in files.items()}
    return files[RESULT].removesuffix(_END) + _KEY + msgspec.json.encode(digests) + _END


def unedited_files(folder: Path) -> set[Path]:
    return {name for name, is_unedited in _compared(folder).items() if is_unedited}


def edited_files(folder: Path) -> list[Path]:
    return sorted(name for name, is_unedited in _compared(folder).items() if not is_unedited)


def _compared(folder: Path) -> dict[Path, bool]:
    """For each recorded file that is still there, whether it is unchanged. Old drafts have no record."""
    try:
        results, _, record = (folder / RESULT).read_bytes().rpartition(_KEY)
        digests = msgspec.json.decode(record.removesuffix(_END), type=dict[str, str])
    except (OSError, ValueError, msgspec.DecodeError):
        return {}
    compared = {}
    for text, digest in digests.items():
        name = Path(text)
        is_inside = not name.is_absolute() and ".." not in name.parts
        if is_inside and (folder / name).is_file():
            content = results + _END if name == RESULT else (folder / name).read_bytes()
            compared[name] = _digest(content) == digest
    return compared


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
