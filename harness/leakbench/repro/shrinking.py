"""Shrinks a workload. A quick screening tests each attempt, and a full measurement confirms the result.

People run the result outside the sandbox, so it must not hold an action that only the sandbox stopped. Two
rules see to that. Code that the original did not reach is taken out first, and a version is used only if the
sandbox refused it nothing.
"""

import ast
import time
from contextlib import closing
from functools import partial
from pathlib import Path

from msgspec import structs

from leakbench.catalog import Target
from leakbench.errors import LeakbenchError
from leakbench.explaining import run_explained
from leakbench.files import write_atomically
from leakbench.measure.containment import why_no_sandbox
from leakbench.model.terms import Settings
from leakbench.repro.pruning import pruned, with_marks
from leakbench.repro.simpler import simplified
from leakbench.repro.workload import Workload, folder_with, laid_out
from leakbench.results import Result
from leakbench.results.sameness import is_same_leak, named
from leakbench.results.signature import signature
from leakbench.runner import stack_for
from leakbench.screening import Screened, Screener, ScreenScript
from leakbench.wording import Progress

PATIENCE_S = 60
# The first pass keeps this share of the growth, so that it shrinks towards the main leak.
_MAIN_LEAK_SHARE = 0.8
# A copy may grow by this much more per step, which is about one small block, and still be the same leak.
_SLACK_BYTES = 24
_HANDLES = ("threads", "descriptors", "processes")
_SHORTEST_WAIT_S = 5
_SLACK = 1.1


class NotShrunk(LeakbenchError):
    """No altered copy can be used safely. The message gives the cause and the remedy."""


def signature_of_script(result: Result, target: Target) -> list[str]:
    """Counts only the script as the caller's code, because a module beside it may be the library."""
    return signature(result, is_callers=lambda frame: frame.own and frame.file == target.file.name)


def shortest(
    target: Target,
    workload: Workload,
    wanted: list[str],
    settings: Settings,
    progress: Progress,
    or_whole: bool = False,
) -> tuple[Workload, Result] | None:
    """The shortest version whose leak has the `wanted` signature. `or_whole` tries it unchanged too.

    Raises NotShrunk if it is the sandbox that stands in the way.
    """
    progress("shrinking the reproduction")
    if why := why_no_sandbox():
        raise NotShrunk(f"This machine cannot run an altered copy of the code safely. {why}")
    brief = structs.replace(settings, quick=True, explain=True, steps=None, budget_s=None, cwd=None)
    failure = None
    for source in reversed(_versions(target, workload, brief)):
        if source == workload.source and not or_whole:
            break
        with laid_out(target, shrunk := Workload(source, workload.beside)) as placed:
            result = run_explained(placed, brief, progress)
        is_confirmed = is_same_leak(named(wanted), named(signature_of_script(result, target)))
        if result.leaks and not result.reason and is_confirmed:
            return shrunk, result
        failure = failure or result.reason
    if failure:
        raise NotShrunk(f"An altered copy failed when it was measured in the sandbox. {failure}")
    return None


def _versions(target: Target, workload: Workload, settings: Settings) -> list[str]:
    """Ever shorter versions of the workload, to which the sandbox refused nothing.

    First comes the whole, then one that keeps the leak's rate, then one that keeps any growth at all. The
    last may show another leak.
    """
    top = ast.parse(workload.source).body
    imports = [ast.unparse(node) for node in top if isinstance(node, ast.Import | ast.ImportFrom)]
    stack = stack_for(target, settings)
    stack = structs.replace(stack, env=stack.env | target.env)
    with (
        folder_with(workload.beside) as folder,
        closing(Screener(stack, settings, imports=imports)) as screener,
    ):
        attempts = _Attempts(screener, folder / target.file.name, target.function, workload.source)
        refusals = {workload.source: attempts.best.refusal}
        source = attempts.reached_part(workload.source)
        if source == workload.source or attempts.keeps_the_leak(0, source):
            for share in (_MAIN_LEAK_SHARE, 0):
                least = share * attempts.best.growth[attempts.counter]
                source = simplified(source, target.function, partial(attempts.keeps_the_leak, least))
                refusals[source] = attempts.best.refusal
    if attempts.best.refusal:
        raise NotShrunk(_needs_the_outside(attempts.best.refusal))
    return [source for source, refusal in refusals.items() if not refusal]


def _needs_the_outside(refusal: str) -> str:
    return (
        f"In the sandbox the code tried to {refusal}, which an altered copy may not do. To get a short "
        "script, have it use only temporary files, and servers and processes that it starts itself."
    )


def _does_not_leak(screened: Screened) -> str:
    if screened.refusal:
        return _needs_the_outside(screened.refusal)
    if screened.failure:
        return (
            f"In the sandbox a copy of the code {screened.failure.rstrip('.')}. To get a short script, have "
            "it make its own data, and run from any folder."
        )
    if screened.step_s:
        return f"A step takes {screened.step_s:.1f} s, too long to try many copies. Make each step smaller."
    return "A copy of the code did not grow in a short run in the sandbox. Make each step leak more."


class _Attempts:
    """`best` is the screening of the shortest version so far."""

    def __init__(self, screener: Screener, file: Path, function: str, source: str) -> None:
        self._screener, self._file, self._function = screener, file, function
        self._wait_s = float(PATIENCE_S)
        screener.start()
        started = time.monotonic()
        self.best = self._screen(source)
        if not self.best.growth:
            raise NotShrunk(_does_not_leak(self.best))
        self.counter = next(name for name in (*_HANDLES, *self.best.growth) if name in self.best.growth)
        self._wait_s = max(_SHORTEST_WAIT_S, 4 * (time.monotonic() - started))
        self._deadline = time.monotonic() + PATIENCE_S

    def reached_part(self, source: str) -> str:
        marks_file = self._screener.scratch / "marks"
        marked, count = with_marks(source, str(marks_file))
        write_atomically(marks_file, bytes(count))
        with marks_file.open("rb") as marks:  # the folder is removed if the run has to be stopped
            self._screen(marked)
            return pruned(source, {number for number, mark in enumerate(marks.read()) if mark})

    def keeps_the_leak(self, least: float, source: str) -> bool:
        """Also refuses a version that grows faster, since it may have lost a statement such as `close()`."""
        if time.monotonic() > self._deadline:
            return False
        screened = self._screen(source)
        # The original may be refused something that the leak does not need, until that too is taken out.
        if screened.refusal and not self.best.refusal:
            return False
        slack = {"bytes": _SLACK_BYTES}
        for name in {*_HANDLES, "bytes", self.counter}:
            if screened.growth.get(name, 0) > _SLACK * self.best.growth.get(name, 0) + slack.get(name, 0):
                return False
        if screened.growth.get(self.counter, 0) <= least:
            return False
        self.best = screened
        return True

    def _screen(self, source: str) -> Screened:
        self._file.write_bytes(source.encode())
        screened = self._screener.screen(ScreenScript(str(self._file), self._function), self._wait_s)
        self._screener.renew()
        return screened
