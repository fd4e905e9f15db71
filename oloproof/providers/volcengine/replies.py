"""Read the service's replies. Whatever is not clearly a success is an error."""

import re
from typing import Any, NamedTuple

from oloproof.model.values import MAX_NESTING, as_text, lookup, parse_json
from oloproof.net.client import Reply
from oloproof.privacy.secrets import excerpt, scrub
from oloproof.providers.volcengine.inputs import KEY_PAGE, URL_VARIABLE
from oloproof.providers.volcengine.records import (
    Attachment,
    ListedTask,
    Reason,
    Summary,
    TaskDetail,
    VideoEvalError,
)

QUOTA_SENTENCE = "免费版用户每24小时最多提交10个评估视频，如需购买请联系火山引擎销售人员"
_QUOTA_GLOSS = (
    "(Free users may submit at most 10 videos for evaluation every 24 hours. "
    "To buy more, contact Volcengine's sales team.)"
)
# No code is known for either refusal, so they are told by their words.
_ABOUT_QUOTA = re.compile(r"free usage limit|24 hours|24\s*小时", re.IGNORECASE)
_ABOUT_KEY = re.compile(r"api[ _-]?key|unauthori[sz]ed|unauthenticated|鉴权|未登录", re.IGNORECASE)
_SUCCESS_CODES = ("", "0", "ok", "success")


class Step(NamedTuple):
    code: str
    failed: str


UPLOAD = Step("UPLOAD_REQUEST_FAILED", "The upload failed")
CREATE = Step("CREATE_TASK_FAILED", "Creating the task failed")
LIST = Step("LIST_TASKS_FAILED", "Listing the tasks failed")
DETAIL = Step("GET_TASK_DETAIL_FAILED", "Reading the task failed")


class Answer:
    """A reply in which the service did not refuse. Making one from any other raises."""

    def __init__(self, step: Step, reply: Reply) -> None:
        self._step, self._reply = step, reply
        body = parse_json(reply.body)
        self._body: dict[str, Any] = body if isinstance(body, dict) else {}
        code = "" if self._body.get("code") is None else as_text(self._body["code"]).strip()
        denied = self._body.get("error") or self._body.get("success") is False
        if not 200 <= reply.status < 300 or code.lower() not in _SUCCESS_CODES or denied:
            raise self._refusal(code)
        if not isinstance(body, dict):
            raise self._malformed(f"is not a JSON object within {MAX_NESTING} levels")

    def attachment(self) -> Attachment:
        found = self._subject("attachment")
        return Attachment(str(found["id"]), scrub(found))

    def created(self) -> tuple[str, str | None]:
        """The new task's id and status."""
        task = self._subject("task")
        status = task.get("status")
        return scrub(str(task["id"])), None if status is None else scrub(as_text(status))

    def listed(self) -> tuple[list[ListedTask], Any]:
        """The tasks, and the service's account of the page."""
        rows = lookup(self._body, "data.list")
        rows = [] if rows is None else rows
        if not isinstance(rows, list) or not all(map(_has_id, rows)):
            raise self._malformed("holds no list of tasks")
        fields = ("id", "name", "status", "created_at", "updated_at")
        tasks = [ListedTask(*(scrub(row.get(name)) for name in fields)) for row in rows]
        return tasks, scrub(self._body["data"].get("page"))

    def detail(self) -> TaskDetail:
        task = self._subject("task")
        entries = task.get("detail")
        if isinstance(entries, str):
            entries = parse_json(entries.encode()) if entries.strip() else None
        if not isinstance(entries, list | None):
            raise self._malformed("holds results that are not a JSON list")
        kept = [
            scrub(entry)
            for entry in entries or []
            if isinstance(entry, dict)
            and entry.get("key") == "video_structured_result"
            and entry.get("sub_tab") is not None
        ]
        fields = ("id", "status", "name", "prompt", "result", "updated_at")
        summary = Summary(*(scrub(task.get(name)) for name in fields))
        return TaskDetail(*self.created(), kept, len(kept), summary)

    def _subject(self, noun: str) -> dict[str, Any]:
        for found in (
            *map(self._body.get, ("data", "result", "payload", noun, "item")),
            self._body,
        ):
            if isinstance(found, dict) and _has_id(found):
                return found
        raise self._malformed(f"holds no {noun} id")

    def _refusal(self, code: str) -> VideoEvalError:
        status = self._reply.status
        words = as_text(next(filter(None, map(self._body.get, ("message", "msg", "error"))), ""))
        said = f"HTTP {status}{f', code {excerpt(code, 40)}' if code else ''}: {excerpt(words)}"
        said = f"Volcengine answered {said if words else self._reply.describe()}"
        if self._step is CREATE and status < 500 and status != 401 and _ABOUT_QUOTA.search(words):
            return self._error("quota", f"{QUOTA_SENTENCE}\n{_QUOTA_GLOSS}\n{said}")
        lines = [f"{self._step.failed}. {said}"]
        if {str(status), code} & {"401", "403"} or _ABOUT_KEY.search(words):
            lines.append(f"The API key seems to have been refused. Check it at {KEY_PAGE}")
            return self._error("key", "\n".join(lines))
        if 300 <= status < 400:
            lines.append(f"Redirects are not followed. Check the API key and {URL_VARIABLE}.")
        elif status == 429 or status >= 500:
            lines.append("The service is busy or down.")
        elif self._step is DETAIL:
            lines.append("Check the id against `oloproof videoeval list`.")
        return self._error("refused", "\n".join(lines))

    def _malformed(self, fault: str) -> VideoEvalError:
        message = f"{self._step.failed}. Volcengine's reply {fault}: {self._reply.describe()}"
        return self._error("malformed", message)

    def _error(self, reason: Reason, message: str) -> VideoEvalError:
        # From the parsed body where there is one, so that no JSON escape can hide the key.
        response = excerpt(as_text(self._body) if self._body else self._reply.text, 2000)
        facts = {"status_code": self._reply.status, "response": response}
        return VideoEvalError(message, self._step.code, reason, **facts)


def _has_id(value: Any) -> bool:
    found = lookup(value, "id")
    return type(found) in (int, str) and bool(found)
