"""The kinds of memory that `watch` shows for each process."""

from collections.abc import Callable

from msgspec import Struct

from leakbench.measure.series import Reading, Series
from leakbench.verdict.tracks import Point


class Kind(Struct, frozen=True):
    label: str
    read: Callable[[Reading], int | None]
    unit: str = "bytes"


KINDS = (
    Kind("RSS", lambda reading: reading.rss),
    Kind("heap", lambda reading: reading.heap),
    Kind("Python", lambda reading: reading.python),
    Kind("Arrow", lambda reading: reading.arrow),
    Kind("file pages", lambda reading: reading.rss_file),
    Kind("shared", lambda reading: reading.shared_memory),
    Kind("GPU", lambda reading: reading.cuda_allocated or reading.cuda_driver or 0),
    Kind("threads", lambda reading: reading.threads, "threads"),
    Kind("files", lambda reading: reading.descriptors, "descriptors"),
)


def tree_curves(series: Series) -> dict[str, list[Point]]:
    """Each kind that is ever a hundredth of RSS, over time."""
    curves: dict[str, list[Point]] = {
        kind.label: [(s.time_s, sum(kind.read(r) or 0 for r in s.seen.values())) for s in series.samples]
        for kind in KINDS
        if kind.unit == "bytes"
    }
    peaks = {label: max((size for _, size in points), default=0) for label, points in curves.items()}
    return {label: points for label, points in curves.items() if peaks[label] >= peaks["RSS"] / 100}
