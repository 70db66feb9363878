"""Whole programs written without knowledge of how the detector judges.

Run one with `python tests/calibration/unseen_jobs.py NAME`. Each does a fixed number of steps, about 20 s
in all, and exits with 0. LEAKS says whether it would grow without bound if it went on for ever. The truth
is model-labelled from plain long runs.
"""

import argparse
import collections
import contextlib
import ctypes
import io
import json
import multiprocessing
import queue
import random
import tempfile
import threading
import time
import zlib

import numpy as np

LEAKS = {
    "train_with_evaluation": True,
    "train_with_checkpoints": False,
    "load_with_persistent_workers": True,
    "load_with_epoch_workers": False,
    "serve_with_error_reports": True,
    "serve_with_model_reloads": False,
    "compress_log_segments": True,
    "aggregate_event_windows": False,
    "search_hyperparameters": True,
    "train_on_cached_dataset": False,
}


def _wait_for_io(milliseconds):
    time.sleep(milliseconds / 1000)


class _Model:
    """A linear model small enough that its products run on one thread."""

    def __init__(self, rng):
        self.weights = rng.normal(scale=0.1, size=(128, 16)).astype(np.float32)

    def predict(self, batch):
        return batch @ self.weights

    def train(self, batch):
        error = self.predict(batch) - batch[:, :16]
        self.weights -= 0.01 * (batch.T @ error) / len(batch)
        return float(np.mean(error**2))


def _random_batch(rng, rows=32):
    return rng.random((rows, 128), dtype=np.float32) - 0.5


def _serve(connection, parent_ends, handle):
    for parent_end in parent_ends:
        parent_end.close()
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            connection.send(handle(connection.recv()))


@contextlib.contextmanager
def _workers(handle, count=2):
    """Give a function that calls `handle` in a child. Children end when the parent's pipes close."""
    context = multiprocessing.get_context("fork")
    connections, processes = [], []
    for _ in range(count):
        parent_end, child_end = context.Pipe()
        connections.append(parent_end)
        processes.append(context.Process(target=_serve, args=(child_end, connections, handle), daemon=True))
        processes[-1].start()
        child_end.close()

    def call(index):
        connections[index % count].send(index)
        return connections[index % count].recv()

    try:
        yield call
    finally:
        for connection in connections:
            connection.close()
        for process in processes:
            process.join()
            process.close()


def train_with_evaluation(steps=6000):
    """Leaks: each evaluation keeps a small view of its outputs, and the view holds the whole array."""
    rng = np.random.default_rng(101)
    shards = []
    for _ in range(40):
        shards.append(_random_batch(rng, 4096))
        _wait_for_io(50)
    model = _Model(rng)
    previews = []
    for step in range(1, steps + 1):
        start = int(rng.integers(4096 - 32))
        model.train(shards[step % len(shards)][start : start + 32])
        if step % 250 == 0:
            batches = (batch for shard in shards[:4] for batch in np.split(shard, 64))
            outputs = np.concatenate([model.predict(batch) for batch in batches])
            previews.append(outputs[:4])
        _wait_for_io(2.7)


def train_with_checkpoints(steps=6500):
    """Does not leak: optimiser state appears once after warm-up, and only five checkpoints are kept."""
    rng = np.random.default_rng(102)
    model = _Model(rng)
    embeddings = _random_batch(rng, 16_000)
    moments = None
    checkpoints = collections.deque(maxlen=5)
    for step in range(1, steps + 1):
        rows = rng.integers(len(embeddings), size=32)
        loss = model.train(embeddings[rows])
        if step == 1200:
            moments = np.ones((2, *embeddings.shape), dtype=np.float32)
        if moments is not None:
            moments[:, rows] = 0.9 * moments[:, rows] + 0.1 * loss
        if step % 500 == 0:
            checkpoint = io.BytesIO()
            np.savez(checkpoint, weights=model.weights, embeddings=embeddings)
            checkpoints.append(checkpoint)
        _wait_for_io(2.7)


def load_with_persistent_workers(steps=6000):
    """Leaks: the loader's workers record the parameters of every augmentation, and are never restarted."""
    rng = np.random.default_rng(103)
    dataset = _random_batch(rng, 40_000)
    applied_augmentations = []

    def load(index):
        batch_rng = np.random.default_rng(index)
        rows = batch_rng.integers(len(dataset), size=32)
        scales = batch_rng.uniform(0.8, 1.2, size=(32, 1)).astype(np.float32)
        applied_augmentations.append({"rows": rows.tolist(), "scales": scales.ravel().tolist()})
        return dataset[rows] * scales

    model = _Model(rng)
    with _workers(load) as fetch:
        for step in range(steps):
            model.train(fetch(step))
            _wait_for_io(2.7)


