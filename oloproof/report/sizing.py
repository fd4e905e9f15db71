"""What `plan` and `check` say about a suite's size."""

from collections.abc import Sequence

from oloproof.model.result import Decision, Plan, Result
from oloproof.report import wording
from oloproof.report.figures import Figures, counted
from oloproof.report.inert import plain
from oloproof.report.text_table import text_table


def plan_text(plans: Sequence[Plan], result: Result) -> str:
    return "\n".join(line for plan in plans for line in _plan_lines(plan, result))


def unpassable_text(decision: Decision) -> str:
    """`decision` is the best that the rule can get."""
    rule, outlook = decision.rule, decision.outlook
    who = "an unchanged" if rule.margin or rule.kind == "superiority" else "even a perfect"
    if rule.kind == "superiority":
        remedy = "It blocks every change that is not an improvement; consider non_inferiority."
    elif outlook and outlook.more_cases:
        remedy = f"Add about {counted(outlook.more_cases, 'case')}, or loosen the rule."
    else:
        remedy = "Loosen the rule, or count failures with observed_count or regression_count."
    return f"{rule.place}: {who} system cannot pass `{rule.id}` at this suite's size. {remedy}"


def _plan_lines(plan: Plan, result: Result) -> list[str]:
    decision, rule = plan.decision, plan.decision.rule
    if plan.hypothetical:
        passes = decision.state == "PASS"
        verdict = "An unchanged system would pass." if passes else unpassable_text(decision)
        return [plain(f"{rule.id}: needs --baseline for an estimate. {verdict}")]
    open_question = decision.state == "INSUFFICIENT_EVIDENCE"
    ahead = "More cases will not help." if open_question else "Settled."
    found = f"{rule.id}: {decision.state}, {wording.finding(decision, result)}."
    lines = [plain(f"{found} {wording.outlook_sentence(decision) or ahead}")]
    if plan.projections:
        figures = Figures(wording.metric_of(result, rule.metric))
        rows = [(f"{p.cases:,}", figures.interval(p.bounds), p.state) for p in plan.projections]
        lines.append(text_table(("Cases", "Interval at the rates seen", "State"), rows))
    return lines
