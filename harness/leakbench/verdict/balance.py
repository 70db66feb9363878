"""Draws up the balance of each process and of the tree: where the growth went, in bytes that add up."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from leakbench.model.judgement import WHOLE_TREE, Balance, Code, Holder
from leakbench.model.pools import PYMALLOC, Place, live_bytes, taken_bytes
from leakbench.model.series import Reading
from leakbench.model.terms import Cause, Verdict
from leakbench.units import MIB
from leakbench.verdict import accounts
from leakbench.verdict.books import Books
from leakbench.verdict.signals import MAPPED, PROCESSES, REMAINDER, SHARED, SHARED_PAGES, beside_pools
from leakbench.verdict.timeline import Subject
from leakbench.verdict.views import by_process, own_bytes

_ACCOUNTS = ("own", "live", "unwritten", "garbage", "reserve", "remainder", "holders", "lost", "no_holder")
_ARENA_BYTES = MIB  # of Python's allocator, from 3.10


class _Moment(NamedTuple):
    at: float
    seen: Reading
    collected: Reading  # after a collection and a trim. It is the same reading where there was none


def balance_of(
    books: Books, verdict: Verdict, holders: dict[str, list[Holder]], stage: Sequence[str]
) -> tuple[Balance, ...]:
    """The tree's comes first. `stage` has the processes that the verdict is about, and those beside them."""
    balances = []
    for subject in books.timeline.subjects:
        if subject.name == WHOLE_TREE or subject.name not in stage:
            continue
        if subject.is_single:
            balances.append(_of_a_process(books, verdict, subject, holders.get(subject.name, [])))
        else:
            balances.append(_of_transient_workers(books, subject, holders.get(subject.name, [])))
    if not balances:
        return ()
    tree = Balance(
        process=WHOLE_TREE,
        since=min(balance.since for balance in balances),
        until=max(balance.until for balance in balances),
        **{name: sum(getattr(balance, name) for balance in balances) for name in _ACCOUNTS},
    )
    return (tree, *balances) if len(balances) > 1 else (tree,)


def _of_a_process(books: Books, verdict: Verdict, subject: Subject, holders: Sequence[Holder]) -> Balance:
    first, last = _ends(books, verdict, subject)
    first, last = _alike(first, last)
    grown = _accounts(last)
    grown.subtract(_accounts(first))
    if not any(track.signal is REMAINDER for track in books.rising if track.subject is subject):
        _leave_out_unwritten_arenas(grown, first.collected, last.collected)
    if any(track.signal is MAPPED for track in books.leaks if track.subject is subject):
        _count_mappings_as_live(grown, first.collected, last.collected)
    elif _has_touched_shared_pages(books, subject):
        touched = (SHARED_PAGES.read(last.seen) or 0) - (SHARED_PAGES.read(first.seen) or 0)
        grown.update(own=touched, unwritten=touched)
    # A running job is never collected for a reading, so its garbage is known only from the rules.
    has_garbage = any(a.cause is Cause.GARBAGE and a.process == subject.name for a in books.amounts)
    if subject.life and has_garbage and verdict is Verdict.RECLAIMABLE:
        grown["garbage"] = max(0, grown["live"])
        grown["live"] -= grown["garbage"]

    held = sum(
        holder.bytes_per_step * (last.at - first.at) for holder in holders if holder.path and holder.accused
    )
    for counted in books.containers_in(subject.name):
        if counted.is_worth_naming:
            held += sum(
                counted.bytes_at(last.at, gpu) - counted.bytes_at(first.at, gpu) for gpu in (False, True)
            )
    return _closed(subject.name, first.at, last.at, grown, held, holders)


def _has_touched_shared_pages(books: Books, subject: Subject) -> bool:
    """A segment usually counts at its size. Its pages count instead if they are what a finding is about."""
    signals = [amount.signal for amount in books.amounts if amount.process == subject.name]
    signals += [track.signal.name for track in books.leaks if track.subject is subject]
    return SHARED_PAGES.name in signals


def _of_transient_workers(books: Books, subject: Subject, holders: Sequence[Holder]) -> Balance:
    """Each counts from its own first reading, unless it is the workers themselves that pile up."""
    window = [view for view in subject.views if view[0] >= subject.window.since]
    readings = by_process(subject.views)
    piles_up = any(track.signal is PROCESSES for track in books.leaks)

    def total(view: dict[str, Reading]) -> Counter[str]:
        sizes: Counter[str] = Counter()
        for name in view.keys() & set(subject.processes):
            if piles_up:
                sizes.update(own=own_bytes(view[name]), remainder=own_bytes(view[name]))
                continue
            inherited = readings[name][0][1] | {SHARED.name: 0}
            first, now = _alike(_Moment(0, inherited, inherited), _Moment(0, view[name], view[name]))
            sizes.update(_accounts(now))
            sizes.subtract(_accounts(first))
        return sizes

    first, last = window[0], window[-1]
    if not books.rising and any(
        amount.process in (subject.name, *subject.processes) for amount in books.amounts
    ):
        # What they gain goes with them, so it is shown at its highest.
        last = max(subject.views, key=lambda view: total(view[1])["own"])
        return _closed(subject.name, subject.views[0][0], last[0], total(last[1]), 0, holders)
    grown = total(last[1])
    grown.subtract(total(first[1]))
    return _closed(subject.name, first[0], last[0], grown, 0, holders)


