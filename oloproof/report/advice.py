"""Say what to do next, in steps that clear the block when they are followed."""

from dataclasses import dataclass

from oloproof import features
from oloproof.egress import withheld_metrics
from oloproof.gate.rule_kinds import compares
from oloproof.model.result import Decision, Difference, Outlook, Result
from oloproof.report.escape import quote
from oloproof.report.figures import counted, is_share
from oloproof.report.wording import (
    absent_baseline,
    concerns,
    finding,
    is_loss,
    is_owed_to_earlier_changes,
    is_regression,
    metric_of,
    subject,
)

FIX_FAILURES = "Fix the cases that failed, and run again."
_RESTARTS_BEST = " A case whose result the edit changes is then no longer held to its best."
_UNSETTLED = "INSUFFICIENT_EVIDENCE"


@dataclass(frozen=True)
class Remedies:
    """What one front calls the baseline, and how things are done there. Default: the CLI's."""

    before: str = "Baseline"
    accept: str = f"A person must review this. If it is meant, run again with {quote('--accept')}."
    get_baseline: str = (
        f"Record a baseline with {quote('oloproof run --out FILE')}, "
        f"and pass it with {quote('--baseline')}."
    )
    override: str = f"If this is a known trade-off, run again with {quote('--override REASON')}."
    add_cases: str = "Record the baseline again with them, or they are not compared."
    """Follows the advice to add cases for a comparison."""


COMMAND_LINE = Remedies()


def next_steps(result: Result, remedies: Remedies) -> list[str]:
    """A step for each rule that blocks, or else for each that warns or is unsettled."""
    decisions = concerns(result)
    if not result.exit_code:
        decisions += [d for d in result.decisions if d.outlook and d.state == _UNSETTLED]
    elif result.exit_code == 1:
        # Fixing what failed changes the figures that the other rules' outlooks rest on.
        decisions = [d for d in decisions if not (d.outlook or d.reason == "budget_spent")]
    steps = []
    for decision in (decision for decision in decisions if not decision.override):
        if decision.outlook and decision.state == _UNSETTLED:
            steps += _ways_to_settle(decision, result, remedies)
        else:
            steps.append(_step(decision, result, remedies))
    if FIX_FAILURES in steps:  # The cases that broke are among those that failed.
        steps = [step for step in steps if step != _FIX_BREAKS]
    if result.exit_code == 3 and not decisions:
        steps.append(_get_evidence(result))
    if any(decision.overridable for decision in decisions):
        steps.append(remedies.override)
    return list(dict.fromkeys(steps))


def _step(decision: Decision, result: Result, remedies: Remedies) -> str:
    rule, bounds, reason = decision.rule, decision.bounds, decision.reason
    if decision.state == "MANUAL_REVIEW":
        return remedies.accept + (_RESTARTS_BEST if _restarts_best(result) else "")
    if reason == "budget_spent" and result.baseline and result.baseline.budget_spent:
        return f"Raise {quote('budget')}, which cut the baseline short. {remedies.get_baseline}"
    if decision.state == "FAIL" or reason.startswith("interval_overlaps"):
        return _fix(decision, result)
    if reason in ("no_baseline", "baseline_outdated") and not absent_baseline(result):
        return remedies.get_baseline
    if reason == "break_not_confirmed":
        return f"The baseline needs {quote('replicates: auto')} too. {remedies.get_baseline}"
    if reason == "evaluator_not_validated":
        criterion = quote(metric_of(result, rule.metric).source)
        return (
            f"Label a sample for {criterion} with {quote('oloproof labels export')}, "
            f"then run {quote('oloproof evaluators validate')}."
        )
    if reason in _FIXED_STEPS:
        return _FIXED_STEPS[reason]
    allow = f"values are withheld. Allow {quote('raw_outputs')} in {quote('egress')}"
    if result.baseline and compares(rule) and rule.metric in withheld_metrics(result.baseline):
        return f"The baseline's {allow}. {remedies.get_baseline}"
    if rule.metric in withheld_metrics(result.run):
        return f"This stored run's {allow}, and run again."
    if isinstance(bounds, Difference) and bounds.baseline_missing > bounds.missing:
        return f"The baseline is missing too many cases. {remedies.get_baseline}"
    return _get_evidence(result)


