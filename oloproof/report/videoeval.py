"""What `videoeval` prints for a submission, a list or an error, and its JSON envelope."""

import json
import re
import shlex
from datetime import UTC, datetime
from typing import Any
from uuid import uuid4

import msgspec

from oloproof.model.values import is_number
from oloproof.providers.volcengine.records import Submission, TaskDetail, TaskList, VideoEvalError
from oloproof.report.figures import counted
from oloproof.report.inert import code_block, plain, plain_lines, shorten
from oloproof.report.videoeval_outline import one_line

# Chinese stays readable in the JSON. Only what a terminal or a job log would act on is escaped.
_ACTIVE = re.compile(r"[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]|#(?=#)")


def submission_text(task: Submission) -> str:
    status = f" Its status is {one_line(task.task_status)}." if task.task_status else ""
    return plain_lines(f"{_submitted(task)}{status}\n{_follow_up(task)}")


def list_text(tasks: TaskList) -> str:
    from oloproof.report.text_table import text_table

    if not tasks.items:
        return "No tasks were found."
    rows = [
        (
            *(shorten(one_line(cell), 60) for cell in (task.task_id, task.name, task.status)),
            *(shorten(moment(cell), 60) for cell in (task.created_at, task.updated_at)),
        )
        for task in tasks.items
    ]
    more = f" There may be more: add `--page {tasks.next_page}`." if tasks.next_page else ""
    return (
        f"{text_table(('Task', 'Name', 'Status', 'Created', 'Updated'), rows)}\n"
        f"{counted(len(rows), 'task')}.{more} "
        "Read one with `oloproof videoeval detail --task-id ID`."
    )


def moment(value: Any) -> str:
    """A Unix time, in seconds or milliseconds, as a date. Anything else as it came."""
    for per_second in (1, 1000):
        if is_number(value) and 10**9 * per_second <= value < 10**10 * per_second:
            return f"{datetime.fromtimestamp(value / per_second, UTC):%Y-%m-%d %H:%M} UTC"
    return one_line(value)


def error_markdown(message: str) -> str:
    return f"### The video evaluation could not be read\n\n{code_block(shorten(message, 8000))}\n"


def success_json(result: Submission | TaskList | TaskDetail) -> str:
    data = msgspec.to_builtins(result)
    if isinstance(result, Submission):
        # An upload's payload may hold a link to the video, which does not belong in a log.
        data["attachment_ids"] = [each["attachment_id"] for each in data.pop("attachments")]
        data["follow_up_hint"] = _follow_up(result)
        message = _submitted(result)
    elif isinstance(result, TaskList):
        message = f"Found {counted(len(result.items), 'task')}."
    else:
        message = f"Read task {result.task_id}."
    return _envelope("success", message, data, None)


def error_json(error: BaseException, message: str) -> str:
    if isinstance(error, VideoEvalError):
        failure = {"code": error.code, "details": {"reason": error.reason, **error.details}}
    else:
        stopped = isinstance(error, KeyboardInterrupt)
        failure = {"code": "INTERRUPTED" if stopped else "LOCAL_ERROR", "details": {}}
    return _envelope("error", message, None, failure)


def _envelope(status: str, message: str, data: Any, error: Any) -> str:
    head = {"status": status, "message": message, "request_id": str(uuid4())}
    text = json.dumps(head | {"data": data, "error": error}, indent=2, ensure_ascii=False)
    return _ACTIVE.sub(lambda match: rf"\u{ord(match[0]):04x}", text)


def _submitted(task: Submission) -> str:
    return (
        f"Submitted {counted(task.submitted_video_count, 'video')} as task {plain(task.task_id)}."
    )


def _follow_up(task: Submission) -> str:
    task_id = shlex.quote(plain(task.task_id))
    return f"Check on it later with `oloproof videoeval detail --task-id {task_id}`."
