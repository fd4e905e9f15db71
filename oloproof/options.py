"""The command-line options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])
FILE = click.Path(dir_okay=False, path_type=Path)
PORT = click.IntRange(0, 65535)

config = click.option(
    "--config", type=FILE, default="oloproof.yaml", show_default=True, help="The suite."
)
policy = click.option(
    "--policy",
    "policies",
    type=FILE,
    multiple=True,
    help="Use this instead of release.yaml and compare.yaml. Repeatable.",
)
baseline = click.option("--baseline", metavar="RUN", help="The run to compare with.")
url = click.option("--url", help="The deployment to test. A bare origin keeps the suite's path.")
system_version = click.option("--system-version", help="Names what is being tested.")
workspace = click.option(
    "--workspace",
    metavar="URL",
    required=True,
    envvar="OLOPROOF_WORKSPACE",
    show_envvar=True,
    help="The workspace's address. Your token is read from OLOPROOF_TOKEN.",
)


def _together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


deciding = _together(
    config,
    policy,
    click.option("--accept", is_flag=True, help="Clear MANUAL_REVIEW, in your name."),
    click.option("--override", metavar="REASON", help="Clear an overridable rule's block."),
    click.option("--json", "as_json", is_flag=True, help="Print one JSON document."),
    click.option("--markdown", type=FILE, help="Write the pull request comment."),
    click.option("--junit", type=FILE, help="Write JUnit XML, a test for each rule."),
)


def listening(port: int) -> Callable[[Command], Command]:
    """The options of a command that serves pages."""
    return _together(
        click.option("--host", default="127.0.0.1", show_default=True, help="To listen on."),
        click.option("--port", type=PORT, default=port, show_default=True, help="To listen on."),
        click.option("--url", help="The address that browsers use, if it is another."),
        click.option("--cert", "certificate", type=FILE, help="Serve HTTPS with it."),
        click.option("--key", type=FILE, help="The certificate's private key."),
    )
