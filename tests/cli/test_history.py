"""Each baseline carries the history, and the mark that `against: best` compares with."""

import random

import numpy as np
import pytest
from msgspec.structs import replace

from oloproof.engine.comparison import carry_history, compare_runs
from oloproof.gate.columns import values_of
from oloproof.gate.history import best_baseline
from oloproof.model.case import Attempt, Execution, Verdict
from oloproof.model.history import MAX_POINTS
from oloproof.model.policy import Override, Policy, Rule
from oloproof.model.run import Metric
from oloproof.report.advice import COMMAND_LINE, next_steps
from oloproof.run_file import encode_run
from tests.audit.history import pushed
from tests.support.noise import PROFILES, gated
from tests.support.project import ANSWER_IS_RIGHT, NO_FAILURES, answering, numbered_cases
from tests.support.runs import MEDIAN, RATE, SCORE, run_of

BEST = Rule("best", "m", "non_inferiority", margin=0.05, against="best")
HOLDS = Rule("holds", "m", "non_inferiority", margin=0.05)
TRADE_OFF = Override("tester", "Half the cost")


def passing(count, calls=3):
    return [(int(n < count),) * calls for n in range(100)]


def record(values, previous=None, overrides=None, rules=(BEST, HOLDS), **fields):
    run = run_of(values, policy=Policy(rules), **fields)
    return carry_history(compare_runs(run, None), previous, overrides)


def chain(*counts):
    baseline = None
    for count in counts:
        baseline = record(passing(count), baseline)
    return baseline


def mark_total(baseline, rule=BEST):
    """The sum of the cases' means in the run that the rule is compared with."""
    best = best_baseline(baseline, rule)
    assert best.id == baseline.id
    rows = [values_of(case.attempts, baseline.metrics[0]) for case in best.cases]
    return sum(sum(row) / len(row) for row in rows)


@pytest.mark.parametrize(
    ("counts", "best", "slid"),
    [
        ([90], 90, False),
        ([90, 88, 86, 84], 90, True),
        ([70, 90], 90, False),
        ([70, 90, 90, 86], 90, True),
        ([70, 90, 86], 90, True),
        ([90, 94, 90], 94, True),
        ([80, 81, 82, 83, 83, 80], 83, True),
        ([90, 80, 90], 90, False),
    ],
)
def test_the_mark_of_a_steady_system_is_its_best(counts, best, slid):
    baseline = chain(*counts)
    assert (mark_total(baseline), baseline.history.marks[0].slid) == (best, slid)
    assert [point.levels["m"].estimate for point in baseline.history.points] == pytest.approx(
        [count / 100 for count in counts]
    )


def test_lucky_runs_do_not_raise_the_mark():
    chance, marks, luckiest = random.Random(0), [], []
    for _ in range(8):
        baseline, totals = None, []
        for _ in range(30):
            values = [chance.randrange(2) for _ in range(100)]
            baseline = record(values, baseline)
            totals.append(sum(values))
        marks.append(mark_total(baseline))
        luckiest.append(max(totals))
    # One run has a mean of 50 and a deviation of 5. The best of 30 averages 60.
    assert sum(marks) / 8 < 54 < 58 < sum(luckiest) / 8


def test_only_an_override_of_its_own_rule_lowers_the_mark():
    slid = chain(90, 85)
    assert mark_total(record(passing(80), slid, {"holds": TRADE_OFF})) == 90
    renamed = replace(BEST, id="renamed")
    assert mark_total(record(passing(80), slid, rules=(renamed,)), renamed) == 90
    lowered = record(passing(80), slid, {"best": TRADE_OFF})
    assert mark_total(record(passing(78), lowered)) == 80
    assert lowered.history.points[-1].overrides == {"best": TRADE_OFF}


def test_cases_with_a_new_input_take_the_newest_values():
    slid = chain(90, 80)
    run = run_of(passing(80), policy=slid.policy)
    edited = [replace(c, input_digest="new") if c.id == "c85" else c for c in run.cases]
    added = replace(run.cases[0], id="added", input_digest="added")
    cases = (*edited[:89], *edited[90:], added)
    followed = carry_history(compare_runs(replace(run, cases=cases), None), slid)
    assert mark_total(followed) == 90 - 1 - 1 + 1
    assert set(followed.history.points[-1].changes) == {
        "1 case edited",
        "1 case removed",
        "1 case added",
    }


def test_an_edited_evaluator_moves_the_mark_only_where_it_changes_results():
    slid, edited = chain(90, 80), replace(RATE, version="v2")
    assert mark_total(record(passing(80), slid, metric=edited)) == 90
    assert mark_total(record(passing(50), slid, metric=edited)) == 50 + 10
    assert mark_total(record(passing(95), slid, metric=edited)) == 95
    assert mark_total(record(passing(80), slid, metric=replace(SCORE, version="v2"))) == 80


