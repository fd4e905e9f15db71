"""The bounds on precision, recall and F1, beside calculations that are made here."""

import numpy as np
import pytest
from msgspec.structs import replace
from scipy.stats import beta

from oloproof import stats
from oloproof.gate.decide import decide
from oloproof.model.case import MISSING, PASSED, Attempt, Execution, Verdict
from oloproof.model.policy import Inference, Policy, Rule
from oloproof.model.run import Metric
from tests.support.edits import edited
from tests.support.runs import RATE, run_of


def classified(pairs, kind, label=None, **fields):
    """Each pair is a true label and then one prediction a call, with `?` for a missing one."""

    def call(true, given):
        wrong = MISSING if given == "?" else Verdict("failed", predicted=given)
        return Attempt(Execution(), {"m": PASSED if given == true else wrong})

    run = run_of([(1,) * (len(pair) - 1) for pair in pairs], **fields)
    cases = (
        replace(case, labels={"m": true}, attempts=tuple(call(true, one) for one in given))
        for case, (true, *given) in zip(run.cases, pairs, strict=True)
    )
    metric = Metric("k", kind, "m", "v2", {"label_digest": label} if label else {})
    return replace(run, cases=tuple(cases), metrics=(RATE, metric))


def figures(run, baseline=None, confidence=0.9):
    rule = Rule("r", "k", "superiority", inference=Inference(confidence))
    result = decide(run, Policy((rule,)), baseline)
    bounds = (result.differences if baseline else result.metrics)["k"]
    return bounds.estimate, bounds.lower, bounds.upper


def exact(hits, of, best_hits, best_of):
    return beta.ppf(0.05, hits, of - hits + 1), beta.ppf(0.95, best_hits + 1, best_of - best_hits)


# For the label a: 8 hits, 2 misses, 3 false alarms, and a missing call on each side.
SUITE = ["aa"] * 8 + ["ab"] * 2 + ["ba"] * 3 + ["bb"] * 6 + ["a?", "b?", "b?"]


def test_one_label_has_exact_bounds_with_each_missing_call_at_its_worst():
    def found(kind):
        return pytest.approx(figures(classified(SUITE, kind, "a")))

    assert found("recall") == (8 / 10, *exact(8, 11, 9, 11))
    assert found("precision") == (8 / 11, *exact(8, 13, 9, 12))
    assert found("f1") == tuple(2 * j / (1 + j) for j in (8 / 13, *exact(8, 16, 9, 14)))


def test_the_change_in_one_labels_recall_is_that_of_a_pass_rate():
    runs = (classified(p, "recall", "a") for p in (["aa"] * 5 + ["ba"], ["ab"] * 5 + ["bb"]))
    assert figures(*runs) == pytest.approx(
        (1, *stats.paired_rate_interval(5, 0, 5, confidence=0.9))
    )


def test_a_label_that_is_never_hit_or_never_predicted():
    assert figures(classified(["ab", "ba"], "precision", "a")) == pytest.approx((0, 0, 0.95))
    assert figures(classified(["ab", "bb"], "precision", "a")) == (None, 0, 1)


@pytest.mark.parametrize("stopped", [False, True])
def test_with_repeats_a_precision_is_ruled_out_where_the_mean_is_shown_to_differ(stopped):
    pairs = ["aaa"] * 12 + ["aab"] * 4 + ["bab"] * 4 + ["bbb"] * 2
    _, lower, _ = figures(classified(pairs, "precision", "a", sequential=stopped))
    # A call that does not predict the label is scored as the share that is being tested.
    values = [1] * 12 + [(1 + lower) / 2] * 4 + [lower / 2] * 4 + [lower] * 2 * stopped
    bound = stats.mean_interval(values, 0, 1, planned=22 if stopped else None, confidence=0.9)
    assert bound.lower == pytest.approx(lower, abs=2e-4)


def macro(pairs, kind, weights, labels="ab"):
    """The macro average under each row of `weights`, which has a column for each case."""
    true, given = (np.array([pair[at] for pair in pairs]) for at in (0, 1))
    scores = []
    for label in labels:
        hits = weights @ ((true == label) & (given == label))
        own, predicted = weights @ (true == label), weights @ (given == label)
        scores.append(
            hits / {"recall": own, "precision": predicted, "f1": (own + predicted) / 2}[kind]
        )
    return np.mean(scores, axis=0)


BEFORE = ["aa"] * 30 + ["ab"] * 6 + ["bb"] * 18 + ["ba"] * 6
AFTER = ["aa"] * 24 + ["ab"] * 12 + ["bb"] * 20 + ["ba"] * 4


