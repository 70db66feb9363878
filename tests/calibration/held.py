"""Workloads whose holder is known because it was put there. `HELD` says how each must be named."""

from __future__ import annotations

import asyncio
import collections
import ctypes
import functools
import io
import itertools
import logging
import multiprocessing
import os
import queue
import threading
from dataclasses import dataclass

SIZE = 2000


@dataclass(frozen=True)
class Held:
    path: str | None  # its end. None if the memory is lost
    limit: int | None = None
    package: str | None = None
    says: str = ""  # words of the answer
    process: str = "main"
    needs: str | None = None  # a package


HELD = {}


def held(*args, **kwargs):
    def register(function):
        HELD[function.__name__] = Held(*args, **kwargs)
        return function

    return register


def blob():
    return os.urandom(SIZE)


def forever(step):
    for number in itertools.count():
        step(number)
        yield


class Recorder:
    def __init__(self):
        self.history = []


class Trainer:
    def __init__(self):
        self.callbacks = [object(), Recorder()]


@held("trainer.callbacks[1].history", says="dict -> bytes")
def list_in_a_callback():
    trainer = Trainer()
    while True:
        trainer.callbacks[1].history.append({"batch": blob()})
        yield


RESULTS = {}


@held("held.RESULTS", says="Delete old entries")
def module_dict():
    yield from forever(lambda number: RESULTS.setdefault(f"secret key {number}", blob()))


class Registry:
    instances = set()  # noqa: RUF012 - the leak


@held("Registry.instances")
def class_set():
    yield from forever(lambda _: Registry.instances.add(blob()))


