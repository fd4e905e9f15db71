"""Suites whose system records files that the test has made."""

import json

RECORDER = """
from oloproof import current_case, media_file

def record(case):
    with open("calls.log", "a") as log:
        log.write(current_case().id + "\\n")
    current_case().media([media_file(path, role="input") for path in case.get("inputs", [])])
    current_case().media([media_file(path) for path in case["files"]])
    return {"answer": 1}
"""
SYSTEM = {"callable": "recorder:record", "records": ["media/v1"]}
NONE_FAIL = {"id": "none-fail", "metric": "ok", "kind": "observed_count", "max_failures": 0}
NONE_BREAK = {"id": "none-break", "metric": "ok", "kind": "regression_count", "max_regressions": 0}


def check(criterion="ok", **settings):
    return {"type": "media_check", "criterion": criterion, **settings}


def matches(kind="image", criterion="ok", **settings):
    return {"type": f"{kind}_matches_reference", "criterion": criterion, **settings}


def recording(project, files, *evaluators, expected=None, **keys):
    """A case for each file, named after it. `expected` gives references by that name."""
    for name, content in files.items():
        project.write(name, content)
    project.write("recorder.py", RECORDER)
    project.cases(
        {"id": name, "input": {"files": [name]}}
        | ({"expected": expected[name]} if name in (expected or {}) else {})
        for name in files
    )
    project.config(system=SYSTEM, evaluators=list(evaluators), **keys)


def attempts(project, *arguments, env=None):
    """Run, and give each case's first attempt as the run file has it."""
    finished = project.cli("run", "--out", "run.json", *arguments, env=env)
    assert finished.code in (0, 1, 3), finished
    cases = json.loads(project.read("run.json"))["run"]["cases"]
    return {case["id"]: case["attempts"][0] for case in cases}


def said(attempt, criterion="ok"):
    """ "passed", the reason for failing, or "missing: " and the cause."""
    verdict = attempt.get("verdicts", {}).get(criterion, {})
    if failure := attempt["execution"].get("failure") or verdict.get("failure"):
        return f"missing: {failure.get('summary') or failure['kind']}"
    return verdict["reason"] if verdict["outcome"] == "failed" else verdict["outcome"]


def verdicts(project, files, evaluator, **options):
    recording(project, files, evaluator, **options)
    return {name: said(attempt) for name, attempt in attempts(project).items()}


def passing(found):
    return {name for name, verdict in found.items() if verdict == "passed"}


def failing(found):
    return {name for name, text in found.items() if not text.startswith(("passed", "missing"))}