def test_a_stricter_evaluator_does_not_widen_a_noisy_systems_gap_to_its_mark():
    level = record([1, 0] * 50, record([0, 1] * 50))
    assert mark_total(record([0] * 100, level, metric=replace(RATE, version="v2"))) == 0


def test_a_renamed_metric_keeps_its_mark():
    slid, rule = chain(90, 80), replace(BEST, metric="renamed")
    renamed = replace(RATE, id="renamed")
    assert mark_total(record(passing(80), slid, rules=(rule,), metric=renamed), rule) == 90


def test_the_mark_outlasts_errors_and_another_number_of_calls():
    erred = record([(None,)] * 50 + passing(0, calls=1)[50:], chain(90))
    assert mark_total(erred) == 90
    assert mark_total(record(passing(70, calls=5), erred)) == 90


def test_a_mark_from_before_the_system_grew_noisy_still_lets_the_innocent_pass():
    chance, steady = np.random.default_rng(0), np.repeat([1.0, 0.0], [76, 24])
    noisy = PROFILES[2].rates(100)
    baseline = pushed(chance, noisy, pushed(chance, steady, None))
    assert baseline.history.marks[0].run_id != baseline.id
    assert [gated(chance, noisy, baseline).exit_code for _ in range(3)] == [0, 0, 0]
    assert gated(chance, noisy * (1 - 0.06 / 0.76), baseline).exit_code in (1, 3)


@pytest.mark.parametrize("metric", [SCORE, Metric("m", "score", "output.cost", "v1", high=10)])
def test_lower_may_be_better(metric):
    rule, baseline = replace(BEST, direction="max"), None
    for cost in (5, 2, 2, 3):
        run = run_of([cost] * 30, metric, policy=Policy((rule,)))
        attempt = Attempt(Execution(measures={"output.cost": cost}), {"m": Verdict("scored", cost)})
        run = replace(run, cases=tuple(replace(case, attempts=(attempt,)) for case in run.cases))
        baseline = carry_history(compare_runs(run, None), baseline)
    assert (mark_total(baseline, rule), baseline.history.marks[0].present) == (60, 3)


def test_latency_has_a_trend_and_no_mark():
    ceiling = Rule("fast", "m", max=100)
    history = record([5.0] * 3, rules=(ceiling,), metric=MEDIAN).history
    assert (history.points[0].levels["m"].estimate, history.marks) == (5, ())


def test_a_baseline_without_a_history_starts_one():
    baseline = record(passing(80), run_of(passing(90), policy=Policy((HOLDS,))))
    assert (mark_total(baseline), len(baseline.history.points)) == (90, 2)


def test_the_history_stops_growing():
    baseline, sizes = None, []
    for _ in range(MAX_POINTS + 5):
        baseline = record([1, 0], baseline)
        sizes.append(len(b"".join(encode_run(baseline))))
    assert sizes[MAX_POINTS - 1] == sizes[-1] < 60_000


def test_a_slide_is_stopped_and_overridden_from_the_command_line(project, serve):
    service = serve(answering())
    rule = {"id": "best", "metric": "correct", "kind": "non_inferiority", "margin": 0.15}
    project.suite(service.url, 100, [rule | {"against": "best", "overridable": True}])
    assert project.cli("history").code == 2
    project.cli("run", "--out", "0.json")

    def step(number, wrong, *options):
        service.answer = answering(range(wrong))
        files = "--baseline", f"{number - 1}.json", "--out", f"{number}.json"
        return project.cli("run", *files, *options, env={"LOGNAME": "tester"})

    assert [step(n, wrong).code for n, wrong in enumerate((4, 7, 24), 1)] == [0, 0, 1]
    assert "correct has slid from its best, 100.0%, to 76.0%." in project.cli("history").out
    assert step(3, 24, "--override", " ").code == 2
    overridden = step(3, 24, "--override", "Half the cost", "--json")
    assert (overridden.code, overridden.json["gate"]) == (0, "WARN")
    assert project.cli("gate", "latest", "--json").json["gate"] == "WARN"
    assert step(4, 26).code == 0
    shown = project.cli("history", "4.json").out
    assert "best correct; tester overrode best: Half the cost" in shown
    points = project.cli("history", "--json").json["points"]
    assert [p["levels"]["correct"]["estimate"] for p in points] == [1, 0.96, 0.93, 0.76, 0.74]


