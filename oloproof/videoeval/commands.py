"""The `videoeval` commands."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import click

from oloproof import options, videoeval
from oloproof.console import TerminalObserver, show, tell, terminal_width


def _shared(command: options.Command) -> options.Command:
    """Add the options that all three commands take."""
    timeout = "For each request. Default: 60, and 600 for an upload."
    for option in (
        click.option("--json", "as_json", is_flag=True, help="Print one JSON document."),
        click.option("--timeout", "timeout_s", metavar="SECONDS", help=timeout),
        click.option("--api-key", help="Default: BYTED_AIRESEARCH_VIDEOEVAL_API_KEY."),
    ):
        command = option(command)
    return command


@click.group("videoeval")
def videoeval_commands() -> None:
    """Have Volcengine evaluate video creatives."""


@videoeval_commands.command("submit")
@click.option("--file", "files", metavar="MP4", multiple=True, help="Up to 50 MB. Repeatable.")
@click.option("--prompt", help="What the evaluation should look at.")
@click.option("--language", metavar="auto|zh|en", help="The language to ask for.")
@click.option("--enable-typical-user", is_flag=True, help="Ask for typical users.")
@click.option("--typical-user-count", metavar="N", help="How many typical users.")
@click.option("--typical-user-selection-mode", metavar="VIEWPOINT|PROFILE", help="How to pick.")
@click.option("--enable-report", is_flag=True, help="Ask for the service's own report.")
@click.option(
    "--attachment-id",
    "attachment_ids",
    metavar="ID",
    multiple=True,
    help="A video that an earlier submit uploaded. Repeatable.",
)
@_shared
def submit(as_json: bool, **asked: Any) -> None:
    """Upload 1 to 10 videos to Volcengine and create a task, without waiting for its result."""
    from oloproof.videoeval.report import submission_text, success_json
    from oloproof.videoeval.tasks import MAY_EXIST

    with _reporting_errors(as_json, interrupted=f"Interrupted. {MAY_EXIST}"):
        task = videoeval.submit(**asked, observer=TerminalObserver("MB"))
        show(success_json(task) if as_json else submission_text(task))


@videoeval_commands.command("list")
@click.option("--page", metavar="N", default="1", help="Each holds up to 100 tasks. Default: 1.")
@click.option("--all", "all_pages", is_flag=True, help="Read on to the last page.")
@_shared
def list_tasks(as_json: bool, **asked: Any) -> None:
    """List the evaluation tasks."""
    from oloproof.videoeval.report import list_text, success_json

    with _reporting_errors(as_json):
        tasks = videoeval.list_tasks(**asked, observer=TerminalObserver())
        show(success_json(tasks) if as_json else list_text(tasks, terminal_width()))


@videoeval_commands.command("detail")
@click.option("--task-id", metavar="ID", required=True, help="From submit or list.")
@click.option("--full", is_flag=True, help="Shorten nothing.")
@click.option("--markdown", type=options.FILE, help="Write the report for a summary or comment.")
@_shared
def detail(full: bool, markdown: Path | None, as_json: bool, **asked: Any) -> None:
    """Show a task's status, and its report once it has finished."""
    from oloproof.files import write_file
    from oloproof.videoeval.report import detail_markdown, detail_text, success_json

    with _reporting_errors(as_json, markdown):
        task = videoeval.detail(**asked, observer=TerminalObserver())
        if markdown:
            write_file(markdown, detail_markdown(task, full).encode())
        show(success_json(task) if as_json else detail_text(task, full))


@contextmanager
def _reporting_errors(
    as_json: bool, markdown: Path | None = None, interrupted: str = "Interrupted."
) -> Iterator[None]:
    from oloproof.files import write_file
    from oloproof.model.errors import ConfigError
    from oloproof.secrets import describe_error
    from oloproof.videoeval.report import error_json, error_markdown

    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        message, exit_code = describe_error(error)
        message = interrupted if isinstance(error, KeyboardInterrupt) else message
        tell(f"Error: {message}")
        if as_json:
            show(error_json(error, message))
        if markdown:
            # Replace an earlier report, so that it is not taken for this call's.
            with suppress(ConfigError):
                write_file(markdown, error_markdown(message).encode())
        raise click.exceptions.Exit(exit_code) from None