def _closed(
    process: str, since: float, until: float, grown: Counter[str], held: float, holders: Iterable[Holder]
) -> Balance:
    in_use = grown["live"] + grown["remainder"]
    # No holder is charged with more than its process grew.
    grown["holders"] = round(max(0, min(held, in_use)))
    rates = {holder.kind: holder.bytes_per_step for holder in holders if not holder.path}
    unheld = max(0, in_use - grown["holders"])
    if rates:
        grown["holders"] += round(unheld * rates.get("native", 0) / sum(rates.values()))
        grown["lost"] = min(
            in_use - grown["holders"], round(unheld * rates.get("lost", 0) / sum(rates.values()))
        )
        grown["lost"] = max(0, grown["lost"])
    grown["no_holder"] = in_use - grown["holders"] - grown["lost"]
    return Balance(process=process, since=since, until=until, **{name: grown[name] for name in _ACCOUNTS})


def _ends(books: Books, verdict: Verdict, subject: Subject) -> tuple[_Moment, _Moment]:
    """A rate or a floor is shown over the part that gave it, and any other growth since start-up."""
    moments = _moments(books, subject)
    rising = [track for track in books.rising if track.subject is subject] or books.rising
    if rising:
        since = (
            min(track.trend.since for track in rising)
            if rising[0].subject is subject
            else subject.window.since
        )
        later = [moment._replace(seen=moment.collected) for moment in moments if moment.at >= since]
        later = later or moments[-1:]
        return later[0], later[-1]
    if verdict in (Verdict.FLAT, Verdict.INCONCLUSIVE):
        moments = [moment for moment in moments if moment.at >= subject.window.since] or moments[-1:]
    first, last = moments[0], moments[-1]
    highest = max(moments, key=lambda moment: _own(moment.seen))
    # What the verdict is about may have been given back by the end, by the workload or on request.
    is_given_back = _own(last.seen) - _own(first.seen) < (_own(highest.seen) - _own(first.seen)) / 2
    return first, highest if is_given_back and verdict is not Verdict.FLAT else last


def _moments(books: Books, subject: Subject) -> list[_Moment]:
    """From the end of start-up on, and only those with the counters that the process usually has."""
    if subject.life:
        readings = list(subject.life.readings)
        late = [note.process for note in books.doubts if note.code == Code.GREW_AT_THE_END]
        if subject.name in late or WHOLE_TREE in late:
            readings += subject.life.shutdown
        moments = [_Moment(at, reading, reading) for at, reading in readings]
    else:
        phases = books.timeline.phases_of(subject.name)
        seen, collected = dict(by_process(phases.seen)[subject.name]), dict(subject.readings)
        moments = [
            _Moment(at, seen.get(at) or collected[at], collected.get(at) or seen[at])
            for at in sorted(seen.keys() | collected.keys())
        ]
    counted = [moment for moment in moments if accounts.counts_both_allocators(moment.collected)]
    return counted if 2 * len(counted) > len(moments) else moments


def _alike(first: _Moment, last: _Moment) -> tuple[_Moment, _Moment]:
    """Leaves out what only one of them has, so that both are split in the same way."""
    if accounts.has_pages(first.collected) != accounts.has_pages(last.collected):
        first = first._replace(collected=accounts.without_pages(first.collected))
        last = last._replace(collected=accounts.without_pages(last.collected))
    if ("heap_unwritten" in first.collected) != ("heap_unwritten" in last.collected):
        first = first._replace(collected=accounts.without(first.collected, "heap_unwritten"))
        last = last._replace(collected=accounts.without(last.collected, "heap_unwritten"))
    return first, last


def _own(reading: Reading) -> int:
    on_gpu = reading.get("cuda_driver", taken_bytes(reading, Place.GPU))
    shared = reading.get(SHARED.name, 0) + taken_bytes(reading, Place.SHARED_MAPPINGS)
    return (accounts.anonymous_bytes(reading) or 0) + shared + on_gpu


def _accounts(moment: _Moment) -> Counter[str]:
    reading = moment.collected
    sizes = Counter(
        own=_own(moment.seen),
        live=live_bytes(reading) + reading.get(SHARED.name, 0),
        unwritten=-accounts.unwritten_bytes(reading),
        garbage=max(0, live_bytes(moment.seen) - live_bytes(reading)),
        remainder=accounts.remainder_bytes(reading) + (beside_pools("cuda_driver", reading, Place.GPU) or 0),
    )
    # This is what the pools hold beyond their live blocks, with whatever they gave back when asked to.
    sizes["reserve"] = sizes["own"] - sum(
        sizes[name] for name in ("live", "unwritten", "garbage", "remainder")
    )
    return sizes


def _leave_out_unwritten_arenas(grown: Counter[str], first: Reading, last: Reading) -> None:
    """Python's newest arena counts as its reserve in full, but gets its pages only as objects fill it.

    Each such page would otherwise be counted twice: as a live object, and as a rise of the remainder.
    """
    arenas = str(PYMALLOC.held)
    if arenas not in first.keys() & last.keys():
        return
    spare_then, spare_now = (reading[arenas] - reading[PYMALLOC.live] for reading in (first, last))
    filled = spare_then - spare_now
    if filled * grown["remainder"] > 0:
        moved = min(abs(filled), abs(grown["remainder"]), _ARENA_BYTES) * (1 if filled > 0 else -1)
        grown["remainder"] -= moved
        grown["reserve"] += moved


def _count_mappings_as_live(grown: Counter[str], first: Reading, last: Reading) -> None:
    """Mappings that pile up are live memory, whether they are private or shared, and written to or not."""
    mapped = (MAPPED.read(last) or 0) - (MAPPED.read(first) or 0)
    shared_pages = max(0, min(mapped, last.get("rss_shared", 0) - first.get("rss_shared", 0)))
    private_pages = max(0, min(mapped - shared_pages, grown["remainder"]))
    grown["own"] += shared_pages
    grown["remainder"] -= private_pages
    grown["live"] += mapped
    grown["unwritten"] -= mapped - shared_pages - private_pages
