"""The report on one leak of a sweep: with a short script if one shows it, or else with pytest's command."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from leakbench.catalog import Step, Target
from leakbench.masking import MASK
from leakbench.masking.source import mask_source
from leakbench.report.bundle import write_inputs
from leakbench.report.inputs import Gatherer, ReportInputs, Shown
from leakbench.report.loop import loop_text
from leakbench.report.opening import call_of, title
from leakbench.repro.neighbours import neighbours
from leakbench.repro.shrinking import NotShrunk, shortest
from leakbench.repro.workload import Workload, source_of
from leakbench.results import Result
from leakbench.results.signature import signature
from leakbench.results.sweeps import Outcome, Test, without_parameters
from leakbench.screening import Screener, Stopped
from leakbench.stacks import Stack
from leakbench.sweep import references
from leakbench.sweep.extraction import FUNCTION, FindParts, script_of
from leakbench.sweep.judging import SCREENING_TIMEOUT_S, Bench
from leakbench.wording import Progress, silent

_MOST_WRITTEN, _MOST_TRIED = 12, 3  # of the scripts that are written, only the shortest are run


class Reported(NamedTuple):
    title: str
    # These two are known only if a short script shows the leak.
    call: str | None = None
    script: str | None = None


def report_leak(
    bench: Bench,
    stack: Stack,
    judged: Sequence[tuple[Test, Outcome]],
    result_of: Callable[[Test], Result | None],
    search_path: Sequence[Path],
    out: Path,
    announce: Progress = silent,
) -> Reported:
    """`out` is a new folder."""
    results = {test: result for test, _ in judged if (result := result_of(test))}
    if not results:  # only references leak, so there is nothing to plot or to shrink by
        outcomes = [outcome for _, outcome in judged]
        return Reported(references.write_report(outcomes, _command(judged[0][0]), stack, out))
    settings, tests = structs.replace(bench.settings, quick=True, cwd=None), list(results)
    ids = tuple(test.id for test, _ in judged)
    not_shrunk = None
    for test, source in sorted(_scripts(bench, stack, tests), key=lambda pair: len(pair[1]))[:_MOST_TRIED]:
        beside = neighbours(source, search_path, stack, tests_a_project=True).beside
        target = Target(
            case="loop",
            variant=FUNCTION,
            file=Path("loop.py"),
            function=FUNCTION,
            step=Step(name="iteration"),
            stack=bench.spec,
        )
        wanted = signature(results[test])
        try:
            found = shortest(target, Workload(source, beside), wanted, settings, silent, or_whole=True)
        except NotShrunk as error:
            not_shrunk = not_shrunk or str(error)
            continue
        if found:
            shown, gatherer = Shown(tests=ids, command=_command(test)), Gatherer(settings, silent)
            inputs = ReportInputs(target=target, workload=found[0], result=found[1], shown=shown)
            inputs = gatherer.with_script(gatherer.with_releases(inputs))
            if inputs.reproduced:
                write_inputs(inputs, out)
                masked = mask_source(inputs.source, has_os=True)
                script = loop_text(masked, FUNCTION, None, True, most_lines=200)[0]
                return Reported(title(inputs, quote=""), call_of(inputs), script)
    if not_shrunk:
        announce(f"No script for {tests[0].id}. {not_shrunk}")
    shown = Shown(tests=ids, command=_command(tests[0]))
    inputs = ReportInputs(
        target=bench.target(tests[0]), result=results[tests[0]], shown=shown, not_shrunk=not_shrunk
    )
    with suppress(SyntaxError):  # the test is written for a newer Python
        imported = neighbours(source_of(inputs.target), search_path, stack, tests_a_project=True)
        inputs = structs.replace(inputs, checkouts=imported.checkouts)
    inputs = Gatherer(structs.replace(bench.settings, quick=True), silent).with_releases(inputs)
    write_inputs(inputs, out)
    return Reported(title(inputs, quote=""))


def _scripts(bench: Bench, stack: Stack, tests: Sequence[Test]) -> Iterator[tuple[Test, str]]:
    """At most one script per test function, however many sets of parameters it has."""
    chosen = list({without_parameters(test.id): test for test in reversed(tests)}.values())[-_MOST_WRITTEN:]
    files = list(dict.fromkeys(test.file for test in chosen))
    with closing(Screener(stack, bench.settings, bench.arguments, files)) as screener:
        for test in chosen:
            with suppress(Stopped):
                parts = screener.ask(FindParts(str(test.file), test.name), SCREENING_TIMEOUT_S)
                if source := script_of(parts):
                    yield test, source


def _command(test: Test) -> str:
    if MASK in test.id:  # no test has that id, so the command selects all of its function's
        test = Test(without_parameters(test.id), test.file, without_parameters(test.name))
    if "-packages/" not in str(test.file):
        return shlex.join(["pytest", test.id])
    module = test.id.partition("::")[0].removesuffix(".py").replace("/", ".")
    return shlex.join(["pytest", "--pyargs", f"{module}::{test.name}"])
