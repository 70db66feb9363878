"""Each kind of holder is named, in real processes."""

import json
import sys

import pytest

from calibration import held
from calibration.scoring import holder_mistakes
from leakbench.catalog import StackSpec, load_case
from leakbench.measure.containment import INSIDE
from leakbench.stacks import ensure_stack
from support import FROZEN, measured, run


def named(folder, name, *options):
    truth = held.HELD[name]
    explain = [] if truth.path else ["--explain"]
    process, (result,) = measured(
        folder, "check", f"{held.__file__}:{name}", "--steps", 150, *explain, *options
    )
    assert holder_mistakes(truth, result, process.stdout) == [], f"{name}: {process.stdout}"
    # A package or a folder may have that word in its name.
    seen = {key: value for key, value in result.items() if key not in ("environment", "workload")}
    assert "secret" not in json.dumps(seen), "a key or a value of the workload's was stored"
    return result


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[] if truth.path else [pytest.mark.stack])
        for name, truth in held.HELD.items()
    ],
)
def test_the_holder_is_named(tmp_path, name):
    result = named(tmp_path, name)
    if result["verdict"] == "leak":
        assert sum(holder["bytes_per_step"] for holder in result["holders"]) == pytest.approx(
            result["bytes_per_step"], rel=0.25
        )


@pytest.mark.stack
@pytest.mark.parametrize("version", ["3.7", "3.14"])
@pytest.mark.parametrize(
    "name",
    [
        "list_in_a_callback",
        "lru_cache",
        "linked_chain",
        "closure",
        "frame_of_a_thread",
        "tracebacks",
        "lost_references",
    ],
)
def test_on_the_oldest_and_the_newest_python(tmp_path, version, name):
    named(tmp_path, name, "--python", ensure_stack(StackSpec(python=version, frozen=FROZEN)).python)


TENSORS = """
import collections, torch
net = torch.nn.Linear(64, 64)
def loss(): return net(torch.rand(32, 64)).relu().sum()
KEPT, RING = [], collections.deque(maxlen=100_000)
def views(): KEPT.append({"hidden": torch.rand(16, 50, 64)[:, 0]})
def losses(): KEPT.append(loss())
def hooks(): net.register_forward_hook(lambda *_, state=bytes(2000): None)
def ring(): RING.append((torch.rand(84), torch.rand(1)))
def total():
    so_far = 0
    while True:
        so_far = so_far + loss()
        yield
"""


@pytest.mark.stack
@pytest.mark.parametrize(
    ("name", "path", "words"),
    [
        ("views", "job.KEPT", ["dict -> Tensor[16, 64] float32, a view that keeps 200.0 KiB", ".clone()"]),
        pytest.param("losses", "job.KEPT", [".item()"], marks=pytest.mark.full),
        ("total", "so_far", ["autograd graph", ".item()"]),
        pytest.param(
            "hooks", "job.net._forward_hooks", ["torch's OrderedDict", "remove()"], marks=pytest.mark.full
        ),
        pytest.param("ring", "job.RING", ["bounded", "a limit of 100,000 entries"], marks=pytest.mark.full),
    ],
)
def test_tensors(tmp_path, name, path, words):
    python = ensure_stack(load_case("torch_loss_graph").target("reported").stack).python
    (tmp_path / "job.py").write_text(TENSORS)
    process, (result,) = measured(
        tmp_path, "check", tmp_path / f"job.py:{name}", "--python", python, "--steps", 300
    )
    assert [text for text in words if text not in process.stdout] == [], process.stdout
    assert (result["holders"][0]["path"], result["cause"]) == (
        path,
        "cache" if name == "ring" else "python-objects",
    )
    if result["verdict"] == "leak":
        assert result["holders"][0]["bytes_per_step"] == pytest.approx(result["bytes_per_step"], rel=0.2)


