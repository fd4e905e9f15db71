"""Turn `system.http` and a case into a request."""

import base64
import os
import re
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit, urlunsplit

import httpx
import msgspec

from oloproof import secrets
from oloproof.model.case import Case
from oloproof.model.errors import ConfigError
from oloproof.model.values import as_text, digest
from oloproof.settings import VARIABLE, required_variable
from oloproof.systems.settings import HttpSettings
from oloproof.systems.template import fill, fill_text, placeholders


class Upload(NamedTuple):
    """A file as httpx takes it for a form."""

    name: str
    data: bytes
    mime_type: str


def encode_uploads(body: Any, send_as: str) -> tuple[str, bytes]:
    """The content type and the content."""
    fields = body if isinstance(body, dict) else {"file": body}
    parts = [
        (name, each)
        for name, value in fields.items()
        for each in (value if isinstance(value, list) else [value])
    ]
    uploads = [value for _, value in parts if isinstance(value, Upload)]
    if send_as == "body" and len(uploads) == 1:
        return uploads[0].mime_type, uploads[0].data
    if send_as == "body" or any(_nests_upload(value) for _, value in parts):
        raise ConfigError(
            f"system.http.media.send_as: `{send_as}` needs "
            f"{'exactly one file' if send_as == 'body' else 'each file'} at the top of the body. "
            "Put it there with `body: {file: '{{input.PATH}}'}`."
        )
    files: Any = [(k, v if isinstance(v, Upload) else (None, as_text(v))) for k, v in parts]
    form = httpx.Request("POST", "", files=files)
    return form.headers.get("content-type", "multipart/form-data"), form.read()


def _nests_upload(value: Any) -> bool:
    children = value.values() if isinstance(value, dict) else value if type(value) is list else ()
    return any(isinstance(child, Upload) or _nests_upload(child) for child in children)


_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_MIN_OPAQUE_LENGTH = 8
"""From this length any substituted value is taken for a secret, whatever its name."""


def redirect_url(suite_url: str, override: str) -> str:
    """A bare origin keeps the suite's path and query."""
    target = urlsplit(override.strip())
    if target.path not in ("", "/"):
        return override.strip()
    if suite_url.startswith("${"):
        # The variable stands for the origin being replaced, so it need not be set.
        variable = VARIABLE.match(suite_url)
        assert variable
        suite_url = os.environ.get(variable[1], "http://origin") + suite_url[variable.end() :]
    suite = urlsplit(suite_url)
    query = "&".join(filter(None, [suite.query, target.query]))
    return urlunsplit((target.scheme, target.netloc, suite.path, query, ""))


def _expand(text: str, where: str, key: str = "") -> str:
    def value_of(match: re.Match[str]) -> str:
        value = required_variable(match[1], f"system.http.{where} uses {match[0]}")
        is_origin = where == "url" and (
            match.start() == 0 or "/" not in text[: match.start()].partition("://")[2]
        )
        named = secrets.sounds_secret(match[1]) or secrets.sounds_secret(key)
        if named or (len(value) >= _MIN_OPAQUE_LENGTH and not is_origin):
            secrets.register(value)
        return value

    if bare := re.search(r"(?:^| )\$([A-Z][A-Z0-9_]+)$", text):
        raise ConfigError(f"system.http.{where}: write the variable in braces, as ${{{bare[1]}}}.")
    expanded = VARIABLE.sub(value_of, text)
    is_count = expanded.isdecimal() and key.lower().endswith("tokens")
    if secrets.sounds_secret(key) and not (is_count or any(placeholders(expanded))):
        secrets.register(expanded if key.lower() == "cookie" else expanded.rpartition(" ")[2])
    return expanded


