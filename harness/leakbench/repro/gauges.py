"""Chooses what repro.py reads, in which processes, for how many steps, and how much growth is a leak."""

import math
from collections.abc import Iterator

from msgspec import Struct

from leakbench.model.judgement import Finding
from leakbench.model.pools import POOLS, PYMALLOC, Place, Pool
from leakbench.model.series import MAIN
from leakbench.model.terms import Cause
from leakbench.results import Result
from leakbench.text.curves import signal_curve
from leakbench.units import MIB
from leakbench.verdict.signals import counter
from leakbench.verdict.trend import theil_sen
from leakbench.verdict.views import growth_of_tree, live_views

STRETCHES = 6  # three to warm up, and three that are judged
_DOUBLING_STRETCHES = 8  # one to warm up, then one, two and four that are judged
# Far above the noise of a fixed release, and low enough that half a fix still counts as a leak.
LIMIT_SHARE = 0.25
_LONGEST_LOOP_S = 30
_MOST_BYTES = 512 * MIB
_MOST_HANDLES = 600  # a maintainer's shell may allow only 1,024 descriptors


class Reader(Struct, frozen=True):
    function: str  # of leakbench_agent/readers/gauges.py, or a pool's reader
    label: str
    from_outside: bool = False  # it takes a process id, so a worker need not be asked
    whole_tree: bool = False
    pool: Pool | None = None

    @property
    def call(self) -> str:
        """The expression that reads it in the calling process."""
        if self.pool is None:
            return f"{self.function}({'os.getpid()' if self.from_outside else ''})"
        if self.pool.module is None:
            return f'{self.function}()["{self.pool.live}"]'
        return f'{self.function}(sys.modules["{self.pool.module}"]).get("{self.pool.live}", 0)'


_OBJECTS = Reader("python_objects", "Python objects")
_BLOCKS = counter("python_blocks", Cause.PYTHON_OBJECTS, "objects")  # what that reader reads
_TRIMMED = Reader("trimmed_bytes", "B of anonymous memory after malloc_trim")
_ANONYMOUS = Reader("anonymous_bytes", "B of anonymous resident memory", from_outside=True)


def _readers_of(pool: Pool) -> list[Reader]:
    # Counting Python's objects takes one line, and reading their sizes takes twenty.
    own = _OBJECTS if pool is PYMALLOC else Reader(pool.reader, f"B of {pool.contents}", pool=pool)
    return [own, _ANONYMOUS] if pool.place in (Place.MALLOC, Place.PRIVATE_MAPPINGS) else [own]


# By the signal that showed the leak. A later reader is tried only if the earlier ones miss it.
READERS = {
    **{pool.live: _readers_of(pool) for pool in POOLS},
    "python_blocks": [_OBJECTS],
    "mapped": [Reader("mapped_bytes", "B of anonymous mappings", from_outside=True)],
    "mapped_resident": [_TRIMMED, _ANONYMOUS],
    "rss_anonymous": [_TRIMMED, _ANONYMOUS],
    "shared_memory": [
        Reader("shared_bytes", "B of shared mappings", from_outside=True),
        Reader("open_file_bytes", "B in open files", from_outside=True),
        Reader("dev_shm_bytes", "B in /dev/shm", whole_tree=True),
    ],
    "cuda_driver": [Reader("cuda_device_bytes", "B of GPU memory")],
    "threads": [Reader("threads", "threads", from_outside=True)],
    "descriptors": [Reader("descriptors", "descriptors", from_outside=True)],
    "file_mappings": [Reader("file_mappings", "file mappings", from_outside=True)],
    "processes": [Reader("processes", "processes", whole_tree=True)],
}


class Gauge(Struct, frozen=True, kw_only=True):
    reader: Reader
    in_main: bool
    in_workers: bool
    stretch_steps: int
    limit_per_step: float
    asynchronous: bool = False
    in_jumps: bool = False


def gauges_for(result: Result, control: Result | None = None) -> Iterator[Gauge]:
    """Yields the gauges to try, starting with the one for the signal that gave the verdict."""
    in_jumps = bool(result.judgement and result.judgement.in_jumps)
    stretch_steps = _stretch_steps(result, control, in_jumps)
    for finding in result.leak_findings:
        processes = list(finding.processes.parents)
        for reader in READERS.get(finding.signal, []):
            rate = _rate(result, finding, reader, in_jumps)
            if rate > 0:
                yield Gauge(
                    reader=reader,
                    in_main=MAIN in processes or reader.whole_tree,
                    in_workers=processes != [MAIN] and not reader.whole_tree,
                    stretch_steps=stretch_steps,
                    asynchronous=bool(result.series and result.series.asynchronous),
                    in_jumps=in_jumps,
                    limit_per_step=_two_figures(LIMIT_SHARE * rate),
                )


def _rate(result: Result, finding: Finding, reader: Reader, in_jumps: bool) -> float:
    """Returns the growth rate of this signal alone. A finding's own rate may add up several signals."""
    assert result.series and finding.rate
    if finding.unit not in ("bytes", "objects"):
        return finding.rate.value
    if reader is _OBJECTS:
        points = growth_of_tree(_BLOCKS, live_views(result.series))
    else:
        points = signal_curve(result.series, finding.signal)
    if in_jumps:  # between jumps the curve is level, so the median slope may be zero
        (start, first), (end, last) = points[0], points[-1]
        return (last - first) / max(1, end - start)
    return theil_sen(points[(len(points) - 1) // 2 :]).value


def _stretch_steps(result: Result, control: Result | None, in_jumps: bool) -> int:
    """In all, as many steps as the measurement took, or twice as many for jumps. Fewer if they are costly."""
    judgements = [run.judgement for run in (result, control) if run and run.judgement]
    costs = [(judgement.seconds_per_step or 0) / _LONGEST_LOOP_S for judgement in judgements]
    for finding in result.leak_findings:
        most = {"bytes": _MOST_BYTES, "descriptors": _MOST_HANDLES, "threads": _MOST_HANDLES}
        costs.append((finding.rate.value if finding.rate else 0) / most.get(finding.unit, math.inf))
    wanted, stretches = (2 * result.steps, _DOUBLING_STRETCHES) if in_jumps else (result.steps, STRETCHES)
    steps = min([wanted, *(1 / cost for cost in costs if cost > 0)])
    return int(_two_figures(max(1, steps / stretches)))


def _two_figures(value: float) -> float:
    """Rounds down to two significant digits."""
    unit = 10.0 ** (math.floor(math.log10(value)) - 1)
    return float(f"{math.floor(value / unit + 1e-9) * unit:.2g}")
