"""The one map of which fields hold content, used to scrub it and to withhold it."""

from collections.abc import Callable, Iterable
from typing import Any

from msgspec.structs import replace

from oloproof.model.evidence import Attempt, Case, CaseRecord, Execution, Failure, Verdict
from oloproof.model.run import EGRESS_CATEGORIES, Egress, Run
from oloproof.privacy.secrets import holds_secret, scrub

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


def restrict(run: Run, allowed: Iterable[Egress]) -> Run:
    """The run without any content outside `allowed`. Ids, digests and verdicts stay."""
    kept = set(allowed) - set(run.withheld)

    def withhold(value: Any, categories: tuple[Egress, ...]) -> Any:
        return value if kept.issuperset(categories) else None

    def restricted(record: CaseRecord) -> CaseRecord:
        attempts = tuple(
            Attempt(
                _execution(attempt.execution, withhold),
                {name: _verdict(verdict, withhold) for name, verdict in attempt.verdicts.items()},
            )
            for attempt in record.attempts
        )
        return replace(record, case=withhold(record.case, ("raw_inputs",)), attempts=attempts)

    alignment = run.alignment and replace(
        run.alignment,
        regraded={
            case_id: {
                criterion: tuple(_verdict(verdict, withhold) for verdict in verdicts)
                for criterion, verdicts in by_criterion.items()
            }
            for case_id, by_criterion in run.alignment.regraded.items()
        },
    )
    return replace(
        run,
        cases=tuple(map(restricted, run.cases)),
        alignment=alignment,
        withheld=tuple(category for category in EGRESS_CATEGORIES if category not in kept),
    )
