"""Tells which leaks a test shows: those that the list knows, those found before, and a new one. No I/O."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import date

from msgspec import structs

from leakbench.history.sweeps import SweepRecord, SweptLeak, digest_of_test
from leakbench.nightly.sweeps.suites import KnownLeak
from leakbench.results.sameness import (
    Comparison,
    Earlier,
    Origin,
    Sighting,
    is_among,
    is_same_call,
    is_same_leak,
    origins_of,
)
from leakbench.results.sweeps import Outcome, Status
from leakbench.sweep.grouping import as_culprits, origin_text


class StandingLeaks:
    """A leak stands in a test until a later sweep judges that test, or finds that it no longer exists."""

    def __init__(self, records: Iterable[SweepRecord]) -> None:
        self.by_test: dict[str, list[tuple[SweptLeak, Sighting]]] = {}
        self._clean: set[str] = set()
        for record in records:
            self._take(record)

    def was_clean(self, test: str) -> bool:
        return digest_of_test(test) in self._clean

    def sightings(self) -> list[Sighting]:
        """One for each test, with the origins of all its leaks."""
        found = []
        for test, leaks in self.by_test.items():
            origins: dict[str, Origin] = {}
            for _, sighting in leaks:
                for origin in sighting.origins:
                    origins.setdefault(origin.name, origin)
            size = max(sighting.bytes_per_run for _, sighting in leaks)
            found.append(Sighting(test=test, bytes_per_run=size, origins=tuple(origins.values())))
        return found

    def _take(self, record: SweepRecord) -> None:
        clean, unjudged = set(record.clean_tests), set(record.unjudged_tests)
        # An old record counts the tests that were not judged, but does not say which they were.
        is_complete = record.whole and (bool(unjudged) or not record.not_judged)
        for test in list(self.by_test):
            digest = digest_of_test(test)
            if digest in clean or (is_complete and digest not in unjudged):
                del self.by_test[test]
        shown = defaultdict(list)
        for leak in record.leaks:
            for sighting in leak.all_sightings:
                shown[sighting.test].append((leak, sighting))
        self.by_test.update(shown)
        self._clean = (self._clean | clean) - set(map(digest_of_test, shown))


class Leaks:
    """The distinct leaks found in one release. A test that shows two is listed under both."""

    def __init__(
        self,
        known: Sequence[KnownLeak],
        records: Sequence[SweepRecord],
        so_far: Iterable[SweptLeak],
        release: str,
    ) -> None:
        self.all = list(so_far)
        self._known = known
        titles = {entry.title for entry in known}
        # A leak that has been taken off the list is reported like any other.
        records = [_without_unlisted(record, titles) for record in records]
        self._recorded = [leak for record in records for leak in record.leaks]
        self._of_other_releases = {
            leak.key for record in records if record.release != release for leak in record.leaks
        }
        self._standing = StandingLeaks(records)
        self._earlier = Earlier(self._standing.sightings(), self._standing.was_clean, self._is_vacated)
        self._tests: Collection[str] = ()
        self._outcomes: Mapping[str, Outcome] = {}

    def follow(self, tests: Iterable[str], outcomes: Mapping[str, Outcome]) -> None:
        """The release's tests, and their outcomes as they come. They show which tests have been renamed."""
        self._tests, self._outcomes = set(tests), outcomes

    def place(self, outcome: Outcome, night: date) -> SweptLeak | None:
        """Adds the test to the leaks that it shows. A new leak is returned instead, to get a report first."""
        now = Sighting(test=outcome.id, bytes_per_run=outcome.bytes_per_run, origins=origins_of(outcome))
        comparison, entry = self._earlier.compare(now), self._entry_for(now)
        if comparison.earlier_test is None:
            if entry and not self._has_gone(entry):
                self._add(_shown_by(self._listed(entry, night), outcome, now.origins))
                return None
            return self._new(outcome, now.origins, night)
        parts = self._continued(comparison, comparison.earlier_test)
        for leak, origins in parts:
            listed = self._listed(entry, night) if entry and len(parts) == 1 and not leak.known else leak
            self._add(_shown_by(listed, outcome, origins))
        if not comparison.new:
            return None
        # The list's tests vouch for what such a test showed first, and only its culprits for a second leak.
        by_culprit = (known for known in self._known if known.has_culprit(comparison.new[0].spellings))
        second_entry = next(by_culprit, None) if self._earlier.has_seen(now.test) else entry
        if second_entry:
            self._add(_shown_by(self._listed(second_entry, night), outcome, as_culprits(comparison.new)))
            return None
        return self._new(outcome, as_culprits(comparison.new), night)

    def add_new(self, leak: SweptLeak) -> bool:
        """False if it joined another leak, because both have the same leaking call and share a culprit."""
        for other in self._found_in_this_release():
            if is_same_call(leak.call, origins_of(leak), other.call, origins_of(other)):
                self._join(leak, other)
                return False
        self.all.append(leak)
        return True

    def _new(self, outcome: Outcome, origins: Sequence[Origin], night: date) -> SweptLeak | None:
        empty = SweptLeak(title=f"{outcome.id} leaks", bytes_per_run=0, evidence="", tests=(), found=night)
        leak = _shown_by(empty, outcome, origins)
        for other in self._found_in_this_release():
            if is_same_leak(origins, origins_of(other)):
                self._join(leak, other)
                return None
        if origins[0].name == origins_of(outcome)[0].name:
            return leak
        # A report from this test would be about its larger leak.
        self.all.append(structs.replace(leak, title=f"A second leak, in {origins[0].name}"))
        return None

    def _continued(self, comparison: Comparison, earlier_test: str) -> list[tuple[SweptLeak, list[Origin]]]:
        """The earlier leaks that the test still shows, each with its share of the known origins."""
        before = self._standing.by_test[earlier_test]
        shares = [
            [origin for origin in comparison.known if is_among(origin, sighting.origins)]
            for _, sighting in before
        ]
        # What has changed its name belongs to the first leak whose own main origin has vanished.
        renamed = [origin for origin in comparison.known if not any(origin in share for share in shares)]
        is_shown = [is_among(sighting.origins[0], comparison.known) for _, sighting in before]
        if any(origin.culprit for origin in renamed) and not all(is_shown):
            heir = is_shown.index(False)
        else:
            heir = is_shown.index(True) if any(is_shown) else 0
        is_shown[heir] = True
        shares[heir] = [origin for origin in comparison.known if origin in (*shares[heir], *renamed)]
        return [
            (leak, share)
            for (leak, _), share, shown in zip(before, shares, is_shown, strict=True)
            if shown and share
        ]

    def _entry_for(self, sighting: Sighting) -> KnownLeak | None:
        """A pattern may name a part of the main leak, such as the buffer of an object that is lost."""
        main, *others = sighting.origins
        names = main.spellings.union(*(origin.spellings for origin in others if not origin.proved))
        return next((entry for entry in self._known if entry.covers(sighting.test, names)), None)

    def _listed(self, entry: KnownLeak, night: date) -> SweptLeak:
        found = min((leak.found for leak in self._recorded if leak.title == entry.title), default=night)
        return SweptLeak(
            title=entry.title,
            link=entry.link,
            known=True,
            found=found,
            bytes_per_run=0,
            evidence="",
            tests=(),
        )

    def _has_gone(self, entry: KnownLeak) -> bool:
        standing = {leak.title for leaks in self._standing.by_test.values() for leak, _ in leaks}
        return entry.title not in standing and any(leak.title == entry.title for leak in self._recorded)

    def _is_vacated(self, test: str) -> bool:
        outcome = self._outcomes.get(test)
        return outcome.status is Status.CLEAN if outcome else test not in self._tests

    def _found_in_this_release(self) -> list[SweptLeak]:
        return [leak for leak in self.all if not leak.known and leak.key not in self._of_other_releases]

    def _add(self, leak: SweptLeak) -> None:
        if same := next((other for other in self.all if other.key == leak.key), None):
            self._join(leak, same)
        else:
            self.all.append(leak)

    def _join(self, leak: SweptLeak, to: SweptLeak) -> None:
        sightings = {sighting.test: sighting for sighting in to.sightings}
        for sighting in leak.sightings:
            already = sightings[sighting.test].origins if sighting.test in sightings else ()
            origins = {origin.name: origin for origin in (*already, *sighting.origins)}
            sightings[sighting.test] = structs.replace(sighting, origins=tuple(origins.values()))
        self.all[self.all.index(to)] = structs.replace(
            to,
            tests=tuple(dict.fromkeys([*to.tests, *leak.tests])),
            culprits=tuple(dict.fromkeys([*to.culprits, *leak.culprits])),
            sightings=tuple(sightings.values()),
        )


def _without_unlisted(record: SweepRecord, titles: Collection[str]) -> SweepRecord:
    leaks = tuple(leak for leak in record.leaks if leak.title in titles or not leak.known)
    return structs.replace(record, leaks=leaks)


def _shown_by(leak: SweptLeak, outcome: Outcome, origins: Sequence[Origin]) -> SweptLeak:
    """Its title and its report stay those of the release in which it was found."""
    origins = (*as_culprits(origins[:1]), *origins[1:])
    is_main = origins[0].name == origins_of(outcome)[0].name
    return structs.replace(
        leak,
        bytes_per_run=outcome.bytes_per_run if is_main else origins[0].bytes_per_run,
        evidence=outcome.reason if is_main else origin_text(origins[0]),
        tests=(outcome.id,),
        culprits=tuple(origin.name for origin in origins if origin.culprit),
        sightings=(Sighting(test=outcome.id, bytes_per_run=outcome.bytes_per_run, origins=origins),),
    )
