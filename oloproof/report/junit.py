"""A result as JUnit XML: a test for each rule, so the report is red exactly when the gate is."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from oloproof.model.result import Result
from oloproof.report import wording
from oloproof.report.escape import plain, plain_lines
from oloproof.report.terminal import run_text


def result_junit(result: Result) -> str:
    suite = Element("testsuite", name=plain(result.run.project))
    for decision in result.decisions:
        test = _test(suite, decision.rule.id)
        message = f"{decision.state} ({decision.reason}): {wording.finding(decision, result)}"
        if decision.effect == "block":
            SubElement(test, "failure", type=decision.state, message=message)
        elif decision.state != "PASS":
            SubElement(test, "skipped", message=message)
    for rule in result.undecided:
        SubElement(_test(suite, rule.id), "skipped", message="there is no baseline")
    if result.exit_code and not wording.concerns(result):
        SubElement(_test(suite, "run"), "error", message=plain(wording.cause(result, str)))
    SubElement(suite, "system-out").text = run_text(result)
    return _document(suite)


def error_junit(message: str) -> str:
    suite = Element("testsuite", name="oloproof")
    SubElement(_test(suite, "run"), "error", message=plain_lines(message))
    return _document(suite)


def _test(suite: Element, name: str) -> Element:
    return SubElement(suite, "testcase", classname=suite.get("name", ""), name=plain(name))


def _document(suite: Element) -> str:
    counted = {"tests": ".", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for attribute, path in counted.items():
        suite.set(attribute, str(len(suite.findall(f"testcase/{path}"))))
    root = Element("testsuites")
    root.append(suite)
    indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + tostring(root, encoding="unicode") + "\n"
