"""A nightly run in Markdown, for GitHub's job summary and for tracking issues, and as JUnit XML."""

from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element, SubElement

from leakbench.history.scenarios import Scenario
from leakbench.nightly.ledger import Change, NightlyFinding
from leakbench.nightly.proposals import Proposal
from leakbench.nightly.review import Outcome
from leakbench.nightly.sweeps.findings import SweepFinding
from leakbench.results import Result
from leakbench.text.answers import measurement_text
from leakbench.text.describe import outcome_text, run_command
from leakbench.text.junit import junit_text
from leakbench.text.markdown import block, code, plain, shortened
from leakbench.wording import counted, printable

SUMMARY_LIMIT_BYTES = 1_000_000  # GitHub drops a step summary of more than 1 MiB
_LONGEST_TEXT = 600
_MOST_PACKAGES = 60
_MOST_TESTS = 5


def summary_markdown(outcome: Outcome) -> str:
    blocks = [f"# leakbench, {outcome.night}: {outcome.headline}"]
    for finding in outcome.findings:
        blocks += [f"## {literal(finding.title)}", *finding_blocks(finding)]
    for swept in outcome.swept.findings:
        blocks += [f"## {literal(swept.title)}", *leak_blocks(swept)]
    earlier = sorted(f"{finding.night} {finding.title}" for finding in outcome.earlier) + sorted(
        f"{finding.night} {finding.title}" for finding in outcome.swept.earlier
    )
    unmeasured = [f"{row.scenario.name}: {outcome_text(row.result)}" for row in outcome.unmeasured]
    unconfirmed = [
        f"{row.scenario.name}: {row.unconfirmed.phrase}" for row in outcome.rows if row.unconfirmed
    ]
    blocks += _section("Files that could not be read", outcome.bad_files)
    blocks += _section("Not measured", [*outcome.problems, *unmeasured])
    blocks += _section("Seen once, and not confirmed by a second process", unconfirmed)
    blocks += _section("Reported earlier", earlier)
    blocks += _sweeps(outcome)
    blocks += _proposals(outcome.proposals)
    if outcome.without_gpu:
        blocks.append(f"There was no GPU for {counted(len(outcome.without_gpu), 'CUDA variant')}.")
    if reused := sum(row.result.reused_from is not None for row in outcome.rows):
        blocks.append(f"Nothing has changed for {counted(reused, 'variant')}, so earlier results were kept.")
    if outcome.rows:
        cells = [
            (row.scenario.name, f"{row.scenario.library} {row.result.release}", _result_text(row.result))
            for row in outcome.rows
        ]
        table = _table(("Variant", "Release", "Result"), cells)
        blocks.append(f"<details><summary>All {len(cells)} results</summary>\n\n{table}\n\n</details>")
    return within_limit(blocks, SUMMARY_LIMIT_BYTES)


def finding_blocks(finding: NightlyFinding) -> list[str]:
    rows = [
        (f"{change.variant} ({change.device})", change.kind.phrase, change.before, change.after)
        for change in finding.changes
    ]
    first = finding.changes[0]
    command = run_command(finding.case, first.variant, first.release, first.device)
    replay = "To use exactly the same packages, run this in the history folder: "
    bundles = [f"Report bundle: {literal(change.report)}" for change in finding.changes if change.report]
    return [
        f"Confirmed in a fresh process on {finding.night}.",
        _table(("Variant", "Change", "Before", "Now"), rows),
        *(literal(text) for text in first.evidence),
        *_packages(first),
        f"To reproduce it: {literal(command)}",
        *([replay + literal(first.replay)] if first.replay else []),
        *bundles,
    ]


def leak_blocks(finding: SweepFinding) -> list[str]:
    leak, more = finding.leak, len(finding.leak.tests) - _MOST_TESTS
    tests = ", ".join(map(literal, leak.tests[:_MOST_TESTS]))
    if more > 0:
        tests += f" and {more:,} more"
    release = literal(f"{finding.library} {finding.release}")
    return [
        f"A sweep of the tests of {release} found it on {leak.found}.",
        *([block(leak.script, "python")] if leak.script else []),
        f"Shown by {tests}.",
        f"In the first of them: {literal(leak.evidence)}",
        *([f"Report bundle: {literal(leak.report)}"] if leak.report else []),
    ]


def _sweeps(outcome: Outcome) -> list[str]:
    lines = "\n".join(f"- {plain(standing.text)}" for standing in outcome.swept.standings)
    return ["## Sweeps of libraries' own tests", lines] if lines else []


