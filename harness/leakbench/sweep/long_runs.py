"""What long runs have shown. One long run serves every test whose short run shows the same growth."""

from msgspec import structs

from leakbench.results import Result
from leakbench.results.sameness import is_same_leak, origins_of, shows_nothing_else
from leakbench.sweep.model import Outcome, Status


class LongRuns:
    def __init__(self) -> None:
        self._leaks: list[Outcome] = []
        self._cleared: list[tuple[Outcome, Outcome]] = []  # the outcomes of a short run and of its long one

    def note(self, unproved: Outcome, settled: Outcome) -> None:
        if settled.status is Status.LEAK:
            self._leaks.append(settled)
        elif settled.status is Status.CLEAN:
            self._cleared.append((unproved, settled))

    def outcome_for(self, unproved: Outcome, brief: Result) -> Outcome | None:
        origins = origins_of(unproved)
        if brief.leaks and any(is_same_leak(origins, origins_of(leak)) for leak in self._leaks):
            return structs.replace(unproved, status=Status.LEAK)
        for alike, cleared in self._cleared:
            if shows_nothing_else(origins, origins_of(alike)):
                reason = f"It grew in the same way as {cleared.id}, whose long run gave: {cleared.reason}"
                return Outcome(id=unproved.id, status=Status.CLEAN, reason=reason, runs=brief.steps, rarest=1)
        return None
