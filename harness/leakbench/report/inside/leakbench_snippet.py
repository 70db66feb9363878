"""The measuring part of repro.py. A script gets only the definitions that its signal needs."""

import contextlib
import ctypes
import gc
import glob
import os
import pathlib
import shutil
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any, List


def run_alone(env: Any) -> int:
    """Runs one loop in a fresh process and an empty folder, so that no crash passes for an answer."""
    command = [sys.executable, os.path.abspath(__file__)]
    path = [os.path.dirname(command[1]), os.getenv("PYTHONPATH", ""), *sys.path]
    env = {**os.environ, **env, "PYTHONPATH": ":".join(path)}
    with tempfile.TemporaryDirectory() as folder:
        child = subprocess.Popen(command, cwd=folder, env=env, start_new_session=True)
        try:
            return {100: 0, 101: 1}[child.wait(timeout=900)]
        except (KeyError, subprocess.TimeoutExpired):
            print(env["REPRO_LOOP"] + ": could not measure", flush=True)
            return 125
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGTERM)


class MallocInfo(ctypes.Structure):
    _fields_ = [("counters", ctypes.c_size_t * 10)]


def heap_bytes() -> int:
    """What malloc has handed out and not got back: uordblks + hblkhd. Needs glibc 2.33."""
    gc.collect()
    counters = ctypes.CFUNCTYPE(MallocInfo)(("mallinfo2", ctypes.CDLL(None)))().counters
    return int(counters[7] + counters[4])


def python_objects() -> int:
    gc.collect()
    sys._clear_type_cache()
    return sys.getallocatedblocks()


def arrow_bytes() -> int:
    gc.collect()
    return int(sys.modules["pyarrow"].total_allocated_bytes())


def cuda_bytes() -> int:
    gc.collect()
    cuda = sys.modules["torch"].cuda
    return sum(map(cuda.memory_allocated, range(cuda.device_count())))


def cuda_device_bytes() -> int:
    """All that is in use on the GPU, so nothing else may run on it."""
    gc.collect()
    cuda = sys.modules["torch"].cuda
    cuda.empty_cache()
    free, total = cuda.mem_get_info()
    return int(total - free)


def pinned_bytes() -> int:
    gc.collect()
    counters = sys.modules["torch"].cuda.host_memory_stats()
    return int(counters.get("active_bytes.current", counters["allocated_bytes.current"]))


def anonymous_bytes(pid: int) -> int:
    rows = [line.split() for line in pathlib.Path(f"/proc/{pid}/status").read_text().splitlines()]
    return sum(int(row[1]) * 1024 for row in rows if row[0] in ("RssAnon:", "VmSwap:"))


def trimmed_bytes() -> int:
    """Anonymous resident memory, once malloc has given back all that it can."""
    gc.collect()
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
    """Of the whole machine, because a file that has been closed belongs to no process."""
    return shutil.disk_usage("/dev/shm").used


def open_file_bytes(pid: int) -> int:
    return sum(os.path.getsize(path) for path in glob.glob(f"/proc/{pid}/fd/*") if os.path.isfile(path))


def threads(pid: int) -> int:
    return len(os.listdir(f"/proc/{pid}/task"))


def descriptors(pid: int) -> int:
    return len(os.listdir(f"/proc/{pid}/fd"))


def workers(pid: int) -> List[int]:
    lists = [pathlib.Path(path).read_text() for path in glob.glob(f"/proc/{pid}/task/*/children")]
    return [one for child in map(int, " ".join(lists).split()) for one in (child, *workers(child))]


def processes() -> int:
    return len(workers(os.getpid()))


def answer(read: Any) -> None:
    """Runs in a thread of each worker, because only a process itself can read this counter."""
    server = socket.socket(socket.AF_UNIX)
    server.bind(f"\0repro-{os.getpid()}")
    server.listen()
    while True:
        with server.accept()[0] as caller:
            caller.sendall(b"%d" % read())


def ask(pid: int) -> int:
    with socket.socket(socket.AF_UNIX) as worker:
        return 0 if worker.connect_ex(f"\0repro-{pid}") else int(worker.recv(32))


def measure(loops: Any, read: Any, steps: int, limit: float, unit: str) -> None:
    """Takes the median growth of three stretches of `steps`, after a warm-up as long as all three."""
    name, os.environ["REPRO_LOOP"] = os.environ["REPRO_LOOP"], ""  # no child may run it again
    loop, readings = loops[name](), []
    for stretch in (3 * steps, steps, steps, steps):
        for _ in range(stretch):
            next(loop)
        gc.collect()
        time.sleep(0.6)  # lets workers and threads come to rest
        readings.append(read())
    growth = statistics.median(b - a for a, b in zip(readings, readings[1:])) / steps
    print(f"{name}: {growth:,.2f} {unit}: {'LEAK' if growth > limit else 'no leak'}", flush=True)
    loop.close()
    os._exit(101 if growth > limit else 100)  # an ordinary exit would wait for leaked threads
