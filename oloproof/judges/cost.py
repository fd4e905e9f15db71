"""What calls to models will cost, and what they did."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from msgspec.structs import astuple

from oloproof.model.case import Case, Usage, Verdict
from oloproof.model.run import Run
from oloproof.model.values import as_json
from oloproof.report.figures import counted

if TYPE_CHECKING:
    from oloproof.suite.suite import Suite

CHARACTERS_PER_TOKEN = 4
TOKENS_PER_ATTACHMENT = 800
"""Rough figures, for estimates and for servers that report no usage."""
_TOKENS_PER_OUTPUT = 150
_TOKENS_PER_RATIONALE = 100
_CASES_READ = 1000
_KINDS = {
    "input_tokens": "in",
    "output_tokens": "out",
    "transcriber_tokens": "to transcribe",
    "embedding_tokens": "to embed",
}


def total_usage(usages: Iterable[Usage | None]) -> Usage:
    return Usage(*map(sum, zip(*(astuple(usage) for usage in usages if usage), strict=True)))


def verdicts_in(run: Run) -> Iterator[Verdict]:
    """Every verdict of a run, including those on the baseline's outputs."""
    for record in run.cases:
        for attempt in (*record.attempts, *record.confirmations):
            yield from attempt.verdicts.values()
    for by_criterion in run.alignment.regraded.values() if run.alignment else ():
        for verdicts in by_criterion.values():
            yield from verdicts


def tokens_by_kind(usage: Usage) -> dict[str, int]:
    return {kind: tokens for kind in _KINDS if (tokens := getattr(usage, kind))}


def usage_text(usage: Usage) -> str:
    parts = [f"{tokens:,} {_KINDS[kind]}" for kind, tokens in tokens_by_kind(usage).items()]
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
