"""Builds results from the facts that a judge and a trace would give."""

from leakbench.model.attribution import Attribution, Frame, Site
from leakbench.model.judgement import Finding, Holder, Judgement, ProcessNames, Rate
from leakbench.model.series import MAIN, Container, Sample, Series
from leakbench.model.terms import Cause, Verdict
from leakbench.results import Judged, Result
from leakbench.results.environment import describe_machine

IN_MAIN = ProcessNames({MAIN: None})
RATE = Rate(1000, 990, 1010)
OWN_LINE = Frame("step", "job.py", 3, "serve()", own=True)


def finding(verdict=Verdict.LEAK, cause=Cause.HEAP, **fields):
    usual = {"signal": "heap", "rate": RATE if verdict is Verdict.LEAK else None}
    return Finding(verdict=verdict, cause=cause, processes=IN_MAIN, **usual | fields)


def holder(kind, **fields):
    return Holder(kind=kind, processes=IN_MAIN, bytes_per_step=1000, accused=True, **fields)


def site(*called, size=1000, native=(), **fields):
    """`called` are the frames beneath the user's line, innermost first."""
    python = (*called, OWN_LINE)
    return Site(
        process=MAIN, bytes_per_step=size, python=python, native=native, own_line="job.py:3", **fields
    )


def judgement(evidence, *holders, found=None):
    found = found or finding()
    return Judgement(
        verdict=found.verdict,
        findings=(found,),
        growth=RATE,
        floor=20,
        resident_growth=None,
        thread_growth=None,
        descriptor_growth=None,
        peak_bytes=None,
        seconds_per_step=0.01,
        holders=holders,
        evidence=evidence,
    )


def answer(evidence, *holders, found=None, sites=None, **series):
    readings = {step: {MAIN: {"heap": 1000 * step}} for step in (100, 200, 300)}
    samples = [
        Sample(step=step, time_s=0, stepping_s=0, seen=seen, live=seen) for step, seen in readings.items()
    ]
    return Result(
        case="job",
        variant="step",
        steps=300,
        outcome=Judged(judgement(evidence, *holders, found=found)),
        series=Series(samples=samples, **series),
        attribution=None if sites is None else Attribution(tool="memray", steps=(1, 2), sites=tuple(sites)),
        environment=describe_machine(),
    )


def held(sites=None, *, path="server.routes", package=None, kind="list", limit=None, **about):
    """A leak into one container."""
    container = Container(process=MAIN, path=path, package=package, type=kind, limit=limit, **about)
    keeper = holder("container", path=path, package=package, type=kind, limit=limit)
    return answer("holder", keeper, sites=sites, containers=[container])
