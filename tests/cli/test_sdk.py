"""The SDK, in this process."""

import asyncio
import time

import pytest

import oloproof
from oloproof import assert_gate, compare, current_case, evaluate, evaluator, system
from tests.support.project import NO_FAILURES, NONE_BREAK, answering, numbered_cases


@pytest.fixture(autouse=True)
def _inside_project(project, monkeypatch):
    monkeypatch.chdir(project.root)


@system(name="echo", version="1")
async def echo(case):
    await asyncio.sleep(0)
    return {"answer": int(current_case().id[1:])}


@evaluator
def correct(sample):
    return sample.output == sample.expected


def in_code(function, *rules, **options):
    policy = {"rules": list(rules)} if rules else None
    cases = iter(numbered_cases(12))
    return evaluate(system=function, dataset=cases, evaluators=[correct], policy=policy, **options)


def test_a_suite_in_code_passes_its_gate():
    result = in_code(echo, NO_FAILURES)
    assert_gate(result)
    assert (result.gate, result.metrics["correct"].observed, result.run.system.name) == (
        "ALLOW",
        12,
        "echo",
    )


def test_assert_gate_fails_with_the_report_and_when_nothing_was_decided():
    with pytest.raises(AssertionError, match="observed_failures_exceed_limit"):
        assert_gate(in_code(lambda case: {"answer": 0}, NO_FAILURES))
    with pytest.raises(AssertionError, match="Nothing was decided"):
        assert_gate(in_code(echo))


def test_results_files_and_ids_all_compare():
    before, after = in_code(echo, out="before.json"), in_code(lambda case: {"answer": 0})
    for baseline in (before, "before.json", before.run_id):
        result = compare(after, baseline, policy={"rules": [NONE_BREAK]})
        assert (result.exit_code, result.differences["correct"].lost) == (1, 11)
    assert in_code(echo, NONE_BREAK, baseline=before).gate == "ALLOW"


def test_it_works_inside_a_running_event_loop():
    async def notebook_cell():
        return in_code(echo, NO_FAILURES, replicates=2)

    assert asyncio.run(notebook_cell()).gate == "ALLOW"


def test_a_config_file_with_parts_replaced(project, serve):
    project.suite(serve(answering(wrong={1})).url)
    assert evaluate().exit_code == 1
    assert evaluate("oloproof.yaml", system=echo).exit_code == 0


def test_a_score_takes_its_range_from_the_decorator():
    @evaluator(criterion="stars", score_range=(1, 5))
    def rate(sample):
        return 2 + sample.input["n"] % 2 * 2

    result = evaluate(system=echo, dataset=numbered_cases(10), evaluators=[rate])
    assert result.metrics["stars"].estimate == 3


@pytest.mark.parametrize("misbehave", [lambda: time.sleep(5), lambda: __import__("sys").exit(0)])
def test_a_function_cannot_hang_or_end_the_caller(misbehave):
    def answer(case):
        return misbehave() if case["n"] == 3 else {"answer": case["n"]}

    result = in_code({"callable": answer, "timeout_s": 0.5}, NO_FAILURES)
    assert (result.exit_code, result.metrics["correct"].missing) == (3, 1)


def test_a_mistake_raises_with_a_remedy():
    with pytest.raises(oloproof.ConfigError, match="Did you mean `replicates`"):
        in_code(echo, replicate=2)
    with pytest.raises(oloproof.ConfigError, match="dataset:1: unknown key `expect`"):
        evaluate(system=echo, dataset=[{"input": 1, "expect": 1}], evaluators=[correct])


def test_everything_exported_can_be_imported():
    assert all(callable(getattr(oloproof, name)) for name in oloproof.__all__)


def test_results_and_a_mapped_dataset(project):
    project.write("results.csv", "id,passed\na,true\nb,false\n")
    policy = {"rules": [NO_FAILURES | {"metric": "passed"}]}
    assert evaluate(results="results.csv", policy=policy).exit_code == 1
    with pytest.raises(oloproof.ConfigError, match="`replicates` does not apply"):
        evaluate(results="results.csv", replicates=2)
    dataset = {"path": "results.csv", "input": "id", "expected": "passed"}
    result = evaluate(system=lambda name: "true", dataset=dataset, evaluators=[correct])
    assert result.metrics["correct"].estimate == 0.5
