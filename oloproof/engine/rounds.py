"""`replicates: auto`: call again only where more calls could change the decision.

A round calls every case of a rule's scope once, and the rule's interval rests on whole rounds.
A case that has stopped passing is called further on its own. Those calls were chosen by their
outcome, so they confirm a break and stay out of every interval.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from msgspec.structs import replace

from oloproof.engine.scheduler import Scheduler, Step
from oloproof.gate.columns import Floats, Integers, Mask, PairedRuns
from oloproof.gate.decide import Gatekeeper
from oloproof.gate.metrics import Measurer
from oloproof.gate.moves import moves_on
from oloproof.gate.rule_kinds import RULE_KINDS, compares
from oloproof.gate.rules import leans_to_fail, measure_for, overlaps, weigh_evidence
from oloproof.gate.sample_size import MIN_BASELINE_ROUNDS, rounds_needed
from oloproof.gate.slices import narrowed, slice_decisions
from oloproof.model.case import CaseRecord
from oloproof.model.policy import Rule
from oloproof.model.run import Run

MAX_CONFIRMING_CALLS = 300
_CALLS_TO_CLEAR = 30
"""For a case whose break would take more than the most: enough to find that it is only flaky."""
_MAX_CONFIRMING_ERRORS = 3
_BREAKS_TO_NAME = 20
"""Past a rule's limit, this many more breaks are confirmed, so that the report can name them."""
_MAX_SLICE_ROUNDS = 20


