"""Remember the secrets that this process knows, and mask them in text.

The list is process-wide, like the secrets themselves: whatever prints or stores
text can scrub it without having been handed anything.
"""

import json
import os
import re
import sqlite3
import traceback
from typing import Any
from urllib.parse import quote, quote_plus

import msgspec

from oloproof.media_formats import without_media
from oloproof.model.errors import ExitCode, OloproofError

MASK = "[redacted]"
MIN_GUESSED_LENGTH = 6
"""A shorter value under a secret-sounding name is more likely a flag such as `true`."""

_SECRET_NAME = re.compile(
    r"(?:(?:^|[-_.])(?:(?:api|access|auth)?keys?|tokens|pass|creds?|credentials?|auth|cookie"
    r"|authorization|sig|signature|bypass|pat|dsn|jwt|connection.?string)"
    r"|[-_.]pwd|token|secrets?|pass(?:word|wd|phrase)|webhook(?:.url)?)"
    r"(?:[-_.](?!(?:file|path|dir|url|sock|env|id|name)$)|\d*$)",
    re.IGNORECASE,
)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]{6,})@")
_PAIR_VALUE = re.compile(r"(?:^|;)[^=;]+=([^;]{8,})")
_CREDENTIAL_SHAPES = re.compile(
    r"(?<=://)[^/\s@]{1,500}(?=@)"
    r"|(?<=Bearer )(?!tokens?\b)[\w.~+/=-]{6,}"
    r"|(?P<name>[?&][\w.-]{0,40}(?:token|key|secret|password|sig|signature|auth)=)[^&\s'\"]+",
    re.IGNORECASE,
)

_spellings: list[str] = []
_encoded_spellings: list[bytes] = []


def sounds_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def register(secret: str) -> None:
    """Hide `secret` from now on, also where a URL or JSON has escaped it."""
    secret = secret.strip()
    if len(secret) < 3 or secret in _spellings:
        return
    # A cookie header or a connection string may be echoed a part at a time.
    for part in _PAIR_VALUE.findall(secret):
        register(part)
    escaped = json.dumps(secret)[1:-1]
    forms = {secret, escaped, escaped.replace("/", r"\/")}
    raw = os.fsencode(secret)
    forms |= {quote(raw), quote(raw, safe=""), quote_plus(raw)}
    # Longest first, so that a secret containing another leaves no remainder.
    _spellings[:] = sorted(forms.union(_spellings), key=len, reverse=True)
    _encoded_spellings[:] = [
        os.fsencode(json.dumps(form, ensure_ascii=False)[1:-1]) for form in _spellings
    ]


def register_environment() -> None:
    """User code reads its tokens from the environment, and may let them slip."""
    for name, value in os.environ.items():
        is_count = value.isdecimal() and name.lower().endswith("tokens")
        if sounds_secret(name) and len(value) >= MIN_GUESSED_LENGTH and not is_count:
            register(value)
        for password in _URL_PASSWORD.findall(value):
            register(password)


def holds_secret(value: Any) -> bool:
    if not _spellings:
        return False
    encoded = msgspec.json.encode(value)
    return any(form in encoded for form in _encoded_spellings)


def scrub(value: Any) -> Any:
    """A copy of a JSON value with every known secret masked."""
    if isinstance(value, str):
        for form in _spellings:
            value = value.replace(form, MASK)
        return value
    if isinstance(value, dict):
        return {scrub(key): scrub(child) for key, child in value.items()}
    if isinstance(value, list):
        return [scrub(child) for child in value]
    return MASK if isinstance(value, int) and str(value) in _spellings else value


def scrub_message(text: str) -> str:
    """Error text also loses whatever is shaped like a credential, known or not."""
    return _CREDENTIAL_SHAPES.sub(lambda match: (match["name"] or "") + MASK, scrub(text))


def excerpt(text: str, limit: int = 300) -> str:
    """The start of `text` on one line. Scrubbed first: a cut secret could not be found."""
    line = " ".join(scrub_message(without_media(scrub(text)[: limit * 20])).split())
    line = line.encode(errors="backslashreplace").decode()
    return line if len(line) <= limit else line[: limit - 1] + "…"


def describe_error(error: BaseException) -> tuple[str, int]:
    if isinstance(error, OloproofError):
        return scrub_message(str(error)), int(error.exit_code)
    if isinstance(error, KeyboardInterrupt):
        message = "Interrupted before anything was decided."
    elif isinstance(error, sqlite3.Error):
        message = (
            f"The store cannot be used ({error}). Free some disk space, move the .oloproof "
            "folder aside, or set OLOPROOF_STORE to another folder."
        )
    else:
        # The exception's own text is left out: it could quote a case.
        frames = "".join(traceback.format_tb(error.__traceback__)[-8:])
        reason = f" ({error.strerror})" if isinstance(error, OSError) and error.strerror else ""
        message = f"Oloproof hit an unexpected {type(error).__name__}{reason}.\n{frames}"
    return scrub_message(message), int(ExitCode.ERROR)
