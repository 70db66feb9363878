"""The driver's view of the GPUs. NVML creates no CUDA context, so asking disturbs nothing."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import pynvml
from msgspec import Struct

VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES"


class Card(Struct, frozen=True):
    uuid: str
    name: str
    free_bytes: int | None
    used_bytes: dict[int, int | None]  # by pid
    capability: str | None = None  # its compute capability, such as "7.5"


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


def cards() -> list[Card]:
    """Those that can be reached from here, in the order of the PCI bus."""
    return list(_of_each_card(_card))


def _card(handle: Any) -> Card:
    free_bytes, capability, processes = None, None, []
    with suppress(pynvml.NVMLError):
        free_bytes = pynvml.nvmlDeviceGetMemoryInfo(handle).free
    with suppress(pynvml.NVMLError):  # most cards have no such mode
        if pynvml.nvmlDeviceGetMigMode(handle)[0] == pynvml.NVML_DEVICE_MIG_ENABLE:
            free_bytes = None  # a job has only its own slice
    with suppress(pynvml.NVMLError):
        processes = pynvml.nvmlDeviceGetComputeRunningProcesses(handle)
    with suppress(pynvml.NVMLError):
        capability = "{}.{}".format(*pynvml.nvmlDeviceGetCudaComputeCapability(handle))
    used = {process.pid: process.usedGpuMemory for process in processes}
    uuid, name = pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle)
    return Card(uuid, name, free_bytes, used, capability)


def visible(among: Sequence[Card], env: Mapping[str, str]) -> list[Card]:
    """What CUDA shows to a process with that environment. Empty where that cannot be told."""
    if VISIBLE_DEVICES not in env:
        return list(among)
    # CUDA numbers the fastest card first, which is NVML's order only among cards of one model.
    same_order = env.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" or len({card.name for card in among}) == 1
    shown: list[Card] = []
    for word in map(str.strip, env[VISIBLE_DEVICES].split(",")):
        if word.isdecimal():
            if not same_order:
                return []
            found = among[int(word) : int(word) + 1]
        else:
            found = [card for card in among if word.startswith("GPU-") and card.uuid.startswith(word)]
        if len(found) != 1:  # CUDA too stops at the first entry that names no card
            break
        shown += found
    return shown


def visible_name(env: Mapping[str, str]) -> str | None:
    """The model of the cards that such a process sees, if they are of one."""
    names = {card.name for card in visible(cards(), env)}
    return names.pop() if len(names) == 1 else None


def gpu_name() -> str | None:
    """Whether there is a GPU: the first card's name, unless the user has hidden them all."""
    if os.environ.get(VISIBLE_DEVICES) in ("", "-1"):
        return None
    return next(_of_each_card(pynvml.nvmlDeviceGetName), None)


def largest_bytes() -> int | None:
    return max((memory.total for memory in _of_each_card(pynvml.nvmlDeviceGetMemoryInfo)), default=None)


def used_bytes() -> dict[int, int]:
    """By pid. In a container the pids may be the host's, and then no process of ours is found."""
    used: Counter[int] = Counter()
    for processes in _of_each_card(pynvml.nvmlDeviceGetComputeRunningProcesses):
        for process in processes:
            if process.usedGpuMemory is not None:
                used[process.pid] += process.usedGpuMemory
    return dict(used)
