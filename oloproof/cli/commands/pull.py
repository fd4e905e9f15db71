from pathlib import Path

import click

from oloproof.cli import options


@click.command("pull")
@options.workspace
@options.config
def command(workspace: str, config: Path) -> None:
    """Bring the labels made in a workspace into this project."""
    from oloproof.console import show
    from oloproof.report.figures import counted
    from oloproof.report.inert import plain
    from oloproof.suite.judge_files import labels_file
    from oloproof.workbench.hosted.client import WorkspaceClient

    changed = WorkspaceClient(workspace).pull(config)
    for criterion, count in changed.items():
        show(plain(f"{criterion}: {counted(count, 'label')} changed in {labels_file(criterion)}"))
    if not changed:
        show("The workspace has no labels for this project.")
