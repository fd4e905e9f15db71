"""`replicates: auto` and `budget`, through the CLI and the SDK."""

import itertools
import os
import random
import signal
import threading
from collections import Counter

import pytest

from oloproof import current_case, evaluate, evaluator
from tests.support.flaky import HOLDS, flaky
from tests.support.folding import unfolded
from tests.support.project import NO_FAILURES, NONE_BREAK, answering, numbered_cases
from tests.support.service import Reply

NOISE = {n: (n - 49) / 7 for n in range(50, 56)} | {58: 0, 59: 0}
"""Of 60 cases, six are flaky and two always fail."""


@pytest.fixture
def main(project, serve):
    """A baseline of the noisy service, recorded under `auto`."""
    service = serve(flaky(NOISE))
    project.suite(service.url, 60, [HOLDS, NONE_BREAK], replicates="auto")
    assert project.cli("run", "--out", "main.json").code == 0
    return service


def gate(project, service, *options):
    return project.cli("run", "--baseline", "main.json", "--url", service.url, "--json", *options)


def states(run):
    return {decision["id"]: decision["reason"] for decision in run.json["decisions"]}


def calls_by_case(service):
    return Counter(call.json["n"] for call in service.calls)


def test_an_innocent_change_passes_in_fewer_calls_than_its_baseline(project, serve, main):
    same = serve(flaky(NOISE, seed=1))
    run = gate(project, same)
    assert (run.code, run.json["broke"]) == (0, [])
    assert run.json["calls"]["system"] == len(same.calls) < len(main.calls)
    assert len(set(calls_by_case(main).values())) == 1
    assert set(run.json["flaky"]) <= {f"c{n}" for n in range(50, 56)}


def test_exactly_the_cases_that_broke_are_confirmed_and_named(project, serve, main):
    broken = serve(flaky(NOISE | {3: 0, 7: 0}, seed=1))
    run = gate(project, broken)
    assert (run.code, run.json["broke"]) == (1, ["c3", "c7"])
    assert states(run)["none-break"] == "regressions_exceed_limit"


def test_a_deterministic_loss_of_two_in_a_hundred_is_within_five_points(project, serve):
    project.suite(serve(answering()).url, 100, [HOLDS], replicates="auto")
    project.cli("run", "--out", "main.json")
    worse = serve(answering(wrong={1, 2}))
    run = gate(project, worse)
    assert (run.code, len(worse.calls)) == (0, 300)
    assert run.json["differences"]["correct"]["estimate"] == pytest.approx(-0.02)
    assert gate(project, serve(answering(wrong=range(5)))).code == 3
    assert gate(project, serve(answering(wrong=range(30)))).code == 1


def test_confirming_calls_stay_out_of_the_interval(project, serve):
    project.suite(serve(answering()).url, 100, [HOLDS, NONE_BREAK], replicates="auto")
    project.cli("run", "--out", "main.json")
    worse = serve(answering(wrong={1}))
    run = gate(project, worse)
    # After three passes it takes 23 failures: 22 have a chance of (3/25)^3 (22/25)^22 = 0.000104,
    # and 0.0001 is allowed. One further round then settles the margin.
    assert (run.json["broke"], calls_by_case(worse)[1]) == (["c1"], 24)
    assert run.json["metrics"]["correct"]["estimate"] == pytest.approx(0.99)


def test_a_claim_about_traffic_gets_no_further_rounds(project, serve):
    service = serve(answering(wrong=range(4)))
    floor = {"id": "floor", "metric": "correct", "min": 0.7}
    project.suite(service.url, 20, [floor], replicates="auto")
    assert (project.cli("run").code, len(service.calls)) == (3, 20)
    project.policy(floor | {"about": "these_cases"})
    assert project.cli("run").code == 0


def test_a_baseline_of_one_call_a_case_cannot_confirm_a_break(project, serve):
    project.suite(serve(answering()).url, 20, [NONE_BREAK])
    project.cli("run", "--out", "main.json")
    project.suite("http://unused.invalid", 20, [NONE_BREAK], replicates="auto")
    run = gate(project, serve(answering(wrong={1})), "--accept")
    assert (run.code, states(run)["none-break"]) == (3, "break_not_confirmed")
    assert gate(project, serve(answering()), "--accept").code == 0


