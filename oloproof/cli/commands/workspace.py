from pathlib import Path
from typing import Any

import click

from oloproof.cli import options

data = click.option(
    "--data",
    type=click.Path(file_okay=False, path_type=Path),
    default="oloproof-workspace",
    show_default=True,
    help="The workspace's folder.",
)


@click.group("workspace")
def command() -> None:
    """Host the workbench for a team, and manage who may use it."""


@command.command()
@data
@options.listening(8430)
def serve(data: Path, url: str | None, **where: Any) -> None:
    """Serve the runs that are pushed here."""
    from oloproof.model.extras import require_extra

    require_extra("workbench")
    from oloproof.workbench.hosted.workspace import serve_workspace
    from oloproof.workbench.serving import Listener

    with Listener(**where) as listener:
        serve_workspace(data, listener, url)


@command.command()
@click.argument("name")
@data
def add(name: str, data: Path) -> None:
    """Print a new token for a person. It is shown only this once."""
    from oloproof.console import show
    from oloproof.workbench.hosted.records import Records

    show(Records(data).add_person(name))


@command.command()
@click.argument("name")
@data
def revoke(name: str, data: Path) -> None:
    """End a person's token and sessions at once. Their labels stay."""
    from oloproof.console import show
    from oloproof.workbench.hosted.records import Records

    Records(data, create=False).revoke(name)
    show(f"Revoked the token of {name}.")


@command.command()
@data
def people(data: Path) -> None:
    """List who has a token."""
    from oloproof.console import show
    from oloproof.workbench.hosted.records import Records

    show("\n".join(Records(data, create=False).people()) or "Nobody has a token.")
