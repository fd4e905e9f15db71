"""Runs and their cases, for `runs` and `inspect`."""

from collections import Counter
from collections.abc import Iterator, Sequence

from oloproof.model.case import Attempt, CaseRecord, Verdict
from oloproof.model.run import LATENCY, Run
from oloproof.model.values import ABSENT, as_json
from oloproof.report.escape import plain, shorten
from oloproof.report.figures import text_table
from oloproof.report.terminal import _cache_line as cache_line

_BRIEF_OUTPUT = 500


def runs_text(listings: Sequence[tuple[Run, dict[str, int]]], width: int | None = None) -> str:
    rows = [
        (run.id, run.created_at, run.system.name, run.system.version, run.status, _states(states))
        for run, states in listings
    ]
    return text_table(("Run", "Started", "System", "Version", "Status", "Cases"), rows, width=width)


def overview_text(run: Run) -> str:
    system = run.system
    lines = [
        f"Run {run.id} [{run.status.upper()}], {run.project}, {run.created_at}",
        f"System: {system.name} {system.version} {system.target}",
        f"Cases: {_states(Counter(record.state for record in _drawn(run)))}",
        cache_line(run),
    ]
    calls = (call for record in run.cases for call in (*record.attempts, *record.confirmations))
    if retried := sum(call.execution.retries for call in calls):
        lines.append(f"Retries: {retried:,}")
    return "\n".join(map(plain, lines))


def failures_text(run: Run) -> str:
    drawn = _drawn(run)
    unpassed = [record for record in drawn if record.state != "passed"]
    lines = [f"{len(unpassed)} of {len(drawn)} cases failed, errored or did not finish"]
    for record in unpassed:
        lines += ["", record.id, *_attempts(record, run, brief=True)]
    return "\n".join(map(plain, lines))


def case_text(record: CaseRecord, run: Run) -> str:
    lines = [record.id]
    if case := record.case:
        shown = {"input": case.input, "expected": case.expected}
        shown |= {"metadata": case.metadata or ABSENT, "group_id": case.group_id or ABSENT}
        lines += [f"  {name}: {as_json(v)}" for name, v in shown.items() if v is not ABSENT]
    elif record.attempts:
        lines.append("  input: withheld by `egress`")
    lines += _attempts(record, run, brief=False)
    lines += [f"  {name}: excluded, the case has no reference" for name in record.excluded]
    return "\n".join(map(plain, lines))


def _drawn(run: Run) -> list[CaseRecord]:
    return [record for record in run.cases if record.attempts or run.status != "stopped_early"]


def _states(states: dict[str, int]) -> str:
    return " · ".join(f"{states.get(name, 0)} {name}" for name in ("passed", "failed", "missing"))


def _attempts(record: CaseRecord, run: Run, brief: bool) -> Iterator[str]:
    if not record.attempts:
        yield "  not called"
    calls = record.attempts + record.confirmations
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
