"""Answers "is my version affected?" for every version, from measurements and never from expectations.

The releases that were run cut a library's versions into ranges, and each range has one answer. The page's
script has only to find the range.
"""

from collections import defaultdict
from collections.abc import Sequence
from enum import Enum
from functools import cache

from msgspec import Struct, structs
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from leakbench.catalog import Case
from leakbench.catalog.digest import workload_digest
from leakbench.history.revisions import Revision
from leakbench.history.scenarios import Scenario, scenarios_of
from leakbench.history.store import History
from leakbench.model.terms import Device, Verdict
from leakbench.results import Result
from leakbench.text.describe import rate_text, run_command, verdict_text


class Reading(Struct, frozen=True):
    revision: Revision
    result: Result


class Release(Struct, frozen=True):
    name: str
    readings: tuple[Reading, ...]  # runs with a verdict: the pinned one, then the latest nightly one
    undecided: Result | None = None  # the latest run without one

    @property
    def leaks(self) -> bool:
        return any(reading.result.leaks for reading in self.readings)

    @property
    def clean(self) -> bool:
        return bool(self.readings) and not self.leaks

    @property
    def is_confirmed(self) -> bool:
        """False if its readings are so old that they do not say which workload they measured."""
        return all(reading.result.workload_digest for reading in self.readings)

    @property
    def disputed(self) -> bool:
        return self.leaks and any(reading.result.clean for reading in self.readings)


def releases_of(history: History, scenario: Scenario, revisions: Sequence[Revision]) -> list[Release]:
    """Oldest first. 2.1, 2.1.0 and 2.1.0+cpu are one release. Outdated results are left out."""
    names: dict[Version, str] = {}
    decided: dict[Version, dict[bool, Reading]] = defaultdict(dict)
    undecided: dict[Version, Result] = {}
    digest_on = cache(
        lambda release: workload_digest(scenario.target(release))
    )  # many nights share a release
    for revision in revisions:
        if revision.library != scenario.library:
            continue
        for result in history.read(revision, scenario.name):
            name = (revision.release or result.release or "").partition("+")[0]
            try:
                version = Version(name)
            except InvalidVersion:
                continue  # a night that resolved no release
            if result.workload_digest not in (None, digest_on(result.release)):
                continue
            names.setdefault(version, name)
            if result.decided:
                reading = Reading(revision, structs.replace(result, series=None))
                decided[version][revision.night is not None] = reading
            else:
                undecided[version] = result
    return [
        Release(names[version], _best_known(list(decided[version].values())), undecided.get(version))
        for version in sorted(names)
    ]


def _best_known(readings: list[Reading]) -> tuple[Reading, ...]:
    return tuple([reading for reading in readings if reading.result.workload_digest] or readings)


class Outlook(Enum):
    """Most serious first. Each has its label, and the state whose colour and sign it is shown with."""

    AFFECTED = "affected", "leak"
    LIKELY_AFFECTED = "likely affected", "leak"
    MISUSE = "leaks by the caller's fault", "leak"
    LIKELY_MISUSE = "likely leaks by the caller's fault", "leak"
    DISPUTED = "measurements disagree", "inconclusive"
    UNKNOWN = "unknown", "inconclusive"
    UNMEASURED = "not measured", "unmeasured"
    LOOK_ALIKE = "look-alike, not a leak", "reclaimable"
    LIKELY_LOOK_ALIKE = "likely a look-alike, not a leak", "reclaimable"
    LIKELY_UNAFFECTED = "likely not affected", "flat"
    UNAFFECTED = "not affected", "flat"

    def __init__(self, words: str, state: str) -> None:
        self.words, self.state = words, state

    @property
    def rank(self) -> int:
        return list(Outlook).index(self)


