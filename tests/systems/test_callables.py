"""A Python function as the system, or as an evaluator."""

import os
import time

import pytest

import oloproof
from tests.support.folding import unfolded
from tests.support.project import NO_FAILURES


def with_code(project, source, count=6, **system):
    project.write("app.py", source)
    project.suite(count=count, system={"callable": "app:answer", **system})


@pytest.mark.parametrize(
    ("kind", "pause"), [("def", "time.sleep"), ("async def", "await asyncio.sleep")]
)
def test_the_current_case_is_right_under_concurrency(project, kind, pause):
    source = f"""
        import asyncio, random, time
        from oloproof import current_case, system

        @system(name="counter", version="v7")
        {kind} answer(case):
            {pause}(random.random() / 50)
            return {{"answer": int(current_case().id[1:])}}
    """
    with_code(project, source, 60)
    run = project.cli("run", "--json")
    assert (run.code, run.json["system_version"]) == (0, "v7")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("import not_installed", "ModuleNotFoundError at app.py:2"),
        ("raise SystemExit(0)", "SystemExit"),
        ("os._exit(0)", "ended the process"),
        ("os.kill(os.getpid(), 11)", "ended the process"),
        ("def (", "SyntaxError"),
        ("raise ValueError('no licence')", "ValueError: no licence"),
        ("pass", "has no attribute 'answer'"),
    ],
)
def test_a_failed_import_is_a_configuration_error(project, line, said):
    with_code(project, f"import os\n{line}\n")
    for command in ("check", "run"):
        finished = project.cli(command)
        assert finished.code == 2
        assert said in finished.err


@pytest.mark.slow
def test_an_import_that_hangs_is_a_configuration_error(project):
    with_code(project, "while True: pass", timeout_s=1)
    assert project.cli("run").code == 2


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("raise KeyError('x')", "KeyError"),
        ("raise SystemExit(0)", "SystemExit"),
        ("raise KeyboardInterrupt", "KeyboardInterrupt"),
        ("os._exit(0)", "CrashError"),
        ("os.kill(os.getpid(), 11)", "CrashError"),
        ("time.sleep(600)", "TimeoutError"),
        ("re.match('(a+)+b', 'a' * 99)", "TimeoutError"),
        ("return object()", "OutputError"),
        ("return float('nan')", "OutputError"),
        ("input()", "EOFError"),
    ],
)
def test_only_the_case_that_ends_crashes_or_hangs_goes_missing(project, line, cause):
    source = f"""
        import os, re, time
        def answer(case):
            if case["n"] == 2:
                {line}
            return {{"answer": case["n"]}}
    """
    with_code(project, source, timeout_s=1)
    run = project.cli("run", "--json")
    ((said, cases),) = run.json["missing"].items()
    assert (run.code, said.partition(":")[0], cases) == (3, cause, ["c2"])
    assert run.json["metrics"]["correct"]["passed"] == 5


def test_nothing_that_user_code_starts_outlives_the_run(project):
    source = """
        import pathlib, subprocess, threading, time
        threading.Thread(target=time.sleep, args=(600,)).start()
        pathlib.Path("child").write_text(str(subprocess.Popen(["sleep", "600"]).pid))
        def answer(case):
            return {"answer": case["n"]}
    """
    with_code(project, source)
    assert project.cli("run").code == 0
    time.sleep(0.2)
    with os.popen(f"ps -o stat= -p {project.read('child')}") as listing:
        assert listing.read().strip()[:1] in ("", "Z")


def test_prints_and_secrets_stay_out_of_the_document_and_the_store(project):
    source = """
        import os
        print("::error::loading")
        def answer(case):
            os.write(1, b"\\x1b[2J raw \\xff\\n")
            print("key is", os.environ["VENDOR_API_KEY"])
            raise RuntimeError("refused " + os.environ["VENDOR_API_KEY"])
    """
    with_code(project, source, 1)
    run = project.cli("run", "--json", "--out", "run.json", env={"VENDOR_API_KEY": "sk-abc123xyz"})
    assert run.json["exit_code"] == 3
    assert "key is [redacted]" in run.err
    assert "::error" not in run.err
    assert "\x1b" not in run.err
    assert b"abc123xyz" not in project.stored_bytes() + run.text.encode()


def test_editing_the_function_or_what_it_uses_ends_reuse(project):
    project.write("helper.py", "def shift(n):\n    return n\n")
    source = (
        "from helper import shift\ndef answer(case):\n    return {'answer': shift(case['n'])}\n"
    )
    with_code(project, source, version="same")
    project.cli("run")
    assert "execution 6 hit" in project.cli("run", "--reuse").out
    project.write("helper.py", "def shift(n):\n    return n + 1\n")
    assert project.cli("run", "--reuse").code == 1


SHIFTS = {
    "a module on the path": ("lib/helper.py", "sys.path.append('lib')\nimport helper", "helper.BY"),
    "a module above the suite": ("../up.py", "sys.path.append('..')\nimport up", "up.BY"),
    "a module imported by name": ("helper.py", "", "importlib.import_module('helper').BY"),
    "a package's own file": ("pkg/__init__.py", "", "importlib.import_module('pkg').BY"),
    "a prompt read at import": ("prompts/a.j2", "BY = read()", "BY"),
    "a prompt read by each call": ("prompts/a.j2", "", "read()"),
    "a prompt read by the first call": ("prompts/a.j2", "read = functools.cache(read)", "read()"),
}


