"""What reports say about judges: their validation, and the tokens that they used."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import Any

import msgspec

from oloproof.model.case import Verdict
from oloproof.model.result import Decision, Result
from oloproof.model.run import Metric, Run
from oloproof.model.validation import CHANCE, Agreement, Bias, Share, ValidationReport
from oloproof.report.escape import plain
from oloproof.report.figures import Figures, counted, text_table
from oloproof.report.wording import Quote, metric_of

_KINDS = {"input_tokens": "in", "output_tokens": "out", "transcriber_tokens": "to transcribe"}


def tokens_in(verdicts: Iterable[Verdict]) -> dict[str, int]:
    used = Counter[str]()
    for verdict in verdicts:
        used.update({k: n for k, n in verdict.facts.items() if k in _KINDS and isinstance(n, int)})
    return dict(used)


def tokens_used(run: Run) -> dict[str, int]:
    """Grading the baseline again is included."""
    verdicts = [v for r in run.cases for a in r.attempts for v in a.verdicts.values() if v.facts]
    for regraded in run.alignment.regraded.values() if run.alignment else ():
        verdicts += [verdict for replicates in regraded.values() for verdict in replicates]
    return tokens_in(verdicts)


def tokens_text(used: dict[str, int]) -> str:
    parts = [f"{used[kind]:,} {word}" for kind, word in _KINDS.items() if kind in used]
    return f"Judge tokens: {', '.join(parts)}."


_LISTED = 20
_FEWEST_OF_A_KIND = 6
"""With five, even a perfect record is within reach of a coin."""


def share_text(share: Share) -> str:
    if not share.total:
        return "no labels"
    lower, upper = _outward(share.lower, share.upper)
    return f"{share.right / share.total:.1%} [{lower:.1f}%, {upper:.1f}%]"


def bias_text(bias: Bias) -> str:
    lower, upper = _outward(bias.lower, bias.upper)
    estimate = " to ".join(f"{end * 100:+.1f}" for end in dict.fromkeys((bias.least, bias.most)))
    return f"{estimate} points [{lower:+.1f}, {upper:+.1f}]"


def shortfall(agreement: Agreement) -> str:
    """Why a judge was not accepted, and what would change that."""
    kinds = {"passes": agreement.on_passes, "failures": agreement.on_failures}
    gaps = [f"agree at least {agreement.required * 100:g}% of the time"] * (
        agreement.overall.lower < agreement.required
    )
    gaps += [f"beat chance on labelled {k}" for k, share in kinds.items() if share.lower <= CHANCE]
    if agreement.more_labels:
        advice = f"About {counted(agreement.more_labels, 'more label')} would help, at these rates."
    elif absent := [kind for kind, share in kinds.items() if not share.total]:
        advice = (
            f"It takes at least {_FEWEST_OF_A_KIND} labelled {absent[0]}: label more, or label "
            f"a run that has more {absent[0]}."
        )
    else:
        advice = "More labels will not help at these rates: improve the rubric or the model."
    return f"It is not shown to {' or to '.join(gaps)}. {advice}"


def validation_text(report: ValidationReport) -> str:
    agreement, cells = report.agreement, report.agreement.confusion
    state = "validated" if agreement.accepted else "not validated"
    confusion = [
        ("Labelled passed", str(cells.both_passed), str(cells.strict)),
        ("Labelled failed", str(cells.lenient), str(cells.both_failed)),
    ]
    shares = (
        ("Agreement", agreement.overall, f"at least {agreement.required * 100:g}%"),
        ("On labelled passes", agreement.on_passes, f"above {CHANCE:.0%}"),
        ("On labelled failures", agreement.on_failures, f"above {CHANCE:.0%}"),
    )
    measures = [(name, f"{s.right} / {s.total}", share_text(s), need) for name, s, need in shares]
    measures.append(("Bias (+ is lenient)", "", bias_text(agreement.bias), ""))
    listings = {
        "Disagreed": report.disagreed,
        "Skipped, so counted against the judge": report.skipped,
        "No verdict, so counted against the judge": report.unjudged,
        "Left out, because the labelled output is in no run at hand": report.not_at_hand,
    }
    remarks = [f"{title}: {_listing(cases)}" for title, cases in listings.items() if cases]
    commit = f"Commit {' and '.join(report.files)}."
    remarks.append(commit if agreement.accepted else shortfall(agreement))
    return "\n".join(
        [
            plain(f"Judge {report.criterion} (version {report.version[:16]}): {state}"),
            text_table(("", "Judge passed", "Judge failed"), confusion),
            text_table(("", "Cases", "Estimate, 95% interval", "Lower bound needed"), measures),
            *map(plain, remarks),
        ]
    )


def _outward(lower: float, upper: float) -> tuple[float, float]:
    return math.floor(lower * 1000 + 1e-7) / 10, math.ceil(upper * 1000 - 1e-7) / 10


def _listing(cases: tuple[str, ...]) -> str:
    more = f" and {len(cases) - _LISTED:,} more" if len(cases) > _LISTED else ""
    return ", ".join(cases[:_LISTED]) + more


def judge_badge(result: Result, metric_id: str) -> str:
    """A few words to stand beside a judged metric's name. They hold no user text."""
    if not metric_of(result, metric_id).judged:
        return ""
    if (agreement := result.judges.get(metric_id)) is None:
        return "judge not validated"
    agrees = f"agrees with {agreement.overall.right} of {agreement.overall.total} labels"
    return f"judge {agrees}" if agreement.accepted else f"judge not validated: {agrees}"


def judge_notes(result: Result, quote: Quote) -> list[str]:
    notes = [
        _standing(metric, result.judges.get(metric.id), quote)
        for metric in result.run.metrics
        if metric.judged
    ]
    notes += [_allowance(d, result, quote) for d in result.decisions if d.bias_allowance]
    if used := tokens_used(result.run):
        notes.append(tokens_text(used))
    return notes


def judges_json(result: Result) -> dict[str, Any]:
    """The keys that judges add to the JSON result."""
    judged = [metric.id for metric in result.run.metrics if metric.judged]
    return {
        "judges": {name: msgspec.to_builtins(result.judges.get(name)) for name in judged},
        "tokens": tokens_used(result.run),
    }


def _standing(metric: Metric, agreement: Agreement | None, quote: Quote) -> str:
    judge = f"The judge of {quote(metric.id)}"
    if agreement is None or metric.validation is None:
        return f"{judge} has no validation for its current version."
    measured = f"agreement {share_text(agreement.overall)}, bias {bias_text(agreement.bias)}"
    left_out = metric.validation.uncompared
    rest = f" Not compared with it: {counted(left_out, 'label')}." if left_out else ""
    if agreement.accepted:
        return f"{judge} is validated: {measured}.{rest}"
    return f"{judge} is not validated: {measured}. {shortfall(agreement)}{rest}"


def _allowance(decision: Decision, result: Result, quote: Quote) -> str:
    assert decision.bounds
    rule, figures = decision.rule, Figures(metric_of(result, decision.rule.metric))
    moved = "adding" if rule.lower_is_better else "taking off"
    what = "largest plausible" if rule.judge_bias == "interval" else "measured"
    return (
        f"{quote(rule.id)} was decided on {figures.interval(decision.bounds)}, after {moved} "
        f"{decision.bias_allowance * 100:.1f} points: the judge's {what} bias in its favour."
    )
