"""Ways in which a gate could be talked into passing without evidence."""

import pytest
from msgspec.structs import replace

from oloproof import compare, evaluate
from oloproof.gate.decide import decide
from oloproof.model.policy import GateOptions, Inference, Policy, Rule
from tests.support.project import (
    ANSWER_IS_RIGHT,
    NO_FAILURES,
    NONE_BREAK,
    answering,
    numbered_cases,
)
from tests.support.runs import RATE, SCORE, policy_of, run_of

NO_WORSE = Rule("r", "m", "non_inferiority", margin=0.05, block_on=("FAIL",))


def test_a_value_beyond_its_range_is_not_counted_as_the_ranges_end():
    result = decide(run_of([0] * 99 + [5000], SCORE), policy_of(max=2, block_on=()))
    assert (result.exit_code, result.decisions[0].reason) == (3, "value_outside_range")


@pytest.mark.parametrize(
    "edited",
    [
        Policy((replace(NO_WORSE, inference=Inference(0.9999)),)),
        Policy((replace(NO_WORSE, inference=Inference(0.95, "bounded_paired_difference@1")),)),
        Policy((replace(NO_WORSE, min_judge_agreement=0.99),)),
        Policy((NO_WORSE,), early_stopping=True),
    ],
)
def test_where_doubt_does_not_block_more_doubt_is_a_weakening(edited):
    baseline = run_of([1] * 20, policy=Policy((NO_WORSE,)))
    assert decide(run_of([1] * 20, policy=edited), edited, baseline).exit_code == 4


def test_a_run_that_stopped_early_cannot_leave_another_rule_undecided():
    stopped = run_of([1] * 10, status="stopped_early", sequential=True)
    assert decide(stopped, Policy((NO_WORSE,)), run_of([1] * 10)).exit_code == 3


def test_early_stopping_does_not_take_a_review_for_a_decision(project, serve):
    project.suite(serve(answering(wrong=range(0, 400, 3))).url, 400)
    rule = {"id": "floor", "metric": "correct", "min": 0.8, "requires_manual_review": True}
    project.policy(rule, early_stopping=True, block_on=["FAIL", "MANUAL_REVIEW"])
    assert project.cli("run", "--accept").code == 1


def test_acceptance_does_not_clear_missing_cases():
    run = run_of([1] + [None] * 19, replace(RATE, version="v2"))
    assert (
        decide(run, Policy((NO_WORSE,)), run_of([1] * 20), GateOptions(accepted_by="x")).exit_code
        == 3
    )


def test_a_new_slice_with_its_rule_is_free(project, serve):
    project.suite(serve(answering()).url, rules=[NONE_BREAK])
    project.cli("run", "--out", "main.json")
    project.cases([*numbered_cases(10), *numbered_cases(12, metadata={"kind": "new"})[10:]])
    project.policy(NONE_BREAK, NONE_BREAK | {"id": "new", "scope": "slice/kind=new"})
    result = project.cli("run", "--baseline", "main.json", "--json").json
    assert (result["exit_code"], result["undecided"]) == (0, ["new"])


def test_relaxing_the_policy_between_run_and_compare_needs_review(project, serve):
    project.suite(serve(answering()).url, rules=[NONE_BREAK])
    project.cli("run", "--out", "main.json")
    project.cli("run", "--url", serve(answering(wrong={1})).url, "--out", "new.json")
    project.policy(NONE_BREAK | {"max_regressions": 1})
    assert project.cli("compare", "new.json", "main.json").code == 4
    assert project.cli("run", "--baseline", "main.json", "--out", "./main.json").code == 2


def test_a_renamed_field_is_not_a_gain(project, serve):
    service = serve(answering())
    project.suite(service.url, rules=[NONE_BREAK])
    project.cli("run", "--out", "main.json")
    service.answer = lambda request: {"result": answering(wrong={1})(request)["answer"]}
    renamed = ANSWER_IS_RIGHT | {"field": "result", "expected_field": "answer"}
    project.config(service.url, evaluators=[renamed])
    result = project.cli("run", "--baseline", "main.json", "--json").json
    assert (result["decisions"][0]["reason"], result["fixed"]) == ("baseline_not_regradable", [])


def test_saving_text_references_as_cells_is_not_a_gain(project, serve):
    service = serve(lambda request: {"answer": 7})
    project.suite(service.url, rules=[NONE_BREAK])
    project.cases([{"id": "a", "input": "q", "expected": {"answer": "7"}}])
    project.cli("run", "--out", "main.json")
    project.write("cases.csv", "id,input,expected.answer\na,q,7\n")
    project.config(service.url, dataset="cases.csv")
    result = project.cli("run", "--baseline", "main.json", "--json").json
    assert (result["exit_code"], result["fixed"]) == (4, [])


REGISTERED = """
    CHECKS = []
    def register(function):
        CHECKS.append(function)
    @register
    def same(a, b):
        return a == b
    def check(sample):
        return CHECKS[0](sample.output["answer"], sample.expected["answer"])
"""
CALLS_SAME = (
    "def check(sample):\n    return same(sample.output['answer'], sample.expected['answer'])"
)
READS_FILE = """
    def check(sample):
        return sample.expected["answer"] - sample.output["answer"] <= int(open("slack.json").read())
"""


@pytest.mark.parametrize(
    ("files", "old", "new"),
    [
        ({"checks.py": REGISTERED}, "==", "<="),
        ({"checks.py": f"from operator import eq as same\n{CALLS_SAME}"}, "eq as", "le as"),
        ({"checks.py": READS_FILE, "slack.json": "0"}, "0", "99"),
        (
            {
                "checks.py": f"import sys\nsys.path += ['src']\nfrom lib import *\n{CALLS_SAME}",
                "src/lib.py": "def same(a, b):\n    return a == b",
            },
            "==",
            "<=",
        ),
    ],
)
def test_a_python_evaluator_loosened_indirectly_is_not_a_gain(project, serve, files, old, new):
    evaluators = [{"type": "python", "criterion": "correct", "callable": "checks:check"}]
    project.suite(serve(answering(wrong={1})).url, rules=[NONE_BREAK], evaluators=evaluators)
    for name, source in files.items():
        project.write(name, source)
    assert (
        project.cli("run", "--out", "main.json", "--json").json["metrics"]["correct"]["passed"] == 9
    )
    project.write(name, project.read(name).replace(old, new))
    result = project.cli("run", "--baseline", "main.json", "--json").json
    assert (result["exit_code"], result["fixed"], result["metrics"]["correct"]["passed"]) == (
        4,
        [],
        10,
    )


def test_evaluators_made_from_different_lists_are_different_evaluators(project, monkeypatch):
    monkeypatch.chdir(project.root)
    project.policy(NO_FAILURES | {"max_failures": 99})

    def run(words):
        evaluator = {"type": "python", "criterion": "correct"}
        evaluator["callable"] = lambda sample: sample.output not in words
        policy = {"rules": [NO_FAILURES]}
        return evaluate(
            system=str, dataset=[{"input": "a"}], evaluators=[evaluator], policy=policy, reuse=True
        )

    lenient, strict = run(["b"]), run(["a"])
    assert (lenient.exit_code, strict.exit_code, compare(strict, lenient).exit_code) == (0, 1, 1)


def test_reuse_notices_a_parameter_that_only_sounds_secret(project, serve):
    service = serve(answering())
    for prompt in ("old", "new"):
        project.suite(service.url, http={"query": {"prompt_key": prompt}})
        project.cli("run", "--reuse")
    assert len(service.calls) == 20
