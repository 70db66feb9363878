"""A sweep in words: one line, summary.md and junit.xml."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element, SubElement

from leakbench.results.sweeps import Keeper, Leak, Outcome, Status, Sweep, is_too_little
from leakbench.text.junit import junit_text
from leakbench.text.markdown import block, code, plain, shortened
from leakbench.units import format_duration
from leakbench.wording import counted

WHOSE = {
    Keeper.LIBRARY: "A library keeps it",
    Keeper.TEST: "The test itself keeps it",
    Keeper.REGISTRY: "The test registers or defines something that is meant to be kept",
}
_MOST_TESTS, _MOST_REASONS, _LONGEST_TEXT = 5, 60, 400


def headline(sweep: Sweep) -> str:
    known = sum(not leak.new for leak in sweep.leaks)
    found = counted(len(sweep.leaks), "leak") if sweep.leaks else "No leak"
    in_baseline = f", of which the baseline has {known}" if known else ""
    tests = counted(len(sweep.tests), "test")
    if sweep.shortfalls or sweep.stopped:
        tests = f"the {_judged(sweep):,} of {tests} that could be judged"
    return f"{found} in {tests}{in_baseline}"


def _judged(sweep: Sweep) -> int:
    return len(sweep.tests) - len(sweep.having(Status.NOT_JUDGED))


def shortfalls(sweep: Sweep) -> tuple[str, ...]:
    """Why the tests that were judged are too few to call the sweep a success."""
    found = []
    if files := [outcome.id for outcome in sweep.tests if not outcome.collected]:
        found.append(
            f"The tests of {counted(len(files), 'file')} could not be collected, starting with {files[0]}. "
            "Mend the error, or leave the file out with pytest's --ignore."
        )
    if is_too_little(_judged(sweep), len(sweep.tests)) and not sweep.stopped:
        found.append(
            f"Only {_judged(sweep):,} of {counted(len(sweep.tests), 'test')} could be judged, which is too "
            "few for a success. The summary has the reasons. Mend them, or select only the tests that can "
            "run here."
        )
    return tuple(found)


def bounds(sweep: Sweep) -> str | None:
    """What the passes rule out. A slow test gets fewer runs, and so says less."""
    rarest = sorted(outcome.rarest for outcome in sweep.having(Status.CLEAN) if outcome.rarest)
    if not rarest:
        return None
    usual = rarest[(len(rarest) - 1) // 2]
    text = f"A pass rules out a leak that happens at least once in {counted(usual, 'run')}."
    if slow := [bound for bound in rarest if bound < usual]:
        text += (
            f" For {counted(len(slow), 'slow test')} it rules out less, down to once in "
            f"{counted(slow[0], 'run')}. Raise --budget to repeat them more often."
        )
    return text


def tally(sweep: Sweep) -> str:
    words = {
        Status.CLEAN: "clean",
        Status.LEAK: "with a leak",
        Status.HELD: "with growth that is not a library's fault",
        Status.NOT_JUDGED: "not judged",
    }
    return ", ".join(f"{len(sweep.having(status)):,} {text}" for status, text in words.items())


def summary_text(sweep: Sweep) -> str:
    command = code(shortened(shlex.join(["pytest", *sweep.arguments]), _LONGEST_TEXT))
    shard = f", shard {sweep.shard.index} of {sweep.shard.count}" if sweep.shard.count > 1 else ""
    parts = [
        f"# {headline(sweep)}",
        f"The tests of {command}{shard} took {format_duration(sweep.duration_s)}: {tally(sweep)}.",
        *filter(None, [bounds(sweep)]),
        *(f"**{plain(problem)}**" for problem in (*sweep.problems, *sweep.shortfalls)),
    ]
    if sweep.kept:
        parts.append(f"Kept from earlier sweeps, since they may have been edited: {_some(sweep.kept)}.")
    for leak in sweep.leaks:
        parts += _leak(leak)
    parts += _by_reason("Growth that is not a library's fault", sweep.having(Status.HELD))
    parts += _by_reason("Not judged", sweep.having(Status.NOT_JUDGED))
    versions = plain(shortened(", ".join([f"Python {sweep.python}", *sweep.packages]), 5000))
    parts += ["<details><summary>Versions</summary>", versions, "</details>"]
    return "\n\n".join(parts) + "\n"


def _leak(leak: Leak) -> Iterator[str]:
    yield f"## {plain(leak.title)}{'' if leak.new else ' (in the baseline)'}"
    if leak.script:
        yield block(leak.script, "python")
    evidence = plain(shortened(leak.evidence, _LONGEST_TEXT))
    yield f"- Shown by {_some(leak.tests)}.\n- In the first of them: {evidence}"
    if leak.report:
        yield f"The report is [{plain(leak.report)}/issue.md]({leak.report}/issue.md)."


def _some(tests: Sequence[str]) -> str:
    rest = len(tests) - _MOST_TESTS
    shown = ", ".join(code(shortened(test, _LONGEST_TEXT)) for test in tests[:_MOST_TESTS])
    return f"{shown} and {rest:,} more" if rest > 0 else shown


def _by_reason(heading: str, outcomes: Sequence[Outcome]) -> Iterator[str]:
    alike: dict[object, list[Outcome]] = defaultdict(list)
    for outcome in outcomes:
        alike[outcome.culprits[:1] or outcome.reason].append(outcome)
    groups = sorted(alike.values(), key=len, reverse=True)
    rows = []
    for group in groups[:_MOST_REASONS]:
        reason = plain(shortened(_reason(group[0]), _LONGEST_TEXT))
        rows.append(f"- {reason}  \n  {_some([outcome.id for outcome in group])}")
    if len(groups) > _MOST_REASONS:
        rows.append("- `sweep.json` has the others.")
    if rows:
        yield f"## {heading}"
        yield "\n".join(rows)


def _reason(outcome: Outcome) -> str:
    return f"{WHOSE[outcome.keeper]}: {outcome.reason}" if outcome.keeper else outcome.reason


def junit_xml(sweep: Sweep) -> str:
    suite = Element("testsuite", name="leakbench sweep", time=f"{sweep.duration_s:.1f}")
    leaks = {test: leak for leak in reversed(sweep.leaks) for test in leak.tests}
    for outcome in sweep.tests:
        path, _, name = outcome.id.partition("::")
        test = SubElement(suite, "testcase", classname=path, name=name or "collection")
        if (leak := leaks.get(outcome.id)) and leak.new:
            SubElement(test, "failure", message=leak.title).text = outcome.reason
        elif leak:
            SubElement(test, "skipped", message=f"The baseline has this leak: {leak.title}")
        elif outcome.status is Status.NOT_JUDGED:
            SubElement(test, "skipped", message=f"Not judged. {outcome.reason}")
        elif outcome.reason:
            SubElement(test, "system-out").text = _reason(outcome)
    return junit_text(suite, (*sweep.problems, *sweep.shortfalls))
