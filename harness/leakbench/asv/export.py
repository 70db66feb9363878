"""Writes a revision's results in asv's format."""

import json
import math
from datetime import date, datetime, timezone
from pathlib import Path
from typing import Any

from leakbench.asv.figures import FIGURES, Figure, benchmark_name, benchmark_version
from leakbench.asv.history import History
from leakbench.asv.revisions import Revision
from leakbench.files import write_atomically
from leakbench.results import Result

ENVIRONMENT = "leakbench"
PYTHON = "stack"  # each release has its own, and asv draws a separate line for each value
_COLUMNS = "result params version started_at duration stats_ci_99_a stats_ci_99_b stats_q_25 stats_q_75"


def results_file(results_dir: Path, machine: str, revision: Revision) -> Path:
    return results_dir / machine / f"{revision.hash[:8]}-{ENVIRONMENT}.json"


def export_revision(history: History, revision: Revision, results_dir: Path) -> None:
    """Whole and at once, unlike asv's own writer, which a kill leaves with half a file."""
    results = {
        name: result for name in history.track_names(revision) if (result := history.latest(revision, name))
    }
    # The kernel and the CPU are in each full result. Here they would start a new line whenever they changed.
    machine = {"machine": history.machine}
    _update(results_dir / history.machine / "machine.json", machine | {"version": 1})
    first_started = min((result.started for result in results.values() if result.started), default=None)
    document = {
        "version": 2,
        "commit_hash": revision.hash,
        "date": timestamp_ms(revision.night or first_started),
        "env_name": ENVIRONMENT,
        "params": machine | {"python": PYTHON},
        "python": PYTHON,
        "requirements": {},
        "env_vars": {},
        "result_columns": _COLUMNS.split(),
        "results": {
            benchmark_name(name, figure): _row(figure, result)
            for name, result in results.items()
            for figure in FIGURES
        },
    }
    _update(results_file(results_dir, history.machine, revision), document)


def _update(path: Path, document: dict[str, Any]) -> None:
    """Most of a long history is as it was, and each write waits for the disk."""
    content = json.dumps(document).encode()
    if not path.is_file() or path.read_bytes() != content:
        write_atomically(path, content)


def timestamp_ms(moment: date | None) -> int:
    if moment is None:
        return 0
    if not isinstance(moment, datetime):
        moment = datetime(moment.year, moment.month, moment.day, tzinfo=timezone.utc)
    return int(moment.timestamp() * 1000)


def _row(figure: Figure, result: Result) -> list[Any]:
    level = figure.level(result)
    duration_s = round((result.duration_s or 0) / len(FIGURES), 3)
    row = [level and [level.value], [], benchmark_version(result.step), timestamp_ms(result.started)]
    if level is None or math.isnan(level.value):
        return [*row, duration_s]
    # asv calls two values different only if their intervals are apart, which those from zero never are.
    low = level.value - level.margin if figure.can_regress else 0.0
    return [*row, duration_s, [low], [level.value + level.margin], [level.value], [level.value]]
