"""issue.md from evidence that is awkward on purpose."""

from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from msgspec import structs

from leakbench.attribution import Attribution, Frame, Site
from leakbench.catalog import KnownCommit, Step, Target, load_case
from leakbench.model.judgement import Finding, Judgement, ProcessNames, Rate
from leakbench.model.series import Sample, Series
from leakbench.model.terms import Cause, Device, Verdict
from leakbench.report.blame import Blame
from leakbench.report.inputs import ReportInputs
from leakbench.report.issue import LIMIT_CHARACTERS, issue_text
from leakbench.report.scrub import Scrubber
from leakbench.repro.gauges import gauges_for
from leakbench.repro.neighbours import Neighbours
from leakbench.repro.pins import Pins
from leakbench.repro.reproduction import Reproduction, Trial
from leakbench.results import Failed, Judged, Result
from leakbench.results.environment import describe_machine
from leakbench.text.plots import picture
from leakbench.text.remedies import remedy

TARGET = Target(case="job", variant="step", file=Path("job.py"), function="step")
HOSTILE = "</details> ``` <script>$x_{$ [a](b) | @octo"


def result(verdict=Verdict.LEAK, cause=Cause.HEAP, process="main", seconds=0.001, **fields):
    rate = Rate(1000, 990, 1010)
    readings = {step: {"main": {"heap": 1000 * step, "rss": 2000 * step}} for step in range(100, 1300, 100)}
    samples = [
        Sample(step=step, time_s=0, stepping_s=0, seen=reading, live=reading)
        for step, reading in readings.items()
    ]
    finding = Finding(
        verdict=verdict, cause=cause, signal="heap", processes=ProcessNames.from_stored(process), rate=rate
    )
    judgement = Judgement(
        verdict=verdict,
        findings=(structs.replace(finding, remedy=remedy(verdict, cause, "arenas_resident")),)
        if cause
        else (),
        growth=rate,
        floor=20,
        resident_growth=None,
        thread_growth=None,
        descriptor_growth=None,
        peak_bytes=None,
        seconds_per_step=seconds,
    )
    known = {"case": "job", "variant": "step", "release": None, "device": Device.CPU, "steps": 1200}
    return Result(
        outcome=Judged(judgement),
        series=Series(samples=samples),
        environment=describe_machine(),
        **known | fields,
    )


def evidence(text="pass\n", output="step: LEAK", **fields):
    pins = Pins(requirements=(), header="", conda_file=None, create_command=None, local=())
    script = Reproduction(
        text=text, neighbours=Neighbours(), pins=pins, loops=(TARGET,), trial=Trial(1, output)
    )
    own = fields.pop("result", None) or result()
    own = structs.replace(own, attribution=fields.pop("attribution")) if "attribution" in fields else own
    return ReportInputs(target=TARGET, result=own, reproduction=script, **fields)


def test_the_rate_of_each_half_of_the_run_is_given():
    text = issue_text(evidence(), str)

    assert "1,000 B per step from 100 to 700, then 1,000 B per step from 700 to 1,200" in text


def test_everything_huge_still_fits():
    frames = (Frame("f" * 10**5, "a.py", 1, "`" * 10**5),) * 50
    sites = (Site(process="main", bytes_per_step=1, python=frames, native=frames),) * 100
    attribution = Attribution(tool="memray", steps=(1, 2), sites=sites, notes=("*" * 10**5,))

    text = issue_text(evidence("x = 1\n" * 10**5, "`" * 10**6 + ": LEAK", attribution=attribution), str)

    assert len(text) < LIMIT_CHARACTERS
    assert "too long for an issue" in text
    assert text.rstrip().endswith("</sub>")


