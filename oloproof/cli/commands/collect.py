from pathlib import Path
from typing import Any

import click

from oloproof.cli import options


@click.command("collect")
@click.argument("run_files", metavar="[RUN_FILE]...", nargs=-1, type=options.FILE)
@options.workspace
@options.config
@options.listening(8440)
def command(
    run_files: tuple[Path, ...], workspace: str, config: Path, url: str | None, **where: Any
) -> None:
    """Serve case content and media straight to the browsers of a workspace's viewers."""
    from oloproof.model.extras import require_extra

    require_extra("workbench")
    from oloproof.workbench.hosted.collector import serve_collector
    from oloproof.workbench.serving import Listener

    with Listener(**where) as listener:
        serve_collector(config, run_files, workspace, listener, url)
