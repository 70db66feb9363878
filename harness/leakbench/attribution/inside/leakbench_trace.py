"""Steps a workload under tracing: leakbench_trace.py FILE FUNCTION DEVICE STEPS SECONDS.

The first half is warm-up, traced but not judged, so that a cache has time to fill and to turn over.
The second half is cut into equal windows, with a mark at each end.
"""

from __future__ import annotations

import contextlib
import glob
import itertools
import json
import os
import sys
import time
from typing import Iterator

import leakbench_agent
from leakbench_agent import FOLDER, ORDER, POLL_S

WINDOWS = 4
SETTLE_S = 0.2  # for workers to finish what they prefetch
PATIENCE_S = {"begin": 15, "mark": 15, "finish": 120}
CAPTURE_LIMIT_BYTES = 1024**3  # for the warm-up; the windows write about as much again
_order_numbers = itertools.count(1)


def _running(pid: str) -> bool:
    try:
        with open(f"/proc/{pid}/stat", errors="replace") as file:
            return file.read().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def _in_folder(name: str) -> str:
    return os.path.join(FOLDER, name)


def order(word: str) -> None:
    """Has every process carry out one order, and gives up on those that do not."""
    number = next(_order_numbers)
    waiting = [name.partition(".")[0] for name in os.listdir(FOLDER) if name.endswith(".agent")]
    os.symlink(f"{number} {word}", ORDER + ".next")
    os.rename(ORDER + ".next", ORDER)
    leakbench_agent.obey(word)
    deadline = time.monotonic() + PATIENCE_S[word]
    for pid in waiting:
        presence = _in_folder(f"{pid}.agent")
        while os.path.exists(presence) and not os.path.exists(_in_folder(f"{pid}.done-{number}")):
            if _running(pid) and time.monotonic() < deadline:
                time.sleep(POLL_S)
            else:
                with contextlib.suppress(FileNotFoundError):
                    os.rename(presence, _in_folder(f"{pid}.silent" if _running(pid) else f"{pid}.ended"))


def _captured_bytes() -> int:
    return sum(map(os.path.getsize, glob.glob(os.path.join(glob.escape(FOLDER), "*.capture"))))


def warm_up(workload: Iterator[object], steps: int, seconds: float) -> int:
    deadline = time.monotonic() + seconds
    step = 1
    while step < steps and (step < WINDOWS or time.monotonic() < deadline):
        if step & (step - 1) == 0:  # at steps 1, 2, 4...: workers may start late
            order("begin")
        if step % 64 == 0 and _captured_bytes() > CAPTURE_LIMIT_BYTES:
            break
        next(workload)
        step += 1
    order("begin")
    return step


def main(file: str, function: str, device: str, steps: str, seconds: str) -> None:
    sys.path.append(leakbench_agent.SETTINGS["loader"])
    from leakbench_workload import steps as workload_steps

    workload = workload_steps(file, function, device)
    if leakbench_agent.SETTINGS["set_up"]:
        order("begin")
    next(workload)
    step = warm_up(workload, int(steps) // 2, float(seconds) / 2)
    window = max(1, step // WINDOWS)
    marks = [step + index * window for index in range(WINDOWS + 1)]
    for mark in marks:
        for _ in range(mark - step):
            next(workload)
        step = mark
        time.sleep(SETTLE_S)
        order("mark")
    order("finish")
    with open(_in_folder("marks.json"), "w") as out:
        json.dump(marks, out)
    workload.close()


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except BaseException:
        sys.excepthook(*sys.exc_info())
        sys.stderr.flush()
        os._exit(1)
    os._exit(0)  # leaked threads would hold up an ordinary exit
