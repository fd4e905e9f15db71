"""The review queue and the validation page."""

import shlex

from starlette.responses import RedirectResponse, Response

from oloproof.judges.files import labels_file
from oloproof.judges.labels import judged_metric, new_label
from oloproof.judges.report import bias_text, shortfall
from oloproof.model.errors import ConfigError
from oloproof.model.result import Bounds
from oloproof.model.run import Metric
from oloproof.model.validation import CHANCE, Draw, Share, ValidationReport
from oloproof.report.figures import Figures
from oloproof.report.html import MAX_TEXT
from oloproof.report.plot import Scale
from oloproof.report.view import Figure, Row
from oloproof.workbench.library import MAX_SAMPLE
from oloproof.workbench.site import Visit

DEFAULT_SAMPLE = 40
FURTHER = 20


def queue(visit: Visit) -> Response:
    """Shows the first unlabelled output from number `at` on. Skipping moves `at`."""
    run, criterion, drawn = visit.run, visit.asked("criterion"), _sample(visit)
    size = visit.number("sample", DEFAULT_SAMPLE, MAX_SAMPLE)
    sample, start = drawn[:size], visit.number("at", 1, MAX_SAMPLE + 1)
    labels = visit.site.labels(run, criterion)
    waiting = [n for n, draw in enumerate(sample, 1) if draw.key not in labels]
    own = [labels[d.key] for d in sample if d.key in labels and labels[d.key].by == visit.person]
    number = next((n for n in waiting if n >= start), None)
    view = None
    if number:
        draw = sample[number - 1]
        record = visit.site.library.case(run.id, draw.position)
        view = visit.view(run, draw.position, record, limit=MAX_TEXT, blind=True)
        view = view._replace(attempt=draw.replicate)
    return visit.page(
        "review.html",
        metric=judged_metric(run, criterion),
        size=size,
        sample=sample,
        labels=labels,
        number=number,
        view=view,
        waiting=len(waiting),
        last=max(own, key=lambda label: label.at, default=None),
        larger=min(len(drawn), size + FURTHER),
        # Nobody may label what they cannot see. A collector's content lifts this in the browser.
        unseen=bool({"raw_inputs", "raw_outputs"} & set(run.withheld))
        and not visit.site.collectors(run),
        labels_file=labels_file(criterion),
        criterion_argument=shlex.quote(criterion),
    )


def label(visit: Visit) -> Response:
    run, criterion, drawn = visit.run, visit.asked("criterion"), _sample(visit)
    answer, _, key = visit.form.get("label", "").partition(":")
    number = next((n for n, draw in enumerate(drawn, 1) if draw.key == key), None)
    if number is None or answer not in ("pass", "fail", "undo"):
        raise ConfigError("That output is not in this run's sample. Open the queue again.")
    if answer != "undo":
        made = new_label(key, answer == "pass", visit.person)
        visit.site.save_label(run, criterion, drawn[:number], made)
    elif (old := visit.site.labels(run, criterion).get(key)) and old.by == visit.person:
        visit.site.remove_label(run, criterion, key)
    onward = visit.link("/review", criterion=criterion, sample=visit.asked("sample"), at=number)
    return RedirectResponse(onward, 303)


def _sample(visit: Visit) -> list[Draw]:
    criterion = judged_metric(visit.run, visit.asked("criterion")).id
    return visit.site.library.sample(visit.run, criterion)


_RATE = Metric("agreement", "rate", source="", version="")


def validation_page(visit: Visit, report: ValidationReport) -> Response:
    agreement, size = report.agreement, visit.number("sample", DEFAULT_SAMPLE, MAX_SAMPLE)
    return visit.page(
        "validation.html",
        report=report,
        rows=[
            _row("Overall", agreement.overall, agreement.required),
            _row("On labelled passes", agreement.on_passes, CHANCE),
            _row("On labelled failures", agreement.on_failures, CHANCE),
        ],
        bias=bias_text(agreement.bias),
        shortfall="" if agreement.accepted else shortfall(agreement),
        larger=min(size + (agreement.more_labels or FURTHER), MAX_SAMPLE),
    )


def _row(title: str, share: Share, needed: float) -> Row:
    estimate = share.right / share.total if share.total else None
    bounds, figures = Bounds(estimate, share.lower, share.upper, 0, 0, "", 0.95), Figures(_RATE)
    return Row(
        title,
        Figure(
            figures.estimate(bounds),
            figures.interval(bounds),
            f"{share.right} / {share.total} · needs {figures.level(needed)}",
            Scale(_RATE, (0, 1), of_changes=False).plot(bounds, [(needed, False)]),
            "PASS" if share.lower >= needed else "INSUFFICIENT_EVIDENCE",
        ),
    )