@pytest.mark.parametrize("kind", ["precision", "recall", "f1"])
@pytest.mark.parametrize("compared", [False, True])
def test_a_macro_average_is_a_bootstrap_with_one_imagined_case_at_its_worst(kind, compared):
    weights = np.random.default_rng(1).standard_exponential((3000, 61))

    def draws(after, before, weights=weights):
        old = macro([*BEFORE, before], kind, weights) if compared else 0
        return macro([*AFTER, after], kind, weights) - old

    imagined = [("ab", "aa"), ("ba", "bb")]
    lower = np.quantile(np.min([draws(wrong, right) for wrong, right in imagined], axis=0), 0.05)
    upper = np.quantile(np.max([draws(right, wrong) for wrong, right in imagined], axis=0), 0.95)
    found = figures(classified(AFTER, kind), classified(BEFORE, kind) if compared else None)
    assert found[0] == pytest.approx(draws("aa", "aa", np.array([1] * 60 + [0])))
    # The gate also allows for the draws' lean, so it may be a little wider, and never narrower.
    assert -0.004 < lower - found[1] < 0.016
    assert -0.004 < found[2] - upper < 0.016


@pytest.mark.parametrize("kind", ["precision", "recall", "f1"])
@pytest.mark.parametrize(("true", "other", "count"), [("a", "b", 6), ("b", "a", 6), ("a", "b", 1)])
def test_no_answer_to_the_missing_calls_leaves_a_macro_interval(kind, true, other, count):
    found, worst, best = (
        figures(classified(AFTER + [true + given] * count, kind)) for given in ("?", other, true)
    )
    assert -0.005 < worst[1] - found[1] < 0.012 * count
    assert found[2] == pytest.approx(best[2], abs=0.005)


def test_swapping_the_sides_mirrors_a_change_however_the_draws_lean():
    labels = "abcdefgh"
    right = [label * 2 for label in labels for _ in range(3)]
    flawed = [
        pair[0] + labels[at // 3 - 1] if at % 3 == 0 else pair for at, pair in enumerate(right)
    ]
    runs = classified(right, "precision"), classified(flawed, "precision")
    estimate, lower, upper = figures(*runs)
    assert figures(*reversed(runs)) == pytest.approx((-estimate, -upper, -lower))


def test_the_change_in_one_labels_f1_imagines_an_error_that_harms_that_label_once():
    weights = np.random.default_rng(1).standard_exponential((3000, 61))
    draws = [
        macro([*AFTER, after], "f1", weights, "a") - macro([*BEFORE, before], "f1", weights, "a")
        for after, before in [("ab", "aa"), ("ba", "bb")]
    ]
    _, lower, _ = figures(classified(AFTER, "f1", "a"), classified(BEFORE, "f1", "a"))
    assert lower == pytest.approx(np.quantile(np.min(draws, axis=0), 0.05), abs=0.008)


def test_the_corners_of_an_average():
    assert figures(classified(["aa", "bb"], "precision"))[0] == 1
    # Half of a call's weight is still a class with a hit.
    assert figures(classified(["aab", "bbb"], "precision"))[0] == pytest.approx((1 + 2 / 3) / 2)
    assert figures(classified(["aa"], "f1", "a"), classified(["a?"], "f1", "a")) == (None, -1, 1)
    failed = Attempt(Execution(), {"m": Verdict("failed", predicted="a")})
    run = edited(classified(["aa", "aa"], "precision", "a"), [0], attempts=(failed,))
    assert figures(run)[0] == 1


def test_one_labels_recall_leaves_out_the_cases_with_no_reference():
    assert figures(edited(classified(["aa", "ab"], "recall", "a"), [1], excluded=("m",)))[0] == 1


def test_repeats_and_groups_do_not_narrow_a_macro_interval():
    once = pytest.approx(figures(classified(AFTER, "f1")))
    assert figures(classified([pair + pair[1] for pair in AFTER], "f1")) == once
    twice = [pair for pair in AFTER for _ in range(2)]
    assert figures(classified(twice, "f1", groups=[f"{n // 2:02}" for n in range(120)])) == once


def test_a_baselines_missing_call_leaves_its_case_the_weight_of_the_others():
    run = classified([pair + pair[1] for pair in AFTER], "f1")
    whole = [pair + pair[1] for pair in BEFORE]
    holed = [pair + "?" for pair in BEFORE[:20]] + whole[20:]
    assert figures(run, classified(holed, "f1")) == pytest.approx(
        figures(run, classified(whole, "f1"))
    )


def test_a_higher_confidence_widens_a_macro_interval_beyond_what_the_draws_resolve():
    estimate, usual, _ = figures(classified(AFTER, "f1"), confidence=0.95)
    _, strict, _ = figures(classified(AFTER, "f1"), confidence=0.9999)
    # A normal curve would make it 3.89 / 1.96 times as wide.
    assert 1.9 < (estimate - strict) / (estimate - usual) < 2.5


def test_a_macro_average_waits_for_the_whole_suite_and_stays_in_its_range():
    run = classified(AFTER, "f1", sequential=True)
    assert figures(run) == figures(classified(AFTER, "f1"))
    uncalled = replace(run.cases[-1], attempts=())
    stopped = replace(run, cases=(*run.cases[:-1], uncalled), status="stopped_early")
    assert figures(stopped)[1:] == (0, 1)
    assert figures(stopped, classified(BEFORE, "f1"))[1:] == (-1, 1)
    assert figures(classified(["aa", "bb"], "f1"))[::2] == (1, 1)
    assert figures(classified(["ab", "ba"], "f1"))[:2] == (0, 0)
