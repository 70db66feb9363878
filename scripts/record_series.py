"""Records real series into tests/recorded, where the everyday tests judge them again in milliseconds.

    PYTHONPATH=tests python scripts/record_series.py [PART_OF_A_NAME]...

Without a name it records those that are missing. A run is kept even if its verdict is wrong.
A case's series is taken from the last `asv run`, where that has one.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from calibration import planted
from calibration.keeping import FOLDER, keep
from leakbench.asv.project import history_of
from leakbench.catalog import load_cases

ROOT = Path(__file__).parents[1]


def runs() -> Iterator[tuple[str, list[str], set[str]]]:
    """Each name, its command, and the verdicts that are right. A variant is run once for each expectation."""
    for name, truth in planted.TRUTHS.items():
        yield f"planted-{name}", ["check", f"{planted.__file__}:{name}"], {truth.verdict}
    for case in load_cases()[0]:
        newest = {
            (target.variant, target.expectation): target for target in case.targets() if not target.skip
        }
        for (variant, expectation), target in newest.items():
            if expectation:
                command = ["run", target.name, "--release", str(target.release)]
                yield f"{case.name}-{variant}-{target.release}", command, set(map(str, expectation.verdicts))


def measured(command: list[str]) -> Any:
    if command[0] == "run":
        name = command[1].replace(":", ".")
        for file in history_of(ROOT).glob(f"measurements/*/*-{command[-1]}/{name}.cpu.json"):
            return json.loads(file.read_bytes())["results"][-1]
    with tempfile.NamedTemporaryFile() as results:
        argv = [sys.executable, "-m", "leakbench", *command, "--json", results.name]
        finished = subprocess.run(argv, capture_output=True, text=True, errors="replace")
        if not (written := Path(results.name).read_bytes()):
            sys.exit(f"`leakbench {' '.join(command)}` wrote no result:\n{finished.stderr}")
        return json.loads(written)["results"][0]


def record(name: str, command: list[str], right: set[str]) -> str:
    result = measured(command)
    if not result["verdict"]:
        return f"it has no series to keep: {result['reason']}"
    keep(name, result, right)
    return str(result["verdict"]) if result["verdict"] in right else f"WRONG: {result['verdict']}"


if __name__ == "__main__":
    for name, command, right in runs():
        file = FOLDER / f"{name}.json.xz"
        if any(part in name for part in sys.argv[1:]) or not (sys.argv[1:] or file.exists()):
            print(f"{name}: {record(name, command, right)}", flush=True)
