"""Where built stacks live, how runs share them, and how they are removed."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec import Struct
from platformdirs import user_cache_path

from leakbench.errors import MachineError
from leakbench.progress import Progress

# Written last. A folder without it is half built, and the next build replaces it.
COMPLETE = "leakbench.json"

_held: dict[Path, int] = {}


class CacheUsage(Struct, frozen=True):
    stacks: int
    size_bytes: int


def cache_dir() -> Path:
    chosen = os.environ.get("LEAKBENCH_CACHE")
    return Path(chosen).expanduser().resolve() if chosen else user_cache_path("leakbench").resolve()


def store() -> Path:
    """The one folder that is ours: LEAKBENCH_CACHE may name a place that holds other things too."""
    return cache_dir() / "leakbench-store-1"


def key_of(*parts: object) -> str:
    # Prefixes hold absolute paths, so nothing in a cache that was moved may be found again.
    content = msgspec.json.encode([str(store()), *parts], enc_hook=str)
    return hashlib.sha256(content).hexdigest()[:12]


def hold_store() -> None:
    """Keeps `clear_cache` away until this process ends, since a stack is in use long after it is built."""
    import fcntl

    root = store()
    root.mkdir(parents=True, exist_ok=True)
    if root not in _held:
        _held[root] = os.open(root, os.O_RDONLY)
        fcntl.flock(_held[root], fcntl.LOCK_SH)


@contextmanager
def locked(folder: Path, progress: Progress) -> Iterator[int]:
    """Gives the descriptor, so that a child can keep the lock for as long as it outlives its parent."""
    import fcntl

    path = store() / "locks" / folder.name
    path.parent.mkdir(exist_ok=True)
    with path.open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            progress("waiting for another run that is building the same packages")
            fcntl.flock(file, fcntl.LOCK_EX)
        yield file.fileno()


def cache_usage() -> CacheUsage:
    sizes = {}  # by inode: stacks share most of their files through hard links
    for folder, folders, files in os.walk(store()):
        for name in folders + files:
            with suppress(FileNotFoundError):  # a build may be running
                status = os.lstat(os.path.join(folder, name))
                sizes[status.st_ino] = status.st_blocks * 512
    return CacheUsage(len(list(store().glob(f"stacks/*/{COMPLETE}"))), sum(sizes.values()))


def clear_cache() -> None:
    import fcntl

    root = store()
    if not root.is_dir():
        return
    try:
        hold_store()
        fcntl.flock(_held[root], fcntl.LOCK_EX | fcntl.LOCK_NB)
        # The marks go first, so that an interruption leaves nothing that passes for complete.
        for kind in ("stacks", "tools", "bases"):
            for mark in root.glob(f"{kind}/*/{COMPLETE}"):
                mark.unlink()
        for folder in root.iterdir():  # the root stays, because it is what runs lock
            shutil.rmtree(folder) if folder.is_dir() and not folder.is_symlink() else folder.unlink()
    except BlockingIOError:
        raise MachineError(f"Another run is using {cache_dir()}. Clear it when that run has ended.") from None
    except OSError as error:
        raise MachineError(f"Cannot remove {error.filename}: {error.strerror}. Remove it by hand.") from error
    finally:
        if root in _held:
            os.close(_held.pop(root))
