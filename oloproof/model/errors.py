"""Errors that end a command, each with its exit code, and the one that only costs a case."""

from collections.abc import Iterable
from difflib import get_close_matches
from enum import IntEnum

from oloproof.model.case import Failure


class ExitCode(IntEnum):
    ALLOW = 0
    FAIL = 1
    CONFIGURATION = 2
    INSUFFICIENT_EVIDENCE = 3
    MANUAL_REVIEW = 4
    ERROR = 5


class OloproofError(Exception):
    """Stops the command. The message is written for the user and says what to do."""

    exit_code = ExitCode.ERROR


class ConfigError(OloproofError):
    """A file, option or setting is wrong, so nothing can be decided."""

    exit_code = ExitCode.CONFIGURATION

    def __init__(self, message: str, public: str | None = None) -> None:
        super().__init__(message)
        self.public = public or message
        """The message without any case's content, for where `egress` does not allow that."""


class RunInterruptedError(OloproofError):
    """A signal stopped the run. Finished cases are in the store."""


class MediaChangedError(OloproofError):
    """A file no longer holds the bytes that were recorded, so no verdict on it can be trusted."""


class MissingEvidenceError(Exception):
    """A call or a grading erred: the case is missing and the run goes on."""

    def __init__(self, kind: str, summary: str = "", detail: str = "") -> None:
        self.retries = 0
        """How many further tries were made before giving up."""
        self.failure = Failure(kind, summary, detail)
        super().__init__(str(self.failure))


def suggest(word: str, known: Iterable[str], noun: str = "keys") -> str:
    """The remedy for a name that is not among `known`."""
    by_lowercase = {name.lower(): name for name in known}
    if not by_lowercase:
        return f"There are no {noun}."
    listing = f"Known {noun}: {', '.join(list(by_lowercase.values())[:30])}."
    close = get_close_matches(word.lower(), by_lowercase, n=1)
    return f"Did you mean `{by_lowercase[close[0]]}`? {listing}" if close else listing
