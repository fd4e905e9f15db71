from pathlib import Path

import click

from oloproof.cli import options


@click.command("merge")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@options.config
@click.option("--out", type=options.FILE, required=True, help="The run file to write.")
def command(files: tuple[str, ...], config: Path, out: Path) -> None:
    """Join the shards of a run into one run file."""
    from oloproof.console import show
    from oloproof.engine.shards import merge_runs
    from oloproof.engine.stored import find_run, save_run
    from oloproof.report.inert import plain

    run = merge_runs([find_run(name, config) for name in files])
    save_run(run, out)
    lost = " The cases of the others are missing." if run.lost_shards else ""
    show(plain(f"Merged {len(run.shards)} of {run.shard_count} shards into {out}.{lost}"))
    if run.lost_shards:
        raise click.exceptions.Exit(3)
