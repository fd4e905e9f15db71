"""The three calls from Python."""

import asyncio

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from oloproof import ConfigError, videoeval
from tests.videoeval.samples import BEACH, CITY, FINISHED


def test_submit_then_list_then_detail(project, volcengine, mp4, capsys):
    task = videoeval.submit(project.write("a.mp4", mp4), language="en", typical_user_count=3)
    assert (task.task_id, task.task_status) == ("7001", "TASK_RUNNING")
    assert task.attachments[0].payload == {"id": 501, "url": f"{volcengine.service.url}/stored/501"}
    assert volcengine.created[0]["typical_user_count"] == 3

    assert [row.task_id for row in videoeval.list_tasks(all_pages=True).items] == [7001]
    volcengine.tasks[0].update(FINISHED)
    found = videoeval.detail(task.task_id)
    assert (found.detail, found.summary.name) == ([BEACH, CITY], "Summer launch")
    assert capsys.readouterr() == ("", "")


def test_progress_counts_the_megabytes_as_they_leave(project, volcengine, mp4):
    heard = []

    class Listener(videoeval.Observer):
        def started(self, total):
            heard.append(f"of {total}")

        def advanced(self):
            heard.append(len(volcengine.uploads))

    path = project.write("a.mp4", mp4 + bytes(3 * 2**19))
    videoeval.submit([path, str(path)], observer=Listener())
    assert heard == ["of 4", 0, 0, 1, 1]


def test_it_works_inside_an_event_loop(volcengine):
    async def notebook_cell():
        return videoeval.detail(volcengine.add_task(status="PENDING")["id"])

    assert asyncio.run(notebook_cell()).task_status == "PENDING"


def test_failures_are_exceptions_that_say_which_step_and_why(project, volcengine, mp4):
    with pytest.raises(ConfigError, match="--typical-user-count is `True`") as raised:
        videoeval.submit(project.write("a.mp4", mp4), typical_user_count=True)
    assert isinstance(raised.value, videoeval.VideoEvalError)
    assert volcengine.steps == []

    with pytest.raises(videoeval.VideoEvalError) as raised:
        videoeval.list_tasks(api_key="revoked-4471")
    assert (raised.value.code, raised.value.reason) == ("LIST_TASKS_FAILED", "key")
    assert "revoked-4471" not in f"{raised.value} {raised.value.details}"


@pytest.mark.parametrize("wrapper", ["data", "result", "payload", "task", "item", None])
def test_a_task_is_found_in_any_envelope_that_the_service_may_use(volcengine, wrapper):
    task = {"id": "t-1", "status": 3, "result": {"verdict": "good"}}
    volcengine.instead["detail"] = lambda _: {"code": "OK", wrapper: task} if wrapper else task
    found = videoeval.detail("t-1")
    assert (found.task_id, found.task_status, found.summary.result) == ("t-1", "3", task["result"])


@settings(max_examples=200, suppress_health_check=list(HealthCheck))
@given(st.data())
def test_a_damaged_video_is_judged_without_a_crash(project, mp4, data):
    damaged = bytearray(mp4)
    box = mp4.index(data.draw(st.sampled_from([b"ftyp", b"mdat", b"moov", b"trak", b"hdlr"])))
    damaged[box - 4 : box] = data.draw(st.integers(0, 20) | st.integers(0, 2**32 - 1)).to_bytes(4)
    with pytest.raises(ConfigError, match="--language") as raised:
        videoeval.submit(project.write("a.mp4", bytes(damaged)), language="none")
    assert len(raised.value.details["problems"]) <= 2
