"""What the `videoeval` commands print."""

import json
import re
import shlex
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple
from uuid import uuid4

import msgspec

from oloproof.model.values import as_text, is_number, parse_json
from oloproof.report.escape import code, code_block, plain, plain_lines, shorten
from oloproof.report.figures import counted, text_table, wrapped
from oloproof.report.markdown import MAX_BYTES
from oloproof.secrets import scrub
from oloproof.videoeval.client import VideoEvalError
from oloproof.videoeval.tasks import Submission, TaskDetail, TaskList

# The service's statuses are not public. One that matches none of these is shown without a claim.
_FINISHED = re.compile("(?i)finished|success|succeeded|completed?|done")
_FAILED = re.compile("(?i)fail|error|cancel|unsupported")
_UNDER_WAY = re.compile(
    "(?i)running|pending|generating|waiting|queu|processing|progress|created|confirmed"
)
_ADVICE = re.compile("(?i)(overall.?)?(recommendations?|suggestions?|advice)|.{0,4}建议")
_PLAIN_NAMES = {
    "video_structured_result": "Result",
    "video_eval": "Evaluation",
    "video_user_report": "Audience feedback",
    "distribution": "Breakdown",
    "field_desc": "About",
}
_WRAPPERS = {"value", "data", "content", "payload", "result", "detail"}
_MAX_DEPTH = 10
_ACTED_ON = re.compile(r"[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]|#(?=#)")
"""What a terminal or a job log would act on. Other text, such as Chinese, stays readable."""


class Limits(NamedTuple):
    """How much of each section is shown."""

    lines: int = 60
    items: int = 8
    characters: int = 600


_WHOLE = Limits(2**31, 2**31, 2**31)


def submission_text(task: Submission) -> str:
    status = f" Its status is {_one_line(task.task_status)}." if task.task_status else ""
    return plain_lines(f"{_submitted(task)}{status}\n{_follow_up(task)}")


def list_text(tasks: TaskList, width: int | None = None) -> str:
    if not tasks.items:
        return "No tasks were found."
    rows = [
        [*map(_one_line, (t.task_id, t.name, t.status)), *map(_time, (t.created_at, t.updated_at))]
        for t in tasks.items
    ]
    header = "Task", "Name", "Status", "Created", "Updated"
    more = f" There may be more: add `--page {tasks.next_page}`." if tasks.next_page else ""
    table = text_table(header, [[shorten(cell, 60) for cell in row] for row in rows], width=width)
    step = "Read one with `oloproof videoeval detail --task-id ID`."
    return "\n".join([table, wrapped(f"{counted(len(rows), 'task')}.{more} {step}", width)])


def detail_text(task: TaskDetail, full: bool) -> str:
    return "\n\n".join(_Report(_WHOLE if full else Limits(), markdown=False).paragraphs(task))


def detail_markdown(task: TaskDetail, full: bool) -> str:
    """Shorten the sections until the whole fits a pull request comment."""
    first = _WHOLE if full else Limits()
    for limits in (first, Limits(), Limits(30, 4, 300), Limits(12, 3, 120), Limits(4, 2, 60)):
        parts = list(_Report(limits, markdown=True).paragraphs(task))
        if len((text := "\n\n".join(parts) + "\n").encode()) <= MAX_BYTES:
            return text
    return f"{parts[0]}\n\nThe results are too large for a comment. Read them in a terminal.\n"


def error_markdown(message: str) -> str:
    return f"### The video evaluation could not be read\n\n{code_block(shorten(message, 8000))}\n"


def success_json(result: Submission | TaskList | TaskDetail) -> str:
    data = msgspec.to_builtins(result)
    if isinstance(result, Submission):
        # Keep only the ids: an upload's payload may hold a link to the video.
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
    return _ACTED_ON.sub(lambda match: rf"\u{ord(match[0]):04x}", text)


def _submitted(task: Submission) -> str:
    videos = counted(task.submitted_video_count, "video")
    return f"Submitted {videos} as task {plain(task.task_id)}."


def _follow_up(task: Submission) -> str:
    task_id = shlex.quote(plain(task.task_id))
    return f"Check on it later with `oloproof videoeval detail --task-id {task_id}`."


