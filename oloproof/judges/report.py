"""What reports say about judges: their validation, their bias, and what they cost."""

import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import msgspec

from oloproof.judges.files import judges_of
from oloproof.judges.prompts import (
    CHARACTERS_PER_TOKEN,
    IN_PART,
    ORDER_MATTERED,
    SHOWN,
    TOKENS_PER_ATTACHMENT,
)
from oloproof.model.case import Case, Usage, Verdict
from oloproof.model.result import Decision, Result
from oloproof.model.run import Metric, Run
from oloproof.model.validation import Agreement, Share, ValidationReport
from oloproof.model.values import as_json
from oloproof.report.escape import plain
from oloproof.report.figures import Figures, counted, listing, text_table, wrapped
from oloproof.report.wording import metric_of

if TYPE_CHECKING:
    from oloproof.suite.suite import Suite

Quote = Callable[[str], str]
_CASES_LISTED = 20
_LEAST_USEFUL_SLOPE = 0.1
_TOKENS_PER_OUTPUT = 150
_TOKENS_PER_RATIONALE = 100
_CASES_READ = 1000
_KINDS = {
    "input_tokens": "in",
    "output_tokens": "out",
    "transcriber_tokens": "to transcribe",
    "embedding_tokens": "to embed",
}


def share_text(share: Share) -> str:
    if share.estimate is None:
        return "no labels"
    lower, upper = _outward(share.lower * 100, share.upper * 100, places=1)
    return f"{share.estimate:.1%} [{lower:.1f}%, {upper:.1f}%]"


def bias_text(agreement: Agreement) -> str:
    bias = agreement.bias
    factor, places, unit = (1, 2, "") if agreement.kind == "score" else (100, 1, " points")
    lower, upper = _outward(bias.lower * factor, bias.upper * factor, places)
    ends = dict.fromkeys(f"{end * factor:+.{places}f}" for end in (bias.least, bias.most))
    return f"{' to '.join(ends)}{unit} [{lower:+.{places}f}, {upper:+.{places}f}]"


def _outward(lower: float, upper: float, places: int) -> tuple[float, float]:
    factor = 10**places
    return math.floor(lower * factor + 1e-7) / factor, math.ceil(upper * factor - 1e-7) / factor


def shortfall(agreement: Agreement) -> str:
    """Why a judge was not accepted, and which labels would help most."""
    overall, *others = agreement.checks
    gaps = [f"beat chance {check.title.lower()}" for check in others if not check.met]
    if not overall.met:
        gaps.insert(0, f"agree at least {agreement.required * 100:g}% of the time")
    labels, known_bad = agreement.more_labels, agreement.more_known_bad
    if known_bad:
        otherwise = f", or else about {counted(labels, 'more label')}" if labels else ""
        advice = f"{counted(known_bad, 'more output')} under known_bad would help most{otherwise}."
    elif labels:
        advice = f"About {counted(labels, 'more label')} would help, at these rates."
    elif all(check.share.right == check.share.total for check in agreement.checks):
        advice = "The labels are too much alike to test it. Label a run of a worse version too."
    else:
        advice = "More labels will not help at these rates: improve the rubric or the model."
    return f"It is not shown to {' or to '.join(gaps)}. {advice}"


def next_step(report: ValidationReport) -> str:
    """The cause of a validation's outcome, and what to do about it."""
    if report.agreement.accepted:
        commit = f"Commit {' and '.join(report.files)}."
        if report.run_outdated:
            return f"{commit} The latest run had another version of the judge, so run it again."
        return commit
    if report.unjudged:
        cause = f" ({report.judge_error})" if report.judge_error else ""
        outputs = counted(len(report.unjudged), "output")
        return f"The judge gave no verdict on {outputs}{cause}. Fix that, and validate again."
    if report.not_at_hand and not report.searched:
        labels = counted(len(report.not_at_hand), "label")
        return f"This version of the judge has not been compared with {labels}. Validate it."
    if report.not_at_hand:
        return (
            f"No run on this machine holds {counted(len(report.not_at_hand), 'labelled output')}. "
            "Name the run that was labelled with --run, and validate again."
        )
    if report.skipped:
        outputs = counted(len(report.skipped), "skipped output")
        return f"Label the {outputs} first, and validate again. A skip counts against the judge."
    if report.disputed:
        outputs = counted(len(report.disputed), "output")
        return f"People disagree on {outputs}, which counts against the judge. Settle that first."
    return shortfall(report.agreement)


def validation_text(report: ValidationReport, width: int | None = None) -> str:
    agreement, cells = report.agreement, report.agreement.confusion
    state = "validated" if agreement.accepted else "not validated"
    lines = [wrapped(f"Judge {report.criterion} (version {report.version[:16]}): {state}", width)]
    if agreement.kind == "rate":
        confusion = [
            ("Labelled passed", str(cells.both_passed), str(cells.strict)),
            ("Labelled failed", str(cells.lenient), str(cells.both_failed)),
        ]
        lines.append(text_table(("", "Judge passed", "Judge failed"), confusion))
    header = "", "Cases", "Estimate, 95% interval", "Lower bound needed"
    lines.append(text_table(header, list(_measures(report)), width=width))
    listings = {
        "Disagreed": report.disagreed,
        "Known to be bad, but passed by the judge": report.known_bad_passed,
        "Skipped, so counted against the judge": report.skipped,
        "Disputed between people, so counted against the judge": report.disputed,
        "No verdict, so counted against the judge": report.unjudged,
        "Left out, because the labelled output is in no run at hand": report.not_at_hand,
    }
    remarks = [f"{title}: {listing(ids, _CASES_LISTED)}" for title, ids in listings.items() if ids]
    lines += [wrapped(plain(remark), width) for remark in (*remarks, next_step(report))]
    return "\n".join(lines)


