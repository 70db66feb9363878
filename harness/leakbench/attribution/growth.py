"""Picks what grows with the steps out of the traced processes' records. No I/O."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from itertools import pairwise, takewhile
from pathlib import PurePosixPath
from statistics import fmean

from msgspec import structs

from leakbench.attribution.records import (
    LOST_SHARE,
    Fate,
    Mark,
    RawHandle,
    RawSite,
    Record,
    is_our_own,
    native_frames,
)
from leakbench.masking import mask
from leakbench.model.attribution import Attribution, Frames, Handles, KeptBy, Site, costliest_first
from leakbench.verdict.thresholds import SMALLEST_LEAK_BYTES

# A cache tails off: in the last window it gains less than this share of its mean gain.
_LAST_WINDOW_SHARE = 0.3
# A rise that is more than this share of all the growth is a single event, and does not recur.
_SINGLE_RISE_SHARE = 0.5
# A call stack with less than this share of the traced bytes is not worth a reader's time.
_SHOWN_SHARE = 0.02
# A line that turns a cache over gains what the line that filled it loses, give or take this share.
_TURNOVER_ERROR_SHARE = 0.04
_KEPT_SHARE = 0.5  # of a site's bytes: whoever keeps most of them is named


Pace = Callable[[Sequence[int]], float]  # from the amounts at the marks: the growth between two, or zero
# Buffers are often made lazily, so an amount rises again and again only from this many rises.
_FEWEST_RISES = 3


def steady_pace(counts: Sequence[int]) -> float:
    """The mean growth, if there is some between every two marks and it does not tail off like a cache's."""
    windows = [after - before for before, after in pairwise(counts)]
    mean = sum(windows) / len(windows)
    return mean if min(windows) > 0 and windows[-1] >= _LAST_WINDOW_SHARE * mean else 0


def jumping_pace(counts: Sequence[int]) -> float:
    """The mean growth, if the amount never falls. For a leak that comes in jumps, like a doubling buffer."""
    never_falls = all(before <= after for before, after in pairwise(counts))
    return (counts[-1] - counts[0]) / (len(counts) - 1) if never_falls else 0


def recurring_pace(counts: Sequence[int]) -> float:
    """The mean growth, if the amount rises again and again. For marks that are not aligned with steps."""
    rises = {mark: after - before for mark, (before, after) in enumerate(pairwise(counts)) if after > before}
    if len(rises) < _FEWEST_RISES or max(rises.values()) > _SINGLE_RISE_SHARE * (counts[-1] - counts[0]):
        return 0
    first, *_, last = rises
    return max(0, counts[last + 1] - counts[first + 1]) / (last - first)


def find_growth(records: Sequence[Record], marks: Sequence[float], pace: Pace = steady_pace) -> Attribution:
    """`marks` are the steps, or seconds, at which memory was noted. A worker that missed one is left out."""
    lasting = [record for record in records if len(record.marks) == len(marks)]

    def per_step(counts: Sequence[int]) -> float:
        return pace(counts) * (len(marks) - 1) / (marks[-1] - marks[0])

    tools = sorted({record.tool for record in lasting if record.tool})
    sites = _sites(lasting, per_step)
    totals = {gpu: sum(site.bytes_per_step for site in sites if site.gpu == gpu) for gpu in (False, True)}
    major, minor = [], []
    for site in costliest_first(sites):
        if site.costs_bytes_per_step > _SHOWN_SHARE * totals[site.gpu]:
            major.append(site)
        elif _may_be_a_leak_of_its_own(site):
            minor.append(site)
    is_a_test = any(record.test_files is not None for record in lasting)
    return Attribution(
        tool=" and ".join(tools) or None,
        steps=(int(marks[0]), int(marks[-1])),
        sites=tuple(major),
        minor_sites=tuple(minor) if is_a_test else (),
        threads=_handles(lasting, per_step, lambda mark: mark.threads, _origin),
        descriptors=_handles(lasting, per_step, _descriptors, _kind_of_target),
        processes=_handles(lasting, per_step, lambda mark: mark.children, _origin),
    )


def _may_be_a_leak_of_its_own(site: Site) -> bool:
    if site.lost:
        return site.bytes_per_step > 0 and not site.carried
    return site.regular and site.bytes_per_step >= SMALLEST_LEAK_BYTES


class _Tally:
    """One origin's amount at each mark, summed over the processes, and the processes in which it grew."""

    def __init__(self) -> None:
        self.counts: Counter[int] = Counter()
        self.processes: set[str] = set()

    def add(self, record: Record, counts: Sequence[int]) -> None:
        self.counts.update(dict(enumerate(counts)))
        if counts[-1] > counts[0]:
            self.processes.add("main" if record.main else "workers")

    def per_step(self, pace: Pace, sign: int = 1) -> float:
        """With a `sign` of -1, what it loses."""
        return pace([sign * count for count in self.counts.values()])

    @property
    def process(self) -> str:
        return " and ".join(sorted(self.processes))


