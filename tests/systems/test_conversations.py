"""Conversations over HTTP, and functions that are given the deployment's URL."""

import json
from collections import defaultdict

import pytest

from oloproof.systems.base import read_measures
from tests.support.folding import unfolded
from tests.support.project import NONE_BREAK, answering
from tests.support.service import DROP, Reply, events

WITH_SESSION = {
    "turns": "input.turns",
    "headers": {"X-Session": "{{session}}", "Authorization": "Bearer s3cret-t0ken"},
    "body": {"message": "{{turn}}", "try": "{{replicate}}"},
    "output_path": "reply",
    "after": {"url": "/carts/{{session}}"},
}
SHOPPING = {
    "last": "2 items",
    "turns": ["1 items", "2 items"],
    "state": {"cart": ["tea", "milk"]},
}


def shop():
    carts = defaultdict(list)

    def answer(request):
        if request.method == "GET":
            return {"cart": carts[request.path.removeprefix("/carts/")]}
        cart = carts[request.headers["X-Session"]]
        cart.append(request.json["message"])
        return {"reply": f"{len(cart)} items", "usage": {"tokens": 10}}

    return answer


def conversation(project, url, http, turns=("tea", "milk"), expected=SHOPPING, **keys):
    whole_output = [{"type": "exact_match", "criterion": "correct"}]
    project.suite(url, http=http, evaluators=whole_output, **keys)
    project.cases([{"id": "c", "input": {"turns": turns}, "expected": expected}])


def test_each_replicate_and_run_has_a_session_of_its_own(project, serve):
    service = serve(shop())
    cost = {"id": "cost", "type": "mean", "source": "reply.turns.*.usage.tokens", "range": [0, 99]}
    conversation(project, service.url + "/chat", WITH_SESSION, replicates=2, metrics=[cost])
    for _ in range(2):
        run = project.cli("run", "--json")
        assert (run.code, run.json["metrics"]["cost"]["estimate"]) == (0, 20)
    assert len({call.headers["X-Session"] for call in service.calls}) == 4
    assert {call.json["try"] for call in service.calls if call.body} == {0, 1}
    assert all("Authorization" in call.headers for call in service.calls)


def test_the_whole_history_follows_a_system_message_also_when_streamed(project, serve):
    def answer(request):
        pieces = ["Heard ", request.json["messages"][-1]["content"]]
        return events(*({"choices": [{"delta": {"content": p}}]} for p in pieces), "[DONE]")

    service, system = serve(answer), {"role": "system", "content": "Be brief."}
    http = {"turns": "input.turns", "body": {"messages": [system, "{{messages}}"]}}
    http["output_path"] = "choices.0.message.content"
    expected = {"last": "Heard b", "turns": ["Heard a", "Heard b"], "state": None}
    conversation(project, service.url, http, ["a", {"role": "user", "content": "b"}], expected)
    assert project.cli("run").code == 0
    said = [("user", "a"), ("assistant", "Heard a"), ("user", "b")]
    assert service.calls[1].json["messages"] == [
        system,
        *({"role": r, "content": c} for r, c in said),
    ]


@pytest.mark.parametrize("fault", [DROP, Reply(status=500), Reply.of({}, 503, retry_after=0)])
def test_a_failed_turn_is_missing_and_is_not_sent_twice(project, serve, fault):
    working = shop()
    service = serve(lambda r: fault if b"milk" in r.body else working(r))
    conversation(project, service.url, WITH_SESSION | {"method": "PUT"}, ["tea", "milk", "jam"])
    run = project.cli("run")
    assert (run.code, "turn 2 of 3" in unfolded(run.out)) == (3, True)
    assert [call.json["message"] for call in service.calls] == ["tea", "milk"]


def test_a_turn_that_was_refused_with_429_is_sent_again_and_counted(project, serve):
    working, refusals = shop(), iter([Reply.of({}, 429, retry_after=0)])
    conversation(project, serve(lambda r: next(refusals, None) or working(r)).url, WITH_SESSION)
    run = project.cli("run", "--json")
    assert (run.code, run.json["calls"]["retried"]) == (0, 1)


