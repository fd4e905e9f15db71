"""Send requests to Volcengine's video evaluation API, and turn its refusals into errors."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import httpx

from oloproof import secrets
from oloproof.http_client import Client, Reply
from oloproof.model.errors import ConfigError, MissingEvidenceError, OloproofError
from oloproof.model.values import MAX_NESTING, as_text, lookup, parse_json
from oloproof.secrets import excerpt, scrub_message

KEY_VARIABLE = "BYTED_AIRESEARCH_VIDEOEVAL_API_KEY"
URL_VARIABLE = "BYTED_AIRESEARCH_VIDEOEVAL_BASE_URL"
_HOST = "https://console.volcengine.com"
_KEY_PAGE = f"{_HOST}/datatester/ai-research/audience/list?tab=apikey"
_PREFIX = "/datatester/compass/api/v3/survey"
_QUOTA = (
    "免费版用户每24小时最多提交10个评估视频，如需购买请联系火山引擎销售人员\n"
    "(Free users may submit at most 10 videos for evaluation every 24 hours. "
    "To buy more, contact Volcengine's sales team.)"
)
# These two refusals are recognised by their words, since no code is known for either.
_ABOUT_QUOTA = re.compile(r"free usage limit|24 hours|24\s*小时", re.IGNORECASE)
_ABOUT_KEY = re.compile(r"api[ _-]?key|unauthori[sz]ed|unauthenticated|鉴权|未登录", re.IGNORECASE)

Reason = Literal["input", "quota", "key", "refused", "malformed", "network"]


class VideoEvalError(OloproofError):
    """`code` names the step that failed, and `reason` why."""

    def __init__(self, message: str, code: str, reason: Reason, **details: Any) -> None:
        super().__init__(scrub_message(message))
        self.code, self.reason, self.details = code, reason, details


class InputError(VideoEvalError, ConfigError):
    """All that is wrong with a call's arguments, found before anything was sent."""

    def __init__(self, problems: list[str]) -> None:
        problems = [scrub_message(problem) for problem in problems]
        message = "\n- ".join(["Nothing was sent to Volcengine.", *problems])
        super().__init__(message, "INVALID_INPUT", "input", problems=problems)


class Step(NamedTuple):
    code: str
    failed: str
    method: str = "GET"
    timeout_s: int = 60


UPLOAD = Step("UPLOAD_REQUEST_FAILED", "The upload failed", "POST", 600)
CREATE = Step("CREATE_TASK_FAILED", "Creating the task failed", "POST")
LIST = Step("LIST_TASKS_FAILED", "Listing the tasks failed")
DETAIL = Step("GET_TASK_DETAIL_FAILED", "Reading the task failed")


def has_id(value: Any) -> bool:
    found = lookup(value, "id")
    return type(found) in (int, str) and bool(found)


