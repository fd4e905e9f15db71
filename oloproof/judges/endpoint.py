"""A model provider's address and key, and which of its refusals end a run."""

import os
import re
from typing import Annotated, Any, NamedTuple

import httpx
from pydantic import AfterValidator, Field

from oloproof import secrets
from oloproof.engine.grading import ModelCalls
from oloproof.evaluators.base import GradingContext
from oloproof.files import MB
from oloproof.http_client import Client, ConnectionFailedError, Reply, worth_retrying
from oloproof.model.case import Failure
from oloproof.model.errors import ConfigError, MissingEvidenceError, OloproofError
from oloproof.model.values import lookup, parse_json
from oloproof.settings import VARIABLE, Name, Seconds, Settings, required_variable

_FAILURES_TO_GIVE_UP = 12
_QUOTA_SPENT = re.compile(
    r"insufficient_quota|billing_(not_active|error)|credit.balance|(spend|usage)_limit"
    r"|specified (workspace )?API usage limits"
)
_BAD_KEY = re.compile(
    rb"API_KEY_INVALID|API key (not valid|expired)|(pass a valid|incorrect|invalid) API key"
    rb"|Missing (or invalid )?Authorization header",
    re.IGNORECASE,
)


class Defaults(NamedTuple):
    """Where a provider and its key are when the suite does not say, as in its own SDK."""

    url: str
    url_variable: str
    key_variable: str


OPENAI_DEFAULTS = Defaults("https://api.openai.com/v1", "OPENAI_BASE_URL", "OPENAI_API_KEY")


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) or re.search(r"[A-Za-z0-9]{24}", name):
        raise ValueError("give the name of an environment variable, never the key itself.")
    return name


class ModelSettings(Settings):
    """The keys that a judge, a transcriber and an embedder share."""

    model: Name = Field(description="The model's name at its provider.")
    base_url: str | None = Field(None, min_length=1, description="Where the provider is.")
    api_key_env: Annotated[str, AfterValidator(_variable_name)] | None = Field(
        None, description="The variable that holds the key."
    )
    timeout_s: Seconds = Field(120, description="The time allowed for each request.")
    retries: int = Field(2, ge=0, le=10, description="Further tries after an error.")

    @property
    def defaults(self) -> Defaults | None:
        """OpenAI's key goes to another server only when the suite names it."""
        return None if self.base_url else OPENAI_DEFAULTS

    @property
    def key_variable(self) -> str | None:
        return self.api_key_env or (self.defaults.key_variable if self.defaults else None)


def _resolve_url(settings: ModelSettings, peer: str, path: str) -> httpx.URL:
    """The route's address. A base that already ends in the route, or in `/v1`, is understood."""

    def value_of(match: re.Match[str]) -> str:
        return required_variable(match[1], f"The `base_url` of the {peer} needs it")

    text = settings.base_url or ""
    if not text and (defaults := settings.defaults):
        text = os.environ.get(defaults.url_variable) or defaults.url
    try:
        url = httpx.URL(VARIABLE.sub(value_of, text).strip())
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or url.userinfo:
        raise ConfigError(
            f"The `base_url` of the {peer} must look like http://localhost:11434/v1, with no "
            "password in it. Name a key with `api_key_env`."
        )
    for name, value in url.params.multi_items():
        if secrets.sounds_secret(name):
            secrets.register(value)
    start = url.path.rstrip("/").removesuffix(path)
    if path.startswith("/v1/"):
        start = start.removesuffix("/v1")
    return url.copy_with(path=start + path)


def _read_key(variable: str, peer: str) -> str:
    key = required_variable(variable, f"The {peer} needs its API key there")
    secrets.register(key)
    if not (key.isascii() and key.isprintable()):
        raise ConfigError(f"{variable} holds characters that no API key has. Copy the key again.")
    return key


