"""What is sent to a service, and how its replies are read."""

import gzip
import json
import ssl

import pytest
import trustme

from tests.support.folding import unfolded
from tests.support.project import ANSWER_IS_RIGHT, answering
from tests.support.service import Reply

AWKWARD = 'She said "no"\\\n\t{{input.n}} ${HOME} & = 日本語 🙂 \u2028'
WHOLE_OUTPUT = [{"type": "exact_match", "criterion": "correct", "strip": False}]


def one_case(project, url, given, expected, **http):
    project.suite(url, http=http, evaluators=WHOLE_OUTPUT)
    project.cases([{"id": "only", "input": given, "expected": expected, "metadata": {"tier": 2}}])


def test_a_body_template_is_filled_in_as_structure(project, serve):
    service = serve(lambda request: "ok")
    body = {
        "messages": [{"content": "Q: {{input.text}}"}],
        "n": "{{ input.n }}",
        "t": "{{metadata.tier}}",
    }
    one_case(project, service.url, {"text": AWKWARD, "n": [1, None]}, "ok", body=body)
    assert project.cli("run").code == 0
    assert service.calls[0].json == {
        "messages": [{"content": f"Q: {AWKWARD}"}],
        "n": [1, None],
        "t": 2,
    }


def test_a_case_stays_data_in_the_path_query_and_headers(project, serve):
    service = serve(lambda request: "ok")
    http = {"method": "get", "query": {"q": "{{input.text}}", "k": "${KEY}"}}
    http["headers"] = {"X-Case": "{{input.text}}"}
    given = {"text": AWKWARD + "\r\nX-Forged: 1", "part": "../a b?c"}
    one_case(project, service.url + "/items/{{input.part}}?fixed=1", given, "ok", **http)
    assert project.cli("run", env={"KEY": "a&b=c"}).code == 0
    (call,) = service.calls
    assert (call.method, call.path, call.body) == ("GET", "/items/..%2Fa%20b%3Fc", b"")
    assert call.query == {"fixed": "1", "q": given["text"], "k": "a&b=c"}
    assert "X-Forged" not in call.headers


def test_a_get_without_a_template_sends_the_input_as_the_query(project, serve):
    service = serve(lambda request: request.query)
    one_case(project, service.url, {"q": AWKWARD}, {"q": AWKWARD}, method="GET")
    assert project.cli("run").code == 0


def test_a_template_cannot_reach_the_reference(project, serve):
    service = serve(answering())
    project.suite(service.url, http={"body": {"hint": "{{expected.answer}}"}})
    run = project.cli("run")
    assert (run.code, service.requests) == (2, [])
    assert "input.n" in run.err


@pytest.mark.parametrize(
    ("url", "path"), [("", "/v1/ask?a=1"), ("/", "/v1/ask?a=1"), ("/v2", "/v2")]
)
def test_a_bare_origin_keeps_the_suites_path(project, serve, closed_url, url, path):
    service = serve(answering())
    project.suite(f"{closed_url}/v1/ask?a=1", count=1)
    assert project.cli("run", "--url", service.url + url).code == 0
    assert service.calls[0].target == path


@pytest.mark.parametrize("answer", [False, 0, "", None, [], {}])
def test_an_empty_looking_answer_is_an_answer(project, serve, answer):
    service = serve(lambda request: {"out": answer})
    one_case(project, service.url, "q", answer, output_path="out")
    assert project.cli("run").code == 0
    one_case(project, service.url, "q", "something", output_path="out")
    assert project.cli("run").code == 1


def test_plain_text_is_read_in_its_declared_charset(project, serve):
    reply = Reply("café 42".encode("latin-1"), content_type="text/plain; charset=iso-8859-1")
    one_case(project, serve(lambda request: reply).url, "q", "café 42")
    assert project.cli("run").code == 0


def chat_stream(text, finished=True):
    events = [{"choices": [{"delta": {"role": "assistant"}}]}]
    events += [{"choices": [{"delta": {"content": character}}]} for character in text]
    lines = [f"data: {json.dumps(event, ensure_ascii=False)}\r\n\r\n" for event in events]
    data = "".join([": keep-alive\n\n", *lines, "data: [DONE]\n\n" * finished]).encode()
    return Reply((data[at : at + 5] for at in range(0, len(data), 5)), 200, "text/event-stream")


CHAT = {"body": {"messages": [{"role": "user", "content": "{{input}}"}]}}


