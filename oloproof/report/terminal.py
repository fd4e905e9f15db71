"""Results, plans, runs and cases as a terminal shows them."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from oloproof.model.case import GENERATED_ID, Attempt, CaseRecord, Verdict
from oloproof.model.result import Decision, Plan, Result
from oloproof.model.run import LATENCY, Run
from oloproof.model.values import ABSENT, as_json
from oloproof.report import wording
from oloproof.report.advice import cases_outlook, replicates_outlook
from oloproof.report.escape import plain, quote, shorten, unquote
from oloproof.report.figures import Figures, counted, listing, text_table, wrapped
from oloproof.report.view import Row, Summary, movement, summarise

_LISTED = 10
_BRIEF_OUTPUT = 500
_BRIEF_INPUT = 58


def run_text(
    result: Result, colour: bool = False, with_steps: bool = True, width: int | None = None
) -> str:
    """What `run` and `gate` print. With no `width`, as in a pipe, the tables' rows stay whole."""
    run, summary = result.run, summarise(result)
    decided = "UNDECIDED" if result.gate == "UNDECIDED" else "DECIDED"
    head = [_headline(summary), f"Run {run.id} [{decided}/{run.status.upper()}]", _gate(summary)]
    tables, room = [], width or sys.maxsize
    if summary.rulings:
        rules = [(r.rule, r.metric, r.state, r.reason) for r in summary.rulings]
        tables.append(text_table(("Rule", "Metric", "State", "Reason"), rules, colour, room))
    levels = [
        (_name(row), _ascii(row.level.estimate), _ascii(row.level.interval), row.level.tally)
        for row in _rows(summary)
    ]
    header = "Metric", "Estimate", summary.interval_title, "Cases"
    tables.append(text_table(header, levels, width=room))
    lines = [*_prose(head, width), *tables]
    if result.baseline:
        lines.append(wrapped(f"Change from {_identity(result.baseline)}", width))
        lines += _prose(_differences(summary), width)
    lines += _prose(_savings(result, summary), width)
    return "\n".join([*lines, *_prose(remarks(summary, with_steps), width)])


def comparison_text(result: Result, width: int | None = None) -> str:
    """What `compare` prints."""
    assert result.baseline
    summary = summarise(result)
    sides = f"Candidate {_identity(result.run)}", f"Baseline {_identity(result.baseline)}"
    lines = [*_prose([_headline(summary), *sides], width), *_records(_differences(summary), width)]
    if summary.rulings:
        lines.append("Decisions")
        rows = (["", r.rule, r.metric or "-", r.kind, r.state, r.reason] for r in summary.rulings)
        lines += _records(map("  ".join, rows), width)
    return "\n".join([*lines, _gate(summary), *_prose(remarks(summary), width)])


def _prose(lines: Iterable[str], width: int | None) -> list[str]:
    return [wrapped(line, width) for line in lines]


def _records(lines: Iterable[str], width: int | None) -> list[str]:
    """Fold a comparison's figures in a window. In a pipe, leave them whole for programs."""
    return _prose(lines, width) if width else list(map(plain, lines))


def _headline(summary: Summary) -> str:
    return f"{summary.verdict}: {unquote(summary.cause)}"


def _savings(result: Result, summary: Summary) -> Iterator[str]:
    """Say which calls the caches saved, and which they could have."""
    run = result.run
    # Under `auto`, a remark already counts the calls.
    if not run.imported and (run.cache.execution_hits or not run.auto):
        yield _cache_line(run)
    # A comparison tests a change, which stored answers would hide.
    if run.cache.reusable and not (summary.missing or result.baseline):
        calls = counted(run.cache.reusable, "call")
        yield f"If the system has not changed, --reuse would save {calls}."


def _cache_line(run: Run) -> str:
    cache = run.cache
    return (
        f"Cache: execution {cache.execution_hits} hit/{cache.execution_misses} miss; "
        f"judgment {cache.judgment_hits} hit/{cache.judgment_misses} miss"
    )


def _identity(run: Run) -> str:
    return f"{run.id} ({run.system.version})"


def _gate(summary: Summary) -> str:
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
            yield f"{_name(row, with_badge=False)}: {moved} · {row.change.tally}"
        elif row.change and not row.scope:
            yield f"{row.metric}: {row.change.tally}"


