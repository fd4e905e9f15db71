"""The gate at its edges: exact ties, rules that cannot fit, stopping, and confirming a break."""

import pytest
from msgspec.structs import replace

from oloproof.gate.decide import decide, is_settled
from oloproof.gate.rule_kinds import RULE_KINDS
from oloproof.model.errors import ConfigError
from oloproof.model.policy import GateOptions, Inference, Override, Policy, Rule
from oloproof.model.run import Metric
from tests.support.edits import sliced
from tests.support.runs import MEDIAN, RATE, SCORE, policy_of, run_of

PASS, FAIL, OPEN = "PASS", "FAIL", "INSUFFICIENT_EVIDENCE"
NO_WORSE = Rule("r", "m", "non_inferiority", margin=0.05)
NO_BREAK = Rule("breaks", "m", "regression_count", max_regressions=0)


@pytest.mark.parametrize(
    ("rule", "states"),
    [
        ({"min": 2}, {(2, 3): PASS, (1, 2): OPEN, (0, 1): FAIL}),
        ({"max": 2}, {(1, 2): PASS, (2, 3): OPEN, (3, 4): FAIL}),
        ({"kind": "superiority"}, {(0.5, 2): PASS, (0, 2): OPEN, (-2, 0): OPEN, (-2, -1): FAIL}),
        (
            {"kind": "non_inferiority", "margin": 2},
            {(-1, -1): PASS, (-2, 0): OPEN, (-4, -2): OPEN, (-4, -3): FAIL},
        ),
        (
            {"kind": "non_inferiority", "margin": 2, "direction": "max"},
            {(1, 1): PASS, (0, 2): OPEN, (2, 4): OPEN, (3, 4): FAIL},
        ),
        (
            {"kind": "no_regression", "margin": 2},
            {(-1, -1): PASS, (-2, 0): OPEN, (-2, 0.5): OPEN, (-2, -1): FAIL},
        ),
        (
            {"kind": "equivalence", "margin": 2},
            {(-1, 1): PASS, (-2, 1): OPEN, (-1, 2): OPEN, (-3, -2): OPEN, (2, 3): OPEN}
            | {(-4, -3): FAIL, (3, 4): FAIL},
        ),
    ],
)
def test_a_bound_that_lies_exactly_on_a_limit(rule, states):
    rule = Rule("r", "m", **rule)
    assert {ends: RULE_KINDS[rule.kind].decide(rule, *ends)[0] for ends in states} == states


ERROR_RATE = replace(SCORE, lower_is_better=True)
F1, PREFERENCE = replace(RATE, kind="f1"), replace(RATE, kind="preference", low=-1)
COST = Metric("m", "score", "output.cost", "v1")
MARGIN = {"kind": "non_inferiority", "margin": 0.5}
RELATIVE = {"kind": "non_inferiority", "relative_margin": 0.1}


@pytest.mark.parametrize(
    ("metric", "rule", "remedy"),
    [
        (SCORE, {"kind": "observed_count", "max_failures": 0}, "Use another kind"),
        (PREFERENCE, {"min": 0}, "Use a rule that compares"),
        (F1, {"min": 0.5, "inference": Inference(about="these_cases")}, "Remove `about`"),
        (MEDIAN, MARGIN | {"direction": "max", "against": "best"}, "Remove `against`"),
        (replace(SCORE, low=-1), RELATIVE, "Use `margin`"),
        (F1, RELATIVE, "Use `margin`"),
        (COST, MARGIN, "say which way"),
        (RATE, MARGIN | {"margin": 1}, "`margin: 1` does not fit"),
        (RATE, {"min": 80}, "Did you mean 0.8"),
        (RATE, {"max": -0.1}, "runs from 0 to 1.$"),
        (ERROR_RATE, MARGIN, "Add `direction: max`"),
        (ERROR_RATE, {"min": 1}, "Use `max`"),
        (RATE, MARGIN | {"for_each": "language"}, "no case has `metadata.language`"),
        (RATE, MARGIN | {"scope": ("language", "ja")}, "no case has .* = `ja`"),
    ],
)
def test_a_rule_that_cannot_fit_its_metric_is_refused(metric, rule, remedy):
    with pytest.raises(ConfigError, match=remedy):
        decide(run_of([1], metric), policy_of(**rule))


@pytest.mark.parametrize(
    ("metric", "rule"),
    [
        (RATE, {"min": 0}),
        (RATE, {"max": 1}),
        (MEDIAN, {"max": 500}),
        (ERROR_RATE, {"max": 1}),
        (ERROR_RATE, MARGIN | {"kind": "equivalence"}),
        (SCORE, RELATIVE | {"against": "best"}),
    ],
)
def test_a_rule_that_only_just_fits_is_decided(metric, rule):
    result = decide(run_of([1], metric), policy_of(**rule), run_of([1], metric))
    assert len(result.decisions) == 1


FAILING, UNSURE, PASSING = (Rule(f"from-{n}", "m", min=n) for n in (0.9, 0.5, 0.1))


