"""The rows of a result's summary that say who keeps the memory, and where it is made."""

from leakbench.results import Result
from leakbench.results.grounds import holders_of
from leakbench.text.summary import Row, cause_rows, handle_rows, holder_rows, site_rows


def all_clues(result: Result) -> list[Row]:
    return [*cause_rows(result)[:1], *holder_rows(result), *site_rows(result), *handle_rows(result)]


def clues_of(result: Result | None) -> list[Row]:
    """The most useful first. The cause stands in where neither a holder nor a line is known."""
    if result is None or result.judgement is None:
        return []
    findings = result.judgement.findings
    made, started = site_rows(result)[:1], handle_rows(result)[:1]
    places = [*made, *started] if findings and findings[0].unit == "bytes" else [*started, *made]
    holders = holders_of(result)
    # A cache that levelled off beside a leak is not what holds the leak.
    kind = holders[0].kind if holders and holders[0].accused == result.leaks else None
    if kind in ("container", "native") or (kind == "lost" and not places):
        return [holder_rows(result)[0], *places]
    return places or cause_rows(result)[:1]