class _Report:
    """Lays a task out for a terminal or as Markdown, in which the service's text stays text."""

    def __init__(self, limits: Limits, markdown: bool) -> None:
        self._limits, self._markdown = limits, markdown
        self._shortened = False

    def paragraphs(self, task: TaskDetail) -> Iterator[str]:
        summary, status = task.summary, _one_line(task.task_status)
        title = self._titled(f"Video evaluation {self._quote(task.task_id)}", summary.name)
        yield f"### {title}" if self._markdown else title
        facts = {"Status": status, "Updated": _time(summary.updated_at), "Prompt": summary.prompt}
        yield "\n".join(self._titled(f"- {label}", text) for label, text in facts.items() if text)
        if _FAILED.search(status):
            yield "The task did not succeed. Any results below may be partial."
            yield from self._section("What the service said", summary.result)
            yield from self._videos(task)
        elif _UNDER_WAY.search(status):
            yield "The task has not finished, so there is no report yet. Check again later."
        elif _FINISHED.fullmatch(status):
            yield from self._results(task)
        elif summary.result or task.detail:
            yield "The status does not say that the task has finished, so this may be incomplete."
            yield from self._results(task)
        else:
            yield "The task has no results so far. Check again later."
        if self._shortened:
            yield "Some of this was shortened. Add `--full` to read all of it in a terminal."

    def _results(self, task: TaskDetail) -> Iterator[str]:
        overall, advice = _unpacked(task.summary.result), []
        if isinstance(overall, dict):
            advice = [value for name, value in overall.items() if _ADVICE.fullmatch(name)]
            overall = {name: v for name, v in overall.items() if not _ADVICE.fullmatch(name)}
        yield from self._section("Conclusion", overall) or [
            "The service gave no overall conclusion."
        ]
        yield from list(self._videos(task)) or ["The service gave no result for any single video."]
        yield from self._section("Recommendations", *advice)

    def _videos(self, task: TaskDetail) -> Iterator[str]:
        """One section for each `sub_tab`, which is taken to name a video."""
        videos: dict[str, list[Any]] = {}
        for entry in task.detail:
            result = {name: v for name, v in entry.items() if name not in ("key", "sub_tab")}
            videos.setdefault(_one_line(entry["sub_tab"]), []).append(result)
        for number, (tab, results) in enumerate(videos.items(), 1):
            heading = self._titled(f"Video {number} of {len(videos)}", tab)
            yield from self._section(heading, *results) or [f"{heading} has an empty result."]

    def _section(self, heading: str, *values: Any) -> list[str]:
        """A heading above an outline, or nothing if the values are empty."""
        lines = [line for value in values for line in self._outline(value, {}, _MAX_DEPTH)]
        if len(lines) > self._limits.lines:
            self._shortened = True
            lines[self._limits.lines :] = ["- … and more"]
        if self._markdown:
            return ["\n".join([f"#### {heading}", "", *lines])] if lines else []
        return ["\n  ".join([heading, *lines])] if lines else []

    def _outline(self, value: Any, names: dict[str, str], depth: int) -> list[str]:
        """Any JSON value as a nested list. `names` holds the service's words for its fields."""
        value = _unpacked(value)
        if not isinstance(value, dict | list):
            return [f"- {self._quote(line)}" for line in _text(value).splitlines() if line.strip()]
        if not depth:
            return ["- (nested too deeply to show)"]
        if isinstance(value, list):
            return self._list(value, names, depth - 1)
        described = _unpacked(value.get("field_desc"))
        if isinstance(described, dict) and all(isinstance(v, str) for v in described.values()):
            names, value = names | described, value | {"field_desc": None}
        lines = []
        for name, child in value.items():
            inner = self._outline(child, names, depth - 1)
            if len(value) == 1 and name in _WRAPPERS:
                return inner
            nested = isinstance(_unpacked(child), dict)
            lines += self._labelled(names.get(name) or _words(name), inner, nested)
        return lines

    def _list(self, items: list[Any], names: dict[str, str], depth: int) -> list[str]:
        if all(isinstance(item, str | int | float) for item in items):
            joined = ", ".join(map(_text, items))
            if len(joined) <= 100 and joined.count(",") < len(items):
                return self._outline(joined, names, depth)
        lines = []
        for number, item in enumerate(items[: self._limits.items], 1):
            inner = self._outline(item, names, depth)
            lines += self._labelled(f"No. {number}", inner, True) if inner[1:] else inner
        if (hidden := len(items) - self._limits.items) > 0:
            self._shortened = True
            lines.append(f"- … and {hidden:,} more")
        return lines

    def _labelled(self, label: str, lines: list[str], nested: bool) -> list[str]:
        # Only a label of letters and spaces is safe outside a code span.
        if self._markdown and re.fullmatch(r"[^\W\d_]{1,20}( [^\W\d_]{1,20}){0,4}|No\. \d+", label):
            label = f"- **{label}:**"
        else:
            label = f"- {self._quote(label)}:"
        if len(lines) == 1 and not nested:
            return [f"{label} {lines[0].removeprefix('- ')}"]
        return [label, *(f"  {line}" for line in lines)] if lines else []

    def _titled(self, ours: str, theirs: Any) -> str:
        return f"{ours}: {self._quote(text)}" if (text := _one_line(theirs)) else ours

    def _quote(self, text: str) -> str:
        self._shortened |= len(text) > self._limits.characters
        text = shorten(text.strip(), self._limits.characters)
        return code(text, len(text)) if self._markdown else plain(text)


def _unpacked(value: Any) -> Any:
    """Parse JSON that is packed into a string, and mask any key that its escapes were hiding."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        parsed = parse_json(value.encode())
        return scrub(parsed) if isinstance(parsed, dict | list) else value
    return value


def _words(name: str) -> str:
    """A field's name as words: `brandRecall` and `brand_recall` become "Brand recall"."""
    if re.fullmatch(r"[a-z][a-z\d]*(_[a-z\d]+|[A-Z][a-z\d]+)*", name):
        return _PLAIN_NAMES.get(name) or re.sub("_|(?=[A-Z])", " ", name).capitalize()
    return _one_line(name) or "Unnamed"


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    text = "" if value is None else as_text(value)
    return _PLAIN_NAMES.get(text, text)


def _one_line(value: Any) -> str:
    if isinstance(value, dict | list):
        return ", ".join(map(_one_line, value.values() if isinstance(value, dict) else value))
    return "" if value is None else " ".join(as_text(value).split())


def _time(value: Any) -> str:
    """A Unix time, in seconds or milliseconds, as a date. Anything else as it came."""
    for per_second in (1, 1000):
        if is_number(value) and 10**9 * per_second <= value < 10**10 * per_second:
            return f"{datetime.fromtimestamp(value / per_second, UTC):%Y-%m-%d %H:%M} UTC"
    return _one_line(value)
