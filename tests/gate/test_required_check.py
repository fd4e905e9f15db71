"""`for_each`, `relative_margin`, overrides and repeated attempts."""

import numpy as np
import pytest
from msgspec.structs import replace

from oloproof.gate.decide import decide
from oloproof.model.policy import GateOptions, Inference, Override, Policy, Rule
from oloproof.model.run import Metric
from tests.support.flaky import HOLDS
from tests.support.project import answering, numbered_cases
from tests.support.runs import MEDIAN, SCORE, policy_of, run_of

NO_WORSE = Rule("r", "m", "non_inferiority", margin=0.05, overridable=True)
EACH = replace(NO_WORSE, for_each="class")
OVERRIDE = GateOptions(override=Override("tester", "a known trade-off"))
COST = Metric("m", "score", "latency_ms", "v1", low=0, high=0.5)


def in_classes(values, size, **fields):
    run = run_of(values, **fields)
    cases = (replace(c, slices={"class": str(n // size)}) for n, c in enumerate(run.cases))
    return replace(run, cases=tuple(cases))


def each(after, size=20, rule=EACH, options=None):
    policy = Policy((rule,))
    baseline = in_classes([1] * len(after), size, policy=policy)
    return decide(in_classes(after, size, policy=policy), policy, baseline, options)


def test_for_each_blocks_on_a_slice_that_is_shown_to_fail_and_names_the_unsettled():
    result = each([1] * 20 + [0] * 15 + [1] * 5 + [0] * 20 + [1] * 140)
    (decision,) = result.decisions
    assert (result.exit_code, decision.reason) == (1, "slice_fails")
    assert (decision.failing_slices, len(decision.unsettled_slices)) == (("class=2", "class=1"), 8)
    assert result.collapsed == (("m", "class=2"), ("m", "class=1"))
    assert list(result.slices)[:2] == ["class=2", "class=1"]


def test_for_each_allows_for_the_number_of_slices():
    one_slice = [0] * 9 + [1] * 11
    assert each(one_slice).exit_code == 1
    result = each(one_slice + [1] * 20 * 49)
    assert (result.exit_code, result.decisions[0].reason) == (0, "no_slice_fails")
    assert result.decisions[0].unsettled_slices[0] == "class=0"


def test_a_loss_in_every_slice_blocks_although_no_single_one_shows_it():
    result = each([0, 1, 1, 1] * 50, size=4)
    assert (result.exit_code, result.decisions[0].reason) == (1, "upper_bound_below_margin")


@pytest.mark.parametrize(("errors", "code"), [(1, 0), (2, 3), (10, 3)])
def test_a_slice_cannot_hide_in_errors(errors, code):
    assert each([None] * errors + [1] * (400 - errors), size=10).exit_code == code


def test_for_each_cannot_pass_without_a_baseline():
    policy, required = Policy((EACH,)), GateOptions(baseline_required=True)
    assert decide(in_classes([1] * 20, 10), policy, None, required).exit_code == 3


@pytest.mark.slow
def test_one_of_77_classes_collapses(project, serve):
    cases = [c | {"metadata": {"class": n // 13}} for n, c in enumerate(numbered_cases(77 * 13))]
    rule = {key: HOLDS[key] for key in ("id", "metric", "kind", "margin")}
    rules = [rule | {"for_each": "metadata.class"}]
    project.suite(serve(answering(wrong=range(4))).url, rules=rules, replicates="auto")
    project.cases(cases)
    project.cli("run", "--out", "main.json")
    collapsed = serve(answering(wrong=range(13)))
    run = project.cli("run", "--baseline", "main.json", "--url", collapsed.url)
    assert (run.code, "class=0" in run.out, len(collapsed.calls)) == (1, True, 1001 + 13)


def relative(before, after, metric=COST, margin=0.1, direction="max"):
    rule = {
        "relative_margin": margin,
        "direction": direction,
        "inference": Inference(relative=True),
    }
    policy = policy_of(kind="non_inferiority", **rule)
    return decide(run_of(list(after), metric), policy, run_of(list(before), metric))


COSTS = np.random.default_rng(0).lognormal(-6, 0.8, 100)


@pytest.mark.parametrize(
    ("factor", "code"), [(1, 0), (1.03, 0), (0.5, 0), (1.1, 3), (3, 1), (1000, 1)]
)
def test_a_relative_margin_on_costs_that_are_tiny_beside_their_range(factor, code):
    result = relative(COSTS, COSTS * factor)
    assert result.exit_code == code
    assert result.differences["m"].estimate == pytest.approx(factor - 1, abs=1e-6)


def test_a_few_huge_rises_do_not_pass_a_relative_margin():
    assert relative(COSTS, [0.4, *COSTS[1:]]).exit_code == 3


def test_a_cost_that_was_zero():
    assert [relative([0] * 60, [now] * 60).exit_code for now in (0, 0.001)] == [0, 1]


def test_a_relative_margin_on_a_quantile_and_on_a_score():
    times = np.linspace(100, 110, 100)
    assert [relative(times, times * x, MEDIAN).exit_code for x in (1, 1.1, 1.5)] == [0, 3, 1]
    scores = [relative([8] * 200, [now] * 200, SCORE, direction="min") for now in (7.9, 7.2, 6)]
    assert [result.exit_code for result in scores] == [0, 3, 1]


def test_a_margin_in_percent_offers_both_meanings(project):
    project.suite("http://unused.invalid", rules=[HOLDS | {"margin": "10%"}])
    message = project.cli("check").err
    assert "`relative_margin: 0.1`" in message
    assert "`margin: 0.1`" in message


def overridden(after, rule=NO_WORSE, base_rule=None, options=OVERRIDE, **fields):
    policy, base = Policy((rule,)), Policy((base_rule or rule,))
    baseline = run_of([1] * len(after), policy=base)
    return decide(run_of(after, policy=policy, **fields), policy, baseline, options)


LOSS = [0] * 30 + [1] * 70


@pytest.mark.parametrize("after", [LOSS, [0] * 5 + [1] * 95, [*LOSS[:-3], None, None, None]])
def test_an_override_clears_a_block_that_the_results_caused(after):
    blocked, result = overridden(after, options=GateOptions()), overridden(after)
    assert (blocked.gate, blocked.decisions[0].overridable) == ("BLOCK", True)
    assert (result.gate, result.exit_code) == ("WARN", 0)
    assert result.decisions[0].override == OVERRIDE.override


@pytest.mark.parametrize(
    "situation",
    [
        {"after": LOSS[:-10] + [None] * 10},
        {"after": [None] * 10 + [1] * 90},
        {"after": [None] * 100},
        {"after": LOSS, "status": "interrupted"},
        {"after": LOSS, "rule": replace(NO_WORSE, overridable=False)},
        {"after": LOSS, "rule": replace(NO_WORSE, requires_manual_review=True)},
        {"after": LOSS, "options": replace(OVERRIDE, overridable=())},
        {
            "after": LOSS,
            "base_rule": replace(NO_WORSE, overridable=False),
            "options": replace(OVERRIDE, accepted_by="tester"),
        },
        {
            "after": [None] + [1] * 99,
            "rule": Rule("r", "m", "regression_count", max_regressions=0, overridable=True),
        },
    ],
)
def test_an_override_clears_nothing_else(situation):
    assert overridden(**situation).gate == "BLOCK"


def test_an_override_of_for_each():
    assert each([0] * 20 + [1] * 380, options=OVERRIDE).gate == "WARN"
    assert each([0] * 20 + [None] * 5 + [1] * 375, options=OVERRIDE).gate == "BLOCK"


def test_an_override_leaves_a_passing_rule_alone():
    result = overridden([1] * 100)
    assert (result.gate, result.decisions[0].override) == ("ALLOW", None)


def test_each_further_attempt_is_allowed_half_the_error():
    def code(cases, attempt):
        return overridden([1] * cases, options=GateOptions(attempt=attempt)).exit_code

    assert [code(73, 1), code(73, 2), code(95, 2), code(95, 3)] == [0, 3, 0, 3]


def test_another_attempt_does_not_help_a_rule_that_passes_when_unsure():
    lenient = replace(NO_WORSE, block_on=("FAIL",))
    assert overridden([0] * 12 + [1] * 88, lenient, options=GateOptions(attempt=9)).exit_code == 1
