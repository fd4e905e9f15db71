"""Each "Next" line, followed through the CLI until the block clears."""

import collections
import itertools
import re
import shutil

import pytest

from tests.judges.bench import Bench
from tests.support.folding import unfolded
from tests.support.project import NO_FAILURES, NONE_BREAK, answering, numbered_cases
from tests.support.service import Reply

BASELINE = ("--baseline", "main.json")
MARGIN = {"id": "hold", "metric": "correct", "kind": "non_inferiority", "margin": 0.1}
STARS = {"id": "stars", "type": "mean", "source": "output.stars", "range": [1, 5]}
LISTED = {"about": "these_cases"}


def blocked(project, code, *arguments):
    """The steps that a blocked command prints, on one line."""
    finished = project.cli(*arguments)
    assert finished.code == code, finished
    return " ".join(re.findall(r"^Next: (.*)", unfolded(finished.out), re.MULTILINE))


def passes(project, *arguments):
    finished = project.cli(*arguments)
    assert finished.code == 0, finished
    assert finished.out.startswith("Allowed"), finished


def record(project, *arguments):
    project.cli("run", "--out", "main.json", *arguments)


def rated(stars):
    return lambda request: answering()(request) | {"stars": stars(request.json["n"])}


def test_fixing_the_cases_that_failed(project, serve):
    service = serve(answering(wrong={3}))
    project.suite(service.url)
    assert blocked(project, 1, "run") == "Fix the cases that failed, and run again."
    assert "\nFailed: c3\n" in project.cli("gate", "latest").out
    service.answer = answering()
    passes(project, "run")


def test_fixing_the_cases_that_failed_covers_those_that_broke(project, serve):
    service = serve(answering())
    project.suite(service.url, rules=[NO_FAILURES, NONE_BREAK])
    record(project)
    service.answer = answering(wrong={3})
    assert blocked(project, 1, "run", *BASELINE) == "Fix the cases that failed, and run again."


def test_fixing_the_cases_that_broke_is_the_only_step_beside_an_unsettled_rule(project, serve):
    service = serve(answering())
    project.suite(service.url, count=40, rules=[NONE_BREAK, MARGIN])
    record(project)
    service.answer = answering(wrong={3})
    assert blocked(project, 1, "run", *BASELINE) == "Fix the cases that broke, and run again."
    service.answer = answering()
    passes(project, "run", *BASELINE)


@pytest.mark.parametrize(
    ("rule", "step"),
    [
        ({"kind": "non_inferiority", "margin": 1, "direction": "min"}, "Fix the cases that got"),
        ({"kind": "equivalence", "margin": 1}, "Undo what moved stars"),
    ],
)
def test_restoring_a_score(project, serve, rule, step):
    service = serve(rated(lambda n: 5))
    project.suite(service.url, 40, [{"id": "r", "metric": "stars", **rule}], metrics=[STARS])
    record(project)
    service.answer = rated(lambda n: 1 if n == 7 else 2)
    assert blocked(project, 1, "run", *BASELINE).startswith(step)
    if "direction" in rule:
        assert "Worse on stars: c7 (5 → 1), c0 (5 → 2)" in project.cli("gate", "latest").out
    service.answer = rated(lambda n: 5)
    passes(project, "run", *BASELINE)


@pytest.mark.parametrize(
    ("limit", "bad", "good", "verb"), [("min", 1, 5, "Raise"), ("max", 5, 1, "Lower")]
)
def test_moving_a_score_to_the_right_side_of_its_limit(project, serve, limit, bad, good, verb):
    service = serve(rated(lambda n: bad))
    project.suite(service.url, 20, [{"id": "r", "metric": "stars", limit: 3}], metrics=[STARS])
    assert blocked(project, 1, "run") == f"{verb} stars, and run again."
    service.answer = rated(lambda n: good)
    passes(project, "run")


def more_cases(steps):
    return int(re.search(r"About (\d+) more cases? would settle it, as a PASS", steps)[1])


def test_adding_cases_for_a_floor(project, serve):
    floor = {"id": "floor", "metric": "correct", "min": 0.75}
    project.suite(serve(answering(wrong=range(9, 1000, 10))).url, 20, [floor])
    project.cases(numbered_cases(20 + more_cases(blocked(project, 3, "run"))))
    passes(project, "run")


