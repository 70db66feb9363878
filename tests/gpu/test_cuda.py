"""Runs the trials in the current interpreter, and stores each outcome as it ends.

A rehearsal on the CPU shows only that each command runs, and stores nothing.
"""

import json
import os
import time
from importlib.util import find_spec

import pytest
from filelock import FileLock

from gpu.trials import PLANTED_CASES, TRIALS
from leakbench.measure.nvml import gpu_name
from leakbench.measure.supervisor import NOT_LISTED
from support import ROOT, measured

pytestmark = pytest.mark.gpu
DEVICE = os.environ.get("LEAKBENCH_TEST_DEVICE", "cuda")
OUTCOMES = ROOT / ".gpu" / "outcomes.jsonl"
LONGEST_S = 150  # of one measurement or tracing pass
LAST_START_S = 300  # no trial begins later
END_S = 460  # any trial that still runs is stopped
ONLY_ON_A_CARD = ("pinned", "driver", "cupy", "inherited", "apex", "to_device", "kernels")


def elapsed_s():
    return time.time() - float(os.environ["LEAKBENCH_TEST_STARTED"])


def reason_to_skip(trial):
    if missing := [name for name in trial.needs if not find_spec(name)]:
        return f"this interpreter has no {missing[0]}"
    if DEVICE == "cpu":
        needs_a_card = any(word in trial.name for word in ONLY_ON_A_CARD)
        return "it cannot be rehearsed" if needs_a_card or trial.builds else ""
    if not gpu_name():
        pytest.fail("No NVIDIA GPU is visible. To rehearse without one, run make test-gpu DEVICE=cpu.")
    return 'no time was left. Run it with PYTEST_ARGS="-k NAME"' if elapsed_s() > LAST_START_S else ""


@pytest.mark.parametrize("trial", TRIALS, ids=lambda trial: trial.name)
def test_trial(trial, tmp_path):
    if reason := reason_to_skip(trial):
        pytest.skip(reason)
    command, *rest = (str(argument).format(device=DEVICE, folder=tmp_path) for argument in trial.arguments)
    limit = [] if "--timeout" in rest else ["--timeout", LONGEST_S]
    # Trials share the card, so JAX's pool is a small one.
    env = {"XLA_PYTHON_CLIENT_MEM_FRACTION": 0.05, "LEAKBENCH_CASES": PLANTED_CASES}
    left_s = END_S - elapsed_s() if DEVICE == "cuda" else None
    process, (result, *_) = measured(tmp_path, command, *limit, *rest, env=env, timeout=left_s)
    output, reason = process.stdout + process.stderr, result["reason"] or ""
    is_skipped = result["status"] == "skipped" and not trial.tries_a_skip
    is_unbuilt = trial.builds and not result["environment"]
    if is_skipped or is_unbuilt or (command == "run" and "ModuleNotFoundError" in reason):
        pytest.skip(reason)
    needs_the_driver = "driver" in trial.name or "no_pool" in trial.name
    if needs_the_driver and NOT_LISTED in (result["judgement"] or {}).get("notes", ()):
        pytest.skip("NVML does not know this container's process ids")
    wrong = []
    if not (result["verdict"] or trial.tries_a_skip):
        wrong.append(f"it was not measured: {reason}")
    if trial.status not in (None, process.returncode):
        wrong.append(f"it exited {process.returncode}")
    mistakes = wrong or trial.mistakes(result)  # a rehearsal runs these checks, and ignores their answers
    if DEVICE == "cuda":
        wrong = mistakes
        outcome = {
            "name": trial.name,
            "card": gpu_name(),
            "mistakes": wrong,
            "output": output,
            "result": result,
        }
        OUTCOMES.parent.mkdir(exist_ok=True)
        with FileLock(f"{OUTCOMES}.lock"), OUTCOMES.open("a") as file:
            file.write(json.dumps(outcome) + "\n")
    assert wrong == [], output
