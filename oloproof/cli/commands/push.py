from pathlib import Path

import click

from oloproof.cli import options


@click.command("push")
@click.argument("run")
@options.workspace
@options.config
def command(run: str, workspace: str, config: Path) -> None:
    """Send a run to a workspace, within `egress`. Media bytes are never sent.

    RUN is a run id, a unique prefix, `latest`, or a run file.
    """
    from oloproof.console import show
    from oloproof.engine.stored import find_run
    from oloproof.report.inert import plain
    from oloproof.workbench.hosted.client import WorkspaceClient

    client, found = WorkspaceClient(workspace), find_run(run, config)
    withheld = client.push(found, config)
    show(f"Withheld: {', '.join([*withheld, 'media bytes'])}.")
    show(plain(f"Pushed to {client.origin}/runs/{found.id}"))