def _proposals(proposals: Sequence[Proposal]) -> list[str]:
    to_copy = [proposal for proposal in proposals if not proposal.needs_edit]
    to_edit = [proposal for proposal in proposals if proposal.needs_edit]
    header = ("Variant", "Release", "Known", "Measured")
    blocks = ["## Proposed updates to what the cases know"] if proposals else []
    if to_copy:
        blocks.append("To accept these, copy the folders in `proposals/` over the cases' own folders.")
        blocks.append(_table(header, map(_proposal_cells, to_copy)))
    if to_edit:
        blocks.append("These contradict `expect` in `case.toml`. Run them again, and edit it if they hold.")
        blocks.append(_table(header, map(_proposal_cells, to_edit)))
    return blocks


def _proposal_cells(proposal: Proposal) -> tuple[str, ...]:
    release = f"{proposal.scenario.library} {proposal.measurement.release}"
    before = measurement_text(proposal.before) if proposal.before else "nothing"
    return proposal.scenario.name, release, before, measurement_text(proposal.measurement)


def within_limit(blocks: Sequence[str], limit_bytes: int) -> str:
    """Leaves whole blocks off the end, so that no table or code span is cut open."""
    notice = "The rest is left out for length. junit.xml and the site have everything.\n"
    text, room = "", limit_bytes - len(notice)
    for part in blocks:
        room -= len(part.encode()) + 2
        if room < 0:
            return text + notice
        text += part + "\n\n"
    return text[:-1]


def literal(text: str) -> str:
    """A code span, in which markup, links and @mentions stay text."""
    return code(shortened(printable(text), _LONGEST_TEXT))


def _packages(change: Change) -> list[str]:
    if change.since is None:
        return []
    since = literal(change.since)
    if change.packages is None:
        return [f"The last good revision is {since}. No stack was built, so no packages can be compared."]
    if not change.packages:
        return [f"No package differs from {since}, so the case, leakbench or the machine must have changed."]
    rows = [
        (package.name, package.before or "absent", package.after or "absent") for package in change.packages
    ]
    table = _table(("Package", "Before", "Now"), rows[:_MOST_PACKAGES])
    more = [f"And {len(rows) - _MOST_PACKAGES} more."] if len(rows) > _MOST_PACKAGES else []
    return [f"Packages that differ from {since}, the last good revision:", table, *more]


def _section(title: str, items: Sequence[str]) -> list[str]:
    return [f"## {title}", "\n".join(f"- {literal(item)}" for item in items)] if items else []


def _result_text(result: Result) -> str:
    return outcome_text(result) + (f", measured on {result.reused_from}" if result.reused_from else "")


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    body = ([literal(cell).replace("|", "\\|") for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *body])


def junit_xml(outcome: Outcome) -> str:
    """One test for each scenario or sweep, and one failure for each finding."""
    suite = Element("testsuite", name=f"leakbench nightly {outcome.night}")
    led_by = {id(finding.changes[0]): finding for finding in outcome.findings}
    for row in outcome.rows:
        test, text = _test(suite, row.scenario), outcome_text(row.result)
        test.set("time", f"{row.result.duration_s:.1f}")
        if finding := led_by.get(id(row.change)):
            lines = [
                f"{change.variant} ({change.device}): {change.before} -> {change.after}"
                for change in finding.changes
            ]
            SubElement(test, "failure", message=finding.title).text = "\n".join(lines)
        elif row.result.skipped:
            SubElement(test, "skipped", message=text)
        elif not row.result.decided:
            SubElement(test, "error", message=text)
        elif row.change:
            message = f"Reported in this case's failing test: {row.change.kind.phrase}."
            SubElement(test, "skipped", message=message)
        SubElement(test, "system-out").text = f"{row.scenario.library} {row.result.release}: {text}"
    for scenario in outcome.without_gpu:
        SubElement(_test(suite, scenario), "skipped", message="There was no GPU.")
    for found in outcome.swept.findings:
        test = SubElement(suite, "testcase", classname=f"sweep.{found.library}", name=found.leak.tests[0])
        SubElement(test, "failure", message=found.title).text = found.leak.evidence
    for standing in outcome.swept.standings:
        test = SubElement(suite, "testcase", classname=f"sweep.{standing.library}", name="sweep")
        if standing.record and standing.was_tonight:
            test.set("time", f"{standing.record.duration_s:.1f}")
            SubElement(test, "system-out").text = standing.text
        else:
            SubElement(test, "skipped", message=standing.text)
    return junit_text(suite, [*outcome.bad_files, *outcome.problems])


def _test(suite: Element, scenario: Scenario) -> Element:
    return SubElement(
        suite, "testcase", classname=scenario.case.name, name=f"{scenario.variant}.{scenario.device}"
    )
