"""leakbench beside the pytest plugins that people have, on pytest 7.4 and on the newest."""

import json
import os
import sys
from pathlib import Path

import pytest

from leakbench.catalog import StackSpec
from leakbench.measure.containment import INSIDE
from leakbench.stacks import ensure_stack
from leakbench.wording import silent
from support import FROZEN, leakbench, run

pytestmark = pytest.mark.stack

# The newest Hypothesis and pytest-xdist are this interpreter's own.
RELEASES = {
    "newest": ("pytest", "pytest-asyncio", "pytest-cov", "pytest-rerunfailures", "syrupy"),
    "pytest 7.4": (
        "hypothesis",
        "pytest==7.4.4",
        "pytest-asyncio==0.21.2",
        "pytest-cov==4.1.0",
        "pytest-rerunfailures==12.0",
        "pytest-xdist",
        "syrupy==4.6.1",
    ),
}

CLEAN_TESTS = """
import asyncio, logging, threading, unittest, warnings
import pytest, pytest_asyncio
from hypothesis import given, settings, strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule
from syrupy.extensions.single_file import SingleFileSnapshotExtension

@pytest.fixture(scope="session")
def catalogue(): return ["tea"]

@pytest_asyncio.fixture
async def queue(catalogue):
    yield asyncio.Queue()

def test_plain(): pass

def test_tmp_path(tmp_path, tmpdir): (tmp_path / "file").write_text("text")

def test_records(record_property, caplog, capsys, recwarn, request, cache):
    record_property("name", "value")
    logging.error("a log")
    warnings.warn("a warning")
    print("output")
    request.applymarker(pytest.mark.filterwarnings("ignore"))
    cache.set("shop/last", "tea")

def test_thread():
    thread = threading.Thread(target=lambda: None)
    thread.start()
    thread.join()

def test_snapshot(snapshot):
    assert {"tea": 3} == snapshot
    assert b"milk" == snapshot(extension_class=SingleFileSnapshotExtension)

@pytest.mark.asyncio
async def test_asyncio(queue, unused_tcp_port_factory): await queue.put(unused_tcp_port_factory())

@pytest.mark.timeout(300, method="thread")
@pytest.mark.flaky(reruns=2)
@pytest.mark.no_cover
def test_marks(request): assert request.node.execution_count == 1

@given(st.lists(st.integers()), st.data())
def test_given(numbers, data): data.draw(st.builds(lambda: numbers))

class TestGiven:
    @pytest.mark.parametrize("base", [1])
    @settings(max_examples=20)
    @given(number=st.integers())
    def test_method(self, base, number): pass

@pytest.mark.asyncio
@given(st.integers())
async def test_given_asyncio(number): await asyncio.sleep(0)

class Machine(RuleBasedStateMachine):
    @rule(number=st.integers())
    def add(self, number): pass

TestMachine = Machine.TestCase
TestMachine.settings = settings(stateful_step_count=3, max_examples=10)
"""

# Repeats each test in this process, and prints the objects whose reference counts rose.
COUNT_REFERENCES = """
import gc, json, sys
from array import array
sys.path.insert(0, sys.argv[1])
from leakbench_agent.suites import running

RUNS = 10

def counts(objects):
    gc.collect()
    sys._clear_type_cache()
    return array("q", map(sys.getrefcount, objects))

def work(suite):
    tracked = gc.get_objects()
    objects = list({id(each): each for each in tracked + gc.get_referents(*tracked)}.values())
    gc.freeze()
    risen = {}
    for file, name in suite.items:
        steps = suite.steps(file, name)
        for _ in range(3): next(steps)
        before = counts(objects)
        for _ in range(RUNS): next(steps)
        after = counts(objects)
        risen[name] = [repr(each)[:80] for each, old, new in zip(objects, before, after) if new - old >= RUNS]
    with open("counted.json", "w") as out:
        json.dump({"risen": risen, "plugins": suite.plugins}, out)

running.run(sys.argv[2:], [], work)
"""


class Project:
    """A folder of tests, run by this interpreter with a stack's pytest and plugins ahead of its own."""

    def __init__(self, folder, search_path):
        self.folder = folder
        self.env = {"PYTHONPATH": search_path}

    def write(self, name, text):
        (self.folder / name).write_text(text)

    def read(self, name):
        return (self.folder / name).read_text()

    def python(self, *arguments):
        return run(sys.executable, *arguments, cwd=self.folder, env=self.env)

    def pytest(self, *arguments):
        return self.python("-m", "pytest", "-rA", "--strict-markers", *arguments)

    def files(self):
        paths = [
            path for path in self.folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts
        ]
        return {str(path.relative_to(self.folder)): path.read_bytes() for path in paths}


@pytest.fixture(scope="module", params=["newest", pytest.param("pytest 7.4", marks=pytest.mark.full)])
def search_path(request):
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    spec = StackSpec(python=python, frozen=FROZEN, pypi=("pytest-timeout", *RELEASES[request.param]))
    stack = ensure_stack(spec, silent)
    folders = json.loads(
        run(stack.python, "-I", "-c", "import json, sys; print(json.dumps(sys.path))").stdout
    )
    return os.pathsep.join(folder for folder in folders if Path(folder).name == "site-packages")


@pytest.fixture
def project(tmp_path, search_path):
    return Project(tmp_path, search_path)


