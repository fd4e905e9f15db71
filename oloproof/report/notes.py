"""What a reader must know to trust a result's figures, and the small print under them.

A user's text within a sentence is marked by `quote`.
"""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from oloproof import features
from oloproof.gate.rule_kinds import RULE_KINDS
from oloproof.model.case import Verdict
from oloproof.model.history import History
from oloproof.model.result import Result
from oloproof.report.advice import Remedies
from oloproof.report.escape import plain, quote, unquote
from oloproof.report.figures import Figures, counted, is_approximate, listing
from oloproof.report.plot import sparkline
from oloproof.report.wording import (
    absent_baseline,
    is_loss,
    metric_of,
    override_of,
    subject,
)

if TYPE_CHECKING:
    from oloproof.gate.classes import Confusion

_NAMED = 3
_CONFUSIONS = 5
_TREND_POINTS = 20


def notes(result: Result, remedies: Remedies) -> list[str]:
    """The notes beside the verdict, which an ordinary result lacks."""
    found = [
        *_on_slices(result),
        *(_on_confusions(result) if result.gate != "ALLOW" else ()),
        *_on_slides(result, remedies.before),
        *_on_the_run(result),
        *_on_the_baseline(result, remedies.get_baseline),
        *_on_total_failures(result),
        *_on_decisions(result),
        *features.hook("judge_notes")(result, quote),
        *(features.hook("results_notes")(result) if result.run.imported else ()),
    ]
    return list(dict.fromkeys(found))


def _on_slices(result: Result) -> Iterator[str]:
    for metric_id, name in result.collapsed[:_NAMED]:
        figures, measures = Figures(metric_of(result, metric_id)), result.slices[name]
        sides = (side.get(metric_id) for side in (measures.baseline_metrics, measures.metrics))
        levels = " → ".join(figures.estimate(bounds) for bounds in sides if bounds)
        yield f"{quote(metric_id)} has collapsed where {quote(name)}: {levels}."
    if rest := len(result.collapsed[_NAMED:]):
        yield f"{counted(rest, 'more slice')} collapsed too."
    for decision in result.decisions:
        if unsettled := decision.unsettled_slices:
            names = listing([quote(name) for name in unsettled], _NAMED)
            yield f"Too small for {quote(decision.rule.id)} to tell: {names}."


def confusions_in(result: Result) -> "dict[str, list[Confusion]]":
    """By criterion with a class metric, the confusions that grew most."""
    if not any(metric.kind in ("precision", "recall", "f1") for metric in result.run.metrics):
        return {}
    # Imported late, so that only a suite with class metrics pays for it.
    from oloproof.gate.classes import confusions

    return confusions(result.run, result.baseline)


def _on_confusions(result: Result) -> Iterator[str]:
    which = "The confusions that grew most" if result.baseline else "The commonest confusions"
    for criterion, found in confusions_in(result).items():
        pairs = [
            f"{quote(pair.true)} taken for {quote(pair.predicted)} "
            f"({'' if pair.before is None else f'{pair.before:,} → '}{counted(pair.after, 'case')})"
            for pair in found[:_CONFUSIONS]
        ]
        if pairs:
            yield f"{which} on {quote(criterion)}: {listing(pairs, total=len(found))}."


def _history(result: Result) -> History:
    return (result.baseline or result.run).history or History()


def _on_slides(result: Result, base: str) -> Iterator[str]:
    for mark in _history(result).marks:
        known = mark.metric in result.metrics
        if mark.slid and known and mark.best is not None and mark.present is not None:
            figures = Figures(metric_of(result, mark.metric))
            where = f" where {quote('='.join(mark.scope))}" if mark.scope else ""
            yield (
                f"{base} has slid from its best on {quote(mark.metric)}{where}: "
                f"{figures.value(mark.best)} at {quote(mark.commit[:7] or mark.run_id)}, "
                f"and {figures.value(mark.present)} now."
            )


def trends(result: Result) -> list[str]:
    """Each gated metric along the last baselines, oldest first."""
    lines, points = [], _history(result).points[-_TREND_POINTS:]
    for metric in result.run.metrics:
        levels = [point.levels[metric.id] for point in points if metric.id in point.levels]
        seen = [level.estimate for level in levels if level.estimate is not None]
        if len(seen) > 1:
            first, last = map(Figures(metric).value, (seen[0], seen[-1]))
            lines.append(
                f"Trend of {quote(metric.id)} over {len(levels)} baselines: "
                f"{first} {sparkline(levels)} {last}"
            )
    return lines


def _on_the_run(result: Result) -> Iterator[str]:
    run = result.run
    if run.outage:
        yield quote(run.outage)
    if run.status == "stopped_early":
        called = sum(bool(record.attempts) for record in run.cases)
        yield f"Stopped early: {called:,} of {len(run.cases):,} cases settled it."
    if lost := run.lost_shards:
        numbers = ", ".join(map(str, lost))
        yield f"Shards absent: {numbers} of {run.shard_count}. Their cases are missing."
    if retried := result.calls.retried:
        yield f"Retries: {retried:,}, each after an error, a lost connection or a crash."
    confirmations = (call for record in run.cases for call in record.confirmations)
    erred = Counter(
        call.execution.failure.cause for call in confirmations if call.execution.failure
    )
    for cause, count in erred.most_common(_NAMED):
        yield f"While a break was being confirmed, {counted(count, 'call')} erred: {quote(cause)}."
    if result.copies:
        yield f"Identical cases count once, which leaves out {counted(result.copies, 'duplicate')}."


