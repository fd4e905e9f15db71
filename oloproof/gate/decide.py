"""The gate: a pure function from runs and a policy to a `Result`."""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from oloproof import features
from oloproof.gate.columns import PairedRuns
from oloproof.gate.history import against_best
from oloproof.gate.metrics import Measurer
from oloproof.gate.moves import list_moves, missing_by_cause, worsened
from oloproof.gate.rule_kinds import check_rules, compares
from oloproof.gate.rules import (
    UNSETTLED,
    leans_to_fail,
    measure_for,
    missing_share,
    overlaps,
    weigh_evidence,
    weigh_whole_run,
    with_review,
)
from oloproof.gate.sample_size import with_outlook
from oloproof.gate.slices import measure_slices, weigh_each_slice
from oloproof.gate.suite_changes import suite_changes
from oloproof.model.errors import ExitCode
from oloproof.model.policy import GateOptions, Override, Policy, Rule
from oloproof.model.result import SUITE_CHANGES, Calls, Decision, Gate, Measures, Result
from oloproof.model.run import Change, Run


class Gatekeeper:
    """A policy's rules as they apply to one run, each with what it is measured against."""

    def __init__(
        self, run: Run, policy: Policy, baseline: Run | None, options: GateOptions
    ) -> None:
        self.rules = [_as_applied(rule, run, baseline, options) for rule in policy.rules]
        self.measurer = Measurer(PairedRuns(run, baseline))
        self._against_best: dict[str, Measurer] = {}

    def measurer_for(self, rule: Rule) -> Measurer:
        runs = self.measurer.runs
        if rule.against != "best" or runs.baseline is None:
            return self.measurer
        if rule.id not in self._against_best:
            paired = against_best(runs, rule)
            self._against_best[rule.id] = self.measurer if paired is runs else Measurer(paired)
        return self._against_best[rule.id]

    def decide(self, rule: Rule) -> Decision:
        measurer = self.measurer_for(rule)
        weigh = weigh_each_slice if rule.for_each else weigh_whole_run
        return with_review(weigh(rule, measurer), measurer)

    def without_its_block(self, decision: Decision) -> Decision | None:
        """Say what an override would leave of a block, or None if it is for missing evidence."""
        rule = decision.rule
        if decision.effect != "block" or not (decision.state == "FAIL" or overlaps(decision)):
            return None
        measurer = self.measurer_for(rule)
        if missing_share(measure_for(rule, measurer)[0]) > rule.max_missing_fraction:
            return None
        kept = tuple(state for state in rule.block_on if state == "MANUAL_REVIEW")
        rest = replace(self.decide(replace(rule, block_on=kept)), rule=rule)
        if rest.state == "MANUAL_REVIEW" and rest.effect == "block":
            return rest
        return None if rest.effect == "block" else replace(decision, effect="warn")


def _as_applied(rule: Rule, run: Run, baseline: Run | None, options: GateOptions) -> Rule:
    """Settle what a rule leaves open, and hold a repeated attempt to a stricter level."""
    inference = rule.inference
    repeated = run.replicates > 1 and baseline is not None and baseline.replicates > 1
    listed = run.auto if rule.for_each else rule.kind == "no_regression" and repeated
    inference = replace(
        inference, about=inference.about or ("these_cases" if listed else "traffic")
    )
    # A wider interval would only help a rule that passes when it is unsure.
    if options.attempt > 1 and not rule.passes_when_unsure:
        error = (1 - inference.confidence) / 2 ** min(options.attempt - 1, 20)
        inference = replace(inference, confidence=1 - error)
    return replace(rule, inference=inference)


