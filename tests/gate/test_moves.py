"""Which cases count as broken, and which slices as failing or collapsed."""

import math
from itertools import count

import pytest
from msgspec.structs import replace

from oloproof.gate.columns import PairedRuns
from oloproof.gate.decide import decide
from oloproof.gate.moves import failures_to_confirm, moves_on
from oloproof.model.policy import GateOptions, Inference, Policy, Rule
from oloproof.report.terminal import run_text
from tests.support.edits import edited, sliced
from tests.support.runs import MEDIAN, RATE, SCORE, run_of

PASS, FAIL, OPEN = "PASS", "FAIL", "INSUFFICIENT_EVIDENCE"
NO_BREAK = Rule("r", "m", "regression_count", max_regressions=0)


@pytest.mark.parametrize(
    ("before", "after", "move", "state"),
    [
        ((1, 1, 1), (1, 1, 0), "broke", FAIL),
        ((1, 1, None), (1, 0, None), "broke", FAIL),
        ((1, 1, 0), (0, 0, 0), "broke", FAIL),
        ((1, 1, 0), (0, 0, None), None, OPEN),
        ((1, 1, 1), (1, 1, None), None, OPEN),
        ((1, 1, 0), (1, 0, 0), "flaky", PASS),
        ((1, 0), (0, 0), None, PASS),
        ((1, 1, 0), (1, 1, 1), "fixed", PASS),
        ((0, 0, 0), (1, 1, 0), "fixed", PASS),
        ((0, 0), (1, 0), "flaky", PASS),
        ((1, 1), (1, 1), None, PASS),
    ],
)
def test_how_a_case_moves_with_a_fixed_number_of_calls(before, after, move, state):
    result = decide(run_of([after]), Policy((NO_BREAK,)), run_of([before]))
    moves = [name for name in ("broke", "unconfirmed", "flaky", "fixed") if getattr(result, name)]
    assert (moves, result.decisions[0].state) == ([move] if move else [], state)


@pytest.mark.parametrize(
    ("passes", "calls", "cases"), [(1, 1, 1), (6, 6, 30), (2, 3, 5), (5, 6, 99)]
)
def test_a_break_is_confirmed_by_the_fewest_failures_that_chance_cannot_explain(
    passes, calls, cases
):
    imperfect = sum(2 * record > calls for record in range(calls))
    allowed = 0.0125 / cases * (0.8 if passes == calls else 0.2 / imperfect)

    def chance(failures):
        rate, others = passes / (calls + failures), calls - passes + failures
        return math.comb(calls, passes) * rate**passes * (1 - rate) ** others

    assert failures_to_confirm(passes, calls, cases) == next(
        n for n in count(1) if chance(n) <= allowed
    )


def test_confirming_calls_add_to_a_cases_record():
    further = run_of([(0, 1)]).cases[0].attempts
    run = edited(run_of([(0, 0)], auto=True), [0], confirmations=further)
    rule = Rule("r", "m", "observed_count", max_failures=0)
    result = decide(run, Policy((rule, replace(NO_BREAK, id="b"))), run_of([(1, 1)], auto=True))
    assert [decision.state for decision in result.decisions] == [FAIL, PASS]


def test_a_case_that_the_baseline_lacks_cannot_break():
    assert decide(run_of([0, 1]), Policy(), run_of([None, 1])).broke == ()


def test_a_case_that_passed_once_is_no_suspect_whatever_its_further_calls_do():
    further = run_of([(0,) * 30]).cases[0].attempts
    run = edited(run_of([1, 0], auto=True), [0], confirmations=further)
    moves = moves_on(PairedRuns(run, run_of([(1,) * 5] * 2, auto=True)), "m")
    assert moves.could_have_broken.tolist() == [False, True]
    assert moves.needed.tolist() == [0, failures_to_confirm(5, 5, 2)]


def in_halves(values, metric=RATE, **fields):
    """A run whose first ten cases are slice x."""
    return sliced(run_of(values, metric, **fields), **{f"c{n}": "x" for n in range(10)})


