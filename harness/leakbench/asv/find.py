"""`asv find`. asv's own search names a revision even when nothing has changed, so this one checks."""

import math
import re
from collections.abc import Callable
from typing import Any

from asv.console import log

from leakbench.advice import ASV
from leakbench.asv.export import ENVIRONMENT, benchmark_name
from leakbench.asv.invocation import Invocation
from leakbench.bisection.search import Bracket
from leakbench.errors import LeakbenchError, UsageError
from leakbench.history.figures import FIGURES, Figure, Level
from leakbench.history.revisions import Revision
from leakbench.history.scenarios import Scenario
from leakbench.runner import Settings, available_devices


def find(conf: Any, range_spec: str, bench: str, invert: bool = False, **options: Any) -> int:
    if set(options.get("env_spec") or ()) - {ENVIRONMENT}:
        raise UsageError("`asv find` builds a stack for each release. Leave out --python and -E.")
    settings = Settings(advice=ASV)
    invocation = Invocation(conf, options.get("machine"), settings, save=not options.get("skip_save"))
    scenario, figure = _one_benchmark(invocation, bench)
    # The start of the range stays in: it is the release against which the others are judged.
    selected = invocation.timeline.select(range_spec, with_start=True)
    revisions = [revision for revision in selected if invocation.timeline.runs_on(scenario, revision)]
    if len(revisions) < 2:
        raise UsageError(f"{scenario.name} runs on fewer than two releases in {range_spec}. Widen the range.")
    invocation.discover()

    def level_of(revision: Revision) -> Level | None:
        level = figure.level(invocation.measure(scenario, revision))
        if level is None or math.isnan(level.value):
            return None
        return Level(-level.value, level.margin) if invert else level

    direction = "improvement" if invert else "regression"
    if (found := greatest_rise(revisions, level_of)) is None:
        log.error(f"No {direction} between {revisions[0].name} and {revisions[-1].name}.")
        return 1
    log.info(f"Greatest {direction} found: {found[1].name} (since {found[0].name})")
    return 0


def greatest_rise(
    revisions: list[Revision], level_of: Callable[[Revision], Level | None]
) -> tuple[Revision, Revision] | None:
    bracket = Bracket(revisions, level_of)
    if len(bracket.sides) < 2:
        raise LeakbenchError("Fewer than two of the releases could be measured, for the reasons above.")
    if not bracket.sides[1].value.above(bracket.sides[0].value):
        return None
    bracket.narrow(lambda start, middle, end: middle.value - start.value >= end.value - middle.value)
    return bracket.sides[0].release, bracket.sides[1].release


def _one_benchmark(invocation: Invocation, bench: str) -> tuple[Scenario, Figure]:
    """If the pattern matches several benchmarks of one scenario, the first is taken: its live growth."""
    scenarios = invocation.scenarios([bench])
    if len(scenarios) > 1:
        scenarios = [scenario for scenario in scenarios if scenario.device in available_devices()]
    if len(scenarios) != 1:
        example = benchmark_name((scenarios or invocation.timeline.scenarios)[0].name, FIGURES[0])
        raise UsageError(
            f"{bench!r} matches {len(scenarios)} variants, and `asv find` needs exactly one. "
            f"Name one benchmark, such as {example}."
        )
    return scenarios[0], next(
        figure for figure in FIGURES if re.search(bench, benchmark_name(scenarios[0].name, figure))
    )
