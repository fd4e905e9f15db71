"""Every failure is explained, exits non-zero, and keeps the key to itself."""

import json
import threading

import pytest

from tests.fakes.volcengine import KEY, success
from tests.support.service import DROP, Reply
from tests.videoeval.samples import video

KEY_PAGE = "https://console.volcengine.com/datatester/ai-research/audience/list?tab=apikey"
QUOTA = "免费版用户每24小时最多提交10个评估视频，如需购买请联系火山引擎销售人员"
CODES = {
    "upload": "UPLOAD_REQUEST_FAILED",
    "create": "CREATE_TASK_FAILED",
    "list": "LIST_TASKS_FAILED",
    "detail": "GET_TASK_DETAIL_FAILED",
}


@pytest.fixture
def commands(clips, volcengine):
    """For each step, a command that reaches it."""
    volcengine.add_task(status="FINISHED")
    submit, detail = ["submit", *clips(1)], ["detail", "--task-id", "7001"]
    return {"upload": submit, "create": submit, "list": ["list"], "detail": detail}


@pytest.fixture
def held(volcengine):
    """Holds back the reply to `create`, and says when the request has arrived."""
    arrived, released = threading.Event(), threading.Event()
    volcengine.instead["create"] = lambda _: (arrived.set(), released.wait(60), DROP)[-1]
    yield arrived
    released.set()


@pytest.mark.parametrize("step", ["upload", "list", "detail"])
def test_without_a_key_it_fails_at_once_and_names_the_key_page(cli, commands, volcengine, step):
    done = cli(*commands[step], API_KEY=" ")
    assert (done.code, volcengine.steps) == (2, [])
    assert KEY_PAGE in done.err


def test_the_option_wins_over_the_variable_and_is_trimmed(cli):
    assert cli("list", "--api-key", f" {KEY}\n", API_KEY="an-old-key").code == 0


def test_a_key_that_is_no_header_value_is_neither_sent_nor_shown(cli, volcengine):
    done = cli("list", "--api-key", f"{KEY}\r\nX-Other: 1")
    assert (done.code, volcengine.steps) == (2, [])
    assert "Copy the key alone" in done.err
    assert KEY not in done.text


@pytest.mark.parametrize("step", ["upload", "list", "detail"])
def test_a_rejected_key_is_explained_and_not_echoed(cli, commands, volcengine, step):
    done = cli(*commands[step], "--json", "--api-key", "revoked-4471")
    assert (done.code, volcengine.steps) == (5, [step])
    assert done.json["error"]["details"]["reason"] == "key"
    assert KEY_PAGE in done.err
    assert "revoked-4471" not in done.text


def test_a_key_that_the_service_repeats_is_printed_nowhere(cli, project, volcengine):
    packed = json.dumps({"note": KEY}).replace("/", r"\/")
    volcengine.add_task(name=KEY, status="FINISHED", result=packed, detail=[video(KEY, {KEY: KEY})])
    detail = ("detail", "--task-id", "7001")
    runs = [cli(*detail, "--markdown", "a.md"), cli(*detail, "--json"), cli("list")]
    volcengine.instead["detail"] = lambda _: Reply(f"<p>{packed}</p>".encode(), 400, "text/html")
    runs.append(cli(*detail, "--json", "--markdown", "b.md"))
    for text in [*(done.text for done in runs), project.read("a.md"), project.read("b.md")]:
        assert "[redacted]" in text
        assert KEY[-8:] not in text


def test_the_quota_is_explained_and_the_uploads_can_be_used_later(cli, clips, volcengine):
    assert cli("submit", *clips(9)).code == 0
    done = cli("submit", *clips(2), "--json")
    assert done.code == 5
    assert QUOTA in done.err
    assert QUOTA in done.out
    assert "at most 10 videos for evaluation every 24 hours" in done.err
    assert "No task was created." in done.err
    assert "--attachment-id 510 --attachment-id 511" in done.err

    volcengine.created.clear()
    assert cli("submit", "--attachment-id", "510", "--attachment-id", "511").code == 0
    assert volcengine.created[0]["attachment_ids"] == ["510", "511"]
    assert len(volcengine.uploads) == 11


