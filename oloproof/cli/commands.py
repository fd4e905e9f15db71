"""The commands that check a suite, and that make, decide and show its runs."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

import click
import msgspec
from msgspec.structs import replace

from oloproof import features, options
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
from oloproof.engine.runner import RunOptions, check_suite, run_suite
from oloproof.engine.shards import Shard, merge_runs, shard_outcome
from oloproof.engine.stored_runs import (
    Deciding,
    decide_stored,
    find_baseline,
    import_and_decide,
    run_and_decide,
    save_baseline,
    stored_baseline,
)
from oloproof.files import OutputKind, check_output, write_file
from oloproof.model.errors import ConfigError, ExitCode, suggest
from oloproof.model.history import History, Point
from oloproof.model.policy import Override
from oloproof.model.result import Result
from oloproof.model.run import Run
from oloproof.report.figures import Figures, counted, text_table
from oloproof.report.json import dumps, error_json, result_json, undecided_json
from oloproof.run_file import claim_run_file, save_run
from oloproof.secrets import describe_error
from oloproof.store import find_run, has_store, open_store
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
    _claimed: dict[OutputKind, Path] = field(default_factory=dict)

    def deciding(self) -> Deciding:
        accepted_by = user_name() if self.accept else None
        override = None if self.override is None else Override(user_name(), self.override)
        return Deciding(self.config, TerminalObserver(), self.policies, accepted_by, override)

    @contextmanager
    def reporting(self, *inputs: object, out: Path | None = None) -> Iterator[None]:
        """Claim the outputs before any work, and report an error in each format."""
        try:
            # The stack makes every claim even if one is refused, so that no file is left stale.
            with ExitStack() as claims:
                if out:
                    claims.callback(claim_run_file, out, [*inputs, self.markdown, self.junit])
                claims.callback(self._claim, "comment", self.markdown, [*inputs, out, self.junit])
                claims.callback(
                    self._claim, "JUnit report", self.junit, [*inputs, out, self.markdown]
                )
            yield
        except (Exception, KeyboardInterrupt) as error:
            # These reports may leave the machine, so they get the message without case content.
            public = ConfigError(error.public) if isinstance(error, ConfigError) else error
            self._report_error(*describe_error(public))
            raise

    def deliver(self, result: Result, as_comparison: bool = False) -> NoReturn:
        from oloproof.report.terminal import comparison_text, run_text

        if self._claimed:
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

    def _claim(self, kind: OutputKind, path: Path | None, others: Sequence[object]) -> None:
        """Check a report's file, and remove the earlier report that it may hold."""
        if path:
            check_output(path, kind, others)
            self._claimed[kind] = path
            if path.is_file():
                path.resolve().unlink()

    def _write(self, result: Result) -> None:
        from oloproof.report.junit import result_junit
        from oloproof.report.markdown import Framing, comment

        for kind, path in self._claimed.items():
            text = comment(result, Framing()) if kind == "comment" else result_junit(result)
            write_file(path, text.encode())

    def _report_error(self, message: str, exit_code: int) -> None:
        from oloproof.report.junit import error_junit
        from oloproof.report.markdown import Framing, error_comment

        if self.as_json:
            show(error_json(message, exit_code))
        for kind, path in self._claimed.items():
            is_comment = kind == "comment"
            text = (
                error_comment(message, exit_code, Framing()) if is_comment else error_junit(message)
            )
            write_file(path, text.encode())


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
    # The merged run must not pass without the comparison that its shards were made for.
    piece = replace(piece, options=replace(piece.options, baseline_required=old is not None))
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
    claim_run_file(out, [*files, baseline])
    run = merge_runs([find_run(name, config) for name in files])
    if baseline is not None:
        result = decide_stored(run, baseline, Deciding(config, TerminalObserver()), gating=False)
        run = carry_history(result, result.baseline)
    is_fit = save_baseline(run, out, TerminalObserver())
    show(f"Merged {len(run.shards)} of {run.shard_count} shards.")
    if not is_fit:
        sys.exit(ExitCode.INSUFFICIENT_EVIDENCE)


@click.command("check")
@options.config
@options.policy
@options.url
@options.system_version
def check(
    config: Path, policies: tuple[Path, ...], url: str | None, system_version: str | None
) -> None:
    """Check the suite and its policy, without calling anything."""
    from oloproof.gate.sample_size import unpassable_rules
    from oloproof.report.terminal import unpassable_text
    from oloproof.suite.draft import dataset_remarks

    warnings, estimates = [], []
    if names_results(config):
        outline = features.hook("import_results")((), config, policies)
    else:
        suite = load_suite(config, policies).aimed_at(url, system_version)
        check_suite(suite, TerminalObserver())
        outline, settings = suite.outline, suite.config
        warnings += dataset_remarks(
            suite.files, settings.dataset, settings.dataset_encoding, suite.cases, suite.evaluators
        )
        if any(metric.served_by for metric in outline.metrics):
            estimates += features.hook("model_use_estimate")(suite)
    if not outline.policy.rules:
        warnings.append("there is no policy, so nothing will be decided. Add release.yaml.")
    warnings += map(unpassable_text, unpassable_rules(outline))
    sizes = {"case": outline.cases, "metric": outline.metrics, "rule": outline.policy.rules}
    found = ", ".join(counted(len(items), noun) for noun, items in sizes.items())
    say(f"{config} is valid: {found}.", *estimates, *(f"Warning: {text}" for text in warnings))