_FAULTS = {
    "library": "The fault is the library's.",
    "caller": "The fault is in how the library is called.",
}
_LOOK_ALIKES = {
    Verdict.BOUNDED: "Memory grows, then levels off.",
    Verdict.RECLAIMABLE: "Memory grows as top shows it, but it can be reclaimed.",
}
_IF_UNCONFIRMED = {
    Outlook.AFFECTED: Outlook.LIKELY_AFFECTED,
    Outlook.MISUSE: Outlook.LIKELY_MISUSE,
    Outlook.LOOK_ALIKE: Outlook.LIKELY_LOOK_ALIKE,
    Outlook.UNAFFECTED: Outlook.LIKELY_UNAFFECTED,
}


class Answer(Struct, frozen=True):
    versions: str  # the range, such as "1.6.2" or "Before 1.6.2"
    outlook: Outlook
    text: str
    measured_on: tuple[Revision, ...] = ()


class Subject(Struct, frozen=True):
    scenario: Scenario
    releases: tuple[str, ...]
    answers: tuple[Answer, ...]  # before the first release, on it, after it, on the second, and so on

    @property
    def command(self) -> str:
        scenario = self.scenario
        return run_command(scenario.case.name, scenario.variant, "VERSION", scenario.device)


def answers_of(history: History, cases: Sequence[Case]) -> dict[str, list[list[Subject]]]:
    """For each library, the subjects of each of its cases, measured or not."""
    revisions = history.revisions()
    libraries = defaultdict(list)
    spellings: dict[str, str] = {}
    for case in cases:
        scenarios = scenarios_of([case])
        for library in dict.fromkeys(scenario.library for scenario in scenarios):
            ours = [scenario for scenario in scenarios if scenario.library == library]
            if subjects := _subjects(history, ours, revisions):
                libraries[spellings.setdefault(canonicalize_name(library), library)].append(subjects)
    return dict(libraries)


def _subjects(history: History, scenarios: list[Scenario], revisions: list[Revision]) -> list[Subject]:
    """The variant that stands for the case in this library, then any other that has been seen to leak."""
    case = scenarios[0].case

    def speaks_for_case(scenario: Scenario) -> bool:
        variant = case.variant(scenario.variant)
        return scenario.variant == case.main_variant or not (variant.control or variant.analogue)

    ours = sorted(
        filter(speaks_for_case, scenarios), key=lambda scenario: scenario.variant != case.main_variant
    )
    subjects = []
    for scenario in ours:
        releases = releases_of(history, scenario, revisions)
        on_other_device = scenario.variant == ours[0].variant and any(
            release.readings for release in releases
        )
        if scenario is ours[0] or on_other_device or any(release.leaks for release in releases):
            subjects.append(subject_of(scenario, releases))
    return subjects


def subject_of(scenario: Scenario, releases: list[Release]) -> Subject:
    answers = []
    for place in range(len(releases) + 1):
        older, newer = releases[:place], releases[place:]
        answers.append(Answer(_range(older, newer), *_inferred(scenario, older, newer)))
        if newer:
            answers.append(_on_release(scenario, older, newer[0], newer[1:]))
    return Subject(scenario, tuple(release.name for release in releases), tuple(answers))


def _range(older: list[Release], newer: list[Release]) -> str:
    if older and newer:
        return f"Between {older[-1].name} and {newer[0].name}"
    return f"After {older[-1].name}" if older else f"Before {newer[0].name}" if newer else "Any version"


