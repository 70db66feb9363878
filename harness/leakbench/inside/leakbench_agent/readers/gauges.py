"""Readers for the counters that belong to no memory pool. repro.py gets a copy of those that it needs."""

import ctypes
import gc
import glob
import os
import pathlib
import shutil
import socket
import sys
from typing import Any, List


def python_objects() -> int:
    sys._clear_type_cache()
    return sys.getallocatedblocks()


def cuda_device_bytes() -> int:
    """All that is in use on the GPU, so nothing else may run on it."""
    if "torch" in sys.modules:
        sys.modules["torch"].cuda.empty_cache()
    if "cupy" in sys.modules:
        sys.modules["cupy"].get_default_memory_pool().free_all_blocks()
    nvml, card = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_void_p()
    used: List[int] = []
    assert nvml.nvmlInit_v2() == 0
    while nvml.nvmlDeviceGetHandleByIndex_v2(len(used), ctypes.byref(card)) == 0:
        total_free_used = (ctypes.c_uint64 * 3)()
        nvml.nvmlDeviceGetMemoryInfo(card, total_free_used)
        used.append(total_free_used[2])
    return int(sum(used))


def anonymous_bytes(pid: int) -> int:
    rows = [line.split() for line in pathlib.Path(f"/proc/{pid}/status").read_text().splitlines()]
    return sum(int(row[1]) * 1024 for row in rows if row[0] in ("RssAnon:", "VmSwap:"))


def trimmed_bytes() -> int:
    """Anonymous resident memory, once malloc has given back all that it can."""
    ctypes.CDLL(None).malloc_trim(0)
    return anonymous_bytes(os.getpid())


def mappings(pid: int) -> List[List[str]]:
    return [line.split() for line in pathlib.Path(f"/proc/{pid}/maps").read_text().splitlines()]


def span(row: List[str]) -> int:
    start, end = row[0].split("-")
    return int(end, 16) - int(start, 16)


def mapped_bytes(pid: int) -> int:
    return sum(span(row) for row in mappings(pid) if row[4] == "0" and "w" in row[1])


def file_mappings(pid: int) -> int:
    return sum(row[4] != "0" for row in mappings(pid))


def shared_bytes(pid: int) -> int:
    return sum(span(row) for row in mappings(pid) if row[1].endswith("s"))


def dev_shm_bytes() -> int:
    """Counts the whole machine's /dev/shm, because a closed file belongs to no process."""
    return shutil.disk_usage("/dev/shm").used


def open_file_bytes(pid: int) -> int:
    return sum(os.path.getsize(path) for path in glob.glob(f"/proc/{pid}/fd/*") if os.path.isfile(path))


def threads(pid: int) -> int:
    return len(os.listdir(f"/proc/{pid}/task"))


def descriptors(pid: int) -> int:
    return len(os.listdir(f"/proc/{pid}/fd"))


def workers(pid: int) -> List[int]:
    lists = [pathlib.Path(path).read_text() for path in glob.glob(f"/proc/{pid}/task/*/children")]
    return [
        descendant for child in map(int, " ".join(lists).split()) for descendant in (child, *workers(child))
    ]


def processes() -> int:
    return len(workers(os.getpid()))


def answer(read: Any) -> None:
    """Runs in a thread of each worker, because only a process itself can read this counter."""
    server = socket.socket(socket.AF_UNIX)
    server.bind(f"\0repro-{os.getpid()}")
    server.listen()
    while True:
        with server.accept()[0] as caller:
            gc.collect()
            caller.sendall(b"%d" % read())


def ask(pid: int) -> int:
    with socket.socket(socket.AF_UNIX) as worker:
        return 0 if worker.connect_ex(f"\0repro-{pid}") else int(worker.recv(32))
