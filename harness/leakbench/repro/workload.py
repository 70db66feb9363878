"""A workload as text, with the modules that it imports from its own folder."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import decode_source
from pathlib import Path

from msgspec import Struct, structs

from leakbench.catalog import Target
from leakbench.files import read_limited, write_atomically
from leakbench.measure.containment import contain
from leakbench.repro.neighbours import FILE_LIMIT_BYTES


class Workload(Struct, frozen=True):
    source: str
    beside: dict[Path, bytes | Path] = {}  # a file's content, or the target of a link


def source_of(target: Target) -> str:
    return decode_source(read_limited(target.file, FILE_LIMIT_BYTES))


@contextmanager
def folder_with(files: Mapping[Path, bytes | Path]) -> Iterator[Path]:
    """It holds nothing else, and is removed however leakbench ends."""
    with contain() as idle:
        for path, content in files.items():
            if isinstance(content, Path):
                (idle.scratch / "work" / path).symlink_to(content)
            else:
                write_atomically(idle.scratch / "work" / path, content)
        yield idle.scratch / "work"


@contextmanager
def laid_out(target: Target, workload: Workload | None) -> Iterator[Target]:
    """The target with this workload in place of its file. Whatever runs that target runs in the sandbox."""
    if workload is None:
        yield target
        return
    with folder_with({**workload.beside, Path(target.file.name): workload.source.encode()}) as folder:
        yield structs.replace(target, file=folder / target.file.name, altered=True)
