"""`leakbench.check`."""

import sys
import threading

import pytest

import leakbench
from support import run

SCRIPT = """
import leakbench
history = []
def step():
    history.append(bytes(5000))
found = leakbench.check(step, quick=True, explain={explain})
print(found.leaks, found.holder, found.own_line, len(history), round(found.bytes_per_step, -3))
print(found)
"""


@pytest.mark.parametrize(
    ("explain", "line"), [(False, "None"), pytest.param(True, "job.py:5", marks=pytest.mark.stack)]
)
def test_a_script_checks_its_own_function_and_is_left_as_it_was(tmp_path, explain, line):
    (tmp_path / "job.py").write_text(SCRIPT.format(explain=explain))

    process = run(sys.executable, "job.py", cwd=tmp_path)

    assert process.stdout.splitlines()[:1] == [f"True __main__.history {line} 0 5000.0"], process.stderr
    assert "step: leak (python-objects)\n  rate " in process.stdout


def test_a_closure_is_copied_with_what_it_keeps():
    rows = []

    leaking, clean = (
        leakbench.check(step, quick=True) for step in (lambda: rows.append([0] * 99), lambda: len(rows))
    )

    assert (leaking.verdict, leaking.holder, clean.verdict, clean.holder) == ("leak", "rows", "flat", None)


def test_a_function_that_fails_or_cannot_be_copied_raises():
    lock = threading.Lock()
    for function, words in (
        (lambda: 1 / 0, "ZeroDivisionError"),
        (lambda: lock, "cannot be copied"),
        (3, "needs a"),
    ):
        with pytest.raises(leakbench.LeakbenchError, match=words):
            leakbench.check(function, quick=True)


def test_an_inconclusive_answer_cannot_pass_for_no_leak():
    found = leakbench.Checked(
        "inconclusive", None, 0, None, None, None, ("too-few-steps",), "step: inconclusive"
    )

    with pytest.raises(leakbench.LeakbenchError, match="inconclusive"):
        assert not found.leaks
