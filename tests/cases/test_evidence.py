"""A run holds what it found against the evidence that its case states."""

import pytest
from msgspec import structs

from fixtures.asv_history import FLAT, LEAK, judged
from leakbench import explaining
from leakbench.catalog import Evidence, Expectation, function_target, read_case
from leakbench.errors import Exit, UsageError
from leakbench.model.attribution import Attribution, Frame, Handles, Site
from leakbench.model.judgement import Holder
from leakbench.model.series import Series
from leakbench.model.terms import Cause, Device, Verdict
from leakbench.results import read_results, write_results
from leakbench.text.summary import summarise

KEPT = Holder(kind="container", path="trainer.metric.preds", bytes_per_step=90, accused=True)
NATIVE, LOST = (Holder(kind=kind, bytes_per_step=90, accused=True) for kind in ("native", "lost"))
FRAMES = (Frame("mdb_txn_begin", "mdb.c", 0),)
IN_BEGIN = Evidence(lost=True, function="txn_begin")


def traced(lost, frames=FRAMES, tool="memray 1.19"):
    site = Site(process="main", bytes_per_step=90, python=(), native=frames, lost=lost)
    return Attribution(tool=tool, sites=(site,))


def result_of(evidence, holder, found=None, base=LEAK):
    expectation = Expectation((Verdict.LEAK, Verdict.FLAT), evidence=evidence)
    return structs.replace(judged(base, holders=(holder,)), expectation=expectation, attribution=found)


THREADS = Attribution(threads=(Handles(process="main", per_step=1, name="T", started=FRAMES),))
FOUND, MISSED, UNCHECKED = "as the case records", "did not find it", "could not check it"


@pytest.mark.parametrize(
    ("evidence", "holder", "found", "said"),
    [
        (Evidence(holder="metric.preds"), KEPT, None, f"held by metric.preds, {FOUND}"),
        (Evidence(cause=Cause.HEAP), NATIVE, None, FOUND),
        (Evidence(cause=Cause.THREADS), NATIVE, None, MISSED),
        (Evidence(holder="metric.target"), KEPT, None, MISSED),
        (Evidence(holder="metric.preds"), NATIVE, None, MISSED),
        (IN_BEGIN, LOST, traced(True), f"lost, made in txn_begin, {FOUND}"),
        (IN_BEGIN, NATIVE, traced(False), f"lost. The case expects this, but this run {MISSED}"),
        (IN_BEGIN, KEPT, traced(None), MISSED),
        (
            IN_BEGIN,
            LOST,
            traced(True, frames=()),
            f"made in txn_begin. The case expects this, but this run {MISSED}",
        ),
        (IN_BEGIN, NATIVE, Attribution(tool="memray"), MISSED),
        (IN_BEGIN, NATIVE, traced(None), f"lost. The case expects this, but this run {UNCHECKED}"),
        (IN_BEGIN, NATIVE, traced(None, frames=(), tool="tracemalloc"), UNCHECKED),
        (IN_BEGIN, NATIVE, Attribution(notes=("Tracing failed.",)), UNCHECKED),
        (IN_BEGIN, NATIVE, None, UNCHECKED),
        (Evidence(function="txn_begin"), NATIVE, THREADS, FOUND),
    ],
)
def test_only_evidence_that_a_run_contradicts_fails_it(tmp_path, evidence, holder, found, said):
    write_results(tmp_path / "result.json", [result_of(evidence, holder, found)])
    (result,) = read_results(tmp_path / "result.json")

    assert said in summarise(result).rows[-1].text
    assert result.exit_code_as_a_case == (Exit.FINDING if MISSED in said else Exit.OK)
    assert not result.unexpected_verdict


@pytest.mark.parametrize(("brief_frames", "passes"), [(FRAMES, ["brief"]), ((), ["brief", "full"])])
def test_only_a_full_pass_of_tracing_may_contradict_the_evidence(monkeypatch, brief_frames, passes):
    made = []

    def trace(target, settings, series, judgement, progress, stepping_s=None, exact=True):
        made.append("brief" if stepping_s else "full")
        return traced(None, brief_frames if stepping_s else FRAMES)

    measured = structs.replace(result_of(Evidence(function="txn_begin"), NATIVE), series=Series())
    monkeypatch.setattr(explaining, "run_target", lambda *arguments: measured)
    monkeypatch.setattr(explaining, "trace", trace)

    assert not explaining.run_explained(function_target(f"{__file__}:traced")).unexpected
    assert made == passes


def test_a_failed_census_does_not_contradict_a_holder():
    result = result_of(Evidence(holder="preds"), NATIVE)
    result = structs.replace(result, series=structs.replace(result.series, uncounted={"main": "it crashed"}))
    assert not result.unexpected
    assert UNCHECKED in summarise(result).rows[-1].text


def test_a_milder_verdict_that_is_also_expected_needs_no_evidence():
    assert not result_of(IN_BEGIN, NATIVE, traced(False), base=FLAT).unexpected


def case_with(folder, variant):
    (folder / "mine").mkdir()
    releases = '[releases]\n"1" = {}\n"2" = {}\n'
    text = f'library = "lmdb"\n{releases}[devices.cuda]\n[variants.reported]\n{variant}'
    (folder / "mine" / "case.toml").write_text(text)
    (folder / "mine" / "workload.py").touch()
    return read_case(folder / "mine")


def test_evidence_holds_on_the_pinned_releases_that_leak_and_on_the_cpu(tmp_path):
    case = case_with(tmp_path, 'expect = { "<2" = "bounded", ">=2" = "leak" }\nevidence.holder = "kept"')
    places = [("2", Device.CPU), ("1", Device.CPU), ("3", Device.CPU), ("2", Device.CUDA)]
    stated = [case.target("reported", *place).expectation.evidence for place in places]
    assert stated == [Evidence(holder="kept"), None, None, None]


@pytest.mark.parametrize(
    ("variant", "message"),
    [
        ('expect = "leak"\nevidence = {}', "evidence is empty"),
        ('expect = "flat"\nevidence.lost = true', 'needs an expect of "leak" or "bounded"'),
        ('expect = "leak"\nevidence.lost = "begin"', "evidence.lost must be true or false"),
        ('expect = "leak"\nevidence.holders = "kept"', "holder"),
    ],
)
def test_evidence_that_could_never_be_checked_is_refused(tmp_path, variant, message):
    with pytest.raises(UsageError, match=message):
        case_with(tmp_path, variant)
