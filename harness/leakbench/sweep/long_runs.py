"""What long runs have shown. One long run serves every test whose short run has the same culprits."""

from msgspec import structs

from leakbench.results import Result
from leakbench.sweep.model import Outcome, Status


class LongRuns:
    def __init__(self) -> None:
        self._leaking: set[str] = set()
        self._cleared: list[tuple[tuple[str, ...], Outcome]] = []  # each with its short run's culprits

    def note(self, unproved: Outcome, settled: Outcome) -> None:
        if settled.status is Status.LEAK:
            self._leaking.update(settled.culprits)
        elif settled.status is Status.CLEAN:
            self._cleared.append((unproved.culprits, settled))

    def outcome_for(self, unproved: Outcome, brief: Result) -> Outcome | None:
        if brief.leaks and unproved.culprits[0] in self._leaking:
            return structs.replace(unproved, status=Status.LEAK)
        for culprits, cleared in self._cleared:
            if set(unproved.culprits) <= set(culprits):
                reason = f"It grew in the same way as {cleared.id}, whose long run gave: {cleared.reason}"
                return Outcome(id=unproved.id, status=Status.CLEAN, reason=reason, runs=brief.steps, rarest=1)
        return None
