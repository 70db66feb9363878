"""What a census costs: `python -m speed.census`. It builds a stack with torch and transformers."""

import json
import subprocess
import sys
from statistics import median

from leakbench.catalog import StackSpec
from leakbench.measure.containment import INSIDE
from leakbench.stacks import ensure_stack

# Prints how long each full census after the first took, with the number of objects that the collector tracks.
PROGRAM = """
import gc, json, marshal, sys, tempfile, time
exec(sys.argv[1])
sys.path.insert(0, sys.argv[2])
from leakbench_agent.census import counting
kept, seconds = [], []
with tempfile.TemporaryDirectory() as folder:
    for _ in range(6):
        kept.extend(bytes(1000) for _ in range(100))
        started = time.monotonic()
        pid = counting.take(folder, True)
        seconds.append(time.monotonic() - started)
    with open(f"{folder}/{pid}.reply", "rb") as reply:
        assert "__main__.kept" in [one["path"] for one in marshal.load(reply)["containers"]]
print(json.dumps([seconds[1:], len(gc.get_objects())]))
"""
RECORDS = (
    "class Record:\n    def __init__(self): self.tags = ['a']\n"
    "data = [[Record() for _ in range(1000)] for _ in range({})]"
)
LIBRARIES = {
    "import torch, transformers": "import torch, transformers",
    "and a BERT model": "import transformers as t; model = t.BertModel(t.BertConfig(num_hidden_layers=2))",
}


def census(python: object, set_up: str) -> tuple[float, int]:
    argv = [str(python), "-c", PROGRAM, set_up, str(INSIDE)]
    seconds, objects = json.loads(subprocess.check_output(argv))
    return median(seconds), objects


if __name__ == "__main__":
    stack = ensure_stack(StackSpec(python="3.11", pypi=("torch==2.13.0", "transformers")), print)
    for title, set_up in LIBRARIES.items():
        print("{}: {:.2f} s for {:,} objects".format(title, *census(stack.python, set_up)), flush=True)
    (small_s, small), (large_s, large) = (census(sys.executable, RECORDS.format(n)) for n in (100, 1000))
    print(f"{large / small:.1f} times the objects: {large_s / small_s:.1f} times the time")