class Endpoint:
    """One route of a provider. `peer` names it in messages. It is closed with the run."""

    def __init__(self, peer: str, path: str, settings: ModelSettings, tools: GradingContext):
        self.peer, self.notice, self.calls = peer, tools.observer.notice, ModelCalls.of(tools)
        self._url = _resolve_url(settings, peer, path)
        self._key_variable = settings.key_variable
        self.key = _read_key(self._key_variable, peer) if self._key_variable else None
        self._client = Client(
            peer,
            timeout_s=settings.timeout_s,
            retries=settings.retries,
            max_bytes=8 * MB,
            retryable=_retryable,
            notice=self.notice,
        )
        tools.cleanup.push_async_exit(self._client)
        self._answered = False
        self._failures_in_a_row = 0
        self._outage: Failure | None = None

    @property
    def openai_headers(self) -> dict[str, str]:
        """The key as OpenAI takes it or, at its versioned URLs, as Azure does."""
        if not self.key:
            return {}
        azure = "api-version" in self._url.params or "/openai/deployments/" in self._url.path
        is_entra_token = self.key.startswith("eyJ")
        if azure and not is_entra_token:
            return {"api-key": self.key}
        return {"authorization": f"Bearer {self.key}"}

    async def post(self, headers: dict[str, str], **body: Any) -> Reply:
        """Send a request. A refusal that would meet every case too stops the run."""
        if self._outage:
            raise MissingEvidenceError(self._outage.kind, self._outage.summary, self._outage.detail)
        try:
            request = httpx.Request("POST", self._url, headers=headers, **body)
            reply = await self._client.send(request)
            self._stop_if_hopeless(reply)
            if _retryable(reply):
                raise self._refusal(reply)
        except MissingEvidenceError as error:
            if isinstance(error, ConnectionFailedError):
                self._stop_if_inside_container()
            self._count_failure(error.failure)
            raise
        self._failures_in_a_row = 0
        self._answered |= reply.status == 200
        return reply

    def document(self, reply: Reply) -> dict[str, Any]:
        """The JSON object in a successful reply."""
        if reply.status != 200:
            raise self._refusal(reply)
        if not isinstance(document := parse_json(reply.body), dict):
            summary = f"{self.peer} reply is not a JSON object"
            raise MissingEvidenceError("ReplyError", summary, reply.describe())
        return document

    def _refusal(self, reply: Reply) -> MissingEvidenceError:
        summary = f"{self.peer} answered HTTP {reply.status}"
        if 300 <= reply.status < 400:
            summary += ", a redirect; correct `base_url`"
        elif b"maximum context length" in reply.body:
            summary += ": the case is longer than the model's context"
        return MissingEvidenceError("ProviderError", summary, reply.describe())

    def _stop_if_hopeless(self, reply: Reply) -> None:
        if reply.status == 200:
            return
        # The body stays out of these messages, since it may quote the key or the case.
        said = f"The {self.peer} at {self._place} answered HTTP {reply.status}"
        if _is_quota_spent(reply):
            raise OloproofError(
                f"{said}: its quota or credit is spent. Top it up and run again; the "
                "judgments made so far are kept."
            )
        # Gemini refuses a key with a 400. Once a server has answered, only a 401 is sure to be
        # about the key: any other refusal may be about one case.
        denied = reply.status == 403 or (reply.status == 400 and _BAD_KEY.search(reply.body))
        if reply.status == 401 or (denied and not self._answered):
            key = f"Check the key in {self._key_variable}, and its access to the model."
            raise ConfigError(f"{said}. {key if self.key else 'Name a key with `api_key_env`.'}")
        if reply.status == 404 and not self._answered:
            raise ConfigError(f"{said}. Check `model` and `base_url`, which often ends in /v1.")

    def _stop_if_inside_container(self) -> None:
        loopback = self._url.host in ("localhost", "127.0.0.1", "::1")
        if loopback and not self._answered and os.environ.get("OLOPROOF_IN_CONTAINER"):
            raise ConfigError(
                f"Nothing answers at {self._place}: inside a container, that address is the "
                f"container itself. Have the {self.peer} listen on 0.0.0.0, write `base_url: "
                "${JUDGE_URL}`, and set that variable to the host's address (often 172.17.0.1)."
            )

    def _count_failure(self, failure: Failure) -> None:
        self._failures_in_a_row += 1
        if self._failures_in_a_row >= _FAILURES_TO_GIVE_UP and not self._outage:
            self._outage = failure
            self.notice(
                f"Gave up on the {self.peer} at {self._place} after {_FAILURES_TO_GIVE_UP} "
                f"failures in a row ({failure.cause}). The remaining cases are missing."
            )

    @property
    def _place(self) -> str:
        return secrets.excerpt(str(self._url.copy_with(query=None)), 200)


def token_count(document: dict[str, Any], name: str) -> int:
    """A figure under a reply's `usage`, or 0 if the server gives none."""
    count = lookup(document, f"usage.{name}")
    return count if isinstance(count, int) and count > 0 else 0


def _is_quota_spent(reply: Reply) -> bool:
    if reply.status not in (400, 403, 429):
        return reply.status == 402
    fields = ["type", "code", "details.error_code"]
    if reply.status == 400:
        fields.append("message")  # Only the message tells Anthropic's empty balance apart.
    document = parse_json(reply.body)
    return any(_QUOTA_SPENT.search(str(lookup(document, f"error.{f}"))[:120]) for f in fields)


def _retryable(reply: Reply) -> bool:
    # llama.cpp answers 500 to every image when it was started without a projector.
    if reply.status == 200 or _is_quota_spent(reply) or b"mmproj" in reply.body:
        return False
    advice = reply.headers.get("x-should-retry")
    return advice == "true" if advice else worth_retrying(reply) or reply.status == 409
