"""Which of a baseline's results each case is set beside, and how the pairs are counted."""

import pytest
from msgspec.structs import replace

from oloproof.gate.columns import PairedRuns
from oloproof.gate.decide import decide
from oloproof.gate.metrics import Measurer
from oloproof.model.case import PASSED, Attempt, Execution, Verdict
from oloproof.model.policy import Inference, Policy, Rule
from oloproof.model.run import Alignment
from tests.support.edits import edited, sliced
from tests.support.runs import RATE, run_of

FAILED = Verdict("failed")
HOLDS = Rule("r", "m", "non_inferiority", margin=0.5)
LISTED = replace(HOLDS, inference=Inference(about="these_cases"))


def pairs(run, baseline, *rules):
    """The counts of a comparison that are not zero, or None if nothing could be compared."""
    if change := decide(run, Policy(rules), baseline).differences.get("m"):
        names = "paired", "gained", "lost", "missing", "baseline_missing", "unpaired", "excluded"
        return {name: getattr(change, name) for name in names if getattr(change, name)}
    return None


def answered(run, *answers):
    """The run, with one call a case that has the given digest and verdict."""
    calls = (Attempt(Execution(digest=d), {"m": v} if v else {}) for d, v in answers)
    return replace(
        run, cases=tuple(replace(c, attempts=(a,)) for c, a in zip(run.cases, calls, strict=True))
    )


@pytest.mark.parametrize(
    ("edit", "counted"),
    [
        ({}, {"paired": 2, "gained": 1}),
        ({"input_digest": "new"}, {"paired": 1, "unpaired": 1}),
        ({"reference_digest": "new"}, {"paired": 1, "unpaired": 1}),
        ({"excluded": ("m",)}, {"paired": 1, "excluded": 1}),
    ],
)
def test_an_edited_case_is_no_gain(edit, counted):
    assert pairs(edited(run_of([1, 1]), [0], **edit), run_of([0, 1])) == counted


@pytest.mark.parametrize("revision", [0, 1])
def test_a_case_that_the_baseline_did_not_grade_has_no_pair(revision):
    baseline = edited(run_of([0, 1]), [0], excluded=("m",))
    run = run_of([1, 1], replace(RATE, revision=revision))
    assert pairs(run, baseline) == {"paired": 1, "unpaired": 1}


@pytest.mark.parametrize("metric", [{"version": "v2"}, {"files": {"check.py": "new"}}])
def test_verdicts_of_another_evaluator_are_not_compared(metric):
    old = replace(RATE, files={"check.py": "old"})
    assert pairs(run_of([1], replace(old, **metric)), run_of([0], old)) is None


def test_a_call_that_erred_is_missing_under_any_evaluator():
    run = run_of([1, 1], replace(RATE, version="v2"))
    assert pairs(run, run_of([None, None])) == {"baseline_missing": 2}
    assert pairs(run, run_of([None, 1])) is None


def test_regraded_verdicts_replace_those_of_the_baseline_that_they_were_made_for():
    baseline = run_of([0])
    own, other = (Alignment(name, {"c0": {"m": (PASSED,)}}) for name in (baseline.id, "another"))
    assert pairs(run_of([0], alignment=own), baseline) == {"paired": 1, "lost": 1}
    assert pairs(run_of([0], alignment=other), baseline) == {"paired": 1}
    broke = decide(run_of([0], alignment=own), Policy(), baseline).broke
    assert broke[0].before.attempts == (
        Attempt(baseline.cases[0].attempts[0].execution, {"m": PASSED}),
    )


@pytest.mark.parametrize(
    ("before", "after", "counted"),
    [
        (("same", FAILED), ("same", PASSED), {"paired": 1}),
        (("old", PASSED), ("new", FAILED), {"paired": 1, "lost": 1}),
        (("old", FAILED), ("new", PASSED), {"baseline_missing": 1}),
        (("old", None), ("new", PASSED), {"baseline_missing": 1}),
    ],
)
def test_a_fix_to_an_evaluator_is_never_a_gain(before, after, counted):
    run = answered(run_of([1], replace(RATE, revision=1)), after)
    assert pairs(run, answered(run_of([1]), before)) == counted


