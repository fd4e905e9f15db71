"""Turn `system.http` and a case into a request."""

import base64
import os
import re
from typing import Any, NamedTuple
from urllib.parse import quote, urljoin, urlsplit, urlunsplit

import httpx
import msgspec

from oloproof import secrets
from oloproof.model.errors import ConfigError
from oloproof.model.values import as_text, digest, values_in
from oloproof.settings import VARIABLE, required_variable
from oloproof.systems.settings import HttpSettings, SystemSettings
from oloproof.systems.template import Values, expand, fill, fill_text, has_placeholders, map_text

_ANY_REPLY = "application/json, */*"
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_PUBLIC_NAME = re.compile(
    r"(?i)(^|[-_])(sha|commit|rev(ision)?|version|ref|tag|branch|model|deployment|env(ironment)?"
    r"|stage|region|locale|lang(uage)?|prompt)([-_](name|id|hash|short))?$"
)
_COMMIT = re.compile(r"[0-9a-f]{7,12}|[0-9a-f]{40}")
_RANDOM_RUN = re.compile(r"(?=[A-Za-z]{0,15}\d)(?=\d{0,15}[A-Za-z])[A-Za-z\d]{16}")


class Upload(NamedTuple):
    """A file as httpx takes it for a form."""

    name: str
    data: bytes
    mime_type: str


class RequestBuilder:
    """Expands the variables of `system.http` once, and fills its placeholders for each request."""

    def __init__(self, settings: HttpSettings) -> None:
        self._settings = settings
        self._url_template = expand_variables(settings.url, "url")
        url = parse_url(self._url_template)
        if has_placeholders(urlsplit(self._url_template).netloc):
            raise ConfigError("system.http.url: a case may fill the path, but not the host.")
        self._query = {k: expand_variables(v, f"query.{k}", k) for k, v in settings.query.items()}
        self._headers = self._build_headers(url)
        self._body = map_text(settings.body, lambda text, key: expand_variables(text, "body", key))
        self.url = url.copy_with(userinfo=b"")
        self._after_url = self._resolve_after(settings.after.url) if settings.after else ""
        self._fills_url = has_placeholders([self._url_template, self._query])
        self._fills_headers = has_placeholders(self._headers)
        self._fixed_url = _with_query(self.url, self._query)
        self._fixed_headers = httpx.Headers(self._headers, encoding="utf-8")

    def _build_headers(self, url: httpx.URL) -> dict[str, str]:
        headers = {
            "accept": "text/event-stream" if self._settings.stream else _ANY_REPLY,
        }
        if self._settings.method != "GET":
            headers["content-type"] = "application/json"
        if url.userinfo:
            credentials = base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
            secrets.register(credentials)
            headers["authorization"] = f"Basic {credentials}"
        for name, template in self._settings.headers.items():
            value = headers[name.lower()] = expand_variables(
                template, f"headers.{name}", name
            ).strip()
            if not _HEADER_NAME.fullmatch(name) or not value.isprintable():
                raise ConfigError(
                    f"system.http.headers.{name}: not a valid header. Remove spaces from its "
                    "name and line breaks from its value."
                )
        return headers

    def _resolve_after(self, written: str) -> str:
        template = expand_variables(written, "after.url")
        if "://" not in template.partition("?")[0]:
            template = urljoin(self._url_template, template)
        parse_url(template)
        if has_placeholders(urlsplit(template).netloc):
            raise ConfigError("system.http.after.url: a case may fill the path, but not the host.")
        return template

    @property
    def identity(self) -> str:
        """A digest of what is sent. It leaves out credentials, so a new token can resume a run."""

        def public(written: dict[str, str], expanded: dict[str, str]) -> list[tuple[str, str]]:
            return [
                (k, v if secrets.sounds_secret(k) else expanded.get(k, expanded.get(k.lower(), "")))
                for k, v in written.items()
            ]

        settings = self._settings
        query, headers = (
            public(settings.query, self._query),
            public(settings.headers, self._headers),
        )
        sent = [settings.method, self._body, query, headers]
        if settings.turns or settings.after:
            sent += [settings.turns, self._after_url, settings.after and settings.after.method]
        return digest(str(self.url), sent)

    def build(self, values: Values, with_files: Values | None) -> httpx.Request:
        """`with_files` are the values with each file's content, which only the body may hold."""
        settings, headers, url = self._settings, self._fixed_headers, self._url_for(values)
        if self._fills_headers:
            headers = self._filled_headers(values)
        if settings.method == "GET":
            return httpx.Request("GET", url, headers=headers)
        values = with_files or values
        body = values["input"] if self._body is None else fill(self._body, values)
        if with_files and settings.media and settings.media.send_as in ("multipart", "body"):
            headers = headers.copy()
            headers["content-type"], content = _encode_uploads(body, settings.media.send_as)
        else:
            content = self._encode(body)
        # Given a stream, httpx leaves the host and length to libcurl, which is faster.
        return httpx.Request(
            settings.method, url, headers=headers, stream=httpx.ByteStream(content)
        )

    def after(self, values: Values) -> httpx.Request:
        """The request for the end state. Only the system's origin gets its headers and query."""
        assert self._settings.after
        method = self._settings.after.method
        url = httpx.URL(fill_text(self._after_url, values, _path_segment)).copy_with(userinfo=b"")
        if (url.scheme, url.netloc) != (self.url.scheme, self.url.netloc):
            return httpx.Request(method, url, headers={"accept": _ANY_REPLY})
        headers = self._filled_headers(values)
        headers["accept"] = _ANY_REPLY
        headers.pop("content-type", None)
        own_query = self._url_for(values).params if self._fills_url else self._fixed_url.params
        query = {k: v for k, v in own_query.items() if k not in url.params}
        return httpx.Request(method, _with_query(url, query), headers=headers)

    def probe(self) -> httpx.Request:
        """A request that shows whether the service is up, without running a case."""
        path = self._settings.ready_path
        url = self.url.join(path) if path else self.url
        if url.netloc != self.url.netloc:
            raise ConfigError("system.http.ready_path must be a path, such as /healthz.")
        request = self.to_own_origin("GET" if path else "HEAD", url)
        # Close the connection, in case the service wrongly follows its HEAD reply with a body.
        request.headers["connection"] = "close"
        return request

    def to_own_origin(self, method: str, url: httpx.URL) -> httpx.Request:
        """A request with the system's credentials, and nothing of any case."""
        fixed = {k: v for k, v in self._query.items() if not has_placeholders(v)}
        headers = {k: v for k, v in self._headers.items() if not has_placeholders(v)}
        headers |= {"accept": "*/*"}
        query = {k: v for k, v in {**self.url.params, **fixed}.items() if k not in url.params}
        url = _with_query(url, query)
        return httpx.Request(method, url, headers=httpx.Headers(headers, encoding="utf-8"))

    def _filled_headers(self, values: Values) -> httpx.Headers:
        filled = {k: fill_text(v, values, _one_line) for k, v in self._headers.items()}
        return httpx.Headers(filled, encoding="utf-8")

    def _encode(self, body: Any) -> bytes:
        content_type = self._headers["content-type"]
        if content_type.startswith("text/"):
            return as_text(body).encode()
        if content_type.startswith("application/x-www-form-urlencoded"):
            return str(httpx.QueryParams(_as_parameters(body))).encode()
        return msgspec.json.encode(body)

    def _url_for(self, values: Values) -> httpx.URL:
        if self._fills_url:
            url = httpx.URL(fill_text(self._url_template, values, _path_segment))
            query = {k: fill_text(v, values) for k, v in self._query.items()}
            return _with_query(url.copy_with(userinfo=b""), query)
        if self._settings.method == "GET":
            return _with_query(self._fixed_url, _as_parameters(values["input"]))
        return self._fixed_url


