"""The commands that only look: `check`, `runs`, `inspect`, `plan`, `report` and `history`."""

import math
from collections.abc import Sequence
from pathlib import Path

import click
import msgspec
from msgspec.structs import replace

from oloproof import features, options
from oloproof.console import TerminalObserver, say, show, tell, terminal_width
from oloproof.egress import PRIVATE_REPOSITORY_EGRESS, egress_of, restrict_result
from oloproof.files import check_outputs, write_file
from oloproof.model.errors import ConfigError, suggest
from oloproof.model.history import History, Level, Point
from oloproof.model.result import Bounds
from oloproof.model.run import Metric
from oloproof.report.figures import Figures, counted, text_table
from oloproof.report.inspect import case_text, failures_text, overview_text, runs_text
from oloproof.report.json import dumps
from oloproof.store import find_run, has_store, open_store


@click.command("check")
@options.config
@options.policy
@options.url
@options.system_version
def check(
    config: Path, policies: tuple[Path, ...], url: str | None, system_version: str | None
) -> None:
    """Check the suite and its policy, without calling anything."""
    from oloproof.engine.runner import check_suite
    from oloproof.gate.sample_size import unpassable_rules
    from oloproof.report.terminal import unpassable_text
    from oloproof.suite.draft import dataset_remarks
    from oloproof.suite.suite import load_suite, names_results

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
    found = find_run(run, config)
    if case_id is None:
        return show(failures_text(found) if failures else overview_text(found))
    record = next((record for record in found.cases if record.id == case_id), None)
    if record is None:
        remedy = suggest(case_id, (record.id for record in found.cases[:2000]), "ids")
        raise ConfigError(f"{found.id} has no case `{case_id}`. {remedy}")
    return show(case_text(record, found))


@click.command("plan")
@click.argument("run")
@options.config
@options.policy
@options.baseline
def plan(run: str, config: Path, policies: tuple[Path, ...], baseline: str | None) -> None:
    """Estimate how many cases would settle each rule.

    RUN is a run id, a unique prefix, `latest`, or a run file.
    """
    from oloproof.engine.stored_runs import Deciding, decide_stored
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
    from oloproof.engine.stored_runs import Deciding, decide_stored
    from oloproof.report.html import report_html

    check_outputs({"HTML report": out})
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
    from oloproof.engine.stored_runs import stored_baseline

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
        _show_history(carrier.history, carrier.metrics)


def _show_history(history: History, metrics: Sequence[Metric]) -> None:
    shown = {m.id: Figures(m) for m in metrics if m.id in history.points[-1].levels}

    def cell(name: str, level: Level | None) -> str:
        if level is None or level.estimate is None:
            return ""
        lower = -math.inf if level.lower is None else level.lower
        upper = math.inf if level.upper is None else level.upper
        bounds = Bounds(level.estimate, lower, upper, 0, 0, "", 0)
        return f"{shown[name].estimate(bounds)} {shown[name].interval(bounds)}"

    def row(point: Point) -> list[str]:
        notes = [f"best {mark.metric}" for mark in history.marks if mark.run_id == point.run_id]
        notes += [f"{o.by} overrode {rule}: {o.reason}" for rule, o in point.overrides.items()]
        levels = [cell(name, point.levels.get(name)) for name in shown]
        version = point.commit[:7] or point.version
        return [point.created_at, version, *levels, "; ".join([*notes, *point.changes])]

    header = ["Recorded", "Version", *shown, "Notes"]
    show(text_table(header, map(row, history.points), width=terminal_width()))
    for mark in history.marks:
        if mark.slid and mark.best is not None and mark.present is not None:
            best, now = (shown[mark.metric].level(round(v, 3)) for v in (mark.best, mark.present))
            scope = f" on {'='.join(mark.scope)}" if mark.scope else ""
            say(f"{mark.metric}{scope} has slid from its best, {best}, to {now}.")
