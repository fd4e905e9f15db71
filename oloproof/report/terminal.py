"""Results and plans as a terminal shows them."""

from collections.abc import Sequence

from oloproof import features
from oloproof.model.result import Decision, Measures, Plan, Result
from oloproof.model.run import Change, Run
from oloproof.report import wording
from oloproof.report.escape import plain
from oloproof.report.figures import Figures, counted, tally, text_table
from oloproof.report.wording import interval_title

_LISTED = 10
_ACCEPT = "A person must review this. If it is meant, run again with --accept."
_GET_BASELINE = "Record a baseline with `oloproof run --out FILE`, and pass it with --baseline."


def run_text(result: Result, colour: bool = False, with_steps: bool = True) -> str:
    """For `run` and `gate`. The next steps are worded for the CLI."""
    run = result.run
    decided = "UNDECIDED" if result.gate == "UNDECIDED" else "DECIDED"
    lines = [plain(f"Run {run.id} [{decided}/{run.status.upper()}]"), _gate_line(result)]
    if result.decisions:
        rows = [(d.rule.id, d.rule.metric, d.state, d.reason) for d in result.decisions]
        lines.append(text_table(("Rule", "Metric", "State", "Reason"), rows, colour))
    lines.append(_metrics_table(result))
    if result.baseline:
        lines += [plain(f"Change from {_identity(result.baseline)}"), *_differences(result)]
    lines.append(cache_line(run))
    if (reusable := run.cache.reusable) and not result.missing_causes:
        lines.append(f"{counted(reusable, 'stored output')} could have served, with --reuse.")
    return "\n".join([*lines, *_remarks(result, with_steps)])


def comparison_text(result: Result) -> str:
    assert result.baseline
    lines = [plain(f"Candidate {_identity(result.run)}, baseline {_identity(result.baseline)}")]
    lines += _differences(result)
    if result.decisions:
        lines.append("Decisions")
        lines += [
            plain("  ".join(["", d.rule.id, d.rule.metric or "-", d.rule.kind, d.state, d.reason]))
            for d in result.decisions
        ]
    return "\n".join([*lines, _gate_line(result), *_remarks(result)])


def cache_line(run: Run) -> str:
    cache = run.cache
    return (
        f"Cache: execution {cache.execution_hits} hit/{cache.execution_misses} miss; "
        f"judgment {cache.judgment_hits} hit/{cache.judgment_misses} miss"
    )


def change_text(change: Change) -> str:
    detail = f" ({change.detail})" if change.detail else ""
    return f"{change.subject} {change.id} {change.action}{detail}"


def _identity(run: Run) -> str:
    return f"{run.id} ({run.system.version})"


def _gate_line(result: Result) -> str:
    if result.gate == "UNDECIDED":
        return f"Gate: nothing was decided, because {wording.cause(result, str)} (exit 0)"
    return f"Gate: {result.gate} (exit {result.exit_code})"


def _scopes(result: Result) -> list[tuple[str, Measures]]:
    return [("", result), *((f" [{name}]", part) for name, part in result.slices.items())]


def _metrics_table(result: Result) -> str:
    rows = []
    for suffix, measures in _scopes(result):
        for metric in result.run.metrics:
            figures, bounds = Figures(metric), measures.metrics[metric.id]
            badge = "" if suffix else features.hook("judge_badge")(result, metric.id)
            name = metric.id + (f" ({badge})" if badge else suffix)
            rows.append((name, figures.estimate(bounds), figures.interval(bounds), tally(bounds)))
    return text_table(("Metric", "Estimate", interval_title(result), "Cases"), rows)


def _differences(result: Result) -> list[str]:
    lines = []
    for suffix, measures in _scopes(result):
        for metric in result.run.metrics:
            if change := measures.differences.get(metric.id):
                figures = Figures(metric)
                moved = f"{figures.estimate(change) or 'no pairs'} {figures.interval(change)}"
                lines.append(plain(f"{metric.id}{suffix}: {moved} · {tally(change)}"))
            elif not suffix:
                timed = metric.id in measures.baseline_metrics
                why = "timed in different jobs" if timed else "graded differently"
                lines.append(plain(f"{metric.id}: not compared; the two sides were {why}"))
    return lines


def _listing(items: list[str]) -> str:
    more = f" and {len(items) - _LISTED:,} more" if len(items) > _LISTED else ""
    return ", ".join(items[:_LISTED]) + more


def _remarks(result: Result, with_steps: bool = True) -> list[str]:
    lines = []
    for title, moves in (("Broke", result.broke), ("Fixed", result.fixed), ("Flaky", result.flaky)):
        if moves:
            lines.append(f"{title}: {_listing([move.after.id for move in moves])}")
    for cause, records in list(result.missing_causes.items())[:_LISTED]:
        failure = records[0].first_failure()
        example = f" (case {records[0].id}: {failure.detail})" if failure and failure.detail else ""
        lines.append(f"Missing: {counted(len(records), 'case')}, {cause}{example}")
    for weakens, title in ((True, "Weakened"), (False, "Suite changes")):
        if changes := [change_text(c) for c in result.changes if c.weakens == weakens]:
            lines.append(f"{title}: {_listing(changes)}")
    lines += [*wording.run_notes(result, str), *features.hook("judge_notes")(result, str)]
    steps = wording.next_steps(result, str, _ACCEPT, _GET_BASELINE) if with_steps else []
    return [plain(line) for line in [*lines, *(f"Next: {step}" for step in steps)]]


def plan_text(plans: Sequence[Plan], result: Result) -> str:
    return "\n".join(line for plan in plans for line in _plan_lines(plan, result))


def unpassable_text(decision: Decision) -> str:
    """`decision` is the best that the rule can get."""
    rule, outlook = decision.rule, decision.outlook
    who = "an unchanged" if rule.margin or rule.kind == "superiority" else "even a perfect"
    if rule.kind == "superiority":
        remedy = "It blocks every change that is not an improvement; consider non_inferiority."
    elif outlook and outlook.more_cases:
        remedy = f"Add about {counted(outlook.more_cases, 'case')}, or loosen the rule."
    else:
        remedy = "Loosen the rule, or count failures with observed_count or regression_count."
    return f"{rule.place}: {who} system cannot pass `{rule.id}` at this suite's size. {remedy}"


def _plan_lines(plan: Plan, result: Result) -> list[str]:
    decision, rule = plan.decision, plan.decision.rule
    if plan.hypothetical:
        passes = decision.state == "PASS"
        verdict = "An unchanged system would pass." if passes else unpassable_text(decision)
        return [plain(f"{rule.id}: needs --baseline for an estimate. {verdict}")]
    open_question = decision.state == "INSUFFICIENT_EVIDENCE"
    ahead = "More cases will not help." if open_question else "Settled."
    found = f"{rule.id}: {decision.state}, {wording.finding(decision, result)}."
    lines = [plain(f"{found} {wording.outlook_sentence(decision) or ahead}")]
    if plan.projections:
        figures = Figures(wording.metric_of(result, rule.metric))
        rows = [(f"{p.cases:,}", figures.interval(p.bounds), p.state) for p in plan.projections]
        lines.append(text_table(("Cases", "Interval at the rates seen", "State"), rows))
    return lines