EACH = Rule("r", "m", min=0.5, for_each="s")
EACH_HOLDS = Rule("r", "m", "non_inferiority", margin=0.05, for_each="s")
GOOD, NONE_FAILS = [1] * 20, (PASS, "no_slice_fails", "allow")


def test_two_slices_and_the_whole_share_the_error():
    decision = decide(in_halves([0] * 10 + [1] * 10), Policy((EACH,))).decisions[0]
    assert decision.bounds.upper == pytest.approx(1 - (0.025 / 3) ** (1 / 10))
    assert (decision.reason, decision.failing_slices) == ("slice_fails", ("s=x",))


@pytest.mark.parametrize(
    ("rule", "run", "baseline", "outcome"),
    [
        (EACH, edited(in_halves(GOOD), range(10), excluded=("m",)), None, NONE_FAILS),
        (EACH_HOLDS, sliced(run_of([*GOOD, 1]), c20="new"), sliced(run_of(GOOD)), NONE_FAILS),
        (EACH_HOLDS, sliced(run_of([*GOOD, None]), c20="new"), sliced(run_of(GOOD)), NONE_FAILS),
        (
            EACH_HOLDS,
            in_halves([None, *GOOD]),
            in_halves([1, *GOOD], budget_spent=True),
            NONE_FAILS,
        ),
        (
            EACH_HOLDS,
            edited(
                sliced(run_of([None, 1, *GOOD * 2]), c0="x", c1="x"), [0, 1], input_digest="new"
            ),
            sliced(run_of([1, 1, *GOOD * 2])),
            (OPEN, "too_many_missing", "block"),
        ),
        (
            replace(NO_BREAK, for_each="s", block_on=()),
            in_halves(GOOD, replace(RATE, judged=True)),
            in_halves(GOOD),
            (OPEN, "evaluator_not_validated", "warn"),
        ),
        (EACH, in_halves([None, *[0, 1] * 20]), None, NONE_FAILS),
        (EACH_HOLDS, in_halves(GOOD * 2), in_halves([None] + [1] * 39), NONE_FAILS),
        (
            replace(NO_BREAK, for_each="s", block_on=(FAIL,), max_missing_fraction=0.5),
            in_halves([None, *GOOD[1:]]),
            in_halves(GOOD),
            (OPEN, "missing_could_change_outcome", "block"),
        ),
        (EACH, in_halves([0, 1] * 10), None, NONE_FAILS),
        (EACH, in_halves([None] * 10 + GOOD * 10), None, (OPEN, "no_observations", "block")),
        (
            EACH,
            in_halves(GOOD, replace(RATE, judged=True)),
            None,
            (OPEN, "evaluator_not_validated", "block"),
        ),
        (
            replace(EACH, block_on=()),
            in_halves(GOOD, replace(RATE, judged=True)),
            None,
            (OPEN, "evaluator_not_validated", "warn"),
        ),
        (
            replace(EACH_HOLDS, direction="max"),
            in_halves(GOOD, MEDIAN, job="another"),
            in_halves(GOOD, MEDIAN),
            (OPEN, "latency_not_comparable", "block"),
        ),
        (
            replace(EACH, requires_manual_review=True),
            in_halves(GOOD),
            None,
            ("MANUAL_REVIEW", "policy_requires_review", "block"),
        ),
        (
            replace(EACH, requires_manual_review=True, block_on=("MANUAL_REVIEW",)),
            in_halves([0] * 10 + [1] * 10),
            None,
            ("MANUAL_REVIEW", "policy_requires_review", "block"),
        ),
        (
            replace(EACH, requires_manual_review=True),
            in_halves([0] * 10 + [1] * 10),
            None,
            (FAIL, "slice_fails", "block"),
        ),
        (
            replace(NO_BREAK, for_each="s", max_regressions=1),
            in_halves([0, *GOOD[2:], 0]),
            in_halves(GOOD),
            NONE_FAILS,
        ),
        (
            replace(EACH, block_on=()),
            in_halves([11, *GOOD], SCORE),
            None,
            (OPEN, "value_outside_range", "block"),
        ),
    ],
)
def test_what_a_rule_on_each_slice_concludes(rule, run, baseline, outcome):
    decision = decide(run, Policy((rule,)), baseline).decisions[0]
    assert (decision.state, decision.reason, decision.effect, decision.rule.for_each) == (
        *outcome,
        "s",
    )


