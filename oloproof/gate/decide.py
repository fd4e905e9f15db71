"""The gate: a pure function from runs and a policy to a `Result`."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
from msgspec.structs import replace

from oloproof import features
from oloproof.gate.columns import Column, Mask, PairedRuns, case_means
from oloproof.gate.metrics import Measurer
from oloproof.gate.rule_kinds import check_rules, compares
from oloproof.gate.rules import decide_rule, weigh_evidence
from oloproof.gate.suite_changes import suite_changes
from oloproof.model.case import CaseRecord
from oloproof.model.errors import ExitCode
from oloproof.model.policy import GateOptions, Policy, Rule
from oloproof.model.result import SUITE_CHANGES, CaseMove, Decision, Gate, Measures, Result
from oloproof.model.run import Change, Run


def _broke(column: Column) -> Mask:
    return np.asarray(
        column.paired & (case_means(column.before) == 1) & (case_means(column.after) == 0)
    )


def _fixed(column: Column) -> Mask:
    return np.asarray(
        column.paired & (case_means(column.before) == 0) & (case_means(column.after) == 1)
    )


def _flaky(column: Column) -> Mask:
    return np.asarray((column.after == 0).any(axis=1) & (column.after == 1).any(axis=1))


def cases_that(moved: Callable[[Column], Mask], table: PairedRuns) -> tuple[CaseMove, ...]:
    criteria: dict[int, list[str]] = defaultdict(list)
    for metric in table.metrics.values():
        if metric.kind == "rate":
            for index in np.flatnonzero(moved(table.column(metric.id))).tolist():
                criteria[index].append(metric.id)
    return tuple(
        CaseMove(tuple(criteria[index]), table.run.cases[index], table.counterparts[index])
        for index in sorted(criteria)
    )


def missing_by_cause(table: PairedRuns) -> dict[str, tuple[CaseRecord, ...]]:
    """Most common cause first."""
    causes: dict[str, dict[int, None]] = defaultdict(dict)
    for metric in table.metrics.values():
        column = table.column(metric.id)
        absent = np.isnan(column.after).any(axis=1) & column.included & table.sampled
        for index in np.flatnonzero(absent).tolist():
            record = table.run.cases[index]
            failure = record.first_failure(metric.source)
            if failure:
                cause = failure.cause
            elif record.attempts:
                cause = f"`{metric.source}` is absent, or outside its range"
            else:
                cause = "its shard was lost" if table.run.lost_shards else "never called"
            causes[cause][index] = None
    ordered = sorted(causes.items(), key=lambda item: -len(item[1]))
    return {cause: tuple(table.run.cases[index] for index in found) for cause, found in ordered}


def decide(
    run: Run, policy: Policy, baseline: Run | None = None, options: GateOptions | None = None
) -> Result:
    """Decide every rule of `policy`. By default `options` are those that the run remembers."""
    options = options or run.options
    check_rules(policy, run)
    table = PairedRuns(run, baseline)
    measurer = Measurer(table)
    applies = {rule.id: _applies(rule, table, options.baseline_required) for rule in policy.rules}
    decisions = [decide_rule(rule, measurer) for rule in policy.rules if applies[rule.id]]
    changes = _changes(run, baseline)
    if options.review_changes and any(change.weakens for change in changes):
        # It blocks whatever `block_on` says, since that too is the PR's to edit.
        review = Rule(SUITE_CHANGES, metric="", kind="suite_change")
        decisions.append(Decision(review, "MANUAL_REVIEW", "suite_weakened", "block"))
    if options.accepted_by:
        decisions = [_accept(decision, options.accepted_by) for decision in decisions]
    overall = measurer.measures(policy)
    scopes = sorted({scope for record in run.cases for scope in record.slices.items()})
    exit_code = _exit_code(run, decisions, overall)
    return Result(
        overall.metrics,
        overall.baseline_metrics,
        overall.differences,
        run=run,
        baseline=baseline,
        gate=_gate(exit_code, decisions),
        exit_code=int(exit_code),
        decisions=tuple(decisions),
        undecided=tuple(rule for rule in policy.rules if not applies[rule.id]),
        slices={"=".join(scope): measurer.measures(policy, scope) for scope in scopes},
        changes=changes,
        broke=cases_that(_broke, table),
        fixed=cases_that(_fixed, table),
        flaky=cases_that(_flaky, table),
        missing_causes=missing_by_cause(table),
        judges={
            metric.id: features.hook("agreement_of")(
                metric.validation, policy.agreement_for(metric.id)
            )
            for metric in run.metrics
            if metric.validation
        },
    )


def is_settled(run: Run, baseline: Run | None) -> bool:
    """Whether more cases could no longer change the gate's answer."""
    measurer = Measurer(PairedRuns(run, baseline))
    rules = [rule for rule in run.policy.rules if baseline or not compares(rule)]
    decisions = [weigh_evidence(rule, measurer, with_outlook=False) for rule in rules]
    if any(d.state == "FAIL" and d.effect == "block" for d in decisions):
        return True
    return bool(decisions) and all(d.state != "INSUFFICIENT_EVIDENCE" for d in decisions)


def _applies(rule: Rule, table: PairedRuns, baseline_required: bool) -> bool:
    if not compares(rule):
        return True
    if table.baseline is None:
        return baseline_required
    # A new rule on a slice of new cases has nothing to compare until it is merged.
    is_new = rule.scope and all(old.scope != rule.scope for old in table.baseline.policy.rules)
    return not is_new or bool((table.within(rule.scope) & table.in_baseline).any())


def _changes(run: Run, baseline: Run | None) -> tuple[Change, ...]:
    known = run.alignment
    if known and known.changes is not None and known.baseline_id == (baseline and baseline.id):
        return known.changes
    return suite_changes(baseline, run) if baseline else ()


def _accept(decision: Decision, person: str) -> Decision:
    if decision.state != "MANUAL_REVIEW":
        return decision
    return replace(decision, effect="allow", accepted_by=person)


def _exit_code(run: Run, decisions: Sequence[Decision], overall: Measures) -> ExitCode:
    blocking = {decision.state for decision in decisions if decision.effect == "block"}
    if "FAIL" in blocking:
        return ExitCode.FAIL
    if run.status == "interrupted":
        return ExitCode.ERROR
    if "MANUAL_REVIEW" in blocking:
        return ExitCode.MANUAL_REVIEW
    nothing_seen = all(estimate.estimate is None for estimate in overall.metrics.values())
    if blocking or nothing_seen or (run.outage and not decisions):
        return ExitCode.INSUFFICIENT_EVIDENCE
    return ExitCode.ALLOW


def _gate(exit_code: ExitCode, decisions: Sequence[Decision]) -> Gate:
    if exit_code:
        return "BLOCK"
    if all(decision.rule.id == SUITE_CHANGES for decision in decisions):
        return "UNDECIDED"
    return "WARN" if any(decision.effect == "warn" for decision in decisions) else "ALLOW"