def test_a_preference_counts_only_against_this_baselines_answer():
    def verdict(score, against):
        return "new", Verdict("scored", score, facts={"against": against})

    preference = replace(RATE, kind="preference", low=-1)
    baseline = answered(run_of([1] * 7, preference), *((d, None) for d in [*"abcde", "", "g"]))
    verdicts = [verdict(1, "a"), verdict(1, "b"), verdict(-1, "c"), verdict(1, "x"), ("new", None)]
    run = answered(run_of([1] * 8, preference), *verdicts, *[verdict(1, "")] * 3)
    run = edited(run, [6], excluded=("m",))
    counted = {"paired": 3, "gained": 2, "lost": 1, "missing": 2}
    assert pairs(run, baseline) == counted | {"baseline_missing": 1, "excluded": 2}
    result = decide(run, Policy(), baseline)
    assert (result.differences["m"].estimate, result.baseline_metrics) == (pytest.approx(1 / 3), {})


def test_a_preference_uses_every_round_that_both_runs_have():
    preference = replace(RATE, kind="preference", low=-1)
    old = (Attempt(Execution(digest="a")),) * 2
    new = [
        Attempt(Execution(), {"m": Verdict("scored", s, facts={"against": "a"})}) for s in (1, 0)
    ]
    baseline, run = (
        edited(run_of([(1, 1)], preference), [0], attempts=tuple(calls)) for calls in (old, new)
    )
    assert decide(run, Policy((LISTED,)), baseline).differences["m"].estimate == 0.5


@pytest.mark.parametrize(("auto", "missing"), [(True, []), (False, ["c1"])])
def test_fewer_calls_than_the_rest_are_missing_unless_under_auto(auto, missing):
    result = decide(run_of([(1, 1), (1,)], auto=auto), Policy())
    assert [case.id for cases in result.missing_causes.values() for case in cases] == missing


def test_under_auto_a_case_that_was_never_called_is_missing():
    run = run_of([(1, 1), ()], auto=True)
    rule = Rule("r", "m", "observed_count", max_failures=0)
    assert decide(run, Policy((rule,))).decisions[0].reason == "missing_could_change_outcome"


@pytest.mark.parametrize(
    ("rule", "auto", "after", "before", "figures"),
    [
        (HOLDS, False, [(1, 0, 0, 0)], [(1, 1)], (0.25, 1, -0.75)),
        (HOLDS, True, [(1, 0, 0, 0)], [(0, 1)], (1, 0, 1)),
        (LISTED, False, [(1, 0, 0, 0)], [(1, 1)], (0.25, 1, -0.5)),
        (LISTED, False, [(1, 0)], [(1, 1, 0, 0)], (0.5, 1, -0.5)),
        (LISTED, True, [(1, 0, 0), (1, 1)], [(1, 1, 1)] * 2, (0.75, 1, -0.25)),
    ],
)
def test_which_rounds_count(rule, auto, after, before, figures):
    """Traffic takes one round under `auto`. The listed cases take the whole rounds of both."""
    result = decide(run_of(after, auto=auto), Policy((rule,)), run_of(before, auto=auto))
    found = result.metrics, result.baseline_metrics, result.differences
    assert tuple(side["m"].estimate for side in found) == figures


def test_under_auto_a_first_call_that_erred_on_the_baseline_matters_only_to_traffic():
    run, baseline = run_of([(1, 1)] * 2, auto=True), run_of([(None, 1), (1, 1)], auto=True)
    assert pairs(run, baseline, HOLDS) == {"paired": 1, "baseline_missing": 1}
    assert pairs(run, baseline, LISTED) == {"paired": 2}


def test_a_baselines_rounds_are_those_of_the_rules_observed_cases():
    baseline = run_of([(1,) * 5, (1, None, None, None), (None,), (1, 1), (1,)], auto=True)
    run = edited(run_of([1] * 5), [4], input_digest="new")
    measurer = Measurer(PairedRuns(sliced(run, c0="x", c1="x", c2="x", c4="x"), baseline))
    scopes = ("s", "x"), None, ("s", "absent")
    assert [measurer.baseline_rounds(replace(HOLDS, scope=scope)) for scope in scopes] == [4, 2, 1]


def test_a_level_counts_the_cases_that_passed_every_call():
    run = edited(run_of([(1, 1), (1, 0), (1, None), (0, 0), (1, 1), (1, 1)]), [5], excluded=("m",))
    level = decide(run, Policy()).metrics["m"]
    assert (level.passed, level.observed, level.missing, level.excluded) == (2, 4, 1, 1)


def test_about_the_listed_cases_the_share_that_is_missing_is_of_calls():
    def reason(lacking):
        run = run_of([lacking, *[(1, 0) * 2] * 5, *[(0, 1) * 2] * 4])
        rule = Rule("r", "m", min=0.5, inference=LISTED.inference)
        return decide(run, Policy((rule,))).decisions[0].reason

    assert reason((0, 1, None, None)) == "interval_overlaps_threshold"
    assert reason((0, None, None, None)) == "too_many_missing"