def _measures(report: ValidationReport) -> Iterator[tuple[str, str, str, str]]:
    def row(title: str, share: Share, needed: str = "") -> tuple[str, str, str, str]:
        return title, f"{share.right} / {share.total}", share_text(share), needed

    agreement = report.agreement
    overall, *others = agreement.checks
    yield row(overall.title, overall.share, f"at least {overall.needed * 100:g}%")
    for check in others:
        yield row(check.title, check.share, f"above {check.needed:.0%}")
    if agreement.kind == "rate" and agreement.on_failures != others[-1].share:
        yield row("On all failures", agreement.on_failures)
    if report.between_people.total:
        yield row("Between people", report.between_people)
    if agreement.kind != "preference":
        yield "Bias (+ is lenient)", "", bias_text(agreement), ""


def judge_badge(result: Result, metric_id: str) -> str:
    """A few words to stand beside a judged metric's name. They hold no user text."""
    if not metric_of(result, metric_id).judged:
        return ""
    if (agreement := result.judges.get(metric_id)) is None:
        return "judge not validated"
    agrees = f"agrees with {agreement.overall.right} of {agreement.overall.total} labels"
    return f"judge {agrees}" if agreement.accepted else f"judge not validated: {agrees}"


def judge_notes(result: Result, quote: Quote) -> list[str]:
    notes = []
    for metric in judges_of(result.run).values():
        agreement, verdicts = result.judges.get(metric.id), _verdicts_on(result.run, metric)
        notes += [
            _standing(metric, agreement, quote),
            _change_by_labels(metric, agreement, result, quote),
            _order_effect(metric, verdicts, quote),
            _unseen_parts(metric, verdicts, quote),
        ]
    notes += [_allowance(decision, result, quote) for decision in result.decisions]
    if (usage := _usage_of(result.run)).tokens:
        notes.append(usage_text(usage))
    return [note for note in notes if note]


def judges_json(result: Result) -> dict[str, Any]:
    """The keys that judges add to the JSON result."""
    judges = judges_of(result.run)
    document = {
        "judges": {name: msgspec.to_builtins(result.judges.get(name)) for name in judges},
        "tokens": _tokens_by_kind(_usage_of(result.run)),
    }
    if pairwise := [metric for metric in judges.values() if metric.kind == "preference"]:
        counts = {metric.id: _order_counts(_verdicts_on(result.run, metric)) for metric in pairwise}
        document["order_effects"] = {
            name: {"changed": changed, "pairs": pairs} for name, (changed, pairs) in counts.items()
        }
    return document


def _usage_of(run: Run) -> Usage:
    verdicts = _verdicts_in(run) if any(metric.served_by for metric in run.metrics) else ()
    return sum((verdict.usage for verdict in verdicts if verdict.usage), Usage())


def _verdicts_on(run: Run, metric: Metric) -> list[Verdict]:
    attempts = (attempt for record in run.cases for attempt in record.attempts)
    return [attempt.verdicts[metric.id] for attempt in attempts if metric.id in attempt.verdicts]


def _standing(metric: Metric, agreement: Agreement | None, quote: Quote) -> str:
    judge = f"The judge of {quote(metric.id)}"
    if agreement is None or metric.validation is None:
        return f"{judge} has no validation for its current version."
    measured = f"agreement {share_text(agreement.overall)}"
    if agreement.kind != "preference":
        measured += f", bias {bias_text(agreement)}"
    left_out = metric.validation.uncompared
    rest = f" Not compared with it: {counted(left_out, 'label')}." if left_out else ""
    if agreement.accepted:
        return f"{judge} is validated: {measured}.{rest}"
    return f"{judge} is not validated: {measured}. {shortfall(agreement)}{rest}"


def _change_by_labels(
    metric: Metric, agreement: Agreement | None, result: Result, quote: Quote
) -> str:
    """A judge's errors shrink a change, by the slope of its verdicts on people's labels."""
    change = result.differences.get(metric.id)
    if not (change and change.estimate and agreement and agreement.accepted):
        return ""
    if agreement.slope is None or agreement.slope < _LEAST_USEFUL_SLOPE:
        return ""
    span, figures = metric.high - metric.low, Figures(metric)
    limit = 1.0 if metric.kind == "preference" else span
    estimate = min(max(change.estimate / agreement.slope, -limit), limit)
    by_labels = figures.estimate(msgspec.structs.replace(change, estimate=estimate))
    return (
        f"The judged change of {figures.estimate(change)} in {quote(metric.id)} is about "
        f"{by_labels} by people's labels."
    )


