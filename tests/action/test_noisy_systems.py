"""`replicates: auto` and the history, through the Action, with the policy that `init` writes."""

import json
import random

import pytest

from tests.support.action import unpack
from tests.support.flaky import HOLDS
from tests.support.project import NONE_BREAK, answering, numbered_cases

BEST = HOLDS | {"id": "keeps-its-best", "against": "best"}


def flaky(seed, broken=(), cases=40, flaky_cases=4):
    """Its last few cases pass half of the time. The answers depend only on the seed."""
    draws = [random.Random(f"{seed} {n}") for n in range(cases)]

    def answer(request):
        n = request.json["n"]
        right = n not in broken and (n < cases - flaky_cases or draws[n].random() < 0.5)
        return {"answer": n if right else -1}

    return answer


def starter(project, url, cases):
    project.suite(url, cases, (), replicates="auto")
    project.policy(HOLDS, BEST, *([NONE_BREAK] if cases < 200 else []), overridable=True)


@pytest.mark.slow
@pytest.mark.parametrize("sharded", [False, True])
@pytest.mark.parametrize("live", [False, True])
def test_auto_tells_broken_from_flaky(repo, project, serve, live, sharded):
    mains = serve(flaky("main"))
    starter(project, mains.url, 40)
    repo.commit()

    def run(event, **inputs):
        extra = {"baseline_url": mains.url} if live else {}
        if not sharded:
            return repo.run(event, **inputs, **extra)
        for shard in ("1/2", "2/2"):
            assert repo.run(event, shard=shard, **inputs).code == 0
        return repo.run(event, shard="merge", **extra)

    if not live:
        assert run(repo.branch_event("push")).code == 0
    innocent = run(repo.propose(), candidate_url=serve(flaky("innocent")).url)
    assert (innocent.code, innocent.result["broke"]) == (0, []), innocent
    guilty = run(repo.propose(), candidate_url=serve(flaky("guilty", broken={3, 8})).url)
    assert (guilty.code, guilty.result["broke"]) == (1, ["c3", "c8"]), guilty
    assert repo.say(f"/oloproof override {repo.head} Those two are retired.").code == 0


@pytest.mark.slow
@pytest.mark.parametrize("meanwhile", ["nothing", "the project is renamed", "cases are added"])
def test_small_losses_are_stopped_before_they_add_up(repo, project, serve, meanwhile):
    service = serve(answering())
    starter(project, service.url, 200)
    repo.push()
    for number in range(1, 5):
        service.answer = answering(wrong=range(3 * number))  # Each loses 1.5 points more.
        if number == 3 and meanwhile == "the project is renamed":
            project.write("oloproof.yaml", project.read("oloproof.yaml").replace("demo", "shop"))
        if number == 3 and meanwhile == "cases are added":
            starter(project, service.url, 204)
        step = repo.pull_request(number)
        if step.code:
            break
        assert repo.merge(number).code == 0
    assert number == 4 or (number == 3 and step.code == 3)
    assert [d["id"] for d in step.result["decisions"] if d["effect"] == "block"] == [BEST["id"]]
    assert "best" in repo.comments(number)[0]

    head = repo.state.branches[f"change-{number}"]
    assert repo.say(f"/oloproof override {head} A cheaper model.", number=number).code == 0
    assert repo.merge(number).code == 0
    assert repo.pull_request(9).code == 0
    history = json.loads(unpack(repo.artifacts("baseline")[-1])["run.json"])["run"]["history"]
    assert len(history["points"]) == number + 1
    assert history["points"][-1]["commit"] == repo.state.branches["main"]


@pytest.mark.slow
def test_a_live_baseline_is_held_to_the_stored_best(repo, project, serve):
    mains = serve(answering())
    project.suite(mains.url, 200, [BEST], replicates="auto")
    repo.push()
    mains.answer = answering(wrong=range(8))
    repo.push()
    median = {"id": "median", "type": "quantile", "source": "latency_ms", "quantile": 0.5}
    fast = {"id": "fast", "metric": "median", "kind": "non_inferiority", "direction": "max"}
    project.suite(
        mains.url, 200, [BEST, fast | {"margin": 5000}], replicates="auto", metrics=[median]
    )
    worse = serve(answering(wrong=range(16)))
    step = repo.pull_request(candidate_url=worse.url, baseline_url=mains.url)
    assert (step.code, step.outputs["baseline-sha"]) == (1, "")


@pytest.mark.slow
def test_one_of_77_classes_collapses_and_is_named_in_the_comment(repo, project, serve):
    project.suite(serve(answering(wrong=range(4))).url, rules=(), replicates="auto")
    project.cases(c | {"metadata": {"class": n // 13}} for n, c in enumerate(numbered_cases(1001)))
    project.policy(HOLDS | {"for_each": "metadata.class"})
    assert repo.push().code == repo.pull_request().code == 0
    assert repo.pull_request(candidate_url=serve(answering(wrong=range(13))).url).code == 1
    assert "class=0" in repo.comment.partition("<details")[0]