def test_repeats_leave_no_reference_and_no_file(project):
    project.write("test_clean.py", CLEAN_TESTS)
    project.write("pytest.ini", "[pytest]\naddopts = --cov=. --junitxml=junit.xml\nlog_file = pytest.log\n")
    for name in ("pytest.log", ".coverage", "debug.log"):
        project.write(name, "from the user's own run")
    (project.folder / ".pytest_cache/v").mkdir(parents=True)
    project.write(".pytest_cache/v/kept", "1")
    before = project.files()

    process = project.python(
        "-c", COUNT_REFERENCES, INSIDE, "--snapshot-update", "--cache-clear", "--debug=debug.log"
    )

    assert process.returncode == 0, process.stdout + process.stderr
    after = project.files()
    counted = json.loads(after.pop("counted.json"))
    assert after == before, "the repeats changed a file"
    assert len(counted["risen"]) == 11, "not every test was repeated"
    assert {name: objects for name, objects in counted["risen"].items() if objects} == {}
    assert {"_pytest", "hypothesis", "pytest_timeout", "syrupy", "xdist"} <= set(counted["plugins"])
    assert "numpy" not in counted["plugins"], "a library was taken for a plugin"


@pytest.mark.full
def test_a_rerun_does_not_hide_a_leak_and_the_check_is_not_timed(project):
    project.write(
        "test_rerun.py",
        "import os, pytest\n"
        "KEPT, RUNS = [], [0]\n"
        "@pytest.mark.no_leak\n"
        "def test_leaks(): KEPT.append(os.urandom(2000))\n"
        "@pytest.mark.no_leak\n"
        "@pytest.mark.flaky(reruns=2)\n"
        "def test_passes_every_third_time():\n"
        "    RUNS[0] += 1\n"
        "    if RUNS[0] % 3: raise ValueError\n",
    )
    # It stands in for the timer, and notes whether the test had been repeated by the time that it was set.
    project.write(
        "conftest.py",
        "import os, pathlib\n"
        "def pytest_runtest_call(item):\n"
        "    if 'LEAKBENCH_REPEATS' in os.environ: open(item.name, 'w').close()\n"
        "def pytest_timeout_set_timer(item):\n"
        "    with open('timers', 'a') as log: print(os.path.exists(item.name), file=log)\n"
        "    return True\n",
    )

    output = project.pytest("--reruns", "1", "--timeout", "300").stdout

    assert "FAILED test_rerun.py::test_leaks" in output, output
    assert "1 failed, 1 passed, 3 rerun" in output, output
    assert "leakbench: 1 clean, 0 not judged, 1 leaking" in output, output
    assert project.read("timers").split() == ["True", "True"], "a timer ran during a check, or in a repeat"


@pytest.mark.parametrize("dist", ["load", pytest.param("loadfile", marks=pytest.mark.full)])
def test_workers_keep_their_ids_their_fixtures_and_their_coverage(project, dist):
    project.write(
        "shop.py", "def price(number):\n    return number\ndef only_in_repeats():\n    return 'not covered'\n"
    )
    project.write(
        "test_workers.py",
        "import fcntl, os, pytest, shop\n"
        "@pytest.fixture(scope='session')\n"
        "def database(worker_id):\n"
        "    with open(f'{worker_id}.lock', 'w') as file:\n"
        "        yield fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)\n"
        "@pytest.mark.no_leak\n"
        "@pytest.mark.parametrize('number', range(3))\n"
        "def test_price(number, database, worker_id, testrun_uid):\n"
        "    shop.price(number)\n"
        "    if 'LEAKBENCH_REPEATS' in os.environ: shop.only_in_repeats()\n"
        "    with open(f'seen-{number}', 'a') as log: print(worker_id, testrun_uid, file=log)\n",
    )

    output = project.pytest("-n", "2", "--dist", dist, "--cov=shop", "--cov-report=json").stdout

    assert "leakbench: 3 clean, 0 not judged" in output, output
    for number in range(3):
        seen = project.read(f"seen-{number}").splitlines()
        assert len(seen) > 1, "the test was not repeated"
        assert len(set(seen)) == 1, "the repeats saw other ids than the worker"
    assert json.loads(project.read("coverage.json"))["files"]["shop.py"]["missing_lines"] == [4]


@pytest.mark.full
def test_every_clean_test_is_judged_clean_and_pytest_itself_writes_the_snapshots(project):
    project.write("test_clean.py", CLEAN_TESTS)

    process = project.pytest("--leakbench", "--snapshot-update", "--cov=.", "--junitxml=junit.xml")

    assert process.returncode == 0, process.stdout
    assert "leakbench: 11 clean, 0 not judged" in process.stdout, process.stdout
    assert "2 snapshots generated" in process.stdout, f"the repeats wrote them first: {process.stdout}"
    assert 'name="leakbench"' not in project.read("junit.xml")


@pytest.mark.full
def test_a_sweep_finds_a_leak_that_only_some_examples_reach_and_blames_no_plugin(project):
    project.write("test_clean.py", CLEAN_TESTS)
    project.write(
        "shop.py", "import ctypes\ndef price(number):\n    if number < 0: ctypes.CDLL(None).malloc(3000)\n"
    )
    project.write(
        "test_leak.py",
        "import shop\n"
        "from hypothesis import given, strategies as st\n"
        "@given(st.integers())\n"
        "def test_price(number): shop.price(number)\n",
    )
    arguments = ["--out", "out", "--budget", "10", "--", "--cov=.", "--snapshot-update", "-n", "2"]

    process = leakbench("sweep", *arguments, cwd=project.folder, env=project.env, afresh=True)

    tests = json.loads(project.read("out/sweep.json"))["tests"]
    not_clean = {test["id"]: test["status"] for test in tests if test["status"] != "clean"}
    assert not_clean == {"test_leak.py::test_price": "leak"}, process.stdout + process.stderr
    written = {path.name for path in project.folder.iterdir()}
    assert not written & {".coverage", ".hypothesis", ".pytest_cache", "__snapshots__"}
