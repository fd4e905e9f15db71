"""What counts as evidence: copies, added cases, replicates, slices and outdated baselines."""

import numpy as np
import pytest
from msgspec.structs import replace
from scipy.stats import binom

from oloproof.engine.scheduler import EarlyStop
from oloproof.gate.decide import decide
from oloproof.gate.moves import failures_to_confirm
from oloproof.model.case import Attempt, Execution, Verdict
from oloproof.model.policy import Policy
from oloproof.model.run import Alignment
from tests.support.project import NO_FAILURES, NONE_BREAK, answering, numbered_cases
from tests.support.runs import RATE, SCORE, policy_of, run_of

FLOOR = {"id": "floor", "metric": "correct", "min": 0.8}
NO_BREAK = policy_of(kind="regression_count", max_regressions=0)


def ids(moves):
    return [move.after.id for move in moves]


def test_identical_cases_are_one_unit(project, serve):
    project.suite(serve(answering()).url, rules=[FLOOR])
    project.cases([numbered_cases(1)[0] | {"id": f"copy{n}"} for n in range(50)])
    result = project.cli("run", "--json").json
    assert (result["exit_code"], result["metrics"]["correct"]["observed"]) == (3, 50)
    assert result["metrics"]["correct"]["lower"] == pytest.approx(0.025)


@pytest.mark.parametrize("copy", [lambda n: {}, lambda n: {"metadata": {"copy": n}}])
def test_added_cases_do_not_rescue_a_rule(project, serve, copy):
    project.suite(serve(answering()).url, 100, [FLOOR])
    project.cli("run", "--out", "main.json")
    easy = [numbered_cases(100)[99] | {"id": f"easy{n}"} | copy(n) for n in range(250)]
    project.cases(numbered_cases(100) + easy)
    broken = serve(answering(wrong=range(50)))
    assert project.cli("run", "--baseline", "main.json", "--url", broken.url).code == 1
    assert project.cli("run", "--baseline", "main.json").code == 0


def test_added_cases_may_settle_a_rule_that_was_open():
    policy = policy_of(min=0.9)
    assert decide(run_of([1] * 60, policy=policy), policy, run_of([1] * 20)).exit_code == 0


def test_a_case_that_mostly_passed_and_now_always_fails_has_broken(project):
    project.write(
        "app.py",
        """
        import os
        from oloproof import current_case

        def answer(case):
            right = current_case().replicate % 5 and not os.environ.get("BROKEN")
            return {"answer": case["n"] if right else -1}
        """,
    )
    project.suite(count=3, rules=[NONE_BREAK], system={"callable": "app:answer"}, replicates=30)
    project.cli("run", "--out", "main.json")
    assert project.cli("run", "--baseline", "main.json").code == 0
    result = project.cli("run", "--baseline", "main.json", "--json", env={"BROKEN": "1"}).json
    assert (result["exit_code"], result["broke"]) == (1, ["c0", "c1", "c2"])


@pytest.mark.parametrize(
    ("before", "after", "code", "move"),
    [
        ((1, 1, 1), (1, 0, 1), 1, "broke"),
        ((1, 1, 0), (0, 0, 0), 1, "broke"),
        ((1, 1, None), (1, 1, 0), 1, "broke"),
        ((1, 1, 0), (0, 0, None), 3, None),
        ((1, 1, 1), (1, 1, None), 3, None),
        ((1, 1, 0), (1, 0, 0), 0, "flaky"),
        ((1, 0, 0), (0, 0, 0), 0, None),
        ((1, 0, None), (0, 0, 0), 0, None),
        ((1, 1, 0), (1, 1, 1), 0, "fixed"),
        ((0, 0, 0), (1, 1, 0), 0, "fixed"),
        ((0, 0, 0), (1, 0, 0), 0, "flaky"),
        ((1, 1, 1), (1, 1, 1), 0, None),
    ],
)
def test_the_rule_and_the_list_mean_the_same_by_broken(before, after, code, move):
    steady = [(1, 1, 1)] * 30
    result = decide(run_of([after, *steady]), NO_BREAK, run_of([before, *steady]))
    moves = {name: ids(getattr(result, name)) for name in ("broke", "fixed", "flaky")}
    assert (result.exit_code, result.decisions[0].count) == (code, move == "broke")
    assert {name: found for name, found in moves.items() if found} == (
        {move: ["c0"]} if move else {}
    )