def _on_the_baseline(result: Result, get_baseline: str) -> Iterator[str]:
    run = result.run
    if absent := absent_baseline(result):
        yield f"This run was compared with {quote(absent)}, which is not at hand."
    if result.undecided:
        names = listing([quote(rule.id) for rule in result.undecided], 20)
        yield f"Not yet applicable, because there is no baseline: {names}."
    if not result.baseline:
        return
    if run.alignment and (outdated := run.alignment.outdated):
        is_a_step = any(decision.reason == "baseline_outdated" for decision in result.decisions)
        yield (
            f"The baseline is missing {counted(len(outdated), 'case')} that the base branch "
            f"changed or added after it was recorded. {'' if is_a_step else get_baseline}"
        ).strip()
    if unpaired := max((change.unpaired for change in result.differences.values()), default=0):
        yield (
            f"The baseline has no answer to {counted(unpaired, 'added or edited case')}. "
            "Such cases move the candidate's own figures, but not the change."
        )


def _total_failures(result: Result) -> Iterator[tuple[str, list[Verdict]]]:
    """Each criterion on which every verdict is the worst, which may be the suite's fault."""
    for metric in result.run.metrics:
        level = result.metrics[metric.id]
        worst = metric.high if metric.lower_is_better else metric.low
        if metric.id == metric.source and level.observed > 1 and level.estimate == worst:
            attempts = (attempt for record in result.run.cases for attempt in record.attempts)
            verdicts = (attempt.verdicts.get(metric.id) for attempt in attempts)
            if observed := [verdict for verdict in verdicts if verdict and verdict.value == worst]:
                yield metric.id, observed


def hints(result: Result) -> dict[str, str]:
    """By criterion that nothing passed, the mechanical cause of a third or more of the failures."""
    found = {}
    for name, verdicts in _total_failures(result):
        counts = Counter(str(v.facts["hint"]) for v in verdicts if "hint" in v.facts)
        for hint, count in counts.most_common(1):
            if 3 * count >= len(verdicts):
                found[name] = hint
    return found


def _on_total_failures(result: Result) -> Iterator[str]:
    causes = hints(result)
    for name, verdicts in _total_failures(result):
        if verdicts[0].reason:
            yield f"No case passed {quote(name)}. The first: {quote(verdicts[0].reason)}"
        if name in causes:
            hint = unquote(plain(causes[name]), quote, mark="`")
            yield f"Every case fails {quote(name)}, probably because {hint}."


def _on_decisions(result: Result) -> Iterator[str]:
    for decision in result.decisions:
        if is_loss(decision) and decision.state == "PASS" and decision.rule.against != "best":
            yield f"{subject(decision.rule)} has really got worse, though within its margin."
        if decision.accepted_by:
            yield f"Review accepted by {quote(decision.accepted_by)}."
        if decision.unvalidated:
            yield f"An unvalidated judge decided {quote(decision.rule.id)}, as the policy allows."
    if override := override_of(result):
        rules = listing([quote(d.rule.id) for d in result.decisions if d.override])
        yield f"{quote(override.by)} overrode {rules}: {quote(override.reason)}"
    if (attempt := result.run.options.attempt) > 1:
        yield f"This is attempt {attempt} at these files, so it is held to a stricter level."
    if rough := [quote(name) for name in approximate_metrics(result)]:
        yield f"The intervals of {listing(rough)} are approximate, and carry no guarantee."


def approximate_metrics(result: Result) -> list[str]:
    bounds = [*result.metrics.items(), *result.differences.items()]
    return list({name: None for name, interval in bounds if is_approximate(interval)})


_CLAIMS = {
    "traffic": "traffic like these cases, not just the cases themselves",
    "these_cases": "these cases only, so just the noise between runs is uncertain",
}


def small_print(result: Result) -> list[str]:
    """Which claim was made, what it cost, and what it was decided by."""
    run, calls, lines = result.run, result.calls, []
    rules = [
        d.rule for d in result.decisions if d.rule.metric and not RULE_KINDS[d.rule.kind].counts
    ]
    for about, claim in _CLAIMS.items():
        if names := [quote(rule.id) for rule in rules if rule.inference.about == about]:
            whose = "" if len(names) == len(rules) else f" of {listing(names)}"
            lines.append(f"The claim{whose} is about {claim}.")
    if calls.system or calls.judge:
        rounds = f" in {counted(run.replicates, 'round')}" if run.auto else ""
        judged = f", and {calls.judge:,} to judges" if calls.judge else ""
        lines.append(f"It took {counted(calls.system, 'call')}{rounds}{judged}.")
    if result.gate == "ALLOW":
        lines += _on_confusions(result)
    if run.imported:
        lines += features.hook("results_small_print")(result)
    if result.decisions and run.policy.files:
        lines.append(f"Decided by {' and '.join(map(quote, run.policy.files))}.")
    return lines