def aim(system: SystemSettings, url: str) -> SystemSettings:
    """The system's settings with its requests going to another deployment."""
    if (http := system.http) is None:
        return system.model_copy(
            update={"url": _redirect(system.url, url) if system.url else url.strip()}
        )
    after = http.after
    if after and _origin(after.url) == _origin(http.url):
        after = after.model_copy(update={"url": _redirect(after.url, _origin(url))})
    http = http.model_copy(update={"url": _redirect(http.url, url), "after": after})
    return system.model_copy(update={"http": http})


def address_of(system: SystemSettings) -> httpx.URL | None:
    """Where the system's requests go, or None for a function that is given no URL."""
    written = system.http.url if system.http else system.url
    return parse_url(expand_variables(written, "url")).copy_with(userinfo=b"") if written else None


def _origin(url: str) -> str:
    """The scheme and host, or the variable that stands for them if it is not set."""
    expanded = expand(url.strip(), lambda name, _: os.environ.get(name, f"http://{name}"))
    return urlunsplit((*urlsplit(expanded)[:2], "", "", ""))


def _redirect(suite_url: str, override: str) -> str:
    """The URL to call in place of the suite's. A bare origin keeps the suite's path and query."""
    target = urlsplit(override.strip())
    if target.path not in ("", "/"):
        return override.strip()
    if variable := VARIABLE.match(suite_url):
        # The variable stands for the origin being replaced, so it need not be set.
        suite_url = os.environ.get(variable[1], "http://origin") + suite_url[variable.end() :]
    suite = urlsplit(suite_url)
    query = "&".join(filter(None, [suite.query, target.query]))
    return urlunsplit((target.scheme, target.netloc, suite.path, query, ""))


