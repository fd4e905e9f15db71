"""Each reason in the manual gives its state, and blocks or not as the manual says."""

import pytest
from msgspec.structs import replace

from oloproof.gate.decide import decide
from oloproof.gate.rule_kinds import require_applicable_rule
from oloproof.model.errors import ConfigError
from oloproof.model.policy import GateOptions, Inference, Override, Policy, Rule
from oloproof.model.run import Alignment, Change, Metric
from oloproof.model.validation import LabelledVerdict, Validation
from tests.support.edits import edited, sliced
from tests.support.runs import MEDIAN, RATE, SCORE, run_of

PASS, FAIL, OPEN, REVIEW = "PASS", "FAIL", "INSUFFICIENT_EVIDENCE", "MANUAL_REVIEW"
HOLDS = Rule("r", "m", "non_inferiority", margin=0.5)
TIGHT, FLOOR = replace(HOLDS, margin=0.01), Rule("r", "m", min=0.5)
NO_BREAK = Rule("r", "m", "regression_count", max_regressions=0)
NO_REGRESSION = replace(TIGHT, kind="no_regression")
LISTED = Inference(about="these_cases")
JUDGED, REWRITTEN = replace(RATE, judged=True), replace(RATE, version="v2")
GOOD, BAD, MIXED = [1] * 20, [0] * 20, [0, 1] * 10
BASE = run_of(GOOD)


def decided(rule, run, baseline=None, **options):
    options = GateOptions(baseline_required=True, review_changes=False, **options)
    return decide(run, Policy((rule,)), baseline, options).decisions[0]


def ruling(*situation, **options):
    decision = decided(*situation, **options)
    return decision.state, decision.reason, decision.effect


def outdated(run, count):
    return replace(run, alignment=Alignment(BASE.id, outdated=tuple(f"c{n}" for n in range(count))))


def reworded(run, count):
    return edited(run, range(count), input_digest="new")


def holed(count, rest=GOOD, **fields):
    return run_of([None] * count + rest[count:], **fields)


ALWAYS_BLOCK = [
    (FLOOR, holed(20), None, OPEN, "no_observations"),
    (HOLDS, holed(20), BASE, OPEN, "no_observations"),
    (FLOOR, holed(2, MIXED), None, OPEN, "too_many_missing"),
    (HOLDS, BASE, holed(2), OPEN, "too_many_missing"),
    (HOLDS, holed(2, metric=REWRITTEN), BASE, OPEN, "too_many_missing"),
    (FLOOR, run_of([11, *GOOD[1:]], SCORE), None, OPEN, "value_outside_range"),
    (HOLDS, BASE, None, OPEN, "no_baseline"),
    (HOLDS, outdated(run_of(GOOD), 2), BASE, OPEN, "baseline_outdated"),
    (FLOOR, holed(2, MIXED, budget_spent=True), None, OPEN, "budget_spent"),
    (HOLDS, run_of(GOOD, REWRITTEN), BASE, REVIEW, "baseline_not_regradable"),
    (HOLDS, reworded(BASE, 2), BASE, REVIEW, "baseline_not_regradable"),
    (HOLDS, reworded(BASE, 20), BASE, REVIEW, "baseline_not_regradable"),
    (HOLDS, run_of(GOOD, replace(JUDGED, version="v2")), BASE, OPEN, "evaluator_not_validated"),
    (FLOOR, run_of([(0, None), (1, None), *[(0, 1)] * 18]), None, OPEN, "too_many_missing"),
]
BLOCK_BY_DEFAULT = [
    (FLOOR, run_of(BAD), None, FAIL, "upper_bound_below_minimum"),
    (FLOOR, holed(1, MIXED), None, OPEN, "interval_overlaps_threshold"),
    (FLOOR, run_of(GOOD, JUDGED), None, OPEN, "evaluator_not_validated"),
    (FLOOR, run_of(BAD, JUDGED), None, OPEN, "evaluator_not_validated"),
    (replace(FLOOR, requires_manual_review=True), BASE, None, REVIEW, "policy_requires_review"),
    (
        replace(HOLDS, direction="max"),
        run_of(GOOD, MEDIAN, job="another"),
        run_of(GOOD, MEDIAN),
        OPEN,
        "latency_not_comparable",
    ),
    (replace(TIGHT, inference=LISTED), run_of(GOOD, budget_spent=True), BASE, OPEN, "budget_spent"),
    (NO_BREAK, run_of([0], auto=True), run_of([1], auto=True), OPEN, "break_not_confirmed"),
]


