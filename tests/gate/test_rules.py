"""Each rule kind, state, reason and exit code."""

import pytest
from msgspec.structs import replace

from oloproof.gate.decide import decide
from oloproof.model.policy import Policy, Rule
from tests.support.runs import MEDIAN, SCORE, policy_of, run_of


def outcomes(passed, failed=0, missing=0):
    return [1] * passed + [0] * failed + [None] * missing


def ruling(after, before=None, metric=None, **rule):
    kinds = {"metric": metric} if metric else {}
    result = decide(run_of(after, **kinds), policy_of(**rule), before and run_of(before, **kinds))
    return result.exit_code, result.decisions[0].reason


COUNT = {"kind": "observed_count", "max_failures": 2}


@pytest.mark.parametrize(
    ("after", "rule", "expected"),
    [
        # 15 of 20 is [0.509, 0.913].
        (outcomes(15, 5), {"min": 0.5}, (0, "lower_bound_meets_minimum")),
        (outcomes(15, 5), {"min": 0.51}, (3, "interval_overlaps_threshold")),
        (outcomes(15, 5), {"min": 0.92}, (1, "upper_bound_below_minimum")),
        (outcomes(15, 5), {"max": 0.92}, (0, "upper_bound_meets_maximum")),
        (outcomes(15, 5), {"max": 0.5}, (1, "lower_bound_above_maximum")),
        (outcomes(15, 0, 5), {"min": 0.5}, (0, "lower_bound_meets_minimum")),
        (outcomes(15, 0, 5), {"min": 0.51, "block_on": ()}, (3, "too_many_missing")),
        (outcomes(15, 4, 1), {"min": 0.51, "block_on": ()}, (0, "interval_overlaps_threshold")),
        (outcomes(0, 0, 5), {"min": 0, "block_on": ()}, (3, "no_observations")),
        (outcomes(8, 1, 1), COUNT, (0, "observed_failures_within_limit")),
        (outcomes(8, 2, 1), COUNT, (3, "missing_could_change_outcome")),
        (outcomes(8, 3, 9), COUNT, (1, "observed_failures_exceed_limit")),
        (
            [(1, 1, 0), (0, 0, 0), (0, 1, None), (1, 1, 1)],
            COUNT,
            (1, "observed_failures_exceed_limit"),
        ),
        (outcomes(20), {"min": 0.5, "requires_manual_review": True}, (4, "policy_requires_review")),
        (
            outcomes(0, 20),
            {"min": 0.5, "requires_manual_review": True},
            (1, "upper_bound_below_minimum"),
        ),
    ],
)
def test_a_rule_on_one_run(after, rule, expected):
    assert ruling(after, **rule) == expected


HALF, ALL = outcomes(100, 100), outcomes(200)
BETTER = {"kind": "superiority"}
NO_WORSE = {"kind": "non_inferiority", "margin": 0.05}
SAME = {"kind": "equivalence", "margin": 0.05}
BREAKS = {"kind": "regression_count", "max_regressions": 1}


@pytest.mark.parametrize(
    ("after", "before", "rule", "expected"),
    [
        (ALL, HALF, BETTER, (0, "difference_above_zero")),
        (HALF, ALL, BETTER, (1, "difference_below_zero")),
        (HALF, HALF, BETTER, (3, "interval_overlaps_zero")),
        (HALF, ALL, BETTER | {"direction": "max"}, (0, "difference_above_zero")),
        (HALF, HALF, NO_WORSE, (0, "lower_bound_above_margin")),
        (HALF, ALL, NO_WORSE, (1, "upper_bound_below_margin")),
        (outcomes(190, 10), ALL, NO_WORSE, (3, "interval_overlaps_margin")),
        (ALL, HALF, NO_WORSE | {"direction": "max"}, (1, "upper_bound_below_margin")),
        (HALF, HALF, SAME, (0, "interval_within_margins")),
        (ALL, HALF, SAME, (1, "interval_outside_margins")),
        (outcomes(110, 90), HALF, SAME, (3, "interval_overlaps_margins")),
        ([0, 1, 1, None], [1, 0, 0, 0], BREAKS, (0, "regressions_within_limit")),
        ([0, 0, 1, 1], [1, 1, 0, 0], BREAKS, (1, "regressions_exceed_limit")),
        ([0, None, 1], [1, 1, 1], BREAKS, (3, "missing_could_change_outcome")),
        (outcomes(180, 0, 20), ALL, NO_WORSE | {"block_on": ()}, (3, "too_many_missing")),
        (ALL, outcomes(190, 0, 10), NO_WORSE, (0, "lower_bound_above_margin")),
        (ALL, outcomes(189, 0, 11), NO_WORSE | {"block_on": ()}, (3, "too_many_missing")),
        (ALL, outcomes(0, 0, 200), BREAKS | {"block_on": ()}, (3, "no_observations")),
    ],
)
def test_a_comparison(after, before, rule, expected):
    assert ruling(after, before, **rule) == expected


