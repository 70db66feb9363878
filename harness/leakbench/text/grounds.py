"""Says what a leak rests on, and so how far it can be trusted."""

from leakbench.results.grounds import blamed_container, grounds_of
from leakbench.results.runs import Run

_LOST = "The memory is lost. Tracing found that nothing points to it, so it is not a cache."
_NO_LIMIT = "A holder was found. It kept growing, and leakbench saw no limit on it."
_HIGH_LIMIT = "A holder was found. It has a limit, but would not fit in memory when full."
_INFERRED = "Its size is inferred: its entries could not be weighed, but it grew in step with this memory."
_TREND = (
    "Only a trend was seen. A large {} that is still filling would look the same, but would level off in a "
    "long enough run."
)


def grounds_text(run: Run) -> str:
    """Whole sentences, or nothing if it is no leak."""
    grounds = grounds_of(run)
    if not (grounds and run.judgement):
        return ""
    if grounds == "lost":
        return _LOST
    if grounds == "trend":
        return _TREND.format("cache" if run.judgement.findings[0].unit in ("bytes", "objects") else "pool")
    holder = blamed_container(run)
    text = _HIGH_LIMIT if holder and holder.limit else _NO_LIMIT
    return f"{text} {_INFERRED}" if holder and holder.inferred else text


def projected(text: str, run: Run) -> str:
    """A figure for the future, with its condition if nothing shows that the growth must go on."""
    return f"{text}, unless it levels off first" if grounds_of(run) == "trend" else text