def _parse_url(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        url = httpx.URL()
    secrets.register(url.password or url.username)
    for name, value in url.params.multi_items():
        is_key = secrets.sounds_secret(name) or (name == "code" and len(value) >= 16)
        if is_key and not any(placeholders(value)):
            secrets.register(value)
    if url.scheme not in ("http", "https") or not url.host or (url.port or 0) > 65535:
        raise ConfigError(
            f"The system's URL `{secrets.excerpt(text)}` is not valid. Write it in full, "
            "starting with http:// or https://."
        )
    return url


class RequestBuilder:
    def __init__(self, settings: HttpSettings) -> None:
        self._settings = settings
        self._url_template = _expand(settings.url, "url")
        url = _parse_url(self._url_template)
        if any(placeholders(urlsplit(self._url_template).netloc)):
            raise ConfigError("system.http.url: a case may fill the path, but not the host.")
        self._query = {k: _expand(v, f"query.{k}", k) for k, v in settings.query.items()}
        self._headers = self._build_headers(url)
        self.url = url.copy_with(userinfo=b"")
        self._fills_path = any(placeholders(self._url_template))
        self._fills_query = any(placeholders(self._query))
        self._fills_headers = any(placeholders(self._headers))
        self._fixed_url = self._with_query(self.url, self._query)
        self._fixed_headers = httpx.Headers(self._headers, encoding="utf-8")

    def _build_headers(self, url: httpx.URL) -> dict[str, str]:
        headers = {
            "accept": "text/event-stream" if self._settings.stream else "application/json, */*",
            "user-agent": "oloproof",
        }
        if self._settings.method != "GET":
            headers["content-type"] = "application/json"
        if url.userinfo:
            credentials = base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
            secrets.register(credentials)
            headers["authorization"] = f"Basic {credentials}"
        for name, template in self._settings.headers.items():
            value = headers[name.lower()] = _expand(template, f"headers.{name}", name).strip()
            if not _HEADER_NAME.fullmatch(name) or not value.isprintable():
                raise ConfigError(
                    f"system.http.headers.{name}: not a valid header. Remove spaces from its "
                    "name and line breaks from its value."
                )
        return headers

    @property
    def target(self) -> str:
        """The URL as it may be shown."""
        return str(secrets.scrub(str(self.url.copy_with(query=None, fragment=None))))

    @property
    def identity(self) -> str:
        """Credentials from the environment are left out, so that a new token can resume a run."""

        def public(written: dict[str, str], expanded: dict[str, str]) -> list[tuple[str, str]]:
            return [
                (k, v if secrets.sounds_secret(k) else expanded.get(k, expanded.get(k.lower(), "")))
                for k, v in written.items()
            ]

        settings = self._settings
        shape = (
            settings.method,
            settings.body,
            public(settings.query, self._query),
            public(settings.headers, self._headers),
        )
        return digest(str(self.url), shape)

    def build(self, case: Case, loaded: Case | None = None) -> httpx.Request:
        """`loaded` is the case with the contents of its files, which only the body may hold."""
        settings, whole = self._settings, loaded or case
        headers = self._fixed_headers
        if self._fills_headers:
            filled = {k: fill_text(v, case, _one_line) for k, v in self._headers.items()}
            headers = httpx.Headers(filled, encoding="utf-8")
        method, url = settings.method, self._url_for(case)
        if method == "GET":
            return httpx.Request(method, url, headers=headers)
        body = whole.input if settings.body is None else fill(settings.body, whole)
        if not (loaded and settings.media and settings.media.send_as in ("multipart", "body")):
            # Given a stream, httpx leaves the host and length to the transport, which is faster.
            stream = httpx.ByteStream(self._encode(body))
            request = httpx.Request(method, url, headers=headers, stream=stream)
            request.read()
            return request
        content_type, content = encode_uploads(body, settings.media.send_as)
        headers = headers.copy()
        headers["content-type"] = content_type
        return httpx.Request(method, url, headers=headers, content=content)

    def probe(self) -> httpx.Request:
        """A request that shows whether the service is up, without running a case."""
        path = self._settings.ready_path
        url = self.url.join(path) if path else self.url
        if url.netloc != self.url.netloc:
            raise ConfigError("system.http.ready_path must be a path, such as /healthz.")
        return self.to_own_origin("GET" if path else "HEAD", url)

    def to_own_origin(self, method: str, url: httpx.URL) -> httpx.Request:
        """A request with the system's credentials, and nothing of any case."""
        fixed = {k: v for k, v in self._query.items() if not any(placeholders(v))}
        headers = {k: v for k, v in self._headers.items() if not any(placeholders(v))}
        headers |= {"accept": "*/*"}
        query = {k: v for k, v in {**self.url.params, **fixed}.items() if k not in url.params}
        url = self._with_query(url, query)
        return httpx.Request(method, url, headers=httpx.Headers(headers, encoding="utf-8"))

    def _encode(self, body: Any) -> bytes:
        content_type = self._headers["content-type"]
        if content_type.startswith("text/"):
            return as_text(body).encode()
        if content_type.startswith("application/x-www-form-urlencoded"):
            return str(httpx.QueryParams(_as_parameters(body))).encode()
        return msgspec.json.encode(body)

    def _url_for(self, case: Case) -> httpx.URL:
        if not (self._fills_path or self._fills_query):
            if self._settings.method == "GET":
                return self._with_query(self._fixed_url, _as_parameters(case.input))
            return self._fixed_url
        url = httpx.URL(fill_text(self._url_template, case, _path_segment)).copy_with(userinfo=b"")
        return self._with_query(url, {k: fill_text(v, case) for k, v in self._query.items()})

    @staticmethod
    def _with_query(url: httpx.URL, query: dict[str, str]) -> httpx.URL:
        return url.copy_merge_params(query) if query else url


def _as_parameters(value: Any) -> dict[str, str]:
    fields = value if isinstance(value, dict) else {"input": value}
    return {name: as_text(field) for name, field in fields.items()}


def _path_segment(text: str) -> str:
    # A bare `..` would climb out of the path.
    return quote(text, safe="") if text.strip(".") else text.replace(".", "%2E")


def _one_line(text: str) -> str:
    return "".join(char if char.isprintable() else " " for char in text)
