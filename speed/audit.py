"""`leakbench audit` beside `pip list` on the same packages. The commands take turns."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Annotated, NamedTuple

import typer

PIP_LIST = [sys.executable, "-m", "pip", "list", "--disable-pip-version-check"]
AUDIT = [sys.executable, "-m", "leakbench", "audit"]


class Command(NamedTuple):
    argv: list[str]
    env: dict[str, str]


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float


def cpu_of_children_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cost_of(command: Command, folder: Path) -> Cost:
    cpu_before_s, started = cpu_of_children_s(), time.perf_counter()
    process = subprocess.run(command.argv, env=command.env, cwd=folder, capture_output=True, text=True)
    cost = Cost(time.perf_counter() - started, cpu_of_children_s() - cpu_before_s)
    if process.returncode > 1 or not process.stdout:  # audit exits with 1 for a leak
        sys.exit(f"{command.argv} failed: {process.stderr}")
    return cost


def median_costs(commands: dict[str, Command], folder: Path, rounds: int) -> dict[str, Cost]:
    costs: dict[str, list[Cost]] = {name: [] for name in commands}
    for command in commands.values():
        cost_of(command, folder)  # the first run writes the bytecode
    for _ in range(rounds):
        for name, command in commands.items():
            costs[name].append(cost_of(command, folder))
    return {
        name: Cost(median(cost.wall_s for cost in own), median(cost.cpu_s for cost in own))
        for name, own in costs.items()
    }


def output_of(argv: list[str], env: dict[str, str]) -> str:
    return subprocess.run(argv, env=env, capture_output=True, text=True, check=True).stdout


def pip_name(env: dict[str, str]) -> str:
    return output_of([sys.executable, "-m", "pip", "--version"], env).partition(" from ")[0]


def main(rounds: Annotated[int, typer.Option(help="How often each command runs.")] = 21) -> None:
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        # Newer releases of pip start much faster than the one that comes with Python.
        output_of([sys.executable, "-m", "pip", "install", "--target", str(folder / "newest"), "pip"], env)
        pips = {pip_name(own): own for own in (env, env | {"PYTHONPATH": str(folder / "newest")})}
        frozen = output_of([*PIP_LIST, "--format", "freeze"], env)
        (folder / "requirements.txt").write_text(frozen)
        audits = {
            "leakbench audit": Command(AUDIT, env),
            "leakbench audit --python": Command([*AUDIT, "--python", sys.executable], env),
            "leakbench audit requirements.txt": Command([*AUDIT, "requirements.txt"], env),
        }
        lists = {name: Command(PIP_LIST, own) for name, own in pips.items()}
        costs = median_costs(audits | lists, folder, rounds)
    print(f"{len(frozen.splitlines())} packages, medians of {rounds} runs")
    for name in lists:
        print(f"pip list of {name}: {costs[name].wall_s:.3f} s, and {costs[name].cpu_s:.3f} s of CPU time")
    for name in audits:
        print(f"{name}: {costs[name].wall_s:.3f} s, and {costs[name].cpu_s:.3f} s of CPU time")
        for pip in lists:
            wall, cpu = costs[name].wall_s / costs[pip].wall_s, costs[name].cpu_s / costs[pip].cpu_s
            print(f"  {wall:.2f} times the time of {pip}, and {cpu:.2f} times its CPU time")


if __name__ == "__main__":
    typer.run(main)