class RoundScheduler(Scheduler):
    def __init__(
        self, plan: Run, positions: Sequence[int], baseline: Run | None, as_baseline: bool
    ) -> None:
        super().__init__(plan, positions)
        self._baseline = baseline
        has_comparisons = any(map(compares, plan.policy.rules))
        self._as_baseline = as_baseline or (baseline is None and has_comparisons)
        self._own = np.zeros(len(plan.cases), dtype=np.bool_)
        self._own[list(positions)] = True

    def further_steps(self, records: Sequence[CaseRecord], calls_left: float) -> list[Step]:
        made = np.array([len(record.attempts) for record in records])
        run = replace(self.plan, cases=tuple(records), replicates=int(made.max()))
        gatekeeper = Gatekeeper(run, run.policy, self._baseline, run.options)
        rules = [rule for rule in gatekeeper.rules if self._baseline or not compares(rule)]
        counting = [(r, gatekeeper.measurer_for(r)) for r in rules if r.kind == "regression_count"]
        # A case with a perfect record is the cheapest block, so it is settled before any round.
        if steps := self._affordable(self._confirmations(counting, only_reliable=True), calls_left):
            return steps
        wanted = made.copy()
        for cases, rounds in self._demands(gatekeeper, rules, made):
            wanted[cases] = np.maximum(wanted[cases], rounds)
        due = np.flatnonzero((wanted > made) & self._own).tolist()
        steps = [Step(position, int(wanted[position] - made[position])) for position in due]
        if sum(step.calls for step in steps) > calls_left:
            steps = [step._replace(calls=1) for step in steps]
        if steps and len(steps) <= calls_left:
            return steps
        self.budget_spent |= bool(steps)  # Part of a round would add nothing to an interval.
        return self._affordable(self._confirmations(counting, only_reliable=False), calls_left)

    def _affordable(self, steps: list[Step], calls_left: float) -> list[Step]:
        """Trim confirming calls to what is left of the budget."""
        kept = []
        for step in steps:
            if (calls := int(min(step.calls, calls_left))) > 0:
                kept.append(step._replace(calls=calls))
                calls_left -= calls
        self.budget_spent |= bool(steps) and not kept
        return kept

    def _demands(
        self, gatekeeper: Gatekeeper, rules: Sequence[Rule], made: Integers
    ) -> Iterator[tuple[Mask, int]]:
        """Yield sets of cases, each with the number of rounds that it should have next."""
        if self._as_baseline and made[self._own].min() < MIN_BASELINE_ROUNDS:
            yield self._own, int(made[self._own].min()) + 1
            return
        for rule in gatekeeper.rules:
            if rule.inference.about != "these_cases" or RULE_KINDS[rule.kind].counts:
                continue
            measurer = gatekeeper.measurer_for(rule)
            limits = list(self._limits_for(rule, measurer)) if rule in rules else []
            if self._as_baseline and compares(rule) and not rule.for_each:
                limits.append((rule, self._planned_rounds(rule, measurer.runs)))
            for scoped, limit in limits:
                cases = measurer.runs.within(scoped.scope) & self._own
                if measurer.runs.metrics[rule.metric].kind != "preference":
                    cases &= measurer.runs.column(rule.metric).included
                if cases.any() and (done := int(made[cases].min())) < limit:
                    # Looking after every round of a long run would cost more than it saves.
                    yield cases, int(min(done + 1 + done // 16, limit))

    def _limits_for(self, rule: Rule, measurer: Measurer) -> Iterator[tuple[Rule, float]]:
        """Yield the rule, or each slice of it, that is unsettled, with the most rounds of use."""

        def most_rounds(scoped: Rule, otherwise: float) -> float:
            return measurer.baseline_rounds(scoped) if compares(rule) else otherwise

        if self.plan.shard_count:
            # A shard cannot see the whole, so it makes every round that the merge could need.
            yield rule, most_rounds(rule, self._planned_rounds(rule, measurer.runs))
        elif rule.for_each:
            whole = weigh_evidence(narrowed(None, rule, measurer), measurer)
            for decision in filter(leans_to_fail, (whole, *slice_decisions(rule, measurer))):
                yield decision.rule, most_rounds(decision.rule, _MAX_SLICE_ROUNDS)
        elif overlaps(weigh_evidence(rule, measurer)) and _calls_can_settle(rule, measurer):
            yield rule, most_rounds(rule, math.inf)

    def _planned_rounds(self, rule: Rule, runs: PairedRuns) -> int:
        """Count the rounds that an unchanged system needs to pass, from its noise so far."""
        cases = runs.within(rule.scope)
        by_case, margin = _noise_and_margin(rule, runs, cases & self._own)
        if not len(by_case):
            return MIN_BASELINE_ROUNDS
        noise = float(by_case.mean())
        if self.plan.shard_count:
            # The merge keeps only the rounds that every shard made, so each errs on the high side.
            noise += 2 * math.sqrt(by_case.var() / len(by_case)) + 1 / len(by_case)
        return rounds_needed(int(cases.sum()), noise, margin, rule.inference.confidence)

    def _confirmations(
        self, rules: Sequence[tuple[Rule, Measurer]], only_reliable: bool
    ) -> list[Step]:
        """Choose further calls for cases that passed on the baseline and have not passed now."""
        calls: dict[int, int] = {}
        for rule, measurer in rules:
            runs, cases = measurer.runs, measurer.included(rule.metric, rule.scope) & self._own
            moves, before = moves_on(runs, rule.metric), runs.column(rule.metric).before
            limits = np.where(moves.needed > MAX_CONFIRMING_CALLS, _CALLS_TO_CLEAR, moves.needed)
            fails, errors = moves.after.observed, moves.after.calls - moves.after.observed
            suspects = cases & moves.could_have_broken & (fails < limits)
            suspects &= errors < np.maximum(fails, _MAX_CONFIRMING_ERRORS)
            if only_reliable:
                suspects &= before.passes == before.observed
            room = (rule.max_regressions or 0) + _BREAKS_TO_NAME - int((cases & moves.broke).sum())
            ranked = sorted(np.flatnonzero(suspects).tolist(), key=lambda at: moves.needed[at])
            for position in ranked if rule.for_each else ranked[: max(room, 0)]:
                # Most flaky cases pass again at once, so the batches start small and grow.
                batch = min(max(fails[position] // 2, 1), limits[position] - fails[position])
                calls[position] = max(calls.get(position, 0), int(batch))
        return [Step(position, count, confirming=True) for position, count in calls.items()]


def _noise_and_margin(rule: Rule, runs: PairedRuns, cases: Mask) -> tuple[Floats, float]:
    """Each repeated case's variance between two runs, and the margin, as shares of the range."""
    metric = runs.metrics[rule.metric]
    values = runs.column(rule.metric).after.values[cases]
    margin = (rule.margin or 0.05 * metric.span) / metric.span
    if metric.kind == "preference":
        # A baseline has no preferences yet, but any two answers that differ can win or lose.
        records = (runs.run.cases[at] for at in np.flatnonzero(cases).tolist())
        answers = [[attempt.execution.digest for attempt in r.attempts] for r in records]
        return np.array(
            [np.mean([a != b for a, b in pairwise(own)]) for own in answers if own[1:]]
        ), margin
    if rule.relative_margin and not metric.graded:
        # A relative change is read as a doubling at most, so that is the range here.
        values, margin = np.log2(np.maximum(values, 1e-300)), math.log2(1 + rule.relative_margin)
    elif metric.kind == "quantile":
        return np.empty(0), margin
    else:
        values = values / metric.span
        if rule.relative_margin and (level := np.nansum(values)):
            margin = rule.relative_margin * level / np.count_nonzero(~np.isnan(values))
    repeated = values[(~np.isnan(values)).sum(axis=1) > 1]
    return np.minimum(2 * np.nanvar(repeated, axis=1, ddof=1), 1), margin


def _calls_can_settle(rule: Rule, measurer: Measurer) -> bool:
    """False when a judge's bias alone keeps the interval across the limit."""
    measured, bias_allowance = measure_for(rule, measurer)
    if not bias_allowance:
        return True
    return RULE_KINDS[rule.kind].decide(rule, *measured.at_scale(1e4))[0] in ("PASS", "FAIL")
