"""Tells which leak a test shows: one that the list knows, one found before, or a new one. No I/O."""

from collections.abc import Iterable, Sequence
from datetime import date

from msgspec import structs

from leakbench.history.sweeps import SweepRecord, SweptLeak
from leakbench.nightly.sweeps.suites import KnownLeak
from leakbench.sweep.grouping import share_call_and_culprit
from leakbench.sweep.model import Outcome, without_parameters


def is_same(leak: SweptLeak, earlier: SweptLeak) -> bool:
    """They share the main culprit or a test. Tests count because a release can rename the culprit."""
    return bool({*leak.culprits[:1]} & {*earlier.culprits} or _functions(leak) & _functions(earlier))


def _functions(leak: SweptLeak) -> set[str]:
    return {without_parameters(test) for test in leak.tests}


class Leaks:
    """The distinct leaks found in one release."""

    def __init__(
        self, known: Sequence[KnownLeak], records: Sequence[SweepRecord], so_far: Iterable[SweptLeak]
    ) -> None:
        self.all = list(so_far)
        self._known = known
        self._earlier = [leak for record in reversed(records) for leak in record.leaks]

    def place(self, outcome: Outcome, night: date) -> SweptLeak | None:
        """Adds the test to the leak that it shows. A new leak is returned instead, to get a report first."""
        leak = SweptLeak(
            title=f"{outcome.id} leaks",
            bytes_per_run=outcome.bytes_per_run,
            evidence=outcome.reason,
            tests=(outcome.id,),
            culprits=outcome.culprits,
            found=night,
        )
        if known := next((one for one in self._known if one.covers(outcome.id, outcome.culprits)), None):
            found = min((one.found for one in self._earlier if one.title == known.title), default=night)
            leak = structs.replace(leak, title=known.title, link=known.link, known=True, found=found)
            self._add(leak, next((one for one in self.all if one.title == known.title), None))
        elif same := next((one for one in self.all if not one.known and is_same(leak, one)), None):
            self._add(leak, same)
        elif same := next((one for one in self._earlier if not one.known and is_same(leak, one)), None):
            # Its title and its report stay those of the release in which it was found.
            fresh = {"bytes_per_run": leak.bytes_per_run, "evidence": leak.evidence, "tests": leak.tests}
            again = structs.replace(same, **fresh, culprits=_both(leak.culprits, same.culprits))
            self._add(again, next((one for one in self.all if is_same(again, one) and not one.known), None))
        else:
            return leak
        return None

    def add_new(self, leak: SweptLeak) -> bool:
        """False if it joined another leak, because both have the same leaking call and share a culprit."""
        same = next((one for one in self.all if share_call_and_culprit(leak, one)), None)
        self._add(leak, same)
        return same is None

    def _add(self, leak: SweptLeak, to: SweptLeak | None) -> None:
        if to is None:
            self.all.append(leak)
        else:
            tests, culprits = _both(to.tests, leak.tests), _both(to.culprits, leak.culprits)
            self.all[self.all.index(to)] = structs.replace(to, tests=tests, culprits=culprits)


def _both(first: Iterable[str], second: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*first, *second]))
