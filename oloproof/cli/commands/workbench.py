from pathlib import Path

import click

from oloproof.cli import options


@click.command("workbench")
@click.argument("run_files", metavar="[RUN_FILE]...", nargs=-1, type=options.FILE)
@options.config
@click.option("--port", type=options.PORT, default=8420, show_default=True, help="0: any free one.")
@click.option("--by", metavar="NAME", help="Who is labelling. Default: your user name.")
def command(run_files: tuple[Path, ...], config: Path, port: int, by: str | None) -> None:
    """Browse runs, cases and media, and label outputs, on this machine only."""
    from oloproof.model.extras import require_extra

    require_extra("workbench")
    from oloproof.workbench.local import serve_workbench

    serve_workbench(config, run_files, port, by)
