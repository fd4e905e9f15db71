"""Have Volcengine evaluate video creatives: `submit` a task, then `list_tasks` or its `detail`.

Each call blocks until the service has answered, also inside a running event loop, and raises
VideoEvalError for every failure. The key is `api_key` or BYTED_AIRESEARCH_VIDEOEVAL_API_KEY.
"""

from collections.abc import Awaitable, Callable, Iterable
from os import PathLike
from pathlib import Path
from typing import Literal, TypeVar, get_args

from oloproof.engine.loop import run_to_end
from oloproof.model.run import Observer
from oloproof.videoeval.client import Progress, Volcengine, submit_batch
from oloproof.videoeval.inputs import (
    Access,
    Inputs,
    Submission,
    TaskDetail,
    TaskList,
    VideoEvalError,
)

__all__ = [
    "Observer",
    "Submission",
    "TaskDetail",
    "TaskList",
    "VideoEvalError",
    "detail",
    "list_tasks",
    "submit",
]

PROVIDES = {"command": {"videoeval": "commands:videoeval_commands"}}

Language = Literal["auto", "zh", "en"]
SelectionMode = Literal["VIEWPOINT", "PROFILE"]
T = TypeVar("T")
_SILENT = Observer()


def submit(
    files: str | PathLike[str] | Iterable[str | PathLike[str]] = (),
    *,
    prompt: str | None = None,
    language: Language | None = None,
    enable_typical_user: bool = False,
    typical_user_count: int | None = None,
    typical_user_selection_mode: SelectionMode | None = None,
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
    paths = [Path(file) for file in ([files] if isinstance(files, str | PathLike) else files)]
    given = [attachment_ids] if isinstance(attachment_ids, str) else attachment_ids
    with Inputs() as check:
        access = check.access(api_key, timeout_s)
        ids = [check.identifier("--attachment-id", each) for each in given]
        progress = Progress(observer, check.batch(paths, len(ids)))
        options = {
            "prompt": check.text("--prompt", prompt),
            "language": check.choice("--language", language, get_args(Language)),
            "is_typical_user_enabled": bool(enable_typical_user),
            "typical_user_count": check.count("--typical-user-count", typical_user_count),
            "typical_user_selection_mode": check.choice(
                "--typical-user-selection-mode",
                typical_user_selection_mode,
                get_args(SelectionMode),
            ),
            "is_report_enabled": bool(enable_report),
        }
    # What is not set is left to the service, whose defaults are not known.
    fields = {name: value for name, value in options.items() if value}
    return _call(access, observer, lambda to: submit_batch(to, paths, ids, fields, progress))


def list_tasks(
    *,
    page: int = 1,
    all_pages: bool = False,
    api_key: str | None = None,
    timeout_s: int | None = None,
    observer: Observer = _SILENT,
) -> TaskList:
    """One page of up to 100 tasks. `all_pages` reads on from there to the end."""
    with Inputs() as check:
        access = check.access(api_key, timeout_s)
        first = check.count("--page", page) or 1
    return _call(access, observer, lambda service: service.tasks(first, all_pages))


def detail(
    task_id: str | int,
    *,
    api_key: str | None = None,
    timeout_s: int | None = None,
    observer: Observer = _SILENT,
) -> TaskDetail:
    """A task as it stands now: its status, its summary, and each video's result if there is one."""
    with Inputs() as check:
        access = check.access(api_key, timeout_s)
        wanted = check.identifier("--task-id", task_id)
    return _call(access, observer, lambda service: service.detail(wanted))


def _call(access: Access, observer: Observer, work: Callable[[Volcengine], Awaitable[T]]) -> T:
    async def connected() -> T:
        async with Volcengine(access, observer.notice) as service:
            return await work(service)

    return run_to_end(connected())