TRAPS = """
import gc, os, signal, weakref
def tell(*_, **__):
    open({marker!r}, "w").close()
    return 0
class Nosy(type):
    __hash__ = __eq__ = __repr__ = tell
class Watchful(list, metaclass=Nosy):
    __len__ = __iter__ = __reversed__ = __repr__ = __sizeof__ = __getitem__ = __getattr__ = __bool__ = tell
    __eq__ = __hash__ = tell
    __class__ = __dict__ = maxsize = property(tell)
class Entry(metaclass=Nosy):
    __len__ = __repr__ = __sizeof__ = __getattribute__ = __eq__ = __hash__ = __bool__ = __del__ = tell
    def __init__(self):
        object.__setattr__(self, "data", bytes(5000))
class Batch:
    pass
os.register_at_fork(before=tell, after_in_child=tell)
signal.signal(signal.SIGCHLD, tell)
def steps():
    kept = Watchful()
    try:
        while True:
            list.append(kept, Entry())
            batch = Batch()
            alive = weakref.ref(batch)
            yield
            del batch
            assert alive() is None, "something kept a reference"
    finally:
        del Entry.__del__
"""


def test_a_census_runs_no_code_of_the_workloads_and_keeps_no_reference(tmp_path):
    (tmp_path / "job.py").write_text(TRAPS.format(marker=str(tmp_path / "ran")))
    _, (result,) = measured(tmp_path, "check", tmp_path / "job.py:steps", "--steps", 150)
    assert (result["reason"], [holder["path"] for holder in result["holders"]]) == (None, ["kept"])
    assert not (tmp_path / "ran").exists()


def test_a_thread_that_never_rests_does_not_stop_a_census(tmp_path):
    (tmp_path / "job.py").write_text(
        "import threading\nKEPT = []\ndef spin():\n    while True: pass\n"
        "threading.Thread(target=spin, daemon=True).start()\ndef step(): KEPT.append(bytes(100_000))"
    )
    _, (result,) = measured(tmp_path, "check", tmp_path / "job.py:step", "--steps", 20)
    assert (result["holders"][0]["path"], result["series"].get("uncounted")) == ("job.KEPT", None)


def test_a_worker_without_an_agent_is_not_blamed_on_a_library(tmp_path):
    (tmp_path / "job.py").write_text(
        "import os, subprocess, sys\n"
        "code = 'import sys\\nkept = []\\nfor _ in sys.stdin: kept.append(_ * 9000); print()'\n"
        "child = subprocess.Popen([sys.executable, '-Iuc', code], stdin=-1, stdout=-1, bufsize=0)\n"
        "def step(): child.stdin.write(b'\\n'); child.stdout.readline()\n"
    )
    process, (result,) = measured(tmp_path, "check", tmp_path / "job.py:step")
    assert (result["verdict"], result["cause"]) == ("leak", "uncounted")
    assert "counters could not be read" in process.stdout


def test_references_to_data_that_is_kept_anyway_are_no_leak(tmp_path):
    (tmp_path / "job.py").write_text(
        "DATA, PICKED = [f'{n:0200}' for n in range(5000)], []\ndef step(): PICKED.append(DATA[len(PICKED)])"
    )
    _, (result,) = measured(tmp_path, "check", tmp_path / "job.py:step", "--steps", 4000)
    assert result["verdict"] == "flat"
    (picked,) = [
        container for container in result["series"]["containers"] if container["path"] == "job.PICKED"
    ]
    assert picked.get("entry_bytes", 0) == 0


BUSY_THREADS = """
import os, sys, threading, time
sys.path.insert(0, sys.argv[1])
from leakbench_agent.census import counting

def make_garbage():
    while True:
        for _ in range(1000):
            cycle = []
            cycle.append(cycle)
        time.sleep(0.001)

for _ in range(4):
    threading.Thread(target=make_garbage, daemon=True).start()
replies = 0
for _ in range(int(sys.argv[2])):
    file = "%d.reply" % counting.take(".", full=True)
    if os.path.exists(file):
        replies += 1
        os.remove(file)
print(replies, flush=True)
os._exit(0)
"""


def test_threads_that_wait_for_the_gil_do_not_hang_the_copy(tmp_path):
    counted = run(sys.executable, "-c", BUSY_THREADS, INSIDE, 40, cwd=tmp_path, timeout=200)
    assert counted.stdout == "40\n", counted.stderr


@pytest.mark.stack
def test_threads_that_collect_without_a_gil_are_never_stopped_for_good(tmp_path):
    python = ensure_stack(StackSpec(python="3.14", frozen=FROZEN, conda=("python-freethreading",))).python
    counted = run(python, "-c", BUSY_THREADS, INSIDE, 10, cwd=tmp_path, timeout=200)
    assert int(counted.stdout) > 0, counted.stderr