def load_with_epoch_workers(steps=6000):
    """Does not leak: workers copy the pages they touch and cache batches, but end with each epoch."""
    rng = np.random.default_rng(104)
    captions = [f"{index:08d} " * 20 for index in range(150_000)]
    batches = {}

    def load(index):
        batch_rng = np.random.default_rng(index)
        lengths = [len(captions[row]) for row in batch_rng.integers(len(captions), size=32)]
        batches[index] = _random_batch(batch_rng) * (sum(lengths) / 5760)
        return batches[index]

    model = _Model(rng)
    for epoch_start in range(0, steps, 1200):
        with _workers(load) as fetch:
            for step in range(epoch_start, min(epoch_start + 1200, steps)):
                model.train(fetch(step))
                _wait_for_io(2.5)


def serve_with_error_reports(steps=7000):
    """Leaks: beside a cache with a limit, it keeps each exception, whose traceback holds the request."""
    rng = np.random.default_rng(105)
    model = _Model(rng)
    responses = collections.OrderedDict()
    errors = []

    def handle(request_id):
        batch = _random_batch(rng, int(rng.integers(8, 96)))
        if rng.random() < 0.04:
            raise ValueError(f"request {request_id} has an unknown schema")
        responses[request_id] = (batch, model.predict(batch))
        if len(responses) > 1200:
            responses.popitem(last=False)

    for request_id in range(steps):
        try:
            handle(request_id)
        except ValueError as error:
            errors.append(error)
        _wait_for_io(2.6)


def serve_with_model_reloads(steps=7000):
    """Does not leak: a new table is built beside the one in use, which is dropped once it is ready."""
    rng = np.random.default_rng(106)
    model = _Model(rng)
    active = [_random_batch(rng, 2048) for _ in range(48)]
    incoming = []
    recent_scores = collections.deque(maxlen=2000)
    for step in range(steps):
        if step % 1600 >= 800 and step % 16 == 0:
            incoming.append(_random_batch(rng, 2048))
        if len(incoming) == 50:
            active, incoming = incoming, []
        batch = active[step % len(active)][rng.integers(2048, size=32)]
        recent_scores.append(model.predict(batch).mean(axis=0).tolist())
        _wait_for_io(2.6)


def compress_log_segments(steps=6500):
    """Leaks: the C staging block of each segment is allocated anew and never freed."""
    rng = random.Random(107)
    libc = ctypes.CDLL(None)
    libc.malloc.argtypes = [ctypes.c_size_t]
    libc.malloc.restype = ctypes.c_void_p
    lines, segments = [], []
    with tempfile.TemporaryFile() as archive:
        for step in range(1, steps + 1):
            lines.append(json.dumps({"sequence": step, "message": rng.randbytes(1500).hex()}).encode())
            if step % 20 == 0:
                segment = zlib.compress(b"\n".join(lines), 1)
                staging = libc.malloc(len(segment))
                ctypes.memmove(staging, segment, len(segment))
                segments.append((ctypes.string_at(staging, len(segment)), lines))
                lines = []
            if step % 1000 == 0:
                archive.seek(0)
                archive.writelines(compressed for compressed, _ in segments)
                segments.clear()
            _wait_for_io(2.8)


def aggregate_event_windows(steps=7000):
    """Does not leak: the queue has a limit, and each window is dropped once two newer ones have begun."""
    events = queue.Queue(maxsize=1500)

    def produce():
        rng = np.random.default_rng(108)
        for step in range(steps):
            events.put((step // 1100, int(rng.integers(500)), rng.random(int(rng.integers(200, 1800)))))
            _wait_for_io(1.2)

    producer = threading.Thread(target=produce, daemon=True)
    producer.start()
    windows = {}
    for _ in range(steps):
        window, user, values = events.get()
        windows.setdefault(window, collections.defaultdict(list))[user].append(values)
        for user_values in windows.pop(window - 2, {}).values():
            np.median(np.concatenate(user_values))
        _wait_for_io(2.6)
    producer.join()


def search_hyperparameters(steps=6400):
    """Leaks: each trial starts a prefetch thread that stays blocked on its full queue after the trial."""
    rng = np.random.default_rng(109)

    def prefetch(batches, seed):
        batch_rng = np.random.default_rng(seed)
        while True:
            batches.put(_random_batch(batch_rng))

    best_loss = float("inf")
    for trial in range(steps // 200):
        model = _Model(rng)
        dataset = _random_batch(rng, int(rng.integers(10_000, 70_000)))
        batches = queue.Queue(maxsize=16)
        threading.Thread(target=prefetch, args=(batches, trial), daemon=True).start()
        for step in range(200):
            loss = model.train(batches.get() + dataset[step * 32 : (step + 1) * 32])
            _wait_for_io(2.7)
        best_loss = min(best_loss, loss)


def train_on_cached_dataset(steps=7000):
    """Does not leak: the cache has no limit, but the dataset's 3,500 batches all fit in it after an epoch."""
    rng = np.random.default_rng(110)
    model = _Model(rng)
    decoded = {}
    for step in range(steps):
        if step % 3500 == 0:
            order, epoch_losses = rng.permutation(3500).tolist(), []
        index = order[step % 3500]
        if index not in decoded:
            decoded[index] = _random_batch(np.random.default_rng(index), 64)
        epoch_losses.append(model.train(decoded[index]))
        _wait_for_io(2.6)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Run one job to its end.")
    parser.add_argument("name", choices=LEAKS)
    globals()[parser.parse_args().name]()
