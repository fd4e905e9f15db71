"""Submit videos as a task, list the tasks, and read one."""

import io
import os
import re
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from oloproof.engine.loop import run_to_end
from oloproof.files import MB
from oloproof.media.files import CorruptMediaError
from oloproof.media.probe import check_ending
from oloproof.media_formats import HEAD_BYTES, format_of
from oloproof.model.errors import ConfigError
from oloproof.model.run import Observer
from oloproof.model.values import Record, as_text, lookup, parse_json
from oloproof.secrets import excerpt, scrub
from oloproof.videoeval.client import (
    CREATE,
    DETAIL,
    LIST,
    UPLOAD,
    VideoEvalError,
    Volcengine,
    has_id,
)

MAY_EXIST = (
    "The task may have been created all the same. Look for it with `oloproof videoeval list` "
    "before submitting again: every task counts against the quota."
)
_MAX_VIDEOS, _MAX_BYTES = 10, 50 * MB
_PAGE_SIZE, _MAX_PAGES = 100, 100
_AGENT = {"agent_id": 125}
_SILENT = Observer()

_ID = r"\w[\w.:-]{0,199}", "an id as Volcengine gave it, such as 12345"
_COUNT = r"0*[1-9]\d{0,8}", "a whole number from 1"
_OPTIONS = {
    "--attachment-id": _ID,
    "--task-id": _ID,
    "--page": _COUNT,
    "--typical-user-count": _COUNT,
    "--timeout": (r"0*[1-9]\d{0,4}", "a whole number of seconds from 1 to 99,999"),
    "--prompt": (r"[^\ud800-\udfff]*", "UTF-8 text"),
    "--language": ("auto|zh|en", "one of auto, zh, en"),
    "--typical-user-selection-mode": ("viewpoint|profile", "one of VIEWPOINT, PROFILE"),
}
"""What each option must look like, as a pattern and in words."""


class Attachment(Record, frozen=True):
    attachment_id: str
    payload: dict[str, Any]
    """The service's description of the upload. Empty for an id that the caller gave."""


class Submission(Record, frozen=True):
    task_id: str
    task_status: str | None
    submitted_video_count: int
    attachments: list[Attachment]


class ListedTask(Record, frozen=True):
    task_id: Any
    name: Any
    status: Any
    created_at: Any
    updated_at: Any


class TaskList(Record, frozen=True):
    items: list[ListedTask]
    page: Any
    """The service's own account of the last page that was read."""
    next_page: int | None
    """Set when that page was full, so that there may be more."""


class Summary(Record, frozen=True):
    task_id: Any
    status: Any
    name: Any
    prompt: Any
    result: Any
    updated_at: Any


class TaskDetail(Record, frozen=True):
    task_id: str
    task_status: str | None
    detail: list[dict[str, Any]]
    """The entries that hold a video's result."""
    filtered_detail_count: int
    summary: Summary


