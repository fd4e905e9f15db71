"""What each rule's interval would be on a larger suite that looked like this one."""

from msgspec.structs import replace

from oloproof.gate.columns import Table
from oloproof.gate.feasibility import best_decision
from oloproof.gate.judging import measure_for
from oloproof.gate.kinds import RULE_KINDS
from oloproof.gate.measuring import Measurer
from oloproof.model.result import Plan, Projection, Result

_SCALES = (1, 2, 5, 10)


def plan_rules(result: Result) -> list[Plan]:
    measurer = Measurer(Table(result.run, result.baseline))
    plans = []
    for decision in result.decisions:
        rule, projections = decision.rule, []
        if decision.outlook:
            kind = RULE_KINDS[rule.kind]
            measured, _ = measure_for(rule, measurer)
            for scale in _SCALES:
                lower, upper = measured.at_scale(scale)
                bounds = replace(measured.bounds, lower=lower, upper=upper)
                state = kind.decide(rule, lower, upper)[0]
                projections.append(Projection(measured.cases * scale, bounds, state))
        plans.append(Plan(decision, tuple(projections)))
    unchanged = [best_decision(rule, result.run) for rule in result.undecided]
    return plans + [Plan(decision, hypothetical=True) for decision in unchanged]