def _on_release(scenario: Scenario, older: list[Release], release: Release, newer: list[Release]) -> Answer:
    if not release.readings:
        outlook, text = _inferred(scenario, older, newer)
        assert release.undecided
        tried = f"A run on this release gave no verdict ({verdict_text(release.undecided)})."
        return Answer(release.name, outlook, f"{tried} {text}")
    last = release.readings[-1]
    shown = release.readings if release.disputed else [last]
    sentences = [_measured(reading) for reading in shown]
    if release.disputed:
        outlook = Outlook.DISPUTED
        sentences.append("The nightly job uses the newest dependencies, which may explain the difference.")
    elif release.leaks:
        outlook = Outlook.MISUSE if scenario.case.spec.fault == "caller" else Outlook.AFFECTED
        sentences.append(_fault(scenario))
    elif last.result.verdict in _LOOK_ALIKES:
        outlook = Outlook.LOOK_ALIKE
        sentences.append(_LOOK_ALIKES[last.result.verdict])
    else:
        outlook = Outlook.UNAFFECTED
    if not release.is_confirmed:
        outlook = _IF_UNCONFIRMED.get(outlook, outlook)
        sentences.append("That result does not record its workload, so the case may have changed since.")
    sentences += _releases_without_leak(older, newer) if release.leaks else _next_leak(newer)
    revisions = tuple(reading.revision for reading in release.readings)
    return Answer(release.name, outlook, " ".join(sentences), revisions)


def _inferred(scenario: Scenario, older: list[Release], newer: list[Release]) -> tuple[Outlook, str]:
    """For a version without a verdict of its own, from the nearest on each side that has one."""
    nearest = [
        *[release for release in older if release.readings][-1:],
        *[release for release in newer if release.readings][:1],
    ]
    if not nearest:
        gpu = " It needs an NVIDIA GPU." if scenario.device is Device.CUDA else ""
        return Outlook.UNMEASURED, f"No release has a verdict yet.{gpu}"
    found = " and ".join(f"{release.name} ({_verdicts(release)})" for release in nearest)
    outlook = _agreed(scenario, nearest) if len(nearest) == 2 else Outlook.UNKNOWN
    if len(nearest) == 2:
        sentences = [f"Not measured: it lies between {found}."]
    elif nearest[0] in older:
        sentences = [f"Not measured: it is newer than the newest measured release, {found}."]
    else:
        sentences = [f"Not measured: it is older than the oldest measured release, {found}."]
    if not any(release.leaks for release in nearest):
        return outlook, " ".join([*sentences, *_next_leak(newer)])
    return outlook, " ".join([*sentences, _fault(scenario), *_releases_without_leak(older, newer)])


def _agreed(scenario: Scenario, both: list[Release]) -> Outlook:
    if all(release.leaks and not release.disputed for release in both):
        return Outlook.LIKELY_MISUSE if scenario.case.spec.fault == "caller" else Outlook.LIKELY_AFFECTED
    if all(release.clean for release in both):
        alike = all(release.readings[-1].result.verdict in _LOOK_ALIKES for release in both)
        return Outlook.LIKELY_LOOK_ALIKE if alike else Outlook.LIKELY_UNAFFECTED
    return Outlook.UNKNOWN


def _measured(reading: Reading) -> str:
    night = f" by the nightly job of {reading.revision.night}" if reading.revision.night else ""
    outcome = ", ".join(filter(None, [verdict_text(reading.result), rate_text(reading.result)]))
    return f"Measured on this release{night}: {outcome}."


def _verdicts(release: Release) -> str:
    readings = release.readings if release.disputed else release.readings[-1:]
    return ", but also ".join(str(reading.result.verdict) for reading in readings)


def _fault(scenario: Scenario) -> str:
    return _FAULTS.get(scenario.case.spec.fault, "It is not known whose fault the leak is.")


def _releases_without_leak(older: list[Release], newer: list[Release]) -> list[str]:
    for place, release in enumerate(newer):
        if release.clean:
            again = next((f", but {later.name} leaks again" for later in newer[place:] if later.leaks), "")
            return [f"The first later release measured without the leak is {release.name}{again}."]
    earlier = [f"The last one measured without it is {release.name}." for release in older if release.clean]
    return ["No later release has been measured without the leak.", *earlier[-1:]]


def _next_leak(newer: list[Release]) -> list[str]:
    return [f"A later release, {release.name}, leaks." for release in newer if release.leaks][:1]
