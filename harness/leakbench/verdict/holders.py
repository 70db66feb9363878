"""Says who keeps the memory that grew: the containers that account for it, and what is known of the rest."""

import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import isclose

from msgspec import structs

from leakbench.model.judgement import Holder, ProcessNames
from leakbench.verdict.books import Books, growing_bytes
from leakbench.verdict.containers import Counted
from leakbench.verdict.trend import Shape

# Less of a process's growth than this may only be the error in the sizes of its containers.
UNKNOWN_SHARE = 0.3
# A trace covers the growth if it found this share of it. It runs at its own pace and lacks overheads.
_COVERED_SHARE = 0.5
_MOST_HOLDERS = 8
# Two containers change at the same pace if they differ by under this share.
_SAME_PACE_SHARE = 0.1
# The counts of containers in different processes are taken at different moments, so they agree less well.
_IN_STEP_SHARE = 0.3
# An accused holder is left out if it grows at under this share of the fastest one's rate.
_SHOWN_SHARE = 0.02


def growth_rate(books: Books, process: str) -> float:
    """The bytes per step that its holders can be charged with. Zero unless something in it rises."""
    tracks, rising = books.tracks_in(process), books.rising
    if not any(track in rising for track in tracks):
        return 0
    rate = 0.0
    for track in growing_bytes(tracks, rising):
        if track.trend.shape is Shape.JUMPED and track in rising:
            rate += max(track.trend.rate.value, track.trend.height / track.subject.window.span)
        else:
            rate += track.trend.rate.value
    return max(0, rate)


def accused_containers(books: Books, process: str) -> list[Counted]:
    """Those that grow while their process does. One that filled up in an earlier phase is innocent."""
    since = min((track.trend.since for track in books.rising if track.process == process), default=None)
    if since is None:
        return []
    accused = []
    for counted in books.containers_in(process):
        later = [count for at, count in counted.entries if at >= since]
        has_stopped = len(later) > 1 and later[-1] <= later[0] and not counted.steady
        if counted.grows and not has_stopped:
            accused.append(counted)
    return accused


def unheld_rate(books: Books, process: str) -> float:
    """The growth that no container accounts for."""
    held = sum(counted.bytes_per_step for counted in accused_containers(books, process))
    return growth_rate(books, process) - held


def unknown_rate(books: Books, process: str) -> float:
    """The same, or zero if it is too little to be told from the error in the containers' sizes."""
    unheld = unheld_rate(books, process)
    has_rising_bytes = any(track.in_bytes and track.process == process for track in books.rising)
    return unheld if has_rising_bytes and unheld >= UNKNOWN_SHARE * growth_rate(books, process) else 0


def holders_by_process(books: Books) -> dict[str, list[Holder]]:
    series = books.series
    # Without a census, nothing is known about who holds a job's memory.
    if not (books.timeline.stepped or series.counted or series.uncounted):
        return {}
    processes = dict.fromkeys(
        [*(track.process for track in books.rising), *(c.process for c in books.containers)]
    )
    unknown = {process: unknown_rate(books, process) for process in processes}
    return {
        process: [
            *_containers(books, process),
            *_beyond_containers(books, unknown[process], sum(unknown.values())),
        ]
        for process in processes
    }


def _containers(books: Books, process: str) -> Iterator[Holder]:
    accused = accused_containers(books, process)
    charges = _charges(accused, books.containers_in(process), growth_rate(books, process))
    rises = any(track.process == process for track in books.rising)
    for counted in books.containers_in(process):
        may_hold_the_rise = rises and counted.fits and counted.is_filling and counted.is_opaque
        if counted in accused:
            yield _holder(counted, charges[counted])
        elif counted.is_worth_naming or may_hold_the_rise:
            yield _holder(counted, counted.bytes_per_step)


def _charges(accused: Sequence[Counted], beside: Sequence[Counted], growth: float) -> dict[Counted, float]:
    """Together they are charged with no more than the growth. Those that another one feeds come last."""
    fed = [counted for counted in accused if any(_feeds(other, counted) for other in beside)]
    charges: dict[Counted, float] = {}
    for group in ([counted for counted in accused if counted not in fed], fed):
        claimed = sum(counted.bytes_per_step for counted in group)
        share = min(1, growth / claimed) if claimed else 1
        charges |= {counted: share * counted.bytes_per_step for counted in group}
        growth = max(0, growth - claimed)
    return charges


def _feeds(source: Counted, target: Counted) -> bool:
    """Whether one loses the same kind of entries as fast as the other gains them."""
    is_as_fast = isclose(source.lost_per_step, target.entries_per_step, rel_tol=_SAME_PACE_SHARE)
    return is_as_fast and source.container.entry == target.container.entry


