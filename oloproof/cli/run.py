"""The commands that decide: `run`, `gate` and `compare`, and `merge` for shards."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import click

from oloproof import options
from oloproof.console import (
    TerminalObserver,
    has_colour,
    say,
    show,
    tell,
    terminal_width,
    user_name,
)
from oloproof.egress import PRIVATE_REPOSITORY_EGRESS, egress_of, restrict_result
from oloproof.engine.comparison import carry_history
from oloproof.engine.runner import RunOptions, run_suite
from oloproof.engine.shards import Shard, merge_runs, shard_outcome
from oloproof.engine.stored_runs import (
    Deciding,
    decide_stored,
    find_baseline,
    import_and_decide,
    run_and_decide,
    save_baseline,
)
from oloproof.files import check_outputs, write_file
from oloproof.model.errors import ConfigError, ExitCode
from oloproof.model.policy import Override
from oloproof.model.result import Result
from oloproof.report.json import error_json, result_json, undecided_json
from oloproof.run_file import save_run, supersede
from oloproof.secrets import describe_error
from oloproof.store import find_run
from oloproof.suite.suite import Suite, load_suite, names_results


@dataclass(frozen=True)
class Request:
    """The options that `run`, `gate` and `compare` share, and the reports that they ask for."""

    config: Path
    policies: tuple[Path, ...]
    accept: bool
    override: str | None
    as_json: bool
    markdown: Path | None
    junit: Path | None

    def deciding(self) -> Deciding:
        accepted_by = user_name() if self.accept else None
        override = None if self.override is None else Override(user_name(), self.override)
        return Deciding(self.config, TerminalObserver(), self.policies, accepted_by, override)

    @contextmanager
    def reporting(self, *inputs: object, out: Path | None = None) -> Iterator[None]:
        """Check the outputs and retire their earlier content. Report an error in each format."""
        checked = False
        try:
            check_outputs(
                {"run file": out, "comment": self.markdown, "JUnit report": self.junit}, inputs
            )
            checked = True
            for path in (self.markdown, self.junit):
                if path and path.is_file():
                    path.resolve().unlink()
            if out:
                supersede(out)
            yield
        except (Exception, KeyboardInterrupt) as error:
            # These reports may leave the machine, so they get the message without case content.
            public = ConfigError(error.public) if isinstance(error, ConfigError) else error
            message, exit_code = describe_error(public)
            if self.as_json:
                show(error_json(message, exit_code))
            if checked:
                self._write_error(message, exit_code)
            raise

    def deliver(self, result: Result, as_comparison: bool = False) -> NoReturn:
        from oloproof.report.terminal import comparison_text, run_text

        if self.markdown or self.junit:
            self._write(restrict_result(result, egress_of(result.run, PRIVATE_REPOSITORY_EGRESS)))
        if as_comparison:
            text = comparison_text(result, terminal_width())
        else:
            text = run_text(result, has_colour() and not self.as_json, width=terminal_width())
        if self.as_json:
            tell(text)
            egress = result.run.egress
            text = result_json(result if egress is None else restrict_result(result, egress))
        show(text)
        sys.exit(result.exit_code)

    def _write(self, result: Result) -> None:
        from oloproof.report.junit import result_junit
        from oloproof.report.markdown import Framing, comment

        if self.markdown:
            write_file(self.markdown, comment(result, Framing()).encode())
        if self.junit:
            write_file(self.junit, result_junit(result).encode())

    def _write_error(self, message: str, exit_code: int) -> None:
        from oloproof.report.junit import error_junit
        from oloproof.report.markdown import Framing, error_comment

        if self.markdown:
            write_file(self.markdown, error_comment(message, exit_code, Framing()).encode())
        if self.junit:
            write_file(self.junit, error_junit(message).encode())


@click.command("run")
@options.url
@options.system_version
@options.baseline
@click.option("--baseline-url", help="Run the baseline live against this deployment.")
@click.option("--out", type=options.FILE, help="Write the run file.")
@click.option("--reuse/--fresh", default=None, help="Use stored outputs, or call again.")
@click.option("--shard", metavar="I/N", help="Run one share of the cases, for `merge`.")
@click.option(
    "--results", metavar="FILE", multiple=True, help="Decide another tool's results. Repeatable."
)
@options.deciding
def run(results: tuple[str, ...], system_version: str | None, **given: Any) -> None:
    """Run the suite against the system, or read another tool's results, and decide the policy."""
    url, shard = given.pop("url"), given.pop("shard")
    how = {name: given.pop(name) for name in ("baseline", "baseline_url", "reuse", "out")}
    request = Request(**given)
    with request.reporting(how["baseline"], *results, out=how["out"]):
        asked = request.deciding()
        if results or names_results(request.config):
            how |= {"url": url, "shard": shard}
            request.deliver(import_and_decide(results, asked, system_version, **how))
        suite = load_suite(request.config, request.policies)
        if shard is not None:
            _run_shard(suite.aimed_at(url, system_version), Shard.parse(shard), request, **how)
        request.deliver(run_and_decide(suite, asked, url, system_version, **how))


def _run_shard(
    suite: Suite,
    shard: Shard,
    request: Request,
    *,
    baseline: str | None,
    baseline_url: str | None,
    reuse: bool | None,
    out: Path | None,
) -> NoReturn:
    """Run one share. Under `replicates: auto`, the baseline says which calls are needed."""
    if baseline_url is not None:
        raise ConfigError("A shard takes no --baseline-url. Record that deployment with --out.")
    asked = request.deciding()
    old = None if baseline is None else find_baseline(baseline, asked, suite.config.project, suite)
    reuse = suite.config.reuse if reuse is None else reuse
    piece = run_suite(suite, RunOptions(old, reuse, shard=shard, observer=asked.observer))
    if out:
        save_run(piece, out)
    summary, exit_code = shard_outcome(piece)
    if request.as_json:
        tell(summary)
        show(undecided_json(piece, exit_code))
    else:
        say(summary)
    sys.exit(exit_code)


@click.command("gate")
@click.argument("run")
@options.deciding
def gate(run: str, **given: Any) -> None:
    """Decide a stored run again, without calling the system.

    RUN is a run id, a unique prefix, `latest`, or a run file.
    """
    request = Request(**given)
    with request.reporting(run):
        request.deliver(decide_stored(run, None, request.deciding()))


@click.command("compare")
@click.argument("candidate")
@click.argument("baseline")
@options.deciding
def compare(candidate: str, baseline: str, **given: Any) -> None:
    """Compare two runs case by case, and decide the policy.

    Each is a run id, a unique prefix, `latest`, or a run file.
    """
    request = Request(**given)
    with request.reporting(candidate, baseline):
        request.deliver(decide_stored(candidate, baseline, request.deciding()), as_comparison=True)


@click.command("merge")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@options.config
@click.option("--out", type=options.FILE, required=True, help="The run file to write.")
@click.option("--baseline", metavar="RUN", help="Carry on this baseline's history.")
def merge(files: tuple[str, ...], config: Path, out: Path, baseline: str | None) -> None:
    """Join the shards of a run into one run file."""
    check_outputs({"run file": out}, [*files, baseline])
    supersede(out)
    run = merge_runs([find_run(name, config) for name in files])
    if baseline is not None:
        result = decide_stored(run, baseline, Deciding(config, TerminalObserver()), gating=False)
        run = carry_history(result, result.baseline)
    is_fit = save_baseline(run, out, TerminalObserver())
    show(f"Merged {len(run.shards)} of {run.shard_count} shards.")
    if not is_fit:
        sys.exit(ExitCode.INSUFFICIENT_EVIDENCE)