@pytest.mark.parametrize(
    ("rounds", "spent", "first", "gate"),
    [(2, True, 0, "BLOCK"), (2, True, 1, "ALLOW"), (3, True, 0, "ALLOW"), (2, False, 0, "ALLOW")],
)
def test_a_baseline_that_was_cut_short_passes_no_slice_that_looks_bad(rounds, spent, first, gate):
    rule = replace(EACH_HOLDS, inference=Inference(about="these_cases"))
    baseline = in_halves([(1,) * rounds] * 20, budget_spent=spent)
    run = in_halves([(first,) * rounds] + [(1,) * rounds] * 19)
    assert decide(run, Policy((rule,)), baseline).gate == gate


@pytest.mark.parametrize(
    ("metric", "before", "after", "collapsed"),
    [
        (RATE, [1] * 10, [0] * 10, True),
        (RATE, [1] * 10, [0] * 3 + [1] * 7, False),
        (RATE, [0] * 10, [1] * 10, False),
        (replace(SCORE, lower_is_better=True), [0] * 10, [10] * 10, True),
    ],
)
def test_a_slice_has_collapsed_only_if_it_surely_got_much_worse(metric, before, after, collapsed):
    result = decide(in_halves(after + GOOD, metric), Policy(), in_halves(before + GOOD, metric))
    assert result.collapsed == ((("m", "s=x"),) if collapsed else ())


@pytest.mark.parametrize(
    ("rule", "fields", "baseline"),
    [
        (replace(EACH, inference=Inference(about="these_cases")), {"budget_spent": True}, None),
        (
            replace(EACH_HOLDS, inference=Inference(about="these_cases"), max_missing_fraction=0.2),
            {"budget_spent": True},
            in_halves([None] + [1] * 39),
        ),
        (EACH_HOLDS, {}, in_halves([None] + [1] * 39, budget_spent=True)),
    ],
)
def test_a_spent_budget_passes_slices_that_look_fine_and_lack_one_pair_at_most(
    rule, fields, baseline
):
    run = sliced(run_of(GOOD * 2, **fields), c0="x", c1="x", c2="x", c3="x", c4="x", c5="x")
    assert decide(run, Policy((rule,)), baseline).decisions[0].effect == "allow"


def in_pairs(values):
    """Slices of two cases, each too small to show a fall by itself."""
    return sliced(run_of(values), **{f"c{n}": str(n // 2) for n in range(len(values))})


@pytest.mark.parametrize(("asks_review", "edits"), [(True, 0), (False, 20)])
def test_accepting_a_review_does_not_clear_a_fall_of_the_whole_suite(asks_review, edits):
    policy = Policy((replace(EACH_HOLDS, requires_manual_review=asks_review),))
    baseline, accepted = in_pairs([1] * 200), GateOptions(accepted_by="reviewer")

    def gated(values, options):
        run = edited(in_pairs(values), range(edits), input_digest="edited")
        return decide(replace(run, options=options), policy, baseline, options=options).exit_code

    assert gated([0, 1] * 100, accepted) == 1
    assert (gated([1] * 200, GateOptions()), gated([1] * 200, accepted)) == (4, 0)


def test_a_review_of_every_slice_blocks_only_if_the_rule_says_so():
    rule = replace(EACH_HOLDS, requires_manual_review=True, block_on=(FAIL,))
    (decision,) = decide(in_pairs([1] * 8), Policy((rule,)), in_pairs([1] * 8)).decisions
    assert (decision.state, decision.effect) == ("MANUAL_REVIEW", "warn")


def test_a_call_that_errs_while_it_confirms_a_break_is_listed_with_its_cause():
    (erred,) = run_of([None]).cases
    run = edited(run_of([0, 1], auto=True), [0], confirmations=erred.attempts)
    result = decide(run, Policy((NO_BREAK,)), run_of([(1,) * 6] * 2, auto=True))
    assert result.exit_code == 3
    assert "being confirmed, 1 call erred: Down." in run_text(result, width=200)
