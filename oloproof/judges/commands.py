"""The commands `labels` and `evaluators`."""

import sys
from contextlib import suppress
from pathlib import Path

import click

from oloproof import options
from oloproof.console import user_name
from oloproof.model.errors import ConfigError, ExitCode
from oloproof.model.run import Run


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
@click.option(
    "--baseline", metavar="RUN", help="For a pairwise judge: the baseline, if it is not stored."
)
@options.config
def export(
    run: str, criterion: str, sample: int, out: Path, baseline: str | None, config: Path
) -> None:
    """Write a random sample as CSV, without the judge's verdicts.

    RUN is a run id, a unique prefix, `latest`, or a run file.
    """
    from oloproof.console import say
    from oloproof.judges.labels import judged_metric, label_choices, label_name
    from oloproof.judges.sheet import export_sheet
    from oloproof.report.figures import counted
    from oloproof.store import find_run

    found = find_run(run, config)
    metric = judged_metric(found, criterion)
    compared = _baseline_of(found, baseline, config) if metric.kind == "preference" else None
    drawn, labelled = export_sheet(
        config.absolute().parent, found, criterion, sample, out, compared
    )
    short = ", which is all that the run has" if drawn < sample else ""
    done = f"; {labelled:,} labelled already" if labelled else ""
    say(
        f"Wrote {counted(drawn, 'output')} to {out}{short}{done}.",
        f"Next: fill in `{label_name(metric)}` with {label_choices(metric)}, from the top and "
        f"skipping none, then run `oloproof labels import {out}`.",
    )


def _baseline_of(run: Run, given: str | None, config: Path) -> Run | None:
    """The baseline that was named, or else the run's own if it is in the store."""
    from oloproof.store import find_run

    if given:
        return find_run(given, config)
    with suppress(ConfigError):
        if run.alignment and run.alignment.baseline_id:
            return find_run(run.alignment.baseline_id, config)
    return None


@labels.command("import")
@click.argument("file", type=options.FILE)
@click.option("--by", metavar="NAME", default=user_name, help="Who labelled it. Default: you.")
@options.config
def import_(file: Path, by: str, config: Path) -> None:
    """Take back a sheet from `labels export`, as a spreadsheet saved it."""
    from oloproof.console import say
    from oloproof.judges.files import judges_of
    from oloproof.judges.sheet import import_sheet
    from oloproof.model.policy import Policy
    from oloproof.report.figures import counted
    from oloproof.suite.suite import build_suite, read_config

    files, document = read_config(config)
    suite = build_suite(document, files, Policy())
    judges = list(judges_of(suite.outline).values())
    done = import_sheet(files.root, judges, file, by)
    left = f"; {counted(done.blank, 'row')} left blank" if done.blank else ""
    say(f"Imported {counted(done.labelled, 'label')}, {done.changed:,} new or changed{left}.")
    for conflict in done.conflicts:
        say(f"Conflict on {conflict}")
    if done.conflicts:
        say("To settle a conflict, export the sheet again and change the cell.")
    name = judges[0].id if len(judges) == 1 else "CRITERION"
    say(f"Next: run `oloproof evaluators validate {name}`.")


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

    from oloproof.console import TerminalObserver, show, terminal_width
    from oloproof.judges.report import validation_text
    from oloproof.judges.validation import validate_judge
    from oloproof.report.json import dumps
    from oloproof.store import find_run
    from oloproof.suite.suite import load_suite

    suite, given = load_suite(config, policies), [find_run(run, config) for run in runs]
    report = validate_judge(suite, criterion, TerminalObserver("outputs"), given)
    document = {"schema": "oloproof.agreement/v1", **msgspec.to_builtins(report)}
    show(dumps(document) if as_json else validation_text(report, terminal_width()))
    sys.exit(ExitCode.ALLOW if report.agreement.accepted else ExitCode.INSUFFICIENT_EVIDENCE)
