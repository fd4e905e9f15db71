"""The pages give the decision, the counts and the case lists that the command line gives."""

import re
import time
from collections import Counter

import pytest

from tests.support.project import (
    ANSWER_IS_RIGHT,
    NO_FAILURES,
    NONE_BREAK,
    answering,
    numbered_cases,
)
from tests.support.service import Reply
from tests.workbench.studio import listed, run_id, words


def gate_on(page):
    gate, code = re.search(r"Gate (\w+) · exit (\d)", page.text).groups()
    return gate, int(code)


def regressed(project, serve, *options):
    """Five cases break and one is fixed. Returns the ids of the baseline and the candidate."""
    project.suite(serve(answering(wrong={0})).url, count=20, rules=[NONE_BREAK])
    old = run_id(project, "--out", "base.json")
    worse = serve(answering(wrong={1, 2, 3, 4, 5})).url
    return old, run_id(project, "--url", worse, "--baseline", old, *options)


def test_a_run_opens_against_its_baseline_and_a_relaxed_policy_needs_review(
    project, serve, workbench
):
    old, new = regressed(project, serve)
    web = workbench()
    page = web.get(f"/runs/{new}")
    assert gate_on(page) == ("BLOCK", 1)
    assert "5 broke 5 failed 0 missing 1 fixed 15 passed" in words(page)
    assert "−20.0 points" in words(page)
    # Clopper-Pearson for 15 of 20 is [50.90, 91.34], rounded outward.
    assert "75.0% [50.8%, 91.4%]" in words(page)
    assert "Before answer 5 passed correct After answer -1 failed correct" in words(page)
    assert "broke on correct" in words(web.get(f"/runs/{new}/cases/1"))

    project.policy({**NONE_BREAK, "max_regressions": 5})
    assert gate_on(web.get(f"/runs/{new}")) == ("BLOCK", 4)
    assert "not the one that it ran with" in web.get(f"/runs/{new}").text
    assert project.cli("compare", new, old).code == 4
    assert project.cli("compare", new, old, "--accept").code == 0
    assert gate_on(web.get(f"/runs/{new}"))[1] == 0
    assert "accepted" in words(web.get(f"/runs/{new}")).lower()


def test_a_run_keeps_the_policy_that_was_named_for_it(project, serve, workbench):
    project.suite(serve(answering(wrong={0})).url, rules=[{**NO_FAILURES, "max_failures": 9}])
    project.policy(NO_FAILURES, name="strict.yaml")
    strict, usual = run_id(project, "--policy", "strict.yaml"), run_id(project)
    web = workbench()
    assert gate_on(web.get(f"/runs/{strict}")) == ("BLOCK", 1)
    assert "strict.yaml" in web.get(f"/runs/{strict}").text
    assert gate_on(web.get(f"/runs/{usual}")) == ("ALLOW", 0)
    project.policy({**NO_FAILURES, "metric": "renamed"})
    assert gate_on(web.get(f"/runs/{usual}")) == ("ALLOW", 0)
    project.write("strict.yaml", "rules: [")
    while "Refresh" in (runs := web.get("/")).headers:
        time.sleep(0.1)
    assert re.search("Allow .* Error .*strict.yaml", words(runs))


@pytest.mark.slow
def test_the_link_that_push_prints_gives_the_same_decision(project, serve, team):
    regressed(project, serve, "--out", "new.json")
    (project.root / ".oloproof").rename(project.root / "aside")
    web, alone = team.signed_in(), team.cli("push", "new.json")
    link = alone.out.split()[-1]
    assert "is not here. Push that too" in alone.err
    assert gate_on(web.get(link)) == ("BLOCK", 3)

    (project.root / "aside").rename(project.root / ".oloproof")
    assert team.cli("push", "latest").out.split()[-1] == link
    assert gate_on(web.get(link)) == ("BLOCK", 1)
    assert listed(web.get(f"{link}/cases?show=broke")) == ["c1", "c2", "c3", "c4", "c5"]
    searched = words(web.get(f"{link}/cases?q=answer"))
    assert "Not searched, because egress withheld them: inputs and references; outputs" in searched
    assert "No case matches" not in searched


