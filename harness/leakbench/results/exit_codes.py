"""The contract's exit code for a set of results."""

from collections.abc import Callable, Iterable

from leakbench.errors import Exit
from leakbench.results.model import Result
from leakbench.terms import Status, Verdict


def exit_code(results: Iterable[Result], finding: Callable[[Result], bool] = lambda r: r.unexpected) -> Exit:
    codes = {_exit_code(result, finding) for result in results}
    return next((code for code in (Exit.USAGE, Exit.FINDING, Exit.UNMEASURED) if code in codes), Exit.OK)


def _exit_code(result: Result, finding: Callable[[Result], bool]) -> Exit:
    if result.status is Status.ERROR:
        return Exit.USAGE if result.usage_error else Exit.UNMEASURED
    if finding(result):
        return Exit.FINDING
    if result.status is Status.MEASURED and result.reason:  # it leaked as expected, and then failed
        return Exit.UNMEASURED
    unverified = result.expectation is not None and not result.expectation.verified
    return Exit.UNMEASURED if result.verdict is Verdict.INCONCLUSIVE and not unverified else Exit.OK
