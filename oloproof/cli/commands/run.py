from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from oloproof.cli import options

if TYPE_CHECKING:
    from oloproof.model.result import Result
    from oloproof.model.run import Run


@click.command("run")
@options.config
@options.policy
@options.url
@options.system_version
@options.baseline
@click.option("--baseline-url", help="Run the baseline live against this deployment.")
@click.option("--out", type=options.FILE, help="Write the run file.")
@click.option("--reuse/--fresh", default=None, help="Use stored outputs, or call again.")
@click.option("--shard", metavar="I/N", help="Run one share of the cases, for `merge`.")
@options.reports
def command(
    config: Path,
    policies: tuple[Path, ...],
    url: str | None,
    system_version: str | None,
    baseline: str | None,
    baseline_url: str | None,
    out: Path | None,
    reuse: bool | None,
    shard: str | None,
    **asked: Any,
) -> None:
    """Run the suite against the system, and decide its policy."""
    if baseline is not None and baseline_url is not None:
        raise click.UsageError("Give --baseline or --baseline-url, not both.")
    if out and baseline and out.resolve() == Path(baseline).resolve():
        raise click.UsageError("--out would overwrite the baseline. Name another file.")
    from oloproof.cli.reports import Reports
    from oloproof.console import TerminalObserver
    from oloproof.engine.evaluating import run_and_decide, run_live_baseline
    from oloproof.engine.options import RunOptions
    from oloproof.engine.running import run_suite
    from oloproof.engine.shards import Shard
    from oloproof.engine.stored import find_run, save_run
    from oloproof.suite.suite import load_suite

    reports = Reports(**asked)

    def decide() -> "Result":
        loaded = load_suite(config, policies)
        suite = loaded.aimed_at(url, system_version)
        how = RunOptions(
            baseline=None if baseline is None else find_run(baseline, config, suite.records()),
            reuse=suite.config.reuse if reuse is None else reuse,
            whole=out is not None and baseline is None and baseline_url is None,
            shard=None if shard is None else Shard.parse(shard),
            observer=TerminalObserver(),
        )
        if how.shard:
            _finish_shard(run_suite(suite, how), out, reports.as_json)
        if baseline_url is not None:
            how = replace(how, baseline=run_live_baseline(loaded, baseline_url, suite, how))
        result = run_and_decide(suite, how, reports.accepted_by)
        if out:
            save_run(result.run, out)
        return result

    reports.deliver(decide)


def _finish_shard(run: "Run", out: Path | None, as_json: bool) -> None:
    from oloproof.console import show, tell
    from oloproof.engine.shards import shard_outcome
    from oloproof.engine.stored import save_run
    from oloproof.report.inert import plain
    from oloproof.report.json_result import undecided_json

    if out:
        save_run(run, out)
    summary, exit_code = shard_outcome(run)
    if as_json:
        tell(summary)
    show(undecided_json(run, exit_code) if as_json else plain(summary))
    raise click.exceptions.Exit(exit_code)
