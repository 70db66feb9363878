"""The generated script, run as a maintainer runs it."""

import ast
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from leakbench.catalog import Target
from leakbench.repro.excerpt import excerpt
from leakbench.repro.gauges import READERS, Gauge
from leakbench.repro.script import script_text
from leakbench.verdict.signals import SIGNALS

WORKLOAD = """
import ctypes, mmap, multiprocessing, os, subprocess, threading

kept = []

def heap(): ctypes.CDLL(None).malloc(4000)
def objects(): kept.extend(object() for _ in range(10))
def touched(): kept.append(b"x" * 200_000)
def private(): kept.append(mmap.mmap(-1, 2**20, flags=mmap.MAP_PRIVATE))
def shared(): kept.append(mmap.mmap(-1, 2**20))
def memfd(): os.ftruncate(os.memfd_create("x"), 2**20)
def thread(): threading.Thread(target=threading.Event().wait).start()
def descriptor(): os.open("/dev/null", os.O_RDONLY)
def child(): kept.append(subprocess.Popen(["sleep", "100"]))
def clean(): bytes(200_000)

def arrow():
    import pyarrow
    kept.append(pyarrow.allocate_buffer(4096))

def serve(pipe, step):
    while pipe.recv():
        pipe.send(step())

def in_worker(method, step):
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.get_context(method).Process(target=serve, args=(theirs, step), daemon=True).start()
    while True:
        ours.send(True)
        yield ours.recv()

def forked(): yield from in_worker("fork", heap)
def spawned(): yield from in_worker("spawn", heap)
def forkserver(): yield from in_worker("forkserver", heap)
def thread_in_worker(): yield from in_worker("fork", thread)
"""
BY_NAME = {reader.function: reader for readers in READERS.values() for reader in readers}


def script(source, functions, reader="read_heap", limit=1000, in_workers=False, in_jumps=False, **target):
    loops = [Target(case="c", variant=name, file=None, function=name, **target) for name in functions]
    gauge = Gauge(
        reader=BY_NAME[reader],
        in_main=not in_workers,
        in_workers=in_workers,
        stretch_steps=5,
        in_jumps=in_jumps,
        limit_per_step=limit,
    )
    return script_text("# header", excerpt(source, functions), loops, gauge)


def run(folder, text, **env):
    folder.mkdir(exist_ok=True)
    (folder / "my repro.py").write_text(text.replace("sleep(0.6)", "sleep(0)"))  # no step here lags
    command = [sys.executable, "my repro.py"]
    return subprocess.run(
        command, cwd=folder, env=os.environ | env, capture_output=True, text=True, timeout=120
    )


def growth(process):
    return [float(text.replace(",", "")) for text in re.findall(r"(?m)^\w+: (-?[\d,.]+) ", process.stdout)]


@pytest.mark.parametrize(
    ("function", "reader", "rate", "in_workers"),
    [
        ("heap", "read_heap", 4000, False),
        ("objects", "python_objects", 10, False),
        ("arrow", "read_arrow", 4096, False),
        ("touched", "trimmed_bytes", 200_000, False),
        ("touched", "anonymous_bytes", 200_000, False),
        ("private", "mapped_bytes", 2**20, False),
        ("shared", "shared_bytes", 2**20, False),
        ("shared", "file_mappings", 1, False),
        ("memfd", "open_file_bytes", 2**20, False),
        ("thread", "threads", 1, False),
        ("descriptor", "descriptors", 1, False),
        ("child", "processes", 1, False),
        ("forked", "read_heap", 4000, True),
        ("spawned", "read_heap", 4000, True),
        ("forkserver", "read_heap", 4000, True),
        ("thread_in_worker", "threads", 1, True),
    ],
)
def test_each_reader_sees_its_leak_and_passes_a_fix(tmp_path, function, reader, rate, in_workers):
    fixed = re.sub(r"(?m)^def (heap|thread)\(\):.*", r"def \1(): pass", WORKLOAD)
    after = "clean" if not in_workers and function != "arrow" else function
    fixed = fixed.replace("kept.append(pyarrow", "(pyarrow")
    texts = [
        script(source, [name], reader, rate / 4, in_workers)
        for source, name in ((WORKLOAD, function), (fixed, after))
    ]

    with ThreadPoolExecutor() as pool:
        leaking, mended = pool.map(run, [tmp_path / "leaking", tmp_path / "fixed"], texts)

    assert (leaking.returncode, mended.returncode) == (1, 0), leaking.stderr + mended.stderr
    assert growth(leaking) == [pytest.approx(rate, rel=0.2)]


