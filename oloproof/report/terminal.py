"""Results and plans as a terminal shows them."""

from collections.abc import Iterator, Sequence

from oloproof.model.result import Decision, Plan, Result
from oloproof.model.run import Run
from oloproof.report import wording
from oloproof.report.advice import outlook_sentence
from oloproof.report.escape import plain, unquote
from oloproof.report.figures import Figures, counted, listing, text_table
from oloproof.report.view import Row, Summary, movement, summarise

_LISTED = 10


def run_text(result: Result, colour: bool = False, with_steps: bool = True) -> str:
    """What `run` and `gate` print. The next steps are worded for the command line."""
    run, summary = result.run, summarise(result)
    decided = "UNDECIDED" if result.gate == "UNDECIDED" else "DECIDED"
    lines = [plain(f"Run {run.id} [{decided}/{run.status.upper()}]"), _gate_line(summary)]
    if summary.rulings:
        rules = [(r.rule, r.metric, r.state, r.reason) for r in summary.rulings]
        lines.append(text_table(("Rule", "Metric", "State", "Reason"), rules, colour))
    levels = [
        (_name(row), _ascii(row.level.estimate), _ascii(row.level.interval), row.level.tally)
        for row in _rows(summary)
    ]
    lines.append(text_table(("Metric", "Estimate", summary.interval_title, "Cases"), levels))
    if result.baseline:
        lines += [plain(f"Change from {_identity(result.baseline)}"), *_differences(summary)]
    lines.append(cache_line(run))
    if (reusable := run.cache.reusable) and not summary.missing:
        lines.append(f"{counted(reusable, 'stored output')} could have served, with --reuse.")
    return "\n".join([*lines, *remarks(summary, with_steps)])


def comparison_text(result: Result) -> str:
    """What `compare` prints."""
    assert result.baseline
    summary = summarise(result)
    lines = [plain(f"Candidate {_identity(result.run)}, baseline {_identity(result.baseline)}")]
    lines += _differences(summary)
    if summary.rulings:
        lines.append("Decisions")
        lines += [
            plain("  ".join(["", r.rule, r.metric or "-", r.kind, r.state, r.reason]))
            for r in summary.rulings
        ]
    return "\n".join([*lines, _gate_line(summary), *remarks(summary)])


def cache_line(run: Run) -> str:
    cache = run.cache
    return (
        f"Cache: execution {cache.execution_hits} hit/{cache.execution_misses} miss; "
        f"judgment {cache.judgment_hits} hit/{cache.judgment_misses} miss"
    )


def _identity(run: Run) -> str:
    return f"{run.id} ({run.system.version})"


def _gate_line(summary: Summary) -> str:
    if summary.gate == "UNDECIDED":
        return f"Gate: nothing was decided, because {summary.cause} (exit 0)"
    return f"Gate: {summary.gate} (exit {summary.exit_code})"


def _rows(summary: Summary) -> list[Row]:
    """The whole suite, the slices that a rule names, and then the other slices."""
    ruled = {(row.metric, row.scope) for row in summary.rows}
    rows = [*summary.rows, *(r for r in summary.slices if (r.metric, r.scope) not in ruled)]
    return sorted((row for row in rows if row.level.tally), key=lambda row: bool(row.scope))


def _name(row: Row, with_badge: bool = True) -> str:
    scope = f" [{row.scope}]" if row.scope else ""
    return row.metric + scope + (f" ({row.badge})" if row.badge and with_badge else "")


def _ascii(figure: str) -> str:
    return figure.replace("−", "-")


def _differences(summary: Summary) -> Iterator[str]:
    for row in _rows(summary):
        if row.change and row.change.interval:
            moved = _ascii(f"{row.change.estimate or 'no pairs'} {row.change.interval}")
            yield plain(f"{_name(row, with_badge=False)}: {moved} · {row.change.tally}")
        elif row.change and not row.scope:
            yield plain(f"{row.metric}: {row.change.tally}")


def remarks(summary: Summary, with_steps: bool = True) -> list[str]:
    """The lines under the figures: cases, changes to the suite, notes and next steps."""
    lines = []
    if left_out := summary.slice_rows - len(summary.slices):
        lines.append(f"Left out: the best {counted(left_out, 'slice row')}. --json has them all.")
    for name, found in summary.lists.items():
        if found.count and name not in ("passed", "failed", "missing"):
            moves = [(move.after.id, movement(move)) for move in found.cases[:_LISTED]]
            if name in ("flaky", "fixed"):
                moves = [(case_id, "") for case_id, _ in moves]
            cases = [f"{case_id} ({moved})" if moved else case_id for case_id, moved in moves]
            label = found.label[0].upper() + found.label[1:]
            lines.append(f"{label}: {listing(cases, total=found.count)}")
    for cause in summary.missing[:_LISTED]:
        example = f" (case {cause.ids[0]}: {cause.detail})" if cause.detail else ""
        lines.append(f"Missing: {counted(cause.count, 'case')}, {cause.cause}{example}")
    weakening = summary.weakening_count
    for title, changes, total in [
        ("Weakened", summary.changes[:weakening], weakening),
        ("Suite changes", summary.changes[weakening:], summary.change_count - weakening),
    ]:
        if total:
            lines.append(
                f"{title}: {listing(list(map(wording.change_text, changes)), total=total)}"
            )
    lines += [*summary.notes, *summary.small_print]
    if with_steps:
        lines += [f"Next: {step}" for step in summary.steps]
    return [plain(unquote(line)) for line in lines]


def plan_text(plans: Sequence[Plan], result: Result) -> str:
    return "\n".join(line for plan in plans for line in _plan_lines(plan, result))


def unpassable_text(decision: Decision) -> str:
    """Warn of a rule that cannot pass. `decision` is the best that it can get."""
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
    lines = [plain(unquote(f"{found} {outlook_sentence(decision) or ahead}"))]
    if plan.projections:
        figures = Figures(wording.metric_of(result, rule.metric))
        rows = [(f"{p.cases:,}", figures.interval(p.bounds), p.state) for p in plan.projections]
        lines.append(text_table(("Cases", "Interval at the rates seen", "State"), rows))
    return lines
