"""Workloads written without knowledge of how the detector judges.

Each is a generator that sets itself up, then yields after every step, for ever. LEAKS says whether its
memory, threads or file descriptors grow without bound. The truth is model-labelled from plain long runs.
"""

import asyncio
import collections
import concurrent.futures
import ctypes
import functools
import gc
import hashlib
import heapq
import itertools
import json
import logging
import mmap
import multiprocessing
import os
import queue
import random
import resource
import socket
import sqlite3
import threading
import time
import weakref
import zlib

import numpy as np

LEAKS = {
    "running_loss": True,
    "replay_buffer": False,
    "image_tiles": False,
    "native_parser": True,
    "document_trees": False,
    "job_table": True,
    "padded_batches": False,
    "feature_worker": True,
    "shard_writer": False,
    "client_heartbeats": True,
    "rollout_storage": False,
    "health_probes": True,
    "decode_worker": False,
    "embedding_service": True,
    "token_statistics": False,
    "prediction_monitor": True,
    "event_store": False,
    "long_polling": True,
    "login_sessions": False,
    "frame_reader": True,
    "connection_pool": False,
    "extension_callback": True,
    "scheduled_collection": False,
    "weight_snapshots": True,
}


def _wait_for_io(milliseconds=1.0):
    time.sleep(milliseconds / 1000)


def _load_libc():
    libc = ctypes.CDLL(None)
    libc.strdup.argtypes = [ctypes.c_char_p]
    libc.strdup.restype = ctypes.c_void_p
    libc.free.argtypes = [ctypes.c_void_p]
    libc.free.restype = None
    libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
    libc.mmap.restype = ctypes.c_void_p
    return libc


class _Worker:
    """A child that answers calls with `handle`, and ends when its parent's end of the pipe closes."""

    def __init__(self, handle):
        context = multiprocessing.get_context("fork")
        self.connection, child_end = context.Pipe()
        self.process = context.Process(target=self._serve, args=(child_end, handle), daemon=True)
        self.process.start()
        child_end.close()

    def _serve(self, child_end, handle):
        self.connection.close()
        try:
            while True:
                child_end.send(handle(child_end.recv()))
        except (EOFError, ConnectionError):
            pass

    def call(self, request):
        self.connection.send(request)
        return self.connection.recv()

    def close(self):
        self.connection.close()
        self.process.join()
        self.process.close()


class _Tensor:
    """A value that remembers its inputs, as in automatic differentiation."""

    def __init__(self, value, inputs=()):
        self.value = value
        self.inputs = inputs

    def __add__(self, other):
        return _Tensor(self.value + other.value, (self, other))


def running_loss():
    """Leaks: the total adds up tensors instead of numbers, so it holds the graph of every step."""
    rng = np.random.default_rng(1)
    weights = rng.normal(size=64)
    total = _Tensor(0.0)
    while True:
        batch = rng.normal(size=(96, 64))
        residual = _Tensor(batch @ weights - batch[:, 0])
        loss = _Tensor(float(np.mean(residual.value**2)), (residual,))
        weights -= 1e-4 * (residual.value @ batch)
        total += loss
        _wait_for_io()
        yield


def replay_buffer():
    """Does not leak: the buffer fills for 12,000 steps, then drops one transition for each it takes."""
    rng = np.random.default_rng(2)
    transitions = collections.deque(maxlen=12_000)
    state = rng.random(384, dtype=np.float32)
    while True:
        next_state = 0.9 * state + rng.random(384, dtype=np.float32)
        transitions.append((state, int(rng.integers(6)), float(rng.normal()), next_state))
        state = next_state
        np.stack([transitions[index][0] for index in rng.integers(len(transitions), size=16)]).mean()
        _wait_for_io(0.6)
        yield


def image_tiles():
    """Does not leak: the keys hardly repeat, but the cache keeps only the last 4,096 tiles."""
    rng = random.Random(3)

    @functools.lru_cache(maxsize=4096)
    def render(column, row):
        return np.random.default_rng([column, row]).bytes(8000 + 500 * (column % 32))

    while True:
        zlib.crc32(render(rng.randrange(100_000), rng.randrange(100_000)))
        _wait_for_io()
        yield


