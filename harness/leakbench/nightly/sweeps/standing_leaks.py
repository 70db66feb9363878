"""What a library's earlier sweeps add up to: the last thing known about each test. No I/O."""

from collections import defaultdict
from collections.abc import Iterable

from leakbench.history.sweeps import SweepRecord, SweptLeak, digest_of_test
from leakbench.results.sameness import Origin, Sighting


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
