from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from oloproof.cli import options

if TYPE_CHECKING:
    from oloproof.model.result import Result


@click.command("compare")
@click.argument("candidate")
@click.argument("baseline")
@options.config
@options.policy
@options.reports
def command(
    candidate: str, baseline: str, config: Path, policies: tuple[Path, ...], **asked: Any
) -> None:
    """Compare two runs case by case, and decide the policy.

    Each is a run id, a unique prefix, `latest`, or a run file.
    """
    from oloproof.cli.reports import Reports
    from oloproof.console import TerminalObserver
    from oloproof.engine.stored import decide_stored, find_run

    reports = Reports(**asked)

    def decide() -> "Result":
        new = find_run(candidate, config)
        old = find_run(baseline, config, new.cases)
        return decide_stored(new, old, config, policies, reports.accepted_by, TerminalObserver())

    reports.deliver(decide, as_comparison=True)
