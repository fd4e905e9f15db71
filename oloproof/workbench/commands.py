"""The commands `workbench`, `workspace`, `push`, `pull` and `collect`."""

import shlex
from pathlib import Path
from typing import Any

import click

from oloproof import options
from oloproof.console import say, show, tell
from oloproof.features import require_extra
from oloproof.report.escape import plain


def _existing_suite(_context: click.Context, _option: click.Parameter, config: Path) -> Path:
    """Refuse a mistyped --config. A suite that is written in Python has a store but no config."""
    from oloproof.store import has_store
    from oloproof.suite.suite import read_config

    if config.name != _CONFIG.name or not (config == _CONFIG or has_store(config)):
        read_config(config)
    return config


_CONFIG = Path("oloproof.yaml")
suite = click.option(
    "--config",
    type=options.FILE,
    default=_CONFIG,
    show_default=True,
    callback=_existing_suite,
    help="The suite.",
)


@click.command("workbench")
@click.argument("run_files", metavar="[RUN_FILE]...", nargs=-1, type=options.FILE)
@suite
@click.option("--port", type=options.PORT, default=8420, show_default=True, help="0: any free one.")
@click.option("--by", metavar="NAME", help="Who is labelling. Default: your user name.")
def workbench(run_files: tuple[Path, ...], config: Path, port: int, by: str | None) -> None:
    """Browse runs, cases and media, and label outputs, on this machine only."""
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
    from oloproof.workbench.records import Records

    is_new = not (data / "workspace.db").exists()
    show(Records(data).add_person(name))
    if is_new:
        tell(
            f"This made a new workspace in {data.absolute()}, and the token works only there. "
            "For a workspace that exists already, name its folder with --data."
        )


@workspace.command()
@click.argument("name")
@data
def revoke(name: str, data: Path) -> None:
    """End a person's token and sessions at once. Their labels stay."""
    from oloproof.workbench.records import Records

    stopped = Records(data, create=False).revoke(name)
    show(f"Revoked the token of {name}.")
    for url in stopped:
        show(f"Their collector at {url} is no longer used. Start it again with another token.")


@workspace.command()
@data
def people(data: Path) -> None:
    """List who has a token."""
    from oloproof.workbench.records import Records

    show("\n".join(Records(data, create=False).people()) or "Nobody has a token.")


@click.command("push")
@click.argument("run")
@options.workspace
@suite
def push(run: str, workspace: str, config: Path) -> None:
    """Send a run and its baseline to a workspace, within `egress`. Media bytes are never sent.

    RUN is a run id, a unique prefix, `latest`, or a run file.
    """
    from oloproof.store import find_run
    from oloproof.workbench.client import WorkspaceClient

    client, found = WorkspaceClient(workspace), find_run(run, config)
    withheld, lacking = client.push(found, config)
    if lacking:
        tell(plain(f"Its baseline {lacking} is not here. Push that too, to see the comparison."))
    show(f"Withheld: {', '.join([*withheld, 'media bytes'])}.")
    show(plain(f"Pushed to {client.origin}/runs/{found.id}"))


@click.command("pull")
@options.workspace
@suite
def pull(workspace: str, config: Path) -> None:
    """Bring the labels made in a workspace into this project."""
    from oloproof.judges.files import labels_file
    from oloproof.report.figures import counted
    from oloproof.workbench.client import WorkspaceClient

    changed = WorkspaceClient(workspace).pull(config)
    for criterion, count in changed.items():
        show(plain(f"{criterion}: {counted(count, 'label')} changed in {labels_file(criterion)}"))
        if count:
            say(f"Next: run `oloproof evaluators validate {shlex.quote(criterion)}`.")
    if not changed:
        show("The workspace has no labels for this project.")


@click.command("collect")
@click.argument("run_files", metavar="[RUN_FILE]...", nargs=-1, type=options.FILE)
@options.workspace
@suite
@options.listening(8440)
def collect(
    run_files: tuple[Path, ...], workspace: str, config: Path, url: str | None, **where: Any
) -> None:
    """Serve case content and media straight to the browsers of a workspace's viewers."""
    require_extra("workbench")
    from oloproof.workbench.collector import serve_collector
    from oloproof.workbench.site import Listener

    with Listener(**where) as listener:
        serve_collector(config, run_files, workspace, listener, url)
