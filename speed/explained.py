"""What `watch --explain` costs a leaking training job over ten minutes: `python -m speed.explained`.

The job runs twice at once, each on a core of its own. One of them shares its core with all of leakbench.
"""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from leakbench.catalog import StackSpec
from leakbench.stacks import ensure_stack

SECONDS = 600
JOB = """
import sys, time, torch, transformers
torch.set_num_threads(1)
config = transformers.BertConfig(
    vocab_size=500, hidden_size=64, intermediate_size=128, num_hidden_layers=2, num_attention_heads=2
)
model = transformers.BertModel(config)
optimizer = torch.optim.AdamW(model.parameters())
history, end = [], time.monotonic() + float(sys.argv[1])
while time.monotonic() < end:
    pooled = model(torch.randint(500, (8, 32))).pooler_output
    pooled.square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    history.append(pooled.detach())
print(len(history))
"""


def main() -> None:
    stack = ensure_stack(StackSpec(python="3.11", pypi=("torch==2.13.0", "transformers")), print)
    with tempfile.TemporaryDirectory() as folder:
        script, file = Path(folder, "train.py"), Path(folder, "result.json")
        script.write_text(JOB)
        bare = [str(stack.python), str(script), str(SECONDS)]
        watched = [sys.executable, "-m", "leakbench", "watch", "--explain", "--json", str(file), "--", *bare]
        jobs = [
            subprocess.Popen(
                argv, stdout=subprocess.PIPE, preexec_fn=partial(os.sched_setaffinity, 0, {core})
            )
            for argv, core in zip((bare, watched), sorted(os.sched_getaffinity(0))[:2], strict=True)
        ]
        bare_steps, watched_steps = (int(job.communicate()[0]) for job in jobs)
        result = json.loads(file.read_text())["results"][0]
    if not (result["holders"] and result["sites"]):
        sys.exit("The leak was not explained, so the figure would mean nothing.")
    print(f"watch --explain, {SECONDS} s of training on one core: {bare_steps / watched_steps - 1:+.1%}")


if __name__ == "__main__":
    main()
