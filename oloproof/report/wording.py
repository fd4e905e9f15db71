"""Say what a gate decided, and what to do about it, without any statistics.

`Quote` marks text that came from a user, so each medium can make it inert in its own way.
"""

from collections.abc import Callable, Iterator

from oloproof.model.policy import Rule
from oloproof.model.result import Decision, Difference, Result
from oloproof.model.run import Metric
from oloproof.report.figures import Figures, counted

Quote = Callable[[str], str]

_SEVERITY = ("FAIL", "MANUAL_REVIEW", "INSUFFICIENT_EVIDENCE", "PASS")
_FINDINGS = {
    "lower_bound_meets_minimum": "at least {limit}",
    "upper_bound_meets_maximum": "at most {limit}",
    "upper_bound_below_minimum": "below {limit}",
    "lower_bound_above_maximum": "above {limit}",
    "interval_overlaps_threshold": "may be {bad_side} {limit}",
    "observed_failures_within_limit": "{cases} failed{allowed}",
    "observed_failures_exceed_limit": "{cases} failed{allowed}",
    "regressions_within_limit": "{cases} broke{allowed}",
    "regressions_exceed_limit": "{cases} broke{allowed}",
    "missing_could_change_outcome": "its missing cases could break the limit",
    "difference_above_zero": "better",
    "difference_below_zero": "worse",
    "interval_overlaps_zero": "not shown to be better",
    "lower_bound_above_margin": "at most {margin} worse",
    "upper_bound_below_margin": "more than {margin} worse",
    "interval_overlaps_margin": "may be more than {margin} worse",
    "interval_within_margins": "moved by less than {margin}",
    "interval_outside_margins": "moved by more than {margin}",
    "interval_overlaps_margins": "may have moved by more than {margin}",
    "no_observations": "nothing was observed",
    "no_baseline": "there is no baseline to compare with",
    "baseline_not_regradable": "the baseline cannot be graded as the suite now is",
    "latency_not_comparable": "the two sides were not timed in the same job",
    "evaluator_not_validated": "its judge is not validated",
    "policy_requires_review": "the policy asks for a person's review",
    "suite_weakened": "this change weakens the suite or its policy",
    "value_outside_range": "a value is outside its declared range",
    "too_many_missing": "too many cases are missing",
}
REASONS = tuple(_FINDINGS)


def metric_of(result: Result, metric_id: str) -> Metric:
    return next(metric for metric in result.run.metrics if metric.id == metric_id)


def subject(rule: Rule, quote: Quote) -> str:
    return quote(rule.metric) + (f" where {quote('='.join(rule.scope))}" if rule.scope else "")


def finding(decision: Decision, result: Result) -> str:
    """What a rule found, as a phrase. It holds no user text."""
    rule, template = decision.rule, _FINDINGS[decision.reason]
    if not rule.metric:
        return template
    figures = Figures(metric_of(result, rule.metric))
    allowed = rule.max_failures or rule.max_regressions
    return template.format(
        limit=figures.level(rule.min if rule.min is not None else rule.max or 0),
        margin=figures.margin(rule.margin or 0),
        bad_side="above" if rule.lower_is_better else "below",
        cases=counted(decision.count, "case") if decision.count else "no case",
        allowed=f", {allowed or 'none'} allowed" if decision.count else "",
    )


def gravity(decision: Decision) -> int:
    return _SEVERITY.index(decision.state)


def concerns(result: Result) -> list[Decision]:
    """The decisions that block, or else those that warn, gravest first."""
    effect = "block" if result.exit_code else "warn"
    found = [decision for decision in result.decisions if decision.effect == effect]
    return sorted(found, key=gravity)


def cause(result: Result, quote: Quote) -> str:
    """Why the gate answered as it did, to follow a colon."""
    gravest = next(iter(concerns(result)), None)
    if result.run.status == "interrupted" and result.exit_code != 1:
        return "the run was interrupted"
    if result.run.outage and result.exit_code == 3:
        return "the system did not answer"
    if gravest is None:
        return _unremarkable(result)
    if not gravest.rule.metric:
        return finding(gravest, result)
    if gravest.state != "FAIL":
        lead = (
            "a person must review" if gravest.state == "MANUAL_REVIEW" else "not enough evidence on"
        )
        return f"{lead} {subject(gravest.rule, quote)}"
    failed = [d for d in concerns(result) if d.state == "FAIL"]
    regressed = [d for d in failed if _is_regression(d)]
    names = list(dict.fromkeys(subject(d.rule, quote) for d in regressed or failed))
    listed = " and ".join(names) if len(names) <= 2 else f"{names[0]} and {len(names) - 1} more"
    return f"{listed} {'regressed' if regressed else 'failed'}"