@click.command("runs")
@options.config
@click.option("--limit", type=click.IntRange(1), default=20, show_default=True, help="How many.")
def runs(config: Path, limit: int) -> None:
    """List the stored runs, newest first."""
    from oloproof.report.terminal import runs_text

    if not has_store(config):
        return show("There are no runs yet. Make one with `oloproof run`.")
    with open_store(config) as store:
        return show(runs_text(store.listings(limit), terminal_width()))


@click.command("inspect")
@click.argument("run")
@options.config
@click.option("--failures", is_flag=True, help="The cases that failed or are missing.")
@click.option("--case", "case_id", metavar="ID", help="One case, in full.")
def inspect(run: str, config: Path, failures: bool, case_id: str | None) -> None:
    """Show a run, its failures or one of its cases.

    RUN is a run id, a unique prefix, `latest`, or a run file.
    """
    from oloproof.report.terminal import case_text, failures_text, overview_text

    found, width = find_run(run, config), terminal_width()
    if case_id is None:
        return show((failures_text if failures else overview_text)(found, width))
    record = next((record for record in found.cases if record.id == case_id), None)
    if record is None:
        remedy = suggest(case_id, (record.id for record in found.cases[:2000]), "ids")
        raise ConfigError(f"{found.id} has no case `{case_id}`. {remedy}")
    return show(case_text(record, found, width))


@click.command("plan")
@click.argument("run")
@options.config
@options.policy
@options.baseline
def plan(run: str, config: Path, policies: tuple[Path, ...], baseline: str | None) -> None:
    """Estimate how many cases would settle each rule.

    RUN is a run id, a unique prefix, `latest`, or a run file.
    """
    from oloproof.gate.sample_size import plan_rules
    from oloproof.report.terminal import plan_text

    result = decide_stored(
        run, baseline, Deciding(config, TerminalObserver(), policies), gating=False
    )
    text = plan_text(plan_rules(result), result, terminal_width())
    show(text or "There is no policy, so nothing to settle.")


@click.command("report")
@click.argument("run")
@click.option("--out", type=options.FILE, required=True, help="The HTML file to write.")
@options.baseline
@options.config
@options.policy
def report(
    run: str, out: Path, baseline: str | None, config: Path, policies: tuple[Path, ...]
) -> None:
    """Write a run, or a comparison, as one offline HTML file.

    RUN is a run id, a unique prefix, `latest`, or a run file.
    """
    from oloproof.report.html import report_html

    check_output(out, "HTML report")
    result = decide_stored(
        run, baseline, Deciding(config, TerminalObserver(), policies), gating=False
    )
    result = restrict_result(result, egress_of(result.run, PRIVATE_REPOSITORY_EGRESS))
    write_file(out, report_html(result).encode())
    say(f"Wrote {out} (gate: {result.gate}).")


@click.command("history")
@click.argument("run", default="latest")
@options.config
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
def history(run: str, config: Path, as_json: bool) -> None:
    """Show each gated metric along the recorded baselines.

    RUN is a baseline, or a run that was compared with one. The default is `latest`.
    """
    found = find_run(run, config, warn=tell)
    carrier = found if found.history else stored_baseline(found, config)
    if not (carrier and carrier.history):
        raise ConfigError(
            f"{found.id} carries no history. Record a baseline with `oloproof run --out FILE`, "
            "and pass each baseline to the next with --baseline."
        )
    if as_json:
        marks = [replace(mark, values={}) for mark in carrier.history.marks]
        record = {"schema": "oloproof.history/v1", "points": carrier.history.points, "marks": marks}
        show(dumps(msgspec.to_builtins(record)))
    else:
        _show_history(carrier.history, carrier)


def _show_history(history: History, run: Run) -> None:
    from oloproof.report.plot import history_charts

    charts = history_charts(history, run)
    cells = [{each.point.run_id: each.text for each in chart.readings} for chart in charts]

    def row(point: Point) -> list[str]:
        notes = sorted({f"best {m.metric}" for m in history.marks if m.run_id == point.run_id})
        for given in dict.fromkeys(point.overrides.values()):
            rules = ", ".join(rule for rule, each in point.overrides.items() if each == given)
            notes.append(f"{given.by} overrode {rules}: {given.reason}")
        levels = [column.get(point.run_id, "") for column in cells]
        version = point.commit[:7] or point.version
        return [point.created_at, version, *levels, "; ".join([*notes, *point.changes])]

    header = ["Recorded", "Version", *(chart.metric for chart in charts), "Notes"]
    show(text_table(header, map(row, history.points), width=terminal_width()))
    figures = {metric.id: Figures(metric) for metric in run.metrics}
    for mark in history.marks:
        if mark.slid and mark.best is not None and mark.present is not None:
            best, now = map(figures[mark.metric].value, (mark.best, mark.present))
            scope = f" on {'='.join(mark.scope)}" if mark.scope else ""
            say(f"{mark.metric}{scope} has slid from its best, {best}, to {now}.")
