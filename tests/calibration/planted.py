"""Workloads whose truth is known because it was put there. `TRUTHS` says what each must be judged."""

import collections
import ctypes
import functools
import gc
import itertools
import mmap
import multiprocessing
import os
import random
import subprocess
import tempfile
import threading
import time
from dataclasses import dataclass
from multiprocessing import resource_tracker, shared_memory

KIB, MIB = 1024, 1024**2

libc = ctypes.CDLL(None)
libc.malloc.restype = libc.mmap.restype = ctypes.c_void_p
libc.malloc.argtypes = [ctypes.c_size_t]
libc.free.argtypes = [ctypes.c_void_p]
libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]


@dataclass(frozen=True)
class Truth:
    verdict: str
    cause: str | None = None
    rate: float | None = None  # in the unit of the first finding
    process: str = "main"
    plateau: float | None = None
    # The allocator adds an overhead of its own, which is a second finding. The rate is that of the first.
    has_overhead: bool = False


TRUTHS = {}


def truth(*args, **kwargs):
    def register(function):
        TRUTHS[function.__name__] = Truth(*args, **kwargs)
        return function

    return register


def lose(chunk_bytes, touch=True):
    """Takes exactly that much of the heap: malloc adds 8 B to what it is asked for."""
    address = libc.malloc(chunk_bytes - 8)
    if touch:
        ctypes.memset(address, 1, chunk_bytes - 8)
    return address


def map_memory(size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, descriptor=-1):
    return libc.mmap(None, size, mmap.PROT_READ | mmap.PROT_WRITE, flags, descriptor, 0)


def serve(pipe, workload, *args):
    for _ in workload(*args):
        pipe.send(None)
        pipe.recv()


def in_worker(method, workload, *args):
    """One step of the workload in another process for each step of this one."""
    context = multiprocessing.get_context(method)
    ours, theirs = context.Pipe()
    worker = context.Process(target=serve, args=(theirs, workload, *args))
    worker.start()
    try:
        while True:
            ours.recv()
            yield
            ours.send(None)
    finally:
        worker.terminate()
        worker.join()


def native(chunk_bytes):
    while True:
        lose(chunk_bytes)
        yield


# Leaks


@truth("leak", "python-objects", 96)
def small_python_objects():
    chain = None
    for step in itertools.count(1000):
        chain = (chain, step)  # 64 B and 32 B, with no list to grow
        yield


@truth("leak", "python-objects", 10_000)
def large_python_objects():
    kept = []
    while True:
        kept.append(os.urandom(10_000))
        yield


@truth("leak", "heap", 32)
def malloc_32_bytes():
    yield from native(32)


@truth("leak", "heap", 4096)
def malloc_with_its_address_kept():
    addresses = []
    while True:
        addresses.append(lose(4096))
        yield


@truth("leak", "heap", 1024)
def malloc_in_a_thread():
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as pool:
        while True:
            pool.submit(lose, 1024).result()
            yield


@truth("leak", "heap", MIB)
def malloc_never_touched():
    while True:
        lose(MIB, touch=False)
        yield


@truth("leak", "heap", 48 * MIB)
def malloc_at_full_speed():
    yield from native(48 * MIB)


@truth("leak", "mapping", 16 * KIB)
def private_mappings():
    while True:
        ctypes.memset(map_memory(16 * KIB), 1, 16 * KIB)
        yield


@truth("leak", "mapping", 64 * KIB)
def mappings_never_touched():
    kept = []
    while True:
        kept.append(mmap.mmap(-1, 64 * KIB))
        yield


@truth("leak", "shared-memory", 16 * KIB)
def closed_files_in_dev_shm():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        for step in itertools.count():
            with open(f"{folder}/{step}", "wb") as file:
                file.write(bytes(16 * KIB))
            yield


@truth("leak", "shared-memory", 64 * KIB)
def shared_memory_never_unlinked():
    names = []
    try:
        while True:
            segment = shared_memory.SharedMemory(create=True, size=64 * KIB)
            resource_tracker.unregister(segment._name, "shared_memory")
            segment.close()
            names.append(segment.name)
            yield
    finally:
        for name in names:
            os.unlink(f"/dev/shm/{name}")