def submit(
    files: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] = (),
    *,
    prompt: str | None = None,
    language: Literal["auto", "zh", "en"] | None = None,
    enable_typical_user: bool = False,
    typical_user_count: int | None = None,
    typical_user_selection_mode: Literal["VIEWPOINT", "PROFILE"] | None = None,
    enable_report: bool = False,
    attachment_ids: str | Iterable[str | int] = (),
    api_key: str | None = None,
    timeout_s: int | None = None,
    observer: Observer = _SILENT,
) -> Submission:
    """Check everything, upload the videos, and create one task. Does not wait for its result.

    `attachment_ids` adds videos that an earlier call uploaded. `observer` is told of each file,
    and advanced for each megabyte.
    """
    paths = [Path(file) for file in ([files] if isinstance(files, str | os.PathLike) else files)]
    given = [attachment_ids] if isinstance(attachment_ids, str) else list(attachment_ids)
    problems = _batch_problems(paths, len(given))
    attachments = [Attachment(_checked("--attachment-id", each, problems), {}) for each in given]
    mode = _checked("--typical-user-selection-mode", typical_user_selection_mode, problems)
    options = {
        "prompt": _checked("--prompt", prompt, problems) and prompt,
        "language": _checked("--language", language, problems).lower(),
        "is_typical_user_enabled": bool(enable_typical_user),
        "typical_user_count": int(
            _checked("--typical-user-count", typical_user_count, problems) or 0
        ),
        "typical_user_selection_mode": mode.upper(),
        "is_report_enabled": bool(enable_report),
    }
    service = _connect(api_key, timeout_s, observer, problems)
    # Leave out what is not set, since the service's defaults are not known.
    fields = {"form_id": 0, "audience_id": 3664529} | _AGENT
    body: dict[str, Any] = fields | {name: value for name, value in options.items() if value}
    observer.started(-(-sum(path.stat().st_size for path in paths) // MB))
    progress = _Progress(observer)
    try:
        for number, path in enumerate(paths, 1):
            observer.notice(f"Uploading {number} of {len(paths)}: {path}")
            attachments.append(_upload(service, path, progress))
        body["attachment_ids"] = [each.attachment_id for each in attachments]
        task = run_to_end(service.ask(CREATE, "/task", json=body)).subject("task")
    except VideoEvalError as error:
        raise _with_next_steps(error, attachments) from None
    finally:
        observer.finished()
    return Submission(*_id_and_status(task), len(attachments), attachments)


def list_tasks(
    *,
    page: int = 1,
    all_pages: bool = False,
    api_key: str | None = None,
    timeout_s: int | None = None,
    observer: Observer = _SILENT,
) -> TaskList:
    """One page of up to 100 tasks. `all_pages` reads on from there to the end."""
    problems: list[str] = []
    first = int(_checked("--page", page, problems) or 1)
    service = _connect(api_key, timeout_s, observer, problems)
    # Collect by id, because a task made meanwhile pushes another onto the next page as well.
    found: dict[Any, ListedTask] = {}
    for number in range(first, first + (_MAX_PAGES if all_pages else 1)):
        query = {"page": number, "page_size": _PAGE_SIZE} | _AGENT
        reply = run_to_end(service.ask(LIST, "/task", params=query))
        rows = lookup(reply.body, "data.list")
        if not isinstance(rows, list | None) or not all(map(has_id, rows or ())):
            raise reply.malformed("holds no list of tasks")
        new = [row for row in rows or () if row["id"] not in found]
        fields = ("id", "name", "status", "created_at", "updated_at")
        found |= {row["id"]: ListedTask(*(scrub(row.get(name)) for name in fields)) for row in new}
        # Read on past a short page, since the service may cap the size that was asked for.
        if not new:
            break
    next_page = number + 1 if len(rows or ()) >= _PAGE_SIZE else None
    return TaskList([*found.values()], scrub(reply.body["data"].get("page")), next_page)


def detail(
    task_id: str | int,
    *,
    api_key: str | None = None,
    timeout_s: int | None = None,
    observer: Observer = _SILENT,
) -> TaskDetail:
    """A task as it stands now: its status, its summary, and each video's result if there is one."""
    problems: list[str] = []
    wanted = _checked("--task-id", str(task_id), problems)
    service = _connect(api_key, timeout_s, observer, problems)
    reply = run_to_end(service.ask(DETAIL, f"/task/{wanted}"))
    task = reply.subject("task")
    entries = task.get("detail")
    if isinstance(entries, str):
        entries = parse_json(entries.encode()) if entries.strip() else None
    if not isinstance(entries, list | None):
        raise reply.malformed("holds results that are not a JSON list")
    kept = [
        scrub(entry)
        for entry in entries or ()
        if lookup(entry, "key") == "video_structured_result" and entry.get("sub_tab") is not None
    ]
    fields = ("id", "status", "name", "prompt", "result", "updated_at")
    summary = Summary(*(scrub(task.get(name)) for name in fields))
    return TaskDetail(*_id_and_status(task), kept, len(kept), summary)


def _id_and_status(task: dict[str, Any]) -> tuple[str, str | None]:
    status = task.get("status")
    return scrub(str(task["id"])), None if status is None else scrub(as_text(status))


def _connect(
    api_key: str | None, timeout_s: object, observer: Observer, problems: list[str]
) -> Volcengine:
    seconds = int(_checked("--timeout", timeout_s, problems) or 0)
    return Volcengine(api_key, seconds, observer.notice, problems)


def _checked(option: str, value: object, problems: list[str]) -> str:
    """The value as trimmed text. Empty if it is unset, or wrong, which adds to `problems`."""
    pattern, wanted = _OPTIONS[option]
    if value is None:
        return ""
    if re.fullmatch(pattern, text := str(value).strip(), re.ASCII | re.IGNORECASE):
        return text
    problems.append(f"{option} is `{excerpt(str(value), 60)}`. Give {wanted}.")
    return ""


def _batch_problems(paths: list[Path], attached: int) -> list[str]:
    problems, count = [], len(paths) + attached
    if not count:
        problems.append("There is no video to evaluate. Name one with --file.")
    if count > _MAX_VIDEOS:
        problems.append(
            f"{count} videos were given, and a task holds at most {_MAX_VIDEOS}. "
            "Split them into several tasks."
        )
    # Check only the first files, so that a stray glob is refused without reading all it matched.
    for path in paths[: 2 * _MAX_VIDEOS]:
        try:
            _read_video(path)
        except ConfigError as error:
            problems.append(str(error))
    return problems


def _read_video(path: Path) -> bytes:
    """The file's bytes, or a ConfigError that says why they cannot be submitted."""
    try:
        size = path.stat().st_size
        if not path.is_file():
            fault = "not a file. Give each video its own --file."
        elif size > _MAX_BYTES:
            fault = f"{size:,} bytes is over the limit of 50 MB. Shorten it, or lower its bit rate."
        elif not (fault := _content_fault(path, data := path.read_bytes())):
            return data
    except OSError as error:
        fault = f"cannot be read ({error.strerror}). Check the path."
    except CorruptMediaError:
        fault = "an incomplete MP4, or no video at all. Export or copy it again."
    raise ConfigError(f"{path}: {fault}")


def _content_fault(path: Path, data: bytes) -> str:
    if not data:
        return "the file is empty. Export or copy it again."
    if data.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer, not the video. Fetch it with `git lfs pull`."
    found = format_of(data[:HEAD_BYTES])
    held = "video/3gpp" if data[4:10] == b"ftyp3g" else found and found.mime_type
    if not found or held != "video/mp4":
        kind = f" (its bytes say {held})" if held else ""
        return f"not an MP4{kind}. Convert it, for example with `ffmpeg -i INPUT video.mp4`."
    check_ending(path, found)
    if not re.search(rb"hdlr\0{4}.{4}vide", data, re.DOTALL):
        return "an MP4 with no video track. Give a file that has a picture."
    return ""


class _Progress:
    """Advances the observer once for each megabyte of the batch."""

    def __init__(self, observer: Observer) -> None:
        self._observer, self._told, self.earlier_bytes = observer, 0, 0

    def reached(self, position: int) -> None:
        while self._told * MB < self.earlier_bytes + position:
            self._told += 1
            self._observer.advanced()


def _upload(service: Volcengine, path: Path, progress: _Progress) -> Attachment:
    class Watched(io.BytesIO):
        def read(self, size: int | None = -1, /) -> bytes:
            progress.reached(self.tell())
            return super().read(size)

    # End the name in .mp4, in case the service goes by it.
    name = os.fsencode(path.name).decode(errors="replace")
    name += "" if name.lower().endswith(".mp4") else ".mp4"
    try:
        data = _read_video(path)
        files = {"file": (name, Watched(data), "video/mp4")}
        found = run_to_end(service.ask(UPLOAD, "/attachment", files=files)).subject("attachment")
    except VideoEvalError as error:
        error.args = (f"{path}: {error}",)
        raise
    except ConfigError as error:
        message = f"{path} changed after it was checked.\n{error}"
        raise VideoEvalError(message, UPLOAD.code, "input") from None
    progress.earlier_bytes += len(data)
    return Attachment(str(found["id"]), scrub(found))


def _with_next_steps(error: VideoEvalError, attachments: list[Attachment]) -> VideoEvalError:
    """Say whether a task may exist, and how to use the finished uploads again."""
    unclear = error.reason in ("network", "malformed") or error.details.get("status_code", 0) >= 500
    may_exist = error.code == CREATE.code and unclear
    lines = [str(error), MAY_EXIST if may_exist else "No task was created."]
    ids = [attachment.attachment_id for attachment in attachments]
    if any(attachment.payload for attachment in attachments):
        options = " ".join(f"--attachment-id {shlex.quote(each)}" for each in ids)
        lines.append(f"To use the finished uploads again, replace their --file with: {options}")
    details = error.details | {"attachment_ids": ids, "task_may_exist": may_exist}
    return VideoEvalError("\n".join(lines), error.code, error.reason, **details)
