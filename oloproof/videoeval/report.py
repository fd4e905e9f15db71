"""What the `videoeval` commands print."""

import json
import re
import shlex
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple
from uuid import uuid4

import msgspec

from oloproof.model.values import as_text, is_number, parse_json
from oloproof.report.escape import code, code_block, plain, plain_lines, shorten
from oloproof.report.figures import counted
from oloproof.report.markdown import MAX_BYTES
from oloproof.secrets import scrub
from oloproof.videoeval.inputs import Submission, TaskDetail, TaskList, VideoEvalError

_PLAIN_NAMES = {
    "video_structured_result": "Result",
    "video_eval": "Evaluation",
    "video_user_report": "Audience feedback",
    "distribution": "Breakdown",
    "field_desc": "About",
}
_WRAPPERS = ("value", "data", "content", "payload", "result", "detail")
_TITLES = ("name", "title", "label", "dimension", "key")
_IDENTIFIER = re.compile(r"[a-z][a-z\d]*(?:_[a-z\d]+|[A-Z][a-z\d]+)*")
_MAX_DEPTH = 10
_ONE_LINE = 100


class Point(NamedTuple):
    label: str = ""
    text: str = ""
    under: tuple["Point", ...] = ()
    is_item: bool = False
    """One of a list, of which the first few can stand for the rest."""


def outline(value: Any) -> list[Point]:
    return _Reader({}).points(value)


def one_line(value: Any) -> str:
    """Text and numbers exactly as they came, and anything else in words."""
    if isinstance(value, dict | list):
        return ", ".join(_words(outline(value)))
    return "" if value is None else " ".join(as_text(value).split())


class _Reader(NamedTuple):
    descriptions: dict[str, str]
    """What the service calls its fields, from the nearest `field_desc`."""
    depth: int = 0

    def points(self, value: Any) -> list[Point]:
        value = _unpacked(value)
        if not isinstance(value, dict | list):
            return [Point(text=line.strip()) for line in _text(value).splitlines() if line.strip()]
        if self.depth >= _MAX_DEPTH:
            return [Point(text="(nested too deeply to show)")]
        inner = _Reader(self.descriptions, self.depth + 1)
        return inner._of_object(value) if isinstance(value, dict) else inner._of_list(value)

    def _of_object(self, fields: dict[str, Any]) -> list[Point]:
        described = _unpacked(fields.get("field_desc"))
        rest = {name: value for name, value in fields.items() if name != "field_desc"}
        if _is_glossary(described, rest):
            return _Reader(self.descriptions | described, self.depth)._of_object(rest)
        found = {name: points for name, value in fields.items() if (points := self.points(value))}
        if len(found) == 1 and (name := next(iter(found))) in _WRAPPERS:
            return found[name]
        return [_labelled(self._label(name), points) for name, points in found.items()]

    def _of_list(self, items: list[Any]) -> list[Point]:
        found = [point for item in items if (point := self._item(_unpacked(item)))]
        if found and not any(point.label or point.under for point in found):
            joined = ", ".join(point.text for point in found)
            if len(joined) <= _ONE_LINE and joined.count(",") < len(found):
                return [Point(text=joined)]
        if len(found) == 1 and not found[0].label and found[0].under:
            return list(found[0].under)
        return [
            point._replace(label=point.label or (f"No. {n}" if point.under else ""), is_item=True)
            for n, point in enumerate(found, 1)
        ]

    def _item(self, item: Any) -> Point | None:
        title = ""
        if isinstance(item, dict):
            names = (name for name in _TITLES if isinstance(item.get(name), str) and item[name])
            if name := next(names, None):
                title = self._label(item[name])
                item = {other: value for other, value in item.items() if other != name}
        if points := self.points(item):
            return _labelled(title, points)
        return Point(text=title) if title else None

    def _label(self, name: str) -> str:
        if known := self.descriptions.get(name, "").strip() or _PLAIN_NAMES.get(name):
            return " ".join(known.split())
        if _IDENTIFIER.fullmatch(name):
            return re.sub("_|(?=[A-Z])", " ", name).capitalize()
        return " ".join(name.split()) or "Unnamed"


def _is_glossary(described: Any, fields: dict[str, Any]) -> bool:
    if not isinstance(described, dict) or not all(isinstance(v, str) for v in described.values()):
        return False
    written = as_text(fields)
    return any(f'"{name}"' in written for name in described)


def _labelled(label: str, points: list[Point]) -> Point:
    if len(points) == 1 and not points[0].label and not points[0].under:
        return Point(label, points[0].text)
    return Point(label, under=tuple(points))


def _words(points: list[Point] | tuple[Point, ...]) -> Iterator[str]:
    for point in points:
        yield " ".join(filter(None, (point.label, point.text)))
        yield from _words(point.under)


