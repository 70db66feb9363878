"""The driver's view of the GPUs. NVML creates no CUDA context, so asking disturbs nothing."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

import pynvml


@cache
def _card_count() -> int:
    with suppress(pynvml.NVMLError):  # no driver
        pynvml.nvmlInit()
        return int(pynvml.nvmlDeviceGetCount())
    return 0


def _of_each_card(ask: Callable[[Any], Any]) -> Iterator[Any]:
    for index in range(_card_count()):
        with suppress(pynvml.NVMLError):  # a container may be denied a card, or a question
            yield ask(pynvml.nvmlDeviceGetHandleByIndex(index))


def gpu_name() -> str | None:
    """The first card's name, or None where there is none or the user has hidden them all."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    return next(_of_each_card(pynvml.nvmlDeviceGetName), None)


def free_bytes() -> int | None:
    """On the fullest card."""
    return min((memory.free for memory in _of_each_card(pynvml.nvmlDeviceGetMemoryInfo)), default=None)


def used_bytes() -> dict[int, int]:
    """By pid. In a container the pids may be the host's, and then no process of ours is found."""
    used: Counter[int] = Counter()
    for processes in _of_each_card(pynvml.nvmlDeviceGetComputeRunningProcesses):
        for process in processes:
            if process.usedGpuMemory is not None:
                used[process.pid] += process.usedGpuMemory
    return dict(used)
