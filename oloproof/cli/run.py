"""The commands that decide: `run`, `gate` and `compare`, and `merge` for shards."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from oloproof import options
from oloproof.console import has_colour, show, tell, user_name
from oloproof.egress import PRIVATE_REPOSITORY_EGRESS, egress_of, restrict_result
from oloproof.files import write_file
from oloproof.model.result import Result
from oloproof.report.json import error_json, result_json
from oloproof.secrets import describe_error

if TYPE_CHECKING:
    from oloproof.model.run import Run


@dataclass(frozen=True)
class Reports:
    accept: bool
    as_json: bool
    markdown: Path | None
    junit: Path | None

    @property
    def accepted_by(self) -> str | None:
        return user_name() if self.accept else None

    def deliver(self, decide: Callable[[], Result], as_comparison: bool = False) -> NoReturn:
        try:
            result = decide()
            self._write_files(result)
        except (Exception, KeyboardInterrupt) as error:
            if not isinstance(error, click.exceptions.Exit):
                self._report_error(*describe_error(error))
            raise
        from oloproof.report.terminal import comparison_text, run_text

        colour = has_colour() and not self.as_json
        text = comparison_text(result) if as_comparison else run_text(result, colour)
        if self.as_json:
            tell(text)
        show(result_json(result) if self.as_json else text)
        sys.exit(result.exit_code)

    def _write_files(self, result: Result) -> None:
        if not (self.markdown or self.junit):
            return
        from oloproof.report.junit import result_junit
        from oloproof.report.markdown import Framing, comment

        result = restrict_result(result, egress_of(result.run, PRIVATE_REPOSITORY_EGRESS))
        if self.markdown:
            write_file(self.markdown, comment(result, Framing()).encode())
        if self.junit:
            write_file(self.junit, result_junit(result).encode())

    def _report_error(self, message: str, exit_code: int) -> None:
        """An earlier run's files must not be left to speak for this one."""
        from oloproof.report.junit import error_junit
        from oloproof.report.markdown import Framing, error_comment

        if self.as_json:
            show(error_json(message, exit_code))
        if self.markdown:
            write_file(self.markdown, error_comment(message, exit_code, Framing()).encode())
        if self.junit:
            write_file(self.junit, error_junit(message).encode())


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
def run(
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
    from oloproof.console import TerminalObserver
    from oloproof.engine.comparison import run_and_decide, run_live_baseline
    from oloproof.engine.runner import RunOptions, run_suite
    from oloproof.engine.shards import Shard
    from oloproof.run_file import save_run
    from oloproof.store import find_run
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
    from oloproof.report.escape import plain
    from oloproof.report.json import undecided_json
    from oloproof.run_file import save_run

    if out:
        save_run(run, out)
    summary, exit_code = shard_outcome(run)
    if as_json:
        tell(summary)
    show(undecided_json(run, exit_code) if as_json else plain(summary))
    raise click.exceptions.Exit(exit_code)


@click.command("gate")
@click.argument("run")
@options.config
@options.policy
@options.reports
def gate(run: str, config: Path, policies: tuple[Path, ...], **asked: Any) -> None:
    """Decide a stored run again, without calling the system.

    RUN is a run id, a unique prefix, `latest`, or a run file.
    """
    from oloproof.engine.comparison import decide_stored
    from oloproof.store import find_run

    reports = Reports(**asked)
    reports.deliver(
        lambda: decide_stored(find_run(run, config), None, config, policies, reports.accepted_by)
    )


@click.command("compare")
@click.argument("candidate")
@click.argument("baseline")
@options.config
@options.policy
@options.reports
def compare(
    candidate: str, baseline: str, config: Path, policies: tuple[Path, ...], **asked: Any
) -> None:
    """Compare two runs case by case, and decide the policy.

    Each is a run id, a unique prefix, `latest`, or a run file.
    """
    from oloproof.console import TerminalObserver
    from oloproof.engine.comparison import decide_stored
    from oloproof.store import find_run

    reports = Reports(**asked)

    def decide() -> "Result":
        new = find_run(candidate, config)
        old = find_run(baseline, config, new.cases)
        return decide_stored(new, old, config, policies, reports.accepted_by, TerminalObserver())

    reports.deliver(decide, as_comparison=True)


@click.command("merge")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@options.config
@click.option("--out", type=options.FILE, required=True, help="The run file to write.")
def merge(files: tuple[str, ...], config: Path, out: Path) -> None:
    """Join the shards of a run into one run file."""
    from oloproof.console import show
    from oloproof.engine.shards import merge_runs
    from oloproof.report.escape import plain
    from oloproof.run_file import save_run
    from oloproof.store import find_run

    run = merge_runs([find_run(name, config) for name in files])
    save_run(run, out)
    lost = " The cases of the others are missing." if run.lost_shards else ""
    show(plain(f"Merged {len(run.shards)} of {run.shard_count} shards into {out}.{lost}"))
    if run.lost_shards:
        raise click.exceptions.Exit(3)