def _unpacked(value: Any) -> Any:
    """The service packs JSON into strings. Its escapes could have hidden the key until now."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        parsed = parse_json(value.encode())
        return scrub(parsed) if isinstance(parsed, dict | list) else value
    return value


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    text = "" if value is None else as_text(value)
    return _PLAIN_NAMES.get(text, text)


_ONLY_WORDS = re.compile(r"[^\W\d_]+(?: [^\W\d_]+)*|No\. \d+")


class Limits(NamedTuple):
    """How much of each section is shown."""

    lines: int = 60
    items: int = 8
    characters: int = 600


WHOLE = Limits(*[2**31] * 3)


class Layout:
    """For a terminal. Each of the service's texts goes through `quote`."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self.trimmed = False

    def quote(self, text: str) -> str:
        self.trimmed |= len(text) > self._limits.characters
        return self._inert(shorten(text, self._limits.characters))

    def title(self, text: str) -> str:
        return text

    def section(self, heading: str, points: Sequence[Point]) -> str:
        lines = list(self._lines(points, ""))
        if (hidden := len(lines) - self._limits.lines) > 0:
            self.trimmed = True
            lines[-hidden:] = ["- … and more"]
        return self._headed(heading, lines)

    def _lines(self, points: Sequence[Point], indent: str) -> Iterator[str]:
        for number, point in enumerate(points):
            if point.is_item and number >= self._limits.items:
                self.trimmed = True
                yield f"{indent}- … and {len(points) - number:,} more"
                return
            parts = point.label and self._label(point.label), point.text and self.quote(point.text)
            yield f"{indent}- {' '.join(filter(None, parts))}"
            yield from self._lines(point.under, indent + "  ")

    def _inert(self, text: str) -> str:
        return plain(text)

    def _label(self, label: str) -> str:
        return f"{self.quote(label)}:"

    def _headed(self, heading: str, lines: list[str]) -> str:
        return "\n  ".join([heading, *lines])


class MarkdownLayout(Layout):
    def title(self, text: str) -> str:
        return f"### {text}"

    def _inert(self, text: str) -> str:
        return code(text, len(text))

    def _label(self, label: str) -> str:
        # Letters and spaces alone can be no markup, link or mention.
        if len(label) <= 60 and _ONLY_WORDS.fullmatch(label):
            return f"**{label}:**"
        return super()._label(label)

    def _headed(self, heading: str, lines: list[str]) -> str:
        return "\n".join([f"#### {heading}", "", *lines])


# Chinese stays readable in the JSON. Only what a terminal or a job log would act on is escaped.
_ACTIVE = re.compile(r"[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]|#(?=#)")


def submission_text(task: Submission) -> str:
    status = f" Its status is {one_line(task.task_status)}." if task.task_status else ""
    return plain_lines(f"{_submitted(task)}{status}\n{_follow_up(task)}")


def list_text(tasks: TaskList) -> str:
    from oloproof.report.figures import text_table

    if not tasks.items:
        return "No tasks were found."
    rows = [
        (
            *(shorten(one_line(cell), 60) for cell in (task.task_id, task.name, task.status)),
            *(shorten(moment(cell), 60) for cell in (task.created_at, task.updated_at)),
        )
        for task in tasks.items
    ]
    more = f" There may be more: add `--page {tasks.next_page}`." if tasks.next_page else ""
    return (
        f"{text_table(('Task', 'Name', 'Status', 'Created', 'Updated'), rows)}\n"
        f"{counted(len(rows), 'task')}.{more} "
        "Read one with `oloproof videoeval detail --task-id ID`."
    )


def moment(value: Any) -> str:
    """A Unix time, in seconds or milliseconds, as a date. Anything else as it came."""
    for per_second in (1, 1000):
        if is_number(value) and 10**9 * per_second <= value < 10**10 * per_second:
            return f"{datetime.fromtimestamp(value / per_second, UTC):%Y-%m-%d %H:%M} UTC"
    return one_line(value)


def error_markdown(message: str) -> str:
    return f"### The video evaluation could not be read\n\n{code_block(shorten(message, 8000))}\n"


def success_json(result: Submission | TaskList | TaskDetail) -> str:
    data = msgspec.to_builtins(result)
    if isinstance(result, Submission):
        # An upload's payload may hold a link to the video, which does not belong in a log.
        data["attachment_ids"] = [each["attachment_id"] for each in data.pop("attachments")]
        data["follow_up_hint"] = _follow_up(result)
        message = _submitted(result)
    elif isinstance(result, TaskList):
        message = f"Found {counted(len(result.items), 'task')}."
    else:
        message = f"Read task {result.task_id}."
    return _envelope("success", message, data, None)


def error_json(error: BaseException, message: str) -> str:
    if isinstance(error, VideoEvalError):
        failure = {"code": error.code, "details": {"reason": error.reason, **error.details}}
    else:
        stopped = isinstance(error, KeyboardInterrupt)
        failure = {"code": "INTERRUPTED" if stopped else "LOCAL_ERROR", "details": {}}
    return _envelope("error", message, None, failure)