@pytest.mark.parametrize(
    ("rules", "compared", "settled"),
    [
        ((), False, False),
        ((PASSING,), False, True),
        ((PASSING, UNSURE), False, False),
        ((FAILING, UNSURE), False, True),
        ((replace(FAILING, block_on=()), UNSURE), False, False),
        ((replace(FAILING, overridable=True), UNSURE), False, False),
        ((replace(FAILING, overridable=True), PASSING), False, True),
        ((PASSING, NO_WORSE), False, True),
        ((PASSING, NO_WORSE), True, False),
        ((UNSURE, NO_BREAK), True, False),
        ((PASSING, NO_BREAK), True, True),
    ],
)
def test_a_run_is_settled_once_no_further_case_could_change_the_gate(rules, compared, settled):
    values = [0, 1] * 15
    baseline = run_of(values) if compared else None
    assert is_settled(run_of(values, policy=Policy(rules)), baseline) == settled


@pytest.mark.parametrize(
    ("case", "base_has_rule", "decided"),
    [("c0", False, True), ("c2", True, True), ("c2", False, False)],
)
def test_only_a_new_rule_on_new_cases_waits_for_a_baseline(case, base_has_rule, decided):
    rule = replace(NO_WORSE, scope=("s", "x"))
    policy = Policy((PASSING, rule))
    baseline = run_of([1, 1], policy=policy if base_has_rule else Policy((PASSING,)))
    result = decide(sliced(run_of([1, 1, 1], policy=policy), **{case: "x"}), policy, baseline)
    assert (result.undecided == (), result.gate) == (decided, "BLOCK" if decided else "ALLOW")


@pytest.mark.parametrize(("case", "count"), [("c0", 1), ("c1", 0)])
def test_a_count_rule_counts_only_its_slice(case, count):
    policy = Policy((replace(NO_BREAK, scope=("s", "x")),))
    run, baseline = run_of([0, 1], policy=policy), run_of([1, 1], policy=policy)
    result = decide(sliced(run, **{case: "x"}), policy, baseline)
    assert (result.decisions[0].count, result.exit_code) == (count, count)


def test_a_review_and_an_override_are_separate_acts():
    policy = Policy((replace(NO_WORSE, overridable=True, requires_manual_review=True),))
    baseline, override = run_of([1] * 100, policy=policy), Override("tester", "a trade-off")

    def outcome(values, **options):
        result = decide(run_of(values, policy=policy), policy, baseline, GateOptions(**options))
        return result.gate, result.exit_code, result.decisions[0].accepted_by

    loss, steady = [0, 1] * 50, [1] * 100
    assert outcome(loss, accepted_by="reviewer") == ("BLOCK", 1, None)
    assert outcome(loss, override=override) == ("BLOCK", 4, None)
    assert outcome(loss, override=override, accepted_by="reviewer") == ("WARN", 0, "reviewer")
    assert outcome(steady, accepted_by="reviewer") == ("ALLOW", 0, "reviewer")


# Of 10 cases, each may be falsely confirmed with a chance of 0.0125 * 0.8 / 10 = 0.001. Five
# passes and then f failures have a chance of at most 0.00098 for f = 5, and 0.0021 for f = 4.
@pytest.mark.parametrize(
    ("before", "further", "move", "reason"),
    [
        ((1,) * 5, (0, 0, 0, 0), "broke", "regressions_exceed_limit"),
        ((1,) * 5, (0, 0, 0), "unconfirmed", "break_not_confirmed"),
        ((1,) * 5, (0, 0, 0, None), "unconfirmed", "missing_could_change_outcome"),
        ((1,) * 5, (0, 0, 0, 1), "flaky", "regressions_within_limit"),
        ((1, 1, 1, 1, 0), (0, 0, 0, 0), "unconfirmed", "break_not_confirmed"),
        ((1, 1, 0, 0, 0), (), "flaky", "regressions_within_limit"),
        ((0,) * 5, (), None, "regressions_within_limit"),
    ],
)
def test_a_break_is_confirmed_by_exactly_enough_failures(before, further, move, reason):
    baseline = run_of([before, *[(1,) * 5] * 9], auto=True)
    run = run_of([0, *[1] * 9], auto=True)
    suspect = replace(run.cases[0], confirmations=run_of([further]).cases[0].attempts)
    result = decide(replace(run, cases=(suspect, *run.cases[1:])), Policy((NO_BREAK,)), baseline)
    moves = [name for name in ("broke", "unconfirmed", "flaky", "fixed") if getattr(result, name)]
    assert (moves, result.decisions[0].reason) == ([move] if move else [], reason)
    for found in getattr(result, move) if move else ():
        calls = 1 + len(further) - further.count(None)
        records = [(side.passed, side.calls) for side in found.passes]
        assert records == [(sum(before), 5), (further.count(1), calls)]