def test_scores_and_quantiles_take_the_same_rules():
    high, low = [8, 9] * 40, [6, 7] * 40
    assert ruling(high, metric=SCORE, min=7.5) == (0, "lower_bound_meets_minimum")
    assert ruling(low, high, SCORE, kind="non_inferiority", margin=0.5)[0] == 1
    fast, slow = list(range(100, 200)), list(range(200, 300))
    assert ruling(fast, metric=MEDIAN, max=165) == (0, "upper_bound_meets_maximum")
    assert ruling(slow, fast, MEDIAN, kind="non_inferiority", direction="max", margin=50)[0] == 1
    assert ruling(fast, slow, MEDIAN, kind="superiority", direction="max")[0] == 0


def test_a_quantile_with_too_few_cases_has_no_bound():
    result = decide(run_of([5] * 71, replace(MEDIAN, quantile=0.95)), policy_of(max=1e9))
    assert (result.exit_code, result.metrics["m"].upper) == (3, float("inf"))
    assert result.decisions[0].outlook.state == "PASS"


def test_exit_codes_have_a_precedence():
    fails, unsure = Rule("a", "m", min=0.99), Rule("b", "m", min=0.7)
    review = Rule("c", "m", min=0.1, requires_manual_review=True)

    def code(*rules, status="complete"):
        return decide(run_of(outcomes(15, 5), status=status), Policy(rules)).exit_code

    assert [code(unsure, review, fails), code(unsure, review), code(unsure)] == [1, 4, 3]
    assert [code(fails, status="interrupted"), code(review, status="interrupted")] == [1, 5]
    assert decide(run_of(outcomes(15, 5)), Policy((replace(fails, block_on=()),))).gate == "WARN"


def test_flaky_cases_are_listed_apart_from_broken_ones():
    before, after = [(1, 1)] * 3 + [(0, 0), (0, 1)], [(1, 1), (1, 0), (0, 0), (1, 1), (1, 0)]
    result = decide(run_of(after), Policy(), run_of(before))
    listed = [
        [move.after.id for move in moves] for moves in (result.flaky, result.broke, result.fixed)
    ]
    assert listed == [["c4"], ["c1", "c2"], ["c3"]]


@pytest.mark.parametrize("compared", [False, True])
def test_repeats_and_related_cases_do_not_count_as_new_ones(compared):
    def width(spread, groups=None):
        run, baseline = (
            run_of(spread(outcomes(*side)), groups=groups) for side in ((30, 10), (36, 4))
        )
        result = decide(run, Policy(), baseline)
        bounds = (result.differences if compared else result.metrics)["m"]
        return bounds.upper - bounds.lower

    alone = width(list)
    assert width(lambda values: [(value,) * 10 for value in values]) >= alone
    assert width(lambda values: values * 10, list(range(40)) * 10) >= alone
    assert width(lambda values: values * 10) < alone / 2


def test_the_number_of_cases_that_would_settle_it_does_settle_it():
    policy = policy_of(min=0.7)
    more = decide(run_of(outcomes(16, 4)), policy).decisions[0].outlook.more_cases
    codes = [
        decide(run_of(outcomes(4 * n, n)), policy).exit_code
        for n in ((20 + more) // 7, (30 + more) // 5)
    ]
    assert codes == [3, 0]
    assert decide(run_of(outcomes(14, 6)), policy).decisions[0].outlook.more_cases is None
