"""Weighs what the entries of a container keep that nothing else does."""

from __future__ import annotations

import gc
import sys
from itertools import islice
from time import process_time

from leakbench_agent.census import objects, paths
from leakbench_agent.census.holdings import Holdings
from leakbench_agent.census.native import NativeMemory
from leakbench_agent.census.objects import identity, kind_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from leakbench_agent.census.walk import Walk

MOST_ENTRIES = 1000
_MOST_OBJECTS = 40_000  # after these, no further entry is begun
_MOST_IN_USE = 3
_HEAVIER_FACTOR = 100  # the newest entry is described, unless it weighs next to nothing beside an older one
_NATIVE_S, _ALL_NATIVE_S = 0.2, 0.3  # of CPU time: for the native memory of one entry, and of a whole census
_NATIVE_SHARE = 0.3
_BOUND_METHOD = type((lambda: 0).__get__(0))
_FEWEST_GAINED = 16  # less may be another object that has been given the same address
# What an estimate may be short by: padding and private fields of each object, and pages of large blocks.
_ERROR_BYTES_PER_OBJECT, _ERROR_BYTES_PER_TENSOR, _ERROR_SHARE = 32, 300, 0.03


def _near(start: object, barred: set[int]) -> set[int]:
    """The ids of the first objects that it leads to, with the barred ones."""
    found, waiting = barred - {identity(start)} | {identity(start)}, [start]
    for obj in islice(waiting, MOST_ENTRIES):
        waiting += [child for child in gc.get_referents(obj) if identity(child) not in found]
        found.update(map(identity, gc.get_referents(obj)))
    return found


def _instance_in(key: Any) -> str:
    """A cache's key is a tuple of arguments. The first that is no built-in is often what it keeps alive."""
    if type(key) is not tuple:
        return ""
    for argument in key:
        owner = argument.__self__ if type(argument) is _BOUND_METHOD else argument
        if objects.module_of(type(owner)) != "builtins":
            return f" -> {objects.describe(owner)}"
    return ""


def _error_of_mean(weights: list[int]) -> float:
    count = max(1, len(weights))
    mean = sum(weights) / count
    return float(_ERROR_SHARE * mean + 3 * sum((weight - mean) ** 2 for weight in weights) ** 0.5 / count)


