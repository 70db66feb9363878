"""What is known of each release of a library. `audit`, `list --json` and the page all answer from this.

A case expects only what someone has measured, so each pinned release has the verdict that `case.toml` expects
of it. A range in `expect` says nothing here about a release that is not pinned.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Struct
from packaging.version import Version

from leakbench.catalog.case import Case
from leakbench.catalog.digest import workload_digest
from leakbench.catalog.measured import Measurement, read_measured
from leakbench.errors import UsageError
from leakbench.model.terms import Device, Verdict


class KnownRelease(Struct, frozen=True):
    measurements: tuple[Measurement, ...]  # with the case's own dependencies, then with the newest

    @property
    def name(self) -> str:
        return self.measurements[0].release

    @property
    def version(self) -> Version:
        return Version(self.name)

    @property
    def leaks(self) -> bool:
        return any(measurement.leaks for measurement in self.measurements)

    @property
    def is_disputed(self) -> bool:
        return self.leaks and not all(measurement.leaks for measurement in self.measurements)

    @property
    def is_look_alike(self) -> bool:
        return not self.leaks and self.measurement.verdict in (Verdict.BOUNDED, Verdict.RECLAIMABLE)

    @property
    def is_confirmed(self) -> bool:
        """False if it rests on a run so old that it does not say which workload it measured."""
        return all(map(_is_confirmed, self.measurements))

    @property
    def measurement(self) -> Measurement:
        """The one that stands for the release: the latest that leaks, or else the latest."""
        leaking = [measurement for measurement in self.measurements if measurement.leaks]
        return (leaking or self.measurements)[-1]


class Subject(Struct, frozen=True):
    """One variant of a case on one device, with the releases on which it has a verdict, oldest first."""

    case: Case
    variant: str
    device: Device
    releases: tuple[KnownRelease, ...]

    @property
    def library(self) -> str:
        return self.case.library(self.variant)

    @property
    def trigger(self) -> str:
        return self.case.variant(self.variant).about


class Knowledge(Struct, frozen=True):
    """A case, with those of its recorded measurements that still count."""

    case: Case
    measurements: tuple[Measurement, ...]
    error: UsageError | None = None  # why they could not be read. The case's expectations still answer


def knowledge_of(case: Case) -> Knowledge:
    """Leaves out measurements of an earlier workload, and those that an edit of `expect` has overruled."""
    try:
        recorded = read_measured(case)
    except UsageError as error:
        return Knowledge(case, (), error)
    valid = [
        measurement
        for measurement in recorded
        if is_of_present_workload(case, measurement) and not contradicts_case(case, measurement)
    ]
    return Knowledge(case, tuple(valid))


def libraries_of(case: Case) -> list[str]:
    return list(dict.fromkeys(case.library(variant) for variant in case.spec.variants))


def speaks_for_case(case: Case, variant: str) -> bool:
    """A control or an analogue says nothing about the problem that was reported."""
    settings = case.variant(variant)
    return variant == case.main_variant or not (settings.control or settings.analogue)


def subjects_of(case: Case, library: str, measurements: Sequence[Measurement]) -> list[Subject]:
    """The variant that stands for the case in this library, then any other that leaks on some release."""
    variants = [
        variant
        for variant in case.spec.variants
        if case.library(variant) == library and speaks_for_case(case, variant)
    ]
    variants.sort(key=lambda variant: variant != case.main_variant)
    subjects: list[Subject] = []
    for variant in variants:
        for device in case.devices(variant):
            releases = known_releases(case, variant, device, measurements)
            is_main_on_other_device = variant == variants[0] and bool(releases)
            if not subjects or is_main_on_other_device or any(release.leaks for release in releases):
                subjects.append(Subject(case, variant, device, releases))
    return subjects


def known_releases(
    case: Case, variant: str, device: Device, measurements: Sequence[Measurement]
) -> tuple[KnownRelease, ...]:
    """The case's expectations, and on top of them the measurements in their order. 2.1 and 2.1.0 are one."""
    own = [found for found in measurements if (found.variant, found.device) == (variant, device)]
    by_version: dict[Version, dict[bool, Measurement]] = defaultdict(dict)
    for measurement in [*_expected(case, variant, device), *own]:
        by_version[Version(measurement.release)][measurement.nightly] = measurement
    return tuple(_release(by_version[version].values()) for version in sorted(by_version))


def is_of_present_workload(case: Case, measurement: Measurement) -> bool:
    if measurement.variant not in case.spec.variants:
        return False
    target = case.target(measurement.variant, measurement.release, measurement.device)
    return measurement.workload_digest == workload_digest(target)


def contradicts_case(case: Case, measurement: Measurement) -> bool:
    """Whether it is of a pinned stack, and `case.toml` expects another verdict there."""
    pins = [Version(pin) for pin in case.releases(measurement.variant)]
    if measurement.nightly or Version(measurement.release) not in pins:
        return False
    expectation = case.target(measurement.variant, measurement.release, measurement.device).expectation
    return bool(expectation and expectation.verified and measurement.verdict not in expectation.verdicts)


def _expected(case: Case, variant: str, device: Device) -> list[Measurement]:
    stated = []
    for release in case.releases(variant):
        expectation = case.target(variant, release, device).expectation
        if expectation is None or not expectation.verified or case.variant(variant).control:
            continue
        if Verdict.LEAK in expectation.verdicts and len(set(expectation.verdicts)) > 1:
            continue  # "a leak, or no leak" answers nothing
        stated.append(
            Measurement(variant=variant, device=device, release=release, verdict=expectation.verdicts[0])
        )
    return stated


def _release(measurements: Iterable[Measurement]) -> KnownRelease:
    ordered = sorted(measurements, key=lambda measurement: measurement.nightly)
    return KnownRelease(tuple(list(filter(_is_confirmed, ordered)) or ordered))


def _is_confirmed(measurement: Measurement) -> bool:
    is_stated_by_case = measurement.rate is None
    return is_stated_by_case or measurement.workload_digest is not None
