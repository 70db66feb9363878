"""The JUnit file that a CI system reads."""

from collections.abc import Iterable
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from leakbench.masking import masker
from leakbench.wording import printable


def junit_text(suite: Element, problems: Iterable[str]) -> str:
    """A problem belongs to no test, so each is added as a test of its own that has an error."""
    for number, problem in enumerate(problems, start=1):
        test = SubElement(suite, "testcase", classname="leakbench", name=f"problem {number}")
        SubElement(test, "error", message=problem)
    suite.set("tests", str(len(suite)))
    for count, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(count, str(len(suite.findall(f"testcase/{tag}"))))
    mask = masker()
    for element in suite.iter():
        element.text = element.text and mask(element.text)
        element.attrib = {name: mask(value) for name, value in element.attrib.items()}
    suites = Element("testsuites")
    suites.append(suite)
    indent(suites)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{printable(tostring(suites, "unicode"))}\n'
