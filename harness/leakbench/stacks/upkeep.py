"""How large the cache is, and removing all of it, some stacks, or what is out of date."""

import glob
import os
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import timedelta
from itertools import chain
from pathlib import Path

import msgspec
from msgspec import Struct

from leakbench.catalog import Library
from leakbench.errors import MachineError
from leakbench.stacks.cache import COMPLETE, DATED, alone, cache_dir, split_generation, store, today
from leakbench.stacks.model import Package

EDITION = "~"  # in a stack's name, what follows it stands for the state of its local code
KEPT_FOR = timedelta(days=7)  # how long an unfrozen stack is kept, in case the network fails
_DATED_NOTES = (f"solved/{DATED}", f"locks/{DATED}", f"logs/{DATED}.log")


class _Mark(Struct):
    """The fields needed here from the COMPLETE file of a stack, a base or a folder of tools."""

    python: str = ""
    packages: tuple[Package, ...] = ()
    env: dict[str, str] = {}


class CacheUsage(Struct, frozen=True):
    stacks: int
    size_bytes: int


def cache_usage() -> CacheUsage:
    return CacheUsage(len(list(store().glob(f"stacks/*/{COMPLETE}"))), _size_of([store()]))


def stacks_of(library: Library) -> list[Path]:
    """Returns the folders of the cached stacks that were built for this release."""
    name = glob.escape(f"{library.package[:80]}-{(library.version or 'newest')[:80]}-")
    return sorted(store().glob(f"stacks/{name}{'[0-9a-f]' * 12}*"))


def free_bytes() -> int:
    """Returns the free space on the cache's disk."""
    return shutil.disk_usage(next(folder for folder in (store(), *store().parents) if folder.exists())).free


def drop_stacks(unwanted: Callable[[Path], bool]) -> None:
    """Removes these stacks, with the bases and downloads that only they need.

    It does nothing while another run is using the cache.
    """
    with suppress(OSError), alone():
        for folder in filter(unwanted, list(store().glob("stacks/*"))):
            _remove(folder)
        _remove(store() / "uv")  # the stacks that stay have links of their own to its files
        _remove_unneeded(after_removals=True)


def _size_of(roots: Iterable[Path]) -> int:
    sizes = {}  # by inode: stacks share most of their files through hard links
    for folder, folders, files in chain.from_iterable(map(os.walk, roots)):
        for name in folders + files:
            with suppress(FileNotFoundError):  # a build may be running
                status = os.lstat(os.path.join(folder, name))
                sizes[status.st_ino] = status.st_blocks * 512
    return sum(sizes.values())


def clear_cache() -> None:
    if not store().is_dir():
        return
    try:
        with alone():
            # The marks go first, so that an interruption leaves nothing that passes for complete.
            for kind in ("stacks", "tools", "wheels", "bases"):
                for mark in store().glob(f"{kind}/*/{COMPLETE}"):
                    mark.unlink()
            for entry in store().iterdir():  # the store itself stays, because it is what runs lock
                _remove(entry)
    except BlockingIOError:
        raise MachineError(f"Another run is using {cache_dir()}. Clear it when that run has ended.") from None
    except OSError as error:
        raise MachineError(f"Cannot remove {error.filename}: {error.strerror}. Remove it by hand.") from error


def remove_outdated() -> None:
    """Removes superseded stacks, or the nightly job's daily builds would fill the disk.

    It does nothing while another run is using the cache, and a later build tries again.
    """
    with suppress(OSError), alone():
        edited = _remove_earlier_editions()
        dated = sorted(store().glob(f"stacks/{DATED}"))
        latest = dict(split_generation(folder.name) for folder in dated if (folder / COMPLETE).exists())
        for folder in dated:
            family, day = split_generation(folder.name)
            if day != latest.get(family) or day < str(today() - KEPT_FOR):
                _remove(folder)
        for note in (path for notes in _DATED_NOTES for path in store().glob(notes)):
            if split_generation(note.name.removesuffix(".log"))[1] < str(today() - KEPT_FOR):
                _remove(note)
        _remove_unneeded(after_removals=edited)


def _remove_unneeded(after_removals: bool) -> None:
    """Removes the tools, bases and bytecode that no remaining stack uses."""
    for tools in store().glob("tools/*"):
        if not os.path.exists(_mark_of(tools).python):
            _remove(tools)
    _empty_scratch()
    if _remove_unused_bases() or after_removals:
        for compiled in store().glob("bytecode/*"):
            if compiled.stat().st_nlink == 1:
                compiled.unlink()
    _empty_scratch()


def _remove_earlier_editions() -> bool:
    marks = sorted(store().glob(f"stacks/*{EDITION}*/{COMPLETE}"), key=os.path.getmtime)
    latest = {mark.parent.name.partition(EDITION)[0]: mark.parent.name for mark in marks}
    earlier = [
        path
        for family, name in latest.items()
        for path in store().glob(f"*/{family}{EDITION}*")  # with their logs and locks
        if not path.name.startswith(name)
    ]
    for path in earlier:
        _remove(path)
    return bool(earlier)


def _empty_scratch() -> None:
    for leftover in store().glob("scratch/*"):
        _remove(leftover)


def _remove_unused_bases() -> bool:
    in_use = set(map(_base_of, store().glob("stacks/*")))
    packages = {base: set(_mark_of(base).packages) for base in store().glob("bases/*")}
    unused = [base for base in packages if base.name not in in_use]
    needed = {package for base in packages if base not in unused for package in packages[base]}
    for base in unused:
        for package in packages[base] - needed:
            name = f"{package.name}-{package.version}-{package.build}"
            with suppress(FileNotFoundError):  # moved at once, so that rattler never finds half of it
                (store() / "conda" / name).rename(store() / "scratch" / name)
            _remove(store() / "conda" / f"{name}.lock")
        _remove(base)
    return bool(unused)


def _base_of(stack: Path) -> str:
    """Returns the base's name, not its path, because a container and its host see the cache at two paths."""
    return Path(_mark_of(stack).env.get("CONDA_PREFIX", "")).name


def _mark_of(folder: Path) -> _Mark:
    try:
        return msgspec.json.decode((folder / COMPLETE).read_bytes(), type=_Mark)
    except (FileNotFoundError, msgspec.DecodeError):  # half built
        return _Mark()


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        (path / COMPLETE).unlink(missing_ok=True)
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