def decide(
    run: Run, policy: Policy, baseline: Run | None = None, options: GateOptions | None = None
) -> Result:
    """Decide every rule of `policy`. By default `options` are those that the run remembers."""
    options = options or run.options
    check_rules(policy, run)
    gatekeeper, changes = Gatekeeper(run, policy, baseline, options), _changes(run, baseline)
    measurer, runs = gatekeeper.measurer, gatekeeper.measurer.runs
    policy = replace(policy, rules=tuple(gatekeeper.rules))
    rules = [rule for rule in policy.rules if _applies(rule, runs, options)]
    decisions = [with_outlook(gatekeeper.decide(r), gatekeeper.measurer_for(r)) for r in rules]
    decisions = _without_rescue(decisions, gatekeeper, changes)
    # The rule must say so itself too, or it could take the id of one that is overridable.
    allowed = {r.id for r in rules if r.overridable} & set(_overridable(policy, baseline, options))
    decisions = [
        _override(d, gatekeeper, options.override) if d.rule.id in allowed else d for d in decisions
    ]
    if options.review_changes and any(change.weakens for change in changes):
        # It blocks whatever `block_on` says, since a pull request can edit that too.
        review = Rule(SUITE_CHANGES, metric="", kind="suite_change")
        decisions.append(Decision(review, "MANUAL_REVIEW", "suite_weakened", "block"))
    if options.accepted_by:
        decisions = [_accept(decision, options.accepted_by) for decision in decisions]

    overall, cases_that = measurer.measures(policy), list_moves(runs)
    slices, collapsed = measure_slices(measurer, policy)
    exit_code = _exit_code(run, decisions, overall)
    ungrouped = [not record.group_id for record in run.cases]
    return Result(
        overall.metrics,
        overall.baseline_metrics,
        overall.differences,
        run=run,
        baseline=baseline,
        gate=_gate(exit_code, decisions),
        exit_code=int(exit_code),
        decisions=tuple(map(_as_reported, decisions)),
        undecided=tuple(rule for rule in policy.rules if rule not in rules),
        slices=slices,
        collapsed=collapsed,
        changes=changes,
        broke=cases_that("broke"),
        unconfirmed=cases_that("unconfirmed"),
        fixed=cases_that("fixed"),
        flaky=cases_that("flaky"),
        worsened=worsened(runs, policy),
        missing_causes=missing_by_cause(runs),
        judges={
            metric.id: features.hook("agreement_of")(
                metric.validation, policy.agreement_for(metric.id)
            )
            for metric in run.metrics
            if metric.validation
        },
        calls=_calls(run),
        copies=sum(ungrouped) - len(set(runs.units[ungrouped].tolist())),
    )


def is_settled(run: Run, baseline: Run | None) -> bool:
    """Whether more cases could no longer change the gate's answer."""
    gatekeeper = Gatekeeper(run, run.policy, baseline, run.options)
    rules = [rule for rule in gatekeeper.rules if baseline or not compares(rule)]
    decisions = [weigh_evidence(rule, gatekeeper.measurer_for(rule)) for rule in rules]
    # After an override of a failed rule, the others must still have an answer.
    if any(d.state == "FAIL" and d.effect == "block" and not d.rule.overridable for d in decisions):
        return True
    return bool(decisions) and all(d.state != UNSETTLED for d in decisions)


def _applies(rule: Rule, runs: PairedRuns, options: GateOptions) -> bool:
    if not compares(rule):
        return True
    if runs.baseline is None:
        return options.baseline_required
    # A new rule on a slice of new cases has nothing to compare until it is merged.
    is_new = rule.scope and all(old.scope != rule.scope for old in runs.baseline.policy.rules)
    return not is_new or bool((runs.within(rule.scope) & runs.in_baseline).any())


def _changes(run: Run, baseline: Run | None) -> tuple[Change, ...]:
    known = run.alignment
    if known and known.changes is not None and known.baseline_id == (baseline and baseline.id):
        return known.changes
    return suite_changes(baseline, run) if baseline else ()


