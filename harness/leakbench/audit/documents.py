"""The JSON of `audit` and of `list`. docs/audit.md describes the keys, which never change."""

from collections.abc import Sequence
from typing import Any

from packaging.utils import canonicalize_name

from leakbench.audit.dependency import Dependency
from leakbench.audit.findings import Audit, Finding
from leakbench.catalog import Case
from leakbench.catalog.answers import Answer, answer_for
from leakbench.catalog.knowledge import Knowledge, KnownRelease, Subject, libraries_of, subjects_of
from leakbench.catalog.measured import Measurement

FORMAT = 1


def audit_document(audit: Audit) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "findings": [_finding(finding) for finding in audit.findings],
        "not_affected": [_finding(finding) for finding in audit.unaffected],
        "unknown_packages": [_package(dependency) for dependency in audit.without_case],
        "left_out": [_package(dependency) for dependency in audit.inventory.left_out],
    }


def knowledge_document(knowledge: Sequence[Knowledge]) -> dict[str, Any]:
    return {"format": FORMAT, "cases": [_case(known.case, known.measurements) for known in knowledge]}


def _package(dependency: Dependency) -> dict[str, Any]:
    place = dependency.place
    return {
        "package": canonicalize_name(dependency.name) if dependency.name else None,
        "version": dependency.version,
        "range": None if dependency.version else str(dependency.allowed) or None,
        "marker": str(dependency.marker) if dependency.marker else None,
        "file": str(place.file) if place else None,
        "line": place.line if place else None,
    }


def _finding(finding: Finding) -> dict[str, Any]:
    answer = finding.answer
    example = answer.example
    if example is None and answer.within and not answer.is_range:
        example = answer.within[0]
    return {
        **_package(finding.dependency),
        **_about_case(answer.subject.case),
        **_about_subject(answer.subject),
        **_conclusion(answer),
        "basis": answer.basis,
        "fails": finding.fails,
        "rests_on": [release.name for release in answer.rests_on],
        "measured_release": example.name if example else None,
        **_figures(example),
    }


def _case(case: Case, measurements: Sequence[Measurement]) -> dict[str, Any]:
    variants = []
    for library in libraries_of(case):
        for subject in subjects_of(case, library, measurements):
            releases = [
                {
                    "version": release.name,
                    **_conclusion(answer_for(subject, release.version)),
                    **_figures(release),
                }
                for release in subject.releases
            ]
            variants.append({**_about_subject(subject), "releases": releases})
    return {**_about_case(case), "library": case.spec.library, "variants": variants}


def _about_case(case: Case) -> dict[str, Any]:
    return {
        "case": case.name,
        "title": case.spec.title,
        "fault": case.spec.fault,
        "workaround": case.spec.workaround or None,
        "source": case.spec.source or None,
    }


def _about_subject(subject: Subject) -> dict[str, Any]:
    step = subject.case.variant(subject.variant).step or subject.case.spec.step
    return {
        "library": subject.library,
        "variant": subject.variant,
        "device": subject.device,
        "trigger": subject.trigger,
        "step": step.name,
    }


def _conclusion(answer: Answer) -> dict[str, Any]:
    return {"answer": answer.outlook, "fixed_in": answer.fixed_in.name if answer.fixed_in else None}


def _figures(release: KnownRelease | None) -> dict[str, Any]:
    measurement = release.measurement if release else None
    return {
        "verdict": measurement and measurement.verdict,
        "cause": measurement and measurement.cause,
        "rate": measurement and measurement.rate,
        "bytes_per_step": measurement and measurement.bytes_per_step,
        "measured_on": measurement and measurement.day,
    }
