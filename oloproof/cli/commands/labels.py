from pathlib import Path

import click

from oloproof.cli import options
from oloproof.console import user_name


@click.group("labels")
def command() -> None:
    """Label a random sample of outputs, to validate a judge."""


@command.command("export")
@click.argument("run")
@click.option("--criterion", required=True, help="The judge's criterion.")
@click.option(
    "--sample",
    type=click.IntRange(1, 10_000),
    default=40,
    show_default=True,
    help="How many outputs. A larger sample starts with the smaller one.",
)
@click.option("--out", type=options.FILE, required=True, help="The CSV file to write.")
@options.config
def export(run: str, criterion: str, sample: int, out: Path, config: Path) -> None:
    """Write a random sample as CSV, without the judge's verdicts.

    RUN is a run id, a unique prefix, `latest`, or a run file.
    """
    from oloproof.console import show
    from oloproof.engine.label_sheet import export_sheet
    from oloproof.engine.stored import find_run
    from oloproof.report.figures import counted
    from oloproof.report.inert import plain_lines

    root = config.absolute().parent
    drawn, labelled = export_sheet(root, find_run(run, config), criterion, sample, out)
    short = ", which is all that the run has" if drawn < sample else ""
    done = f"; {labelled:,} labelled already" if labelled else ""
    show(
        plain_lines(
            f"Wrote {counted(drawn, 'output')} to {out}{short}{done}.\n"
            "Next: fill in `passed` with true or false, from the top and skipping none, then run "
            f"`oloproof labels import {out}`."
        )
    )


@command.command("import")
@click.argument("file", type=options.FILE)
@click.option("--by", metavar="NAME", default=user_name, help="Who labelled it. Default: you.")
@options.config
def import_(file: Path, by: str, config: Path) -> None:
    """Take back a sheet from `labels export`, as a spreadsheet saved it."""
    from oloproof.console import show
    from oloproof.engine.label_sheet import import_sheet
    from oloproof.model.policy import Policy
    from oloproof.report.figures import counted
    from oloproof.report.inert import plain
    from oloproof.suite.suite import build_suite, read_config

    files, document = read_config(config)
    suite = build_suite(document, files, Policy())
    criteria = [metric.id for metric in suite.outline.metrics if metric.judged]
    labelled, changed, blank = import_sheet(files.root, criteria, file, by)
    left = f"; {counted(blank, 'row')} left blank" if blank else ""
    show(f"Imported {counted(labelled, 'label')}, {changed:,} new or changed{left}.")
    name = criteria[0] if len(criteria) == 1 else "CRITERION"
    show(plain(f"Next: run `oloproof evaluators validate {name}`."))
