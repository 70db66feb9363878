"""Runs the planted workloads under leakbench and three other detectors, and writes docs/calibration.md."""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import Any

from speed import holder_rivals, rivals, unseen
from speed.busy import busy_loops

from calibration import held, planted
from calibration.keeping import keep
from calibration.scoring import holder_mistakes, mistakes, rate_error
from leakbench.errors import LeakbenchError
from leakbench.measure.containment import run_contained
from leakbench.units import GIB, parse_size

ROOT = Path(__file__).parents[1]
RIVALS = ("psleak", "pytest-memray", "RSS difference")
QUICK, NAMED = "leakbench --quick", "the holder"
AT_ONCE = 6
CAP_BYTES = 3 * GIB
TIMEOUT_S = 60
HANDLES = ("threads", "descriptors", "processes")


@dataclass(frozen=True)
class Outcome:
    right: bool
    seconds: float | None  # None where it had to be stopped
    rate_error: float | None
    opposite: bool = False  # a leak was cleared, or a look-alike accused


def checked(workload: str, *options: str) -> tuple[dict[str, Any], str, float]:
    """The result, the output and the time."""
    with tempfile.TemporaryDirectory() as folder:
        file, started = Path(folder, "result.json"), time.monotonic()
        argv = [sys.executable, "-m", "leakbench", "check", workload, *options, "--json", str(file)]
        output = subprocess.run(argv, capture_output=True, text=True, check=False).stdout
        return json.loads(file.read_text())["results"][0], output, time.monotonic() - started


def with_leakbench(name: str, label: str, *options: str, is_kept: bool = True) -> Outcome:
    """`label` tells its kept series from those of the workload's other runs."""
    truth = planted.TRUTHS[name]
    result, _, seconds = checked(f"{planted.__file__}:{name}", *options)
    if is_kept:
        keep(f"calibration/planted-{name}-{label}", result, [truth.verdict])
    if wrong := mistakes(truth, result):
        print(f"{name}, {label}: {'; '.join(wrong)}", flush=True)
    opposite = result["verdict"] != "inconclusive" and (result["verdict"] == "leak") != (
        truth.verdict == "leak"
    )
    return Outcome(not wrong, seconds, rate_error(truth, result), opposite)


def holder_row(name: str) -> list[str]:
    truth = held.HELD[name]
    options = ["--quick"] if truth.path else ["--quick", "--explain"]
    result, output, _ = checked(f"{held.__file__}:{name}", *options)
    keep(f"calibration/held-{name}", result, ["bounded" if truth.limit else "leak"])
    cells = ["**wrong**" if holder_mistakes(truth, result, output) else NAMED]
    for rival, sees in (("objgraph", "the type"), ("memray", "the line")):
        argv = [sys.executable, holder_rivals.__file__, rival, name]
        said = run_contained(argv, {**os.environ, "PYTHONPATH": str(ROOT / "tests")}, TIMEOUT_S).output
        variable = re.findall(r"\w+", truth.path or "(nothing)")[-1]
        is_named = re.search(rf"chain: .*\b{variable}\b", said)
        cells.append(NAMED if is_named else sees if "grew: " in said else "nothing")
    return [f"`{name}`", *cells]


