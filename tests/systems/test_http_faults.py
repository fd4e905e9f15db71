"""A service that misbehaves costs evidence, and never gives a pass or a wrong answer."""

import itertools
import threading
import time

import pytest

from oloproof.engine.runner import RunOptions, run_suite
from oloproof.suite.suite import load_suite
from tests.support.folding import unfolded
from tests.support.project import answering
from tests.support.service import DROP, Reply


def failing_on_one(reply):
    return lambda request: reply() if request.json["n"] == 1 else answering()(request)


def drip():
    for _ in range(40):
        yield b" "
        time.sleep(0.1)
    yield b'{"answer": 1}'


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (lambda: Reply(b"<h1>Sign in</h1>", 200, "text/html"), "HTTP 200 (text/html) <h1>Sign in"),
        (lambda: Reply(status=204), "HTTP 204 (application/json) empty body"),
        (lambda: Reply(b'{"answer": NaN}'), "is not JSON"),
        (lambda: Reply(b"[" * 500 + b"]" * 500), "more than 100 deep"),
        (lambda: Reply(itertools.repeat(b"x" * 4096)), "larger than 5,000 bytes"),
        (lambda: Reply.of({"answer": 1}, 302, location="/login"), "a redirect"),
        (lambda: Reply.of({"answer": 1}, 500), "system returned HTTP 500"),
        (lambda: Reply.of({"answer": 1}, 429, retry_after=3600), "Retry-After: 3600"),
        (lambda: Reply(drip()), "timed out after 1 s"),
        (lambda: Reply(iter([b"1"]), headers={"Content-Length": 9}), "connection failed"),
        (lambda: DROP, "connection failed"),
    ],
)
def test_a_bad_reply_is_a_missing_case_with_its_cause(project, serve, reply, said):
    service = serve(failing_on_one(reply))
    project.suite(service.url, 3, http={"timeout_s": 1, "max_reply_bytes": 5000, "retries": 1})
    run = project.cli("run", "--json")
    assert (run.code, run.json["decisions"][0]["reason"]) == (3, "missing_could_change_outcome")
    assert (run.json["metrics"]["correct"]["observed"], list(run.json["missing"].values())) == (
        2,
        [["c1"]],
    )
    assert said in unfolded(run.err)
    assert {call.path for call in service.calls} == {"/"}


def test_a_wrong_output_path_lists_what_the_reply_has(project, serve):
    project.suite(serve(lambda request: {"result": {"a": 1}}).url, http={"output_path": "results"})
    assert (
        "KeyError: \"missing output path 'results'\" (case c0: the reply has result, result.a)"
        in unfolded(project.cli("run").out)
    )


@pytest.mark.parametrize("problem", ["refused", "401"])
def test_a_service_that_is_down_stops_a_long_run_within_seconds(
    project, serve, closed_url, problem
):
    service = serve(lambda request: Reply(status=401))
    url = closed_url if problem == "refused" else service.url
    project.suite(url, 5000)
    started = time.monotonic()
    run = project.cli("run")
    assert (run.code, time.monotonic() - started < 20, len(service.calls) < 50) == (3, True, True)
    cause = "connection failed (ConnectError)" if problem == "refused" else "returned HTTP 401"
    assert f"Stopped calling {url}: system {cause}" in unfolded(run.out)
    assert "5000 missing" in run.out


def test_nothing_observed_is_not_a_pass_under_any_policy(project, closed_url):
    project.suite(closed_url, 2, rules=(), http={"retries": 0})
    assert project.cli("run").code == 3
    project.policy({"id": "any", "metric": "correct", "min": 0}, block_on=[])
    assert project.cli("run").code == 3


@pytest.mark.parametrize("status", [429, 503])
def test_retry_after_is_honoured_visibly(project, serve, status):
    refusals = iter([Reply.of({}, status, retry_after=1)])
    service = serve(lambda request: next(refusals, None) or answering()(request))
    project.suite(service.url, 1)
    run = project.cli("run")
    assert run.code == 0
    assert f"HTTP {status}; waiting 1 s" in run.err
    assert service.calls[1].at - service.calls[0].at >= 0.95


def test_a_passing_fault_is_retried_and_a_refusal_is_not(project, serve):
    faults = iter([DROP, Reply(status=502)])
    service = serve(lambda request: next(faults, None) or answering()(request))
    project.suite(service.url, 1)
    assert (project.cli("run").code, len(service.calls)) == (0, 3)
    service.answer = lambda request: Reply(status=400)
    assert (project.cli("run").code, len(service.calls)) == (3, 4)


def test_the_rate_limit_spaces_requests(project, serve):
    service = serve(answering())
    project.suite(service.url, 11, http={"rate_limit": 10})
    assert project.cli("run").code == 0
    assert service.calls[-1].at - service.calls[0].at >= 0.8


def test_exactly_the_allowed_number_of_calls_is_in_flight(project, serve):
    together, inside, counts = threading.Barrier(5, timeout=20), [], []

    def answer(request):
        inside.append(1)
        counts.append(len(inside))
        together.wait()
        inside.pop()
        return answering()(request)

    project.suite(serve(answer).url, 20, concurrency={"system": 5})
    assert (project.cli("run").code, max(counts)) == (0, 5)


