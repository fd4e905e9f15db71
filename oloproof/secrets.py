"""Remember the secrets that this process knows, and mask them in text.

The list is process-wide, like the secrets themselves, so whatever prints or stores text can
scrub it without having been handed anything.
"""

import base64
import json
import os
import re
import sqlite3
import traceback
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any
from urllib.parse import unquote

import msgspec

from oloproof.media_formats import without_media
from oloproof.model.errors import ExitCode, OloproofError
from oloproof.model.values import parse_json

MASK = "[redacted]"
MIN_GUESSED_LENGTH = 6
"""A shorter value under a secret-sounding name is more likely a flag such as `true`."""
MIN_PART_LENGTH = 8

_SECRET_NAME = re.compile(
    r"(?:(?:^|[-_.])(?:(?:api|access|auth|account|private)?keys?|tokens|pass|creds?|credentials?"
    r"|auth|cookie|authorization|sig|signature|bypass|pat|dsn|jwt|connection.?string)"
    r"|[-_.]pwd|token|secrets?|pass(?:word|wd|phrase)|webhook(?:.url)?)(?:[-_.]|\d*$)",
    re.IGNORECASE,
)
_SETTING_NAME = re.compile(
    r"(?<!webhook)[-_.](?:file|path|dir|ur[li]|sock|env|id|name|mode|type|method|provider|scheme"
    r"|prefix|region|limit|count|length|ttl|timeout|enabled|host|domain|user|username|version)$",
    re.IGNORECASE,
)
"""The ending of a name that is about a secret and does not hold one, such as `AUTH_MODE`."""
_PLAIN_WORD = re.compile(r"(?!.*(?i:[^aeiouy]{5}))(?:[A-Za-z][a-z]{0,11}|[A-Z]{1,12})")
"""Up to twelve letters that can be pronounced."""
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")
_PAIR = re.compile(r"(?<![\w.-])([\w.-]+)=([^\s;&,]+)")
_CREDENTIAL_SHAPES = re.compile(
    r"(?<=://)[^/\s@]{1,500}(?=@)"
    r"|(?<=Bearer )(?!tokens?\b)[\w.~+/=-]{6,}"
    r"|(?P<name>[?&][\w.-]{0,40}(?:token|key|secret|password|sig|signature|auth)=)[^&\s'\"]+",
    re.IGNORECASE,
)
_ENTITIES = {"&": "amp", "<": "lt", ">": "gt", '"': "quot", "'": "apos"}

_secrets: dict[str, str] = {}
"""Each secret, longest first, with its longest run of letters and digits. No common escaping
changes that run, so text without it needs no closer look."""
_words: set[str] = set()
"""Plain words that were sent as credentials. They are masked in excerpts, but not in content."""


def sounds_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _SETTING_NAME.search(name)


def is_token_count(name: str, value: str) -> bool:
    return value.isdecimal() and name.lower().endswith("tokens")


def is_plain_word(text: str) -> bool:
    return bool(_PLAIN_WORD.fullmatch(text))


def register(secret: str) -> None:
    """Hide `secret` from now on: escaped, in base64, and one line or one part at a time."""
    global _secrets
    secret = secret.strip()
    if len(secret) < 3 or secret in _secrets:
        return
    if is_plain_word(secret):
        if len(secret) >= MIN_GUESSED_LENGTH:
            _words.add(secret)
        return
    parts = [value for _, value in _PAIR.findall(secret)]
    if "\n" in secret and secret[0] not in "{[":
        parts += [line.strip() for line in secret.splitlines() if not line.startswith("-----")]
    parts.append(base64.b64encode(os.fsencode(secret)).decode().rstrip("="))
    parts = [part for part in parts if len(part) >= MIN_PART_LENGTH and not is_plain_word(part)]
    # Longest first, so that a secret which contains another leaves no remainder.
    known = sorted({*_secrets, secret, *parts}, key=lambda each: (-len(each), each))
    _secrets = {each: max(re.split("[^A-Za-z0-9]", each), key=len) for each in known}
    _register_named("", secret)


def register_environment() -> None:
    """Learn the secrets in the environment, where user code reads them and may let them slip."""
    for name, value in os.environ.items():
        _register_named(name, value)


