"""Answers "is this version affected?" from the releases that are known. `text/answers.py` words it."""

from collections.abc import Sequence

from msgspec import Struct
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from leakbench.catalog.knowledge import KnownRelease, Subject
from leakbench.model.terms import Term


class Outlook(Term):
    """Most serious first. The values are written to JSON, so they never change."""

    AFFECTED = "affected"
    LIKELY_AFFECTED = "likely-affected"
    MISUSE = "misuse"
    LIKELY_MISUSE = "likely-misuse"
    DISPUTED = "disputed"
    UNKNOWN = "unknown"
    UNMEASURED = "not-measured"
    LOOK_ALIKE = "look-alike"
    LIKELY_LOOK_ALIKE = "likely-look-alike"
    LIKELY_UNAFFECTED = "likely-not-affected"
    UNAFFECTED = "not-affected"

    @property
    def rank(self) -> int:
        return list(Outlook).index(self)


class Basis(Term):
    MEASURED = "measured"  # on this very release
    BETWEEN = "between"  # it lies between two measured releases
    NONE = "none"


_IF_UNCONFIRMED = {
    Outlook.AFFECTED: Outlook.LIKELY_AFFECTED,
    Outlook.MISUSE: Outlook.LIKELY_MISUSE,
    Outlook.LOOK_ALIKE: Outlook.LIKELY_LOOK_ALIKE,
    Outlook.UNAFFECTED: Outlook.LIKELY_UNAFFECTED,
}


class Answer(Struct, frozen=True):
    """Where a version, or a range of versions, lies among a subject's releases."""

    subject: Subject
    older: tuple[KnownRelease, ...]
    within: tuple[KnownRelease, ...]  # the version itself, or the releases inside the range
    newer: tuple[KnownRelease, ...]
    is_range: bool = False

    @property
    def basis(self) -> Basis:
        if self.within and not self.is_range:
            return Basis.MEASURED
        return Basis.BETWEEN if self.older and self.newer else Basis.NONE

    @property
    def rests_on(self) -> tuple[KnownRelease, ...]:
        """The release itself, or else the nearest on each side and any that lie between those."""
        if self.basis is Basis.MEASURED:
            return self.within
        return (*self.older[-1:], *self.within, *self.newer[:1])

    @property
    def outlook(self) -> Outlook:
        if not self.subject.releases:
            return Outlook.UNMEASURED
        if self.basis is Basis.MEASURED:
            outlook = self._measured(self.within[0])
            return outlook if self.within[0].is_confirmed else _IF_UNCONFIRMED.get(outlook, outlook)
        if self.basis is Basis.BETWEEN:
            return self._agreed(self.rests_on)
        return Outlook.UNKNOWN

    @property
    def example(self) -> KnownRelease | None:
        """The release whose growth the answer is about: the last that leaks or looks as if it did."""
        leaking = [release for release in self.rests_on if release.leaks]
        if leaking:
            return leaking[-1]
        alike = [release for release in self.rests_on if release.is_look_alike]
        if alike and self.outlook is not Outlook.LIKELY_UNAFFECTED:
            return alike[-1]
        return None

    @property
    def fixed_in(self) -> KnownRelease | None:
        """The first later release that was measured without the example's growth."""
        example = self.example
        if example is None:
            return None
        for release in self.subject.releases:
            is_better = not release.leaks and (example.leaks or not release.is_look_alike)
            if release.version > example.version and is_better:
                return release
        return None

    def _measured(self, release: KnownRelease) -> Outlook:
        if release.is_disputed:
            return Outlook.DISPUTED
        if release.leaks:
            return Outlook.MISUSE if self.subject.case.spec.fault == "caller" else Outlook.AFFECTED
        return Outlook.LOOK_ALIKE if release.is_look_alike else Outlook.UNAFFECTED

    def _agreed(self, releases: Sequence[KnownRelease]) -> Outlook:
        if all(release.leaks and not release.is_disputed for release in releases):
            is_misuse = self.subject.case.spec.fault == "caller"
            return Outlook.LIKELY_MISUSE if is_misuse else Outlook.LIKELY_AFFECTED
        if any(release.leaks for release in releases):
            return Outlook.UNKNOWN
        if all(release.is_look_alike for release in releases):
            return Outlook.LIKELY_LOOK_ALIKE
        return Outlook.LIKELY_UNAFFECTED


def answer_for(subject: Subject, version: Version) -> Answer:
    """A local part, such as +cpu, names a build of the same release."""
    wanted = Version(version.public)
    return Answer(
        subject,
        older=tuple(release for release in subject.releases if release.version < wanted),
        within=tuple(release for release in subject.releases if release.version == wanted),
        newer=tuple(release for release in subject.releases if release.version > wanted),
    )


def answer_for_range(subject: Subject, allowed: SpecifierSet) -> Answer:
    """It has an answer only if measured releases enclose the whole range, and all of them agree."""
    lowest, highest = _bounds(allowed)
    older, within, newer = [], [], []
    for release in subject.releases:
        if lowest is not None and release.version <= lowest:
            older.append(release)
        elif highest is not None and release.version >= highest:
            newer.append(release)
        else:
            within.append(release)
    return Answer(subject, tuple(older), tuple(within), tuple(newer), is_range=True)


def _bounds(allowed: SpecifierSet) -> tuple[Version | None, Version | None]:
    """No allowed version is below the first, or above the second. None stands for no limit."""
    lower, upper = [], []
    for specifier in allowed:
        try:
            version = Version(specifier.version.removesuffix(".*"))
        except InvalidVersion:  # === takes any text
            continue
        if specifier.operator in (">", ">=", "~=", "=="):
            lower.append(version)
        if specifier.operator == "~=":
            upper.append(_next_series(version.epoch, version.release[:-1]))
        elif specifier.operator == "==" and specifier.version.endswith(".*"):
            upper.append(_next_series(version.epoch, version.release))
        elif specifier.operator in ("<", "<=", "=="):
            upper.append(version)
    return max(lower, default=None), min(upper, default=None)


def _next_series(epoch: int, numbers: tuple[int, ...]) -> Version:
    """For example 1.8 for 1.7."""
    following = (*numbers[:-1], numbers[-1] + 1)
    return Version(f"{epoch}!{'.'.join(map(str, following))}")