def with_rival(rival: str, name: str) -> Outcome:
    truth = planted.TRUTHS[name]
    env = {**os.environ, "WORKLOAD": name, "DETECTOR": rival, "PYTHONPATH": str(ROOT / "tests")}
    argv = [sys.executable, rivals.__file__]
    if rival != "RSS difference":
        env |= {"PYTHONMALLOC": "malloc", "PYTHONUNBUFFERED": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        argv[1:1] = ["-m", "pytest", "-q", "-c", os.devnull, "-p", "no:cacheprovider"]
        argv += ["-p", "pytest_memray.plugin", "--memray"] if rival == "pytest-memray" else []
    started = time.monotonic()
    try:
        output = run_contained(argv, env, TIMEOUT_S, CAP_BYTES).output
    except LeakbenchError:
        return Outcome(truth.verdict == "leak", None, None)  # to run out of memory or time is to accuse
    seconds = time.monotonic() - started
    # psleak also fails a test for leaving garbage, and says so. That is no accusation of a leak.
    accused = "1 passed" not in output and "UncollectableGarbageError" not in output
    rate = _stated_rate(output) if accused and truth.rate and truth.cause not in HANDLES else None
    error = abs(rate / truth.rate - 1) if rate and truth.rate else None
    return Outcome(accused == (truth.verdict == "leak"), seconds, error)


def _stated_rate(output: str) -> float | None:
    if calls := re.findall(r"avg/call=\+?(\d+)", output):
        return float(calls[-1])
    sizes = set(re.findall(r"- ([\d.]+ ?[KMG]?i?B) allocated here", output))
    sizes |= set(re.findall(r"RSS grew by (\d+ B)", output))
    return sum(map(parse_size, sizes)) / rivals.STEPS or None


def _row(cells: Sequence[object]) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def _table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    return "\n".join([_row(header), _row(["---"] * len(header)), *map(_row, rows)])


def _summary(detector: str, outcomes: dict[str, Outcome], ours: dict[str, Outcome]) -> list[str]:
    def right(leaks: bool) -> str:
        own = [
            outcome.right
            for name, outcome in outcomes.items()
            if (planted.TRUTHS[name].verdict == "leak") == leaks
        ]
        return f"{sum(own)} of {len(own)}"

    errors = [outcome.rate_error for outcome in outcomes.values() if outcome.rate_error is not None]
    both = [
        name for name, outcome in outcomes.items() if outcome.right and outcome.seconds and ours[name].right
    ]
    theirs_s, ours_s = (sum(side[name].seconds or 0 for name in both) for side in (outcomes, ours))
    times = f"{theirs_s:.0f} s against {ours_s:.0f} s ({len(both)} workloads)"
    spread = f"{median(errors):.1%}, {max(errors):.1%}" if errors else "none stated"
    return [detector, right(True), right(False), spread, f"{ours_s:.0f} s" if outcomes is ours else times]


def page(
    first: dict[str, dict[str, Outcome]],
    busy: list[Outcome],
    holders: list[list[str]],
    answers: list[unseen.Answer],
) -> str:
    ours = first[QUICK]
    header = ["Detector", "Leaks found", "Look-alikes cleared", "Rate error: median, worst", "Time"]
    summary = _table(header, [_summary(detector, outcomes, ours) for detector, outcomes in first.items()])
    steadiness = (
        f"{sum(outcome.right for outcome in busy)} of {len(busy)} runs were right, and "
        f"{sum(outcome.opposite for outcome in busy)} gave the opposite verdict."
    )
    named = [f"{sum(row[column] == NAMED for row in holders)} of {len(holders)}" for column in (1, 2, 3)]
    holder_table = _table(
        ["Workload", "leakbench", "objgraph", "memray"], [["**Holder named**", *named], *holders]
    )
    workloads = _table(
        ["Workload", "Truth", *first],
        [
            [
                f"`{name}`",
                " ".join(filter(None, [truth.verdict, truth.cause])),
                *(_cell(own[name]) for own in first.values()),
            ]
            for name, truth in planted.TRUTHS.items()
        ],
    )
    return (
        (Path(__file__).with_name("calibration.template.md"))
        .read_text()
        .format(
            summary=summary,
            steadiness=steadiness,
            workloads=workloads,
            holders=holder_table,
            unseen=_table(unseen.HEADER, unseen.score_rows(answers)),
            unseen_mistakes=unseen.mistakes_text(answers),
            objgraph=version("objgraph"),
            steps=f"{rivals.STEPS:,}",
            psleak=version("psleak"),
            memray=version("pytest-memray"),
            machine=f"{os.cpu_count()} {platform.machine()} cores with {' '.join(platform.libc_ver())}",
            python=platform.python_version(),
        )
    )


def _cell(outcome: Outcome) -> str:
    seconds = f"{outcome.seconds:.1f} s" if outcome.seconds else "stopped"
    return f"{'right' if outcome.right else '**wrong**'}, {seconds}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=1, help="of the default run, under load")
    parser.add_argument("--out", type=Path, default=ROOT / "docs" / "calibration.md")
    arguments = parser.parse_args()
    names = list(planted.TRUTHS)
    labels = [f"busy-{number + 1}" for number in range(arguments.rounds) for _ in names]
    with busy_loops(), ThreadPoolExecutor(AT_ONCE) as pool:
        busy = list(pool.map(with_leakbench, names * arguments.rounds, labels))
        answers = list(pool.map(unseen.answer, unseen.BUSY_RUNS))
    answers += map(unseen.answer, unseen.IDLE_RUNS)
    first: dict[str, dict[str, Outcome]] = {detector: {} for detector in (QUICK, *RIVALS)}
    for name in names:
        first[QUICK][name] = with_leakbench(name, "quick", "--quick")
        for rival in RIVALS:
            first[rival][name] = with_rival(rival, name)
        print(name, *(f"{detector}: {_cell(own[name])};" for detector, own in first.items()), flush=True)
    holders = list(map(holder_row, held.HELD))
    arguments.out.write_text(page(first, busy, holders, answers))
    print(f"Wrote {arguments.out}")
    sys.exit(any(outcome.opposite for outcome in busy) or any(row[1] != NAMED for row in holders))


if __name__ == "__main__":
    main()
