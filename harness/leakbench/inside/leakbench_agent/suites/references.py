"""Reads the reference count of every object that outlives a test, as a debug build reads their total."""

from __future__ import annotations

import gc
import sys
from array import array
from collections import Counter
from itertools import chain, filterfalse
from types import CodeType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

_IMMORTAL = 2**30  # from Python 3.12, the counts of None, small numbers and the like start above this
_COMPARED_AT_ONCE = 512


def _with_their_leaves(containers: list[object]) -> dict[int, object]:
    """By identity. The collector lists no string, number or constant, nor a tuple that holds only those."""
    found = dict(zip(map(id, containers), containers))
    while containers:
        constants = [code.co_consts for code in containers if type(code) is CodeType]
        leaves = list(filterfalse(gc.is_tracked, chain(gc.get_referents(*containers), *constants)))
        new = {id(leaf): leaf for leaf in leaves if id(leaf) not in found}
        found.update(new)
        containers = list(new.values())
    return found


class References:
    """It keeps the objects alive, since the count of one that has been freed cannot be read."""

    def __init__(self) -> None:
        self._objects: list[object] = []

    def freeze(self) -> None:
        """As `gc.freeze`, and the objects that this hides from the collector are followed from now on."""
        gc.collect()
        is_finalized: dict[int, bool] = {}  # by type
        for found in _with_their_leaves(gc.get_objects()).values():
            kind = id(type(found))
            if kind not in is_finalized:
                is_finalized[kind] = any("__del__" in vars(base) for base in type(found).__mro__)
            # A file or a lock that the test replaces in each run must still be finalized.
            if sys.getrefcount(found) < _IMMORTAL and not is_finalized[kind]:
                self._objects.append(found)
        gc.freeze()

    def counts(self) -> array[int]:
        return array("q", map(sys.getrefcount, self._objects))

    def gains(self, before: array[int], after: array[int], least: int) -> dict[int, int]:
        """For each object whose count rose by `least` or more: its number here, and its gain."""
        gains = {}
        for start in range(0, len(before), _COMPARED_AT_ONCE):
            end = start + _COMPARED_AT_ONCE
            if before[start:end] != after[start:end]:
                for number, (earlier, later) in enumerate(zip(before[start:end], after[start:end]), start):
                    if later - earlier >= least:
                        gains[number] = later - earlier
        return gains

    def distinct(self, numbers: Iterable[int]) -> list[int]:
        """A leaf is listed again with each new container that holds it."""
        return list({id(self._objects[number]): number for number in numbers}.values())

    def unexplained(self, numbers: Sequence[int]) -> array[int]:
        """The count of each of these objects, less the references that other objects are seen to hold."""
        wanted = {id(self._objects[number]) for number in numbers}
        holders = _with_their_leaves([*self._objects, *gc.get_objects()])
        seen = Counter(filter(wanted.__contains__, map(id, gc.get_referents(*holders.values()))))
        del holders
        counts = array("q")
        for number in numbers:
            counts.append(sys.getrefcount(self._objects[number]) - seen[id(self._objects[number])])
        return counts

    def object_at(self, number: int) -> object:
        return self._objects[number]
