"""The benchmarks that asv discovers, made from the catalog."""

from collections.abc import Callable

from leakbench.asv.export import benchmark_name, benchmark_version
from leakbench.catalog import load_cases
from leakbench.history.figures import FIGURES, Figure
from leakbench.history.scenarios import Scenario, scenarios_of
from leakbench.text.describe import run_command


def benchmarks() -> dict[str, Callable[[], float | None]]:
    cases, _ = load_cases()  # the plugin names the cases that cannot be read
    return {
        benchmark_name(scenario.name, figure): _benchmark(scenario, figure)
        for scenario in scenarios_of(cases)
        for figure in FIGURES
    }


def _benchmark(scenario: Scenario, figure: Figure) -> Callable[[], float | None]:
    def measure_alone() -> float | None:
        """Measures the newest pinned release. Only used without the plugin, which does its own measuring."""
        from leakbench.runner import run_target

        level = figure.level(run_target(scenario.target()))
        return level.value if level else None

    if figure.can_regress:
        note = f"A run without a leak is recorded as {figure.floor:g}, not 0, because asv compares ratios."
    else:
        note = "A change in it is never reported as a regression."
    command = run_command(scenario.case.name, scenario.variant, None, scenario.device)
    vars(measure_alone).update(
        benchmark_name=benchmark_name(scenario.name, figure),
        pretty_source=f"# {figure.about}\n# {note}\n{command}",
        unit=figure.unit,
        version=benchmark_version(scenario.target().step),
    )
    return measure_alone