def remarks(summary: Summary, with_steps: bool = True) -> list[str]:
    """The lines under the figures: cases, changes to the suite, notes and next steps."""
    lines = []
    if left_out := summary.slice_rows - len(summary.slices):
        lines.append(f"Left out: the best {counted(left_out, 'slice row')}. --json has them all.")
    for name, found in summary.lists.items():
        wanted = summary.failures_matter if name == "failed" else name not in ("passed", "missing")
        if found.count and wanted:
            told = name not in ("flaky", "fixed")
            cases = [
                f"{move.after.id} ({movement(move)})" if told and movement(move) else move.after.id
                for move in found.cases[:_LISTED]
            ]
            label = found.label[0].upper() + found.label[1:]
            lines.append(f"{label}: {listing(cases, total=found.count)}")
            lines += [
                f"  {move.after.id}: {asked}"
                for move in found.cases[:_LISTED]
                if told and (asked := _input_if_unnamed(move.after, _BRIEF_INPUT))
            ]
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
    lines += [*summary.notes, *summary.trends, *summary.small_print]
    if with_steps:
        lines += [f"Next: {step}" for step in summary.steps]
    return [plain(unquote(line)) for line in lines]


def _input_if_unnamed(record: CaseRecord, limit: int) -> str:
    """The input of a case whose id was generated, since that id tells a reader nothing."""
    if record.case and record.id.startswith(GENERATED_ID):
        return shorten(as_json(record.case.input), limit)
    return ""


def plan_text(plans: Sequence[Plan], result: Result, width: int | None = None) -> str:
    """What `plan` prints: for each rule, what would settle it."""
    lines = []
    for plan in plans:
        lines.append(wrapped(unquote(_prospect(plan, result)), width))
        if plan.projections:
            figures = Figures(wording.metric_of(result, plan.decision.rule.metric))
            rows = [(f"{p.cases:,}", figures.interval(p.bounds), p.state) for p in plan.projections]
            header = "Cases", "Interval at the rates seen", "State"
            lines.append(text_table(header, rows, width=width))
    return "\n".join(lines)


def _prospect(plan: Plan, result: Result) -> str:
    decision, name = plan.decision, quote(plan.decision.rule.id)
    if plan.hypothetical:
        passes = decision.state == "PASS"
        verdict = "An unchanged system would pass." if passes else plain(unpassable_text(decision))
        return f"{name}: needs --baseline for an estimate. {verdict}"
    ahead = "More cases will not help." if decision.state == "INSUFFICIENT_EVIDENCE" else "Settled."
    if decision.outlook:
        by_replicates = replicates_outlook(decision, result.run.auto)
        ahead = f"{cases_outlook(decision.outlook)} {by_replicates}".strip()
    return f"{name}: {decision.state}, {wording.finding(decision, result)}. {ahead}"


def unpassable_text(decision: Decision) -> str:
    """Warn of a rule that cannot pass. `decision` is the best that it can get."""
    rule, outlook = decision.rule, decision.outlook
    who = "an unchanged" if rule.either_margin or rule.kind == "superiority" else "even a perfect"
    if rule.kind == "superiority":
        remedy = "It blocks every change that is not an improvement; consider non_inferiority."
    elif outlook and outlook.more_cases:
        remedy = f"Add about {counted(outlook.more_cases, 'case')}, or loosen the rule."
    else:
        remedy = "Loosen the rule, or count failures with observed_count or regression_count."
    remedy = f"{remedy} {unquote(replicates_outlook(decision))}".strip()
    return f"{rule.place}: {who} system cannot pass `{rule.id}` at this suite's size. {remedy}"


def runs_text(listings: Sequence[tuple[Run, dict[str, int]]], width: int | None = None) -> str:
    rows = [
        (run.id, run.created_at, run.system.name, run.system.version, run.status, _states(states))
        for run, states in listings
    ]
    return text_table(("Run", "Started", "System", "Version", "Status", "Cases"), rows, width=width)


def overview_text(run: Run, width: int | None = None) -> str:
    system = run.system
    lines = [
        f"Run {run.id} [{run.status.upper()}], {run.project}, {run.created_at}",
        f"System: {system.name} {system.version} {system.target}",
        f"Cases: {_states(Counter(record.state for record in _drawn(run)))}",
        _cache_line(run),
    ]
    calls = (call for record in run.cases for call in record.all_attempts)
    if retried := sum(call.execution.retries for call in calls):
        lines.append(f"Retries: {retried:,}")
    return "\n".join(_prose(lines, width))


