"""Keeps a nightly run from filling the disk, by removing stacks that it no longer needs."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from leakbench.catalog import Library, StackSpec
from leakbench.model.terms import Index
from leakbench.stacks.upkeep import drop_stacks, free_bytes, stacks_of
from leakbench.units import GIB, MIB

RESERVE_BYTES = 2 * GIB  # for downloads, the workloads' files, and a stack that outgrows its estimate
_BASE_BYTES, _PACKAGE_BYTES = 250 * MIB, 100 * MIB
# The packages that dwarf the others, with what they bring along.
_LARGE = {
    Index.CONDA: {"pytorch|torch|tensorflow": 1600 * MIB, "opencv|cxx-compiler|jax": 800 * MIB},
    Index.PYPI: {"torch$|torchvision|torchaudio": 6 * GIB, "tensorflow": 2 * GIB, "jax|ray$": 500 * MIB},
}


def estimated_bytes(specs: Iterable[StackSpec]) -> int:
    """Guesses the size of unbuilt stacks from their packages' names. Shared packages count once."""
    parts: dict[object, int] = {}
    for spec in specs:
        wanted = {Index.CONDA: list(spec.conda), Index.PYPI: list(spec.pypi)}
        if spec.library:
            wanted[spec.library.index].append(f"{spec.library.package}=={spec.library.version}")
        parts[spec.python] = _BASE_BYTES
        for index, requirements in wanted.items():
            # A stack with conda-forge's torch does not get PyPI's as well.
            has_torch = index is Index.PYPI and any("torch" in text for text in wanted[Index.CONDA])
            large = {
                names: size for names, size in _LARGE[index].items() if not (has_torch and "torch" in names)
            }
            kinds: dict[str, list[str]] = defaultdict(list)
            for text in requirements:
                name = re.split(r"[^\w.-]", text.lower())[0]
                kinds[next((names for names in large if re.match(names, name)), text)].append(text)
            for kind, texts in kinds.items():
                parts[index, spec.python, tuple(texts)] = large.get(kind, _PACKAGE_BYTES)
    return sum(parts.values())


class Disk:
    """A shard has its machine to itself, so it `may_drop_any` stack. Other runs drop only those they used."""

    def __init__(self, may_drop_any: bool) -> None:
        self._may_drop_any = may_drop_any
        self._used: set[Library] = set()
        self._in_use: list[Library] = []

    @contextmanager
    def room_for(self, spec: StackSpec | None) -> Iterator[None]:
        """Frees space for the stack, and protects it inside the block."""
        if spec is None or spec.library is None:
            yield
            return
        self._in_use.append(spec.library)
        self._used.add(spec.library)
        self._make_room(spec, spec.library)
        try:
            yield
        finally:
            self._in_use.remove(spec.library)

    def _make_room(self, spec: StackSpec, library: Library) -> None:
        needed = RESERVE_BYTES + (0 if stacks_of(library) else estimated_bytes([spec]))
        if free_bytes() >= needed:
            return
        kept = _folders(self._in_use)
        of_others = _folders(release for release in self._used if release.package != library.package)
        for unwanted in (of_others - kept, _folders(self._used) - kept):
            if unwanted and free_bytes() < needed:
                drop_stacks(unwanted.__contains__)
        if self._may_drop_any and free_bytes() < needed:
            drop_stacks(lambda folder: folder not in kept)


def _folders(releases: Iterable[Library]) -> set[Path]:
    return {folder for release in releases for folder in stacks_of(release)}
