"""The words for an answer to "is this version affected?", which `audit` and the page share."""

from leakbench.catalog.answers import Answer, Basis, Outlook
from leakbench.catalog.knowledge import KnownRelease
from leakbench.catalog.measured import Measurement
from leakbench.model.terms import Device, Verdict

LABELS = {
    Outlook.AFFECTED: "affected",
    Outlook.LIKELY_AFFECTED: "likely affected",
    Outlook.MISUSE: "leaks by the caller's fault",
    Outlook.LIKELY_MISUSE: "likely leaks by the caller's fault",
    Outlook.DISPUTED: "measurements disagree",
    Outlook.UNKNOWN: "unknown",
    Outlook.UNMEASURED: "not measured",
    Outlook.LOOK_ALIKE: "look-alike, not a leak",
    Outlook.LIKELY_LOOK_ALIKE: "likely a look-alike, not a leak",
    Outlook.LIKELY_UNAFFECTED: "likely not affected",
    Outlook.UNAFFECTED: "not affected",
}
_FAULTS = {
    "library": "The fault is the library's.",
    "caller": "The fault is in how the library is called.",
}
_LOOK_ALIKES = {
    Verdict.BOUNDED: "Memory grows, then levels off.",
    Verdict.RECLAIMABLE: "Memory grows as top shows it, but it can be reclaimed.",
}


def answer_text(answer: Answer) -> str:
    """The whole answer, in a paragraph."""
    sentences = [basis_text(answer)]
    if any(release.leaks for release in answer.rests_on):
        sentences += [fault_text(answer), fix_text(answer)]
    else:
        sentences += [f"A later release, {later.name}, leaks." for later in answer.newer if later.leaks][:1]
    return " ".join(sentences)


def basis_text(answer: Answer) -> str:
    """What was measured, and how the version stands to that."""
    if not answer.subject.releases:
        gpu = " It needs an NVIDIA GPU." if answer.subject.device is Device.CUDA else ""
        return f"No release has a verdict yet.{gpu}"
    if answer.basis is Basis.MEASURED:
        return _on_release(answer.within[0])
    if answer.is_range and (answer.within or answer.basis is Basis.NONE):
        measured = ", ".join(map(_with_verdict, answer.rests_on))
        return f"The release is not known. Measured in or next to its range: {measured}."
    nearest = " and ".join(map(_with_verdict, answer.rests_on))
    if answer.basis is Basis.BETWEEN:
        return f"Not measured: it lies between {nearest}."
    if answer.older:
        return f"Not measured: it is newer than the newest measured release, {nearest}."
    return f"Not measured: it is older than the oldest measured release, {nearest}."


def fault_text(answer: Answer) -> str:
    return _FAULTS.get(answer.subject.case.spec.fault, "It is not known whose fault the leak is.")


def fix_text(answer: Answer) -> str:
    """For an answer that has an example: the releases that were measured without its growth."""
    assert answer.example
    growth = "the leak" if answer.example.leaks else "the growth"
    releases, fixed = answer.subject.releases, answer.fixed_in
    if fixed:
        again = [release.name for release in releases if release.version > fixed.version and release.leaks]
        relapse = f", but {again[0]} leaks again" if again else ""
        return f"The first later release measured without {growth} is {fixed.name}{relapse}."
    text = f"No later release has been measured without {growth}."
    earlier = [release.name for release in releases if not release.leaks]
    if answer.example.leaks and earlier:
        text += f" The last one measured without it is {earlier[-1]}."
    return text


def measurement_text(measurement: Measurement) -> str:
    """For example "leak (heap), 8,192 B per batch"."""
    text = f"{measurement.verdict} ({measurement.cause})" if measurement.cause else str(measurement.verdict)
    return f"{text}, {measurement.rate}" if measurement.rate else text


def _on_release(release: KnownRelease) -> str:
    shown = release.measurements if release.is_disputed else [release.measurement]
    sentences = list(map(_measured, shown))
    if release.is_disputed:
        sentences.append("The nightly job uses the newest dependencies, which may explain the difference.")
    elif release.is_look_alike:
        sentences.append(_LOOK_ALIKES[release.measurement.verdict])
    if not release.is_confirmed:
        sentences.append("That result does not record its workload, so the case may have changed since.")
    return " ".join(sentences)


def _measured(measurement: Measurement) -> str:
    if measurement.rate is None:
        return f"The case records the verdict on this release: {measurement.verdict}."
    night = f" by the nightly job of {measurement.day}" if measurement.nightly else ""
    return f"Measured on this release{night}: {measurement_text(measurement)}."


def _with_verdict(release: KnownRelease) -> str:
    shown = release.measurements if release.is_disputed else [release.measurement]
    verdicts = ", but also ".join(str(measurement.verdict) for measurement in shown)
    return f"{release.name} ({verdicts})"
