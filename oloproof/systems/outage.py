"""Notice that a service is down, so that a long suite does not wait on every case."""

from oloproof.model.errors import MissingEvidenceError
from oloproof.model.evidence import Failure
from oloproof.net.client import ConnectionFailedError

_STREAK_TO_GIVE_UP = 50
_WRONG_ADDRESS_WEIGHT = 5
"""No single case causes a refused connection or a 401, so fewer of them settle it."""


class OutageDetector:
    def __init__(self) -> None:
        self.failure: Failure | None = None
        self._streak = 0
        self._ever_answered = False

    def answered(self) -> None:
        self._streak = 0
        self._ever_answered = True

    def failed(self, error: MissingEvidenceError) -> None:
        whole_service = isinstance(error, ConnectionFailedError) or error.failure.summary.endswith(
            ("HTTP 401", "HTTP 407")
        )
        gateway = error.failure.summary.endswith(("HTTP 502", "HTTP 503", "HTTP 504"))
        if not self._ever_answered:
            self._streak += _WRONG_ADDRESS_WEIGHT if whole_service else 1
        elif whole_service or gateway:
            # Once it has answered, other errors may belong to a stretch of hard cases.
            self._streak += 1
        if self._streak >= _STREAK_TO_GIVE_UP:
            self.failure = self.failure or error.failure