@pytest.mark.parametrize("row", ALWAYS_BLOCK + BLOCK_BY_DEFAULT)
def test_a_reason_blocks_whatever_the_policy_says_or_only_by_default(row):
    rule, run, baseline, state, reason = row
    lenient = "block" if row in ALWAYS_BLOCK else "warn"
    assert ruling(replace(rule, block_on=()), run, baseline) == (state, reason, lenient)
    assert ruling(rule, run, baseline)[2] == "block"


@pytest.mark.parametrize("row", ALWAYS_BLOCK + BLOCK_BY_DEFAULT)
def test_a_rule_on_a_slice_sees_that_slice_and_nothing_else(row):
    def in_slice(run, others):
        """`run`'s cases in slice x, beside 60 sound cases that are not."""
        rest = run_of([others] * 60, ids=range(100, 160)).cases
        names = {case.id: "x" for case in run.cases}
        return sliced(replace(run, cases=run.cases + rest), **names)

    rule, run, baseline, state, reason = row
    scoped = replace(rule, scope=("s", "x"), block_on=())
    situation = in_slice(run, 1), baseline and in_slice(baseline, 1)
    if baseline:
        situation = situation[0], replace(situation[1], policy=Policy((scoped,)))
    assert ruling(scoped, *situation)[:2] == (state, reason)
    if run.metrics == (RATE,) and baseline:
        assert ruling(replace(HOLDS, scope=("s", "other")), *situation)[0] == PASS


@pytest.mark.parametrize(
    ("run", "baseline"),
    [(BASE, holed(1)), (outdated(run_of(GOOD), 1), BASE), (reworded(BASE, 1), BASE)],
)
def test_one_case_in_twenty_may_lack_its_pair(run, baseline):
    assert ruling(HOLDS, run, baseline) == (PASS, "lower_bound_above_margin", "allow")


def test_added_cases_do_not_dilute_the_share_that_lacks_its_pair():
    longer = run_of(GOOD * 4)
    assert ruling(HOLDS, reworded(longer, 2), BASE)[1] == "baseline_not_regradable"
    assert ruling(HOLDS, outdated(longer, 2), BASE)[1] == "baseline_outdated"


@pytest.mark.parametrize(
    ("rule", "run", "baseline"),
    [
        (HOLDS, outdated(run_of(BAD), 2), BASE),
        (HOLDS, run_of(BAD), holed(2)),
        (FLOOR, holed(2, BAD, budget_spent=True), None),
    ],
)
def test_a_failure_is_a_failure_whatever_else_is_lacking(rule, run, baseline):
    assert ruling(rule, run, baseline)[::2] == (FAIL, "block")


@pytest.mark.parametrize(
    ("rule", "run", "reason"),
    [
        (FLOOR, run_of(GOOD), "lower_bound_meets_minimum"),
        (FLOOR, run_of(MIXED), "interval_overlaps_threshold"),
        (FLOOR, holed(1, MIXED), "budget_spent"),
        (HOLDS, run_of(GOOD), "no_baseline"),
    ],
)
def test_a_spent_budget_is_blamed_only_where_more_calls_could_help(rule, run, reason):
    assert ruling(rule, replace(run, budget_spent=True))[1] == reason


def test_a_judge_that_is_not_validated_hides_no_block_and_may_be_allowed():
    lenient = replace(HOLDS, block_on=())
    assert ruling(lenient, run_of(GOOD, JUDGED)) == (OPEN, "no_baseline", "block")
    allowed = decided(replace(FLOOR, require_validated_evaluators=False), run_of(GOOD, JUDGED))
    assert (allowed.state, allowed.unvalidated) == (PASS, True)


