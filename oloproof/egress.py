"""Scrub secrets from a run's content, and withhold the content that may not leave the machine."""

import math
import re
from collections.abc import Callable, Iterable
from typing import Any

from msgspec.structs import asdict, replace

from oloproof.model.case import Attempt, Case, CaseRecord, Execution, Failure, Verdict
from oloproof.model.result import CaseMove, Decision, Measures, Result
from oloproof.model.run import EGRESS_CATEGORIES, LATENCY, Egress, Run
from oloproof.model.values import digest
from oloproof.secrets import holds_secret, scrub

Rewrite = Callable[[Any, tuple[Egress, ...]], Any]
"""Takes a value and the categories that it belongs to. Returns what to keep, or None."""

_BOTH: tuple[Egress, ...] = ("raw_inputs", "raw_outputs")
PRIVATE_REPOSITORY_EGRESS: tuple[Egress, ...] = (*_BOTH, "judge_rationales", "error_detail")
_TOKEN_COUNT = re.compile(r"(tokens|token_?count|eval_count)$", re.IGNORECASE)


def is_content(measure: str) -> bool:
    """Whether a measure is a part of the answer, unlike its latency or a count of its tokens."""
    return measure != LATENCY and not _TOKEN_COUNT.search(measure)


def withheld_metrics(run: Run) -> set[str]:
    """The metrics whose values a stored run lacks, because they are parts of its outputs."""
    if "raw_outputs" not in run.withheld:
        return set()
    return {metric.id for metric in run.metrics if not metric.graded and is_content(metric.source)}


def egress_of(run: Run, default: tuple[Egress, ...]) -> tuple[Egress, ...]:
    return default if run.egress is None else run.egress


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
    return _Withholding(run, allowed).run(run)


def restrict_result(result: Result, allowed: Iterable[Egress]) -> Result:
    """The same decision, holding no content outside `allowed` or the baseline's own list."""
    baseline = result.baseline
    if baseline and baseline.egress is not None:
        allowed = set(allowed) & set(baseline.egress)
    restricted = _Withholding(result.run, allowed).result(result)
    return replace(restricted, baseline=baseline and restrict(baseline, allowed))


class _Withholding:
    """Copies the parts of one run, and of its result, without the content that is not allowed."""

    def __init__(self, run: Run, allowed: Iterable[Egress]) -> None:
        self._kept = set(allowed) - set(run.withheld)
        self._keeps_text = self._kept.issuperset(PRIVATE_REPOSITORY_EGRESS)
        self._hides_slices = "raw_inputs" not in (*self._kept, *run.withheld)
        self._named_slices = {rule.scope for rule in run.policy.rules}
        measured = [metric for metric in run.metrics if not metric.graded]
        self._hidden_metrics = {metric.id for metric in measured if is_content(metric.source)}
        if "raw_outputs" in self._kept:
            self._hidden_metrics.clear()

    def run(self, run: Run) -> Run:
        shown_metrics = {metric.id for metric in run.metrics} - self._hidden_metrics
        return replace(
            run,
            cases=tuple(map(self._record, run.cases)),
            alignment=run.alignment
            and replace(run.alignment, regraded=self._within(run.alignment.regraded)),
            history=run.history and run.history.only_of(shown_metrics),
            withheld=tuple(c for c in EGRESS_CATEGORIES if c not in self._kept),
        )

    def result(self, result: Result) -> Result:
        worsened = {k: v for k, v in result.worsened.items() if k not in self._hidden_metrics}
        result = replace(
            result,
            run=self.run(result.run),
            slices={self._slice_name(k): self._slice(v) for k, v in result.slices.items()},
            collapsed=tuple((metric, self._slice_name(name)) for metric, name in result.collapsed),
            worsened=worsened,
        )
        return replace(result, **self._within(asdict(result)))

    def _within(self, value: Any) -> Any:
        """Restrict the cases, verdicts and decisions in any nest of tuples and dictionaries."""
        match value:
            case tuple():
                return tuple(map(self._within, value))
            case dict():
                return {key: self._within(child) for key, child in value.items()}
            case Verdict():
                return _verdict(value, self._value)
            case CaseRecord():
                return self._record(value)
            case CaseMove():
                return replace(value, **self._within(asdict(value)))
            case Decision():
                failing = tuple(map(self._slice_name, value.failing_slices))
                unsettled = tuple(map(self._slice_name, value.unsettled_slices))
                return replace(value, failing_slices=failing, unsettled_slices=unsettled)
        return value

    def _record(self, record: CaseRecord) -> CaseRecord:
        calls = record.all_attempts
        if self._keeps_text and not any(attempt.execution.media for attempt in calls):
            return record
        kept = replace(
            record,
            case=self._value(record.case, ("raw_inputs",)),
            slices={key: self._slice_value(key, value) for key, value in record.slices.items()},
            attempts=tuple(map(self._attempt, record.attempts)),
            confirmations=tuple(map(self._attempt, record.confirmations)),
        )
        # Share the record when nothing was withheld, as is usual for a baseline, to save memory.
        return record if kept == record else kept

    def _attempt(self, attempt: Attempt) -> Attempt:
        verdicts = {name: _verdict(v, self._value) for name, v in attempt.verdicts.items()}
        return Attempt(_execution(attempt.execution, self._value), verdicts)

    def _value(self, value: Any, categories: tuple[Egress, ...]) -> Any:
        return value if self._kept.issuperset(categories) else None

    def _slice_value(self, key: str, value: str) -> str:
        """A slice's value is content too, so it becomes a digest unless a rule names it."""
        hidden = self._hides_slices and (key, value) not in self._named_slices
        return f"withheld-{digest(value)[:6]}" if hidden else value

    def _slice_name(self, name: str) -> str:
        key, _, value = name.partition("=")
        return f"{key}={self._slice_value(key, value)}"

    def _slice(self, measures: Measures) -> Measures:
        """Blank the figures of hidden metrics, since a small slice's would give away a case's."""
        blank = {"estimate": None, "lower": -math.inf, "upper": math.inf}
        return Measures(
            **{
                part: {
                    metric: replace(figures, **blank) if metric in self._hidden_metrics else figures
                    for metric, figures in by_metric.items()
                }
                for part, by_metric in asdict(measures).items()
            }
        )


def _scrub(value: Any, _categories: tuple[Egress, ...]) -> Any:
    return scrub(value)


def _execution(execution: Execution, rewrite: Rewrite) -> Execution:
    return replace(
        execution,
        output=rewrite(execution.output, ("raw_outputs",)),
        measures={
            source: number
            for source, number in execution.measures.items()
            if not is_content(source) or rewrite(number, ("raw_outputs",)) is not None
        },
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


def _verdict(verdict: Verdict, rewrite: Rewrite) -> Verdict:
    texts = verdict.reason, verdict.rationale, verdict.transcript, verdict.labels, verdict.failure
    if not any(texts):
        return verdict
    labels = verdict.labels and rewrite(list(verdict.labels), _BOTH)
    return replace(
        verdict,
        # A reason quotes the output beside the reference; a transcript may be of either side.
        reason=rewrite(verdict.reason, _BOTH) or "",
        transcript=rewrite(verdict.transcript, _BOTH) or "",
        labels=(labels[0], labels[1]) if labels else None,
        rationale=rewrite(verdict.rationale, ("judge_rationales",)) or "",
        failure=_failure(verdict.failure, rewrite),
    )


def _failure(failure: Failure | None, rewrite: Rewrite) -> Failure | None:
    return failure and replace(failure, detail=rewrite(failure.detail, ("error_detail",)) or "")
