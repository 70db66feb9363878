"""What counts as a change between two measurements of a track."""

from msgspec import Struct

from leakbench.asv.figures import clearly_above
from leakbench.results import Result
from leakbench.terms import Status, Term, Verdict


class Kind(Term):
    """Gravest first. The values are stored."""

    NEW_LEAK = "new-leak"
    CONTROL_GROWS = "control-grows"
    WORSE = "worse"
    BROKEN = "broken"
    FIXED = "fixed"
    SLOWER = "slower"  # not news, but the rate against which a later rise is judged

    @property
    def phrase(self) -> str:
        """Part of a tracking issue's title, by which the issue is found again."""
        return {
            Kind.NEW_LEAK: "a new leak",
            Kind.CONTROL_GROWS: "a control grows",
            Kind.WORSE: "a known leak is worse",
            Kind.BROKEN: "no longer builds or runs",
            Kind.FIXED: "a leak is fixed",
            Kind.SLOWER: "a known leak is slower",
        }[self]


class Known(Struct, frozen=True, kw_only=True):
    """What has been accepted about a track. Only a confirmed change moves it, so a slow drift adds up."""

    reference: Result | None = None  # the verdict and the rate
    last_good: Result | None = None  # the packages
    last_good_revision: str | None = None
    broken: bool = False  # a failure has been reported, and nothing has been measured since


def change_in(result: Result, known: Known) -> Kind | None:
    reference = known.reference
    if result.status is Status.ERROR and not result.machine_error:
        return Kind.BROKEN if reference and not known.broken else None
    if not result.decided:
        return None
    leaks = result.verdict is Verdict.LEAK
    new_leak = Kind.CONTROL_GROWS if result.control else Kind.NEW_LEAK
    if reference is None:
        return new_leak if leaks and result.unexpected else None
    if reference.verdict is not Verdict.LEAK:
        return new_leak if leaks else None
    if not leaks:
        return Kind.FIXED if _would_have_shown(reference, result) else None
    if clearly_above(result, reference):
        return Kind.WORSE
    return Kind.SLOWER if clearly_above(reference, result) else None


def _would_have_shown(leak: Result, clean: Result) -> bool:
    """A noisy night cannot see a slow leak, which is no fix."""
    assert leak.judgement and clean.judgement
    if leak.judgement.findings[0].unit != "bytes":
        return True
    return (clean.judgement.floor_bytes_per_step or 0) < (leak.bytes_per_step or 0)


def confirmed_change(results: list[Result], known: Known) -> Kind | None:
    """The change that the last two measurements, each in a process of its own, agree on."""
    kinds = [change_in(result, known) for result in results[-2:]]
    return kinds[0] if len(kinds) == 2 and kinds[0] is kinds[1] else None