def test_removing_the_validation_of_a_gated_judge_needs_a_person():
    rows = (LabelledVerdict(str(n), f"case c{n}", n > 9, n > 9) for n in range(40))
    policy = Policy((replace(FLOOR, require_validated_evaluators=False),))
    baseline = run_of(GOOD, replace(JUDGED, validation=Validation(tuple(rows))), policy=policy)
    assert decide(run_of(GOOD, JUDGED, policy=policy), policy, baseline).exit_code == 4


def test_the_range_of_a_measure_plays_no_part_in_a_relative_margin():
    rule = replace(HOLDS, margin=None, relative_margin=0.5, direction="max")
    rule = replace(rule, inference=Inference(relative=True))
    time, score = Metric("m", "score", "latency_ms", "v1"), replace(SCORE, high=1)
    assert ruling(rule, run_of([5] * 20, time), run_of([5] * 20, time))[0] == PASS
    assert ruling(rule, run_of([5, *GOOD], score), run_of([1, *GOOD], score))[1] == (
        "value_outside_range"
    )


@pytest.mark.parametrize(
    ("direction", "after", "outcome"),
    [
        (None, [1, 1], (PASS, "no_case_worse")),
        (None, [0, 0], (OPEN, "interval_overlaps_margin")),
        ("max", [0, 0], (PASS, "no_case_worse")),
        ("max", [1, 1], (OPEN, "interval_overlaps_margin")),
        (None, [None, 1], (OPEN, "interval_overlaps_margin")),
    ],
)
def test_no_regression_passes_when_no_case_did_worse(direction, after, outcome):
    rule = replace(NO_REGRESSION, direction=direction)
    assert ruling(rule, run_of(after + MIXED[2:]), run_of(MIXED))[:2] == outcome


@pytest.mark.parametrize(
    ("rule", "after", "before", "auto", "about"),
    [
        (NO_REGRESSION, (1, 1), (1, 1), False, "these_cases"),
        (NO_REGRESSION, (1,), (1, 1), False, "traffic"),
        (NO_REGRESSION, (1, 1), (1,), False, "traffic"),
        (
            replace(NO_REGRESSION, inference=Inference(about="traffic")),
            (1, 1),
            (1, 1),
            0,
            "traffic",
        ),
        (HOLDS, (1, 1), (1, 1), True, "traffic"),
        (replace(HOLDS, for_each="s"), (1, 1), (1, 1), True, "these_cases"),
        (replace(HOLDS, for_each="s"), (1, 1), (1, 1), False, "traffic"),
    ],
)
def test_what_a_rule_is_about_when_it_does_not_say(rule, after, before, auto, about):
    run, baseline = (sliced(run_of([calls] * 3, auto=auto)) for calls in (after, before))
    assert decided(rule, run, baseline).rule.inference.about == about


@pytest.mark.parametrize(("attempt", "confidence"), [(1, 0.95), (2, 0.975), (3, 0.9875)])
def test_each_attempt_has_half_the_error_of_the_one_before(attempt, confidence):
    result = decide(BASE, Policy((FLOOR,)), options=GateOptions(attempt=attempt))
    # With 20 passes of 20, the lower bound is the rate that gives them with the allowed error.
    lower = pytest.approx(((1 - confidence) / 2) ** (1 / 20))
    assert (result.decisions[0].bounds.lower, result.metrics["m"].lower) == (lower, lower)


@pytest.mark.parametrize(
    ("run", "base_allows", "effect"),
    [(holed(1, BAD), True, "warn"), (holed(2, BAD), True, "block"), (run_of(BAD), False, "block")],
)
def test_an_override_needs_the_evidence_and_the_baselines_consent(run, base_allows, effect):
    rule = replace(FLOOR, overridable=True)
    baseline = run_of(GOOD, policy=Policy((replace(rule, overridable=base_allows),)))
    assert ruling(rule, run, baseline, override=Override("ada", "why"))[2] == effect


@pytest.mark.parametrize(("same_baseline", "code"), [(True, 4), (False, 0)])
def test_the_changes_that_a_run_recorded_hold_for_that_baseline_alone(same_baseline, code):
    removed = (Change("case", "gone", "removed", weakens=True),)
    alignment = Alignment(BASE.id if same_baseline else "another", changes=removed)
    assert decide(run_of(GOOD, alignment=alignment), Policy((HOLDS,)), BASE).exit_code == code