def _restarts_best(result: Result) -> bool:
    """Whether an edit to cases or an evaluator would drop a best that the baseline is below."""
    history, graders = result.baseline and result.baseline.history, ("case", "evaluator")
    if not (history and any(c.weakens and c.subject in graders for c in result.changes)):
        return False
    rules = {d.rule.id: d.rule for d in result.decisions if d.rule.against == "best"}
    # The marks are under the baseline's names for the metrics, which may have been renamed.
    before = result.baseline.policy.rules if result.baseline else ()
    guarded = {rule.metric for rule in (*rules.values(), *before) if rule.id in rules}
    return any(mark.values for mark in history.marks if mark.metric in guarded)


def _get_evidence(result: Result) -> str:
    if result.run.outage:
        return (
            "Check that the system is running at that address and takes the request, and run again."
        )
    if absent_baseline(result):
        command = quote("oloproof compare RUN BASELINE")
        return f"Name that baseline's file in {command}, or for a workspace push it too."
    return "Fix what made the cases go missing, and run again."


_FIX_BREAKS = "Fix the cases that broke, and run again."
_FIXED_STEPS = {
    "value_outside_range": "Widen the metric's range to hold every value, or fix the system.",
    "latency_not_comparable": "Time both sides in one job, with a baseline URL.",
    "budget_spent": f"Raise {quote('budget')} in the suite, and run again.",
}


def _fix(decision: Decision, result: Result) -> str:
    """Say how to mend the system, pointing at the cases that the report lists for the rule."""
    rule = decision.rule
    if rule.kind == "equivalence":
        return f"Undo what moved {subject(rule)}, and run again."
    if is_owed_to_earlier_changes(decision, result):
        return f"Bring {subject(rule)} back toward its best: earlier changes' losses count too."
    if result.worsened.get(rule.metric):
        return f"Fix the cases that got worse on {subject(rule)}, and run again."
    metric = metric_of(result, rule.metric)
    if is_share(metric) and metric.kind != "preference" and not rule.lower_is_better:
        broke = any(metric.source in move.criteria for move in result.broke)
        if broke and is_regression(decision):
            return _FIX_BREAKS
        if is_regression(decision) and (result.flaky or result.unconfirmed):
            return "Fix the cases that now pass less often, and run again."
        return FIX_FAILURES
    return f"{'Lower' if rule.lower_is_better else 'Raise'} {subject(rule)}, and run again."


def _ways_to_settle(decision: Decision, result: Result, remedies: Remedies) -> list[str]:
    """The steps for a rule whose interval lies across its limit."""
    rule, outlook = decision.rule, decision.outlook
    assert outlook
    lead = f"{subject(rule)}: {finding(decision, result)}."
    if is_loss(decision) and result.run.auto:
        return [f"{lead} {_fix(decision, result)}"]  # It has had all the calls that could help.
    if result.run.imported:
        return [f"{lead} {features.hook('results_repeats')(result)}"]
    by_cases = f"{lead} {cases_outlook(outlook)}"
    if outlook.state != "PASS":
        return [f"{by_cases} {_fix(decision, result)}"]
    by_replicates = replicates_outlook(decision, result.run.auto)
    if compares(rule) and outlook.more_cases:
        by_cases = f"{by_cases} {remedies.add_cases}".strip()
    if compares(rule) and by_replicates:
        by_replicates += " The baseline must be recorded that way too."
    return list(filter(None, [by_cases, by_replicates]))


def cases_outlook(outlook: Outlook) -> str:
    """What more cases would do for an undecided rule."""
    if outlook.more_cases is None:
        return "More cases will not help: the result is too close to the limit."
    more = counted(outlook.more_cases, "more case")
    return f"About {more} would settle it, as a {outlook.state} at these rates."


def replicates_outlook(decision: Decision, auto: bool = False) -> str:
    """What more calls a case would do instead, if they would help, and which way is cheaper."""
    rule, outlook = decision.rule, decision.outlook
    if outlook is None or outlook.replicates is None:
        return ""
    settings = [] if auto else [quote(f"replicates: {outlook.replicates}")]
    if rule.inference.about != "these_cases":
        claim = f"{quote('about: these_cases')} on {quote(rule.id)}"
        settings.append(f"{claim}, which narrows the claim to the listed cases")
    if not settings:
        return ""
    step = f"{'Or' if outlook.more_cases else 'Instead,'} set {', and '.join(settings)}."
    own, other = outlook.calls_with_replicates or 0, outlook.calls_with_cases
    if not other:
        return f"{step} That takes {counted(own, 'call')} a run."
    cheaper = "That is cheaper" if own <= other else "Cases are cheaper"
    return f"{step} {cheaper}: {min(own, other):,} calls a run against {max(own, other):,}."
