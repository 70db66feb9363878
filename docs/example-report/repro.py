# /// script
# requires-python = "==3.11.*"
# dependencies = ["lmdb==3.0.0", "numpy==2.4.6", "torch==2.13.0"]
# tool.uv.exclude-newer = "2026-12-02T00:00:00Z"
# ///
"""Exits 1 if the first loop leaks, 0 if not, and 125 if it could not measure, as `git bisect run` expects.
Each `yield` ends one step. To debug a loop in place, set REPRO_LOOP to its name.
Written by leakbench report."""

import contextlib, os, signal, subprocess, sys, tempfile

def run_alone(env):
    """Runs one loop in a fresh process and an empty folder, so a crash is not taken for a result."""
    script = os.path.abspath(__file__)
    path = ":".join([os.path.dirname(script), os.getenv("PYTHONPATH", ""), *sys.path])
    env = {**os.environ, **env, "PYTHONPATH": path}
    with tempfile.TemporaryDirectory() as folder:
        child = subprocess.Popen([sys.executable, script], cwd=folder, env=env, start_new_session=True)
        try:
            return {100: 0, 101: 1}[child.wait(timeout=900)]
        except (KeyError, subprocess.TimeoutExpired):
            print(env["REPRO_LOOP"] + ": could not measure", flush=True)
            return 125
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGTERM)

if __name__ == "__main__" and "REPRO_LOOP" not in os.environ:
    status = run_alone({"REPRO_LOOP": "reported", "CUDA_VISIBLE_DEVICES": ""})
    run_alone({"REPRO_LOOP": "open_in_worker", "CUDA_VISIBLE_DEVICES": ""})  # the control
    sys.exit(status)

# ---- The workload ----
# An LMDB dataset behind a torch DataLoader, with one read transaction per item.

import lmdb
import numpy as np
from torch.utils.data import DataLoader, Dataset, RandomSampler

PATH = "images.lmdb"

def key_of(index):
    return b"train/images/%012d.png" % index

def write_database(count=32_768, item_bytes=3 * 32 * 32):
    items = ((key_of(index), bytes([index % 256]) * item_bytes) for index in range(count))
    with lmdb.open(PATH, map_size=2**30, sync=False) as env, env.begin(write=True) as txn:
        txn.cursor().putmulti(items, append=True)
    return count

def open_database():
    return lmdb.open(PATH, readonly=True, lock=False, readahead=False)

class Images(Dataset):
    """Forked workers inherit `env`. Without one, each worker opens its own at its first item."""

    def __init__(self, count, env=None, key_at=key_of):
        self.count, self.env, self.key_at = count, env, key_at

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        if self.env is None:
            self.env = open_database()
        # Each transaction is kept until the next begins. After a fork, lmdb 1.7 and 1.8 write to
        # the previous one even if it was freed, which now and then corrupts a worker.
        with self.env.begin(write=False) as self.txn:
            return np.frombuffer(self.txn.get(self.key_at(index)), np.uint8).copy()

def train(dataset, device, workers=2):
    # One long epoch, as with a real dataset: workers that restart give everything back.
    sampler = RandomSampler(dataset, replacement=True, num_samples=10**9)
    context = "fork" if workers else None
    for images in DataLoader(
        dataset, 32, sampler=sampler, num_workers=workers, multiprocessing_context=context
    ):
        images.to(device)
        yield

def reported(device="cpu"):
    yield from train(Images(write_database(), open_database()), device)

def open_in_worker(device="cpu"):
    yield from train(Images(write_database()), device)

# ---- The measurement ----
def _measure(loops, steps=340, limit=2000):
    """Warms up for 3 * `steps` steps, then takes the median growth of three stretches of `steps`."""
    import _thread, ctypes, gc, glob, inspect, os, pathlib, socket, sys, time

    libc = ctypes.PyDLL(None)  # it keeps the GIL, so no other Python thread allocates during a reading

    class MallocInfo(ctypes.Structure):
        _fields_ = (("counters", ctypes.c_size_t * 10),)

    def read_heap():
        """What malloc has handed out and not got back: uordblks + hblkhd. It needs glibc 2.33."""
        libc.mallinfo2.restype = MallocInfo
        counters = libc.mallinfo2().counters
        return {"heap": counters[7] + counters[4], "heap_mapped": counters[4], "heap_free": counters[8]}
    def steps_of(call):
        """One call is a step, unless it returns a generator."""
        first = call()
        if inspect.isgenerator(first):
            yield from first
            return
        del first
        while True:
            yield
            call()
    def workers(pid):
        lists = [pathlib.Path(path).read_text() for path in glob.glob(f"/proc/{pid}/task/*/children")]
        return [one for child in map(int, " ".join(lists).split()) for one in (child, *workers(child))]

    def answer(read):
        """Runs in a thread of each worker, because only a process itself can read this counter."""
        server = socket.socket(socket.AF_UNIX)
        server.bind(f"\0repro-{os.getpid()}")
        server.listen()
        while True:
            with server.accept()[0] as caller:
                gc.collect()
                caller.sendall(b"%d" % read())

    def ask(pid):
        with socket.socket(socket.AF_UNIX) as worker:
            return 0 if worker.connect_ex(f"\0repro-{pid}") else int(worker.recv(32))

    os.register_at_fork(after_in_child=lambda: _thread.start_new_thread(answer, (lambda: read_heap()["heap"],)))
    if __name__ == "__mp_main__":  # a spawned worker
        return _thread.start_new_thread(answer, (lambda: read_heap()["heap"],))
    name, os.environ["REPRO_LOOP"] = os.environ["REPRO_LOOP"], ""  # no child may run it again
    device = {"device": "cpu"} if "device" in inspect.signature(loops[name]).parameters else {}
    loop, readings = steps_of(lambda: loops[name](**device)), []
    for stretch in (3 * steps, steps, steps, steps):
        for _ in range(stretch):
            next(loop)
        gc.collect()
        time.sleep(0.6)  # lets workers and threads come to rest
        gc.collect()
        readings.append(sum(map(ask, workers(os.getpid()))))
    growth = sorted(b - a for a, b in zip(readings, readings[1:]))[1] / steps
    print(f"{name}: {growth:,.2f}", "B of live malloc blocks in the workers, per batch:", "LEAK" if growth > limit else "no leak", flush=True)
    loop.close()
    os._exit(101 if growth > limit else 100)  # an ordinary exit would wait for leaked threads

if __name__ in ("__main__", "__mp_main__"):
    _measure({"reported": reported, "open_in_worker": open_in_worker})