@pytest.mark.parametrize(("calls", "cases"), [(3, 100), (7, 100), (8, 30), (25, 300)])
def test_no_pass_rate_confirms_a_false_break_too_often(calls, cases):
    rates = np.linspace(0, 1, 20_001)
    records = range(calls // 2 + 1, calls + 1)
    chance = sum(
        binom.pmf(passes, calls, rates) * (1 - rates) ** failures_to_confirm(passes, calls, cases)
        for passes in records
    )
    assert 0.002 < cases * chance.max() <= 0.0125


def test_scores_are_listed_by_their_fall():
    before, after = run_of([5, 5, 5, 5], SCORE), run_of([4, 9, 1, 5], SCORE)
    falls = decide(after, Policy(), before).worsened["m"]
    assert [(move.after.id, move.values) for move in falls] == [("c2", (5, 1)), ("c0", (5, 4))]
    lower_is_better = policy_of(kind="non_inferiority", margin=1, direction="max")
    assert ids(decide(after, lower_is_better, before).worsened["m"]) == ["c1"]


@pytest.mark.parametrize(
    ("outdated", "reason"), [(5, "regressions_within_limit"), (6, "baseline_outdated")]
)
def test_cases_that_the_base_changed_are_missing_from_the_baseline(outdated, reason):
    baseline = run_of([1] * 100)
    alignment = Alignment(baseline.id, outdated=tuple(f"c{n}" for n in range(outdated)))
    result = decide(run_of([1] * 100, alignment=alignment), NO_BREAK, baseline)
    assert (result.decisions[0].reason, result.differences["m"].baseline_missing) == (
        reason,
        outdated,
    )


def test_a_fixed_evaluator_shows_no_gain_on_outputs_that_are_withheld():
    def run(outcomes, metric):
        attempts = [Attempt(Execution(digest=d), {"m": Verdict(v)}) for d, v in outcomes]
        blank = run_of([0] * len(attempts), metric)
        pairs = zip(blank.cases, attempts, strict=True)
        return replace(blank, cases=tuple(replace(case, attempts=(a,)) for case, a in pairs))

    old = run([("same", "passed"), ("same", "failed"), ("x", "failed"), ("x", "passed")], RATE)
    new = [("same", "failed"), ("same", "passed"), ("y", "passed"), ("y", "failed")]
    change = decide(run(new, replace(RATE, revision=1)), Policy(), old).differences["m"]
    assert (change.gained, change.lost, change.baseline_missing) == (0, 1, 1)


def test_reused_latencies_are_not_compared(project, serve):
    fast = {
        "id": "fast",
        "metric": "p50",
        "kind": "non_inferiority",
        "margin": 9000,
        "direction": "max",
    }
    metrics = [{"id": "p50", "type": "quantile", "source": "latency_ms", "quantile": 0.5}]
    project.suite(serve(answering()).url, 20, [fast], metrics=metrics)
    job = {"OLOPROOF_JOB": "one"}
    project.cli("run", "--out", "main.json", env=job)
    assert project.cli("run", "--baseline", "main.json", env=job).code == 0
    reused = project.cli("run", "--baseline", "main.json", "--reuse", "--json", env=job).json
    assert reused["decisions"][0]["reason"] == "latency_not_comparable"


def test_a_run_never_stops_early_inside_a_group():
    groups, policy = [n // 7 for n in range(700)], policy_of(min=0.9)
    run = run_of([0] * 700, groups=groups, policy=policy, sequential=True)
    plan = replace(run, cases=tuple(replace(case, attempts=()) for case in run.cases))
    prefix = EarlyStop(plan, None).settled_prefix(list(run.cases))
    assert sum(bool(case.attempts) for case in prefix) == 14


def test_only_the_slice_that_a_rule_names_is_measured(project, serve):
    project.suite(serve(answering()).url, rules=[NO_FAILURES | {"scope": "slice/customer=c7"}])
    project.cases([case | {"metadata": {"customer": case["id"]}} for case in numbered_cases(300)])
    result = project.cli("run", "--json").json
    assert (result["exit_code"], list(result["slices"])) == (0, ["customer=c7"])


def test_slices_of_the_reference_and_the_input(project, serve):
    project.suite(serve(answering(wrong={1})).url, 3, slices=["expected.answer", "input.n"])
    slices = list(project.cli("run", "--json").json["slices"])
    assert (set(slices[:2]), len(slices)) == ({"expected.answer=1", "input.n=1"}, 6)
