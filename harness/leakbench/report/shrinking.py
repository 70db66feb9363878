"""Shrinks a workload. A quick screening tests each attempt, and a full measurement confirms the result."""

import ast
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from msgspec import structs

from leakbench.catalog import Target
from leakbench.explaining import run_explained
from leakbench.report.simpler import simplified
from leakbench.report.workload import Workload, laid_out
from leakbench.results import Result
from leakbench.results.signature import is_same_leak, signature
from leakbench.runner import stack_for
from leakbench.screening import Screener
from leakbench.terms import Settings
from leakbench.verdict.thresholds import SMALLEST_LEAK_BYTES, STEADY_RATIO
from leakbench.wording import Progress

PATIENCE_S = 60
_HANDLES = ("threads", "descriptors", "processes")
_SHORTEST_WAIT_S = 5
_SLACK = 1.1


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
    """The shortest version whose leak has the `wanted` signature. `or_whole` tries it unchanged too."""
    progress("shrinking the reproduction")
    brief = structs.replace(settings, quick=True, explain=True, steps=None, budget_s=None, cwd=None)
    for source in dict.fromkeys(reversed(list(_versions(target, workload, brief)))):
        if source == workload.source and not or_whole:
            break
        with laid_out(target, shrunk := Workload(source, workload.beside)) as placed:
            result = run_explained(placed, brief, progress)
        if result.leaks and not result.reason and is_same_leak(wanted, signature_of_script(result, target)):
            return shrunk, result
    return None


def _versions(target: Target, workload: Workload, settings: Settings) -> Iterator[str]:
    """Yields ever shorter versions of the workload.

    First comes the whole, then one that keeps the leak's rate, then one that keeps any growth at all. The
    last may show another leak.
    """
    top = ast.parse(workload.source).body
    imports = [ast.unparse(node) for node in top if isinstance(node, ast.Import | ast.ImportFrom)]
    stack = stack_for(target, settings)
    stack = structs.replace(stack, env=stack.env | target.env)
    with closing(Screener(stack, settings, imports=imports)) as screener:
        attempts = _Attempts(screener, target, workload)
        if attempts.growth:
            yield (source := workload.source)
            for share in (STEADY_RATIO, 0):
                least = share * attempts.growth[attempts.counter]
                source = simplified(source, target.function, partial(attempts.keeps_the_leak, least))
                yield source


class _Attempts:
    def __init__(self, screener: Screener, target: Target, workload: Workload) -> None:
        self._screener, self._target, self._beside = screener, target, workload.beside
        self._wait_s = float(PATIENCE_S)
        screener.start()
        started = time.monotonic()
        self.growth = self._growth(workload.source)
        self.counter = next((name for name in (*_HANDLES, *self.growth) if name in self.growth), "")
        self._wait_s = max(_SHORTEST_WAIT_S, 4 * (time.monotonic() - started))
        self._deadline = time.monotonic() + PATIENCE_S

    def keeps_the_leak(self, least: float, source: str) -> bool:
        """Also refuses a version that grows faster, since it may have lost a statement such as `close()`."""
        growth = self._growth(source) if time.monotonic() < self._deadline else {}
        slack = {"bytes": 2 * SMALLEST_LEAK_BYTES}
        for name in {*_HANDLES, "bytes", self.counter}:
            if growth.get(name, 0) > _SLACK * self.growth.get(name, 0) + slack.get(name, 0):
                return False
        if growth.get(self.counter, 0) <= least:
            return False
        self.growth = growth
        return True

    def _growth(self, source: str) -> dict[str, float]:
        folder, name = self._screener.scratch / "script", Path(self._target.file.name)
        for path, content in {**self._beside, name: source.encode()}.items():
            if path == name or not (folder / path).exists():
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                (folder / path).write_bytes(content)
        function = self._target.function
        screened = self._screener.screen("script", self._wait_s, file=str(folder / name), function=function)
        self._screener.renew()
        return screened.growth
