from pathlib import Path

import click

from oloproof.cli import options


@click.command("runs")
@options.config
@click.option("--limit", type=click.IntRange(1), default=20, show_default=True, help="How many.")
def command(config: Path, limit: int) -> None:
    """List the stored runs, newest first."""
    from oloproof.console import show
    from oloproof.engine.stored import has_store, open_store
    from oloproof.report.cases import runs_text

    if not has_store(config):
        return show("There are no runs yet. Make one with `oloproof run`.")
    with open_store(config) as store:
        return show(runs_text(store.listings(limit)))