def _is_regression(decision: Decision) -> bool:
    return isinstance(decision.bounds, Difference) and decision.rule.kind != "equivalence"


def _unremarkable(result: Result) -> str:
    if result.exit_code:
        return "nothing was observed"
    if result.gate == "UNDECIDED":
        return (
            "every rule needs a baseline"
            if result.undecided
            else "there is no policy (release.yaml or compare.yaml)"
        )
    passed = sum(decision.state == "PASS" for decision in result.decisions)
    if passed == len(result.decisions):
        return {1: "its rule", 2: "both rules"}.get(passed, f"all {passed} rules") + " passed"
    accepted = any(decision.accepted_by for decision in result.decisions)
    return "the change was reviewed and accepted" if accepted else "no rule blocks"


def outlook_sentence(decision: Decision) -> str | None:
    """What more cases would do for an undecided rule."""
    if decision.outlook is None:
        return None
    if decision.outlook.more_cases is None:
        return "More cases will not help: the result is too close to the limit."
    more = counted(decision.outlook.more_cases, "more case")
    return f"About {more} would settle it, as a {decision.outlook.state} at these rates."


def next_steps(result: Result, quote: Quote, accept: str, get_baseline: str) -> list[str]:
    """`accept` and `get_baseline` say how those two things are done in this front."""
    fix_missing = (
        "Check that the system is running at that address and takes the request, and run again."
        if result.run.outage
        else "Fix what made the cases go missing, and run again."
    )
    remedies = {
        "no_baseline": get_baseline,
        "no_observations": fix_missing,
        "too_many_missing": fix_missing,
        "missing_could_change_outcome": fix_missing,
        "value_outside_range": "Widen the metric's range to hold every value, or fix the system.",
        "latency_not_comparable": "Time both sides in one job, with a baseline URL.",
    }
    steps = []
    unsettled = [decision for decision in result.decisions if decision.outlook]
    for decision in [*concerns(result), *unsettled]:
        rule, bounds = decision.rule, decision.bounds
        if decision.state == "MANUAL_REVIEW":
            steps.append(accept)
        elif decision.state == "FAIL":
            which = "broke" if result.broke and _is_regression(decision) else "failed"
            steps.append(f"Fix the cases that {which}, and run again.")
        elif sentence := outlook_sentence(decision):
            steps.append(f"{subject(rule, quote)}: {finding(decision, result)}. {sentence}")
        elif decision.reason == "evaluator_not_validated":
            steps.append(
                f"Label a sample for {quote(rule.metric)} with {quote('oloproof labels export')}, "
                f"then run {quote('oloproof evaluators validate')}."
            )
        elif isinstance(bounds, Difference) and bounds.baseline_missing > bounds.missing:
            steps.append(f"The baseline is missing too many cases. {get_baseline}")
        else:
            steps.append(remedies[decision.reason])
    return list(dict.fromkeys(steps))


def run_notes(result: Result, quote: Quote) -> list[str]:
    """Facts about the run that a reader needs in order to trust its figures."""
    run, notes = result.run, []
    if run.outage:
        notes.append(quote(run.outage))
    if result.baseline and result.baseline.id == run.id:
        notes.append("The candidate and the baseline are the same run.")
    notes += _total_failures(result, quote)
    if run.status == "stopped_early":
        called = sum(bool(record.attempts) for record in run.cases)
        notes.append(f"Stopped early: {called:,} of {len(run.cases):,} cases settled it.")
    if lost := run.lost_shards:
        numbers = ", ".join(map(str, lost))
        notes.append(f"Shards absent: {numbers} of {run.shard_count}. Their cases are missing.")
    if result.undecided:
        names = ", ".join(quote(rule.id) for rule in result.undecided[:20])
        notes.append(f"Not yet applicable, because there is no baseline: {names}.")
    people = {decision.accepted_by for decision in result.decisions if decision.accepted_by}
    return notes + [f"Review accepted by {quote(person)}." for person in sorted(people)]


def _total_failures(result: Result, quote: Quote) -> Iterator[str]:
    """When nothing passes, the suite is more often at fault than the system."""
    for name, level in result.metrics.items():
        if level.passed == 0 and level.observed > 1:
            attempts = (attempt for record in result.run.cases for attempt in record.attempts)
            verdicts = (attempt.verdicts[name] for attempt in attempts if name in attempt.verdicts)
            if reason := next(verdicts).reason:
                yield f"No case passed {quote(name)}. The first: {quote(reason)}"


def interval_title(result: Result) -> str:
    levels = {bounds.confidence for bounds in result.metrics.values()}
    return f"{levels.pop() * 100:g}% interval" if len(levels) == 1 else "Interval"
