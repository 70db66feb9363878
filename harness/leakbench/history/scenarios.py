"""A scenario is one variant of a case on one device, followed from revision to revision."""

from collections.abc import Iterable

from msgspec import Struct

from leakbench.catalog import Case, Target
from leakbench.history.revisions import Revision
from leakbench.model.terms import Device
from leakbench.results import Result
from leakbench.results.reuse import is_current


class Scenario(Struct, frozen=True):
    case: Case
    variant: str
    device: Device

    @property
    def name(self) -> str:
        """It begins the names of benchmarks and of stored files, so it never changes."""
        return f"{self.case.name}.{self.variant}.{self.device}"

    @property
    def library(self) -> str:
        return self.case.library(self.variant)

    @property
    def pinned(self) -> list[Revision]:
        return [Revision(self.library, release) for release in self.case.releases(self.variant)]

    def can_run_on(self, revision: Revision) -> bool:
        if revision.library != self.library or revision.release is None:
            return False
        return self.target(revision.release).skip is None

    def is_current(self, result: Result) -> bool:
        """Whether the case is still as it was when the result was measured."""
        return is_current(result, self.target(result.release))

    def is_outdated(self, result: Result) -> bool:
        """Whether the case is known to have changed since. A result without a digest is neither."""
        return result.workload_digest is not None and not self.is_current(result)

    def target(self, release: str | None = None) -> Target:
        return self.case.target(self.variant, release, self.device)


def scenarios_of(cases: Iterable[Case], devices: Iterable[Device] = Device) -> list[Scenario]:
    wanted = set(devices)
    return [
        Scenario(case, variant, device)
        for case in cases
        for variant in case.spec.variants
        for device in case.devices(variant)
        if device in wanted
    ]
