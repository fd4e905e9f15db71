"""The service's four endpoints."""

import io
from collections.abc import Callable
from typing import Any, Self

import httpx

from oloproof.model.errors import MissingEvidenceError
from oloproof.net.client import Client
from oloproof.providers.volcengine import replies
from oloproof.providers.volcengine.inputs import Access
from oloproof.providers.volcengine.records import (
    Attachment,
    ListedTask,
    TaskDetail,
    TaskList,
    VideoEvalError,
)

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
        return (await self._ask(replies.UPLOAD, "POST", "/attachment", files=files)).attachment()

    async def create(self, fields: dict[str, Any]) -> tuple[str, str | None]:
        body = _FIXED_FIELDS | fields
        return (await self._ask(replies.CREATE, "POST", "/task", json=body)).created()

    async def detail(self, task_id: str) -> TaskDetail:
        return (await self._ask(replies.DETAIL, "GET", f"/task/{task_id}")).detail()

    async def tasks(self, first_page: int, all_pages: bool) -> TaskList:
        # By id, because a task made meanwhile pushes another onto the next page as well.
        found: dict[Any, ListedTask] = {}
        for number in range(first_page, first_page + (_MAX_PAGES if all_pages else 1)):
            query = {"page": number, "page_size": _PAGE_SIZE, "agent_id": _AGENT_ID}
            tasks, page = (await self._ask(replies.LIST, "GET", "/task", params=query)).listed()
            new = {task.task_id: task for task in tasks if task.task_id not in found}
            found |= new
            # A short page does not show the end: the service may cap the size that was asked for.
            if not new:
                break
        return TaskList([*found.values()], page, number + 1 if len(tasks) >= _PAGE_SIZE else None)

    async def _ask(
        self, step: replies.Step, method: str, path: str, **content: Any
    ) -> replies.Answer:
        headers = {
            "Authorization": f"bearer {self._access.key}",
            "x-product-version": "20",
            "Accept": "application/json",
            "User-Agent": "oloproof",
        }
        base_url = self._access.base_url
        request = httpx.Request(method, base_url + _PREFIX + path, headers=headers, **content)
        client = self._uploads if step is replies.UPLOAD else self._calls
        # A task sent twice is counted twice against the quota.
        send = client.send_once if step is replies.CREATE else client.send
        try:
            return replies.Answer(step, await send(request))
        except MissingEvidenceError as error:
            cause = ": ".join(filter(None, (error.failure.summary, error.failure.detail)))
            message = f"{step.failed}. The {cause}\nCheck the connection to {base_url}"
            if error.failure.kind == "TimeoutError":
                message += " or raise --timeout"
            raise VideoEvalError(message, step.code, "network") from None
