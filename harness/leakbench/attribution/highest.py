"""Picks the lines whose memory was alive at the highest moment of a trace. No I/O."""

from collections import Counter
from collections.abc import Mapping, Sequence

from leakbench.attribution.records import RawSite, Record, is_our_own
from leakbench.model.attribution import Frames
from leakbench.model.peak import PeakSite

_SHOWN_SHARE = 0.05
_MOST_SITES = 8


def sites_at_the_highest(traces: Mapping[str, tuple[Record, Sequence[RawSite]]]) -> tuple[PeakSite, ...]:
    """The traces are by process. The largest site comes first."""
    sizes: Counter[tuple[str, Frames, bool]] = Counter()
    for process, (record, sites) in traces.items():
        for site in sites:
            if site.python and not is_our_own(site.python):
                sizes[process, record.python_frames(site.python), site.gpu] += site.sizes[0]
    return tuple(
        PeakSite(
            process=process,
            size_bytes=size_bytes,
            python=frames,
            own_line=next((f"{frame.file}:{frame.line}" for frame in frames if frame.own), None),
            gpu=gpu,
        )
        for (process, frames, gpu), size_bytes in sizes.most_common(_MOST_SITES)
        if size_bytes >= _SHOWN_SHARE * sizes.total()
    )
