"""The gate: a pure function of a run, a policy and perhaps a baseline."""

from collections.abc import Sequence

from msgspec.structs import replace

from oloproof.gate import moves
from oloproof.gate.agreement import agreement_of
from oloproof.gate.changes import suite_changes
from oloproof.gate.columns import Table
from oloproof.gate.fit import check_rules
from oloproof.gate.kinds import compares
from oloproof.gate.measuring import Measurer
from oloproof.gate.rules import decide_rule, weigh_evidence
from oloproof.model.errors import ExitCode
from oloproof.model.policy import Policy, Rule
from oloproof.model.result import SUITE_CHANGES, Decision, Gate, Measures, Result
from oloproof.model.run import Change, Run


def decide(
    run: Run,
    policy: Policy,
    baseline: Run | None = None,
    *,
    baseline_required: bool = False,
    review_changes: bool = True,
    accepted_by: str | None = None,
) -> Result:
    """Without a baseline, comparison rules are listed as undecided unless one is required."""
    check_rules(policy, run)
    table = Table(run, baseline)
    measurer = Measurer(table)
    applies = {rule.id: _applies(rule, table, baseline_required) for rule in policy.rules}
    decisions = [decide_rule(rule, measurer) for rule in policy.rules if applies[rule.id]]
    changes = _changes(run, baseline)
    if review_changes and any(change.weakens for change in changes):
        # It blocks whatever `block_on` says, since that too is the PR's to edit.
        review = Rule(SUITE_CHANGES, metric="", kind="suite_change")
        decisions.append(Decision(review, "MANUAL_REVIEW", "suite_weakened", "block"))
    if accepted_by:
        decisions = [_accept(decision, accepted_by) for decision in decisions]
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
        broke=moves.cases_that(moves.broke, table),
        fixed=moves.cases_that(moves.fixed, table),
        flaky=moves.cases_that(moves.flaky, table),
        missing_causes=moves.missing_by_cause(table),
        judges={
            metric.id: agreement_of(metric.validation, policy.agreement_for(metric.id))
            for metric in run.metrics
            if metric.validation
        },
    )


def is_settled(run: Run, baseline: Run | None) -> bool:
    """Whether more cases could no longer change the gate's answer."""
    measurer = Measurer(Table(run, baseline))
    rules = [rule for rule in run.policy.rules if baseline or not compares(rule)]
    decisions = [weigh_evidence(rule, measurer, with_outlook=False) for rule in rules]
    if any(d.state == "FAIL" and d.effect == "block" for d in decisions):
        return True
    return bool(decisions) and all(d.state != "INSUFFICIENT_EVIDENCE" for d in decisions)


def _applies(rule: Rule, table: Table, baseline_required: bool) -> bool:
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
