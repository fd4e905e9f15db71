"""Scrub secrets from a run's content, and withhold the content that may not leave the machine."""

from collections.abc import Callable, Iterable
from typing import Any

from msgspec.structs import replace

from oloproof.model.case import Attempt, Case, CaseRecord, Execution, Failure, Verdict
from oloproof.model.result import CaseMove, Result
from oloproof.model.run import EGRESS_CATEGORIES, Egress, Run
from oloproof.model.values import digest
from oloproof.secrets import holds_secret, scrub

Rewrite = Callable[[Any, tuple[Egress, ...]], Any]
"""Takes a value and the categories it belongs to. None withholds it."""

_BOTH: tuple[Egress, ...] = ("raw_inputs", "raw_outputs")
PRIVATE_REPOSITORY_EGRESS: tuple[Egress, ...] = (*_BOTH, "judge_rationales", "error_detail")


def _failure(failure: Failure | None, rewrite: Rewrite) -> Failure | None:
    return failure and replace(failure, detail=rewrite(failure.detail, ("error_detail",)) or "")


def _verdict(verdict: Verdict, rewrite: Rewrite) -> Verdict:
    if not (verdict.reason or verdict.rationale or verdict.transcript or verdict.failure):
        return verdict
    return replace(
        verdict,
        # A reason quotes the output beside the reference; a transcript may be of either side.
        reason=rewrite(verdict.reason, _BOTH) or "",
        transcript=rewrite(verdict.transcript, _BOTH) or "",
        rationale=rewrite(verdict.rationale, ("judge_rationales",)) or "",
        failure=_failure(verdict.failure, rewrite),
    )


def _execution(execution: Execution, rewrite: Rewrite) -> Execution:
    return replace(
        execution,
        output=rewrite(execution.output, ("raw_outputs",)),
        failure=_failure(execution.failure, rewrite),
        media=tuple(
            replace(
                item,
                uri=rewrite(item.uri, ("artifacts",)) or "",
                name=rewrite(item.name, ("artifacts",)) or "",
            )
            for item in execution.media
        ),
    )


def _scrub(value: Any, _categories: tuple[Egress, ...]) -> Any:
    return scrub(value)


def scrub_case(case: Case) -> Case:
    if not holds_secret(case):
        return case
    return replace(
        case, input=scrub(case.input), expected=scrub(case.expected), metadata=scrub(case.metadata)
    )


def scrub_execution(execution: Execution) -> Execution:
    if not holds_secret(execution):
        return execution
    return replace(_execution(execution, _scrub), scrubbed=holds_secret(execution.output))


def scrub_verdict(verdict: Verdict) -> Verdict:
    return _verdict(verdict, _scrub)


class _Withholding:
    def __init__(self, run: Run, allowed: Iterable[Egress]) -> None:
        self._kept = set(allowed) - set(run.withheld)
        self._hides_slices = "raw_inputs" not in (*self._kept, *run.withheld)
        self._named = {rule.scope for rule in run.policy.rules}
        self._keeps_text = self._kept.issuperset(PRIVATE_REPOSITORY_EGRESS)

    def _value(self, value: Any, categories: tuple[Egress, ...]) -> Any:
        return value if self._kept.issuperset(categories) else None

    def slice_value(self, key: str, value: str) -> str:
        """Metadata is content too, unless the policy itself names it."""
        hidden = self._hides_slices and (key, value) not in self._named
        return f"withheld-{digest(value)[:6]}" if hidden else value

    def record(self, record: CaseRecord) -> CaseRecord:
        if self._keeps_text and not any(attempt.execution.media for attempt in record.attempts):
            return record
        attempts = tuple(
            Attempt(
                _execution(attempt.execution, self._value),
                {
                    name: _verdict(verdict, self._value)
                    for name, verdict in attempt.verdicts.items()
                },
            )
            for attempt in record.attempts
        )
        slices = {key: self.slice_value(key, value) for key, value in record.slices.items()}
        case = self._value(record.case, ("raw_inputs",))
        kept = replace(record, case=case, slices=slices, attempts=attempts)
        return record if kept == record else kept  # A baseline usually has nothing left to lose.

    def run(self, run: Run) -> Run:
        alignment = run.alignment and replace(
            run.alignment,
            regraded={
                case_id: {
                    criterion: tuple(_verdict(verdict, self._value) for verdict in verdicts)
                    for criterion, verdicts in by_criterion.items()
                }
                for case_id, by_criterion in run.alignment.regraded.items()
            },
        )
        return replace(
            run,
            cases=tuple(map(self.record, run.cases)),
            alignment=alignment,
            withheld=tuple(c for c in EGRESS_CATEGORIES if c not in self._kept),
        )


def restrict(run: Run, allowed: Iterable[Egress]) -> Run:
    """The run without any content outside `allowed`. Ids, digests and verdicts stay."""
    return _Withholding(run, allowed).run(run)


def restrict_result(result: Result, allowed: Iterable[Egress]) -> Result:
    """The same decision, holding no content outside `allowed` or the baseline's own list."""
    baseline = result.baseline
    if baseline and baseline.egress is not None:
        allowed = set(allowed) & set(baseline.egress)
    withholding = _Withholding(result.run, allowed)

    def moves(cases: tuple[CaseMove, ...]) -> tuple[CaseMove, ...]:
        return tuple(
            CaseMove(
                m.criteria, withholding.record(m.after), m.before and withholding.record(m.before)
            )
            for m in cases
        )

    return replace(
        result,
        run=withholding.run(result.run),
        baseline=baseline and restrict(baseline, allowed),
        slices={
            f"{key}={withholding.slice_value(key, value)}": result.slices[f"{key}={value}"]
            for key, _, value in (name.partition("=") for name in result.slices)
        },
        broke=moves(result.broke),
        fixed=moves(result.fixed),
        flaky=moves(result.flaky),
        missing_causes={
            cause: tuple(map(withholding.record, records))
            for cause, records in result.missing_causes.items()
        },
    )


def egress_of(run: Run, default: tuple[Egress, ...]) -> tuple[Egress, ...]:
    return default if run.egress is None else run.egress
