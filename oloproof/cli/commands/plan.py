from pathlib import Path

import click

from oloproof.cli import options


@click.command("plan")
@click.argument("run")
@options.config
@options.policy
@options.baseline
def command(run: str, config: Path, policies: tuple[Path, ...], baseline: str | None) -> None:
    """Estimate how many cases would settle each rule.

    RUN is a run id, a unique prefix, `latest`, or a run file.
    """
    from oloproof.console import show
    from oloproof.engine.stored import decide_stored, find_run
    from oloproof.gate.planning import plan_rules
    from oloproof.report.sizing import plan_text

    new = find_run(run, config)
    old = None if baseline is None else find_run(baseline, config, new.cases)
    result = decide_stored(new, old, config, policies, gating=False)
    show(plan_text(plan_rules(result), result) or "There is no policy, so nothing to settle.")
