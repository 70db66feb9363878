"""Which targets are measured side by side, and which alone."""

import sys
import threading
from pathlib import Path

import pytest
from msgspec import structs

from fixtures.asv_history import FLAT
from leakbench import batch
from leakbench.catalog import StackSpec, Target
from leakbench.catalog.find import BUILT_IN
from leakbench.measure.failures import Hung
from leakbench.model.series import Ending
from leakbench.model.terms import Device, Settings
from leakbench.stacks import StackError
from support import measured

PATIENCE_S = 60  # only so that a failure does not hang


def target(name, **changes):
    fields = {"file": BUILT_IN / "case" / "workload.py", "steps": 100, "stack": StackSpec(python=name)}
    return Target(case="case", variant=name, function=name, **fields | changes)


class Bench:
    """Stands in for building and measuring. Its hooks run inside each, by the target's name."""

    def __init__(self):
        self.building, self.measuring = {}, {}
        self.built, self.runs = [], []

    def stack_for(self, target, settings, progress):
        self.built.append(target.variant)
        self.building.get(target.variant, lambda: None)()

    def run_explained(self, target, settings, progress, before_tracing):
        self.runs.append((target.variant, threading.current_thread() is threading.main_thread(), settings))
        progress("step 1")
        return self.measuring.pop(target.variant, lambda: None)() or FLAT

    def run(self, targets, jobs=None, **settings):
        def tell(*_):
            assert threading.current_thread() is threading.main_thread()

        return dict(batch.Batch(targets, Settings(**settings), jobs).run(tell, tell))

    @property
    def alone(self):
        return [name for name, is_alone, _ in self.runs if is_alone]


@pytest.fixture
def bench(monkeypatch):
    bench = Bench()
    monkeypatch.setattr(batch, "stack_for", bench.stack_for)
    monkeypatch.setattr(batch, "run_explained", bench.run_explained)
    monkeypatch.setattr(batch, "default_jobs", lambda: 2)
    monkeypatch.setattr(batch, "default_max_memory_bytes", lambda: 1000)
    return bench


def meeting():
    barrier = threading.Barrier(2, timeout=PATIENCE_S)
    return lambda: barrier.wait() and None


def test_two_jobs_run_at_once_and_divide_the_memory(bench):
    bench.measuring = dict.fromkeys("ab", meeting())
    assert sorted(bench.run([target("a"), target("b"), target("c")])) == [0, 1, 2]
    assert {settings.max_memory_bytes for _, _, settings in bench.runs} == {500}


def test_the_next_stack_is_built_during_a_measurement_even_with_one_job(bench):
    bench.measuring["a"] = bench.building["b"] = meeting()
    assert len(bench.run([target("a"), target("b")], jobs=1)) == 2


@pytest.mark.parametrize(
    "apart", [{"steps": None}, {"device": Device.CUDA}, {"file": Path("/mine/workload.py")}], ids=str
)
def test_a_timed_run_a_card_and_a_users_case_are_not_shared(bench, apart):
    bench.run([target("x", **apart), target("a"), target("b")])
    assert bench.alone == ["x"]
    assert bench.runs[-1][0] == "x"


@pytest.mark.parametrize("settings", [{"quick": True}, {"budget_s": 5}, {"cwd": Path()}], ids=str)
def test_nothing_is_shared_under_an_option_that_a_neighbour_would_disturb(bench, settings):
    bench.run([target("a"), target("b")], jobs=2, **settings)
    assert bench.alone == ["a", "b"]


def test_a_run_that_met_a_hard_stop_beside_another_is_repeated_alone(bench):
    stopped = structs.replace(FLAT, series=structs.replace(FLAT.series, ending=Ending.MAX_MEMORY))
    bench.measuring["a"] = lambda: stopped
    assert bench.run([target("a"), target("b")]) == {0: FLAT, 1: FLAT}
    assert bench.runs[-1] == ("a", True, Settings())


def test_a_run_that_hung_beside_another_is_repeated_alone(bench):
    unended = structs.replace(FLAT, series=structs.replace(FLAT.series, ending=None))
    hung = unended.failed_with(Hung("It hung."))
    bench.measuring["a"] = lambda: hung
    assert bench.run([target("a"), target("b")]) == {0: FLAT, 1: FLAT}
    assert bench.runs[-1] == ("a", True, Settings())


def test_a_stack_that_cannot_be_built_is_tried_once_and_stops_no_other(bench):
    def fail():
        raise StackError("Cannot build it.")

    bench.building["a"] = fail
    results = bench.run([target("a"), target("a"), target("b")])
    assert [results[place].reason for place in range(3)] == ["Cannot build it.", "Cannot build it.", None]
    assert bench.built == ["a", "b"]


def test_an_unforeseen_exception_in_a_job_reaches_the_caller(bench):
    bench.measuring["b"] = lambda: 1 / 0
    with pytest.raises(ZeroDivisionError):
        bench.run([target("a"), target("b")])


def test_real_jobs_keep_their_verdicts_apart_and_their_order_in_the_file(workshop):
    case, done = workshop.folder / "mine", str(workshop.folder / "done")
    case.mkdir()
    (case / "case.toml").write_text(
        'library = "pytest"\nsteps = 500\nreleases."1" = {}\n[variants]\nleaks = {}\nclean = {}\n'
    )
    (case / "workload.py").write_text(
        "import os, time\nkept = []\n"
        f"def leaks():\n    while not os.path.exists({done!r}): time.sleep(0.01)\n"
        "    kept.append(bytes(9000))\n"
        "def clean():\n    try:\n        while True: yield\n"
        f"    finally:\n        open({done!r}, 'w').close()\n"
    )
    arguments = "run", "mine", "--python", sys.executable, "--jobs", 2, "--timeout", PATIENCE_S
    _, results = measured(workshop.folder, *arguments, env=workshop.env | {"LEAKBENCH_CASES": str(case)})
    assert [(result["variant"], result["verdict"]) for result in results] == [
        ("leaks", "leak"),
        ("clean", "flat"),
    ]
    assert workshop.left_behind() == []
