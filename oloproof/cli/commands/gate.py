from pathlib import Path
from typing import Any

import click

from oloproof.cli import options


@click.command("gate")
@click.argument("run")
@options.config
@options.policy
@options.reports
def command(run: str, config: Path, policies: tuple[Path, ...], **asked: Any) -> None:
    """Decide a stored run again, without calling the system.

    RUN is a run id, a unique prefix, `latest`, or a run file.
    """
    from oloproof.cli.reports import Reports
    from oloproof.engine.stored import decide_stored, find_run

    reports = Reports(**asked)
    reports.deliver(
        lambda: decide_stored(find_run(run, config), None, config, policies, reports.accepted_by)
    )
