"""Keeps the highest memory that a watched job has had, and notices when a process is killed for memory."""

from leakbench.measure import procfs
from leakbench.measure.tree import Tree
from leakbench.model.peak import KILLED, Peak
from leakbench.model.series import Series
from leakbench.verdict.trend import interpolate
from leakbench.verdict.views import own_bytes, resident_once

_MOMENTS = 101  # at which the usual size is read. The samples are not evenly spaced


class PeakMeter:
    def __init__(self, series: Series, tree: Tree) -> None:
        self._series = series
        self._tree = tree
        self._at_s = 0.0
        self._highest_bytes = self._usual_bytes = 0
        self._kills = procfs.kills_for_memory()
        self._killed: str | None = None

    def look_for_a_kill(self) -> None:
        """Call it before each sample, and at the end.

        The kernel only counts its kills, so one is taken for the job's if a process has gone since the last.
        """
        kills, earlier_kills = procfs.kills_for_memory(), self._kills
        self._kills = kills
        if kills == earlier_kills or not self._series.samples:
            return
        seen = self._series.samples[-1].seen
        living = {self._tree.process(pid).name for pid in self._tree.living() if not procfs.is_dying(pid)}
        if gone := seen.keys() - living:
            self._killed = max(gone, key=lambda name: own_bytes(seen[name]))

    def update(self) -> None:
        """Thinning may drop the highest sample later, so the highest so far is remembered."""
        samples = self._series.samples
        resident = resident_once((sample.time_s, sample.seen) for sample in samples if sample.seen)
        spikes = {
            sample.time_s: max((reading.get("spike", 0) for reading in sample.seen.values()), default=0)
            for sample in samples
        }
        for at_s, size in resident:
            if size + spikes[at_s] > self._highest_bytes:
                self._highest_bytes, self._at_s = int(size + spikes[at_s]), at_s
        self._series.peak_bytes = max(self._series.peak_bytes or 0, self._highest_bytes)
        if resident:
            start_s, length_s = resident[0][0], resident[-1][0] - resident[0][0]
            sizes = [interpolate(resident, start_s + length_s * part / _MOMENTS) for part in range(_MOMENTS)]
            self._usual_bytes = int(sorted(sizes)[_MOMENTS // 2])

    @property
    def peak(self) -> Peak:
        return Peak(
            size_bytes=self._series.peak_bytes or 0,
            at_s=self._at_s,
            usual_bytes=self._usual_bytes,
            out_of_memory=KILLED if self._killed else None,
            failed_process=self._killed or "",
        )
