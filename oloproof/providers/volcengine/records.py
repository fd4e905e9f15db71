"""What the three calls return and raise. `Any` marks a value whose shape is not public."""

from typing import Any, Literal

import msgspec

from oloproof.model.errors import ConfigError, OloproofError
from oloproof.privacy.secrets import scrub_message

Reason = Literal["input", "quota", "key", "refused", "malformed", "network"]


class Attachment(msgspec.Struct, frozen=True):
    attachment_id: str
    payload: dict[str, Any]
    """The service's description of the upload. Empty for an id that the caller gave."""


class Submission(msgspec.Struct, frozen=True):
    task_id: str
    task_status: str | None
    submitted_video_count: int
    attachments: list[Attachment]


class ListedTask(msgspec.Struct, frozen=True):
    task_id: Any
    name: Any
    status: Any
    created_at: Any
    updated_at: Any


class TaskList(msgspec.Struct, frozen=True):
    items: list[ListedTask]
    page: Any
    """The service's own account of the last page that was read."""
    next_page: int | None
    """Set when that page was full, so that there may be more."""


class Summary(msgspec.Struct, frozen=True):
    task_id: Any
    status: Any
    name: Any
    prompt: Any
    result: Any
    updated_at: Any


class TaskDetail(msgspec.Struct, frozen=True):
    task_id: str
    task_status: str | None
    detail: list[dict[str, Any]]
    """The entries that hold a video's result."""
    filtered_detail_count: int
    summary: Summary


class VideoEvalError(OloproofError):
    """`code` names the step that failed, and `reason` why."""

    def __init__(self, message: str, code: str, reason: Reason, **details: Any) -> None:
        super().__init__(scrub_message(message))
        self.code, self.reason, self.details = code, reason, details


class InputError(VideoEvalError, ConfigError):
    """Found before anything was sent."""

    def __init__(self, problems: list[str]) -> None:
        problems = [scrub_message(problem) for problem in problems]
        message = "\n- ".join(["Nothing was sent to Volcengine.", *problems])
        super().__init__(message, "INVALID_INPUT", "input", problems=problems)
