"""The main job, shared by the tests that run it as a process and inside the image."""

from tests.support.action import unpack
from tests.support.example import intake_service
from tests.support.project import NONE_BREAK


def push_then_regress_then_fix(repo):
    project = repo.project
    assert project.cli("init", "--example", "http").code == 0
    project.policy(NONE_BREAK | {"metric": "intent_correct"}, name="compare.yaml")
    with intake_service("--rules", "v2") as right, intake_service() as wrong:
        right, wrong = (url.removesuffix("/extract") for url in (right, wrong))
        pushed = repo.push(candidate_url=right)
        main = repo.state.branches["main"]
        assert (pushed.code, pushed.outputs["baseline-sha"]) == (0, main)
        (artifact,) = repo.artifacts()
        assert artifact["name"] == "oloproof-baseline-order-intake"
        assert list(unpack(artifact)) == ["run.json"]
        assert repo.state.statuses == repo.state.checks == repo.state.comments == []

        regressed = repo.pull_request(candidate_url=wrong)
        head = repo.state.branches["change-1"]
        assert regressed.code == 1
        assert "Merge blocked: `intent_correct` regressed" in repo.comment
        assert (
            f"Candidate `{head[:7]}` against `main` at `{main[:7]}` (this PR's base)"
            in repo.comment
        )
        assert regressed.summary in repo.comment
        assert [(s["sha"], s["context"], s["state"]) for s in repo.state.statuses] == [
            (head, "oloproof/order-intake", "pending"),
            (head, "oloproof/order-intake", "failure"),
        ]
        assert [(c["head_sha"], c["conclusion"]) for c in repo.state.checks] == [(head, "failure")]
        assert regressed.outputs == {
            "gate": "BLOCK",
            "exit-code": "1",
            "baseline-sha": main,
            "result-file": "oloproof-results/order-intake/result.json",
            "report-file": "oloproof-results/order-intake/report.html",
        }
        assert regressed.result["differences"]["intent_correct"]["lost"] == 5
        assert "m06" in (regressed.workspace / regressed.outputs["report-file"]).read_text("utf-8")

        fixed = repo.pull_request(candidate_url=right)
    assert (fixed.code, fixed.outputs["gate"], repo.status) == (0, "ALLOW", "success")
    assert "OK to merge: all 4 rules passed" in repo.comment
    assert repo.state.checks[-1]["conclusion"] == "success"
