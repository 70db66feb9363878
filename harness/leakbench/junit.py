"""The JUnit file that a CI system reads."""

from xml.etree.ElementTree import Element, indent, tostring

from leakbench.wording import printable


def junit_text(suite: Element) -> str:
    suite.set("tests", str(len(suite)))
    for count, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(count, str(len(suite.findall(f"testcase/{tag}"))))
    suites = Element("testsuites")
    suites.append(suite)
    indent(suites)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{printable(tostring(suites, "unicode"))}\n'