def _envelope(status: str, message: str, data: Any, error: Any) -> str:
    head = {"status": status, "message": message, "request_id": str(uuid4())}
    text = json.dumps(head | {"data": data, "error": error}, indent=2, ensure_ascii=False)
    return _ACTIVE.sub(lambda match: rf"\u{ord(match[0]):04x}", text)


def _submitted(task: Submission) -> str:
    return (
        f"Submitted {counted(task.submitted_video_count, 'video')} as task {plain(task.task_id)}."
    )


def _follow_up(task: Submission) -> str:
    task_id = shlex.quote(plain(task.task_id))
    return f"Check on it later with `oloproof videoeval detail --task-id {task_id}`."


# The service's statuses are not public. One that matches none of these is shown without a claim.
_FINISHED = re.compile("finished|success|succeeded|completed?|done", re.IGNORECASE)
_FAILED = re.compile("fail|error|cancel|unsupported", re.IGNORECASE)
_UNDER_WAY = re.compile(
    "running|pending|generating|waiting|queu|processing|progress|created|confirmed", re.IGNORECASE
)
_ADVICE = re.compile("(overall )?(recommendations?|suggestions?|advice)|.{0,4}建议", re.IGNORECASE)
_SMALLER = (Limits(), Limits(30, 4, 300), Limits(12, 3, 120), Limits(4, 2, 60))


def detail_text(task: TaskDetail, full: bool) -> str:
    layout = Layout(WHOLE if full else Limits())
    return "\n\n".join(_report(task, _videos(task.detail), layout))


def detail_markdown(task: TaskDetail, full: bool) -> str:
    """Sections are trimmed until the whole fits a pull request comment."""
    videos = _videos(task.detail)
    for limits in (WHOLE, *_SMALLER) if full else _SMALLER:
        parts = list(_report(task, videos, MarkdownLayout(limits)))
        if len((text := "\n\n".join(parts) + "\n").encode()) <= MAX_BYTES:
            return text
    return f"{parts[0]}\n\nThe results are too large for a comment. Read them in a terminal.\n"


def _report(task: TaskDetail, videos: dict[str, list[Point]], layout: Layout) -> Iterator[str]:
    summary, status = task.summary, one_line(task.task_status)
    name = one_line(summary.name)
    yield layout.title(
        f"Video evaluation {layout.quote(task.task_id)}{name and f': {layout.quote(name)}'}"
    )
    facts = {
        "Status": status,
        "Updated": moment(summary.updated_at),
        "Prompt": one_line(summary.prompt),
    }
    yield "\n".join(f"- {label}: {layout.quote(text)}" for label, text in facts.items() if text)
    overall = outline(summary.result)
    if _FAILED.search(status):
        yield f"The task did not succeed{', so these results may be partial' if videos else ''}."
        if overall:
            yield layout.section("What the service said", overall)
        yield from _video_sections(videos, layout)
    elif _UNDER_WAY.search(status):
        yield "The task has not finished, so there is no report yet. Check again later."
    elif _FINISHED.fullmatch(status):
        yield from _results(overall, videos, layout)
    elif overall or videos:
        yield "The status does not say whether the task has finished, so this may be incomplete."
        yield from _results(overall, videos, layout)
    else:
        yield "The task has no results so far. Check again later."
    if layout.trimmed:
        yield "Some of this was shortened. Add `--full` to read all of it in a terminal."


def _results(overall: list[Point], videos: dict[str, list[Point]], layout: Layout) -> Iterator[str]:
    advice = [point for point in overall if _ADVICE.fullmatch(point.label)]
    if conclusion := [point for point in overall if point not in advice]:
        yield layout.section("Conclusion", conclusion)
    else:
        yield "The service gave no overall conclusion."
    yield from _video_sections(videos, layout)
    if not videos:
        yield "The service gave no result for any single video."
    if advice:
        only = advice[0]
        points = advice if advice[1:] else list(only.under) or [Point(text=only.text)]
        yield layout.section("Recommendations", points)


def _video_sections(videos: dict[str, list[Point]], layout: Layout) -> Iterator[str]:
    for number, (tab, points) in enumerate(videos.items(), 1):
        heading = f"Video {number} of {len(videos)}{tab and f': {layout.quote(tab)}'}"
        yield layout.section(heading, points) if points else f"{heading} has an empty result."


def _videos(entries: list[dict[str, Any]]) -> dict[str, list[Point]]:
    """Entries under the same tab are taken to describe the same video."""
    videos: dict[str, list[Point]] = {}
    for entry in entries:
        result = {name: value for name, value in entry.items() if name not in ("key", "sub_tab")}
        videos.setdefault(one_line(entry["sub_tab"]), []).extend(outline(result))
    return videos