class Scales:
    def __init__(self, walk: Walk) -> None:
        self._walk = walk
        self._native = NativeMemory()
        self._native_s = 0.0
        owner = [object()]
        for obj in list(owner):  # the references of an object with one owner, as `_weigh` comes to it
            self._alone = sys.getrefcount(obj)
        self._counted = {identity(None)}
        self._storages: set[int] = set()
        self._own: set[int] = set()  # counted although the walk has seen them
        self._kept: list[Any] = []  # whatever is counted by its identity must stay alive

    def weigh(self, container: object, count: int) -> dict[str, Any]:
        """The newest `count` entries, or as many of them as there is time for."""
        self._counted, self._storages = {identity(None)}, set()
        count = min(count, MOST_ENTRIES)
        entries = list(objects.newest_entries(container, count + _MOST_IN_USE))
        # Variables still point to the very newest, which would weigh nothing. Older ones stand in for them.
        is_free = [identity(entry[-1]) not in self._walk.parents for entry in entries[: _MOST_IN_USE + 1]]
        in_use = is_free.index(True) if True in is_free else 0
        weighed = entries[in_use : in_use + count]
        weight = self.weigh_entries(weighed)
        if weighed:
            value = weighed[len(weighed) // 2][-1]  # caches may still share a part of the newest
            weight["entry_package"] = paths.package_of_class(type(value))
            if weight["traits"] == ["native"] and "(the key)" not in weight["entry"]:
                weight.update(self._native_part(value))
        return weight

    def _native_part(self, entry: object) -> dict[str, Any]:
        """Nothing unless it is much of the entry. The weights leave it out, since it is only an estimate."""
        started_s = process_time()
        if self._native_s > _ALL_NATIVE_S:
            return {}
        holdings = Holdings(self._walk.parents, lambda: process_time() > started_s + _NATIVE_S, self._native)
        root = holdings.add_root(None)
        holdings.spread([(root, [entry])])
        holdings.add_up()
        self._native_s += process_time() - started_s
        if not holdings.children(root) or holdings.native_bytes < _NATIVE_SHARE * holdings.sizes[root]:
            return {}
        way = holdings.way_to_the_bytes(holdings.children(root)[0])
        return {
            "entry_native_bytes": holdings.native_bytes,
            "way": holdings.text_of(way) if len(way) > 1 else "",
        }

    def weigh_link(self, before: object, link: object, after: object) -> dict[str, Any]:
        """The walk has seen the chain, so a link's own objects are those that the next does not reach."""
        shared = _near(after, {identity(link), identity(before)}) - {identity(link)}
        own = _near(link, shared) - shared
        self._counted = (self._counted | shared) - own
        self._own = own
        weight = self.weigh_entries([(link,)])
        self._own = set()
        return weight

    def weigh_entries(self, entries: Any) -> dict[str, Any]:
        self._traits: set[str] = set()
        self._heaviest: tuple[int, Any, bool] = (-1, None, False)  # its size, itself, and if it is in a key
        self._error = self._objects = 0
        weights, on_gpu, text, view_bytes = [], [], "", 0
        described_bytes = 0
        for entry in entries:
            self._on_gpu = self._in_key = 0
            weights.append(self._weigh(entry))
            on_gpu.append(self._on_gpu)
            if not text or weights[-1] > _HEAVIER_FACTOR * described_bytes:
                text, view_bytes = self._describe(entry, weights[-1])
                described_bytes = weights[-1]
            if self._objects > _MOST_OBJECTS:
                break
        count = max(1, len(weights))
        on_host = [weight - part for weight, part in zip(weights, on_gpu)]
        return {
            "entry": text,
            "entry_bytes": sum(weights) / count,
            "entry_gpu_bytes": sum(on_gpu) / count,
            "entry_error_bytes": self._error / count + _ERROR_BYTES_PER_OBJECT + _error_of_mean(on_host),
            "entry_gpu_error_bytes": _error_of_mean(on_gpu),
            "view_bytes": view_bytes,
            "traits": sorted(self._traits),
        }

    def _describe(self, entry: tuple[object, ...], weight: int) -> tuple[str, int]:
        """The types in the entry that has just been weighed, and the bytes that a view in it keeps.

        It describes the key if that weighs more than the value, or if the value is only a number.
        """
        is_number = any(type(entry[-1]) is cls for cls in (int, float, bool, type(None)))
        by_key = len(entry) > 1 and (is_number or self._in_key > weight / 2)
        outer = entry[-2 if by_key else -1]
        text = objects.describe(outer) + (" (the key)" if by_key else "")
        size, heaviest, is_in_key = self._heaviest
        if heaviest is outer or size <= weight / 4 or is_in_key != by_key:
            return text + (_instance_in(outer) if by_key else ""), objects.kept_by_view(outer)
        return f"{text} -> {objects.describe(heaviest)}", objects.kept_by_view(heaviest)

    def _grows_by_itself(self, obj: object) -> bool:
        """Whether it is a growing container. That is a holder itself, even inside one that has a limit."""
        before = (
            self._walk.earlier.get(identity(obj))
            if objects.has_entries(obj) and not kind_of(obj).cache_info
            else None
        )
        return before is not None and objects.length(obj) >= before + _FEWEST_GAINED

    def _weigh(self, entry: tuple[object, ...]) -> int:
        waiting, direct = list(entry), list(map(identity, entry))
        total, seen, counted = 0, self._walk.parents, self._counted
        from_key = [True] * (len(entry) - 1) + [False]  # for each object in `waiting`
        index = -1  # `enumerate` would hold a reference, and make every leaf look shared
        for obj in islice(waiting, 10 * _MOST_OBJECTS):  # the list grows meanwhile
            index += 1
            if identity(obj) in counted or (identity(obj) in seen and identity(obj) not in self._own):
                continue
            counted.add(identity(obj))
            kind, own = kind_of(obj), objects.size(obj)
            if self._grows_by_itself(obj):
                continue
            if kind.is_leaf and sys.getrefcount(obj) > self._alone + direct.count(identity(obj)):
                self._error += own  # the walk skips these, so only their references tell that they are shared
                continue
            self._objects += 1
            self._error += _ERROR_BYTES_PER_OBJECT
            # Of a function, only its state: the walk does not go through code either.
            state = type(obj) is objects.FUNCTION and [obj.__closure__, obj.__defaults__, obj.__kwdefaults__]
            waiting += state or ([] if kind.jax or kind.cupy else gc.get_referents(obj))
            shown = own
            if kind.tensor:
                own = shown = own + self._beyond_the_object(obj, waiting)
            elif kind.jax or kind.cupy:
                self._error += own
                # Once it has been read on the host, JAX keeps that copy too.
                waiting.append(kind.jax and kind.jax._npy_value.__get__(obj))
                is_shared = kind.cupy and identity(kind.cupy.data.__get__(obj).mem) in seen
                own = shown = own + (0 if is_shared else self._storage_bytes(obj))
            elif kind.array:
                waiting.append(kind.array.base.__get__(obj))
                waiting += objects.contents(obj, _MOST_OBJECTS)
                shown = max(own, objects.kept_by_view(obj) + own)
            elif kind.opaque:
                self._traits.add("native")
            elif kind.name == "traceback":
                self._traits.add("traceback")
            if shown > 2 * self._heaviest[0]:  # so that a view is not displaced by its own base
                self._heaviest = shown, obj, from_key[index]
            from_key += [from_key[index]] * (len(waiting) - len(from_key))
            self._in_key += own if from_key[index] else 0
            total += own
        self._kept.append(waiting)
        return total

    def _storage_bytes(self, obj: object) -> int:
        """Nothing for a storage that is shared with something else."""
        address, size = objects.storage(obj)
        if address in self._walk.storages or address in self._storages:
            return 0
        self._storages.add(address)
        on_gpu = objects.block_on_gpu(obj, size)
        self._on_gpu += on_gpu
        return on_gpu or size

    def _beyond_the_object(self, tensor: Any, waiting: list[Any]) -> int:
        base, size = kind_of(tensor).tensor, self._storage_bytes(tensor)
        self._error += _ERROR_BYTES_PER_TENSOR
        nodes = objects.graph(tensor, self._counted, _MOST_OBJECTS)
        self._kept.append(nodes)
        self._objects += len(nodes)
        waiting += [saved for node in nodes for saved in objects.saved_tensors(node)]
        self._traits |= {"graph", "native"} if nodes else {"scalar"} if base.numel(tensor) == 1 else set()
        if size and objects.is_in_shared_memory(tensor):
            self._traits.add("native")  # shared memory, which no pool counts
            size = 0
        return size + objects.NODE_BYTES * len(nodes)