def test_no_case_is_sent_before_the_ready_path_answers(project, serve):
    starting = iter([Reply(status=404)])
    service = serve(lambda r: next(starting, {}) if r.path == "/up" else answering()(r))
    project.suite(service.url + "/ask", 1, http={"ready_path": "/up"})
    assert project.cli("run").code == 0
    assert [call.path for call in service.calls] == ["/up", "/up", "/ask"]


SECRET = "tok/en+9f8e7d6c"


@pytest.mark.parametrize(
    ("userinfo", "http"),
    [
        ("", {"headers": {"Authorization": "Bearer ${INNOCENT_NAME}"}}),
        ("", {"headers": {"X-Custom": "${INNOCENT_NAME}"}}),
        ("", {"query": {"code": "${INNOCENT_NAME}"}}),
        ("me:tok%2Fen+9f8e7d6c@", {}),
    ],
)
def test_a_token_that_the_service_echoes_is_kept_nowhere(project, serve, userinfo, http):
    def echo(request):
        seen = {"answer": [request.target, dict(request.headers)], SECRET: SECRET}
        return Reply.of(seen, 400 if request.json["n"] else 200)

    service = serve(echo)
    project.suite(service.url, 2, http=http)
    files = ["--out", "run.json", "--markdown", "comment.md", "--junit", "junit.xml", "--json"]
    url = service.url.replace("//", "//" + userinfo)
    run = project.cli("run", "--url", url, *files, env={"INNOCENT_NAME": SECRET})
    assert run.code == 1
    shown = run.text + project.cli("inspect", "latest", "--failures").text
    assert "[redacted]" in shown
    for trace in (b"9f8e7d6c", b"bWU6dG9r"):
        assert trace not in project.stored_bytes() + shown.encode()


def test_latency_includes_a_slow_failure_that_was_retried(project, serve):
    def answer(request):
        return (
            answering()(request) if len(service.calls) > 1 else time.sleep(0.3) or Reply(status=503)
        )

    service = serve(answer)
    project.suite(
        service.url,
        1,
        metrics=[{"id": "p50", "type": "quantile", "source": "latency_ms", "quantile": 0.5}],
    )
    assert project.cli("run", "--json").json["metrics"]["p50"]["estimate"] >= 300


def test_a_dropped_try_counts_in_the_latency_and_as_a_retry(project, serve):
    seen = set()

    def answer(request):
        if request.body in seen:
            return answering()(request) if request.json["n"] else DROP
        seen.add(request.body)
        return time.sleep(0.3) or DROP

    latency = {"id": "p50", "type": "quantile", "source": "latency_ms", "quantile": 0.5}
    project.suite(serve(answer).url, 5, metrics=[latency], http={"method": "PUT"})
    result = project.cli("run", "--json").json
    assert result["metrics"]["p50"]["estimate"] >= 300
    assert result["calls"]["retried"] == 4 + 2


def test_a_429_that_names_no_wait_is_waited_out(project, serve):
    service = serve(
        lambda r: answering()(r) if r.at > service.calls[0].at + 1 else Reply(status=429)
    )
    project.suite(service.url, 1)
    assert project.cli("run").code == 0


@pytest.mark.parametrize(
    "refusal", [lambda: time.sleep(0.5), lambda: Reply.of({}, 429, retry_after=0)]
)
@pytest.mark.parametrize("limit", [20, "auto"])
def test_one_answer_and_then_only_timeouts_or_429s_ends_the_calling(project, serve, refusal, limit):
    service = serve(lambda request: refusal() if request.json["n"] else answering()(request))
    project.suite(service.url, 2000, http={"timeout_s": 0.3}, concurrency={"system": limit})
    run = project.cli("run")
    assert (run.code, "Stopped calling" in run.out) == (3, True)
    assert len({call.body for call in service.calls}) < 100


@pytest.mark.parametrize("refusal", [Reply(status=400), Reply(status=401), DROP])
def test_a_bad_first_case_with_many_replicates_is_no_outage(project, serve, refusal):
    service = serve(lambda request: answering()(request) if request.json["n"] else refusal)
    project.suite(service.url, 2, replicates=100, http={"retries": 0}, concurrency={"system": 1})
    assert list(project.cli("run", "--json").json["missing"].values()) == [["c0"]]


@pytest.mark.parametrize(
    "head", [DROP, Reply(status=503), pytest.param("hang", marks=pytest.mark.slow)]
)
def test_a_service_that_mishandles_head_is_called_once_for_each_case(project, serve, head):
    def answer(request):
        if request.method != "HEAD":
            return answering()(request)
        return time.sleep(30) if head == "hang" else head

    service = serve(answer)
    service.answers_head = True
    project.suite(service.url, 3)
    suite = load_suite(project.root / "oloproof.yaml")
    run = run_suite(suite, RunOptions(wait_s=20))
    assert ([record.state for record in run.cases], len(service.calls)) == (["passed"] * 3, 3)
    assert {request.headers["User-Agent"] for request in service.requests} == {"oloproof"}


def test_paths_through_lists_are_listed_and_half_a_surrogate_pair_is_no_error(project, serve):
    reply = {"content": [{"thinking": "cut \ud83d"}, {"text": {"answer": 0}}]}
    project.suite(serve(lambda request: reply).url, 1, http={"output_path": "content.text"})
    assert "content.1.text" in project.cli("run").out
    project.suite(serve(lambda request: reply).url, 1, http={"output_path": "content.1.text"})
    assert project.cli("run").code == 0