def test_adding_cases_to_both_sides_of_a_comparison(project, serve):
    project.suite(serve(answering()).url, 10, [MARGIN])
    record(project)
    steps = blocked(project, 3, "run", *BASELINE)
    assert "Record the baseline again with them" in steps
    project.cases(numbered_cases(10 + more_cases(steps)))
    half_way = project.cli("run", *BASELINE)
    assert half_way.code == 3
    assert "Such cases move the candidate's own figures, but not the change." in unfolded(
        half_way.out
    )
    record(project)
    passes(project, "run", *BASELINE)


@pytest.mark.parametrize(("wrong", "said"), [(5, "will not help"), (7, "as a FAIL")])
def test_where_more_cases_would_not_pass_the_step_is_to_fix_the_system(project, serve, wrong, said):
    service = serve(answering(wrong=range(wrong)))
    project.suite(service.url, 20, [{"id": "floor", "metric": "correct", "min": 0.75}])
    steps = blocked(project, 3, "run")
    assert said in steps
    assert steps.endswith("Fix the cases that failed, and run again.")
    service.answer = answering()
    passes(project, "run")


def test_accepting_a_corrected_reference(project, serve):
    project.suite(serve(answering()).url, 30, [NONE_BREAK])
    record(project)
    project.cases(
        [*numbered_cases(29), {"id": "c29", "input": {"n": 29}, "expected": {"answer": 92}}]
    )
    assert "run again with --accept" in blocked(project, 4, "run", *BASELINE, "--markdown", "c.md")
    assert 'reference: {"answer": 29} → {"answer": 92}' in project.read("c.md")
    passes(project, "run", *BASELINE, "--accept")


def test_starting_the_system(project, serve, closed_url):
    project.suite(closed_url, http={"retries": 0})
    assert blocked(project, 3, "run").startswith("Check that the system is running")
    passes(project, "run", "--url", serve(answering()).url)


def failing_on(numbers):
    return lambda r: Reply(status=400) if r.json["n"] in numbers else answering()(r)


def test_fixing_what_made_cases_go_missing(project, serve):
    service = serve(failing_on({7}))
    project.suite(service.url)
    assert blocked(project, 3, "run") == "Fix what made the cases go missing, and run again."
    service.answer = answering()
    passes(project, "run")


def test_a_run_that_is_unfit_as_a_baseline_says_why_and_what_to_do(project, serve):
    service = serve(failing_on(range(2, 10)))
    project.suite(service.url, rules=())
    finished = project.cli("run", "--out", "main.json")
    assert finished.out.startswith("Blocked: too many cases are missing\n")
    assert "Next: Fix what made the cases go missing" in finished.out
    service.answer = answering()
    assert project.cli("run", "--out", "main.json").code == 0


def test_recording_a_baseline_again_that_is_missing_cases(project, serve):
    service = serve(failing_on({7, 8}))
    project.suite(service.url, rules=())
    record(project)
    project.policy(NONE_BREAK)
    service.answer = answering()
    assert "Record a baseline with oloproof run --out" in blocked(project, 3, "run", *BASELINE)
    record(project)
    passes(project, "run", *BASELINE)


def test_passing_the_baseline_that_is_not_at_hand(project, serve, tmp_path):
    project.suite(serve(answering()).url, rules=[NONE_BREAK])
    record(project)
    project.cli("run", *BASELINE, "--out", "new.json")
    (project.root / ".oloproof").rename(tmp_path / "store")
    assert blocked(project, 3, "gate", "new.json").startswith("Name that baseline's file")
    passes(project, "compare", "new.json", "main.json")


def test_widening_a_range(project, serve):
    rules = [{"id": "r", "metric": "stars", "min": 2}]
    url = serve(rated(lambda n: 6 if n == 3 else 5)).url
    project.suite(url, 30, rules, metrics=[STARS])
    assert blocked(project, 3, "run").startswith("Widen the metric's range")
    project.config(url, metrics=[STARS | {"range": [1, 6]}])
    passes(project, "run")


