"""What counts as a change between two measurements of a scenario."""

from msgspec import Struct

from leakbench.history.figures import clearly_above
from leakbench.model.terms import Cause, Term
from leakbench.results import Fault, Result


class ChangeKind(Term):
    """Most serious first. The values are stored."""

    NEW_LEAK = "new-leak"
    CONTROL_GROWS = "control-grows"
    WORSE = "worse"
    BROKEN = "broken"
    FIXED = "fixed"
    SLOWER = "slower"  # not reported, but a later rise is judged against this rate

    @property
    def phrase(self) -> str:
        """Part of a tracking issue's title, by which the issue is found again."""
        return {
            ChangeKind.NEW_LEAK: "a new leak",
            ChangeKind.CONTROL_GROWS: "a control grows",
            ChangeKind.WORSE: "a known leak is worse",
            ChangeKind.BROKEN: "no longer builds or runs",
            ChangeKind.FIXED: "a leak is fixed",
            ChangeKind.SLOWER: "a known leak is slower",
        }[self]


class Baseline(Struct, frozen=True, kw_only=True):
    """A scenario's accepted state. Only a confirmed change moves it, so a slow drift is caught in the end."""

    reference: Result | None = None  # whose verdict and rate a night is compared with
    last_good: Result | None = None  # whose packages a night is compared with
    last_good_revision: str | None = None
    broken: bool = False  # a failure has been reported, and nothing has been measured since


def change_in(result: Result, baseline: Baseline) -> ChangeKind | None:
    reference = baseline.reference
    if result.fault not in (None, Fault.MACHINE):
        return ChangeKind.BROKEN if reference and not baseline.broken else None
    if not result.decided:
        return None
    leaks = result.leaks
    new_leak = ChangeKind.CONTROL_GROWS if result.control else ChangeKind.NEW_LEAK
    if reference is None:
        return new_leak if leaks and result.unexpected_verdict else None
    if not reference.leaks:
        return new_leak if leaks else None
    if not leaks:
        return ChangeKind.FIXED if would_have_shown(reference, result) else None
    if clearly_above(result, reference):
        return ChangeKind.WORSE
    return ChangeKind.SLOWER if clearly_above(reference, result) else None


def would_have_shown(leak: Result, clean: Result) -> bool:
    """A night too noisy to see the old rate does not show that the leak is fixed."""
    assert leak.judgement and clean.judgement
    if leak.judgement.findings[0].unit != "bytes":
        return True
    in_a_pool = leak.cause is not Cause.UNCOUNTED and clean.judgement.counted_floor is not None
    floor = clean.judgement.counted_floor if in_a_pool else clean.judgement.floor
    return (floor or 0) < leak.bytes_per_step


def confirmed_change(results: list[Result], baseline: Baseline) -> ChangeKind | None:
    """The change that the last two measurements, each in a process of its own, agree on."""
    kinds = [change_in(result, baseline) for result in results[-2:]]
    return kinds[0] if len(kinds) == 2 and kinds[0] is kinds[1] else None