@pytest.mark.parametrize(("file", "setup", "shift"), SHIFTS.values(), ids=list(SHIFTS))
def test_editing_any_file_that_the_function_reads_ends_reuse(project, file, setup, shift):
    project.write(file, "BY = 0")
    source = [
        "import functools, importlib, pathlib, sys",
        "def read():\n    return int(pathlib.Path('prompts', 'a.j2').read_text()[4:])",
        setup,
        f"def answer(case):\n    return {{'answer': case['n'] + {shift}}}",
    ]
    with_code(project, "\n".join(source))
    project.cli("run", "--out", "run.json")
    assert "execution 6 hit" in project.cli("run", "--reuse").out
    project.write(file, "BY = 10")
    assert "execution 0 hit" in project.cli("run", "--reuse").out
    again = project.cli("run", "--reuse")
    assert (again.code, "execution 6 hit" in again.out) == (1, True)


class Shifter:
    def __init__(self, by):
        self.by = by

    def answer(self, case):
        return {"answer": case["n"] + self.by}


SHIFT = 0


def shifted(n):
    return n + SHIFT


def test_editing_what_a_function_object_uses_ends_reuse(project, monkeypatch):
    def code(system):
        config = project.root / "oloproof.yaml"
        result = oloproof.evaluate(config, system=system, reuse=True)
        return result.exit_code, result.run.cache.execution_hits

    def through_helper(case):
        return {"answer": shifted(case["n"])}

    with_code(project, "")
    assert [code(Shifter(by).answer) for by in (0, 0, 1)] == [(0, 0), (0, 6), (1, 0)]
    assert [code(through_helper), code(through_helper)] == [(0, 0), (0, 6)]
    monkeypatch.setitem(globals(), "SHIFT", 1)
    assert code(through_helper) == (1, 0)


def with_evaluator(project, body, rule=NO_FAILURES, **settings):
    project.write("app.py", "def answer(case):\n    return case['n']\n")
    project.write(
        "checks.py", f"from oloproof import evaluator\n@evaluator\ndef check(c):\n    {body}\n"
    )
    evaluators = [
        {"type": "python", "criterion": "correct", "callable": "checks:check", **settings}
    ]
    project.suite(count=40, rules=[rule], system={"callable": "app:answer"}, evaluators=evaluators)


def test_a_python_check_sees_the_case_and_gives_a_reason(project):
    with_evaluator(
        project, "return c.output == c.expected['answer'] != 3, f'n is {c.input[\"n\"]}'"
    )
    assert project.cli("run").code == 1
    assert "correct: failed\n    n is 3" in project.cli("inspect", "latest", "--failures").out


def test_a_python_score_is_gated_within_its_range(project):
    rule = {"id": "good", "metric": "correct", "min": 3}
    with_evaluator(project, "return 4 + c.output % 2", rule, score_range=[1, 5])
    run = project.cli("run", "--json")
    assert (run.code, run.json["metrics"]["correct"]["estimate"]) == (0, 4.5)


@pytest.mark.parametrize(
    ("body", "settings"),
    [
        ("return 1 / 0", {}),
        ("pass", {}),
        ("return 'no'", {}),
        ("return 0.9", {}),
        ("return 7", {"score_range": [0, 1]}),
    ],
)
def test_an_evaluator_that_errs_leaves_the_case_missing(project, body, settings):
    with_evaluator(project, body, {"id": "any", "metric": "correct", "min": 0}, **settings)
    run = project.cli("run", "--json")
    assert (run.code, run.json["metrics"]["correct"]["missing"]) == (3, 40)


def test_secrets_under_their_usual_names_are_masked_even_in_part(project):
    names = ["PGPASSWORD", "MYSQL_PWD", "OPENAI_API_KEYS", "SLACK_WEBHOOK_URL", "clientSecret"]
    env = {name: f"{number}hidden-value" for number, name in enumerate(names)}
    env |= {"DATABASE_URL": "postgres://app:5hidden-value@db", "COOKIE": "id=6hidden-value; a=b"}
    source = """
        def answer(case):
            return {"answer": [f"{n}hidden" + "-value" for n in range(7)] + [100000]}
    """
    with_code(project, source, 1)
    project.cli("run", env=env | {"MAX_TOKENS": "100000"})
    shown = project.cli("inspect", "latest", "--case", "c0").out
    assert '"[redacted]", ' * 7 + "100000" in unfolded(shown)


CRASHES_ONCE = """
    import os, pathlib, time
    def answer(case):
        time.sleep(0.2)
        if case["n"] == 0 and not os.path.exists("crashed"):
            pathlib.Path("crashed").touch()
            os._exit(1)
        time.sleep(0.1)
        return {"answer": case["n"]}
"""


def test_a_call_that_crashes_by_itself_is_missing_although_it_would_work_again(project):
    project.write("app.py", CRASHES_ONCE)
    project.suite(count=2, system={"callable": "app:answer"}, concurrency={"system": 1})
    run = project.cli("run", "--json")
    assert (run.code, list(run.json["missing"].values())) == (3, [["c0"]])


def test_calls_that_were_lost_together_count_as_retried(project):
    with_code(project, CRASHES_ONCE, count=2)
    assert project.cli("run", "--json").json["calls"]["retried"] == 2