def test_a_suspect_whose_further_calls_err_is_missing_evidence(project, serve, main):
    seen, noisy = set(), flaky(NOISE, seed=1)

    def answer(request):
        if request.json["n"] != 3:
            return noisy(request)
        return Reply(status=400) if 3 in seen else seen.add(3) or {"answer": -1}

    run = gate(project, serve(answer))
    assert (run.code, states(run)["none-break"]) == (3, "missing_could_change_outcome")


def test_what_is_unsettled_at_the_budget_blocks(project, serve):
    service = serve(flaky(dict.fromkeys(range(20), 0.5)))
    floor = {"id": "floor", "metric": "correct", "min": 0.5, "about": "these_cases"}
    project.suite(service.url, 20, [floor], replicates="auto", budget={"calls": 130})
    run = project.cli("run", "--json")
    assert (run.code, states(run), len(service.calls)) == (3, {"floor": "budget_spent"}, 120)
    assert project.cli("gate", "latest", "--override", "in a hurry").code == 3


def test_a_fixed_suite_stops_at_its_budget_and_resumes(project, serve):
    service = serve(answering())
    project.suite(service.url, 10, [NO_FAILURES], budget={"calls": 6})
    run = project.cli("run", "--json")
    assert (run.code, states(run), len(service.calls)) == (3, {"none-fail": "budget_spent"}, 6)
    assert (project.cli("run", "--reuse").code, len(service.calls)) == (0, 10)


def test_a_killed_run_resumes_without_repeating_its_calls(project, serve, main):
    noisy, enough, release = flaky(NOISE | {3: 0}, seed=1), threading.Event(), threading.Event()

    def answer(request):
        if len(service.calls) > 100:
            enough.set()
            release.wait(30)
        return noisy(request)

    service = serve(answer)
    options = "run", "--baseline", "main.json", "--url", service.url
    process = project.start(*options)
    assert enough.wait(30)
    os.kill(process.pid, signal.SIGKILL)
    process.wait()
    release.set()
    assert project.cli("gate", "latest").code != 0
    resumed = project.cli(*options, "--reuse", "--json").json
    assert (resumed["broke"], resumed["exit_code"]) == (["c3"], 1)
    assert resumed["cache"]["execution_hits"] >= 85


def test_a_fresh_run_ends_the_reuse_of_every_round(project, serve):
    service = serve(answering())
    project.suite(service.url, 10, [NONE_BREAK], replicates="auto")
    project.cli("run", "--out", "main.json")
    project.cli("run", "--baseline", "main.json")
    assert project.cli("run", "--out", "b.json", "--reuse", "--json").json["calls"]["system"] == 20


def test_a_live_baseline_records_the_rounds_that_it_needs(project, serve):
    main, candidate = serve(flaky(NOISE)), serve(flaky(NOISE | {3: 0}, seed=1))
    project.suite(candidate.url, 60, [HOLDS, NONE_BREAK], replicates="auto")
    run = project.cli("run", "--baseline-url", main.url, "--json")
    assert (run.code, run.json["broke"]) == (1, ["c3"])


@pytest.mark.slow
@pytest.mark.parametrize(("broken", "code"), [({}, 0), ({3: 0, 4: 0}, 1)])
def test_shards_make_the_calls_that_the_merge_needs(project, serve, broken, code):
    project.suite(serve(flaky(NOISE)).url, 60, [HOLDS, NONE_BREAK], replicates="auto")
    candidate = ["--baseline", "main.json", "--url", serve(flaky(NOISE | broken, seed=1)).url]
    for name, options in (("main", []), ("pr", candidate)):
        for number in (1, 2):
            project.cli("run", "--shard", f"{number}/2", "--out", f"{name}{number}.json", *options)
        project.cli("merge", f"{name}1.json", f"{name}2.json", "--out", f"{name}.json")
    result = project.cli("compare", "pr.json", "main.json", "--json").json
    assert (result["exit_code"], result["broke"]) == (code, [f"c{n}" for n in broken])