def failures_text(run: Run, width: int | None = None) -> str:
    drawn = _drawn(run)
    unpassed = [record for record in drawn if record.state != "passed"]
    lines = [f"{len(unpassed)} of {len(drawn)} cases failed, errored or did not finish"]
    for record in unpassed:
        lines += ["", record.id]
        if asked := _input_if_unnamed(record, _BRIEF_OUTPUT):
            lines.append(f"  input: {asked}")
        many_calls = run.auto and len(record.all_attempts) > 1
        lines += (
            _distinct_failures(record, run) if many_calls else _attempts(record, run, brief=True)
        )
    return "\n".join(_prose(lines, width))


def _distinct_failures(record: CaseRecord, run: Run) -> Iterator[str]:
    """Say how many calls passed, and show each way in which the others did not."""
    calls = record.all_attempts
    unpassed = [call for call in calls if replace(record, attempts=(call,)).state != "passed"]
    yield f"  {len(calls) - len(unpassed)} of {len(calls)} calls passed"
    ways = Counter(tuple(_attempt(call, run, brief=True)) for call in unpassed)
    for lines, count in ways.most_common():
        yield f"  {counted(count, 'call')}:"
        yield from (f"    {line}" for line in lines)


def case_text(record: CaseRecord, run: Run, width: int | None = None) -> str:
    lines = [record.id]
    if case := record.case:
        shown = {"input": case.input, "expected": case.expected}
        shown |= {"metadata": case.metadata or ABSENT, "group_id": case.group_id or ABSENT}
        lines += [f"  {name}: {as_json(v)}" for name, v in shown.items() if v is not ABSENT]
    elif record.attempts:
        lines.append("  input: withheld by `egress`")
    lines += _attempts(record, run, brief=False)
    lines += [f"  {name}: excluded, the case has no reference" for name in record.excluded]
    return "\n".join(_prose(lines, width))


def _drawn(run: Run) -> list[CaseRecord]:
    return [record for record in run.cases if record.attempts or run.status != "stopped_early"]


def _states(states: dict[str, int]) -> str:
    return " · ".join(f"{states.get(name, 0)} {name}" for name in ("passed", "failed", "missing"))


def _attempts(record: CaseRecord, run: Run, brief: bool) -> Iterator[str]:
    if not record.attempts:
        yield "  not called"
    calls = record.all_attempts
    for number, attempt in enumerate(calls, 1):
        indent = "  "
        if len(calls) > 1:
            yield f"  replicate {number}" + (
                ", to confirm" if number > len(record.attempts) else ""
            )
            indent = "    "
        yield from (indent + line for line in _attempt(attempt, run, brief))


def _attempt(attempt: Attempt, run: Run, brief: bool) -> Iterator[str]:
    execution = attempt.execution
    if execution.retries and not brief:
        yield f"retries: {execution.retries}"
    if execution.failure:
        yield f"execution ERROR: {execution.failure.cause}"
        if execution.failure.detail:
            yield f"  {execution.failure.detail}"
        return
    output = "withheld by `egress`" if "raw_outputs" in run.withheld else as_json(execution.output)
    yield f"output: {shorten(output, _BRIEF_OUTPUT) if brief else output}"
    if not brief:
        for item in execution.media:
            facts = f"{item.mime_type}, {item.size:,} bytes, sha256 {item.sha256[:12]}"
            yield f"{item.role} {item.kind}: {item.uri or 'location withheld'} ({facts})"
        if LATENCY in execution.measures:
            yield f"latency: {execution.measures[LATENCY]:.0f} ms"
    for name, verdict in attempt.verdicts.items():
        if not brief or verdict.outcome in ("failed", "missing"):
            yield from _verdict(name, verdict)


def _verdict(name: str, verdict: Verdict) -> Iterator[str]:
    yield f"{name}: {verdict.outcome if verdict.score is None else format(verdict.score, 'g')}"
    transcript = verdict.transcript and f"transcript: {verdict.transcript}"
    for note in (verdict.reason, verdict.rationale, transcript, verdict.failure):
        if note:
            yield f"  {note}"