@pytest.mark.parametrize("by_compare", [False, True])
def test_stored_runs_carry_the_mark_without_files(project, serve, by_compare):
    service = serve(answering())
    rule = {"id": "best", "metric": "correct", "kind": "non_inferiority", "margin": 0.15}
    project.suite(
        service.url, 100, [rule | {"against": "best"}, NO_FAILURES | {"max_failures": 99}]
    )
    decided = project.cli("run", "--json")
    for wrong in (6, 12):
        service.answer, previous = answering(range(wrong)), decided.json["run_id"]
        if by_compare:
            project.cli("run")
        command = ("compare", "latest") if by_compare else ("run", "--baseline")
        decided = project.cli(*command, previous, "--json")
        assert decided.code == {6: 0, 12: 3}[wrong]


SLIDE = {"id": "best", "metric": "correct", "kind": "non_inferiority", "margin": 0.15}
SLIDE |= {"against": "best"}


def edit_trivially(project, service, part):
    """Edit the suite in a way that changes no verdict."""
    if part == "cases":
        project.cases(numbered_cases(100, metadata={"owner": "support"}))
    else:
        name = "right" if "name" in part else "correct"
        check = ANSWER_IS_RIGHT | {"criterion": name, "unordered": "evaluator" in part}
        project.suite(service.url, 100, [SLIDE | {"metric": name}], evaluators=[check])


@pytest.mark.parametrize("part", ["cases", "evaluator", "name", "name and evaluator"])
def test_accepting_a_trivial_edit_does_not_forgive_a_slide(project, serve, part):
    service = serve(answering())
    project.suite(service.url, 100, [SLIDE])
    project.cli("run", "--out", "0.json")
    service.answer = answering(range(6))
    assert project.cli("run", "--baseline", "0.json", "--out", "1.json").code == 0
    edit_trivially(project, service, part)
    service.answer = answering(range(12))
    run = project.cli("run", "--baseline", "1.json", "--out", "2.json", "--accept")
    assert (run.code, "12.0" in run.out) == (3, True)
    assert project.cli("run", "--baseline", "2.json").code == 3


@pytest.mark.parametrize("part", ["evaluator", pytest.param("cases", marks=pytest.mark.slow)])
def test_the_action_keeps_the_mark_through_a_trivial_edit(repo, project, serve, part):
    service = serve(answering())
    project.suite(service.url, 100, [SLIDE])
    repo.push()
    service.answer = answering(range(6))
    repo.push()
    edit_trivially(project, service, part)
    worse = serve(answering(range(12))).url
    step = repo.pull_request(candidate_url=worse, baseline_url=service.url, suite_changes="allow")
    assert step.code == 3
    repo.merge(candidate_url=worse)
    assert repo.pull_request(2, candidate_url=worse).code == 3


def test_merged_shards_carry_the_history_on(project, serve):
    project.suite(serve(answering()).url)
    project.cli("run", "--out", "old.json")
    for number in (1, 2):
        project.cli("run", "--shard", f"{number}/2", "--out", f"{number}.json")
    project.cli("merge", "1.json", "2.json", "--baseline", "old.json", "--out", "new.json")
    assert len(project.cli("history", "new.json", "--json").json["points"]) == 2


def test_overriding_one_rule_leaves_the_mark_of_a_rule_that_cannot_be_overridden():
    soft = replace(BEST, id="soft", overridable=True)
    baseline = record(passing(100), rules=(soft, BEST))
    for count in (90, 80):
        baseline = record(passing(count), baseline, {"soft": TRADE_OFF}, rules=(soft, BEST))
    assert (mark_total(baseline, soft), mark_total(baseline, BEST)) == (80, 100)
    only_soft = record(passing(90), record(passing(100), rules=(soft,)), rules=(soft,))
    assert mark_total(only_soft, BEST) == 100


def test_a_review_says_when_accepting_it_drops_the_best():
    def steps(baseline):
        run = run_of(passing(96), policy=baseline.policy)
        edited = replace(run, cases=(replace(run.cases[0], reference_digest="new"), *run.cases[1:]))
        return " ".join(next_steps(compare_runs(edited, baseline), COMMAND_LINE))

    assert "no longer held to its best" in steps(chain(100, 96))
    assert "no longer held to its best" not in steps(chain(96, 96))


def test_a_review_says_so_too_when_the_edited_metric_is_renamed():
    renamed, policy = replace(RATE, id="new", version="v2"), Policy((replace(BEST, metric="new"),))
    result = compare_runs(run_of(passing(96), renamed, policy=policy), chain(100, 96))
    assert "no longer held to its best" in " ".join(next_steps(result, COMMAND_LINE))
