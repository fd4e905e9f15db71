"""Upload a checked batch and create its task."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from oloproof.model.errors import ConfigError
from oloproof.model.files import MB
from oloproof.model.observer import Observer
from oloproof.providers.volcengine.client import Volcengine
from oloproof.providers.volcengine.records import Attachment, Submission, VideoEvalError
from oloproof.providers.volcengine.replies import CREATE, UPLOAD
from oloproof.providers.volcengine.videos import read_video, upload_name

MAY_EXIST = (
    "The task may have been created all the same. Look for it with `oloproof videoeval list` "
    "before submitting again: every task counts against the quota."
)


class Progress:
    """Advances the observer once for each megabyte of the batch."""

    def __init__(self, observer: Observer, size: int) -> None:
        self.observer, self.size = observer, size
        self.earlier_files = 0
        self._told = 0

    def reached(self, position: int) -> None:
        while self._told * MB < self.earlier_files + position:
            self._told += 1
            self.observer.advanced()


async def submit_batch(
    service: Volcengine,
    paths: Sequence[Path],
    attachment_ids: Sequence[str],
    fields: dict[str, Any],
    progress: Progress,
) -> Submission:
    attachments = [Attachment(given, {}) for given in attachment_ids]
    progress.observer.started(-(-progress.size // MB))
    try:
        for number, path in enumerate(paths, 1):
            progress.observer.notice(f"Uploading {number} of {len(paths)}: {path}")
            attachments.append(await _upload(service, path, progress))
        ids = [attachment.attachment_id for attachment in attachments]
        task_id, status = await service.create(fields | {"attachment_ids": ids})
    except VideoEvalError as error:
        raise _with_next_steps(error, attachments) from None
    finally:
        progress.observer.finished()
    return Submission(task_id, status, len(attachments), attachments)


async def _upload(service: Volcengine, path: Path, progress: Progress) -> Attachment:
    try:
        data = read_video(path)
    except ConfigError as error:
        message = f"{path} changed after it was checked.\n{error}"
        raise VideoEvalError(message, UPLOAD.code, "input") from None
    try:
        attachment = await service.upload(upload_name(path), data, progress.reached)
    except VideoEvalError as error:
        error.args = (f"{path}: {error}",)
        raise
    progress.earlier_files += len(data)
    return attachment


def _with_next_steps(error: VideoEvalError, attachments: list[Attachment]) -> VideoEvalError:
    unsettled = (
        error.reason in ("network", "malformed") or error.details.get("status_code", 0) >= 500
    )
    may_exist = error.code == CREATE.code and unsettled
    lines = [str(error), MAY_EXIST if may_exist else "No task was created."]
    ids = [attachment.attachment_id for attachment in attachments]
    if any(attachment.payload for attachment in attachments):
        options = " ".join(f"--attachment-id {shlex.quote(each)}" for each in ids)
        lines.append(f"To use the finished uploads again, replace their --file with: {options}")
    details = error.details | {"attachment_ids": ids, "task_may_exist": may_exist}
    return VideoEvalError("\n".join(lines), error.code, error.reason, **details)
