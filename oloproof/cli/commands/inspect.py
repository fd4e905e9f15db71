from pathlib import Path

import click

from oloproof.cli import options


@click.command("inspect")
@click.argument("run")
@options.config
@click.option("--failures", is_flag=True, help="The cases that failed or are missing.")
@click.option("--case", "case_id", metavar="ID", help="One case, in full.")
def command(run: str, config: Path, failures: bool, case_id: str | None) -> None:
    """Show a run, its failures or one of its cases.

    RUN is a run id, a unique prefix, `latest`, or a run file.
    """
    from oloproof.console import show
    from oloproof.engine.stored import find_run
    from oloproof.model.errors import ConfigError, suggest
    from oloproof.report.cases import case_text, failures_text, overview_text

    found = find_run(run, config)
    if case_id is None:
        return show(failures_text(found) if failures else overview_text(found))
    record = next((record for record in found.cases if record.id == case_id), None)
    if record is None:
        remedy = suggest(case_id, (record.id for record in found.cases[:2000]), "ids")
        raise ConfigError(f"{found.id} has no case `{case_id}`. {remedy}")
    return show(case_text(record, found))