class _SiteTally(_Tally):
    def __init__(self) -> None:
        super().__init__()
        self.fates: list[Fate] = []
        self.paths: Counter[int] = Counter()  # the growing native stacks, for each process

    def add_site(self, record: Record, site: RawSite, pace: Pace) -> None:
        self.add(record, site.sizes)
        if site.fate:
            self.fates.append(site.fate)
        if pace(site.sizes):
            self.paths[id(record)] += 1

    def site(self, python: Frames, native: Frames, gpu: bool, pace: Pace) -> Site:
        bytes_per_step = self.per_step(pace)
        rises = {after - before for before, after in pairwise(self.counts.values())}
        site = Site(
            process=self.process,
            bytes_per_step=bytes_per_step,
            python=python,
            native=native,
            own_line=next((f"{frame.file}:{frame.line}" for frame in python if frame.own), None),
            gpu=gpu,
            regular=len(rises) == 1 and float(bytes_per_step).is_integer(),
            paths=max(self.paths.values(), default=1),
        )
        if not self.fates:
            return site
        if fmean(fate.lost_share for fate in self.fates) < LOST_SHARE:
            return structs.replace(site, lost=False, kept_by=_kept_by(self.fates))
        return structs.replace(
            site,
            lost=True,
            carried=all(fate.carried for fate in self.fates),
            carries_bytes_per_step=bytes_per_step * fmean(fate.carries for fate in self.fates),
        )


def _kept_by(fates: Sequence[Fate]) -> KeptBy | None:
    if fmean(fate.python_share for fate in fates) >= _KEPT_SHARE:
        return "python"
    if fmean(fate.native_share for fate in fates) > _KEPT_SHARE:
        return "native"
    return None


def _sites(records: Sequence[Record], pace: Pace) -> list[Site]:
    tallies: dict[tuple[Frames, Frames, bool], _SiteTally] = defaultdict(_SiteTally)
    for record in records:
        for raw in record.sites:
            if not is_our_own(raw.python):
                place = record.python_frames(raw.python), native_frames(raw.native), raw.gpu
                tallies[place].add_site(record, raw, pace)
    sites = [tally.site(*place, pace) for place, tally in tallies.items()]
    for drained in filter(None, (tally.per_step(pace, -1) for tally in tallies.values())):
        # A cache that one line filled and another turns over: the second gains what the first loses.
        heirs = [
            site
            for site in sites
            if not site.lost and abs(site.bytes_per_step - drained) <= _TURNOVER_ERROR_SHARE * drained
        ]
        if heirs:
            sites.remove(min(heirs, key=lambda site: abs(site.bytes_per_step - drained)))
    return sites


def _handles(
    records: Sequence[Record],
    pace: Pace,
    listed: Callable[[Mark], Sequence[RawHandle]],
    group_of: Callable[[RawHandle], Hashable],
) -> tuple[Handles, ...]:
    tallies: dict[Hashable, _Tally] = defaultdict(_Tally)
    added: dict[Hashable, list[tuple[Record, RawHandle]]] = defaultdict(list)
    for record in records:
        counts = [Counter(map(group_of, listed(mark))) for mark in record.marks]
        for group in set().union(*counts):
            tallies[group].add(record, [count[group] for count in counts])
        for handle in (Counter(listed(record.marks[-1])) - Counter(listed(record.marks[0]))).elements():
            added[group_of(handle)].append((record, handle))
    found = []
    for group, tally in tallies.items():
        if per_step := tally.per_step(pace):
            # Threads that poll are caught at various lines: show the commonest.
            blocked = Counter(record.python_frames(handle.blocked) for record, handle in added[group])
            record, handle = added[group][0]
            found.append(
                Handles(
                    process=tally.process,
                    per_step=per_step,
                    name=_pattern([handle.name for _, handle in added[group]]),
                    started=record.python_frames(handle.started),
                    blocked=blocked.most_common(1)[0][0],
                )
            )
    return tuple(sorted(found, key=lambda handles: (-handles.per_step, handles.name)))


def _origin(handle: RawHandle) -> Hashable:
    return handle.started or re.sub(r"\d+", "", handle.name)


def _descriptors(mark: Mark) -> list[RawHandle]:
    return [
        RawHandle(re.sub(r"^(socket|pipe):\[\d+\]$", r"\1", target), mark.opened.get(target, ()))
        for target in mark.descriptors
    ]


def _kind_of_target(descriptor: RawHandle) -> Hashable:
    """Temporary files have a new name each time, so files are grouped by top folder and extension."""
    if descriptor.started:
        return descriptor.started
    path = PurePosixPath(re.sub(r"\d+", "", descriptor.name))
    return (path.parent.parts[:2], path.suffix) if path.is_absolute() else path


def _pattern(names: list[str]) -> str:
    """For example "/data/shard-*.bin", or the name itself where all agree."""
    names = [mask(name) for name in names]  # first, or half a secret would stay
    if len(set(names)) == 1:
        return names[0]
    head = _common_start(names)
    tail = _common_start([name[len(head) :][::-1] for name in names])[::-1]
    return f"{head.rstrip('0123456789')}*{tail.lstrip('0123456789')}"


def _common_start(texts: list[str]) -> str:
    agreed = takewhile(lambda letters: len(set(letters)) == 1, zip(*texts, strict=False))
    return "".join(letters[0] for letters in agreed)
