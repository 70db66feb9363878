"""An audit as the terminal shows it."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable
from textwrap import fill

from leakbench.audit.dependency import Dependency
from leakbench.audit.findings import Audit, Finding
from leakbench.catalog.answers import Answer, Basis, Outlook
from leakbench.masking import masker
from leakbench.model.terms import Device
from leakbench.text.answers import LABELS, basis_text, fault_text, fix_text, measurement_text
from leakbench.wording import counted, printable

_LABEL_WIDTH = 14
_UNDECIDED = (Outlook.UNKNOWN, Outlook.UNMEASURED)
_MOST_NAMES = 12  # of the packages without a case, which can be hundreds

Row = tuple[str, str]  # a label or a bullet, and the text that is wrapped after it


def summary_text(audit: Audit, width: int | None) -> str:
    """Without a width, as for a log or a pipe, each row stays on one line."""
    decided = [finding for finding in audit.findings if finding.answer.outlook not in _UNDECIDED]
    undecided = [finding for finding in audit.findings if finding.answer.outlook in _UNDECIDED]
    blocks = [
        *(_full_rows(first, others) for first, *others in _grouped(decided)),
        _brief_rows("Unknown, because the release was not measured:", undecided),
        _brief_rows("Not affected, or likely not, by these cases:", audit.unaffected),
        _closing_rows(audit),
    ]
    mask = masker()  # before wrapping, which could cut a secret in two
    paragraphs = []
    for rows in filter(None, blocks):
        paragraphs.append("\n".join(_line(start, printable(mask(text)), width) for start, text in rows))
    return "\n\n".join(paragraphs)


def _line(start: str, text: str, width: int | None) -> str:
    text = " ".join(text.split())
    if width is None:
        return start + text
    return fill(
        text,
        width,
        initial_indent=start,
        subsequent_indent=" " * len(start),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _grouped(findings: list[Finding]) -> list[list[Finding]]:
    """Variants of one case that give a package the same answer and the same fix are shown together."""
    groups = defaultdict(list)
    for finding in findings:
        answer = finding.answer
        fixed_in = answer.fixed_in.name if answer.fixed_in else None
        groups[finding.dependency, answer.subject.case.name, answer.outlook, fixed_in].append(finding)
    return list(groups.values())


def _full_rows(finding: Finding, other_variants: list[Finding]) -> list[Row]:
    answer, dependency = finding.answer, finding.dependency
    subject, example = answer.subject, answer.example
    assert example
    spec = subject.case.spec
    evidence = basis_text(answer)
    if example.leaks:
        evidence += f" {fault_text(answer)}"
    heading = f"{_package(dependency)}: {LABELS[answer.outlook]} ({_case_name(answer)})"
    fields = [
        ("problem", spec.title),
        ("trigger", subject.trigger),
        ("evidence", evidence),
        ("rate", _rate_elsewhere(answer)),
        *(("also", _other_trigger(other.answer)) for other in other_variants),
        ("fix", fix_text(answer) if spec.fault == "library" or answer.fixed_in else ""),
        ("workaround", spec.workaround),
        ("only where", str(dependency.marker or "")),
        ("named in", str(dependency.place or "")),
        ("report", spec.source),
        ("measure it", _command(finding)),
    ]
    return [("", heading), *((f"  {label}".ljust(_LABEL_WIDTH), text) for label, text in fields if text)]


def _rate_elsewhere(answer: Answer) -> str:
    """The evidence has the rate of a release that was itself measured."""
    assert answer.example
    measurement = answer.example.measurement
    if not measurement.rate:
        return "The case records no rate."
    if answer.basis is Basis.MEASURED:
        return ""
    return f"On {measurement.release}: {measurement_text(measurement)}."


def _other_trigger(answer: Answer) -> str:
    assert answer.example
    measurement = answer.example.measurement
    trigger = answer.subject.trigger.removesuffix(".") or _case_name(answer)
    gpu = " and the GPU" if answer.subject.device is Device.CUDA else ""
    return f"{trigger}. On {measurement.release}{gpu}: {measurement_text(measurement)}."


def _command(finding: Finding) -> str:
    subject, release = finding.answer.subject, finding.dependency.release
    words = ["leakbench", "run", f"{subject.case.name}:{subject.variant}"]
    words += ["--release", release.public if release else "VERSION"]
    if subject.device is not Device.CPU:
        words += ["--device", subject.device]
    return shlex.join(words)


def _brief_rows(heading: str, findings: list[Finding]) -> list[Row]:
    rows = []
    for finding in findings:
        answer = finding.answer
        text = basis_text(answer)
        if answer.outlook is Outlook.UNKNOWN and answer.fixed_in and answer.fixed_in not in answer.rests_on:
            text += f" {fix_text(answer)}"
        rows.append(("  - ", f"{_package(finding.dependency)} ({_case_name(answer)}). {text}"))
    return [("", heading), *rows] if rows else []


def _closing_rows(audit: Audit) -> list[Row]:
    if audit.package_count == 0 and not audit.inventory.left_out:
        return [("", f"{audit.inventory.source} has no packages, so nothing was audited.")]
    sentences = [f"Audited {counted(audit.package_count, 'package')} of {audit.inventory.source}."]
    if audit.without_case:
        sentences.append(
            f"No case covers {len(audit.without_case):,} of them, so their leaks are unknown: "
            f"{_some(map(_name, audit.without_case))}."
        )
    if audit.inventory.left_out:
        left_out = _some(map(_package, audit.inventory.left_out))
        sentences.append(f"Left out, because their markers do not hold for this Python: {left_out}.")
    answers = Counter(LABELS[finding.answer.outlook] for finding in (*audit.findings, *audit.unaffected))
    if answers:
        sentences.append(f"Answers: {'; '.join(f'{label}: {count}' for label, count in answers.items())}.")
    failing = {finding.dependency for finding in audit.findings if finding.fails}
    if failing:
        have = "has" if len(failing) == 1 else "have"
        sentences.append(
            f"{counted(len(failing), 'package')} {have} a known leak that is the library's fault."
        )
    else:
        sentences.append("None is known to have a leak that is the library's fault.")
    return [("", sentence) for sentence in sentences]


def _some(texts: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(texts))
    shown = ", ".join(distinct[:_MOST_NAMES])
    return f"{shown} and {len(distinct) - _MOST_NAMES:,} more" if len(distinct) > _MOST_NAMES else shown


def _case_name(answer: Answer) -> str:
    subject = answer.subject
    name = subject.case.name
    if subject.variant != subject.case.main_variant:
        name += f":{subject.variant}"
    return f"{name}, on the GPU" if subject.device is Device.CUDA else name


def _name(dependency: Dependency) -> str:
    if dependency.name or dependency.place is None:
        return dependency.name or ""
    return f"the folder or URL on line {dependency.place.line} of {dependency.place.file}"


def _package(dependency: Dependency) -> str:
    name = _name(dependency)
    if dependency.name is None:
        return name
    if not dependency.is_release:
        return f"{name} {dependency.version or ''}".strip() + " from a folder or a URL"
    if dependency.version:
        return f"{name} {dependency.version}"
    return f"{name}{dependency.allowed}" if dependency.allowed else f"{name} with no pin"