def test_a_chat_endpoint_needs_only_yaml(project, serve):
    service = serve(lambda request: {"choices": [{"message": {"content": '{"answer": 1}'}}]})
    http = CHAT | {"output_path": "choices.0.message.content", "parse_json": True}
    one_case(project, service.url, "q", {"answer": 1}, **http)
    assert project.cli("run").code == 0


def test_a_stream_split_inside_characters_arrives_intact_and_a_cut_one_is_missing(project, serve):
    service = serve(lambda request: chat_stream(AWKWARD))
    http = CHAT | {"stream": True, "output_path": "choices.0.delta.content"}
    one_case(project, service.url, "q", AWKWARD, **http)
    assert project.cli("run").code == 0
    service.answer = lambda request: chat_stream(AWKWARD, finished=False)
    run = project.cli("run")
    assert run.code == 3
    assert "ended before it was finished" in unfolded(run.out)


def test_equal_inputs_and_replicates_are_each_called(project, serve):
    answers = iter([1, 1, 1, 1, 1, 2])
    service = serve(lambda request: {"answer": next(answers)})
    project.suite(service.url, replicates=3, concurrency={"system": 1})
    project.cases([{"input": "same", "expected": {"answer": 1}}] * 2)
    for options in ([], ["--reuse"]):
        run = project.cli("run", "--json", *options)
        assert (run.code, len(service.calls), run.json["decisions"][0]["count"]) == (1, 6, 1)


def test_a_broken_redeploy_under_the_same_version_is_called_and_fails(project, serve):
    service = serve(answering())
    project.suite(service.url)
    assert project.cli("run").code == 0
    service.answer = answering(wrong={3})
    reused = project.cli("run", "--reuse")
    assert (reused.code, len(service.calls)) == (0, 10)
    assert "execution 10 hit/0 miss; judgment 10 hit/0 miss" in reused.out
    fresh = project.cli("run")
    assert fresh.code == 1
    assert "--reuse would save 10 calls" in fresh.out


def test_fresh_overrides_the_configs_reuse_and_a_new_version_is_not_reused(project, serve):
    service = serve(answering())
    project.suite(service.url, reuse=True)
    for options, calls in [([], 10), ([], 10), (["--fresh"], 20), (["--system-version", "2"], 30)]:
        assert (project.cli("run", *options).code, len(service.calls)) == (0, calls)


def test_a_stale_deployment_or_a_redeploy_in_mid_run_is_caught(project, serve):
    service = serve(lambda r: {"answer": r.json["n"], "build": "v1" if r.json["n"] < 5 else "v2"})
    project.suite(service.url, http={"version_path": "build"}, concurrency={"system": 1})
    redeployed, stale = project.cli("run"), project.cli("run", "--system-version", "v3")
    assert (redeployed.code, stale.code) == (5, 5)
    assert "redeployed in mid-run" in redeployed.err
    assert "reports version `v1`, not `v3`" in stale.err


def test_a_private_authority_is_trusted_only_through_the_environment(project, serve):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    project.suite(serve(answering(), tls=tls).url, count=1, http={"retries": 0})
    bundle = str(project.write("ca.pem", authority.cert_pem.bytes()))
    assert project.cli("run").code == 3
    for variable in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
        assert project.cli("run", env={variable: bundle}).code == 0


def test_the_environments_proxy_is_used_unless_the_host_is_exempt(project, serve):
    proxy, service = serve(answering()), serve(answering())
    project.suite(service.url + "/ask", count=1, evaluators=[ANSWER_IS_RIGHT])
    assert project.cli("run", env={"HTTP_PROXY": proxy.url.replace("//", "//me:pw@")}).code == 0
    assert proxy.calls[0].headers["Proxy-Authorization"] == "Basic bWU6cHc="
    assert ([call.target for call in proxy.calls], service.calls) == ([service.url + "/ask"], [])
    assert project.cli("run", env={"HTTP_PROXY": proxy.url, "NO_PROXY": "127.0.0.1"}).code == 0
    assert (len(proxy.calls), len(service.calls)) == (1, 1)


def test_a_compressed_reply_is_read_and_its_size_counts_as_it_unpacks(project, serve):
    def packed(text):
        return Reply(gzip.compress(json.dumps(text).encode()), headers={"Content-Encoding": "gzip"})

    service = serve(lambda request: packed("ok"))
    one_case(project, service.url, "q", "ok", max_reply_bytes=5000)
    assert project.cli("run").code == 0
    service.answer = lambda request: packed("x" * 10**6)
    assert "larger than 5,000 bytes" in unfolded(project.cli("run").out)
