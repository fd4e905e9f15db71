"""The commands `workbench`, `workspace`, `push`, `pull` and `collect`."""

from pathlib import Path
from typing import Any

import click

from oloproof import options


@click.command("workbench")
@click.argument("run_files", metavar="[RUN_FILE]...", nargs=-1, type=options.FILE)
@options.config
@click.option("--port", type=options.PORT, default=8420, show_default=True, help="0: any free one.")
@click.option("--by", metavar="NAME", help="Who is labelling. Default: your user name.")
def workbench(run_files: tuple[Path, ...], config: Path, port: int, by: str | None) -> None:
    """Browse runs, cases and media, and label outputs, on this machine only."""
    from oloproof.features import require_extra

    require_extra("workbench")
    from oloproof.workbench.app import serve_workbench

    serve_workbench(config, run_files, port, by)


data = click.option(
    "--data",
    type=click.Path(file_okay=False, path_type=Path),
    default="oloproof-workspace",
    show_default=True,
    help="The workspace's folder.",
)


@click.group("workspace")
def workspace() -> None:
    """Host the workbench for a team, and manage who may use it."""


@workspace.command()
@data
@options.listening(8430)
def serve(data: Path, url: str | None, **where: Any) -> None:
    """Serve the runs that are pushed here."""
    from oloproof.features import require_extra

    require_extra("workbench")
    from oloproof.workbench.site import Listener
    from oloproof.workbench.workspace import serve_workspace

    with Listener(**where) as listener:
        serve_workspace(data, listener, url)


@workspace.command()
@click.argument("name")
@data
def add(name: str, data: Path) -> None:
    """Print a new token for a person. It is shown only this once."""
    from oloproof.console import show
    from oloproof.workbench.records import Records

    show(Records(data).add_person(name))


@workspace.command()
@click.argument("name")
@data
def revoke(name: str, data: Path) -> None:
    """End a person's token and sessions at once. Their labels stay."""
    from oloproof.console import show
    from oloproof.workbench.records import Records

    Records(data, create=False).revoke(name)
    show(f"Revoked the token of {name}.")


@workspace.command()
@data
def people(data: Path) -> None:
    """List who has a token."""
    from oloproof.console import show
    from oloproof.workbench.records import Records

    show("\n".join(Records(data, create=False).people()) or "Nobody has a token.")


@click.command("push")
@click.argument("run")
@options.workspace
@options.config
def push(run: str, workspace: str, config: Path) -> None:
    """Send a run to a workspace, within `egress`. Media bytes are never sent.

    RUN is a run id, a unique prefix, `latest`, or a run file.
    """
    from oloproof.console import show
    from oloproof.report.escape import plain
    from oloproof.store import find_run
    from oloproof.workbench.client import WorkspaceClient

    client, found = WorkspaceClient(workspace), find_run(run, config)
    withheld = client.push(found, config)
    show(f"Withheld: {', '.join([*withheld, 'media bytes'])}.")
    show(plain(f"Pushed to {client.origin}/runs/{found.id}"))


@click.command("pull")
@options.workspace
@options.config
def pull(workspace: str, config: Path) -> None:
    """Bring the labels made in a workspace into this project."""
    from oloproof.console import show
    from oloproof.judges.files import labels_file
    from oloproof.report.escape import plain
    from oloproof.report.figures import counted
    from oloproof.workbench.client import WorkspaceClient

    changed = WorkspaceClient(workspace).pull(config)
    for criterion, count in changed.items():
        show(plain(f"{criterion}: {counted(count, 'label')} changed in {labels_file(criterion)}"))
    if not changed:
        show("The workspace has no labels for this project.")


@click.command("collect")
@click.argument("run_files", metavar="[RUN_FILE]...", nargs=-1, type=options.FILE)
@options.workspace
@options.config
@options.listening(8440)
def collect(
    run_files: tuple[Path, ...], workspace: str, config: Path, url: str | None, **where: Any
) -> None:
    """Serve case content and media straight to the browsers of a workspace's viewers."""
    from oloproof.features import require_extra

    require_extra("workbench")
    from oloproof.workbench.collector import serve_collector
    from oloproof.workbench.site import Listener

    with Listener(**where) as listener:
        serve_collector(config, run_files, workspace, listener, url)
