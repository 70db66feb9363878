"""A case's evidence is confirmed in the run that measures. Only a second run can contradict it."""

import pytest
from msgspec import structs

from leakbench.catalog import Evidence, Expectation, function_target
from leakbench.explaining import run_explained
from leakbench.model.terms import Settings, Verdict

pytestmark = pytest.mark.stack
STEPS = 512
SOURCE = """
import ctypes, itertools, os, pathlib, sys
log = pathlib.Path(__file__).with_name("log")
def note(word):
    with log.open("a") as file:
        print(word, file=file)
def lose():
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(bytearray(4000)))
def steps():
    note("started")
    try:
        for _ in itertools.islice(itertools.count(), {length}):
            lose()
            {also}
            yield
    finally:
        note("ended")
"""


def run(tmp_path, evidence, length=None, also="pass"):
    (tmp_path / "work.py").write_text(SOURCE.format(length=length, also=also))
    expectation = Expectation(verdicts=(Verdict.LEAK,), evidence=evidence)
    target = structs.replace(function_target(f"{tmp_path}/work.py:steps"), expectation=expectation)
    result = run_explained(target, Settings(steps=STEPS))
    assert (result.verdict, result.steps, result.reason) == ("leak", STEPS, None)
    return result, (tmp_path / "log").read_text().split()


def test_lost_memory_is_proved_without_a_second_run(tmp_path):
    result, log = run(tmp_path, Evidence(lost=True, function="lose"))
    assert log == ["started", "ended"]
    assert (result.judgement.evidence, result.compared_evidence) == ("lost", (Evidence(), Evidence()))
    traced = sum(site.bytes_per_step for site in result.attribution.sites)
    assert traced == pytest.approx(result.bytes_per_step, rel=0.05)


def test_a_workload_that_ends_while_it_is_traced_keeps_its_verdict(tmp_path):
    result, log = run(tmp_path, Evidence(function="lose"), length=STEPS + 3)
    assert log.count("started") > 1
    assert result.exit_code_as_a_case == 0


def test_a_workload_that_forks_in_each_step_is_traced_in_place_too(tmp_path):
    result, log = run(tmp_path, Evidence(function="lose"), also="os.waitpid(os.fork() or os._exit(0), 0)")
    assert log == ["started", "ended"]
    assert result.compared_evidence == (Evidence(), Evidence())


@pytest.mark.full
def test_a_crash_under_tracing_is_no_failure_of_the_measurement(tmp_path):
    result, log = run(tmp_path, Evidence(function="lose"), also="'memray' in sys.modules and os._exit(1)")
    assert log[:3] == ["started", "started", "ended"]
    assert not result.unexpected


@pytest.mark.full
def test_wrong_evidence_is_contradicted_only_after_running_again(tmp_path):
    result, log = run(tmp_path, Evidence(function="innocent"))
    assert log.count("started") == 3
    assert result.unexpected
