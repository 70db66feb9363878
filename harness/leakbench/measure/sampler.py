"""Reads every process of the tree, from outside and through its probe."""

import time
from collections.abc import Callable, Sequence
from functools import partial

from leakbench.measure import nvml, procfs
from leakbench.measure.deaths import Deaths
from leakbench.measure.probes import Probes
from leakbench.measure.series import Reading
from leakbench.measure.settling import Settler
from leakbench.measure.tree import Tree

# A probe needs the GIL, and a full collection of a large process takes seconds.
ANSWER_PATIENCE_S = 10

Reader = Callable[[int], dict[str, int]]
_sizes = partial(procfs.mappings, resident=False)
_BRIEF = (procfs.rollup,)
_FULL = (procfs.rollup, procfs.mappings)


class Sampler:
    def __init__(self, tree: Tree, probes: Probes, gpu: bool, meanwhile: Callable[[], None]) -> None:
        self._tree = tree
        self._probes = probes
        self._gpu = gpu
        self._meanwhile = meanwhile
        self._settler = Settler(tree, self._pause)
        self.deaths = Deaths()

    def seen(self, detailed: bool) -> dict[str, Reading]:
        """Collects and trims nothing."""
        readings = self._read("seen", ANSWER_PATIENCE_S, _FULL if detailed else _BRIEF)
        tree = self._tree
        self.deaths.observe({pid: tree.name(pid) for pid in tree.pids() if pid != tree.main})
        self._settler.observe(sum((r.threads or 0) + (r.descriptors or 0) for r in readings.values()))
        return readings

    def glance(self, patience_s: float, walk_pages: bool) -> dict[str, Reading]:
        """For a job that goes on running: it does not even wait for the GPU."""
        return self._read("glance", patience_s, (_sizes, procfs.rollup) if walk_pages else (_sizes,))

    def live(self, thorough: bool) -> dict[str, Reading]:
        # Garbage can hold threads and workers, and a thread that ends can leave garbage: hence twice.
        self._probes.ask("collect", self._tree.pids(), ANSWER_PATIENCE_S, self._meanwhile)
        self._settler.settle(thorough)
        return self._read("thorough" if thorough else "live", ANSWER_PATIENCE_S, _FULL)

    def _read(self, question: str, patience_s: float, readers: Sequence[Reader]) -> dict[str, Reading]:
        inside = self._probes.ask(question, self._tree.pids(), patience_s, self._meanwhile)
        shared = self._tree.shared_memory()
        driver = nvml.used_bytes() if self._gpu else {}
        readings = {}
        for pid in self._tree.pids():
            if status := procfs.status(pid):
                counters = status | procfs.descriptors(pid) | inside.get(pid, {})
                for reader in readers:
                    counters |= reader(pid)
                readings[self._tree.name(pid)] = Reading(
                    shared_memory=shared[pid], cuda_driver=driver.get(pid), **counters
                )
        return readings

    def _pause(self, seconds: float) -> None:
        self._meanwhile()
        time.sleep(seconds)