@truth("leak", "shared-memory", 8 * KIB)
def one_growing_memfd():
    descriptor = os.memfd_create("planted")
    while True:
        os.write(descriptor, bytes(8 * KIB))
        yield


@truth("leak", "shared-memory", 32 * KIB)
def mapped_memfds():
    while True:
        descriptor = os.memfd_create("planted")
        os.ftruncate(descriptor, 32 * KIB)
        ctypes.memset(map_memory(32 * KIB, mmap.MAP_SHARED, descriptor), 1, 32 * KIB)
        os.close(descriptor)
        yield


@truth("leak", "heap", 32 * KIB, has_overhead=True)
def arrow_pool():
    import pyarrow

    while True:
        buffer = pyarrow.allocate_buffer(32 * KIB)
        ctypes.memset(buffer.address, 1, buffer.size)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(buffer))
        yield


@truth("leak", "heap", 256, process="worker")
def forked_worker():
    yield from in_worker("fork", native, 256)


@truth("leak", "heap", 256, process="worker")
def spawned_worker():
    yield from in_worker("spawn", native, 256)


@truth("leak", "heap", 512, process="child of worker")
def forked_grandchild():
    yield from in_worker("fork", in_worker, "fork", native, 512)


@truth("leak", "heap", 512, process="child of worker")
def spawned_grandchild():
    yield from in_worker("spawn", in_worker, "spawn", native, 512)


@truth("leak", "heap", 2048)
def inherited_by_restarted_workers():
    """Each new worker holds a copy of all that has leaked, which must not be counted again."""
    for _ in native(2048):
        worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=(60,))
        worker.start()
        try:
            yield
        finally:
            worker.terminate()
            worker.join()


@truth("leak", "threads", 1 / 5)
def thread_every_five_steps():
    never = threading.Event()
    for step in itertools.count():
        if step % 5 == 0:
            threading.Thread(target=never.wait, daemon=True).start()
        yield


@truth("leak", "descriptors", 1 / 7)
def descriptor_every_seven_steps():
    for step in itertools.count():
        if step % 7 == 0:
            os.open(os.devnull, os.O_RDONLY)
        yield


@truth("leak", "processes", 1 / 4)
def process_every_four_steps():
    children = []
    try:
        for step in itertools.count():
            if step % 4 == 0:
                children.append(subprocess.Popen(["sleep", "600"]))
            yield
    finally:
        for child in children:
            child.kill()
            child.wait()


@truth("leak", "heap", 64 * KIB / 70)
def bursts():
    for step in itertools.count():
        if step % 70 == 0:
            lose(64 * KIB)
        yield


@truth("leak", "heap", 1024)
def starting_late():
    for step in itertools.count():
        if step > 600:
            lose(1024)
        yield


@truth("leak", "heap", 8 * KIB)
def under_noise():
    while True:
        lose(8 * KIB)
        noise = lose(random.randrange(KIB, 8 * MIB), touch=False)
        yield
        libc.free(noise)


@truth("leak", "heap", 512)
def behind_a_filling_cache():
    cache = collections.deque(maxlen=900)
    while True:
        cache.append(os.urandom(40 * KIB))
        lose(512)
        yield


@truth("leak", "heap", 1024)
def filling_holes():
    """RSS stays flat: the leak moves into blocks that were touched and freed."""
    blocks = [lose(2048) for _ in range(60_000)]
    for block in blocks[::2]:
        libc.free(block)
    yield from native(1024)


@truth("leak", "heap", 200)
def vector_that_doubles():
    capacity, block = 256, lose(256)
    for step in itertools.count(1):
        if step * 200 > capacity:
            libc.free(block)
            capacity *= 2
            block = lose(capacity, touch=False)
        yield


# Look-alikes


@truth("bounded", "cache", plateau=700 * 20 * KIB)
def cache_that_fills():
    @functools.lru_cache(maxsize=700)
    def load(key):
        return os.urandom(20 * KIB)

    for step in itertools.count():
        load(step)
        yield