def native_parser():
    """Leaks: the C copy of a record is not freed when the record fails its check."""
    rng = random.Random(4)
    libc = _load_libc()
    while True:
        for _ in range(8):
            record = rng.randbytes(rng.randrange(200, 900)).hex().encode()
            copy = libc.strdup(record)
            if zlib.crc32(ctypes.string_at(copy)) % 20 == 0:
                continue
            libc.free(copy)
        _wait_for_io(0.7)
        yield


def document_trees():
    """Does not leak: old trees are cycles that wait for a full collection, which frees them."""
    rng = random.Random(5)

    class Node:
        def __init__(self, parent):
            self.parent = parent
            self.children = []
            self.text = rng.randbytes(rng.randrange(100, 1500))
            if parent is not None:
                parent.children.append(self)

    open_documents = collections.deque(maxlen=150)
    while True:
        nodes = [Node(None)]
        for _ in range(rng.randrange(10, 40)):
            nodes.append(Node(rng.choice(nodes)))
        open_documents.append(nodes[0])
        _wait_for_io()
        yield


def job_table():
    """Leaks: the in-memory database purges jobs that succeeded, but never those that failed."""
    rng = random.Random(6)
    database = sqlite3.connect(":memory:")
    database.execute("CREATE TABLE jobs (id INTEGER PRIMARY KEY, state TEXT, payload BLOB)")
    database.execute("CREATE INDEX jobs_by_state ON jobs (state)")
    for step in itertools.count(1):
        with database:
            for _ in range(4):
                state = "failed" if rng.random() < 0.15 else "done"
                database.execute("INSERT INTO jobs VALUES (NULL, ?, ?)", (state, rng.randbytes(700)))
            if step % 200 == 0:
                database.execute("DELETE FROM jobs WHERE state = 'done'")
        _wait_for_io()
        yield


def padded_batches():
    """Does not leak: the scratch array grows to fit the longest batch so far, and lengths are capped."""
    rng = np.random.default_rng(7)
    scratch = np.empty((0, 1024), dtype=np.float32)
    while True:
        length = min(int(rng.lognormal(5.2, 1.0)) + 1, 8192)
        if length > len(scratch):
            scratch = np.empty((length, 1024), dtype=np.float32)
        scratch[:length] = rng.random(1024, dtype=np.float32)
        activations = np.maximum(scratch[:length], 0.5)
        activations.sum()
        _wait_for_io(0.6)
        yield


def feature_worker():
    """Leaks: the child memoises features under a request id that never comes again."""
    features_by_request = {}

    def extract(request_id):
        if request_id not in features_by_request:
            signal = np.random.default_rng(request_id).normal(size=512)
            features_by_request[request_id] = np.abs(np.fft.rfft(signal)).astype(np.float32)
        return float(features_by_request[request_id].max())

    worker = _Worker(extract)
    try:
        for request_id in itertools.count():
            worker.call(request_id)
            _wait_for_io(0.8)
            yield
    finally:
        worker.close()


def shard_writer():
    """Does not leak: rows pile up until the shard holds 24 MiB, then are written and dropped."""
    rng = random.Random(9)
    rows, pending_bytes = [], 0
    with open(os.devnull, "wb") as shard:
        for row_id in itertools.count():
            row = json.dumps({"id": row_id, "text": rng.randbytes(rng.randrange(500, 4000)).hex()}).encode()
            rows.append(row)
            pending_bytes += len(row)
            if pending_bytes >= 24 * 2**20:
                shard.writelines(rows)
                rows, pending_bytes = [], 0
            _wait_for_io()
            yield


def client_heartbeats():
    """Leaks: each reconnection starts a heartbeat thread and leaves the previous one waiting."""
    rng = random.Random(10)

    class Client:
        def __init__(self):
            self.closed = threading.Event()
            self.heartbeats = 0
            threading.Thread(target=self.keep_alive, daemon=True).start()

        def keep_alive(self):
            while not self.closed.wait(30):
                self.heartbeats += 1

        def send(self, message):
            return hashlib.sha256(message).digest()

    client = Client()
    while True:
        if rng.random() < 1 / 90:
            client = Client()
        client.send(rng.randbytes(4096))
        _wait_for_io(1.5)
        yield