def _beyond_containers(books: Books, unknown: float, unknown_in_all: float) -> Iterator[Holder]:
    """A trace does not tell the workers apart, so what it proved is shared out among the processes."""
    if unknown <= 0:
        return
    lost = min(1, books.proof.lost / unknown_in_all)
    native = min(1 - lost, books.proof.kept_natively / unknown_in_all)
    if lost + native >= _COVERED_SHARE:
        lost, native = lost / (lost + native), native / (lost + native)
    else:
        yield Holder(kind="unknown", bytes_per_step=(1 - lost - native) * unknown, accused=True)
    if lost:
        yield Holder(kind="lost", bytes_per_step=lost * unknown, accused=True)
    if native:
        yield Holder(kind="native", bytes_per_step=native * unknown, accused=True)


def _holder(counted: Counted, bytes_per_step: float) -> Holder:
    container = counted.container
    return Holder(
        kind="container",
        path=container.path,
        limit=container.limit if counted.limit else None,
        bytes_per_step=bytes_per_step,
        accused=not counted.harmless,
        type=container.type,
        function=container.function,
        package=container.package,
        entry=container.entry,
        way=container.way,
        view_bytes=container.view_bytes,
        gpu_share=counted.gpu_share,
        entries_per_step=None if container.in_bytes else counted.entries_per_step,
        size_bytes=max(count for _, count in counted.entries) * counted.entry_bytes,
        ceiling_bytes=counted.ceiling_bytes,
        emptied=counted.was_emptied,
        inferred=counted.inferred_bytes > 0,
    )


def merged(books: Books, by_process: dict[str, list[Holder]], stage: Sequence[str]) -> list[Holder]:
    """The largest holders of the processes that ran together. Those with one path in several are one."""
    alike: dict[object, dict[str, list[Holder]]] = defaultdict(lambda: defaultdict(list))
    for process in stage:
        for holder in by_process.get(process, []):
            alike[holder.kind, holder.path, holder.type, holder.accused][process].append(holder)
    holders = []
    for by_name in alike.values():
        group = [holder for own in by_name.values() for holder in own]
        holders.append(
            structs.replace(
                max(group, key=lambda holder: holder.bytes_per_step),
                processes=ProcessNames.among(by_name, books.series.processes),
                bytes_per_step=sum(holder.bytes_per_step for holder in group),
                entries_per_step=_total_pace(group),
                size_bytes=sum(holder.size_bytes for holder in group),
                ceiling_bytes=sum(holder.ceiling_bytes or 0 for holder in group) or None,
                inferred=any(holder.inferred for holder in group),
            )
        )
    holders.sort(key=lambda holder: (-holder.bytes_per_step, -holder.size_bytes))
    fastest = max((holder.bytes_per_step for holder in holders if holder.accused), default=0)
    shown = [
        holder for holder in holders if not holder.accused or holder.bytes_per_step >= _SHOWN_SHARE * fastest
    ]
    return _with_followers(books, shown[:_MOST_HOLDERS], stage)


def _total_pace(group: Sequence[Holder]) -> float | None:
    if group[0].entries_per_step is None:
        return None
    return sum(holder.entries_per_step or 0 for holder in group)


def _libraries_beside(books: Books, holder: Holder) -> set[str]:
    """Those with a container that grows in the holder's processes. One may keep its data in another's."""
    growing = [counted for counted in books.containers if counted.process in holder.processes.parents]
    packages = {counted.container.package for counted in growing if counted.grows}
    return {package for package in packages if package and package not in sys.stdlib_module_names}


def _with_followers(books: Books, holders: list[Holder], stage: Sequence[str]) -> list[Holder]:
    """Adds the user's own containers of a library's handles, if they grow in step with that library's data.

    A future weighs next to nothing, but its library keeps the result for as long as the future lives.
    """
    kept = [holder for holder in holders if holder.accused and holder.package and holder.entries_per_step]
    followers = []
    for counted in books.containers:
        container = counted.container
        if container.package or counted.process not in stage or not counted.grows:
            continue
        for holder in kept:
            pace = holder.entries_per_step or 0
            is_in_step = isclose(counted.entries_per_step, pace, rel_tol=_IN_STEP_SHARE)
            if is_in_step and container.entry_package in _libraries_beside(books, holder):
                names = ProcessNames.among([counted.process], books.series.processes)
                follower = _holder(counted, bytes_per_step=0)
                followers.append(structs.replace(follower, processes=names, follows=holder.path or ""))
                break
    paths = {follower.path for follower in followers}
    others = [holder for holder in holders if holder.path not in paths]
    return [*others[:1], *followers, *others[1:]]
