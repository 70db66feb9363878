"""What `watch --explain` costs a leaking training job with steps of 10 ms: `python -m speed.explained`.

The job runs twice at once, each on a core of its own, so that both meet the same machine. One of them shares
its core with all of leakbench. Its cost on a machine with a core to spare leaves out its waits for that core.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from leakbench.catalog import StackSpec
from leakbench.stacks import ensure_stack

# It prints the time of a step: by the clock, and without its waits for a core.
JOB = """
import sys, time, torch
torch.set_num_threads(1)
model = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(4)))
optimizer = torch.optim.AdamW(model.parameters())
def waited_s():
    return int(open("/proc/thread-self/schedstat").read().split()[1]) / 1e9
history, began, waited_before_s = [], time.monotonic(), waited_s()
while time.monotonic() < began + float(sys.argv[1]):
    output = model(torch.rand(int(sys.argv[2]), 256))
    output.square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    history.append(output[:8].detach().clone())
length_s = time.monotonic() - began
print(length_s / len(history), (length_s - waited_s() + waited_before_s) / len(history))
"""
STEP_S = 0.01
TRIAL_BATCH = 256


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--python", help="an interpreter that has torch")
    options = parser.parse_args()
    python = options.python or ensure_stack(StackSpec(python="3.11", pypi=("torch==2.13.0",)), print).python
    with tempfile.TemporaryDirectory() as folder:
        script, file = Path(folder, "train.py"), Path(folder, "result.json")
        script.write_text(JOB)
        trial_s = float(subprocess.check_output([python, script, "2", str(TRIAL_BATCH)]).split()[0])
        bare = [str(python), str(script), str(options.seconds), str(round(TRIAL_BATCH * STEP_S / trial_s))]
        watched = [sys.executable, "-m", "leakbench", "watch", "--explain", "--json", str(file), "--", *bare]
        jobs = [
            subprocess.Popen(
                argv, stdout=subprocess.PIPE, preexec_fn=partial(os.sched_setaffinity, 0, {core})
            )
            for argv, core in zip((bare, watched), sorted(os.sched_getaffinity(0))[:2], strict=True)
        ]
        (bare_s, bare_own_s), (watched_s, watched_own_s) = (
            map(float, job.communicate()[0].split()) for job in jobs
        )
        result = json.loads(file.read_text())["results"][0]
    if not (result["holders"] and result["sites"]):
        sys.exit("The leak was not explained, so the figure would mean nothing.")
    print(
        f"watch --explain, {options.seconds:g} s of steps of {1000 * bare_s:.1f} ms: "
        f"{watched_own_s / bare_own_s - 1:+.1%} without the waits for a core, and "
        f"{watched_s / bare_s - 1:+.1%} on one core with all of leakbench"
    )


if __name__ == "__main__":
    main()
