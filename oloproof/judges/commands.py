"""The commands `labels` and `evaluators`."""

import sys
from pathlib import Path

import click

from oloproof import options
from oloproof.console import user_name


@click.group("labels")
def labels() -> None:
    """Label a random sample of outputs, to validate a judge."""


@labels.command("export")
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
    from oloproof.judges.sheet import export_sheet
    from oloproof.report.escape import plain_lines
    from oloproof.report.figures import counted
    from oloproof.store import find_run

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


@labels.command("import")
@click.argument("file", type=options.FILE)
@click.option("--by", metavar="NAME", default=user_name, help="Who labelled it. Default: you.")
@options.config
def import_(file: Path, by: str, config: Path) -> None:
    """Take back a sheet from `labels export`, as a spreadsheet saved it."""
    from oloproof.console import show
    from oloproof.judges.sheet import import_sheet
    from oloproof.model.policy import Policy
    from oloproof.report.escape import plain
    from oloproof.report.figures import counted
    from oloproof.suite.suite import build_suite, read_config

    files, document = read_config(config)
    suite = build_suite(document, files, Policy())
    criteria = [metric.id for metric in suite.outline.metrics if metric.judged]
    labelled, changed, blank = import_sheet(files.root, criteria, file, by)
    left = f"; {counted(blank, 'row')} left blank" if blank else ""
    show(f"Imported {counted(labelled, 'label')}, {changed:,} new or changed{left}.")
    name = criteria[0] if len(criteria) == 1 else "CRITERION"
    show(plain(f"Next: run `oloproof evaluators validate {name}`."))


@click.group("evaluators")
def evaluators() -> None:
    """Check a judge against people's labels."""


@evaluators.command("validate")
@click.argument("criterion")
@click.option(
    "--run", "runs", metavar="RUN", multiple=True, help="Look for the labelled outputs here too."
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
@options.config
@options.policy
def validate(
    criterion: str, runs: tuple[str, ...], as_json: bool, config: Path, policies: tuple[Path, ...]
) -> None:
    """Compare a judge with its labels. Exits 0 if it may decide rules, and 3 if not."""
    import msgspec

    from oloproof.console import TerminalObserver, show
    from oloproof.judges.report import validation_text
    from oloproof.judges.validation import validate_judge
    from oloproof.model.errors import ExitCode
    from oloproof.report.json import dumps
    from oloproof.store import find_run
    from oloproof.suite.suite import load_suite

    suite, given = load_suite(config, policies), [find_run(run, config) for run in runs]
    report = validate_judge(suite, criterion, TerminalObserver("outputs"), given)
    document = {"schema": "oloproof.agreement/v1", **msgspec.to_builtins(report)}
    show(dumps(document) if as_json else validation_text(report))
    sys.exit(ExitCode.ALLOW if report.agreement.accepted else ExitCode.INSUFFICIENT_EVIDENCE)
