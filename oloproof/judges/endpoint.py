"""A model provider's address and key, and which of its refusals end a run."""

import os
import re
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import httpx
from pydantic import AfterValidator

from oloproof import secrets
from oloproof.files import MB
from oloproof.http_client import Client, ConnectionFailedError, Reply, worth_retrying
from oloproof.model.case import Failure
from oloproof.model.errors import ConfigError, MissingEvidenceError, OloproofError
from oloproof.model.values import lookup, parse_json
from oloproof.settings import VARIABLE, required_variable

_STREAK_TO_GIVE_UP = 12
_SPENT = re.compile(
    r"insufficient_quota|billing_(not_active|error)|credit.balance|(spend|usage)_limit"
    r"|specified (workspace )?API usage limits"
)


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) or re.search(r"[A-Za-z0-9]{24}", name):
        raise ValueError("give the name of an environment variable, never the key itself.")
    return name


KeyVariable = Annotated[str, AfterValidator(_variable_name)]


class Home(NamedTuple):
    """Where a provider is when the suite does not say, by its own SDK's conventions."""

    url: str
    url_variable: str
    key_variable: str


def resolve_url(base_url: str | None, home: Home | None, peer: str) -> httpx.URL:
    def value_of(match: re.Match[str]) -> str:
        return required_variable(match[1], f"The `base_url` of the {peer} needs it")

    text = base_url or (os.environ.get(home.url_variable) or home.url if home else "")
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
    return url


def read_key(variable: str | None, peer: str) -> str | None:
    if variable is None:
        return None
    key = required_variable(variable, f"The {peer} needs its API key there")
    secrets.register(key)
    if not (key.isascii() and key.isprintable()):
        raise ConfigError(f"{variable} holds characters that no API key has. Copy the key again.")
    return key


class Endpoint:
    """One route of a provider. The caller closes `client`."""

    def __init__(
        self,
        peer: str,
        url: httpx.URL,
        key_variable: str | None,
        timeout_s: float,
        retries: int,
        notice: Callable[[str], None],
    ) -> None:
        self.peer, self._url, self._key_variable, self._notice = peer, url, key_variable, notice
        self.key = read_key(key_variable, peer)
        self.client = Client(
            peer,
            timeout_s=timeout_s,
            retries=retries,
            max_bytes=8 * MB,
            retryable=_retryable,
            notice=notice,
        )
        self._answered = False
        self._streak = 0
        self._outage: Failure | None = None

    async def post(self, headers: dict[str, str], **body: Any) -> Reply:
        """Any reply that leaves the run able to go on."""
        if self._outage:
            raise MissingEvidenceError(self._outage.kind, self._outage.summary, self._outage.detail)
        try:
            reply = await self.client.send(
                httpx.Request("POST", self._url, headers=headers, **body)
            )
            self._stop_if_hopeless(reply)
            if _retryable(reply):
                raise self._refusal(reply)
        except MissingEvidenceError as error:
            if isinstance(error, ConnectionFailedError):
                self._stop_if_inside_container()
            self._failed(error.failure)
            raise
        self._streak = 0
        self._answered |= reply.status == 200
        return reply

    def document(self, reply: Reply) -> dict[str, Any]:
        if reply.status != 200:
            raise self._refusal(reply)
        if not isinstance(document := parse_json(reply.body), dict):
            summary = f"{self.peer} reply is not a JSON object"
            raise MissingEvidenceError("ReplyError", summary, reply.describe())
        return document

    def _refusal(self, reply: Reply) -> MissingEvidenceError:
        redirect = ", a redirect; correct `base_url`" if 300 <= reply.status < 400 else ""
        summary = f"{self.peer} answered HTTP {reply.status}{redirect}"
        return MissingEvidenceError("ProviderError", summary, reply.describe())

    def _stop_if_hopeless(self, reply: Reply) -> None:
        # The body stays out of these messages: it may quote the key or the case.
        said = f"The {self.peer} at {self._place} answered HTTP {reply.status}"
        if _is_spent(reply):
            raise OloproofError(
                f"{said}: its quota or credit is spent. Top it up and run again; the "
                "judgments made so far are kept."
            )
        # Once it has answered, a 403 or 404 may be about one case.
        if reply.status == 401 or (reply.status == 403 and not self._answered):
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

    def _failed(self, failure: Failure) -> None:
        self._streak += 1
        if self._streak >= _STREAK_TO_GIVE_UP and not self._outage:
            self._outage = failure
            self._notice(
                f"Gave up on the {self.peer} at {self._place} after {self._streak} failures in "
                f"a row ({failure.cause}). The remaining cases are missing."
            )

    @property
    def _place(self) -> str:
        return secrets.excerpt(str(self._url.copy_with(query=None)), 200)


def route(base: httpx.URL, path: str) -> httpx.URL:
    """A base that already ends in the route, or in its first part, is understood."""
    start = base.path.rstrip("/").removesuffix(path)
    return base.copy_with(path=start.removesuffix("/v1" if path.startswith("/v1/") else "") + path)


def _is_spent(reply: Reply) -> bool:
    if reply.status not in (400, 403, 429):
        return reply.status == 402
    document = parse_json(reply.body)
    # Anthropic reports an empty balance as a 400 that only its message tells apart.
    fields = ["type", "code", "details.error_code", *["message"] * (reply.status == 400)]
    return any(_SPENT.search(str(lookup(document, f"error.{name}"))[:120]) for name in fields)


def _retryable(reply: Reply) -> bool:
    # llama.cpp answers 500 to an image when it was started without a projector.
    if reply.status == 200 or _is_spent(reply) or b"mmproj" in reply.body:
        return False
    advice = reply.headers.get("x-should-retry")
    return advice == "true" if advice else worth_retrying(reply) or reply.status == 409