def test_with_no_rule_nothing_is_decided_and_a_preference_needs_only_answers():
    preference = replace(RATE, kind="preference", low=-1)
    runs = BASE, run_of([1], preference), run_of([None], preference)
    assert [decide(run, Policy()).gate for run in runs] == ["UNDECIDED", "UNDECIDED", "BLOCK"]


def test_a_policy_must_name_a_metric_and_have_a_rule_that_applies():
    with pytest.raises(ConfigError, match="unknown metric `other`"):
        decided(replace(FLOOR, metric="other"), BASE)
    with pytest.raises(ConfigError, match="no rule applies"):
        require_applicable_rule(Policy((HOLDS,)), has_baseline=False)
    require_applicable_rule(Policy((HOLDS,)), has_baseline=True)


def test_a_metric_drawn_from_an_error_rate_must_say_that_lower_is_better():
    errors = replace(SCORE, lower_is_better=True)
    run = run_of(GOOD, errors)
    run = replace(run, metrics=(errors, Metric("p50", "quantile", "m", "v2", quantile=0.5)))
    with pytest.raises(ConfigError, match="lower is better"):
        decided(replace(FLOOR, metric="p50"), run)


def test_added_cases_rescue_no_slice_and_no_rule_that_only_warns_of_doubt():
    # Slice x fails on its ten old cases, which neither the whole nor the added cases show.
    names = {f"c{n}": "x" for n in (*range(10), *range(50, 110))}
    run, baseline = sliced(run_of([0] * 10 + [1] * 100), **names), run_of([1] * 50)
    assert ruling(replace(FLOOR, for_each="s"), run, baseline)[1:] == (
        "fails_on_base_cases",
        "block",
    )
    doubtful = run_of(BAD + GOOD), BASE
    assert ruling(replace(FLOOR, block_on=(FAIL,)), *doubtful) == (
        FAIL,
        "fails_on_base_cases",
        "block",
    )
    assert ruling(replace(FLOOR, block_on=(OPEN,)), *doubtful)[::2] == (OPEN, "block")
    stopped = run_of([0, 0, 1] * 3 + GOOD * 2, status="stopped_early"), run_of([1] * 9)
    assert ruling(replace(FLOOR, block_on=(FAIL,)), *stopped)[::2] == (OPEN, "block")


def test_a_value_outside_the_range_blocks_only_the_rules_that_see_it():
    run = sliced(run_of([11, *GOOD], SCORE), c0="x")
    assert ruling(replace(FLOOR, min=0, scope=("s", "other")), run)[0] == PASS


def test_an_override_warns_even_where_the_policy_warns_of_nothing():
    rule = replace(
        FLOOR, overridable=True, requires_manual_review=True, block_on=(FAIL,), warn_on=()
    )
    assert ruling(rule, run_of(BAD), override=Override("ada", "why"))[::2] == (FAIL, "warn")


def test_an_accepted_change_to_a_suite_with_no_rule_decides_nothing():
    result = decide(run_of([1]), Policy(), BASE, GateOptions(accepted_by="ada"))
    assert (result.gate, [d.effect for d in result.decisions]) == ("UNDECIDED", ["allow"])


@pytest.mark.parametrize(
    ("rule", "base", "effect"),
    [
        (FLOOR, GOOD, "allow"),
        (replace(FLOOR, min=None, max=0.5), [0, 0], "allow"),
        (FLOOR, [0, 0], "block"),
    ],
)
def test_after_an_early_stop_base_cases_block_only_if_they_lean_to_fail(rule, base, effect):
    run = run_of(base + (BAD if rule.max else GOOD), status="stopped_early")
    assert ruling(rule, run, run_of([1] * len(base)))[2] == effect


def test_labels_that_do_not_validate_a_judge_do_not_move_its_bounds():
    rows = (LabelledVerdict(str(n), f"case c{n}", n > 9, True) for n in range(20))
    run = run_of(GOOD, replace(JUDGED, validation=Validation(tuple(rows))))
    decision = decided(replace(FLOOR, require_validated_evaluators=False), run)
    assert decision.bounds.lower == pytest.approx(0.025 ** (1 / 20))