def _order_counts(verdicts: list[Verdict]) -> tuple[int, int]:
    """For how many pairs the order changed the judge's answer, and how many it was asked about."""
    asked = [int(v.facts[ORDER_MATTERED]) for v in verdicts if ORDER_MATTERED in v.facts]
    return sum(asked), len(asked)


def _order_effect(metric: Metric, verdicts: list[Verdict], quote: Quote) -> str:
    changed, pairs = _order_counts(verdicts)
    if not pairs:
        return ""
    return (
        f"The order of the two outputs changed the answer of the judge of {quote(metric.id)} for "
        f"{changed:,} of {counted(pairs, 'pair')}. Such a pair counts as a tie."
    )


def _unseen_parts(metric: Metric, verdicts: list[Verdict], quote: Quote) -> str:
    count = sum(verdict.facts.get(SHOWN) == IN_PART for verdict in verdicts)
    if not count:
        return ""
    return (
        f"The judge of {quote(metric.id)} saw {counted(count, 'case')} with a placeholder for a "
        "credential or for inline media."
    )


def _allowance(decision: Decision, result: Result, quote: Quote) -> str:
    """Say how a threshold allowed for its judge's bias."""
    rule, agreement = decision.rule, result.judges.get(decision.rule.metric)
    if not (rule.kind == "interval_threshold" and decision.bounds and agreement):
        return ""
    if decision.unvalidated or decision.reason == "evaluator_not_validated":
        return ""
    metric, allowance = metric_of(result, rule.metric), decision.bias_allowance
    amount = f"{allowance * 100:.1f} points" if metric.kind == "rate" else f"{allowance:.2f}"
    decided = (
        f"{quote(rule.id)} was decided on {Figures(metric).interval(decision.bounds)}, after "
        f"{'adding' if rule.lower_is_better else 'taking off'} {amount}"
    )
    if rule.judge_bias == "estimate":
        return (
            f"{decided}: the judge's measured bias in its favour. {quote('judge_bias: estimate')} "
            "gives no guarantee, since the true bias may be larger."
        )
    if not allowance:
        return ""
    more = " More labels would narrow that." if decision.state == "INSUFFICIENT_EVIDENCE" else ""
    return f"{decided} for the judge's largest plausible bias in its favour.{more}"


def _verdicts_in(run: Run) -> Iterator[Verdict]:
    """Every verdict of a run, including those on the baseline's outputs."""
    for record in run.cases:
        for attempt in record.all_attempts:
            yield from attempt.verdicts.values()
    for by_criterion in run.alignment.regraded.values() if run.alignment else ():
        for verdicts in by_criterion.values():
            yield from verdicts


def _tokens_by_kind(usage: Usage) -> dict[str, int]:
    return {kind: tokens for kind in _KINDS if (tokens := getattr(usage, kind))}


def usage_text(usage: Usage) -> str:
    parts = [f"{tokens:,} {_KINDS[kind]}" for kind, tokens in _tokens_by_kind(usage).items()]
    return f"Judge tokens: {', '.join(parts)}."


def model_use_estimate(suite: "Suite") -> list[str]:
    """Sentences for `check` on the calls and tokens of a first run. No model is called."""
    lines, total = [], 0
    outline = suite.outline
    metrics = {metric.id: metric for metric in outline.metrics}
    for evaluator in suite.evaluators:
        metric = metrics[evaluator.criterion]
        pairs = zip(suite.cases, outline.cases, strict=True)
        cases = [case for case, record in pairs if metric.id not in record.excluded]
        if not (metric.served_by and cases):
            continue
        outputs_per_call = 2 if metric.kind == "preference" else 1
        calls = len(cases) * outline.replicates * outputs_per_call
        sample = cases[:: len(cases) // _CASES_READ + 1]
        each = sum(_tokens(evaluator, metric.settings, c, outputs_per_call) for c in sample)
        tokens = calls * each // len(sample)
        total += tokens
        per_round = " a round" if outline.auto else ""
        lines.append(
            f"`{metric.id}` makes up to {counted(calls, 'model call')}{per_round}, of about "
            f"{round(tokens, 2 - len(str(tokens))):,} tokens in all. An output that was graded "
            "before costs nothing."
        )
    if outline.budget.tokens and total > outline.budget.tokens:
        lines.append(f"That is more than `budget.tokens`, which is {outline.budget.tokens:,}.")
    return lines


def _tokens(evaluator: Any, settings: dict[str, Any], case: Case, outputs: int) -> int:
    """One call's tokens, taking an output to be at least as long as the case's reference."""
    reference = len(as_json(case.expected or "")) // CHARACTERS_PER_TOKEN
    output = max(reference, _TOKENS_PER_OUTPUT)
    if "rubric" not in settings:
        return reference + output
    if settings.get("media"):
        output += TOKENS_PER_ATTACHMENT
    text = evaluator.prompt.template + settings["rubric"] + as_json(case.input)
    return len(text) // CHARACTERS_PER_TOKEN + reference + outputs * output + _TOKENS_PER_RATIONALE
