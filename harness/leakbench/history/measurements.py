"""Turns stored results into the measurements that answers rest on."""

from collections.abc import Iterator, Sequence
from datetime import date
from functools import cache

from msgspec import Struct, structs
from packaging.version import InvalidVersion, Version

from leakbench.catalog.digest import workload_digest
from leakbench.catalog.measured import Measurement
from leakbench.history.revisions import Revision
from leakbench.history.scenarios import Scenario
from leakbench.history.store import History
from leakbench.results import Result
from leakbench.text.describe import rate_text

_RATE_DIGITS = 4  # runs do not agree on more


class StoredRun(Struct, frozen=True):
    scenario: Scenario
    revision: Revision
    release: str  # without a local part such as +cpu
    result: Result

    @property
    def measurement(self) -> Measurement:
        """Only for a run that has a verdict."""
        return measurement_of(self.result, self.scenario, self.release, self.revision.night)


def runs_of(history: History, scenario: Scenario, revisions: Sequence[Revision]) -> Iterator[StoredRun]:
    """In the order of the revisions, without their samples. Those of an earlier workload are left out."""

    @cache  # many nights share a release
    def digest_on(release: str | None) -> str | None:
        return workload_digest(scenario.target(release))

    for revision in revisions:
        if revision.library != scenario.library:
            continue
        for result in history.read(revision, scenario.name):
            release = (revision.release or result.release or "").partition("+")[0]
            try:
                Version(release)
            except InvalidVersion:
                continue  # a night that resolved no release
            is_a_run_of_its_own = result.reused_from is None
            if is_a_run_of_its_own and result.workload_digest in (None, digest_on(result.release)):
                yield StoredRun(scenario, revision, release, structs.replace(result, series=None))


def measurement_of(result: Result, scenario: Scenario, release: str, night: date | None) -> Measurement:
    assert result.verdict
    bytes_per_step = float(f"{result.bytes_per_step:.{_RATE_DIGITS}g}")
    return Measurement(
        variant=scenario.variant,
        device=scenario.device,
        release=release,
        nightly=night is not None,
        verdict=result.verdict,
        cause=str(result.cause) if result.cause else None,
        rate=rate_text(result),
        bytes_per_step=bytes_per_step if result.leaks and bytes_per_step > 0 else None,
        day=night or (result.started.date() if result.started else None),
        workload_digest=result.workload_digest,
    )
