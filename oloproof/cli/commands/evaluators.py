import sys
from pathlib import Path

import click

from oloproof.cli import options


@click.group("evaluators")
def command() -> None:
    """Check a judge against people's labels."""


@command.command("validate")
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
    from oloproof.engine.stored import find_run
    from oloproof.engine.validating import validate_judge
    from oloproof.model.errors import ExitCode
    from oloproof.report.json_result import dumps
    from oloproof.report.validation import validation_text
    from oloproof.suite.suite import load_suite

    suite, given = load_suite(config, policies), [find_run(run, config) for run in runs]
    report = validate_judge(suite, criterion, TerminalObserver("outputs"), given)
    document = {"schema": "oloproof.agreement/v1", **msgspec.to_builtins(report)}
    show(dumps(document) if as_json else validation_text(report))
    sys.exit(ExitCode.ALLOW if report.agreement.accepted else ExitCode.INSUFFICIENT_EVIDENCE)
