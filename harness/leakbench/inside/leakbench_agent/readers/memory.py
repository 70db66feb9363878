"""The agent's answers about memory: it reads every pool, and collects garbage when it is asked to."""

from __future__ import annotations

import gc
import sys
import time

from leakbench_agent.readers import allocators, gc_counts, role

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Less garbage than this per sample cannot add up to a trend.
_HIDDEN_GARBAGE_BYTES = 256
_JAX = "jax._src.xla_bridge"
_HEAP_IS_COUNTED = allocators.heap_is_counted()
pools: list[dict[str, Any]] = []  # the records of model/pools.py, which the supervisor sends
_unreadable: dict[str, str] = {}  # why a pool was given up, by its live counter
_inherited: set[str] = set()  # the modules whose GPU belongs to a parent


def _call(pool: dict[str, Any], action: str) -> Any:
    """A function that fails is our fault and not the workload's. Its pool is left out from then on."""
    if pool[action] is None or pool["live"] in _unreadable or pool["module"] in _inherited:
        return None
    try:
        function = getattr(allocators, pool[action])
        if pool["module"] is None:
            return function()
        module = sys.modules.get(pool["module"])
        if type(module).__name__ == "_LazyModule":  # importlib's, which any attribute would make run here
            return None
        own = getattr(module, "__dict__", {})
        if module is None or getattr(own.get("__spec__"), "_initializing", False):
            return None
        # A mock would record each of our calls, and so grow.
        if any(
            hasattr(candidate, "assert_called") for candidate in (type(module), *map(own.get, _USED_NAMES))
        ):
            raise TypeError(pool["module"] + " is replaced by a mock")
        return function(module)
    except Exception as error:
        _unreadable[pool["live"]] = f"{type(error).__name__}: {error}"[:200]
        return None


_USED_NAMES = {
    name
    for reader in vars(allocators).values()
    if hasattr(reader, "__code__")
    for name in reader.__code__.co_names
}


def read_pools(wait: bool = False) -> dict[str, int]:
    reading = {}
    # The heap comes last, since the other readers allocate.
    for pool in reversed(pools):
        if wait:
            _call(pool, "wait")
        counters = (_HEAP_IS_COUNTED or pool["live"] != "heap") and _call(pool, "reader")
        if counters and not (counters.pop("from_malloc", False) and _HEAP_IS_COUNTED):
            for name in counters:  # merging whole dicts would fill a free list, which looks like a slow leak
                reading[name] = int(counters[name])
    return reading


class Collector:
    """Collects garbage cheaply.

    A full collection takes a tenth of a second once torch is imported. So survivors are frozen, and looked
    at again only for the last sample, and for samples 2, 4, 8 and so on if the process has grown. If that
    finds garbage, freezing is given up.
    """

    def __init__(self) -> None:
        self.freezing = True
        self.samples = 0
        self.freed_bytes = 0
        # What survived the last collection that looked at every object.
        self._examined_objects = self._examined_bytes = 0

    def collect_young(self) -> None:
        self._sweep(2 if self.freezing else 1)
        if self.freezing and not self.samples:
            self._freeze_examined()

    def collect(self, thorough: bool) -> None:
        self.samples += 1
        self._sweep(2)
        if self.freezing:
            gc.freeze()
            is_due = bin(self.samples).count("1") == 1
            if self.samples > 1 and (thorough or (is_due and self._may_hide_garbage())):
                gc.unfreeze()
                self.freezing = self._sweep(2) < _HIDDEN_GARBAGE_BYTES
                if self.freezing:
                    self._freeze_examined()
        clear_type_cache()

    def _freeze_examined(self) -> None:
        gc.freeze()
        self._examined_objects, self._examined_bytes = gc.get_freeze_count(), _live_bytes()

    def _may_hide_garbage(self) -> bool:
        """Garbage that piles up among the frozen objects adds to their number and to the live bytes."""
        if _live_bytes() - self._examined_bytes >= _HIDDEN_GARBAGE_BYTES:
            return True
        return gc.get_freeze_count() > self._examined_objects

    def _sweep(self, generation: int) -> int:
        before = _live_bytes()
        freed = max(0, before - _live_bytes()) if gc.collect(generation) else 0
        self.freed_bytes += freed
        return freed


collector = Collector()


def clear_type_cache() -> None:
    """It keeps attribute names alive, which looks like a slow leak."""
    getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()


def _live_bytes() -> int:
    reading = read_pools(wait=True)
    return sum(reading.get(pool["live"], 0) for pool in pools)


def _progress() -> dict[str, int]:
    """What tells imports, garbage and the agent's own work from the job's."""
    return {
        "modules": len(sys.modules),
        **gc_counts.read(),
        "collector_off": int(not gc.isenabled()),
        "agent_cpu_us": int(time.thread_time() * 1e6),
    }


def configure(records: list[dict[str, Any]]) -> None:
    pools[:] = records


def read(passive: bool = False, collect: bool = False, thorough: bool = False) -> dict[str, Any]:
    if collect:
        collector.collect(thorough)
        for pool in pools:
            _call(pool, "trim")
    started = time.thread_time()
    counters = read_pools(wait=not passive)
    if passive:
        counters.update(_progress())
    if collect:
        counters["garbage"], collector.freed_bytes = collector.freed_bytes, 0
    return {
        "counters": counters,
        "unreadable": _unreadable,
        "role": role.read() if passive else "",
        "cost_s": time.thread_time() - started,
    }


def after_fork(collects: bool) -> None:
    collector.freed_bytes = 0
    # What JAX had in flight at the fork never ends in the child, and the locks of its pool may be held.
    if set(getattr(sys.modules.get(_JAX), "_backends", ())) - {"cpu"}:
        _inherited.add(_JAX)
    if collects and (_inherited or getattr(sys.modules.get("torch.cuda"), "_initialized", False)):
        # Freeing an inherited CUDA object aborts the child, so inherited garbage is put out of reach.
        gc.freeze()
        collector.freezing = False