def rollout_storage():
    """Does not leak: the ring is allocated once, and only becomes resident as it is first written."""
    rng = np.random.default_rng(11)
    capacity = 30_000
    frames = np.zeros((capacity, 64, 64), dtype=np.uint8)
    for step in itertools.count():
        frames[step % capacity] = rng.integers(256, size=(64, 64), dtype=np.uint8)
        frames[rng.integers(min(step + 1, capacity), size=16)].mean()
        _wait_for_io(0.7)
        yield


def health_probes():
    """Leaks: a probe that times out leaves the read end of its pipe open."""
    rng = random.Random(12)
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft_limit = 8192 if hard_limit == resource.RLIM_INFINITY else min(8192, hard_limit)
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft_limit, hard_limit))
    while True:
        read_end, write_end = os.pipe()
        os.write(write_end, json.dumps({"load": rng.random()}).encode())
        os.close(write_end)
        timed_out = rng.random() < 0.02
        if not timed_out:
            json.loads(os.read(read_end, 256))
            os.close(read_end)
        _wait_for_io(1.5)
        yield


def decode_worker():
    """Does not leak: the child hoards what it decodes, but is replaced after every 1,500 tasks."""
    decoded = []

    def decode(sample_id):
        decoded.append(np.random.default_rng(sample_id).random(2500))
        return float(decoded[-1].mean())

    sample_ids = itertools.count()
    while True:
        worker = _Worker(decode)
        try:
            for sample_id in itertools.islice(sample_ids, 1500):
                worker.call(sample_id)
                _wait_for_io(0.8)
                yield
        finally:
            worker.close()


def embedding_service():
    """Leaks: beside a large cache with a limit, each miss registers a logger that is never removed."""
    rng = np.random.default_rng(14)
    embeddings = collections.OrderedDict()
    for request_id in itertools.count():
        item = int(rng.integers(50_000))
        if item not in embeddings:
            logging.getLogger(f"embedding_service.request-{request_id}").debug("cache miss")
            embeddings[item] = rng.random(2048)
            if len(embeddings) > 2500:
                embeddings.popitem(last=False)
        embeddings.move_to_end(item)
        np.linalg.norm(embeddings[item])
        _wait_for_io()
        yield


def token_statistics():
    """Does not leak: the table has no eviction, but its keys come from a vocabulary of 20,000 tokens."""
    rng = np.random.default_rng(15)
    cumulative_weights = np.cumsum(1 / np.arange(1, 20_001))
    cumulative_weights /= cumulative_weights[-1]
    context_counts = collections.defaultdict(lambda: np.zeros(256, dtype=np.int32))
    while True:
        tokens = np.searchsorted(cumulative_weights, rng.random(48)).tolist()
        for token, following in itertools.pairwise(tokens):
            context_counts[token][following % 256] += 1
        _wait_for_io(0.7)
        yield


def prediction_monitor():
    """Leaks: under the noise of uneven batches, it keeps every score for a metric it never resets."""
    rng = np.random.default_rng(16)
    prefetched = collections.deque(maxlen=12)
    scores = []
    while True:
        rows = min(int(rng.lognormal(5.0, 0.9)) + 16, 3000)
        prefetched.append(np.tile(rng.random(1024, dtype=np.float32), (rows, 1)))
        scores.extend(prefetched[0][:8].mean(axis=1).tolist())
        _wait_for_io(0.7)
        yield


def event_store():
    """Does not leak: the in-memory database keeps the last 30,000 events and reuses its freed pages."""
    rng = random.Random(17)
    database = sqlite3.connect(":memory:")
    database.execute("CREATE TABLE events (id INTEGER PRIMARY KEY, body BLOB)")
    for step in itertools.count(1):
        with database:
            for _ in range(6):
                body = rng.randbytes(rng.randrange(200, 900))
                newest = database.execute("INSERT INTO events VALUES (NULL, ?)", (body,)).lastrowid
            if step % 50 == 0:
                database.execute("DELETE FROM events WHERE id <= ?", (newest - 30_000,))
        _wait_for_io()
        yield