@held("by_user[...]")
def lists_in_a_dict():
    by_user = {f"secret user {number}": [] for number in range(40)}
    while True:
        for history in by_user.values():
            history.append(os.urandom(SIZE // 40))
        yield


class Slotted:
    __slots__ = ("pending",)


@held("owner.pending", says="a deque with no limit")
def deque_in_a_slot():
    owner = Slotted()
    owner.pending = collections.deque()
    while True:
        owner.pending.appendleft(blob())
        yield


@held("jobs", says="maxsize")
def queue_nobody_reads():
    jobs = queue.Queue()
    while True:
        jobs.put(blob())
        yield


@held("jobs", limit=100_000)
def queue_with_a_limit():
    jobs = queue.Queue(100_000)
    while True:
        jobs.put(blob())
        yield


@held("owner.history")
def growing_string():
    owner = Recorder()
    owner.history = ""
    while True:
        owner.history += "secret text " * (SIZE // 12)
        yield


@held("buffer")
def growing_buffer():
    buffer = io.BytesIO()
    while True:
        buffer.write(blob())
        yield


@held("seen")
def list_that_is_copied():
    seen = []
    while True:
        seen = [*seen, blob()]
        yield


class Node:
    def __init__(self, previous):
        self.previous, self.data = previous, blob()


@held("state", says="linked chain")
def linked_chain():
    state = None
    while True:
        state = Node(state)
        yield


@functools.lru_cache(maxsize=50_000)
def load(key):
    return blob()


@held("held.load", limit=50_000)
def lru_cache():
    yield from forever(load)


class Model:
    def __init__(self):
        self.weights = blob()

    @functools.lru_cache(maxsize=None)  # noqa: B019, UP033 - the leak, as Python 3.7 writes it
    def predict(self):
        return 1


@held("Model.predict", says="keeps every instance")
def lru_cache_on_a_method():
    yield from forever(lambda _: Model().predict())


@held("cache", limit=30_000, needs="cachetools")
def cachetools_cache():
    import cachetools

    cache = cachetools.LRUCache(30_000)
    for number in itertools.count():
        cache[number] = blob()
        yield


@held("cache", limit=30_000, needs="cachetools")
def cache_with_a_time_to_live():
    import cachetools

    cache = cachetools.TTLCache(30_000, ttl=3600)
    for number in itertools.count():
        cache[number] = blob()
        yield


@held("slots", limit=20_000)
def list_of_empty_slots():
    slots = [None] * 20_000
    for number in itertools.count():
        slots[number % len(slots)] = blob()
        yield


@functools.lru_cache(maxsize=100_000)
def session_of(user):
    return Recorder()


@held("session_of[...].history", says="a list with no limit")
def growth_inside_a_filling_cache():
    for user in itertools.count():
        session_of(user)
        session_of(-1).history.append(blob())
        yield


class Replay:
    def __init__(self, capacity):
        self.capacity, self.items = capacity, []

    def add(self, item):
        self.items.append(item)
        del self.items[: -self.capacity]


@held("replay.items", limit=100_000)
def own_limit():
    replay = Replay(100_000)
    while True:
        replay.add(blob())
        yield


class Tokenizer:
    def __init__(self):
        self.max_length, self.seen = 10**5, []

    def encode(self, text):
        self.seen.append(text[: self.max_length])


@held("tokenizer.seen", says="no limit")
def limit_of_something_else():
    tokenizer = Tokenizer()
    while True:
        tokenizer.encode(blob())
        yield


@held("ring[...]", says="a list with no limit")
def growth_inside_a_limit():
    ring = collections.deque([[] for _ in range(4)], maxlen=4)
    for number in itertools.count():
        ring[number % 4].append(blob())
        yield


def make_logger():
    lines = []
    return lambda line: lines.append(line)


LOG = make_logger()


@held("lines")
def closure():
    yield from forever(lambda _: LOG(blob()))


@held("backlog", says="in consume()")
def frame_of_a_thread():
    asks, answers = queue.Queue(), queue.Queue()

    def consume():
        backlog = []
        while True:
            backlog.append(asks.get())
            answers.put(None)

    threading.Thread(target=consume, daemon=True).start()
    while True:
        asks.put(blob())
        answers.get()
        yield


@held("local.queries")
def thread_local():
    local = threading.local()
    local.queries = []
    while True:
        local.queries.append(blob())
        yield


@held("window", says="in smooth()")
def frame_of_a_generator():
    def smooth():
        window = []
        while True:
            window.append(blob())
            yield

    for _ in zip(smooth(), itertools.count()):
        yield


@held("<iterator of a for loop>", package="itertools", says="in nameless_iterator()")
def nameless_iterator():
    for _ in itertools.cycle(iter(blob, None)):
        yield


@held("replies")
async def frame_of_a_coroutine():
    replies = []
    while True:
        replies.append(await asyncio.sleep(0, blob()))
        yield


def fail():
    batch = blob()
    raise ValueError(len(batch))


@held("errors", says="keeps its frames")
def tracebacks():
    errors = []
    while True:
        try:
            fail()
        except ValueError as error:
            errors.append(error)
        yield


@held(".handlers", package="logging", says="removeHandler")
def logging_handlers():
    yield from forever(
        lambda _: logging.getLogger("job").addHandler(logging.StreamHandler(io.StringIO(" " * SIZE)))
    )


KEPT = []


def keep(pipe):
    while pipe.recv():
        KEPT.append(blob())
        pipe.send(None)


@held("held.KEPT", process="worker")
def list_in_a_worker():
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.get_context("spawn").Process(target=keep, args=(theirs,), daemon=True).start()
    while True:
        ours.send(True)
        yield ours.recv()


@held("rows", says="ndarray[64] float32, a view that keeps 256.0 KiB", needs="numpy")
def views_of_arrays():
    import numpy

    rows = []
    while True:
        rows.append(numpy.ones((1024, 64), numpy.float32)[0])
        yield


@held("table", needs="numpy")
def concatenated_array():
    import numpy

    table = numpy.zeros(0)
    while True:
        table = numpy.concatenate([table, numpy.ones(SIZE // 8)])
        yield


@held(None)
def lost_blocks():
    malloc = ctypes.CDLL(None).malloc
    while True:
        malloc(SIZE)
        yield


@held(None)
def lost_references():
    while True:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object([blob()]))
        yield
