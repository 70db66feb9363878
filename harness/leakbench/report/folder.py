"""Puts a report's files into a folder. What an earlier report wrote is replaced, and nothing else ever is."""

import hashlib
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path

import msgspec

from leakbench.errors import UsageError
from leakbench.files import check_writable, write_atomically
from leakbench.repro.script import MARK, SCRIPT
from leakbench.sharding import copy_whole

RESULT = Path("result.json")
_KEY = b',"files":'
_END = b"}\n"

ISSUE = Path("issue.md")
CONDA_FILE = Path("environment.yml")
PICTURE = Path("memory.png")
_MARKED = (ISSUE, SCRIPT, CONDA_FILE)  # these contain MARK
_OF_EVERY_DRAFT = (*_MARKED, PICTURE, RESULT)
_BYTECODE = "__pycache__"  # left by whoever ran the script


def with_record(files: Mapping[Path, bytes]) -> bytes:
    """Returns result.json with the digests added. Its own is that of the text without them.

    They show later whether anyone has edited the draft. As the last key of result.json, they go wherever the
    draft is copied. A hidden file would be left out of a CI system's artifacts.
    """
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


def check_folder(out: Path, workload: Path) -> None:
    """Refuses, before anything is measured, a folder in which the report would replace other files."""
    if out.exists() and not out.is_dir():
        raise UsageError(f"{out} is not a folder. Give --out a folder, which need not exist.")
    if (out / SCRIPT).resolve() == workload:
        raise UsageError(f"The report would replace the workload, {workload}. Choose another --out.")
    if (out / RESULT).resolve() == workload.resolve():
        raise UsageError(f"The report would replace {workload}, from which it is made. Choose another --out.")
    in_the_way = [str(name) for name in _OF_EVERY_DRAFT if (out / name).exists()]
    if in_the_way and not _holds_a_draft(out):
        raise UsageError(
            f"{out} holds {', '.join(in_the_way)}, which the report would overwrite and which no earlier "
            "report wrote. Choose another --out."
        )
    check_writable(out / ISSUE)


def changed_files(folder: Path) -> list[Path]:
    """The files of its draft that are not known to be as leakbench wrote them."""
    unedited = unedited_files(folder)
    unknown = {name for name in _OF_EVERY_DRAFT if (folder / name).exists() and name not in unedited}
    return sorted({*edited_files(folder), *unknown})


def folder_for_draft(out: Path) -> Path:
    """An edited draft stays whole, since it describes the script and the plot beside it."""
    folder, number = out, 1
    while folder.is_file() or changed_files(folder):
        number += 1
        folder = out / f"draft-{number}"
    return folder


def why_kept(out: Path, folder: Path) -> str | None:
    """Tells the user that the draft went to `folder`, if that is not `out`."""
    if folder == out:
        return None
    if edited := edited_files(out):
        cause = f"you have edited {', '.join(map(str, edited))}"
    else:
        cause = "leakbench has no record of what it wrote there, and you may have edited it"
    return (
        f"The draft in {out} was kept, because {cause}. The new draft is in {folder}. "
        "To have the old one replaced, remove its files."
    )


def write_files(folder: Path, files: Mapping[Path, bytes]) -> tuple[Path, ...]:
    """Returns the files that now have this content. One that no report wrote is left as it is."""
    earlier = unedited_files(folder)
    # The user's own module may lie here, if this is the workload's folder. It must never count as a copy.
    ours = {
        name: content for name, content in files.items() if name in earlier or not (folder / name).exists()
    }
    already_there = [name for name in files if name not in ours and _has(folder / name, files[name])]
    if RESULT in ours:
        ours[RESULT] = with_record(ours)
    _replace(folder, earlier, ours)
    return tuple(folder / name for name in files if name in ours or name in already_there)


def place_for_copy(source: Path, wanted: Path) -> Path:
    """`wanted`, or else a numbered folder beside it, where a copy of a draft would replace nobody's work."""
    files = _contents(source)

    def is_free(folder: Path) -> bool:
        if folder.is_file():
            return False
        differing = {name for name, content in files.items() if not _has(folder / name, content)}
        foreign = {name for name in differing if (folder / name).exists()} - unedited_files(folder)
        return not differing or not (foreign or changed_files(folder))

    return next(filter(is_free, _numbered(wanted)))


def copy_draft(source: Path, folder: Path) -> None:
    """`folder` comes from `place_for_copy`."""
    if folder.exists():
        _replace(folder, unedited_files(folder), _contents(source))
    else:
        copy_whole(source, folder)


def remove_draft(folder: Path) -> bool:
    """Removes the folder, unless someone has edited a file in it or added one."""
    if folder.is_symlink() or set(_names(folder)) - unedited_files(folder):
        return False
    shutil.rmtree(folder)
    return True


def _replace(folder: Path, earlier: set[Path], files: Mapping[Path, bytes]) -> None:
    for name in earlier - files.keys():  # a script left from an earlier leak would contradict this report
        (folder / name).unlink()
        for parent in name.parents[:-1]:
            with suppress(OSError):  # it holds something else
                (folder / parent).rmdir()
    # The record goes last, so that it never vouches for a file that was not written.
    for name in sorted(files, key=lambda name: name == RESULT):
        write_atomically(folder / name, files[name])


def _numbered(folder: Path) -> Iterator[Path]:
    yield folder
    for number in count(2):
        yield folder.with_name(f"{folder.name}-{number}")


def _names(folder: Path) -> list[Path]:
    names = [path.relative_to(folder) for path in folder.rglob("*") if path.is_symlink() or not path.is_dir()]
    return [name for name in names if _BYTECODE not in name.parts]


def _contents(folder: Path) -> dict[Path, bytes]:
    return {name: (folder / name).read_bytes() for name in _names(folder) if (folder / name).is_file()}


def _has(path: Path, content: bytes) -> bool:
    return path.is_file() and path.read_bytes() == content


def _holds_a_draft(folder: Path) -> bool:
    if unedited_files(folder) or edited_files(folder):
        return True
    marked = [folder / name for name in _MARKED if (folder / name).is_file()]
    return any(MARK.encode() in path.read_bytes() for path in marked)
