"""Writes each case's `measured.json`, which holds the rates that `leakbench audit` gives.

After `asv run`: python scripts/record_measurements.py .asv/measurements
"""

from pathlib import Path
from typing import Annotated

import typer

from case_table import Measured, newest_results
from leakbench.catalog import Case, read_case
from leakbench.catalog.find import BUILT_IN
from leakbench.catalog.knowledge import (
    contradicts_case,
    is_of_present_workload,
    knowledge_of,
    speaks_for_case,
)
from leakbench.catalog.measured import Measurement, write_measured
from leakbench.errors import exit_on_error
from leakbench.history.measurements import measurement_of
from leakbench.history.scenarios import scenarios_of
from leakbench.model.terms import Device


def on_pinned_releases(case: Case, measured: Measured) -> list[Measurement]:
    measurements = []
    for scenario in scenarios_of([case], [Device.CPU]):
        if not speaks_for_case(case, scenario.variant):
            continue
        for release in case.releases(scenario.variant):
            target = scenario.target(release)
            result = measured.get((target.name, release))
            if result is None or not result.decided:
                continue
            measurement = measurement_of(result, scenario, release, night=None)
            stack = result.environment.stack if result.environment else None
            if stack is None or target.stack is None or stack.frozen != target.stack.frozen:
                print(f"Left out {target.name} on {release}: it ran with other dependencies than the case's.")
            elif not is_of_present_workload(case, measurement):
                print(f"Left out {target.name} on {release}: the case has changed since.")
            elif contradicts_case(case, measurement):
                print(f"Left out {target.name} on {release}: the case does not expect {result.verdict}.")
            else:
                measurements.append(measurement)
    return measurements


@exit_on_error()
def main(
    results: Annotated[list[Path], typer.Argument(help="Result files, or folders of them.")],
    cases: Annotated[Path, typer.Option(help="The folder of the cases.")] = BUILT_IN,
) -> None:
    measured = newest_results(results)
    for file in sorted(cases.glob("*/case.toml")):
        case = read_case(file.parent)
        if measurements := on_pinned_releases(case, measured):
            write_measured(case.folder, [*knowledge_of(case).measurements, *measurements])


if __name__ == "__main__":
    typer.run(main)
