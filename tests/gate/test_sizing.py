"""Slices, derived metrics, advice on size, and early stopping, through the CLI."""

import random
import time

from tests.support.folding import unfolded
from tests.support.project import NO_FAILURES, answering, numbered_cases

NO_WORSE = {"id": "no-worse", "metric": "correct", "kind": "non_inferiority", "margin": 0.05}
FLOOR = {"id": "floor", "metric": "correct", "min": 0.7}


def test_a_rule_on_a_slice_catches_what_the_whole_hides(project, serve):
    project.suite(serve(answering(wrong=range(8))).url, slices=["metadata.language"])
    cases = numbered_cases(100)
    project.cases(
        [c | {"metadata": {"language": "en" if n > 9 else "ja"}} for n, c in enumerate(cases)]
    )
    project.policy(FLOOR, FLOOR | {"id": "japanese", "scope": "slice/language=ja"})
    run = project.cli("run", "--json", "--markdown", "comment.md")
    assert [decision["state"] for decision in run.json["decisions"]] == ["PASS", "FAIL"]
    assert {k: v["metrics"]["correct"]["estimate"] for k, v in run.json["slices"].items()} == {
        "language=en": 1,
        "language=ja": 0.2,
    }
    assert "`correct` where `language=ja` failed" in project.read("comment.md")
    assert "correct [language=ja] │ 20.0%" in run.err


def test_latency_and_cost_are_gated(project, serve):
    def answer(request):
        time.sleep(0.03)
        return answering()(request) | {"usage": {"cost": request.json["n"] % 2 / 100}}

    metrics = [
        {"id": "p95", "type": "quantile", "source": "latency_ms", "quantile": 0.95},
        {"id": "cost", "type": "mean", "source": "reply.usage.cost", "range": [0, 0.02]},
    ]
    rules = [
        {"id": "fast", "metric": "p95", "max": 25},
        {"id": "cheap", "metric": "cost", "max": 0.01},
    ]
    project.suite(serve(answer).url, 40, rules, metrics=metrics)
    result = project.cli("run", "--json").json
    assert [decision["state"] for decision in result["decisions"]] == ["FAIL", "PASS"]
    assert (result["metrics"]["p95"]["upper"], round(result["metrics"]["cost"]["estimate"], 6)) == (
        None,
        0.005,
    )


def test_an_undecided_rule_says_what_would_settle_it(project, serve):
    project.suite(serve(answering(wrong=range(4))).url, 20, [FLOOR, NO_WORSE])
    project.cli("run", "--out", "main.json")
    run = project.cli("run", "--baseline", "main.json", "--markdown", "comment.md")
    # With no case changed, 73 is the first size that shows a margin of five points.
    for text in (run.out, project.read("comment.md")):
        assert "may be more than 5 points worse. About 5" in unfolded(text)
        assert text.count("more cases would settle it, as a PASS") == 2
    plan = project.cli("plan", "latest", "--baseline", "main.json").out
    assert "│ 100   │ [70.8%, 87.4%]" in plan  # 80 of 100, by Clopper-Pearson.
    assert "needs --baseline" in project.cli("plan", "main.json").out


def test_check_warns_of_rules_that_cannot_pass_at_this_size(project, serve):
    service = serve(answering())
    project.suite(
        service.url, 20, [FLOOR, FLOOR | {"id": "high", "min": 0.9}, NO_WORSE, NO_FAILURES]
    )
    checked = project.cli("check")
    warnings = [line for line in unfolded(checked.out).splitlines() if line.startswith("Warning")]
    assert (checked.code, service.requests, len(warnings)) == (0, [], 2)
    # 0.025 ** (1 / 36) is the first such bound above 0.9.
    assert (
        "even a perfect system cannot pass `high` at this suite's size. Add about 16 cases"
        in warnings[0]
    )
    assert "an unchanged system cannot pass `no-worse`" in warnings[1]


def early_stopping(project, service, count):
    project.suite(service.url, count)
    project.policy(NO_WORSE, early_stopping=True)
    assert project.cli("run", "--out", "main.json").code == 0
    assert len(service.calls) == count
    service.requests.clear()


def test_early_stopping_settles_a_regression_or_a_pass_with_few_calls(project, serve):
    service = serve(answering())
    early_stopping(project, service, 1000)
    # Were the cases run in the file's order, these would be met last.
    for wrong, code in ((range(700, 1000), 1), ((), 0)):
        service.answer = answering(wrong)
        service.requests.clear()
        run = project.cli("run", "--baseline", "main.json", "--json")
        assert (run.code, run.json["status"], run.json["missing"]) == (code, "stopped_early", {})
        assert len(service.calls) < 300
        assert run.json["differences"]["correct"]["method"].startswith("sequential")
        again = project.cli("compare", "latest", "main.json", "--json").json
        assert again["differences"] == run.json["differences"]
    assert project.cli("run", "--baseline", "latest").code == 2


def test_early_stopping_does_not_depend_on_which_cases_answer_first(project, serve):
    service, wrong = serve(answering()), range(0, 300, 3)
    early_stopping(project, service, 300)

    def slow_when_wrong(request):
        time.sleep(random.random() / 10 * (request.json["n"] in wrong))
        return answering(wrong)(request)

    results = []
    for service.answer in (answering(wrong), slow_when_wrong):
        results.append(project.cli("run", "--baseline", "main.json", "--json").json["differences"])
    assert results[0] == results[1]
