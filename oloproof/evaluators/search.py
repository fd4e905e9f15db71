"""Find things in a model's text, in bounded time: patterns, phrases, words, numbers and JSON."""

import math
import re
import time
import unicodedata
from collections import deque
from collections.abc import Iterator
from decimal import Decimal
from functools import lru_cache
from typing import Any

from oloproof.model.errors import MissingEvidenceError
from oloproof.model.values import ABSENT, is_number, parse_json, texts_in

_SHORT_LIMIT_S = 0.02
_TIMEOUTS_BEFORE_SHORT_LIMIT = 3
_UNCOUNTED_S = 0.002
"""How long a verdict runs before its processor time is counted. That clock is slow to read."""
_LONG_TEXT = 10_000

_NUMBER = re.compile(
    r"""
    (?: (?<![\w)%]) [-−] )?
    (?: [0-9]{1,3} (?: [,'’_\u00a0\u2009\u202f] \d{3} (?!\d) )+ (?: [.,]\d+ )?  # 1,800.50
      | [0-9]{1,2} (?: ,\d\d ){1,8} ,\d{3} (?!\d) (?: \.\d+ )?                  # 18,00,000
      | (?<!\d,) \d++ (?: \.\d++ )*+ ,\d++ (?!,\d)                              # 1,5 but not 1,2,3
      | \d+ (?: \.\d+ )*
      | (?<![\w.]) \.\d+
    )
    (?: [eE] [-+]? \d+ )?
    """,
    re.VERBOSE,
)
_MAX_NUMBER_LENGTH = 100
_DECIMAL_COMMA = re.compile(r"-?(0,\d+|[\d.]+\.\d{3},\d+|\d{4,},\d+|[^,]+,(\d\d?|\d{4,}))")
_GROUP_MARKS = str.maketrans("−", "-", "'’_ \u00a0\u2009\u202f")
_CURRENCY = re.compile(r"\\?[$€£¥₹₩]")
_SPACED_THOUSANDS = re.compile(r"-?\d{1,3}( \d{3})+([.,]\d+)?")

# These scripts put no spaces between words, so each character counts as one.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_WORD = rf"(?V1)[{_UNSPACED}--\p{{P}}]\p{{M}}*|(?:[\w--{_UNSPACED}]|(?<=\d)[.,](?=\d))+"

_REASONING_START = re.compile(r"<(?:think|thinking|reasoning)>", re.IGNORECASE)
_REASONING_END = re.compile(r"</(?:think|thinking|reasoning)>", re.IGNORECASE)
_OPENING_BRACKET = re.compile(r"[\[{]")
_JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"?|[\[\]{}]')


class TimeLimit:
    """The time that one verdict may take. When it runs out, the case is missing.

    After a few timeouts the limit shrinks, or a large suite would still take hours.
    """

    def __init__(self, seconds: float, summary: str) -> None:
        self._seconds, self._summary = seconds, summary
        self._timeouts = 0
        self.restart()

    def restart(self) -> None:
        patient = self._timeouts < _TIMEOUTS_BEFORE_SHORT_LIMIT
        self._allowed = self._seconds if patient else _SHORT_LIMIT_S
        self._free_until = time.monotonic() + _UNCOUNTED_S
        self._deadline: float | None = None

    def remaining(self) -> float:
        """The seconds of processor time that are left. Raises if there are none."""
        if self._deadline is None:
            if time.monotonic() < self._free_until:
                return self._allowed
            self._deadline = time.thread_time() + self._allowed
        if (seconds := self._deadline - time.thread_time()) <= 0:
            raise self._expired()
        return seconds

    def search(self, pattern: str, text: str) -> Any:
        try:
            return compile_pattern(pattern).search(text, timeout=self.remaining())
        except TimeoutError:
            raise self._expired() from None

    def _expired(self) -> MissingEvidenceError:
        self._timeouts += 1
        return MissingEvidenceError("TimeoutError", self._summary)


def pattern_time_limit() -> TimeLimit:
    return TimeLimit(1.0, "a pattern took too long; avoid nested repeats such as (a+)+")


@lru_cache(maxsize=1024)
def compile_pattern(pattern: str) -> Any:
    """Compile with the `regex` library, which has timeouts and knows `\\p{Letter}`."""
    import regex

    try:
        return regex.compile(pattern)
    except (regex.error, RecursionError, OverflowError) as error:
        raise ValueError(f"not a valid regular expression ({error}).") from None


