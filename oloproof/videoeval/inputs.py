"""Check the arguments and videos of a call before anything is sent."""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import httpx
import msgspec

from oloproof import secrets
from oloproof.files import MB
from oloproof.media_formats import HEAD_BYTES, format_of
from oloproof.model.errors import ConfigError, OloproofError
from oloproof.secrets import scrub_message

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


MAX_BYTES = 50 * MB
_MAX_BOXES = 100_000
_CONVERT = "Convert it, for example with `ffmpeg -i INPUT video.mp4`."
_LOOKALIKES = {b"qt": "a QuickTime movie", b"3g": "a 3GP video"}
"""They share MP4's layout, and differ in the brand that opens the file."""


class _Box(NamedTuple):
    kind: bytes
    start: int
    end: int


def read_video(path: Path) -> bytes:
    """The file's bytes, or a ConfigError that says why they cannot be submitted."""
    try:
        # Asked before opening, which would wait for ever on a pipe.
        facts = path.stat()
        if not stat.S_ISREG(facts.st_mode):
            raise ConfigError(f"{path}: not a file. Give each video its own --file.")
        if facts.st_size > MAX_BYTES:
            raise ConfigError(
                f"{path}: {facts.st_size:,} bytes is over the limit of 50 MB ({MAX_BYTES:,} "
                "bytes). Shorten it, or lower its bit rate."
            )
        data = path.read_bytes()
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
    if fault := _fault(data):
        raise ConfigError(f"{path}: {fault}")
    return data


def upload_name(path: Path) -> str:
    """Without its folder, and ending in .mp4 in case the service goes by the name."""
    name = os.fsencode(path.name).decode(errors="replace")
    return name if name.lower().endswith(".mp4") else f"{name}.mp4"


def _fault(data: bytes) -> str | None:
    if not data:
        return "the file is empty. Export or copy it again."
    if data.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer, not the video. Fetch it with `git lfs pull`."
    if data[4:8] != b"ftyp":
        known = format_of(data[:HEAD_BYTES])
        return f"not an MP4{f' (its bytes say {known.mime_type})' if known else ''}. {_CONVERT}"
    if lookalike := _LOOKALIKES.get(data[8:10]):
        return f"not an MP4 (its bytes say {lookalike}). {_CONVERT}"
    boxes = list(_boxes(data, _Box(b"", 0, len(data))))
    # Other boxes may overrun: cameras append data of their own, which players ignore.
    needed = [box for box in boxes if box.kind in (b"moov", b"moof", b"mdat")]
    if {b"moov", b"mdat"} - {box.kind for box in needed} or needed[-1].end > len(data):
        return "an incomplete MP4, or no video at all. Export or copy it again."
    handlers = [box for box in boxes if box.kind == b"moov"][:1]
    for kind in (b"trak", b"mdia", b"hdlr"):
        handlers = [box for outer in handlers for box in _boxes(data, outer) if box.kind == kind]
    if not any(data[box.start + 8 : box.start + 12] == b"vide" for box in handlers):
        return "an MP4 with no video track. Give a file that has a picture."
    return None


def _boxes(data: bytes, outer: _Box) -> Iterator[_Box]:
    """The boxes directly inside `outer`, laid out as in ISO/IEC 14496-12."""
    at = outer.start
    for _ in range(_MAX_BOXES):
        if at + 8 > min(outer.end, len(data)):
            return
        size, start = int.from_bytes(data[at : at + 4]), at + 8
        if size == 1:
            size, start = int.from_bytes(data[start : start + 8]), start + 8
        end = at + size if size else outer.end
        if end < start:
            return
        yield _Box(data[at + 4 : at + 8], start, end)
        at = end


KEY_VARIABLE = "BYTED_AIRESEARCH_VIDEOEVAL_API_KEY"
URL_VARIABLE = "BYTED_AIRESEARCH_VIDEOEVAL_BASE_URL"
HOST = "https://console.volcengine.com"
KEY_PAGE = f"{HOST}/datatester/ai-research/audience/list?tab=apikey"
MAX_VIDEOS = 10
_MAX_TIMEOUT_S = 86_400


@dataclass(frozen=True)
class Access:
    base_url: str
    timeout_s: int | None
    key: str = field(repr=False)


class Inputs:
    """Each method returns its value as it is to be sent. Leaving the block raises what is wrong."""

    def __enter__(self) -> Self:
        self._problems: list[str] = []
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if self._problems and not error_type:
            raise InputError(self._problems)

    def access(self, api_key: str | None, timeout_s: object) -> Access:
        key, url = self._key(api_key), self._base_url()
        return Access(url, self.count("--timeout", timeout_s, _MAX_TIMEOUT_S), key)

    def batch(self, paths: Sequence[Path], attached: int) -> int:
        """Returns the bytes to upload."""
        count = len(paths) + attached
        if not count:
            self._problems.append("There is no video to evaluate. Name one with --file.")
        if count > MAX_VIDEOS:
            self._problems.append(
                f"{count} videos were given, and a task holds at most {MAX_VIDEOS}. "
                "Split them into several tasks."
            )
        size = 0
        # A stray glob is refused without reading all that it matched.
        for path in paths[: 2 * MAX_VIDEOS]:
            try:
                size += len(read_video(path))
            except ConfigError as error:
                self._problems.append(str(error))
        return size

    def identifier(self, option: str, value: object) -> str:
        """A task id becomes part of a URL's path, where it must not lead elsewhere."""
        text = str(value).strip()
        if not re.fullmatch(r"\w[\w.:-]{0,199}", text, re.ASCII):
            self._refuse(option, value, "an id as Volcengine gave it, such as 12345")
        return text

    def text(self, option: str, value: str | None) -> str | None:
        if value and re.search(r"[\ud800-\udfff]", value):
            self._refuse(option, value, "UTF-8 text")
        return value if value and value.strip() else None

    def choice(self, option: str, value: object, choices: Sequence[str]) -> str | None:
        found = {choice.lower(): choice for choice in choices}.get(str(value).strip().lower())
        if value is not None and not found:
            self._refuse(option, value, f"one of {', '.join(choices)}")
        return found

    def count(self, option: str, value: object, most: int = 999_999_999) -> int | None:
        text = str(value).strip()
        if re.fullmatch(r"\d{1,9}", text) and 1 <= int(text) <= most:
            return int(text)
        if value is not None:
            self._refuse(option, value, f"a whole number from 1 to {most:,}")
        return None

    def _refuse(self, option: str, value: object, wanted: str) -> None:
        self._problems.append(f"{option} is `{secrets.excerpt(str(value), 60)}`. Give {wanted}.")

    def _key(self, given: str | None) -> str:
        keys = [(given or "").strip(), os.environ.get(KEY_VARIABLE, "").strip()]
        for key in keys:
            secrets.register(key)
        key = keys[0] or keys[1]
        if not key:
            self._problems.append(
                f"There is no API key. Set {KEY_VARIABLE} or pass --api-key. "
                f"Create or look up a key at {KEY_PAGE}"
            )
        elif not re.fullmatch("[!-~]+", key):
            self._problems.append(
                "The API key holds a space, a line break or a character outside ASCII. "
                f"Copy the key alone from {KEY_PAGE}"
            )
        return key

    def _base_url(self) -> str:
        text = os.environ.get(URL_VARIABLE, "").strip().rstrip("/") or HOST
        with suppress(httpx.InvalidURL, UnicodeError):
            url = httpx.URL(text)
            if url.scheme in ("http", "https") and url.host and not re.search("[@?#]", text):
                return text
        self._problems.append(f"{URL_VARIABLE} is not a plain address. Write it like {HOST}")
        return text
