"""What a report says about model judges."""

from oloproof.model.result import Result
from oloproof.report.wording import Quote


def judge_badge(result: Result, metric_id: str) -> str:
    """A few words to stand beside a judged metric's name. They hold no user text."""
    judged = any(metric.judged for metric in result.run.metrics if metric.id == metric_id)
    return "model-judged" if judged else ""


def judge_notes(result: Result, quote: Quote) -> list[str]:
    judged = [quote(metric.id) for metric in result.run.metrics if metric.judged]
    return [f"Graded by a model: {', '.join(judged)}."] if judged else []
