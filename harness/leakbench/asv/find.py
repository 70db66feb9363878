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
from leakbench.results import Result
from leakbench.runner import Settings, available_devices

LevelOf = Callable[[Revision], Level | None]


def find(conf: Any, range_spec: str, bench: str, invert: bool = False, **options: Any) -> int:
    if set(options.get("env_spec") or ()) - {ENVIRONMENT}:
        raise UsageError("`asv find` builds a stack for each revision. Leave out --python and -E.")
    settings = Settings(advice=ASV)
    invocation = Invocation(conf, options.get("machine"), settings, save=not options.get("skip_save"))
    invocation.check_repository()
    scenario, figure = _one_benchmark(invocation, bench)
    # The start of the range stays in: it is the revision against which the others are judged.
    selected = invocation.timeline.select(range_spec, with_start=True)
    revisions = [revision for revision in selected if invocation.timeline.runs_on(scenario, revision)]
    if len(revisions) < 2:
        raise UsageError(
            f"{scenario.name} runs on fewer than two revisions in {range_spec}. Widen the range."
        )
    invocation.discover()

    def level_in(result: Result) -> Level | None:
        level = figure.level(result)
        if level is None or math.isnan(level.value):
            return None
        return Level(-level.value, level.margin) if invert else level

    def measured_level(revision: Revision) -> Level | None:
        return level_in(invocation.measure(scenario, revision))

    def known_level(revision: Revision) -> Level | None:
        result = invocation.results.get((revision, scenario.name))
        result = result or invocation.history.latest(revision, scenario.name)
        if result is None or scenario.is_outdated(result):
            return None
        return level_in(result)

    direction = "improvement" if invert else "regression"
    found = greatest_rise(revisions, measured_level) or rise_between(revisions, known_level, measured_level)
    if found is None:
        unknown = sum(known_level(revision) is None for revision in revisions)
        log.error(f"No {direction} between {revisions[0].label} and {revisions[-1].label}.")
        if unknown:
            log.info(
                f"Revisions without a result: {unknown}. A leak that came and went among them "
                "would be missed. `asv run` on the range measures them."
            )
        return 1
    _announce(direction, *found, revisions)
    return 0


def greatest_rise(revisions: list[Revision], level_of: LevelOf) -> tuple[Revision, Revision] | None:
    bracket = Bracket(revisions, level_of)
    if len(bracket.sides) < 2:
        raise LeakbenchError("Fewer than two of the revisions could be measured, for the reasons above.")
    if not bracket.sides[1].value.above(bracket.sides[0].value):
        return None
    bracket.narrow(lambda start, middle, end: middle.value - start.value >= end.value - middle.value)
    return bracket.sides[0].release, bracket.sides[1].release


def rise_between(
    revisions: list[Revision], known_level: LevelOf, measured_level: LevelOf
) -> tuple[Revision, Revision] | None:
    """For a range whose ends show no rise. It searches where stored results show one, and measures again."""
    while span := _greatest_known_rise(revisions, known_level):
        start, end = measured_level(span[0]), measured_level(span[-1])
        if start and end and end.above(start):
            return greatest_rise(span, measured_level)
    return None  # each turn has replaced a stored result that a new measurement did not bear out


def _greatest_known_rise(revisions: list[Revision], known_level: LevelOf) -> list[Revision]:
    """The revisions from a low level to a clearly higher one, or none."""
    span: list[Revision] = []
    greatest = 0.0
    lowest, lowest_place = None, 0
    for place, revision in enumerate(revisions):
        level = known_level(revision)
        if level is None:
            continue
        if lowest is None or level.value <= lowest.value:
            lowest, lowest_place = level, place
        elif level.above(lowest) and level.value - lowest.value > greatest:
            span, greatest = revisions[lowest_place : place + 1], level.value - lowest.value
    return span


def _announce(direction: str, before: Revision, after: Revision, revisions: list[Revision]) -> None:
    log.info(f"Greatest {direction} found: {after.label} (since {before.label})")
    if after.commit:
        log.info(f"{after.label} is: {after.commit.subject}")
    if skipped := revisions[revisions.index(before) + 1 : revisions.index(after)]:
        names = ", ".join(revision.label for revision in skipped)
        log.warning(f"It may be in a revision that could not be measured: {names}.")
    if after.commit and len(after.commit.parents) > 1:
        log.info("That is a merge. `leakbench bisect --repo` searches the commits that it brought.")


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
