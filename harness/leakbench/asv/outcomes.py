"""How a result came out, as the history's readers need it."""

from leakbench.results import Result
from leakbench.results.describe import rate_text, verdict_text
from leakbench.terms import Status, Verdict


def decided(result: Result) -> bool:
    return result.status is Status.MEASURED and result.verdict is not Verdict.INCONCLUSIVE


def failed(result: Result) -> bool:
    """It should have given a verdict, and did not."""
    return result.status is not Status.SKIPPED and not decided(result)


def outcome_text(result: Result) -> str:
    """For example "leak (heap), 8,192 B a batch", or "error" and the reason."""
    if result.verdict is Verdict.INCONCLUSIVE:
        return f"inconclusive after {result.steps:,} steps"
    if result.verdict is None:
        return f"{verdict_text(result)}: {result.reason}"
    return ", ".join(filter(None, [verdict_text(result), rate_text(result)]))
