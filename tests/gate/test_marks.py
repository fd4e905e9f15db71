"""How the mark for `against: best` moves, and what the gate compares with it."""

import pytest
from msgspec.structs import replace

from oloproof.gate.decide import decide
from oloproof.gate.history import extend_history
from oloproof.model.case import Attempt, Execution, MediaItem, Verdict
from oloproof.model.policy import Inference, Override, Policy, Rule
from oloproof.model.run import Alignment, Metric
from tests.support.edits import edited, sliced
from tests.support.runs import RATE, SCORE, run_of

BEST = Rule("best", "m", "non_inferiority", margin=0.05, direction="min", against="best")
HOLDS = replace(BEST, id="holds", against="baseline")


def passing(count, calls=1):
    return [(int(n < count),) * calls for n in range(20)]


def chain(*runs, rules=(BEST,), overrides=()):
    """The last of several baselines, which is the one that carries the `overrides`."""
    previous, policy = None, Policy(rules)
    for run in runs:
        given = dict.fromkeys(overrides, Override("ada", "why")) if run is runs[-1] else {}
        previous = extend_history(decide(replace(run, policy=policy), policy), previous, given)
    return previous


def short_of_mark(run, baseline, rule=BEST):
    return -decide(run, Policy((rule,)), baseline).decisions[0].bounds.estimate


def mark_level(baseline, rule=BEST):
    """The mark's mean, as a run that scores nothing shows it."""
    return short_of_mark(sliced(run_of(passing(0), baseline.metrics[0]), c0="x"), baseline, rule)


def test_only_a_rule_against_the_best_is_compared_with_the_mark():
    baseline = chain(run_of(passing(18)), run_of(passing(16)), rules=(BEST, HOLDS))
    assert [mark_level(baseline, rule) for rule in (BEST, HOLDS)] == pytest.approx([0.9, 0.8])


# With one call a case, a lead of n cases is sqrt(n) standard errors: 7 pass 2.58, and 13 pass 3.5.
@pytest.mark.parametrize(
    ("counts", "calls", "best", "slid"),
    [
        ([10, 16], 1, 10, False),
        ([10, 17], 1, 17, False),
        ([10, 11], 3, 10, False),
        ([10, 12], 3, 12, False),
        ([10, 4], 1, 10, False),
        ([10, 3], 1, 10, True),
        ([10, 17, 11], 1, 11, False),
        ([10, 17, 9], 1, 10, False),
        ([10, 17, 5], 1, 10, False),
        ([10, 17, 4], 1, 17, True),
    ],
)
def test_the_mark_moves_as_the_manual_says(counts, calls, best, slid):
    baseline = chain(*(run_of(passing(count, calls)) for count in counts))
    assert (mark_level(baseline) * 20, baseline.history.marks[0].slid) == (
        pytest.approx(best),
        slid,
    )


def test_a_baseline_that_only_equals_the_old_mark_after_a_rise_takes_it_over():
    runs = [run_of(passing(count)) for count in (10, 17, 10)]
    assert chain(*runs).history.marks[0].run_id == runs[-1].id


# Calls of 3, 3 and then 3, 7, 7, 7 lead by 3, with a variance of 4.8 * (1 / 2 + 1 / 4). So two such
# cases lead by 2.24 standard errors, and three by 2.74.
@pytest.mark.parametrize(("cases", "rising"), [(2, False), (3, True)])
def test_a_lead_allows_for_unequal_numbers_of_calls_and_for_the_scale(cases, rising):
    before, after = [(3, 3)] * cases, [(3, 7, 7, 7, None)] * cases
    assert chain(run_of(before, SCORE), run_of(after, SCORE)).history.marks[0].rising == rising


@pytest.mark.parametrize("metric", [SCORE, Metric("m", "score", "output.cost", "v1", high=10)])
def test_the_mark_of_a_score_or_a_cost_keeps_its_values(metric):
    def run(value):
        call = Attempt(Execution(measures={"output.cost": value}), {"m": Verdict("scored", value)})
        return edited(run_of([value], metric), [0], attempts=(call,))

    assert short_of_mark(run(1), chain(run(7), run(5))) == 6


