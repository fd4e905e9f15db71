"""A threshold on a judged metric is decided on people's mean, not the judge's."""

import pytest
from msgspec.structs import replace
from scipy.stats import binomtest

from oloproof.gate.decide import decide
from oloproof.model.run import Metric
from oloproof.model.validation import LabelledVerdict, Validation
from tests.fakes.providers import Compatible
from tests.judges.bench import fair, number_of
from tests.support.folding import unfolded
from tests.support.runs import RATE, policy_of, run_of


def validation(pairs, **scale):
    rows = (LabelledVerdict(str(n), f"case c{n}", *pair) for n, pair in enumerate(pairs))
    return Validation(tuple(rows), **scale)


def labelled(passes, failures, lenient=0, strict=0):
    """Counts of (label, verdict), in that order."""
    kinds = (True, True), (False, False), (False, True), (True, False)
    counts = passes, failures, lenient, strict
    return [kind for kind, count in zip(kinds, counts, strict=True) for _ in range(count)]


def decided(values, pairs, **rule):
    metric = replace(RATE, judged=True, validation=validation(pairs))
    return decide(run_of(values, metric), policy_of(**rule)).decisions[0]


def rate(passed, cases):
    return [1] * passed + [0] * (cases - passed)


def test_a_flawless_sample_of_40_does_not_vouch_for_the_last_few_points():
    # A judge that passes a fifth of the wrong outputs gives such a sample 8% of the time.
    sample = labelled(30, 10)
    assert decided(rate(750, 1000), sample, min=0.7).state == "INSUFFICIENT_EVIDENCE"
    assert decided(rate(750, 1000), sample, min=0.7, judge_bias="estimate").state == "PASS"
    assert decided(rate(750, 1000), labelled(300, 100), min=0.7).state == "PASS"
    assert decided(rate(900, 1000), sample, min=0.7).state == "PASS"
    assert decided(rate(300, 1000), sample, min=0.7).state == "FAIL"


def test_a_bias_against_the_rule_is_never_credited_to_it():
    lower, upper = binomtest(520, 1000).proportion_ci()
    strict, lenient = labelled(520, 400, strict=80), labelled(440, 480, lenient=80)
    assert decided(rate(520, 1000), strict, min=0.4).bounds.lower <= lower
    assert decided(rate(520, 1000), strict, max=0.9).bounds.upper > upper + 0.07
    assert decided(rate(520, 1000), lenient, max=0.9).bounds.upper >= upper
    assert decided(rate(520, 1000), lenient, min=0.4).bounds.lower < lower - 0.07


def test_a_fall_that_a_lenient_judge_half_sees_does_not_pass():
    # It passes a quarter of the failures. People's rate fell from 92% to 68%, which it puts at 76%.
    sample = labelled(920, 60, lenient=20)
    assert decided(rate(3800, 5000), sample, min=0.7).state != "PASS"
    assert decided(rate(4700, 5000), sample, min=0.88).state == "PASS"


def test_missing_cases_cost_their_whole_weight():
    whole = decided(rate(900, 1000), labelled(90, 10), min=0.5).bounds.lower
    gaps = decided([None] * 40 + rate(860, 960), labelled(90, 10), min=0.5).bounds.lower
    assert gaps <= whole - 0.04


def test_a_slice_passes_only_on_its_own_labels_and_can_fail_on_all():
    # The judge passes every output of the first 20 cases, and people fail half of those.
    pairs = labelled(10, 0, lenient=10) + labelled(300, 80)

    def on_slice(values):
        run = run_of(values, replace(RATE, judged=True, validation=validation(pairs)))
        languages = ["ja" if n < 20 or n >= 400 else "en" for n in range(len(values))]
        cases = (replace(r, slices={"lang": x}) for r, x in zip(run.cases, languages, strict=True))
        policy = policy_of(min=0.7, scope=("lang", "ja"))
        return decide(replace(run, cases=tuple(cases)), policy).decisions[0].state

    assert on_slice([1] * 600) == "INSUFFICIENT_EVIDENCE"
    assert on_slice([1] * 400 + [0] * 200) == "FAIL"


def test_a_quantile_of_a_judged_score_allows_for_the_outputs_that_it_overrates():
    def median_floor(pairs):
        scale = {"kind": "score", "low": 1.0, "high": 5.0}
        about = {"quantile": 0.5, "judged": True, "validation": validation(pairs, **scale)}
        run = run_of([3] * 200 + [4] * 800, Metric("m", "quantile", "m", "v1", **about))
        return decide(run, policy_of(min=4)).decisions[0].state

    low = [(1.0, 1.0)] * 20
    assert median_floor(low + [(4.0, 4.0)] * 80) == "PASS"
    assert median_floor(low + [(3.0, 4.0)] * 60 + [(4.0, 4.0)] * 20) == "INSUFFICIENT_EVIDENCE"


@pytest.mark.slow
def test_a_lenient_judge_does_not_lift_a_floor_and_the_estimate_is_marked(bench):
    lenient = Compatible(lambda seen: fair(seen) or number_of(seen) < 8)
    bench.validated(100, wrong=range(40), fake=lenient)

    def gate(limit, **policy):
        bench.project.policy({"id": "floor", "metric": "good", "min": limit}, **policy)
        return bench.cli("gate", "latest")

    held = gate(0.49)
    assert (
        held.code,
        "largest plausible bias in its favour. More labels" in unfolded(held.out),
    ) == (3, True)
    assert gate(0.4).code == 0
    # The judge's own lower bound for 68 of 100 is 57.9%, and it passed 8 wrong outputs.
    guessed = gate(0.49, judge_bias="estimate")
    assert guessed.code == 0
    assert "floor was decided on [49.9%, 69.0%], after taking off 8.0 points" in unfolded(
        guessed.out
    )
    assert "gives no guarantee" in guessed.out


@pytest.mark.slow
def test_a_judged_change_is_also_given_by_people_s_labels(bench):
    # It fails three quarters of the wrong outputs, so 15 judged points are 20 real ones.
    lenient = Compatible(lambda seen: fair(seen) or number_of(seen) % 4 == 0)
    bench.validated(100, wrong=range(40), fake=lenient)
    bench.cli("run", "--out", "main.json")
    bench.wrong = set(range(60))
    finished = bench.cli("run", "--baseline", "main.json")
    assert "change of -15.0 points in good is about -20.0 points by people's" in unfolded(
        finished.out
    )
