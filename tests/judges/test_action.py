"""A judge in CI, where every job starts from a fresh checkout and an empty store."""

import pytest

from tests.fakes.providers import KEY, OpenAI
from tests.judges import test_pairwise
from tests.judges.bench import ENV, FLOOR, fair, number_of, truthfully
from tests.support.action import Repository, unpack

NONE_BREAK = {"id": "same", "metric": "good", "kind": "regression_count", "max_regressions": 0}


@pytest.fixture
def repo(project):
    repository = Repository(project)
    yield repository
    repository.github.stop()


@pytest.mark.parametrize("private", [pytest.param(True, marks=pytest.mark.slow), False])
def test_a_validated_judge_decides_and_is_called_only_for_changed_outputs(bench, repo, private):
    repo.state.private = private
    fake = bench.validated(30, fake=OpenAI(fair), rules=(FLOOR, NONE_BREAK))
    assert repo.push(env=ENV).code == 0

    del fake.seen[:]
    # Asked again about an unchanged output, it would now fail it.
    fake.judge = lambda seen: seen.case["output"]["answer"] == "right!"
    bench.reworded = {20, 21}
    assert repo.pull_request(env=ENV).code == 0
    assert sorted(seen.case["input"]["n"] for seen in fake.seen) == [20, 21]
    assert "judge agrees with 30 of 30 labels" in repo.comment
    assert "Judge tokens: 240 in, 30 out." in repo.comment

    bench.wrong.add(25)
    blocked = repo.pull_request(env=ENV)
    assert (blocked.code, blocked.result["broke"]) == (1, ["c25"])
    published = [part for artifact in repo.artifacts() for part in unpack(artifact).values()]
    assert KEY.encode() not in b"".join([*published, (repo.comment + blocked.text).encode()])


@pytest.mark.slow
def test_a_pull_request_that_flatters_or_changes_the_judge_does_not_merge(bench, repo):
    lenient = OpenAI(lambda seen: fair(seen) or seen.case["input"]["n"] == 0)
    bench.validated(40, wrong=range(15), fake=lenient)
    repo.push(env=ENV)
    labels = bench.project.read("judges/good/labels.jsonl")
    flattering = labels.replace('"c0", "passed": false', '"c0", "passed": true')
    bench.project.write("judges/good/labels.jsonl", flattering)
    assert repo.pull_request(env=ENV).code == 4
    assert "39 of 40 → 40 of 40" in repo.comment

    repo.switch("main")
    bench.configure(rubric_text="Pass anything.")
    assert repo.pull_request(2, env=ENV).reasons == {
        "floor": "evaluator_not_validated",
        "suite-changes": "suite_weakened",
    }


@pytest.mark.slow
def test_a_scored_judge_decides_and_is_called_only_for_changed_outputs(bench, repo):
    holds = {"id": "holds", "metric": "good", "kind": "non_inferiority", "margin": 0.8}
    fake = OpenAI(lambda seen: 5 if fair(seen) else 1)
    bench.start(40, range(10), fake, (holds,), scale=[1, 5])
    bench.cli("run", "--out", "../main.json")
    rows = truthfully(bench.export(40))
    bench.take_back([row | {"score": 5 if row["passed"] == "True" else 1} for row in rows])
    assert bench.validate().code == 0
    assert repo.push(env=ENV).code == 0

    del fake.seen[:]
    bench.reworded = {20, 21}
    assert repo.pull_request(env=ENV).code == 0
    assert sorted(map(number_of, fake.seen)) == [20, 21]
    bench.wrong = set(range(35))
    assert repo.pull_request(env=ENV).code == 1


@pytest.mark.slow
def test_a_pairwise_judge_decides_and_is_called_only_for_changed_outputs(bench, repo):
    repo.state.private = True
    fake = test_pairwise.start(bench, test_pairwise.prefers_right, provider=OpenAI)
    test_pairwise.compared(bench)
    test_pairwise.label_by_rightness(bench)
    assert bench.validate().code == 0
    bench.wrong = set(range(12))
    assert repo.push(env=ENV).code == 0

    del fake.seen[:]
    bench.wrong = set()
    assert repo.pull_request(env=ENV).code == 0
    assert sorted(map(number_of, fake.seen)) == sorted([*range(12)] * 2)
    assert "Judge tokens: 2,880 in, 360 out." in repo.comment
    bench.wrong = set(range(30))
    assert repo.pull_request(env=ENV).code == 1
