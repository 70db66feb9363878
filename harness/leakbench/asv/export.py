"""Names the benchmarks, and writes a revision's results in asv's format."""

import json
import math
import shlex
from collections.abc import Sequence
from datetime import date, datetime, timezone
from pathlib import Path
from typing import Any

from leakbench.catalog import Step
from leakbench.files import write_atomically
from leakbench.history.figures import FIGURES, Figure
from leakbench.history.revisions import Revision
from leakbench.history.scenarios import Scenario
from leakbench.history.store import History
from leakbench.results import Result

METHOD = 1  # raise it when a change to the harness makes old results incomparable
FAILED = 2  # asv's exit status for a benchmark that failed
ENVIRONMENT = "leakbench"
PYTHON = "stack"  # each release has its own, and asv draws a separate line for each value
_COLUMNS = "result params version started_at duration stats_ci_99_a stats_ci_99_b stats_q_25 stats_q_75"


def benchmark_name(scenario_name: str, figure: Figure) -> str:
    return f"{scenario_name}.track_{figure.name}"


def benchmark_names(scenarios: Sequence[Scenario]) -> set[str]:
    return {benchmark_name(scenario.name, figure) for scenario in scenarios for figure in FIGURES}


def figure_of(benchmark: str) -> Figure:
    return next(figure for figure in FIGURES if benchmark.endswith(f".track_{figure.name}"))


def benchmark_version(step: Step) -> str:
    """Values are per step, so they cannot be compared once a case changes what a step is."""
    return f"{METHOD}/{step.name}/{step.items}"


def asv_run_command(revision: Revision, *options: str) -> str:
    """What a user types to measure this revision alone."""
    alone = f"{revision.label}^!" if revision.commit else revision.name
    return shlex.join(["asv", "run", alone, *options])


def results_file(results_dir: Path, machine: str, revision: Revision) -> Path:
    return results_dir / machine / f"{revision.hash[:8]}-{ENVIRONMENT}.json"


def export_revision(
    history: History, revision: Revision, results_dir: Path, scenarios: Sequence[Scenario] = ()
) -> None:
    """asv's own writer is not used, because a kill would leave it with half a file.

    A result from before one of the `scenarios` changed gets a version that asv compares with no other.
    """
    names = history.scenario_names(revision)
    results = {name: result for name in names if (result := history.latest(revision, name))}
    versions = {name: benchmark_version(result.step) for name, result in results.items()}
    for scenario in scenarios:
        if scenario.name in results and scenario.is_outdated(results[scenario.name]):
            versions[scenario.name] += f"/{results[scenario.name].workload_digest}"
    # Only the name: asv would start a new line in its graphs whenever the kernel or the CPU changed.
    machine = {"machine": history.machine}
    _update(results_dir / history.machine / "machine.json", machine | {"version": 1})
    first_started = min((result.started for result in results.values() if result.started), default=None)
    document = {
        "version": 2,
        "commit_hash": revision.hash,
        "date": timestamp_ms(_date_of(revision) or first_started),
        "env_name": ENVIRONMENT,
        "params": machine | {"python": PYTHON},
        "python": PYTHON,
        "requirements": {},
        "env_vars": {},
        "result_columns": _COLUMNS.split(),
        "results": {
            benchmark_name(name, figure): _row(figure, result, versions[name])
            for name, result in results.items()
            for figure in FIGURES
        },
    }
    _update(results_file(results_dir, history.machine, revision), document)


def _date_of(revision: Revision) -> date | None:
    if revision.commit:
        return datetime.fromtimestamp(revision.commit.authored_s, timezone.utc)
    return revision.night


def _update(path: Path, document: dict[str, Any]) -> None:
    """Skips a file that has not changed, as most in a long history have not. Writing is slow."""
    content = json.dumps(document).encode()
    if not path.is_file() or path.read_bytes() != content:
        write_atomically(path, content)


def timestamp_ms(moment: date | None) -> int:
    if moment is None:
        return 0
    if not isinstance(moment, datetime):
        moment = datetime(moment.year, moment.month, moment.day, tzinfo=timezone.utc)
    return int(moment.timestamp() * 1000)


def _row(figure: Figure, result: Result, version: str) -> list[Any]:
    level = figure.level(result)
    duration_s = round(result.duration_s / len(FIGURES), 3)
    row = [level and [level.value], [], version, timestamp_ms(result.started)]
    if level is None or math.isnan(level.value):
        return [*row, duration_s]
    # asv reports a change only if two intervals are apart. Starting them all at zero rules that out.
    low = level.value - level.margin if figure.can_regress else 0.0
    return [*row, duration_s, [low], [level.value + level.margin], [level.value], [level.value]]
