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
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from statistics import median

from speed import rivals

from calibration import planted
from calibration.scoring import mistakes, rate_error
from leakbench.errors import LeakbenchError
from leakbench.measure.containment import run_contained
from leakbench.units import GIB, parse_size

ROOT = Path(__file__).parents[1]
RIVALS = ("psleak", "pytest-memray", "RSS difference")
CAP_BYTES = 3 * GIB
TIMEOUT_S = 60
HANDLES = ("threads", "descriptors", "processes")


@dataclass(frozen=True)
class Outcome:
    right: bool
    seconds: float | None  # None where it had to be stopped
    rate_error: float | None


def with_leakbench(name: str) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "result.json")
        started = time.monotonic()
        argv = [sys.executable, "-m", "leakbench", "check", f"{planted.__file__}:{name}", "--json", str(file)]
        subprocess.run(argv, capture_output=True, check=False)
        seconds = time.monotonic() - started
        (result,) = json.loads(file.read_text())["results"]
        if wrong := mistakes(planted.TRUTHS[name], result):
            kept = file.replace(Path(tempfile.gettempdir(), f"miscalibrated-{name}-{time.time_ns()}.json"))
            print(f"{name}: {'; '.join(wrong)} (see {kept})", flush=True)
    return Outcome(not wrong, seconds, rate_error(planted.TRUTHS[name], result))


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


@contextmanager
def busy_cores() -> Iterator[None]:
    spinners = [
        subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(os.cpu_count() or 1)
    ]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def _row(cells: Sequence[object]) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def _table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    return "\n".join([_row(header), _row(["---"] * len(header)), *map(_row, rows)])


def _summary(detector: str, outcomes: dict[str, Outcome], ours: dict[str, Outcome]) -> list[str]:
    def right(leaks: bool) -> str:
        own = [
            one.right for name, one in outcomes.items() if (planted.TRUTHS[name].verdict == "leak") == leaks
        ]
        return f"{sum(own)} of {len(own)}"

    errors = [one.rate_error for one in outcomes.values() if one.rate_error is not None]
    both = [name for name, one in outcomes.items() if one.right and one.seconds and ours[name].right]
    theirs_s, ours_s = (sum(side[name].seconds or 0 for name in both) for side in (outcomes, ours))
    times = f"{theirs_s:.0f} s against {ours_s:.0f} s ({len(both)} workloads)"
    spread = f"{median(errors):.1%}, {max(errors):.1%}" if errors else "none stated"
    return [detector, right(True), right(False), spread, f"{ours_s:.0f} s" if outcomes is ours else times]


def page(first: dict[str, dict[str, Outcome]], repeats: dict[str, list[dict[str, Outcome]]]) -> str:
    ours = first["leakbench"]
    header = ["Detector", "Leaks found", "Look-alikes cleared", "Rate error: median, worst", "Time"]
    summary = _table(header, [_summary(detector, outcomes, ours) for detector, outcomes in first.items()])
    runs = {
        load: [one for outcomes in rounds for one in outcomes.values()] for load, rounds in repeats.items()
    }
    steadiness = _table(
        ["Load", "Runs of each workload", "Right", "Worst rate error"],
        [
            [
                load,
                len(repeats[load]),
                f"{sum(o.right for o in own)} of {len(own)}",
                f"{max(o.rate_error or 0 for o in own):.1%}",
            ]
            for load, own in runs.items()
            if own
        ],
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
    parser.add_argument("--rounds", type=int, default=10, help="of leakbench, with and without load")
    parser.add_argument("--out", type=Path, default=ROOT / "docs" / "calibration.md")
    arguments = parser.parse_args()
    names = list(planted.TRUTHS)

    def rounds(count: int, at_once: int) -> Iterator[dict[str, Outcome]]:
        with ThreadPoolExecutor(at_once) as pool:
            for number in range(count):
                print(f"round {number + 1} of {count}", flush=True)
                yield dict(zip(names, pool.map(with_leakbench, names), strict=True))

    with busy_cores():
        busy = list(rounds(arguments.rounds, 8))
    alone = list(rounds(arguments.rounds - 1, 1))
    first: dict[str, dict[str, Outcome]] = {detector: {} for detector in ("leakbench", *RIVALS)}
    for name in names:
        first["leakbench"][name] = with_leakbench(name)
        for rival in RIVALS:
            first[rival][name] = with_rival(rival, name)
        print(name, *(f"{detector}: {_cell(own[name])};" for detector, own in first.items()), flush=True)
    repeats = {
        "One run at a time": [first["leakbench"], *alone],
        "A busy loop on every core, and eight runs at a time": busy,
    }
    arguments.out.write_text(page(first, repeats))
    print(f"Wrote {arguments.out}")
    sys.exit(not all(one.right for own in repeats.values() for outcomes in own for one in outcomes.values()))


if __name__ == "__main__":
    main()
