"""Find patterns and phrases in text, within a time limit."""

import re
import time
import unicodedata
from functools import lru_cache
from typing import Any

from oloproof.model.errors import MissingEvidenceError

_SHORT_LIMIT_S = 0.02
_TIMEOUTS_BEFORE_SHORT_LIMIT = 3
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


class TimeLimit:
    """The time that one verdict may take. When it runs out, the case is missing.

    After a few timeouts the limit shrinks, or a large suite would still take hours.
    """

    def __init__(self, seconds: float, summary: str) -> None:
        self._seconds, self._summary = seconds, summary
        self._timeouts, self._deadline = 0, 0.0

    def restart(self) -> None:
        patient = self._timeouts < _TIMEOUTS_BEFORE_SHORT_LIMIT
        self._deadline = time.thread_time() + (self._seconds if patient else _SHORT_LIMIT_S)

    def remaining(self) -> float:
        """The seconds of processor time that are left. Raises if there are none."""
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
    if len(text) > _LONG_TEXT and re.search(rb"[^\0]{500}", _combining_classes(text)):
        # Python sorts a run of accents in quadratic time, so an endless run stays as it is.
        return text.casefold() if casefold else text
    if casefold:
        text = unicodedata.normalize("NFD", text).casefold()
    return unicodedata.normalize("NFC", text)


def _combining_classes(text: str) -> bytes:
    return b"" if text.isascii() else bytes(map(unicodedata.combining, text))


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