def _register_named(name: str, value: Any) -> None:
    """Register a value if its name says that it is secret, and any such value inside it."""
    if isinstance(value, str):
        is_commit = os.environ.get("GITHUB_SHA", "").startswith(value)
        is_harmless = len(value) < MIN_GUESSED_LENGTH or is_plain_word(value)
        if sounds_secret(name) and not (is_token_count(name, value) or is_commit or is_harmless):
            register(value)
    for inner_name, inner in _named_parts(name, value):
        _register_named(inner_name, inner)


def _named_parts(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The members of JSON, the password of a URL, and the pairs of a connection string."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        value = parse_json(os.fsencode(value)) or value
    if isinstance(value, dict):
        yield from value.items()
    elif isinstance(value, list):
        yield from ((name, child) for child in value)
    elif isinstance(value, str):
        yield from (("password", unquote(found)) for found in _URL_PASSWORD.findall(value))
        pairs = (("_" + key, text) for key, text in _PAIR.findall(value))
        yield from (pair for pair in pairs if sounds_secret(pair[0]))


@cache
def _pattern(secret: str) -> re.Pattern[str]:
    return re.compile(re.sub("(?s)[^A-Za-z0-9]", lambda char: _escapings(char[0]), secret))


def _escapings(char: str) -> str:
    """A pattern for one character as JSON, Python, a URL or HTML may write it, even twice over."""
    utf8, utf16 = os.fsencode(char), char.encode("utf-16-be", "surrogatepass").hex()
    slashes = r"\\{1,8}"
    forms = [
        "".join(f"{slashes}u{utf16[at : at + 4]}" for at in range(0, len(utf16), 4)),
        "".join(f"{slashes}x{byte:02x}" for byte in utf8),
        "".join(f"%(?:25)?{byte:02x}" for byte in utf8),
        f"&#0*{ord(char)};|&#x0*{ord(char):x};",
    ]
    if char in _ENTITIES:
        forms.append(f"&{_ENTITIES[char]};")
    if char.isspace():
        forms.append(r"\+" if char == " " else slashes + json.dumps(char)[2:-1])
    return f"(?:(?i:{'|'.join(forms)})|\\\\{{0,8}}{re.escape(char)})"


def holds_secret(value: Any) -> bool:
    if not _secrets:
        return False
    text = msgspec.json.encode(value).decode()
    return any(anchor in text and _pattern(s).search(text) for s, anchor in _secrets.items())


def scrub(value: Any) -> Any:
    """A copy of a JSON value with every known secret masked, to be stored or shown."""
    return _masked(value, lambda _: MASK)


def pseudonymise(value: Any) -> Any:
    """Like `scrub`, but for a judge: equal secrets get equal masks, and unequal ones do not."""
    return _masked(value, lambda secret: f"[redacted secret {list(_secrets).index(secret) + 1}]")


def _masked(value: Any, mask_for: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        for secret, anchor in _secrets.items():
            if anchor in value:
                value = _pattern(secret).sub(mask_for(secret), value)
        return value
    if isinstance(value, dict):
        return {_masked(key, mask_for): _masked(child, mask_for) for key, child in value.items()}
    if isinstance(value, list):
        return [_masked(child, mask_for) for child in value]
    return mask_for(str(value)) if isinstance(value, int) and str(value) in _secrets else value


def scrub_message(text: str) -> str:
    """Scrub an error or a printed line, and also mask whatever is shaped like a credential."""
    return _CREDENTIAL_SHAPES.sub(lambda match: (match["name"] or "") + MASK, scrub(text))


def excerpt(text: str, limit: int = 300) -> str:
    """The start of `text` on one line. It is scrubbed first, as a cut secret could not be found."""
    line = " ".join(scrub_message(without_media(scrub(text)[: limit * 20])).split())
    if _words:
        line = re.sub(rf"\b(?:{'|'.join(_words)})\b", MASK, line)
    line = line.encode(errors="backslashreplace").decode()
    return line if len(line) <= limit else line[: limit - 1] + "…"


def describe_error(error: BaseException) -> tuple[str, int]:
    """The message and the exit code for an error that ends a command."""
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