@pytest.mark.parametrize(
    ("is_due", "status"),
    [("step.bit_count() == 1", 1), ("step % 15 == 0", 1), ("step == 32", 0)],
    ids=["at each doubling", "now and then", "only once"],
)
def test_growth_in_jumps_is_shown_if_the_jumps_go_on(tmp_path, is_due, status):
    source = f"""
import ctypes, itertools

def jumps():
    for step in itertools.count(1):
        if {is_due}:
            ctypes.CDLL(None).malloc(4000 * step)
        yield
"""
    process = run(tmp_path, script(source, ["jumps"], in_jumps=True))
    assert process.returncode == status, process.stdout + process.stderr


def test_every_signal_has_a_reader_that_makes_a_script():
    assert set(READERS) == {signal.name for signal in SIGNALS}
    for reader in BY_NAME:
        text = script(WORKLOAD, ["clean"], reader)
        ast.parse(text, feature_version=(3, 7))
        assert f"def {reader}(" in text
        assert "import leakbench" not in text


@pytest.mark.parametrize(
    "source",
    [
        "import no_such_module\ndef step(): pass\nno_such_module",
        "import os\nos.abort()\ndef step(): pass",
        "import ctypes\ndef step(): ctypes.string_at(1)",
        "def step(): raise ValueError",
        "import os\ndef step(): os._exit(0)",
        "import sys\ndef step(): sys.exit(1)",
        "def step(): yield",
    ],
    ids=["import", "crash at import", "crash", "exception", "exit 0", "exit 1", "ends early"],
)
def test_what_cannot_be_measured_is_125(tmp_path, source):
    process = run(tmp_path, script(source, ["step"]))

    assert (process.returncode, process.stdout) == (125, "step: could not measure\n")


def test_a_broken_control_does_not_change_the_answer(tmp_path):
    process = run(tmp_path, script(WORKLOAD + "def control(): import missing", ["heap", "control"]))

    assert process.returncode == 1
    assert "control: could not measure" in process.stdout


def test_the_workload_keeps_its_names_its_variables_and_its_device(tmp_path):
    (tmp_path / "build").mkdir()
    (tmp_path / "build/own_build.py").write_text("VALUE = 3")
    source = (
        "from __future__ import annotations\nimport os, own_build\nfrom time import time\n"
        "gc = read_heap = MallocInfo = own_build.VALUE\n"
        "def measure(device: Undefined = 'cuda'):\n"
        "    assert time() and gc == read_heap == MallocInfo == 3 and not os.listdir()\n"
        "    assert (device, os.environ['MODE']) == ('cpu', 'a \"b\"')\n"
    )

    process = run(tmp_path, script(source, ["measure"], env={"MODE": 'a "b"'}), PYTHONPATH="build")

    assert process.returncode == 0, process.stderr


def test_a_clean_loop_passes_where_pytorch_never_lowers_its_count_of_pinned_memory(tmp_path):
    """The stand-in gives the figures that PyTorch 2.10 does. No GPU is involved."""
    source = (
        "import sys, types\nfigures = {'active_bytes.current': 0, 'allocated_bytes.current': 4096}\n"
        "sys.modules['torch.cuda'] = types.SimpleNamespace(\n"
        "    is_initialized=lambda: True, host_memory_stats=lambda: figures\n)\n"
        "def step(): figures['active_bytes.current'] += 4096\n"
    )
    assert run(tmp_path, script(source, ["step"], "read_pinned")).returncode == 0
