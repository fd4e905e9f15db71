"""A result as JUnit XML: a test for each rule, so the report is red exactly when the gate is."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from oloproof.model.result import Result
from oloproof.report.escape import plain, plain_lines, unquote
from oloproof.report.terminal import remarks, run_text
from oloproof.report.view import summarise


def result_junit(result: Result) -> str:
    summary = summarise(result)
    suite = Element("testsuite", name=plain(result.run.project))
    for ruling in summary.rulings:
        test = _test(suite, ruling.rule)
        message = f"{ruling.state} ({ruling.reason}): {unquote(ruling.finding)}"
        if ruling.blocks:
            _problem(test, "failure", message, *remarks(summary)).set("type", ruling.state)
        elif ruling.state != "PASS":
            _problem(test, "skipped", message)
    for rule in result.undecided:
        _problem(_test(suite, rule.id), "skipped", "there is no baseline")
    if result.exit_code and not any(ruling.blocks for ruling in summary.rulings):
        _problem(_test(suite, "run"), "error", unquote(summary.cause), *remarks(summary))
    SubElement(suite, "system-out").text = run_text(result)
    return _document(suite)


def error_junit(message: str) -> str:
    suite = Element("testsuite", name="oloproof")
    _problem(_test(suite, "run"), "error", plain_lines(message))
    return _document(suite)


def _test(suite: Element, name: str) -> Element:
    """A test case. Some readers require a `time`, though deciding a rule takes none."""
    return SubElement(suite, "testcase", classname=suite.attrib["name"], name=plain(name), time="0")


def _problem(test: Element, tag: str, message: str, *details: str) -> Element:
    """The message goes into the element's text too, which is all that GitLab shows."""
    element = SubElement(test, tag, message=message)
    element.text = "\n".join([message, *details])
    return element


def _document(suite: Element) -> str:
    counted = {"tests": ".", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for attribute, path in counted.items():
        suite.set(attribute, str(len(suite.findall(f"testcase/{path}"))))
    suite.set("time", "0")
    root = Element("testsuites", time="0")
    root.append(suite)
    indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + tostring(root, encoding="unicode") + "\n"
