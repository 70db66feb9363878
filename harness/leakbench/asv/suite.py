"""The benchmarks that asv discovers, made from the catalog."""

from collections.abc import Callable

from leakbench.asv.export import benchmark_name, benchmark_version
from leakbench.catalog import load_cases
from leakbench.history.figures import FIGURES, Figure
from leakbench.history.scenarios import Scenario, scenarios_of
from leakbench.results.describe import run_command


def benchmarks() -> dict[str, Callable[[], float | None]]:
    cases, _ = load_cases()  # the plugin names the cases that cannot be read
    return {
        benchmark_name(scenario.name, figure): _benchmark(scenario, figure)
        for scenario in scenarios_of(cases)
        for figure in FIGURES
    }


def _benchmark(scenario: Scenario, figure: Figure) -> Callable[[], float | None]:
    def measure_alone() -> float | None:
        """On the newest pinned release. The plugin takes all of a scenario's figures from one run instead."""
        from leakbench.runner import run_target

        level = figure.level(run_target(scenario.target()))
        return level.value if level else None

    no_leak = f" {figure.floor:g} means none." if figure.can_regress else " It raises no alarm."
    command = run_command(scenario.case.name, scenario.variant, None, scenario.device)
    vars(measure_alone).update(
        benchmark_name=benchmark_name(scenario.name, figure),
        pretty_source=f"# {figure.about}{no_leak}\n{command}",
        unit=figure.unit,
        version=benchmark_version(scenario.target().step),
    )
    return measure_alone
