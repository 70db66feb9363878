"""The driver's view of the GPUs. NVML creates no CUDA context, so asking disturbs nothing."""

import ctypes
import os
from functools import cache

_SUCCESS = 0
_NOT_AVAILABLE = 2**64 - 1
_MOST_PROCESSES = 1024


class _ProcessInfo(ctypes.Structure):
    """nvmlProcessInfo_v1_t, which the unversioned functions fill in every driver."""

    _fields_ = (("pid", ctypes.c_uint), ("used_bytes", ctypes.c_ulonglong))


@cache
def _library() -> ctypes.CDLL | None:
    try:
        library = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return None
    return library if library.nvmlInit_v2() == _SUCCESS else None


def _cards(library: ctypes.CDLL) -> list[ctypes.c_void_p]:
    count = ctypes.c_uint()
    library.nvmlDeviceGetCount_v2(ctypes.byref(count))
    cards = [ctypes.c_void_p() for _ in range(count.value)]
    return [
        card
        for index, card in enumerate(cards)
        if library.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(card)) == _SUCCESS
    ]


def gpu_name() -> str | None:
    """The first card's name, or None where there is none or the user has hidden them all."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or (library := _library()) is None:
        return None
    name = ctypes.create_string_buffer(96)
    for card in _cards(library):
        if library.nvmlDeviceGetName(card, name, len(name)) == _SUCCESS:
            return name.value.decode()
    return None


def free_bytes() -> int | None:
    """On the fullest card."""
    if (library := _library()) is None:
        return None
    free = []
    for card in _cards(library):
        total_free_used = (ctypes.c_ulonglong * 3)()
        if library.nvmlDeviceGetMemoryInfo(card, total_free_used) == _SUCCESS:
            free.append(total_free_used[1])
    return min(free, default=None)


def used_bytes() -> dict[int, int]:
    """By pid. In a container the pids may be the host's, and then no process of ours is found."""
    used: dict[int, int] = {}
    if (library := _library()) is None:
        return used
    for card in _cards(library):
        processes = (_ProcessInfo * _MOST_PROCESSES)()
        count = ctypes.c_uint(_MOST_PROCESSES)
        if library.nvmlDeviceGetComputeRunningProcesses(card, ctypes.byref(count), processes) == _SUCCESS:
            for process in processes[: count.value]:
                if process.used_bytes != _NOT_AVAILABLE:
                    used[process.pid] = used.get(process.pid, 0) + process.used_bytes
    return used