@truth("bounded", "cache", plateau=500 * 40 * KIB)
def cache_that_saturates():
    cache = {}
    while True:
        cache.setdefault(random.randrange(500), os.urandom(40 * KIB))
        yield


@truth("bounded", "cache", plateau=30 * MIB)
def one_late_allocation():
    for step in itertools.count():
        if step == 1300:
            lose(30 * MIB)
        yield


@truth("bounded", "cache")
def buffer_flushed_now_and_then():
    buffer = []
    while True:
        buffer.append(os.urandom(32 * KIB))
        if len(buffer) == 300:
            buffer.clear()
        yield


@truth("bounded", "cache", plateau=64 * MIB)
def replay_buffer_being_filled():
    buffer = lose(64 * MIB, touch=False)
    for step in itertools.count():
        ctypes.memset(buffer + step * 64 * KIB % (63 * MIB), 1, 64 * KIB)
        yield


@truth("bounded", "cache", plateau=32 * MIB)
def shared_buffer_being_filled():
    buffer = mmap.mmap(-1, 32 * MIB)
    for step in itertools.count():
        start = step * 64 * KIB % len(buffer)
        buffer[start : start + 64 * KIB] = bytes(64 * KIB)
        yield


@truth("bounded", "cache", process="worker")
def workers_that_leak_until_they_restart():
    while True:
        epoch = in_worker("fork", native, 64 * KIB)
        yield from itertools.islice(epoch, 450)
        epoch.close()


@truth("bounded", "copy-on-write", process="worker")
def copy_on_write():
    names = [f"{index:0120d}" for index in range(300_000)]

    def read():
        for step in itertools.count():
            start = step * 100 % len(names)
            sum(map(len, names[start : start + 100]))
            yield

    yield from in_worker("fork", read)


@truth("reclaimable", "garbage")
def cyclic_garbage():
    while True:
        node = [os.urandom(20 * KIB)]
        node.append(node)
        yield


@truth("reclaimable", "garbage")
def garbage_with_the_collector_off():
    gc.disable()
    yield from cyclic_garbage()


@truth("reclaimable", "allocator")
def allocator_retention():
    """The heap cannot shrink past the one small block that was allocated last."""
    pin = None
    for step in itertools.count(1):
        blocks = [lose(64 * KIB) for _ in range(min(2 * step, 400) if step % 20 == 0 else 0)]
        if blocks:
            pin, old = lose(96 * KIB), pin
            for block in blocks:
                libc.free(block)
            if step <= 200:
                libc.free(old)
            else:
                libc.free(pin)
                pin = old
        yield


@truth("reclaimable", "file-pages")
def file_pages():
    # Not under TMPDIR, which may be in memory.
    with tempfile.TemporaryFile(dir="/var/tmp") as file:
        file.truncate(256 * MIB)
        pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        for step in itertools.count():
            pages[step * 32 * KIB % len(pages)]
            yield


@truth("flat")
def nothing():
    while True:
        sum(range(100))
        yield


@truth("flat")
def allocates_and_frees():
    while True:
        libc.free(lose(2 * MIB))
        {str(key): [key] for key in range(200)}
        yield


@truth("flat")
def random_sizes():
    while True:
        batch = bytearray(random.randrange(4 * MIB))
        yield
        del batch


@truth("flat")
def workers_restarted():
    while True:
        worker = multiprocessing.get_context("fork").Process(target=lose, args=(MIB,))
        worker.start()
        worker.join()
        yield


@truth("flat")
def threads_restarted():
    while True:
        threads = [threading.Thread(target=os.urandom, args=(64 * KIB,)) for _ in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        yield


@truth("flat")
def threads_that_linger():
    for step in itertools.count():
        if step % 10 == 0:
            threading.Thread(target=time.sleep, args=(0.2,)).start()
        yield


@truth("flat")
def subprocesses_restarted():
    while True:
        subprocess.run(["true"], check=True)
        yield
