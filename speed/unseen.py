"""Scores leakbench on the workloads and jobs that were written after its rules. `make calibrate` runs it."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from calibration import unseen_jobs, unseen_workloads
from calibration.keeping import CLEAN, keep

HEADER = ("Command", "Machine", "Leaks found", "Others cleared", "Inconclusive", "Opposite verdict")


@dataclass(frozen=True)
class Run:
    name: str
    command: str  # leakbench's, with its options
    machine: str
    leaks: bool

    @property
    def arguments(self) -> list[str]:
        if self.command.startswith("watch"):
            return ["--", sys.executable, str(unseen_jobs.__file__), self.name]
        return [f"{unseen_workloads.__file__}:{self.name}"]

    @property
    def right_verdicts(self) -> Sequence[str]:
        return ("leak",) if self.leaks else CLEAN


@dataclass(frozen=True)
class Answer:
    run: Run
    verdict: str  # "error" if there is none

    @property
    def is_right(self) -> bool:
        return self.verdict in self.run.right_verdicts

    @property
    def is_open(self) -> bool:
        return self.verdict in ("inconclusive", "error")


def _runs(check: str, machine: str) -> list[Run]:
    return [
        *(Run(name, check, machine, leaks) for name, leaks in unseen_workloads.LEAKS.items()),
        *(Run(name, "watch --explain", machine, leaks) for name, leaks in unseen_jobs.LEAKS.items()),
    ]


BUSY_RUNS, IDLE_RUNS = _runs("check", "busy"), _runs("check --quick", "idle")


def answer(run: Run) -> Answer:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "result.json")
        argv = [sys.executable, "-m", "leakbench", *run.command.split(), "--json", str(file), *run.arguments]
        subprocess.run(argv, capture_output=True, check=False)
        result = json.loads(file.read_bytes())["results"][0]
    if result["verdict"]:
        keep(f"calibration/unseen-{run.name}-{run.machine}", result, run.right_verdicts)
    print(f"{run.name}, {run.machine}: {result['verdict'] or result['reason']}", flush=True)
    return Answer(run, result["verdict"] or "error")


def score_rows(answers: Sequence[Answer]) -> list[list[str]]:
    rows = []
    for (command, machine), group in groupby(answers, lambda given: (given.run.command, given.run.machine)):
        own = list(group)
        leaks = [given.is_right for given in own if given.run.leaks]
        others = [given.is_right for given in own if not given.run.leaks]
        undecided = sum(given.is_open for given in own)
        opposite = sum(not (given.is_right or given.is_open) for given in own)
        scores = [f"{sum(leaks)} of {len(leaks)}", f"{sum(others)} of {len(others)}"]
        rows.append([f"`{command}`", machine, *scores, str(undecided), str(opposite)])
    return rows


def mistakes_text(answers: Sequence[Answer]) -> str:
    lines = [
        f"- `{given.run.name}` {'leaks' if given.run.leaks else 'does not leak'}, and `{given.run.command}` "
        f"said `{given.verdict}` when {given.run.machine}."
        for given in answers
        if not given.is_right
    ]
    return "\n".join(["These answers were not right:", "", *lines]) if lines else "Every answer was right."
