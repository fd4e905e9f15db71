"""A task's report: its conclusion, then a section for each video. It gates nothing."""

import re
from collections.abc import Iterator
from typing import Any

from oloproof.providers.volcengine.records import TaskDetail
from oloproof.report.comment import MAX_BYTES
from oloproof.report.videoeval import moment
from oloproof.report.videoeval_layout import WHOLE, Layout, Limits, MarkdownLayout
from oloproof.report.videoeval_outline import Point, one_line, outline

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
