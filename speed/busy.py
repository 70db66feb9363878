"""Measures every case beside four busy loops, and compares each verdict with that of an earlier `asv run`.

python -m speed.busy [--brief] [--jobs N] [--out FOLDER] [CASE...]
"""

import argparse
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from pathlib import Path

from leakbench.asv.project import history_of
from leakbench.batch import Batch
from leakbench.catalog import Case, Target, load_case, load_cases
from leakbench.model.terms import Device, Settings
from leakbench.results import Result, read_results, write_results
from leakbench.text.describe import outcome_text
from leakbench.wording import silent

BUSY_LOOPS = 4
TIMEOUT_S = 3600  # the hard stop is in wall time, of which each run now gets a small share

Idle = dict[tuple[str, str | None], Result]  # by CASE:VARIANT and release


@contextmanager
def busy_loops() -> Iterator[None]:
    spinners = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(BUSY_LOOPS)]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def idle_results() -> Idle:
    files = history_of(Path()).glob("measurements/*/*/*.json")
    results = (result for file in files for result in read_results(file) if result.device is Device.CPU)
    return {(result.name, result.release): result for result in results}


def main_pair(case: Case, idle: Idle) -> list[Target]:
    """The first variant that runs on a CPU, on the newest release with its worst verdict, and its control."""
    measured = [target for target in case.targets() if (target.name, target.release) in idle]
    if not measured:
        return []

    def rank(target: Target) -> float:
        verdict = idle[target.name, target.release].verdict
        return verdict.rank if verdict else inf

    main = min((target for target in reversed(measured) if target.variant == measured[0].variant), key=rank)
    control = case.control_of(main.variant)
    return [
        main,
        *(target for target in measured if (target.variant, target.release) == (control, main.release)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--brief", action="store_true", help="one variant of each case, and its control")
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--out", type=Path, help="a folder for the results")
    arguments = parser.parse_args()
    idle = idle_results()
    cases = list(map(load_case, arguments.cases)) or load_cases()[0]
    targets = [target for case in cases for target in case.targets() if (target.name, target.release) in idle]
    if arguments.brief:
        targets = [target for case in cases for target in main_pair(case, idle)]
    if not targets:
        sys.exit("There are no results to compare with. Run `asv run` first.")
    changed = unexpected = 0
    with busy_loops():
        batch = Batch(targets, Settings(timeout_s=TIMEOUT_S), arguments.jobs)
        for _, result in batch.run(lambda target, text: None, silent):
            before = idle[result.name, result.release]
            if arguments.out:
                name = f"{result.case}.{result.variant}-{result.release}.json"
                write_results(arguments.out / name, [result])
            changed += result.verdict != before.verdict
            unexpected += bool(result.exit_code_as_a_case)
            if result.verdict != before.verdict or result.exit_code_as_a_case:
                now = outcome_text(result)
                if result.unexpected:
                    now += ", not as expected"
                print(f"{result.name} on {result.release}: {now}; before: {outcome_text(before)}", flush=True)
    print(f"Of {len(targets)} verdicts, {changed} changed and {unexpected} were not as expected.")
    sys.exit(bool(unexpected))


if __name__ == "__main__":
    main()