@pytest.mark.slow
def test_a_rule_on_withheld_numbers_is_decided_the_same_in_a_workspace(project, serve, team):
    def charging(cost):
        return serve(lambda request: {"answer": 0, "cost": cost + request.json["n"] / 1e6}).url

    metric = {"id": "cost", "type": "mean", "source": "output.cost", "range": [0, 5]}
    rule = {"id": "cheap", "metric": "cost", "kind": "non_inferiority", "direction": "max"}
    project.suite(charging(1.25), 60, [rule | {"margin": 1}], metrics=[metric])
    old, web = run_id(project, "--out", "base.json"), team.signed_in()
    for cost, decision in ((1.25, ("ALLOW", 0)), (4.25, ("BLOCK", 1))):
        said = project.cli("run", "--json", "--url", charging(cost), "--baseline", old).json
        page = web.get(team.cli("push", "latest").out.split()[-1])
        assert gate_on(page) == (said["gate"], said["exit_code"]) == decision
    assert "1.25 → 4.25" in words(page)
    assert b"250017" not in team.received()


def test_replicates_and_errors_are_counted_as_in_the_json(project, serve, workbench):
    calls = Counter()

    def answer(request):
        calls[n := request.json["n"]] += 1
        if n in (8, 9) and calls[n] == 3:
            return Reply(status=400)
        return {"answer": -1 if n < 10 and calls[n] < 3 + (n < 2) else n}

    project.suite(serve(answering()).url, count=20, rules=[NONE_BREAK], replicates=3)
    old = run_id(project, "--out", "base.json")
    said = project.cli("run", "--json", "--url", serve(answer).url, "--baseline", old).json
    web, path = workbench(), f"/runs/{said['run_id']}"
    assert {"c0", "c1"} <= set(said["broke"])
    assert listed(web.get(f"{path}/cases?show=broke")) == said["broke"]
    assert f"{len(said['broke'])} broke" in words(web.get(path))
    for query in ("show=missing", "show=missing&criterion=correct"):
        assert listed(web.get(f"{path}/cases?{query}")) == ["c8", "c9"]
    assert "2 missing" in words(web.get(path))


def test_the_baseline_is_shown_as_it_was_graded_again(project, serve, workbench):
    """The reference of c0 was wrong. The baseline's answer is right by the corrected one."""
    project.suite(serve(answering()).url, rules=[NONE_BREAK, NO_FAILURES])
    project.cases([{**numbered_cases(1)[0], "expected": {"answer": 99}}, *numbered_cases(10)[1:]])
    old = run_id(project)
    project.cases(numbered_cases(10))
    added = {"type": "regex", "criterion": "positive", "field": "answer", "pattern": "^[0-9]"}
    project.config(serve(answering(wrong={0, 1})).url, evaluators=[ANSWER_IS_RIGHT, added])
    new = run_id(project)
    web = workbench()
    assert listed(web.get(f"/runs/{new}/cases?show=broke&baseline={old}")) == ["c0", "c1"]
    case = words(web.get(f"/runs/{new}/cases/0?baseline={old}"))
    assert re.search("Before .* passed correct passed positive After", case)
    assert project.cli("compare", new, old, "--json").json["broke"] == ["c0", "c1"]


def test_the_largest_falls_in_a_score_come_first(project, serve, workbench):
    scorer = """
        from oloproof import evaluator

        @evaluator(criterion="quality", score_range=(0, 10))
        def grade(case):
            return case.output["answer"]
    """
    project.write("scorer.py", scorer)
    rule = {"id": "no-worse", "metric": "quality", "kind": "non_inferiority", "margin": 0.1}
    evaluators = [
        {
            "type": "python",
            "criterion": "quality",
            "callable": "scorer:grade",
            "score_range": [0, 10],
        }
    ]
    project.suite(serve(lambda _: {"answer": 9}).url, 4, [rule], evaluators=evaluators)
    old = run_id(project, "--out", "base.json")
    worse = serve(lambda request: {"answer": [8, 2, 9, 5][request.json["n"]]}).url
    path = f"/runs/{run_id(project, '--url', worse, '--baseline', old)}"
    web = workbench()
    assert re.findall(r"(c\d) 9 → (\d)", words(web.get(path))) == [
        ("c1", "2"),
        ("c3", "5"),
        ("c0", "8"),
    ]
    assert listed(web.get(f"{path}/cases?show=worsened/quality")) == ["c1", "c3", "c0"]
    middle = web.get(f"{path}/cases/3?show=worsened/quality").text
    assert re.findall(r'cases/(\d)\?\S+" data-key', middle) == ["1", "0"]