def test_a_call_that_the_mark_lacks_is_not_a_failure():
    baseline = chain(run_of([(1, None)]), run_of([(1, 0)]))
    assert short_of_mark(run_of([(0, 0)]), baseline) == 1


@pytest.mark.parametrize(("calls", "rounds"), [(3, 2), (4, 4), (5, 6)])
def test_a_mark_with_far_fewer_calls_than_the_baseline_is_repeated(calls, rounds):
    rule = replace(BEST, inference=Inference(about="these_cases"))
    baseline = chain(run_of([(1, 1)]), run_of([(0,) * calls]))
    # The candidate passes only its first call, so its loss shows how many rounds were paired.
    run = run_of([(1,) + (0,) * 9])
    assert short_of_mark(run, baseline, rule) == pytest.approx(1 - 1 / rounds)


def test_a_mark_whose_cases_have_unequal_calls_lacks_none():
    baseline = chain(run_of([(1, 1), (None, None)]), run_of([(1, 1, 0), (1, 1, 1)]))
    rule = replace(BEST, inference=Inference(about="these_cases"))
    assert short_of_mark(run_of([(1, 0, 0)] * 2), baseline, rule) == 0.5
    assert short_of_mark(run_of([0, 0]), baseline) == 1


@pytest.mark.parametrize("edit", ["input_digest", "reference_digest"])
def test_an_edited_case_takes_the_newest_value(edit):
    def changed(values):
        return edited(run_of(values), [0], **{edit: "new"})

    baseline = chain(run_of([1, 1]), run_of([1, 0]), changed([0, 0]))
    assert short_of_mark(changed([0, 0]), baseline) == 0.5


@pytest.mark.parametrize("edit", [{"version": "v2"}, {"revision": 1}, {"files": {"a.py": "new"}}])
def test_an_edited_evaluator_starts_the_mark_again(edit):
    old = replace(RATE, files={"a.py": "old"})
    baseline = chain(run_of(passing(12), old), run_of(passing(10), replace(old, **edit)))
    assert mark_level(baseline) == 0.5


def test_a_slice_has_a_mark_of_its_own():
    scoped = replace(BEST, id="in-x", scope=("s", "x"))
    runs = (sliced(run_of(values), c0="x") for values in (passing(1), [0] + [1] * 19))
    baseline = chain(*runs, rules=(BEST, scoped))
    assert (mark_level(baseline), mark_level(baseline, scoped)) == (0.95, 1)


SOFT = replace(BEST, id="soft", overridable=True)


@pytest.mark.parametrize(
    ("rules", "overridden", "levels"),
    [
        ((SOFT, BEST), "soft", [0.5, 0.6]),
        ((BEST, SOFT), "soft", [0.6, 0.5]),
        ((SOFT, HOLDS), "holds", [0.6, 0.5]),
    ],
)
def test_an_override_lowers_only_the_mark_of_its_own_rule(rules, overridden, levels):
    baseline = chain(run_of(passing(12)), run_of(passing(10)), rules=rules, overrides=[overridden])
    assert [mark_level(baseline, rule) for rule in rules] == pytest.approx(levels)


@pytest.mark.parametrize(("overrides", "level"), [((), 0.6), (["holds"], 0.5)])
def test_a_mark_is_kept_before_any_rule_asks_for_it(overrides, level):
    baseline = chain(run_of(passing(12)), run_of(passing(10)), rules=(HOLDS,), overrides=overrides)
    assert mark_level(baseline) == pytest.approx(level)


def test_a_metric_with_no_mark_does_not_cost_the_next_its_own():
    metrics = Metric("time", "quantile", "latency_ms", "v9", quantile=0.5), RATE
    runs = [replace(run_of(passing(count)), metrics=metrics) for count in (12, 10)]
    baseline = chain(*runs, rules=(Rule("fast", "time", max=9), BEST))
    assert short_of_mark(run_of(passing(0)), baseline) == pytest.approx(0.6)


