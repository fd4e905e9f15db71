"""Regular expressions that cannot hang a run."""

from functools import lru_cache

import regex

from oloproof.model.errors import MissingEvidenceError

_TIMEOUT_S = 1.0
_PATIENCE = 3
_TIMEOUT_AFTER_PATIENCE_S = 0.02
"""A pattern that keeps timing out gets less time, or a large suite would still take hours."""


@lru_cache(maxsize=1024)
def compile_pattern(pattern: str) -> regex.Pattern[str]:
    try:
        return regex.compile(pattern)
    except (regex.error, RecursionError, OverflowError) as error:
        raise ValueError(f"not a valid regular expression ({error}).") from None


class Searcher:
    def __init__(self) -> None:
        self._timeouts = 0

    def search(self, pattern: str, text: str) -> regex.Match[str] | None:
        limit = _TIMEOUT_S if self._timeouts < _PATIENCE else _TIMEOUT_AFTER_PATIENCE_S
        try:
            return compile_pattern(pattern).search(text, timeout=limit)
        except TimeoutError:
            self._timeouts += 1
            summary = "a pattern took too long; avoid nested repeats such as (a+)+"
            raise MissingEvidenceError("TimeoutError", summary) from None
