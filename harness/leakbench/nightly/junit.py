"""A nightly run as JUnit XML: one test per scenario or sweep, and one failure per finding."""

from xml.etree.ElementTree import Element, SubElement

from leakbench.history.scenarios import Scenario
from leakbench.nightly.review import Outcome
from leakbench.text.describe import outcome_text
from leakbench.text.junit import junit_text


def junit_xml(outcome: Outcome) -> str:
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
