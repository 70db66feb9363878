"""Text that only a watched job needs: when it grew, what could not be told apart, and what to run next."""

from datetime import timedelta

from leakbench.model.judgement import Span
from leakbench.model.series import Ending
from leakbench.results.runs import Watched
from leakbench.units import format_duration

_ENDINGS: dict[Ending | None, str] = {
    None: " so far",
    Ending.TIMEOUT: ", until --timeout",
    Ending.INTERRUPTED: ", until it was interrupted",
}
_UNTIL = {
    "level": "until it levelled off at {}",
    "idle": "until the job went idle at {}",
    "ended": "until the process ended at {}",
    "now": "to the last sample at {}",
}
_EXPLAIN = "`leakbench watch --explain -- COMMAND`"
_FROM_OUTSIDE = (
    "From outside, leakbench sees only how much memory each process uses. It cannot tell Python objects from "
    "native memory. Garbage awaiting collection, freed memory that the allocator keeps, and a cache that is "
    "still filling can all look like a leak."
)
_PASSIVE = "Without --explain, leakbench does not collect garbage or count containers."
_WITHOUT_HEAP = "Freed memory that the allocator keeps can look like a leak here."
ATTACH = (
    "To learn who keeps the memory, watch it again with --explain, which loads code into the running job."
)
EXPLAIN = (
    f"Run it again as {_EXPLAIN} to learn who keeps the memory, and which line allocates it. "
    "That slows the job while it counts and traces."
)
CHECK = (
    "To learn whether anything still points to it, put one step in a function and run "
    "`leakbench check FILE.py:FUNCTION --explain`."
)


def length_text(run: Watched) -> str:
    return format_duration(run.duration_s) + _ENDINGS.get(run.series.ending if run.series else None, "")


def clock_text(seconds: float) -> str:
    """For example "0:01:05"."""
    return str(timedelta(seconds=round(seconds)))


def span_text(span: Span) -> str:
    began, stopped = clock_text(span.began_s), clock_text(span.stopped_s)
    return f"from {began} {_UNTIL[span.until].format(stopped)}"


def if_undecided(run: Watched) -> str:
    if run.series and run.series.attached and not run.attribution:
        return f"Watch it for longer. {ATTACH}"
    grows = run.judgement and run.judgement.findings and not run.attribution
    return f"Watch it for longer, or run it as {_EXPLAIN}." if grows else "Watch it for longer."


def caveat(run: Watched) -> str | None:
    """What this way of watching cannot tell apart."""
    if run.series and run.series.is_from_outside:
        return _FROM_OUTSIDE
    if run.attribution or run.clean or not (run.judgement and run.judgement.findings):
        return None
    return f"{_PASSIVE} {_WITHOUT_HEAP}" if "heap" in run.judgement.unavailable else _PASSIVE