def test_an_end_state_that_cannot_be_read_is_missing(project, serve):
    working = shop()
    conversation(
        project, serve(lambda r: working(r) if r.body else Reply(status=404)).url, WITH_SESSION
    )
    run = project.cli("run")
    assert (run.code, "the `after` request: HTTP 404" in unfolded(run.out)) == (3, True)


def test_the_last_request_follows_the_url_under_test(project, serve, closed_url):
    after = {"url": closed_url + "/carts/{{session}}"}
    conversation(project, closed_url + "/chat", WITH_SESSION | {"after": after})
    assert project.cli("run", "--url", serve(shop()).url).code == 0


def test_another_origin_gets_no_credentials(project, serve):
    other = serve(lambda request: SHOPPING["state"])
    conversation(project, serve(shop()).url, WITH_SESSION | {"after": {"url": other.url}})
    assert project.cli("run").code == 0
    assert "Authorization" not in other.calls[0].headers


@pytest.mark.parametrize(
    ("http", "turns", "said"),
    [
        ({"turns": "input.trns"}, ["a"], "Did you mean `input.turns`"),
        ({"turns": "expected.turns"}, ["a"], "has no `expected.turns`"),
        ({}, "a", "a list of 1 to 200 turns"),
        ({}, [], "a list of 1 to 200 turns"),
        ({}, [{"role": "assistant", "content": "a"}], "only the user's turns"),
        ({"body": {"q": "{{input}}"}}, ["a"], "no request holds the turn"),
        ({"body": {"q": "{{turn.text}}"}}, [{"text": "a"}, "b"], "has no `turn.text`"),
        ({"turns": None}, ["a"], "need `turns`"),
        ({"after": {"url": "/{{sesion}}"}}, ["a"], "Did you mean `session`"),
    ],
)
def test_a_conversation_that_cannot_be_held_is_refused(project, closed_url, http, turns, said):
    conversation(project, closed_url, WITH_SESSION | http, turns)
    finished = project.cli("check")
    assert (finished.code, said in finished.err, "oloproof.yaml:" in finished.err) == (
        2,
        True,
        True,
    )


CLIENT = """
    import json, urllib.request
    from oloproof import current_case

    def answer(case):
        with urllib.request.urlopen(URL, json.dumps(case).encode()) as reply:
            return json.load(reply)
"""


def test_a_function_is_given_the_url_of_the_candidate_and_of_the_baseline(project, serve):
    good, bad = serve(answering()), serve(answering(wrong={1}))
    project.write("app.py", CLIENT.replace("URL", "current_case().url"))
    system = {"callable": "app:answer", "url": "${SERVICE}/ask"}
    project.suite(count=3, rules=[NONE_BREAK], system=system)
    assert project.cli("run", "--url", bad.url, "--baseline-url", good.url).code == 1
    assert {call.path for call in good.calls + bad.calls} == {"/ask"}
    assert project.cli("run", "--baseline-url", good.url, env={"SERVICE": good.url}).code == 2


def test_a_function_that_ignores_the_url_cannot_be_compared_with_itself(project, serve):
    good, bad = serve(answering()), serve(answering(wrong={1}))
    project.write("app.py", CLIENT.replace("URL", json.dumps(good.url)))
    project.suite(count=3, rules=[NONE_BREAK], system={"callable": "app:answer"})
    run = project.cli("run", "--url", bad.url, "--baseline-url", good.url)
    assert (run.code, "current_case().url" in run.err) == (2, True)


def test_a_cost_is_missing_if_any_turn_lacks_it():
    source, turns = "reply.turns.*.tokens", [{"tokens": 1}, {"tokens": 2}]
    assert read_measures((source,), reply={"turns": turns}) == {source: 3}
    assert read_measures((source,), reply={"turns": [*turns, {}]}) == {}
