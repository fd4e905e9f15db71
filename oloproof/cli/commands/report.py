from pathlib import Path

import click

from oloproof.cli import options


@click.command("report")
@click.argument("run")
@click.option("--out", type=options.FILE, required=True, help="The HTML file to write.")
@options.baseline
@options.config
@options.policy
def command(
    run: str, out: Path, baseline: str | None, config: Path, policies: tuple[Path, ...]
) -> None:
    """Write a run, or a comparison, as one offline HTML file.

    RUN is a run id, a unique prefix, `latest`, or a run file.
    """
    from oloproof.console import TerminalObserver, show
    from oloproof.engine.stored import decide_stored, find_run
    from oloproof.privacy.content import PRIVATE_REPOSITORY_EGRESS, egress_of, restrict_result
    from oloproof.report.html import report_html
    from oloproof.report.inert import plain
    from oloproof.store.run_file import write_file

    new = find_run(run, config)
    old = None if baseline is None else find_run(baseline, config, new.cases)
    result = decide_stored(new, old, config, policies, observer=TerminalObserver(), gating=False)
    result = restrict_result(result, egress_of(new, PRIVATE_REPOSITORY_EGRESS))
    write_file(out, report_html(result).encode())
    show(plain(f"Wrote {out} (gate: {result.gate})."))
