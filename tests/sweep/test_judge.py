"""What the judge of a test sees beyond a leak in every run, and what it says of a pass."""

import sys
import textwrap
from contextlib import closing
from pathlib import Path

import pytest

from leakbench.model.terms import Settings
from leakbench.stacks import own_stack
from leakbench.sweep.judge import Judge
from leakbench.sweep.judging import Bench

LIBRARY = """
import ctypes, itertools
calls, kept, ring, SETTINGS = itertools.count(1), [], [None] * 100_000, {"mode": ["fast"]}

def forget_to_release(argument):
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(argument))

def rotate(period):
    if next(calls) % period == 0:
        kept.append(bytearray(200_000))

def remember(argument):
    ring[next(calls) % len(ring)] = argument
"""


def judged(folder, tests, **settings):
    """The outcome of each test, by its name."""
    (folder / "library.py").write_text(LIBRARY)
    (folder / "tests").mkdir()
    (folder / "tests/test_it.py").write_text("import library\n" + textwrap.dedent(tests))
    python = Path(sys.executable)
    bench = Bench(arguments=("tests",), settings=Settings(python=python, cwd=folder, **settings))
    with closing(Judge(bench, own_stack(python))) as judge:
        return {test.name: judge.judge(test)[0] for test in judge.tests()}


def test_a_leak_of_references_alone_names_the_type_and_the_way_to_the_object(tmp_path):
    outcomes = judged(
        tmp_path,
        """
        import pytest
        PAYLOAD = bytes(1_000_000)
        def test_global(): library.forget_to_release(PAYLOAD)
        def test_constant(): library.forget_to_release(2.5)
        @pytest.mark.parametrize("text", ["two words"], ids=["a"])
        def test_parameter(text): library.forget_to_release(text)
        def test_of_the_library(): library.forget_to_release(library.SETTINGS["mode"])
        def test_rare():
            if next(library.calls) % 30 == 0:
                library.forget_to_release(PAYLOAD)
        """,
    )
    expected = {
        "test_global": "per run to an object of type bytes, which is reached from test_it.PAYLOAD.",
        "test_constant": "of type float, which is reached from test_constant, as a constant in its code.",
        "test_parameter[a]": "of type str, which is reached from the parameter text.",
        "test_of_the_library": "of type list, which is reached from library.SETTINGS[...].",
        "test_rare": "1 reference in 30 runs to an object of type bytes",
    }
    for name, words in expected.items():
        assert outcomes[name].status == "leak", name
        assert words in outcomes[name].reason
    assert outcomes["test_of_the_library"].culprits == ("references to library.SETTINGS[...]",)


def test_references_that_a_container_holds_or_that_stop_coming_are_no_leak(tmp_path):
    outcomes = judged(
        tmp_path,
        """
        PAYLOAD, warming_up = bytes(1000), iter(range(200))
        def test_ring(): library.remember(PAYLOAD)
        def test_at_first():
            if next(warming_up, None) is not None:
                library.forget_to_release(PAYLOAD)
        """,
    )
    assert {name: outcome.status for name, outcome in outcomes.items()} == {
        "test_ring": "clean",
        "test_at_first": "clean",
    }


@pytest.mark.stack
@pytest.mark.full
@pytest.mark.parametrize("period", [20, 90])
def test_a_leak_that_happens_once_in_tens_of_runs_is_found(tmp_path, period):
    (outcome,) = judged(tmp_path, f"def test_rotate(): library.rotate({period})", budget_s=6).values()
    assert outcome.status == "leak", outcome.reason
    assert "library.kept" in outcome.reason


def test_a_pass_says_what_it_rules_out_and_a_slow_test_rules_out_less(tmp_path):
    outcomes = judged(tmp_path, "import time\ndef test_quick(): pass\ndef test_slow(): time.sleep(0.05)")
    assert "rules out a leak that happens at least once in every 50 runs" in outcomes["test_quick"].reason
    assert 0 < outcomes["test_slow"].rarest <= 20, "At most 61 of its runs fit into a stretch of 3 s."


@pytest.mark.full
def test_a_worker_that_outlives_the_test_is_measured_too(tmp_path):
    (outcome,) = judged(
        tmp_path,
        """
        import concurrent.futures, pytest
        @pytest.fixture(scope="module")
        def pool():
            with concurrent.futures.ProcessPoolExecutor(1) as pool:
                yield pool
        def test_in_a_worker(pool): pool.submit(library.rotate, 1).result()
        """,
        budget_s=4,
    ).values()
    assert outcome.status == "leak", outcome.reason
    assert "library.kept in worker" in outcome.reason


def test_a_crash_after_a_clean_short_run_is_not_clean(tmp_path):
    (outcome,) = judged(
        tmp_path,
        """
        import os
        def test_it():
            if "LEAKBENCH_COLLECTS" not in os.environ:  # so it grows, and later crashes, only in a fork
                library.kept.append(bytes(1000))
                assert len(library.kept) < 140 or os.abort()
        """,
    ).values()
    assert outcome.status == "not judged"
    assert "SIGABRT" in outcome.reason


def test_a_worker_that_was_started_at_import_sends_the_test_to_a_process_of_its_own(tmp_path):
    (outcome,) = judged(
        tmp_path, "import subprocess\nworker = subprocess.Popen(['sleep', '600'])\ndef test_it(): pass"
    ).values()
    assert outcome.reason.startswith("flat"), "The fork, which cannot read a worker, has judged it."
