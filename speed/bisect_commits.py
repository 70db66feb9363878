"""What a bisection of 64 commits costs in single checks, without the builds.

PYTHONPATH=tests python -m speed.bisect_commits [OPTIONS OF CHECK]

The bisection runs twice, and the second run is timed, so that every commit is built already. It is set
against `leakbench check` on the two commits at the boundary, in the interpreters that the bisection used.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean

from msgspec import Struct

from leakbench.stacks.cache import store
from repositories import CLEAN, LEAKING, add_commit, start

COMMITS = 64
CULPRIT = 42  # its binary digits alternate, so the search meets as many clean commits as leaking ones
CHECKS_OF_EACH_SIDE = 3
DEFAULT_LENGTHS = (["--quick"], ["--steps", "2048"], ["--budget", "10"])


class Cost(Struct, frozen=True):
    wall_s: float
    cpu_s: float


def cpu_of_children_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cost_of(arguments: list[str], exit_code: int, folder: Path) -> Cost:
    started, cpu_before_s = time.monotonic(), cpu_of_children_s()
    command = [sys.executable, "-m", "leakbench", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode != exit_code:
        sys.exit(f"{' '.join(arguments)} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return Cost(time.monotonic() - started, cpu_of_children_s() - cpu_before_s)


def compare(length: list[str], commits: list[str], folder: Path) -> None:
    search = ["bisect", "work.py:step", "--repo", "loader", "--from", commits[0], *length]
    checks = []
    for turn in range(CHECKS_OF_EACH_SIDE):
        if turn == 1:  # between the checks, so that a change of the load meets both
            bisection = cost_of(search, 0, folder)
        for commit, exit_code in ((commits[CULPRIT - 1], 0), (commits[CULPRIT], 1)):
            (python,) = store().glob(f"stacks/loader-at-{commit[:8]}-*/bin/python")
            checks.append(
                cost_of(["check", "work.py:step", "--python", str(python), *length], exit_code, folder)
            )
    check = Cost(mean(cost.wall_s for cost in checks), mean(cost.cpu_s for cost in checks))
    print(
        f"| `{' '.join(length)}` | {check.wall_s:.2f} s, {check.cpu_s:.2f} s "
        f"| {bisection.wall_s:.2f} s, {bisection.cpu_s:.2f} s "
        f"| {bisection.wall_s / check.wall_s:.1f} | {bisection.cpu_s / check.cpu_s:.1f} "
        f"| {os.getloadavg()[0]:.1f} |",
        flush=True,
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ["LEAKBENCH_CACHE"] = str(folder / "cache")
        (folder / "work.py").write_text("from loader import step\n")
        checkout = start(folder / "loader")
        commits = [add_commit(checkout, CLEAN if place < CULPRIT else LEAKING) for place in range(COMMITS)]
        cost_of(["bisect", "work.py:step", "--repo", "loader", "--from", commits[0], "--quick"], 0, folder)
        print("| Length | One check: wall, CPU | Bisection: wall, CPU | Ratio, wall | Ratio, CPU | Load |")
        print("|---|---|---|---|---|---|")
        for length in [sys.argv[1:]] if sys.argv[1:] else DEFAULT_LENGTHS:
            compare(length, commits, folder)


if __name__ == "__main__":
    main()
