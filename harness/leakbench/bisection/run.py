"""Measures the releases that the search asks for, and records those that have to be skipped."""

import os
from collections.abc import Callable

from msgspec import Struct, structs
from packaging.version import InvalidVersion, Version

from leakbench.bisection.search import Answer, search
from leakbench.bisection.subject import Subject
from leakbench.catalog import Target
from leakbench.catalog.names import Source, source_of
from leakbench.errors import LeakbenchError, MachineError, UsageError
from leakbench.model.terms import Verdict
from leakbench.results import Boundary, Fault, Result
from leakbench.runner import available_devices, run_target, stack_for
from leakbench.stacks import Release, StackError, releases_of
from leakbench.wording import Progress, silent, titled

LOCAL = "local"  # in place of a release's name, for the user's own code
Ends = tuple[Version | None, Version | Source]  # the older is None for the last release before local code


def in_order(release: str) -> tuple[bool, Version]:
    return release == LOCAL, Version("0" if release == LOCAL else release)


class Bisection(Struct, frozen=True):
    answer: Answer
    measured: list[tuple[str, Result]]  # each with its release, in the order of measuring
    skipped: dict[str, str]  # the reason by release, oldest first

    @property
    def boundary(self) -> Boundary | None:
        return self.answer.boundary

    def result_of(self, release: str) -> Result:
        return dict(self.measured)[release]


def bisect(
    subject: Subject,
    ends: Ends,
    progress: Progress = silent,
    on_result: Callable[[str, Result], None] = lambda release, result: None,
) -> Bisection:
    check_device(subject.target)
    subject, (oldest, newest) = subject.named(progress), ends
    progress(f"listing the releases of {subject.package}")
    releases = [*releases_of(subject.library()), *map(Release, subject.pinned_commits())]
    listed = dict(sorted({Version(release.version): release for release in releases}.items()))
    local = newest if isinstance(newest, Source) else None
    if isinstance(newest, Source):
        stack = stack_for(*subject.prepare(newest, titled(progress, f"{subject.package} {LOCAL}")))
        version = stack.version_of(subject.package) or stack.version_of(subject.library().package)
        newest = _last_release(listed, Version(version or "0"), oldest)
    candidates, skipped = _candidates(subject, listed, oldest or newest, newest)
    candidates += [LOCAL] if local else []
    measured = []

    def judge(release: str) -> Verdict | None:
        report = titled(progress, f"{subject.package} {release}")
        try:
            target, settings = subject.prepare(local if local and release == LOCAL else release, report)
        except StackError as error:
            skipped[release] = str(error)
            return None
        result = run_target(target, settings, report)
        stop_unless_its_own_fault(result)
        if subject.case is None:
            result = structs.replace(
                result, library=subject.package, release=None if release == LOCAL else release
            )
        measured.append((release, result))
        on_result(release, result)
        if not result.decided:
            skipped[release] = why_undecided(result)
            return None
        return result.verdict

    answer = search(candidates, judge)
    return Bisection(answer, measured, {key: skipped[key] for key in sorted(skipped, key=in_order)})


def check_device(target: Target) -> None:
    if target.device not in available_devices():
        raise LeakbenchError("No NVIDIA GPU is visible. Bisect on a machine that has one.")


def stop_unless_its_own_fault(result: Result) -> None:
    """Only a failure of the release or the commit itself is a reason to skip it."""
    if result.fault is Fault.USAGE:  # a fault in the user's file, which no release will mend
        raise UsageError(result.reason)
    if result.fault is Fault.MACHINE:  # it says nothing about this release, and the next would fail too
        raise MachineError(result.reason)


def why_undecided(result: Result) -> str:
    return result.reason or "The run was inconclusive. Raise --steps."


def parse_ends(first: str | None, last: str) -> Ends:
    """They may come in either order. The older is returned first, and local code is the newest of all."""
    ends = [_end(text) for text in (first, last) if text is not None]
    versions = sorted(end for end in ends if isinstance(end, Version))
    sources = [end for end in ends if isinstance(end, Source)]
    if len(sources) > 1:
        raise UsageError("--from and --to are both local code. Make one of them a release, such as 1.6.2.")
    if sources:
        return (versions[0] if versions else None), sources[0]
    if first is None:
        raise UsageError("--from is missing. Give the release at the other end, such as --from 1.6.2.")
    if versions[0] == versions[1]:
        raise UsageError(f"--from and --to are both {versions[0]}. Give two different releases.")
    return versions[0], versions[1]


def _end(text: str) -> Version | Source:
    try:
        return Version(text)
    except InvalidVersion as error:
        if source := source_of(os.path.abspath(text) if os.path.isdir(text) else text):
            return source
        raise UsageError(
            f"{error}. Give --from and --to as versions, such as 1.6.2, or a folder. For commits, add --repo."
        ) from None


def _last_release(listed: dict[Version, Release], local: Version, oldest: Version | None) -> Version:
    """Returns the release that local code follows. For a checkout of an old branch, it is not the newest."""
    usable = [version for version, release in listed.items() if not (release.yanked or version.is_prerelease)]
    earlier = [version for version in usable if version <= local]
    return max([*earlier, oldest]) if oldest else max(earlier or usable or listed)


def _candidates(
    subject: Subject, listed: dict[Version, Release], oldest: Version, newest: Version
) -> tuple[list[str], dict[str, str]]:
    """The releases to search, and those left out with the reason. An end is taken even if yanked."""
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
