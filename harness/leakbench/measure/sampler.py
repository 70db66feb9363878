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
        self.probe_cost_s = 0.0  # the longest that a process was held up for the last reading

    def seen(self, detailed: bool) -> dict[str, Reading]:
        """Collects and trims nothing."""
        readings = self._read("seen", ANSWER_PATIENCE_S, _FULL if detailed else _BRIEF)
        workers = {pid: self._tree.process(pid) for pid in self._tree.pids() if pid != self._tree.main}
        self.deaths.observe(
            workers, {name for name, reading in readings.items() if reading.python is not None}
        )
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
        self.probe_cost_s = max([0, *(answer.pop("cost_us", 0) for answer in inside.values())]) / 1e6
        shared = self._tree.shared_memory()
        driver = nvml.used_bytes() if self._gpu else {}
        readings = {}
        for pid in self._tree.pids():
            if status := procfs.status(pid):
                counters = status | procfs.descriptors(pid) | inside.get(pid, {})
                for reader in readers:
                    counters |= reader(pid)
                readings[self._tree.process(pid).name] = Reading(
                    shared_memory=shared[pid], cuda_driver=driver.get(pid), **counters
                )
        return readings

    def _pause(self, seconds: float) -> None:
        self._meanwhile()
        time.sleep(seconds)