def test_a_mark_with_repeats_counts_them_all_for_traffic():
    assert short_of_mark(run_of([(0, 0)]), chain(run_of([(1, 0)]), run_of([(0, 0)]))) == 0.5


def test_the_mark_outlasts_baselines_that_lack_some_cases_or_all():
    runs = passing(10), passing(17), [(), *passing(17)[1:]], [None] * 20
    baseline = chain(*(run_of(values, replicates=1) for values in runs))
    assert mark_level(baseline) == pytest.approx(16 / 19)


def test_a_metric_that_the_baseline_lacks_has_no_mark():
    baseline = chain(run_of([1]))
    run = run_of([1], replace(RATE, id="new", source="new", version="v2"))
    assert decide(run, Policy((replace(BEST, metric="new"),)), baseline).gate == "BLOCK"


def test_only_the_mark_of_a_rule_that_cannot_be_overridden_is_stored_as_firm():
    marks = [chain(run_of([1]), rules=(rule,)).history.marks[0] for rule in (BEST, SOFT, HOLDS)]
    assert [mark.firm for mark in marks] == [True, False, False]


@pytest.mark.parametrize("metric", [SCORE, Metric("m", "score", "output.cost", "v1", high=10)])
@pytest.mark.parametrize("first", [7, None])
def test_a_case_whose_input_file_was_swapped_is_not_paired_with_the_mark(metric, first):
    def call(file, value):
        media = (MediaItem("image", "image/png", "a.png", file, 1, "input", "a"),)
        execution = Execution(media=media, measures={"output.cost": value})
        return Attempt(execution, {"m": Verdict("scored", value)})

    def run(file, *values):
        steady = edited(run_of([values] * 2, metric), [1], attempts=(call("other", 5),) * 2)
        return edited(steady, [0], attempts=tuple(call(file, value) for value in values))

    baseline = chain(run("old", first, 7), run("old", 5, 5))
    decisions = (
        decide(run(f, 5, 5), Policy((BEST,)), baseline).decisions[0] for f in ("old", "new")
    )
    assert [decision.bounds.unpaired for decision in decisions] == [0, 1]


@pytest.mark.parametrize(("direction", "sign"), [("min", 1), ("max", -1)])
@pytest.mark.parametrize(
    ("best", "kept"),
    [
        # The edit changes only the last case's result, so the others keep the mark's values.
        ([4, 4, 4], [4, 4, -2]),
        # That would widen the gap from 2 to 5, so the case that is furthest short loses its mark.
        ([4, 1, -3], [0, 1, -2]),
    ],
)
def test_the_mark_outlasts_an_edit_that_leaves_a_result_as_it_was(direction, sign, best, kept):
    def scores(gains):
        return [5 + sign * gain for gain in gains]

    rule = replace(BEST, direction=direction)
    baseline = chain(run_of(scores(best), SCORE), run_of([5] * 3, SCORE), rules=(rule,))
    again = {f"c{n}": {"m": (Verdict("scored", v),)} for n, v in enumerate(scores([0, 0, -2]))}
    run = run_of(scores([-2] * 3), replace(SCORE, version="v2"), policy=Policy((rule,)))
    run = replace(run, alignment=Alignment(baseline.id, again))
    assert sign * short_of_mark(run, baseline, rule) == pytest.approx(sum(kept) / 3 + 2)
    merged = extend_history(decide(run, run.policy, baseline), baseline, {})
    assert merged.history.marks[0].values["c1"] == (5 + sign * kept[1],)


@pytest.mark.parametrize(("high", "short"), [(10, 8), (20, 4)])
def test_a_renamed_metric_keeps_its_mark_unless_its_scale_changed(high, short):
    baseline = chain(run_of([9], SCORE), run_of([5], SCORE))
    call = Attempt(Execution(), {"new": Verdict("scored", 1)})
    run = run_of([1], replace(SCORE, id="new", source="new", high=high))
    run = edited(run, [0], attempts=(call,))
    assert short_of_mark(run, baseline, replace(BEST, metric="new")) == short


EDITED = replace(SCORE, version="v2")
OTHER = replace(SCORE, id="other", source="other", version="v2")
COST = Metric("m", "score", "output.cost", "v1", high=10)


