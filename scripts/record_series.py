"""Records real series into tests/recorded, where the everyday tests judge them again in milliseconds.

    PYTHONPATH=tests python scripts/record_series.py [PART_OF_A_NAME]...

Without a name it records those that are missing. A run whose verdict is not the known truth is not kept.
A case's series is taken from the last `asv run`, where that has one.
"""

import json
import lzma
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from calibration import planted
from leakbench.asv.project import history_of
from leakbench.catalog import load_cases

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "tests" / "recorded"


def runs() -> Iterator[tuple[str, list[str], set[str]]]:
    """Each name, its command, and the verdicts that are right. A variant is run once for each expectation."""
    for name, truth in planted.TRUTHS.items():
        yield f"planted-{name}", ["check", f"{planted.__file__}:{name}"], {truth.verdict}
    for case in load_cases()[0]:
        newest = {(one.variant, one.expectation): one for one in case.targets() if not one.skip}
        for (variant, expectation), target in newest.items():
            if expectation:
                command = ["run", target.name, "--release", str(target.release)]
                yield f"{case.name}-{variant}-{target.release}", command, set(map(str, expectation.verdicts))


def measured(command: list[str]) -> Any:
    if command[0] == "run":
        name = command[1].replace(":", ".")
        for file in history_of(ROOT).glob(f"measurements/*/*-{command[-1]}/{name}.cpu.json"):
            stored = json.loads(file.read_bytes())
            return stored | {"results": stored["results"][-1:]}
    with tempfile.NamedTemporaryFile() as results:
        argv = [sys.executable, "-m", "leakbench", *command, "--json", results.name]
        finished = subprocess.run(argv, capture_output=True, text=True, errors="replace")
        if not (written := Path(results.name).read_bytes()):
            sys.exit(f"`leakbench {' '.join(command)}` wrote no result:\n{finished.stderr}")
        return json.loads(written)


def record(file: Path, command: list[str], right: set[str]) -> str:
    stored = measured(command)
    result = stored["results"][0]
    if result["verdict"] not in right:
        return f"NOT KEPT: {result['verdict'] or result['reason']}"
    result.update(environment=None, workload=None)  # they name this machine's packages and paths
    file.write_bytes(lzma.compress(json.dumps(stored, separators=(",", ":")).encode()))
    return str(result["verdict"])


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, command, right in runs():
        file = FOLDER / f"{name}.json.xz"
        if any(part in name for part in sys.argv[1:]) or not (sys.argv[1:] or file.exists()):
            print(f"{name}: {record(file, command, right)}", flush=True)
