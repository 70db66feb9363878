"""Measures the releases that the search asks for, and keeps account of those it steps round."""

from collections.abc import Callable

from msgspec import Struct, structs
from packaging.version import InvalidVersion, Version

from leakbench.bisection.search import Answer, Outcome, search
from leakbench.bisection.subject import Subject
from leakbench.errors import LeakbenchError, MachineError, UsageError
from leakbench.progress import Progress, silent, titled
from leakbench.results import Boundary, Result
from leakbench.runner import available_devices, run_target
from leakbench.stacks import Release, StackError, releases_of
from leakbench.terms import Verdict


class Bisection(Struct, frozen=True):
    answer: Answer
    measured: list[tuple[str, Result]]  # each with its release, in the order of measuring
    stepped_round: dict[str, str]  # the reason by release, oldest first

    @property
    def boundary(self) -> Boundary | None:
        before, after = self.answer.before, self.answer.after
        found = self.answer.outcome is Outcome.FOUND
        return Boundary(before.release, after.release) if found and before and after else None

    def result_of(self, release: str) -> Result:
        return dict(self.measured)[release]


def bisect(
    subject: Subject,
    ends: tuple[Version, Version],
    progress: Progress = silent,
    on_result: Callable[[str, Result], None] = lambda release, result: None,
) -> Bisection:
    if subject.target.device not in available_devices():
        raise LeakbenchError("No NVIDIA GPU is visible. Bisect on a machine that has one.")
    progress(f"listing the releases of {subject.package}")
    candidates, stepped_round = _candidates(subject, ends)
    measured = []

    def judge(release: str) -> Verdict | None:
        report = titled(progress, f"{subject.package} {release}")
        try:
            target, settings = subject.prepare(release, report)
        except StackError as error:
            stepped_round[release] = str(error)
            return None
        result = run_target(target, settings, report)
        if result.usage_error:  # a fault in the user's file, which no release will mend
            raise UsageError(result.reason)
        if result.machine_error:  # it says nothing about this release, and the next would fail too
            raise MachineError(result.reason)
        if subject.case is None:
            result = structs.replace(result, library=subject.package, release=release)
        measured.append((release, result))
        on_result(release, result)
        if not result.decided:
            stepped_round[release] = result.reason or "The run was inconclusive. Raise --steps."
            return None
        return result.verdict

    answer = search(candidates, judge)
    return Bisection(
        answer, measured, {key: stepped_round[key] for key in sorted(stepped_round, key=Version)}
    )


def parse_ends(*ends: str) -> tuple[Version, Version]:
    """They may come in either order. The older is returned first."""
    try:
        oldest, newest = sorted(map(Version, ends))
    except InvalidVersion as error:
        raise UsageError(f"{error}. Give --from and --to as versions, such as 1.6.2.") from None
    if oldest == newest:
        raise UsageError(f"--from and --to are both {oldest}. Give two different releases.")
    return oldest, newest


def _candidates(subject: Subject, ends: tuple[Version, Version]) -> tuple[list[str], dict[str, str]]:
    """The releases to search, and those left out with the reason. An end is taken even if yanked."""
    oldest, newest = ends
    listed = {Version(release.version): release for release in releases_of(subject.library())}
    for end in (oldest, newest):
        if end not in listed:
            raise UsageError(f"{subject.package} has no release {end}. Nearest: {_around(end, listed)}.")
    broken = {Version(release): reason for release, reason in subject.broken().items()}
    candidates, left_out = [], {}
    for version, release in listed.items():
        inside = oldest < version < newest and not version.is_prerelease
        if inside and (release.yanked or version in broken):
            left_out[release.version] = broken.get(version, "It is yanked.")
        elif inside or version in (oldest, newest):
            candidates.append(release.version)
    return candidates, left_out


def _around(wanted: Version, listed: dict[Version, Release]) -> str:
    older = [release.version for version, release in listed.items() if version < wanted]
    newer = [release.version for version, release in listed.items() if version > wanted]
    return ", ".join(older[-2:] + newer[:2])
