"""Picks from a result's summary the rows that say who keeps the memory, and where it is made."""

from leakbench.results import Result
from leakbench.results.summary import Row, summarise

LABELS = ("held by", "made at", "started", "cause")


def clues_of(result: Result | None) -> list[Row]:
    """The most useful first. The cause stands in where neither a holder nor a line is known."""
    if result is None or result.judgement is None:
        return []
    first = {row.label: row for row in reversed(summarise(result).explanation)}
    # A cache that levelled off beside a leak is not what holds the leak.
    holder = next((one for one in result.judgement.holders if one.accused == result.leaks), None)
    findings = result.judgement.findings
    places = ["made at", "started"] if findings and findings[0].unit == "bytes" else ["started", "made at"]
    kind = holder.kind if holder else None
    labels = ["held by", *places] if kind == "container" else places
    known = [label for label in labels if label in first] or ["held by" if kind == "lost" else "cause"]
    return [first[label] for label in known if label in first]
