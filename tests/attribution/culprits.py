"""Workloads whose culprit is known. Each guilty line ends in a comment that tests look for."""

import collections
import ctypes
import functools
import multiprocessing
import os
import queue
import subprocess
import sys
import tempfile
import threading

libc = ctypes.CDLL(None)
libc.strdup.restype = ctypes.c_void_p
libc.free.argtypes = [ctypes.c_void_p]
kept = []


def lose_heap():
    libc.malloc(3000)  # guilty


def keep_small_object():
    kept.append(object())  # guilty


@functools.lru_cache(maxsize=100)
def cached(key):
    return bytes(50_000)


def among_innocents():
    kept.append(bytes(10_000_000))
    recent = collections.deque((bytes(20_000) for _ in range(1000)), maxlen=1000)
    for step in range(10**9):
        cached(step)
        recent.append(bytes(20_000))
        if step == 300:
            kept.append(bytes(5_000_000))
        libc.free(libc.strdup(b"x" * 9000))
        cycle = [bytes(10_000)]
        cycle.append(cycle)
        lose_heap()
        yield


def serve(pipe):
    while pipe.recv():
        lose_heap()
        pipe.send(True)


def in_worker(method):
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.get_context(method).Process(target=serve, args=(theirs,), daemon=True).start()
    while True:
        ours.send(True)
        ours.recv()
        yield


def forked():
    yield from in_worker("fork")


def spawned():
    yield from in_worker("spawn")


def forks_each_step():
    os.register_at_fork(after_in_child=lambda: threading.Thread(target=cached, args=(0,)).start())
    while True:
        worker = multiprocessing.get_context("fork").Process(target=lose_heap)
        worker.start()
        worker.join()
        lose_heap()
        yield


def wait_for_ever():
    queue.Queue().get()  # blocked


def handles():
    threading.Thread(target=wait_for_ever, daemon=True).start()  # guilty
    kept.append(os.open(tempfile.mkdtemp() + "/rows.csv", os.O_CREAT))


def children():
    kept.append(subprocess.Popen(["sleep", "100"]))  # guilty


def dies_under_memray():
    if "memray" in sys.modules:
        os.abort()
    keep_small_object()


def always_fails():
    raise ValueError("no data")
