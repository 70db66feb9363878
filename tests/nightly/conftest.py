from collections import defaultdict
from datetime import date, datetime, timedelta, timezone
from types import SimpleNamespace

import pytest
from msgspec import structs

from fixtures.asv_history import CASES, FLAT
from leakbench import batch
from leakbench.catalog.digest import workload_digest
from leakbench.model.terms import Device, Index
from leakbench.nightly import job, measuring, review
from leakbench.stacks import Package, Release


class Calendar:
    def __init__(self, monkeypatch):
        self.day = date(2027, 1, 1)
        for module in (job, measuring):
            monkeypatch.setattr(module, "today", lambda: self.day)

    def advance(self):
        self.day += timedelta(1)


class Script:
    """Stands in for the index and the measurement. An outcome is a result, or a list given out in turn."""

    def __init__(self, calendar, out):
        self.calendar, self.out = calendar, out
        self.newest = "1.7.1"
        self.pinned = defaultdict(lambda: FLAT)
        self.tonight = {}
        self.measured = []

    def releases_of(self, library):
        return [Release("1.0"), Release(self.newest), Release("90.0rc1"), Release("91.0", yanked=True)]

    def run_target(self, target, settings, progress, before_tracing):
        unfrozen = target.stack.frozen is None
        outcome = (unfrozen and self.tonight.get(target.variant)) or self.pinned[target.variant]
        if isinstance(outcome, list):
            outcome = outcome.pop(0) if len(outcome) > 1 else outcome[0]
        if isinstance(outcome, BaseException):
            raise outcome
        self.measured.append(target)
        packages = (Package("abc", "1", Index.CONDA), Package(target.library, target.release, Index.PYPI))
        return structs.replace(
            outcome,
            case=target.case,
            variant=target.variant,
            release=target.release,
            step=target.step,
            workload_digest=workload_digest(target),
            control=target.control,
            expectation=target.expectation,
            started=datetime(2027, 1, 1, tzinfo=timezone.utc) + timedelta(seconds=len(self.measured)),
            environment=outcome.environment and structs.replace(outcome.environment, packages=packages),
        )

    def write_report(self, target, out, settings, progress, known):
        out.mkdir(parents=True)
        (out / "issue.md").write_text(target.name)
        own = [result for result in known if result.name == target.name]
        return SimpleNamespace(files=(out / "issue.md",), exit_code=0, result=own[-1])

    def night(self, cases=("forked_lmdb",), **outcomes):
        self.calendar.advance()
        self.tonight.update(outcomes)
        return job.run_night(measuring.NightOptions(out=self.out, cases=cases))


@pytest.fixture
def calendar(monkeypatch):
    monkeypatch.setenv("LEAKBENCH_CASES", str(CASES))
    monkeypatch.delenv("LEAKBENCH_MACHINE", raising=False)
    return Calendar(monkeypatch)


@pytest.fixture
def script(calendar, monkeypatch, tmp_path):
    script = Script(calendar, tmp_path / "out")
    monkeypatch.setenv("LEAKBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(measuring, "releases_of", lambda library: script.releases_of(library))
    monkeypatch.setattr(batch, "run_explained", script.run_target)
    monkeypatch.setattr(batch, "stack_for", lambda *arguments: None)
    monkeypatch.setattr(measuring, "available_devices", lambda: (Device.CPU,))
    monkeypatch.setattr(review, "write_report", script.write_report)
    monkeypatch.setattr(job, "publish_site", lambda history: None)
    return script