def _without_rescue(
    decisions: list[Decision], gatekeeper: Gatekeeper, changes: Sequence[Change]
) -> list[Decision]:
    """Fail each rule that fails on the cases that the base has, whatever cases were added."""
    added = {
        change.id for change in changes if (change.subject, change.action) == ("case", "added")
    }
    if not added:
        return decisions
    runs = gatekeeper.measurer.runs
    base_cases = ~runs.having_ids(added)

    def checked(decision: Decision) -> Decision:
        if decision.state == "FAIL":
            return decision
        rule = decision.rule
        measurer = Measurer(gatekeeper.measurer_for(rule).runs, only=base_cases)
        earlier = (weigh_each_slice if rule.for_each else weigh_evidence)(rule, measurer)
        if earlier.state == "FAIL" and (earlier.effect == "block" or decision.effect == "allow"):
            return replace(earlier, reason="fails_on_base_cases")
        if runs.run.status == "stopped_early" and leans_to_fail(earlier):
            return replace(earlier, effect="block")  # The cases not yet called could fail it.
        return decision

    return [checked(decision) for decision in decisions]


def _overridable(policy: Policy, baseline: Run | None, options: GateOptions) -> Collection[str]:
    """Name the rules that a person may override. The base branch's policy has the say."""
    if options.overridable is not None:
        return options.overridable
    return {rule.id for rule in (baseline.policy if baseline else policy).rules if rule.overridable}


def _override(decision: Decision, gatekeeper: Gatekeeper, override: Override | None) -> Decision:
    if (cleared := gatekeeper.without_its_block(decision)) is None:
        return decision
    return replace(cleared, override=override) if override else replace(decision, overridable=True)


def _accept(decision: Decision, person: str) -> Decision:
    if decision.state != "MANUAL_REVIEW":
        return decision
    return replace(decision, effect="warn" if decision.override else "allow", accepted_by=person)


def _as_reported(decision: Decision) -> Decision:
    """Give a spent budget as the reason of a rule that it left unsettled."""
    if decision.budget_spent and decision.state == UNSETTLED:
        return replace(decision, reason="budget_spent")
    return replace(decision, budget_spent=False)


def _calls(run: Run) -> Calls:
    attempts = [a for record in run.cases for a in record.all_attempts]
    verdicts = [v for attempt in attempts for v in attempt.verdicts.values() if v.usage]
    for by_criterion in run.alignment.regraded.values() if run.alignment else ():
        verdicts += [verdict for regraded in by_criterion.values() for verdict in regraded]
    return Calls(
        system=run.cache.execution_misses,
        judge=sum(verdict.usage.calls for verdict in verdicts if verdict.usage),
        retried=sum(attempt.execution.retries for attempt in attempts),
    )


def _exit_code(run: Run, decisions: Sequence[Decision], overall: Measures) -> ExitCode:
    blocking = {decision.state for decision in decisions if decision.effect == "block"}
    if "FAIL" in blocking:
        return ExitCode.FAIL
    if run.status == "interrupted":
        return ExitCode.ERROR
    if "MANUAL_REVIEW" in blocking:
        return ExitCode.MANUAL_REVIEW
    if blocking or _saw_nothing(run, overall) or (run.outage and not decisions):
        return ExitCode.INSUFFICIENT_EVIDENCE
    return ExitCode.ALLOW


def _saw_nothing(run: Run, overall: Measures) -> bool:
    if all(metric.kind == "preference" for metric in run.metrics):
        # A pairwise judge has no figure until there is a baseline, so the answers are enough.
        return all(a.execution.failure for record in run.cases for a in record.attempts)
    return all(estimate.estimate is None for estimate in overall.metrics.values())


def _gate(exit_code: ExitCode, decisions: Sequence[Decision]) -> Gate:
    if exit_code:
        return "BLOCK"
    if all(decision.rule.id == SUITE_CHANGES for decision in decisions):
        return "UNDECIDED"
    return "WARN" if any(decision.effect == "warn" for decision in decisions) else "ALLOW"