def comparable(text: str, *, casefold: bool = False) -> str:
    """The text in Unicode's composed form, and perhaps without letter case."""
    if _has_endless_accents(text):
        return text.casefold() if casefold else text
    if casefold:
        text = unicodedata.normalize("NFD", text).casefold()
    return unicodedata.normalize("NFC", text)


def _has_endless_accents(text: str) -> bool:
    """Whether to leave the text unnormalized: Python sorts a run of accents in quadratic time."""
    if len(text) < _LONG_TEXT or text.isascii():
        return False
    return bool(re.search(rb"[^\0]{500}", bytes(map(unicodedata.combining, text))))


def holds_phrase(text: str, phrase: str) -> bool:
    """Whether `phrase` is in `text`, neither starting nor ending inside a number."""
    if (start := text.find(phrase)) < 0:
        return False
    inside_number = bytearray(len(text) + 1)
    for number in _NUMBER.finditer(text):
        inside_number[number.start() + 1 : number.end()] = b"\1" * (len(number[0]) - 1)
    while start >= 0 and (inside_number[start] or inside_number[start + len(phrase)]):
        start = text.find(phrase, inside_number.find(0, start + 1))
    return start >= 0


def words(value: Any) -> list[str]:
    """The words in a value, without letter case or punctuation."""
    text = re.sub("['’]", "", " ".join(texts_in(value)))
    if not _has_endless_accents(text):
        text = unicodedata.normalize("NFKC", text)
    found: list[str] = compile_pattern(_WORD).findall(text.casefold())
    return found


def read_number(value: Any) -> Decimal | None:
    """The number that a value is, or that a text such as `$1,800.00` or `18%` spells."""
    if is_number(value):
        return Decimal(str(value))
    if not isinstance(value, str) or len(value) > _MAX_NUMBER_LENGTH:
        return None
    text = _CURRENCY.sub("", value).strip().strip("*").lstrip("+").rstrip(".%").strip()
    if not (_NUMBER.fullmatch(text) or _SPACED_THOUSANDS.fullmatch(text)):
        return None
    text = text.translate(_GROUP_MARKS)
    if has_decimal_comma(text) or (text.count(".") > 1 and re.fullmatch(r"-?\d+(\.\d{3})+", text)):
        text = text.replace(".", "").replace(",", ".")
    try:
        number = Decimal(text.replace(",", ""))
    except ArithmeticError:
        return None
    return number if math.isfinite(number) else None


def has_decimal_comma(text: str) -> bool:
    """True for 1,5 and 1.234,567. In 1,500 the comma is taken to mark the thousands."""
    return _DECIMAL_COMMA.fullmatch(text) is not None


def last_number(text: str) -> Any:
    """The last number in the text, or ABSENT. A fraction such as 3/4 is one number."""
    text = _CURRENCY.sub("", text).replace("{,}", ",")
    found = deque(_NUMBER.finditer(text), maxlen=2)
    if not found or (number := read_number(found[-1][0])) is None:
        return ABSENT
    if number and text[found[0].end() : found[-1].start()] == "/":
        number = (read_number(found[0][0]) or 0) / number
    return int(number) if number == number.to_integral_value() else float(number)


def after_reasoning(text: str) -> Any:
    """The text after a model's `<think>` blocks, or ABSENT if it never left them."""
    answer = _REASONING_END.split(text)[-1]
    return _REASONING_START.split(answer)[0].strip() or ABSENT


def find_json(text: str) -> Any:
    """The text as JSON, or else its last fenced JSON, or else the last JSON in its prose."""
    fenced = [re.sub(r"^(?i:json)\w?", "", block) for block in text.split("```")[1::2]]
    for candidate in (text, *reversed(fenced)):
        if (value := parse_json(candidate.encode())) is not ABSENT:
            return value
    # Objects come first, so that a citation such as [1] is not taken for the answer.
    for candidate in sorted(_bracketed(text), key=lambda span: "{" in span)[::-1]:
        if (value := parse_json(candidate.encode())) is not ABSENT:
            return value
    return ABSENT


def _bracketed(text: str) -> Iterator[str]:
    """The outermost bracketed spans. Nothing is taken from inside one that is cut short."""
    end = 0
    while opening := _OPENING_BRACKET.search(text, end):
        depth, end = 0, len(text)
        for token in _JSON_TOKEN.finditer(text, opening.start()):
            depth += {"[": 1, "{": 1, "]": -1, "}": -1}.get(token[0], 0)
            if depth == 0:
                end = token.end()
                yield text[opening.start() : end]
                break
