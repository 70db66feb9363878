"""The leaks that nightly sweeps have confirmed, and what became of each."""

from msgspec import Struct

from leakbench.history.store import History
from leakbench.history.sweeps import SweepRecord, SweptLeak, read_sweeps, swept_libraries
from leakbench.results.sameness import is_same_leak, origins_of


class Find(Struct, frozen=True):
    leak: SweptLeak
    release: str  # the last that showed it
    gone_in: str | None  # the first later release whose whole sweep did not show it


class SweptLibrary(Struct, frozen=True):
    sweep: SweepRecord  # the latest that collected any tests, or else the latest
    last: SweepRecord
    finds: tuple[Find, ...]


def finds_of(history: History) -> list[SweptLibrary]:
    every = filter(None, (read_sweeps(history, library) for library in swept_libraries(history)))
    return [_swept_library(records) for records in every]


def _swept_library(records: list[SweepRecord]) -> SweptLibrary:
    """Sweeping a new release can take several nights. Earlier releases' leaks stay listed meanwhile."""
    tested = [record for record in records if record.tests]
    by_release = {record.release: record for record in tested}
    finds: list[Find] = []
    gone_in = None
    for record in sorted(by_release.values(), key=lambda record: record.night, reverse=True):
        unseen = [leak for leak in record.leaks if not any(_same(leak, find.leak) for find in finds)]
        finds += [Find(leak, record.release, gone_in) for leak in unseen]
        gone_in = record.release if record.whole else gone_in
    return SweptLibrary((tested or records)[-1], records[-1], tuple(finds))


def _same(leak: SweptLeak, later: SweptLeak) -> bool:
    """The night has decided that already, with more evidence. Old records have only their culprits."""
    if leak.key == later.key or (leak.title == later.title and (leak.known or not leak.culprits)):
        return True
    return not leak.sightings and is_same_leak(origins_of(leak), origins_of(later))