def long_polling():
    """Leaks: when a client goes away, its shielded task keeps waiting for a reply that never comes."""
    rng = random.Random(18)
    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)  # Otherwise every pending task is logged at exit.
    replies = {}

    async def wait_for_reply(request_id, body):
        replies[request_id] = loop.create_future()
        try:
            return await replies[request_id] + len(body)
        finally:
            del replies[request_id]

    async def handle(request_id):
        response = asyncio.shield(wait_for_reply(request_id, rng.randbytes(3000)))
        await asyncio.sleep(0)
        if rng.random() < 0.2:
            response.cancel()
        else:
            replies[request_id].set_result(200)
            await response

    for request_id in itertools.count():
        loop.run_until_complete(handle(request_id))
        _wait_for_io()
        yield


def login_sessions():
    """Does not leak: every session expires within 6,000 steps, and its weakly held profile goes too."""
    rng = random.Random(19)

    class Session:
        def __init__(self):
            self.token = rng.randbytes(32).hex()

    sessions, deadlines = {}, []
    profiles = weakref.WeakKeyDictionary()
    for now in itertools.count():
        for _ in range(rng.randrange(4)):
            session = Session()
            sessions[session.token] = session
            profiles[session] = {"history": rng.randbytes(1500), "started": now}
            heapq.heappush(deadlines, (now + rng.randrange(500, 6000), session.token))
        while deadlines and deadlines[0][0] <= now:
            del sessions[heapq.heappop(deadlines)[1]]
        _wait_for_io()
        yield


def frame_reader():
    """Leaks: the reader moves an offset through its buffer and never discards the bytes behind it."""
    rng = random.Random(20)
    received, offset = bytearray(), 0
    while True:
        payload = rng.randbytes(rng.randrange(2000, 14_000))
        received += len(payload).to_bytes(4, "big") + payload
        size = int.from_bytes(received[offset : offset + 4], "big")
        zlib.crc32(received[offset + 4 : offset + 4 + size])
        offset += 4 + size
        _wait_for_io(2)
        yield


def connection_pool():
    """Does not leak: bursts add threads and sockets, but never more than the pool's 24 workers need."""
    rng = random.Random(21)
    idle_connections = queue.SimpleQueue()

    def query(message):
        try:
            connection = idle_connections.get_nowait()
        except queue.Empty:
            connection = (*socket.socketpair(), bytearray(b" ") * 262_144)
        client, server, reply = connection
        client.sendall(message)
        _wait_for_io()
        size = server.recv_into(reply)
        idle_connections.put(connection)
        return size

    with concurrent.futures.ThreadPoolExecutor(24) as executor:
        while True:
            burst = min(int(rng.paretovariate(2.2)), 40)
            sum(executor.map(query, [rng.randbytes(512) for _ in range(burst)]))
            yield


def extension_callback():
    """Leaks: the binding takes a reference to each message, as faulty C code would, and never drops it."""
    rng = random.Random(22)
    take_reference = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_IncRef", ctypes.pythonapi))
    while True:
        message = json.dumps({"sensor": rng.randrange(40), "readings": [rng.random() for _ in range(8)]})
        take_reference(message)
        sum(json.loads(message)["readings"])
        _wait_for_io(0.5)
        yield


def scheduled_collection():
    """Does not leak: automatic collection is off, but the loop collects its cycles every 3,000 steps."""
    rng = np.random.default_rng(23)
    gc.disable()
    try:
        for step in itertools.count(1):
            context = {"activations": rng.random(2000)}
            context["hooks"] = [functools.partial(dict.get, context, "activations")]
            context["hooks"][0]().sum()
            if step % 3000 == 0:
                gc.collect()
            _wait_for_io()
            yield
    finally:
        gc.enable()


def weight_snapshots():
    """Leaks: every 400 steps it maps new pages for a copy of the weights and never unmaps the old ones."""
    rng = np.random.default_rng(24)
    libc = _load_libc()
    weights = rng.random(200_000, dtype=np.float32)
    for step in itertools.count(1):
        weights[rng.integers(len(weights), size=2000)] *= -1
        if step % 400 == 0:
            protection, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
            snapshot = libc.mmap(None, weights.nbytes, protection, flags, -1, 0)
            ctypes.memmove(snapshot, weights.ctypes.data, weights.nbytes)
        _wait_for_io()
        yield
