"""A baseline that is older than the base branch's suite cannot vouch for what changed since."""

import pytest
from msgspec.structs import replace

from oloproof import evaluate
from oloproof.engine.comparison import compare_runs
from oloproof.run_file import decode_run, encode_run
from oloproof.suite.suite import load_suite
from tests.support.project import NONE_BREAK

HOLDS = {"id": "holds", "metric": "correct", "kind": "non_inferiority", "margin": 0.2}
RIGHT = {"type": "exact_match", "criterion": "correct"}


def rows(label, reworded=0):
    return [{"input": f"{'Q' if n < reworded else 'q'}{n}", "expected": label} for n in range(40)]


def answers(label, wrong=0):
    return lambda text: "wrong" if int(text[1:]) < wrong else label


def regex(pattern):
    return {"type": "regex", "criterion": "correct", "pattern": pattern}


@pytest.fixture
def decided(project, monkeypatch):
    """Records a baseline, changes the suite on the base branch, and gates a change on that."""
    monkeypatch.chdir(project.root)
    project.policy(HOLDS, NONE_BREAK)

    def decide(cases, evaluator, system, before=RIGHT):
        project.cases(rows("old"))
        project.config(system={"callable": "app:answer"}, evaluators=[before])
        baseline = evaluate(system=answers("old"), out="main.json").run
        project.cases(cases)
        project.config(system={"callable": "app:answer"}, evaluators=[evaluator])
        run = evaluate(system=system, baseline=baseline).run
        base_suite = load_suite(project.root / "oloproof.yaml").outline
        base_suite = replace(base_suite, system_settings=run.system_settings)
        result = compare_runs(run, baseline, base_suite=base_suite)
        travelled = decode_run(b"".join(encode_run(result.run)), "run.json")
        assert compare_runs(travelled, baseline).decisions == result.decisions
        return result

    return decide


@pytest.mark.parametrize(
    ("cases", "before", "evaluator", "system", "outdated"),
    [
        (rows("new"), RIGHT, RIGHT, answers("new", wrong=28), 40),
        (rows("old", reworded=38), RIGHT, RIGHT, answers("old", wrong=38), 38),
        (rows("old"), regex("^old$"), regex("^new$"), answers("new", wrong=28), 40),
    ],
    ids=["labels renamed", "cases reworded", "evaluator edited"],
)
def test_what_the_base_changed_is_missing(decided, cases, before, evaluator, system, outdated):
    result = decided(cases, evaluator, system, before)
    assert (result.exit_code, len(result.run.alignment.outdated)) == (3, outdated)
    assert (result.differences["correct"].gained, result.changes) == (0, ())


def test_an_edited_evaluator_that_changes_no_verdict_outdates_nothing(decided):
    result = decided(rows("old"), regex("^(old|new)$"), answers("old"), regex("^old$"))
    assert (result.gate, result.run.alignment.outdated) == ("ALLOW", ())