def scored(values, *metrics, rules=(BEST,)):
    """A run in which every metric has the same value on a case."""

    def call(value):
        measures = {metric.source: value for metric in metrics if not metric.graded}
        verdicts = {metric.source: Verdict("scored", value) for metric in metrics if metric.graded}
        return Attempt(Execution(measures=measures), verdicts)

    run = run_of(values, policy=Policy(rules))
    cases = (replace(c, attempts=(call(v),)) for c, v in zip(run.cases, values, strict=True))
    return replace(run, cases=tuple(cases), metrics=metrics)


def slid(*metrics, rules=(BEST,)):
    """A baseline that scores 5, and whose mark is 9."""
    return chain(scored([9], *metrics), scored([5], *metrics), rules=rules)


def graded_again(baseline, values, criterion="m"):
    verdicts = {f"c{n}": {criterion: (Verdict("scored", v),)} for n, v in enumerate(values)}
    return Alignment(baseline.id, verdicts)


def merged(run, baseline, alignment=None):
    return extend_history(decide(run, run.policy), baseline, {}, alignment)


def held_to(baseline, rule=BEST):
    """The level that the rule holds the next change to, in a suite of one case."""
    run = scored([0], *baseline.metrics, rules=(rule,))
    run = edited(run, [0], reference_digest=baseline.cases[0].reference_digest)
    return short_of_mark(run, baseline, rule)


@pytest.mark.parametrize(
    ("old", "edit", "level"),
    [
        (SCORE, {}, 9),
        (SCORE, {"low": -10}, 5),
        (SCORE, {"high": 20}, 5),
        (COST, {"high": 20}, 9),
        (COST, {"source": "output.tokens"}, 5),
    ],
)
def test_an_edit_starts_the_mark_again_if_the_same_number_means_something_else(old, edit, level):
    assert held_to(merged(scored([5], replace(old, version="v2", **edit)), slid(old))) == level


def test_a_score_that_becomes_a_pass_or_a_failure_starts_the_mark_again():
    share = replace(SCORE, high=1)
    baseline = chain(run_of([0.5], share), run_of([0], share))
    assert held_to(merged(scored([0], replace(RATE, version="v2")), baseline)) == 0


def test_a_metric_that_is_edited_to_match_another_keeps_its_own_mark():
    assert held_to(merged(scored([5], EDITED), slid(OTHER, SCORE))) == 9


def test_a_score_that_is_given_the_range_of_another_does_not_take_its_mark():
    wide, rules = replace(OTHER, high=20), (BEST, replace(BEST, id="too", metric="other"))
    baseline = slid(SCORE, wide, rules=rules)
    assert held_to(merged(scored([5], replace(EDITED, high=20), wide), baseline)) == 5


@pytest.mark.parametrize("beside", [(), (SCORE,)])
def test_a_new_metric_with_a_new_rule_does_not_take_the_mark_of_another(beside):
    rule = replace(BEST, id="new", metric="other")
    assert held_to(merged(scored([5], *beside, OTHER, rules=(rule,)), slid(SCORE)), rule) == 5


@pytest.mark.parametrize("source", ["the run", "the caller", "the caller, not the run"])
@pytest.mark.parametrize(
    ("again", "now", "level"),
    [
        # The edit leaves the baseline's 5 alone, so the fall to 3 is the system's.
        (5, 3, 9),
        # The edit takes a point off, although the system has made up for it.
        (4, 5, 5),
    ],
)
def test_the_baseline_graded_again_shows_whether_a_merge_keeps_the_mark(source, again, now, level):
    baseline = slid(SCORE)
    alignment = graded_again(baseline, [again])
    own, given = {
        "the run": (alignment, None),
        "the caller": (None, alignment),
        "the caller, not the run": (Alignment("another baseline"), alignment),
    }[source]
    assert held_to(merged(replace(scored([now], EDITED), alignment=own), baseline, given)) == level