def parse_url(text: str) -> httpx.URL:
    """Check a system's URL, and register the credentials in it as secrets."""
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        url = httpx.URL()
    secrets.register(url.password or url.username)
    for name, value in url.params.multi_items():
        if _is_credential(name, value) and not has_placeholders(value):
            secrets.register(value)
    if url.scheme not in ("http", "https") or not url.host or (url.port or 0) > 65535:
        raise ConfigError(
            f"The system's URL `{secrets.excerpt(text)}` is not valid. Write it in full, "
            "starting with http:// or https://."
        )
    return url


def shown_url(url: httpx.URL) -> str:
    """The URL without its query or secrets. A short digest tells apart URLs that differ there."""
    shown = str(secrets.scrub(str(url.copy_with(userinfo=b"", query=None, fragment=None))))
    query = [pair for pair in url.params.multi_items() if not _is_credential(*pair)]
    return f"{shown} ({digest(url.path, query)[:6]})" if query or secrets.MASK in shown else shown


def _is_credential(parameter: str, value: str) -> bool:
    # Azure Functions take their key as `code`.
    return secrets.sounds_secret(parameter) or (parameter == "code" and len(value) >= 16)


def expand_variables(text: str, where: str, key: str = "") -> str:
    """Fill in the variables of the setting at `where`, and register the secrets among them."""

    def value_of(name: str, position: int) -> str:
        value = required_variable(name, f"system.http.{where} uses ${{{name}}}")
        is_origin = where.endswith("url") and "/" not in text[:position].partition("://")[2]
        if _is_named_secret(name, value) or _is_named_secret(key, value):
            secrets.register(value)
        elif not (is_origin or _PUBLIC_NAME.search(name) or _PUBLIC_NAME.search(key)):
            _register_if_opaque(value, where)
        return value.replace("{{", "{{'{{'}}") if where == "body" else value

    if where == "body":
        return expand(text, value_of)
    if bare := re.search(r"(?:^| )\$([A-Z][A-Z0-9_]+)$", text):
        raise ConfigError(f"system.http.{where}: write the variable in braces, as ${{{bare[1]}}}.")
    expanded = expand(text, value_of)
    if _is_named_secret(key, expanded) and not has_placeholders(expanded):
        secrets.register(expanded if key.lower() == "cookie" else expanded.rpartition(" ")[2])
    return expanded


def _is_named_secret(name: str, value: str) -> bool:
    return secrets.sounds_secret(name) and not secrets.is_token_count(name, value)


def _register_if_opaque(value: str, where: str) -> None:
    """Take a variable for a secret by its looks. A body may hold prose, so it asks for more."""
    if where == "body":
        opaque = " " not in value and _RANDOM_RUN.search(value) is not None
    else:
        opaque = len(value) >= secrets.MIN_PART_LENGTH and not secrets.is_plain_word(value)
    if opaque and not (where.endswith(("url", "body")) and _COMMIT.fullmatch(value)):
        secrets.register(value)


def _encode_uploads(body: Any, send_as: str) -> tuple[str, bytes]:
    """The content type and the content of a body that holds files."""
    fields = body if isinstance(body, dict) else {"file": body}
    parts = [
        (name, each)
        for name, value in fields.items()
        for each in (value if isinstance(value, list) else [value])
    ]
    uploads = [value for _, value in parts if isinstance(value, Upload)]
    if send_as == "body" and len(uploads) == 1:
        return uploads[0].mime_type, uploads[0].data
    if send_as == "body" or sum(isinstance(v, Upload) for v in values_in(body)) > len(uploads):
        raise ConfigError(
            f"system.http.media.send_as: `{send_as}` needs "
            f"{'exactly one file' if send_as == 'body' else 'each file'} at the top of the body. "
            "Put it there with `body: {file: '{{input.PATH}}'}`."
        )
    files: Any = [(k, v if isinstance(v, Upload) else (None, as_text(v))) for k, v in parts]
    form = httpx.Request("POST", "", files=files)
    return form.headers.get("content-type", "multipart/form-data"), form.read()


def _with_query(url: httpx.URL, query: dict[str, str]) -> httpx.URL:
    return url.copy_merge_params(query) if query else url


def _as_parameters(value: Any) -> dict[str, str]:
    fields = value if isinstance(value, dict) else {"input": value}
    return {name: as_text(field) for name, field in fields.items()}


def _path_segment(text: str) -> str:
    """Escape a value for a URL's path, where even a bare `..` would climb out of it."""
    return quote(text, safe="") if text.strip(".") else text.replace(".", "%2E")


def _one_line(text: str) -> str:
    return "".join(char if char.isprintable() else " " for char in text)
