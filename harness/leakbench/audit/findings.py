"""Asks the cases about each package."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct, structs
from packaging.markers import Marker
from packaging.utils import canonicalize_name

from leakbench.audit.cases import cases_about
from leakbench.audit.dependency import Dependency
from leakbench.audit.inventory import Inventory
from leakbench.catalog.aliases import library_key, library_key_of_conda
from leakbench.catalog.answers import Answer, Outlook, answer_for, answer_for_range
from leakbench.catalog.knowledge import Subject, knowledge_of, libraries_of, subjects_of
from leakbench.errors import Exit, UsageError

_LEAKING = (Outlook.AFFECTED, Outlook.LIKELY_AFFECTED, Outlook.DISPUTED)
_NOT_AFFECTED = (Outlook.UNAFFECTED, Outlook.LIKELY_UNAFFECTED)


class Finding(Struct, frozen=True):
    """What one variant of a case says about one package."""

    dependency: Dependency
    answer: Answer

    @property
    def fails(self) -> bool:
        return self.answer.outlook in _LEAKING and self.answer.subject.case.spec.fault == "library"


class Audit(Struct, frozen=True, kw_only=True):
    inventory: Inventory
    package_count: int
    findings: list[Finding]  # the most serious first
    unaffected: list[Finding]
    without_case: list[Dependency]
    errors: list[UsageError]  # of cases that could not be read

    @property
    def exit_code(self) -> Exit:
        if self.errors:
            return Exit.USAGE
        return Exit.FINDING if any(finding.fails for finding in self.findings) else Exit.OK


def audit(inventory: Inventory) -> Audit:
    dependencies = _distinct(inventory.dependencies)
    cases, errors = cases_about(set(filter(None, map(_library_of, dependencies))))
    by_library = defaultdict(list)
    for case in cases:
        for library in libraries_of(case):
            by_library[library_key(library)].append((case, library))
    problems = {str(error): error for error in errors}
    answered, without_case = [], []
    for dependency in dependencies:
        subjects: list[Subject] = []
        for case, library in by_library.get(_library_of(dependency) or "", ()):
            known = knowledge_of(case)
            if known.error:
                problems[str(known.error)] = known.error
            subjects += subjects_of(case, library, known.measurements)
        answered += [Finding(dependency, _answer(subject, dependency)) for subject in subjects]
        if not subjects:
            without_case.append(dependency)
    answered.sort(key=lambda finding: (not finding.fails, finding.answer.outlook.rank))
    return Audit(
        inventory=inventory,
        package_count=len(dependencies),
        findings=[finding for finding in answered if finding.answer.outlook not in _NOT_AFFECTED],
        unaffected=[finding for finding in answered if finding.answer.outlook in _NOT_AFFECTED],
        without_case=without_case,
        errors=list(problems.values()),
    )


def _library_of(dependency: Dependency) -> str | None:
    if dependency.name is None:
        return None
    return library_key_of_conda(dependency.name) if dependency.on_conda else library_key(dependency.name)


def _answer(subject: Subject, dependency: Dependency) -> Answer:
    if release := dependency.release:
        return answer_for(subject, release)
    return answer_for_range(subject, dependency.allowed)


def _distinct(dependencies: Iterable[Dependency]) -> list[Dependency]:
    """By name. A library counts once for each version, however many lines or conda packages name it."""
    distinct: dict[object, Dependency] = {}
    for dependency in dependencies:
        library = _library_of(dependency)
        other_name = None if library else dependency.name or dependency.place
        key = (library, other_name, dependency.release or dependency.allowed)
        first = distinct.setdefault(key, dependency)
        if first.marker != dependency.marker:
            distinct[key] = structs.replace(first, marker=_either(first.marker, dependency.marker))
    return sorted(distinct.values(), key=lambda found: (not found.name, canonicalize_name(found.name or "")))


def _either(marker: Marker | None, other: Marker | None) -> Marker | None:
    return Marker(f"{marker} or {other}") if marker and other else None