def test_under_auto_a_case_that_never_passed_and_now_passes_is_fixed():
    baseline = run_of([(0, 0, 0), (0, 0, 1), (1, 1, 1)], auto=True)
    result = decide(run_of([1, 1, 1], auto=True), Policy(), baseline)
    assert [[move.after.id for move in moves] for moves in (result.fixed, result.flaky)] == [
        ["c0"],
        ["c1"],
    ]


FLOOR = Rule("floor", "m", min=0.7)


@pytest.mark.parametrize(
    ("rule", "base", "status", "outcome"),
    [
        (FLOOR, [0] * 10, "complete", ("fails_on_base_cases", "BLOCK")),
        (replace(FLOOR, block_on=()), [0] * 10, "complete", ("fails_on_base_cases", "WARN")),
        (replace(FLOOR, for_each="s"), [0] * 10, "complete", ("fails_on_base_cases", "BLOCK")),
        (FLOOR, [0, 1] * 5, "complete", ("lower_bound_meets_minimum", "ALLOW")),
        (FLOOR, [0, 1] * 5, "stopped_early", ("interval_overlaps_threshold", "BLOCK")),
        (FLOOR, [1] * 10, "stopped_early", ("lower_bound_meets_minimum", "ALLOW")),
    ],
)
def test_ninety_easy_cases_that_are_added_hide_no_failure(rule, base, status, outcome):
    policy = Policy((rule,))
    run = sliced(run_of(base + [1] * 90, policy=policy, status=status))
    result = decide(run, policy, sliced(run_of([1] * 10, policy=policy)))
    assert (result.decisions[0].reason, result.gate) == outcome


def test_a_run_with_no_rule_still_needs_evidence():
    runs = run_of([None]), run_of([1, None], outage="it is down"), run_of([1, None])
    assert [decide(run, Policy()).exit_code for run in runs] == [3, 3, 0]


EACH = replace(NO_WORSE, for_each="s", margin=0.1)
EACH_WARNS = replace(EACH, block_on=(), warn_on=("FAIL",))
STEADY = [1] * 200


def by_slice(rule, after, before=STEADY, size=20, **fields):
    policy, names = Policy((rule,)), {f"c{n}": str(n // size) for n in range(len(after))}
    run, baseline = run_of(after, policy=policy, **fields), run_of(before, policy=policy)
    result = decide(sliced(run, **names), policy, sliced(baseline, **names))
    return result.decisions[0].state, result.gate


@pytest.mark.parametrize(
    ("situation", "outcome"),
    [
        ((EACH, STEADY), (PASS, "ALLOW")),
        ((EACH, [*STEADY, *[0] * 20]), (PASS, "ALLOW")),
        ((EACH_WARNS, [0] * 20 + [1] * 180), (FAIL, "WARN")),
        ((EACH, [0, 1] * 100, STEADY, 2), (FAIL, "BLOCK")),
        ((EACH_WARNS, [0, 1] * 100, STEADY, 2), (FAIL, "WARN")),
        ((EACH, [None] + [1] * 199, STEADY, 10), (PASS, "ALLOW")),
        ((EACH_WARNS, [None, None] + [1] * 198), (OPEN, "BLOCK")),
        ((EACH, STEADY, [None, None] + [1] * 198), (OPEN, "BLOCK")),
        ((EACH, [None] + [1] * 199, [1, None] + [1] * 198, 10), (OPEN, "BLOCK")),
        ((replace(NO_BREAK, for_each="s"), [None] + [1] * 199), (OPEN, "BLOCK")),
    ],
)
def test_what_a_rule_on_each_slice_blocks_and_warns_of(situation, outcome):
    assert by_slice(*situation) == outcome


@pytest.mark.parametrize(("first", "gate"), [([1], "ALLOW"), ([0] * 4, "BLOCK"), ([None], "BLOCK")])
def test_a_spent_budget_blocks_on_a_slice_that_looks_bad_or_lacks_cases(first, gate):
    rule = replace(EACH, inference=Inference(about="these_cases"))
    assert by_slice(rule, first + STEADY[len(first) :], budget_spent=True)[1] == gate


@pytest.mark.parametrize(
    ("rule", "after", "before"),
    [
        (EACH, [None] * 4 + [1] * 196, STEADY),
        (EACH, STEADY, [None] * 2 + [1] * 198),
        (replace(NO_BREAK, for_each="s"), [0] * 4 + [1] * 196, STEADY),
    ],
)
def test_a_spent_budget_hides_no_slice_that_lacks_evidence(rule, after, before):
    assert by_slice(rule, after, before, 4, budget_spent=True, auto=True)[1] == "BLOCK"


def test_a_rule_cannot_take_the_id_of_an_overridable_one():
    soft = replace(NO_WORSE, margin=0.5, overridable=True)
    swapped = Policy((replace(soft, id=NO_BREAK.id), replace(NO_BREAK, id=soft.id)))
    run = run_of([0] + [1] * 99, policy=swapped)
    baseline = run_of([1] * 100, policy=Policy((soft, NO_BREAK)))
    assert decide(run, swapped, baseline, GateOptions(override=Override("a", "b"))).exit_code == 1