@pytest.mark.parametrize(
    ("status", "message", "reason"),
    [
        (429, "At most 10 videos in 24 hours", "quota"),
        (403, "Free Usage Limit exceeded", "quota"),
        (200, "24小时内提交过多", "quota"),
        (401, "Keys last 24 hours", "key"),
        (200, "invalid api_key", "key"),
        (503, "Down for 24 hours", "refused"),
    ],
)
def test_a_refusal_is_told_by_its_words(cli, clips, volcengine, status, message, reason):
    volcengine.instead["create"] = lambda _: Reply.of({"code": 9, "message": message}, status)
    done = cli("submit", *clips(1), "--json")
    assert done.json["error"]["details"]["reason"] == reason
    assert (QUOTA in done.err) == (reason == "quota")
    assert message in done.err


@pytest.mark.parametrize("step", CODES)
@pytest.mark.parametrize(
    ("reply", "words"),
    [
        ({"code": 1300, "message": "account frozen"}, "code 1300: account frozen"),
        ({"code": "Denied", "data": {"id": 1, "list": []}}, "Denied"),
        (Reply(b"<html>Log in</html>", 200, "text/html"), "not a JSON object"),
        (success({}), "reply holds no"),
    ],
    ids=["business error", "error beside data", "html", "no data"],
)
def test_http_200_is_not_enough(cli, commands, volcengine, step, reply, words):
    volcengine.instead[step] = lambda _: reply
    done = cli(*commands[step], "--json")
    assert done.code == 5
    assert words in done.err
    assert (done.json["status"], done.json["data"]) == ("error", None)
    assert done.json["error"]["code"] == CODES[step]


@pytest.mark.parametrize("detail", ['[{"key": ', {"key": "x"}, 7, '"text"'])
def test_results_that_are_no_list_are_an_error(cli, volcengine, detail):
    volcengine.add_task(status="FINISHED", detail=detail)
    done = cli("detail", "--task-id", "7001")
    assert (done.code, done.out) == (5, "")
    assert "results that are not a JSON list" in done.err


@pytest.mark.parametrize(
    "reply", [DROP, Reply(status=503, headers={"Retry-After": "0"}), Reply(b"{")]
)
def test_creating_is_never_repeated_and_doubt_is_stated(cli, clips, volcengine, reply):
    volcengine.instead["create"] = lambda _: reply
    done = cli("submit", *clips(1))
    assert (done.code, volcengine.steps) == (5, ["upload", "create"])
    assert "may have been created" in done.err


@pytest.mark.usefixtures("held")
def test_a_timeout_while_creating_leaves_the_same_doubt(cli, volcengine):
    done = cli("submit", "--attachment-id", "1", "--timeout", "1", "--json")
    assert (done.code, volcengine.steps) == (5, ["create"])
    assert "timed out after 1 s" in done.err
    assert done.json["error"]["details"]["task_may_exist"] is True


def test_so_does_an_interruption(project, clips, volcengine, held):
    running = project.start("videoeval", "submit", *clips(1), "--json", env=volcengine.env)
    assert held.wait(60)
    done = running.stop()
    assert (done.code, done.json["error"]["code"]) == (5, "INTERRUPTED")
    assert "may have been created" in done.err


def test_an_upload_is_sent_again_whole_after_a_passing_fault(cli, clips, project, volcengine):
    faults = [DROP, Reply(status=502)]
    volcengine.instead["upload"] = lambda _: faults.pop() if faults else None
    assert cli("submit", *clips(1)).code == 0
    assert volcengine.uploads == [("clip0.mp4", (project.root / "clip0.mp4").read_bytes())]


def test_a_failed_upload_stops_the_batch(cli, clips, volcengine):
    volcengine.instead["upload"] = lambda _: Reply(status=413) if volcengine.uploads else None
    done = cli("submit", *clips(3))
    assert (done.code, volcengine.steps) == (5, ["upload", "upload"])
    assert "clip1.mp4: The upload failed" in done.err
    assert "No task was created." in done.err


def test_a_redirect_is_not_followed(cli, serve, volcengine):
    elsewhere = serve(lambda _: success({"list": []}))
    volcengine.instead["list"] = lambda _: Reply(status=302, headers={"Location": elsewhere.url})
    done = cli("list")
    assert (done.code, elsewhere.requests) == (5, [])
    assert "Redirects are not followed" in done.err


def test_a_service_that_is_down_is_named(cli, closed_url):
    done = cli("list", BASE_URL=closed_url)
    assert done.code == 5
    assert f"Check the connection to {closed_url}" in done.err


def test_a_wrong_address_or_id_sends_nothing(cli, volcengine):
    done = cli("detail", "--task-id", "../attachment", BASE_URL=f"{volcengine.service.url}?a=1")
    assert (done.code, volcengine.steps) == (2, [])
    assert "BASE_URL is not a plain address" in done.err
    assert "--task-id is `../attachment`" in done.err
