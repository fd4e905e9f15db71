"""Following the comment's "Next" line clears the block."""

import re

import pytest

from tests.support.project import NONE_BREAK, answering, numbered_cases

NO_WORSE = {"id": "no-worse", "metric": "correct", "kind": "non_inferiority", "margin": 0.05}


def next_steps(repo):
    return repo.comment.partition("**Next:**")[2].partition("\n\n")[0]


def quoted_command(repo):
    return re.search(r"`(/oloproof [^`]+)`", next_steps(repo))[1]


def test_accept(repo, project, baseline):
    project.cases(numbered_cases(9))
    assert repo.pull_request().code == 4
    repo.say(quoted_command(repo))
    assert repo.status == "success"


def test_override(repo, project, good, broken):
    project.suite(good.url, rules=[NONE_BREAK | {"overridable": True}])
    repo.push()
    assert repo.pull_request(candidate_url=broken.url).code == 1
    repo.say(quoted_command(repo).replace("<reason>", "It is faster."))
    assert repo.status == "success"


@pytest.mark.parametrize("way", ["workflow_dispatch", "push", "baseline-url"])
def test_record_a_baseline(repo, suite, serve, way):
    repo.commit()
    event = repo.propose()
    assert repo.run(event).code == 3
    assert way in next_steps(repo)
    if way == "workflow_dispatch":
        repo.run(repo.branch_event(way))
        repo.rerun(event)
    elif way == "push":
        repo.push()
        repo.run(repo.pull_event())
    else:
        repo.pull_request(baseline_url=serve(answering()).url)
    assert repo.status == "success"


@pytest.mark.parametrize("way", ["push them to `main` first", "Set `baseline-url`"])
def test_add_cases(repo, project, good, serve, way):
    project.suite(good.url, 30, [NO_WORSE])
    repo.push()
    assert repo.pull_request().code == 3
    assert way in next_steps(repo)
    more = int(re.search(r"About (\d+) more cases", next_steps(repo))[1])
    project.cases(numbered_cases(30 + more))
    assert repo.pull_request().code == 3  # Adding them to the pull request alone is not enough.
    if way == "Set `baseline-url`":
        live = serve(answering())
        step = repo.pull_request(baseline_url=live.url)
        assert sorted(call.json["n"] for call in live.calls) == list(range(30, 30 + more))
        assert step.outputs["baseline-sha"] == repo.state.branches["main"]
        assert f"{more} cases that had none" in repo.comment
    else:
        repo.push()
        repo.pull_request()
    assert repo.status == "success"


def test_add_cases_when_baseline_url_is_set(repo, project, good, serve):
    project.suite(good.url, 30, [NO_WORSE])
    repo.push()
    live = serve(answering())
    assert (repo.pull_request(baseline_url=live.url).code, live.calls) == (3, [])
    more = int(re.search(r"About (\d+) more cases", next_steps(repo))[1])
    project.cases(numbered_cases(30 + more))
    worse = serve(answering(wrong=range(30, 60)))
    assert repo.pull_request(candidate_url=worse.url, baseline_url=live.url).code == 1
    project.write("prompt.txt", "Count carefully.")
    assert repo.pull_request(baseline_url=live.url).code == 0


@pytest.mark.parametrize("way", ["push", "baseline-url"])
def test_set_replicates(repo, project, good, serve, way):
    project.suite(good.url, 30, [NO_WORSE])
    repo.push()
    assert repo.pull_request().code == 3
    replicates = int(re.search(r"`replicates: (\d+)`", next_steps(repo))[1])
    project.suite(good.url, 30, [NO_WORSE | {"about": "these_cases"}], replicates=replicates)
    if way == "push":
        repo.push()
        repo.pull_request()
    else:
        assert repo.pull_request(baseline_url=serve(answering()).url).code == 4
        repo.say(quoted_command(repo))
    assert repo.status == "success"


def test_cases_that_main_changed_are_run_at_baseline_url(repo, project, baseline, serve):
    cases = numbered_cases(10)
    project.cases([case | {"expected": {"answer": "new"}} for case in cases[:4]] + cases[4:])
    repo.commit()

    def service(wrong=()):
        def answer(request):
            n = request.json["n"]
            return {"answer": -1 if n in wrong else "new" if n < 4 else n}

        return serve(answer)

    assert repo.pull_request(candidate_url=service().url).code == 3
    assert "Or set `baseline-url`" in next_steps(repo)
    live = service()
    step = repo.pull_request(candidate_url=service(wrong={2}).url, baseline_url=live.url)
    assert (step.code, step.result["broke"], len(live.calls)) == (1, ["c2"], 4)
    assert repo.pull_request(candidate_url=service().url, baseline_url=live.url).code == 0


@pytest.mark.parametrize("way", ["Allow `raw_outputs`", "set `baseline-url`"])
def test_a_baseline_that_withholds_the_values_of_one_rule(repo, project, good, serve, way):
    repo.state.private = False
    size = {"id": "size", "type": "mean", "source": "output.answer", "range": [0, 40]}
    rules = [NONE_BREAK, NO_WORSE | {"metric": "size", "margin": 10, "direction": "min"}]
    project.suite(good.url, 40, rules, metrics=[size])
    repo.push()
    step = repo.pull_request()
    assert (step.code, step.reasons["none-break"]) == (3, "regressions_within_limit")
    assert way in next_steps(repo)
    if way == "Allow `raw_outputs`":
        project.suite(good.url, 40, rules, metrics=[size], egress=["raw_outputs"])
        repo.push()
        assert repo.pull_request().code == 0
        return
    step = repo.run(repo.propose(owner="outsider"), baseline_url=serve(answering()).url)
    assert step.code == 0
    source = {"head_repository": {"owner": {"login": "outsider"}}}
    repo.run(repo.branch_event("workflow_run", workflow_run=step.run | source))
    assert "The verdict cannot be shown here" in repo.comment