def test_timing_both_sides_in_one_job(project, serve):
    median = {"id": "median", "type": "quantile", "source": "latency_ms", "quantile": 0.5}
    rule = MARGIN | {"metric": "median", "margin": 60_000, "direction": "max"}
    project.suite(serve(answering()).url, 30, [rule, NO_FAILURES], metrics=[median])
    record(project)
    assert "with a baseline URL" in blocked(project, 3, "run", *BASELINE)
    passes(project, "run", "--baseline-url", serve(answering()).url)


@pytest.mark.slow
def test_validating_the_judge(project, serve):
    bench = Bench(project, serve)
    bench.start(
        count=40, wrong=range(10), rules=[NO_FAILURES | {"metric": "good", "max_failures": 10}]
    )
    finished = bench.cli("run")
    assert finished.code == 3
    assert re.search(
        r"Next: .*oloproof labels export.*oloproof evaluators validate", unfolded(finished.out)
    )
    bench.label(40)
    assert bench.validate().code == 0
    assert bench.cli("gate", "latest").code == 0


def test_replicates_in_place_of_cases(project, serve):
    project.suite(serve(answering()).url, 10, [MARGIN])
    record(project)
    steps = blocked(project, 3, "run", *BASELINE)
    replicates = int(
        re.search(r"Or set replicates: (\d+), and about: these_cases on hold", steps)[1]
    )
    costs = re.search(r"(That is|Cases are) cheaper: (\d+) calls a run against (\d+)", steps)
    by_cases, by_replicates = 10 + more_cases(steps), 10 * replicates
    assert (int(costs[2]), int(costs[3])) == tuple(sorted([by_cases, by_replicates]))
    assert (costs[1] == "That is") == (by_replicates <= by_cases)
    for command in (["plan", "latest", *BASELINE], ["check"]):
        assert f"Or set replicates: {replicates}, and about" in unfolded(project.cli(*command).out)
    project.suite(serve(answering()).url, 10, [MARGIN | LISTED], replicates=replicates)
    record(project)
    passes(project, "run", *BASELINE)


def test_narrowing_the_claim_under_auto(project, serve):
    url = serve(answering()).url
    project.suite(url, 10, [MARGIN], replicates="auto")
    record(project)
    assert "Or set about: these_cases on hold" in blocked(project, 3, "run", *BASELINE)
    project.policy(MARGIN | LISTED)
    record(project)
    passes(project, "run", *BASELINE)


def test_raising_the_budget(project, serve):
    url, floor = serve(answering()).url, {"id": "floor", "metric": "correct", "min": 0.9, **LISTED}
    project.suite(url, 10, [floor], replicates="auto", budget={"calls": 20})
    assert blocked(project, 3, "run") == "Raise budget in the suite, and run again."
    project.config(url, replicates="auto", budget={"calls": 200})
    passes(project, "run")


def passing_at_first(number, times):
    """A service whose case `number` passes this many times, and then fails for good."""
    calls = itertools.count()
    return lambda r: answering(
        wrong={number} if r.json["n"] == number and next(calls) >= times else ()
    )(r)


def test_recording_a_baseline_under_auto_to_tell_flaky_from_broken(project, serve):
    service = serve(passing_at_first(3, times=1))
    project.suite(service.url, rules=[NONE_BREAK])
    record(project)
    project.config(service.url, replicates="auto")
    steps = blocked(project, 3, "run", *BASELINE, "--accept")
    assert steps.startswith("The baseline needs replicates: auto too. Record a baseline")
    record(project)
    passes(project, "run", *BASELINE)


def test_fixing_the_cases_that_pass_less_often(project, serve):
    service, turns = serve(answering()), collections.Counter()
    project.suite(service.url, 20, [MARGIN | LISTED, NONE_BREAK], replicates="auto")
    record(project)

    def every_other(request):
        turns[number := request.json["n"]] += 1
        return answering(wrong=() if number < 4 or turns[number] % 2 else {number})(request)

    service.answer = every_other
    finished = project.cli("run", *BASELINE, "--markdown", "comment.md")
    assert finished.code in (1, 3)
    assert "Fix the cases that now pass less often" in finished.out
    assert "16 cases passed only some replicates" in project.read("comment.md")
    service.answer = answering()
    passes(project, "run", *BASELINE)