class ServiceReply:
    """A reply's JSON body. Making one raises if the service refused, even inside an HTTP 200."""

    def __init__(self, step: Step, reply: Reply) -> None:
        self._step, self._reply = step, reply
        body = parse_json(reply.body)
        self.body: dict[str, Any] = body if isinstance(body, dict) else {}
        code = "" if self.body.get("code") is None else as_text(self.body["code"]).strip()
        denied = self.body.get("error") or self.body.get("success") is False
        if reply.status // 100 != 2 or code.lower() not in ("", "0", "ok", "success") or denied:
            raise self._refusal(code)
        if not isinstance(body, dict):
            raise self.malformed(f"is not a JSON object within {MAX_NESTING} levels")

    def subject(self, noun: str) -> dict[str, Any]:
        """The task or attachment, from whichever envelope holds it."""
        for found in (*map(self.body.get, ("data", "result", "payload", noun, "item")), self.body):
            if isinstance(found, dict) and has_id(found):
                return found
        raise self.malformed(f"holds no {noun} id")

    def malformed(self, fault: str) -> VideoEvalError:
        message = f"{self._step.failed}. Volcengine's reply {fault}: {self._reply.describe()}"
        return self._error("malformed", message)

    def _refusal(self, code: str) -> VideoEvalError:
        status = self._reply.status
        words = as_text(next(filter(None, map(self.body.get, ("message", "msg", "error"))), ""))
        said = f"HTTP {status}{f', code {excerpt(code, 40)}' if code else ''}: {excerpt(words)}"
        said = f"Volcengine answered {said if words else self._reply.describe()}"
        if self._step is CREATE and status < 500 and status != 401 and _ABOUT_QUOTA.search(words):
            return self._error("quota", f"{_QUOTA}\n{said}")
        message = f"{self._step.failed}. {said}"
        if {str(status), code} & {"401", "403"} or _ABOUT_KEY.search(words):
            remedy = f"The API key seems to have been refused. Check it at {_KEY_PAGE}"
            return self._error("key", f"{message}\n{remedy}")
        if status // 100 == 3:
            message += f"\nRedirects are not followed. Check the API key and {URL_VARIABLE}."
        elif status == 429 or status >= 500:
            message += "\nThe service is busy or down."
        elif self._step is DETAIL:
            message += "\nCheck the id against `oloproof videoeval list`."
        return self._error("refused", message)

    def _error(self, reason: Reason, message: str) -> VideoEvalError:
        # Quote the parsed body where there is one, so that no JSON escape can hide the key.
        response = excerpt(as_text(self.body) if self.body else self._reply.text, 2000)
        facts = {"status_code": self._reply.status, "response": response}
        return VideoEvalError(message, self._step.code, reason, **facts)


class Volcengine:
    def __init__(
        self,
        api_key: str | None,
        timeout_s: int | None,
        notice: Callable[[str], None],
        problems: list[str],
    ) -> None:
        """Raise InputError for `problems`, together with any in the key or the address."""
        keys = [(api_key or "").strip(), os.environ.get(KEY_VARIABLE, "").strip()]
        for key in keys:
            secrets.register(key)
        self._key, self._timeout_s, self._notice = keys[0] or keys[1], timeout_s, notice
        self._url = os.environ.get(URL_VARIABLE, "").strip().rstrip("/") or _HOST
        if not self._key:
            problems.append(
                f"There is no API key. Set {KEY_VARIABLE} or pass --api-key. "
                f"Create or look up a key at {_KEY_PAGE}"
            )
        elif not re.fullmatch("[!-~]+", self._key):
            problems.append(
                "The API key holds a space, a line break or a character outside ASCII. "
                f"Copy the key alone from {_KEY_PAGE}"
            )
        if not _is_plain_address(self._url):
            problems.append(f"{URL_VARIABLE} is not a plain address. Write it like {_HOST}")
        if problems:
            raise InputError(problems)

    async def ask(self, step: Step, path: str, **content: Any) -> ServiceReply:
        headers = {
            "Authorization": f"bearer {self._key}",
            "x-product-version": "20",
            "Accept": "application/json",
        }
        request = httpx.Request(step.method, self._url + _PREFIX + path, headers=headers, **content)
        timeout_s = self._timeout_s or step.timeout_s
        try:
            async with Client("service", timeout_s=timeout_s, notice=self._notice) as client:
                # Never send a task twice: both would count against the quota.
                send = client.send_once if step is CREATE else client.send
                return ServiceReply(step, await send(request))
        except MissingEvidenceError as error:
            cause = ": ".join(filter(None, (error.failure.summary, error.failure.detail)))
            message = f"{step.failed}. The {cause}\nCheck the connection to {self._url}"
            if error.failure.kind == "TimeoutError":
                message += " or raise --timeout"
            raise VideoEvalError(message, step.code, "network") from None


def _is_plain_address(text: str) -> bool:
    with suppress(httpx.InvalidURL, UnicodeError):
        return bool(re.fullmatch("https?://[^@?#]+", text) and httpx.URL(text).host)
    return False