def test_a_function_with_a_score(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    @evaluator(score_range=(1, 5))
    def quality(sample):
        return sample.output

    def run(shift, **options):
        def system(case):
            noise = random.Random(f"{shift} {case} {current_case().replicate}").uniform(-0.5, 0.5)
            return 2.5 + case["n"] % 3 + noise - shift

        rule = HOLDS | {"metric": "quality", "margin": 0.2}
        parts = {"system": system, "dataset": numbered_cases(30), "evaluators": [quality]}
        return evaluate(**parts, policy={"rules": [rule]}, replicates="auto", **options)

    baseline = run(0, out="main.json")
    assert [run(shift, baseline=baseline).exit_code for shift in (0.01, 0.8)] == [0, 1]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"replicates": "automatic"}, "from 1 to 100, or `auto`"),
        ({"replicates": True}, "from 1 to 100, or `auto`"),
        ({"budget": 500}, "write {calls: 500}"),
        ({"budget": {"call": 5}}, "Did you mean `calls`?"),
    ],
)
def test_mistakes_name_their_remedy(project, keys, message):
    project.suite("http://unused.invalid", **keys)
    checked = project.cli("check")
    assert (checked.code, message in checked.err) == (2, True), checked


def test_inspect_sums_up_the_calls_of_a_case_that_has_no_id(project, serve):
    answers = itertools.cycle(["yes", "no", "no", "maybe"])
    evaluators = [{"type": "exact_match", "criterion": "correct"}]
    rule = {"id": "floor", "metric": "correct", "min": 0.3, "about": "these_cases"}
    keys = {"evaluators": evaluators, "replicates": "auto", "budget": {"calls": 4}}
    project.suite(serve(lambda request: next(answers)).url, rules=[rule], **keys)
    project.cases([{"input": "Is it?", "expected": "yes"}])
    assert "1 observed, 0 never failed" in project.cli("run").out
    lines = [
        line.strip() for line in project.cli("inspect", "latest", "--failures").out.split("\n")
    ]
    assert lines[3:7] == ['input: "Is it?"', "1 of 4 calls passed", "2 calls:", 'output: "no"']
    assert [line for line in lines if line.startswith("output")][1:] == ['output: "maybe"']


def in_slices(project, url, **keys):
    """Make 100 cases with a rule on each slice. Cases 0 to 11 are one slice, and 12 to 23 none."""
    rule = {"id": "each", "metric": "correct", "kind": "non_inferiority", "margin": 0.05}
    project.suite(url, rules=[rule | {"for_each": "metadata.kind"}], replicates="auto", **keys)
    kinds = [{"kind": "rare"}] * 12 + [{}] * 12 + [{"kind": "usual"}] * 76
    project.cases([c | {"metadata": k} for c, k in zip(numbered_cases(100), kinds, strict=True)])
    assert project.cli("run", "--out", "main.json").code == 0


def test_a_loss_outside_every_slice_gets_the_rounds_that_show_it(project, serve):
    in_slices(project, serve(answering()).url)
    broken = serve(answering(wrong=set(range(12, 24))))
    assert project.cli("run", "--url", broken.url, "--baseline", "main.json").code == 1


def test_a_baseline_that_its_budget_cut_short_passes_no_slice_that_looks_bad(project, serve):
    in_slices(project, serve(answering()).url, budget={"calls": 150})
    assert project.cli("run", "--baseline", "main.json").code == 0
    broken = serve(answering(wrong=set(range(8))))
    blocked = project.cli("run", "--url", broken.url, "--baseline", "main.json")
    assert (blocked.code, "which cut the baseline short" in unfolded(blocked.out)) == (3, True)
    in_slices(project, serve(answering()).url)
    assert project.cli("run", "--url", broken.url, "--baseline", "main.json").code == 1


def test_shards_that_had_a_baseline_do_not_pass_without_it(project, serve):
    floor = {"id": "floor", "metric": "correct", "min": 0.1}
    holds = {"id": "holds", "metric": "correct", "kind": "non_inferiority", "margin": 0.2}
    project.suite(serve(answering()).url, 40, rules=[floor, holds])
    project.cli("run", "--out", "main.json")
    broken = ("--url", serve(answering(wrong=set(range(20)))).url, "--baseline", "main.json")
    for shard in "12":
        project.cli("run", *broken, "--shard", f"{shard}/2", "--out", f"{shard}.json")
    assert project.cli("merge", "1.json", "2.json", "--out", "all.json").code == 0
    assert project.cli("gate", "all.json").code == 3
    assert project.cli("compare", "all.json", "main.json").code == 1
