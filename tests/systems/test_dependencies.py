"""An edit to anything that a Python evaluator really uses needs review, and no other edit does."""

import subprocess
import sys
import time

import pytest

from tests.support.processes import clean_environment
from tests.support.project import NO_FAILURES, NONE_BREAK

APP = """
    import concurrent.futures, importlib, os, pathlib, subprocess
    POOL = concurrent.futures.ThreadPoolExecutor()
    HERE = pathlib.Path(__file__).parent
    PROMPT = (HERE / "prompts" / ("system" + ".txt")).read_text()
    AT_IMPORT = int((HERE / "prompts" / "tol.txt").read_text())

    def answer(case):
        return case["n"] + len(PROMPT) * 0

    def check(sample):
        return abs(sample.output - sample.expected["answer"]) <= TOLERANCE
"""


def with_check(project, tolerance):
    project.write("app.py", APP.replace("TOLERANCE", tolerance))
    for name, text in {"system.txt": "Count.", "tol.txt": "1", "rules/a": "1"}.items():
        project.write(f"prompts/{name}", text)
    project.write("limits.py", "LIMIT = 1")
    check = {"type": "python", "criterion": "correct", "callable": "app:check"}
    project.suite(
        count=3, rules=[NONE_BREAK], system={"callable": "app:answer"}, evaluators=[check]
    )
    assert project.cli("run", "--out", "base.json").code == 0


@pytest.mark.parametrize(
    ("tolerance", "edited", "text"),
    [
        ("AT_IMPORT", "prompts/tol.txt", "9"),
        ("int(open(os.path.join('prompts', 'tol.%s' % 'txt')).read())", "prompts/tol.txt", "9"),
        ("sum(int(p.read_text()) for p in HERE.glob('prompts/rules/*'))", "prompts/rules/b", "9"),
        ("int(POOL.submit((HERE / 'prompts/rules/a').read_text).result())", "prompts/rules/a", "9"),
        ("int(subprocess.check_output(['cat', 'prompts/rules/a']))", "prompts/rules/a", "9"),
        ("importlib.import_module('lim' + 'its').LIMIT", "limits.py", "LIMIT = 9"),
    ],
)
def test_an_edit_to_a_file_that_the_evaluator_opens_needs_review(project, tolerance, edited, text):
    with_check(project, tolerance)
    project.write("prompts/system.txt", "Count carefully.")
    assert project.cli("run", "--baseline", "base.json").code == 0
    project.write(edited, text)
    run = project.cli("run", "--baseline", "base.json", "--reuse")
    assert (run.code, edited.removesuffix("b") in run.out) == (4, True)


@pytest.mark.parametrize("module", ["shop.limits", "shop"])
def test_a_helper_that_is_imported_from_another_folder_counts(project, module):
    helpers = "def slack():\n    return 0\ndef unrelated():\n    return 1\n"
    project.write("lib/shop/__init__.py", "from .limits import slack")
    project.write("lib/shop/limits.py", helpers)
    project.write("app.py", "def answer(case):\n    return case['n']")
    source = f"""
        import sys
        sys.path.append("lib")
        from {module} import slack
        def check(sample):
            return abs(sample.output - sample.expected["answer"]) <= slack()
    """
    project.write("checks.py", source)
    check = {"type": "python", "criterion": "correct", "callable": "checks:check"}
    system = {"callable": "app:answer"}
    project.suite(count=3, rules=[NONE_BREAK], system=system, evaluators=[check])
    project.cli("run", "--out", "base.json")
    project.write("lib/shop/limits.py", helpers.replace("1", "2"))
    assert project.cli("run", "--baseline", "base.json").code == 0
    project.write("lib/shop/limits.py", helpers.replace("0", "9"))
    project.write("app.py", "def answer(case):\n    return case['n'] + 5")
    run = project.cli("run", "--baseline", "base.json")
    assert (run.code, "lib/shop" in run.out) == (4, True)


def test_a_name_that_no_file_can_have_ends_no_run(project):
    tried = "    try:\n        open('x' * 5000)\n    except OSError:\n        return True\n"
    project.write("app.py", f"def answer(case):\n{tried}def check(sample):\n{tried}")
    check = {"type": "python", "criterion": "correct", "callable": "app:check"}
    project.suite(count=3, system={"callable": "app:answer"}, evaluators=[check])
    assert project.cli("run").code == 0


@pytest.mark.parametrize("by_compare", [False, True])
def test_a_file_that_only_the_candidates_evaluator_opens_counts(project, by_compare):
    def decide():
        if not by_compare:
            return project.cli("run", "--baseline", "base.json")
        project.cli("run", "--out", "new.json")
        return project.cli("compare", "new.json", "base.json")

    project.write("slack", "1")
    time.sleep(1)  # A run's time is kept in whole seconds.
    with_check(project, "(sample.output - sample.input['n'] and int((HERE / 'slack').read_text()))")
    project.write("app.py", project.read("app.py").replace("len(PROMPT) * 0", "1"))
    assert decide().code == 0
    project.write("slack", "9")
    project.write("app.py", project.read("app.py").replace('["n"] + 1', '["n"] + 9'))
    run = decide()
    assert (run.code, "slack" in run.out) == (4, True)


def test_a_stored_verdict_does_not_outlive_the_file_that_it_came_from(project):
    with_check(project, "int((HERE / 'prompts' / ('tol' + '.txt')).read_text())")
    project.write("prompts/tol.txt", "-1")
    project.policy(NO_FAILURES)
    assert project.cli("run", "--reuse", "--json").json["metrics"]["correct"]["passed"] == 0


def test_a_file_that_the_evaluator_writes_for_itself_is_no_change(project):
    cache = "(HERE / 'seen').write_text(str(os.getpid())) * 0 + len((HERE / 'seen').read_text())"
    with_check(project, cache)
    assert project.cli("run", "--baseline", "base.json").code == 0


SCRIPT = """
    import sys
    from oloproof import evaluate
    import helpers

    LIMITS = {"most": 1}
    seen = []

    class Scale:
        EXTRA = 0

        def of(self, number):
            return number * 1

    def near(a, b):
        return Scale().of(abs(a - b)) <= LIMITS["most"] + helpers.slack() + Scale.EXTRA

    def unrelated():
        return 1

    def correct(sample):
        seen.append(sample)
        return near(sample.output, sample.expected)

    policy = {"rules": [{"id": "r", "metric": "correct", "kind": "regression_count",
                         "max_regressions": 0}]}
    suite = dict(system=lambda n: n, dataset=[{"input": 1, "expected": 1}], evaluators=[correct])
    print(evaluate(**suite, policy=policy, **{sys.argv[1]: "base.json"}).exit_code)
"""
HELPERS = "def slack():\n    return 0\n"


@pytest.mark.slow
def test_in_the_sdk_the_helpers_and_constants_of_an_evaluator_count(project):
    def exit_code(argument, old="", new=""):
        project.write("gate.py", SCRIPT.replace(old, new))
        project.write("helpers.py", HELPERS.replace(old, new))
        command = [sys.executable, "-B", "gate.py", argument]
        return int(subprocess.check_output(command, cwd=project.root, env=clean_environment()))

    exit_code("out")
    assert exit_code("baseline", "return 1", "return 2") == 0
    for old, new in [
        ("<=", "<"),
        ("* 1", "* 0"),
        ("A = 0", "A = 9"),
        ('"most": 1', '"most": 9'),
        ("n 0", "n 9"),
    ]:
        assert exit_code("baseline", old, new) == 4, old