def test_the_verdicts_of_another_baseline_do_not_keep_the_mark():
    assert held_to(merged(scored([3], EDITED), slid(SCORE), graded_again(slid(SCORE), [5]))) == 3


@pytest.mark.parametrize(("again", "level"), [(5, 9), (4, 4)])
def test_a_metric_renamed_while_a_reference_is_edited_keeps_its_mark_like_any_other(again, level):
    baseline, rule = slid(SCORE), replace(BEST, id="renamed", metric="other")
    run = scored([3], replace(OTHER, version="v1"), rules=(rule,))
    run = edited(run, [0], reference_digest="new")
    run = replace(run, alignment=graded_again(baseline, [again], "other"))
    assert short_of_mark(run, baseline, rule) == level - 3
    assert held_to(merged(run, baseline), rule) == (9 if again == 5 else 3)


def test_an_edit_does_not_widen_the_gap_to_the_mark_of_a_renamed_metric():
    # The gap is 4 - 4 = 0. The edit changes the second case, and the first alone would make it 4.
    baseline = chain(run_of([9, 1], SCORE), run_of([5, 5], SCORE))
    rule = replace(BEST, metric="other")
    run = scored([5, 3], replace(OTHER, version="v1"), rules=(rule,))
    run = edited(run, [0, 1], reference_digest="new")
    run = replace(run, alignment=graded_again(baseline, [5, 3], "other"))
    assert short_of_mark(run, baseline, rule) == 0


def test_a_metric_that_is_renamed_as_it_falls_keeps_the_level_of_the_baseline():
    rule = replace(BEST, metric="other")
    run = scored([3], replace(OTHER, version="v1"), rules=(rule,))
    assert held_to(merged(run, chain(run_of([5], SCORE))), rule) == 5


@pytest.mark.parametrize("edit", [{"margin": 0.01}, {"overridable": True}])
def test_a_rule_that_is_renamed_and_edited_keeps_its_mark(edit):
    baseline, rule = slid(SCORE), replace(BEST, id="renamed", **edit)
    run = scored([3], SCORE, rules=(rule,))
    assert (short_of_mark(run, baseline, rule), held_to(merged(run, baseline), rule)) == (6, 9)


@pytest.mark.parametrize(("again", "short", "level"), [(5, 6, 9), (4, 1, 3)])
def test_a_metric_that_is_renamed_and_edited_is_known_by_its_rule(again, short, level):
    baseline, rule = slid(SCORE), replace(BEST, metric="other")
    run = scored([3], OTHER, rules=(rule,))
    run = replace(run, alignment=graded_again(baseline, [again], "other"))
    assert short_of_mark(run, baseline, rule) == short
    assert held_to(merged(run, baseline), rule) == level


@pytest.mark.parametrize("stays", [{"version": "v3"}, {"id": "renamed", "source": "renamed"}])
def test_a_rule_that_moves_to_a_new_metric_leaves_the_mark_of_one_that_stays(stays):
    rule = replace(BEST, metric="other")
    run = scored([5], replace(SCORE, **stays), OTHER, rules=(rule,))
    assert held_to(merged(run, slid(SCORE)), rule) == 5


def test_a_renamed_metric_is_not_mistaken_for_another_with_the_same_settings():
    twin, rule = replace(SCORE, id="twin", source="twin"), replace(BEST, metric="other")
    baseline = slid(twin, SCORE)
    run = scored([3], twin, replace(OTHER, version="v1"), rules=(rule,))
    assert (short_of_mark(run, baseline, rule), held_to(merged(run, baseline), rule)) == (6, 9)


def test_a_case_that_a_renamed_metric_excludes_makes_no_room_for_a_wider_gap():
    # The gap is 4 / 3 a case. If the first case kept its mark, it would be 2 on the two that count.
    baseline = chain(run_of([9, 1, 9], SCORE), run_of([5, 5, 5], SCORE))
    rule = replace(BEST, metric="other")
    run = edited(scored([5, 3, 5], OTHER, rules=(rule,)), [2], excluded=("other",))
    run = replace(run, alignment=graded_again(baseline, [5, 3], "other"))
    assert short_of_mark(run, baseline, rule) == 0