def test_overriding_a_known_trade_off(project, serve):
    service = serve(answering())
    project.suite(service.url, rules=[NONE_BREAK | {"overridable": True}])
    record(project)
    service.answer = answering(wrong={3})
    assert "run again with --override REASON" in blocked(project, 1, "run", *BASELINE)
    files = "--markdown", "comment.md", "--junit", "junit.xml"
    finished = project.cli(
        "gate", "latest", "--override", "cheaper model", *files, env={"LOGNAME": "ada"}
    )
    assert finished.code == 0
    assert finished.out.startswith("Allowed, with a warning: overridden by ada: cheaper model\n")
    assert "Next:" not in finished.out
    project.cli("report", "latest", "--out", "report.html")
    for name in ("comment.md", "junit.xml", "report.html"):
        assert re.search(r"ada\S* overrode \S*none-break\S*: \S*cheaper model", project.read(name))


def test_bringing_a_metric_back_toward_its_best(project, serve):
    service = serve(answering())
    project.suite(service.url, 100, [MARGIN | {"against": "best", "block_on": ["FAIL"]}])
    record(project)
    service.answer = answering(wrong=range(24))
    assert blocked(project, 1, "run", *BASELINE) == "Fix the cases that broke, and run again."
    service.answer = answering(wrong=range(12))
    passes(project, "run", *BASELINE, "--out", "next.json")
    (project.root / "next.json").replace(project.root / "main.json")
    service.answer = answering(wrong=range(24))
    finished = project.cli("run", *BASELINE)
    assert finished.out.startswith("Blocked: correct fell too far below its best\n")
    assert "Next: Bring correct back toward its best" in finished.out
    service.answer = answering(wrong=range(2))
    passes(project, "run", *BASELINE)


def test_fixing_the_base_cases_whatever_was_added(project, serve):
    service = serve(answering())
    project.suite(service.url, 20, [{"id": "floor", "metric": "correct", "min": 0.8}])
    record(project)
    project.cases(numbered_cases(200))
    service.answer = answering(wrong=range(10))
    steps = blocked(project, 1, "run", *BASELINE, "--markdown", "comment.md")
    assert steps == "Fix the cases that failed, and run again."
    assert "whatever was added" in project.read("comment.md")
    service.answer = answering()
    passes(project, "run", *BASELINE)


def test_repeating_another_tools_run(project):
    def results(repeats, flipped):
        rows = (f"c{n},{(n, k) not in flipped}\n" for n in range(30) for k in range(repeats))
        project.write("results.csv", "id,passed\n" + "".join(rows))
        return "--results", "results.csv"

    record(project, *results(1, ()))
    steps = blocked(project, 3, "run", *BASELINE, *results(1, {(3, 0)}))
    assert "more cases" not in steps
    record(project, *results(10, ()))
    passes(project, "run", *BASELINE, *results(10, {(3, 0)}))


def test_allowing_the_outputs_whose_values_a_rule_needs(project, serve):
    url, rule = serve(rated(lambda n: 3)).url, MARGIN | {"metric": "stars", "margin": 2}
    suite = {"metrics": [STARS], "rules": [rule | {"direction": "min"}]}
    project.suite(url, egress=[], **suite)
    record(project)
    shutil.rmtree(project.root / ".oloproof")
    assert "baseline's values are withheld. Allow raw_outputs" in blocked(
        project, 3, "run", *BASELINE
    )
    project.suite(url, egress=["raw_outputs"], **suite)
    record(project)
    passes(project, "run", *BASELINE)


def test_allowing_the_outputs_of_a_run_that_is_decided_from_its_file(project, serve):
    url, rules = serve(rated(lambda n: 5)).url, [{"id": "rated", "metric": "stars", "min": 2}]
    project.suite(url, egress=[], metrics=[STARS], rules=rules)
    record(project)
    assert "run's values are withheld" in blocked(project, 3, "gate", "main.json")
    project.suite(url, egress=["raw_outputs"], metrics=[STARS], rules=rules)
    record(project)
    passes(project, "gate", "main.json")
