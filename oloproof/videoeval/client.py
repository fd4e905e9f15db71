"""Call Volcengine's video evaluation API, and read its replies."""

import io
import re
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import httpx

from oloproof.files import MB
from oloproof.http_client import Client, Reply
from oloproof.model.errors import ConfigError, MissingEvidenceError
from oloproof.model.run import Observer
from oloproof.model.values import MAX_NESTING, as_text, lookup, parse_json
from oloproof.secrets import excerpt, scrub
from oloproof.videoeval.inputs import (
    KEY_PAGE,
    URL_VARIABLE,
    Access,
    Attachment,
    ListedTask,
    Reason,
    Submission,
    Summary,
    TaskDetail,
    TaskList,
    VideoEvalError,
    read_video,
    upload_name,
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


_PREFIX = "/datatester/compass/api/v3/survey"
_AGENT_ID = 125
_FIXED_FIELDS = {"form_id": 0, "agent_id": _AGENT_ID, "audience_id": 3664529}
_PAGE_SIZE = 100
_MAX_PAGES = 100
_TIMEOUT_S = 60
_UPLOAD_TIMEOUT_S = 600


class _WatchedBytes(io.BytesIO):
    def __init__(self, data: bytes, reached: Callable[[int], None]) -> None:
        super().__init__(data)
        self._reached = reached

    def read(self, size: int | None = -1, /) -> bytes:
        self._reached(self.tell())
        return super().read(size)


class Volcengine:
    def __init__(self, access: Access, notice: Callable[[str], None]) -> None:
        self._access = access
        self._calls, self._uploads = (
            Client("service", timeout_s=access.timeout_s or default, notice=notice)
            for default in (_TIMEOUT_S, _UPLOAD_TIMEOUT_S)
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._calls.__aexit__()
        await self._uploads.__aexit__()

    async def upload(self, name: str, data: bytes, reached: Callable[[int], None]) -> Attachment:
        """`reached` hears how many bytes have been sent."""
        files = {"file": (name, _WatchedBytes(data, reached), "video/mp4")}
        return (await self._ask(UPLOAD, "POST", "/attachment", files=files)).attachment()

    async def create(self, fields: dict[str, Any]) -> tuple[str, str | None]:
        body = _FIXED_FIELDS | fields
        return (await self._ask(CREATE, "POST", "/task", json=body)).created()

    async def detail(self, task_id: str) -> TaskDetail:
        return (await self._ask(DETAIL, "GET", f"/task/{task_id}")).detail()

    async def tasks(self, first_page: int, all_pages: bool) -> TaskList:
        # By id, because a task made meanwhile pushes another onto the next page as well.
        found: dict[Any, ListedTask] = {}
        for number in range(first_page, first_page + (_MAX_PAGES if all_pages else 1)):
            query = {"page": number, "page_size": _PAGE_SIZE, "agent_id": _AGENT_ID}
            tasks, page = (await self._ask(LIST, "GET", "/task", params=query)).listed()
            new = {task.task_id: task for task in tasks if task.task_id not in found}
            found |= new
            # A short page does not show the end: the service may cap the size that was asked for.
            if not new:
                break
        return TaskList([*found.values()], page, number + 1 if len(tasks) >= _PAGE_SIZE else None)

    async def _ask(self, step: Step, method: str, path: str, **content: Any) -> Answer:
        headers = {
            "Authorization": f"bearer {self._access.key}",
            "x-product-version": "20",
            "Accept": "application/json",
            "User-Agent": "oloproof",
        }
        base_url = self._access.base_url
        request = httpx.Request(method, base_url + _PREFIX + path, headers=headers, **content)
        client = self._uploads if step is UPLOAD else self._calls
        # A task sent twice is counted twice against the quota.
        send = client.send_once if step is CREATE else client.send
        try:
            return Answer(step, await send(request))
        except MissingEvidenceError as error:
            cause = ": ".join(filter(None, (error.failure.summary, error.failure.detail)))
            message = f"{step.failed}. The {cause}\nCheck the connection to {base_url}"
            if error.failure.kind == "TimeoutError":
                message += " or raise --timeout"
            raise VideoEvalError(message, step.code, "network") from None


MAY_EXIST = (
    "The task may have been created all the same. Look for it with `oloproof videoeval list` "
    "before submitting again: every task counts against the quota."
)


class Progress:
    """Advances the observer once for each megabyte of the batch."""

    def __init__(self, observer: Observer, size: int) -> None:
        self.observer, self.size = observer, size
        self.earlier_files = 0
        self._told = 0

    def reached(self, position: int) -> None:
        while self._told * MB < self.earlier_files + position:
            self._told += 1
            self.observer.advanced()


async def submit_batch(
    service: Volcengine,
    paths: Sequence[Path],
    attachment_ids: Sequence[str],
    fields: dict[str, Any],
    progress: Progress,
) -> Submission:
    attachments = [Attachment(given, {}) for given in attachment_ids]
    progress.observer.started(-(-progress.size // MB))
    try:
        for number, path in enumerate(paths, 1):
            progress.observer.notice(f"Uploading {number} of {len(paths)}: {path}")
            attachments.append(await _upload(service, path, progress))
        ids = [attachment.attachment_id for attachment in attachments]
        task_id, status = await service.create(fields | {"attachment_ids": ids})
    except VideoEvalError as error:
        raise _with_next_steps(error, attachments) from None
    finally:
        progress.observer.finished()
    return Submission(task_id, status, len(attachments), attachments)


async def _upload(service: Volcengine, path: Path, progress: Progress) -> Attachment:
    try:
        data = read_video(path)
    except ConfigError as error:
        message = f"{path} changed after it was checked.\n{error}"
        raise VideoEvalError(message, UPLOAD.code, "input") from None
    try:
        attachment = await service.upload(upload_name(path), data, progress.reached)
    except VideoEvalError as error:
        error.args = (f"{path}: {error}",)
        raise
    progress.earlier_files += len(data)
    return attachment


def _with_next_steps(error: VideoEvalError, attachments: list[Attachment]) -> VideoEvalError:
    unsettled = (
        error.reason in ("network", "malformed") or error.details.get("status_code", 0) >= 500
    )
    may_exist = error.code == CREATE.code and unsettled
    lines = [str(error), MAY_EXIST if may_exist else "No task was created."]
    ids = [attachment.attachment_id for attachment in attachments]
    if any(attachment.payload for attachment in attachments):
        options = " ".join(f"--attachment-id {shlex.quote(each)}" for each in ids)
        lines.append(f"To use the finished uploads again, replace their --file with: {options}")
    details = error.details | {"attachment_ids": ids, "task_may_exist": may_exist}
    return VideoEvalError("\n".join(lines), error.code, error.reason, **details)