def test_markup_in_names_code_and_output_stays_text():
    frames = (Frame(HOSTILE, HOSTILE, 1, HOSTILE),)
    sites = (Site(process="main", bytes_per_step=1000, python=frames, native=frames),)
    awkward = evidence(
        f"# {HOSTILE}\n'''\n```\n'''\n",
        f"{HOSTILE}\n````\n: LEAK",
        result=result(case=HOSTILE, step=Step(name=HOSTILE)),
        attribution=Attribution(tool="memray", steps=(1, 2), sites=sites, notes=(HOSTILE,)),
    )

    html = MarkdownIt().render(issue_text(awkward, str))

    assert "<script>" not in html
    assert "<a " not in html
    assert html.count("</details>") == 2
    assert picture(awkward.result, None, Scrubber()).startswith(b"\x89PNG")


def test_a_draft_names_the_commit_that_its_case_records():
    case = load_case("lmdb_workers")
    inputs = structs.replace(evidence("", "", result=result(variant="reported")), case=case)
    inputs = structs.replace(inputs, target=case.target("reported"))
    text = issue_text(inputs, str)
    assert f"The leak began with commit {case.variant('reported').began_in.commit}, `Prevent some" in text
    assert "`lmdb/cpython.c`" in text


@pytest.mark.parametrize("count", [1, 2])
def test_markup_in_a_commit_stays_text(count):
    known = KnownCommit(commit="a" * 40, subject=HOSTILE, files=(HOSTILE,))
    inputs = structs.replace(evidence("", ""), bisected=Blame(is_fix=True, commits=(known,) * count))
    html = MarkdownIt().render(issue_text(inputs, str))
    assert html.count("&lt;script&gt;") == 2
    assert "<a " not in html
    assert "Do not file this" in html


def test_a_release_that_could_not_be_measured_is_neither_affected_nor_unaffected():
    own = result(library="lib", release="2.0")
    failed = Result(case="job", variant="step", release="1.5", outcome=Failed("a|b"))
    releases = (result(Verdict.FLAT, None, release="1.0"), failed)

    text = issue_text(evidence(result=own, others=releases), str)

    assert (
        "| 1.0 | no | no leak above 20 B per step in 1,200 steps |\n| 1.5 | unknown | error: a\\|b |" in text
    )
    assert "Affected: 2.0. Not affected: 1.0." in text
    assert "Do not file" not in text


@pytest.mark.parametrize(
    ("verdict", "cause", "why", "advice"),
    [
        (Verdict.RECLAIMABLE, Cause.ALLOCATOR, "allocator keeps it for reuse", "131072"),
        (Verdict.RECLAIMABLE, Cause.GARBAGE, "unreachable", "gc.collect()"),
        (Verdict.RECLAIMABLE, Cause.FILE_PAGES, "pages of mapped files", "RssAnon"),
        (Verdict.BOUNDED, Cause.COPY_ON_WRITE, "Workers copy the pages", "NumPy"),
        (Verdict.FLAT, None, "Nothing grew", "leakbench watch"),
        (Verdict.INCONCLUSIVE, Cause.HEAP, "still filling", "--steps"),
    ],
)
def test_other_verdicts_get_a_reason_and_a_remedy(verdict, cause, why, advice):
    text = issue_text(ReportInputs(target=TARGET, result=result(verdict, cause)), str)

    reason, _, rest = text.partition("## Remedy")
    assert text.startswith("# Do not file a leak report")
    assert why in reason
    assert advice in rest


@pytest.mark.parametrize(
    ("process", "places"),
    [("main", (True, False)), ("worker 1, worker 2", (False, True)), ("main, worker 1", (True, True))],
)
def test_the_script_reads_the_signal_where_it_grew(process, places):
    gauge = next(gauges_for(result(process=process)))

    assert (gauge.reader.function, (gauge.in_main, gauge.in_workers)) == ("read_heap", places)
    assert (gauge.stretch_steps, gauge.limit_per_step) == (200, 250)


def test_a_slow_control_shortens_the_script():
    assert next(gauges_for(result(), result(seconds=0.5))).stretch_steps == 10
