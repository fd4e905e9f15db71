"""The outcome of validating a judge, drawn like any other interval."""

from starlette.responses import Response

from oloproof.model.labels import CHANCE, Share, ValidationReport
from oloproof.model.result import Bounds
from oloproof.model.run import Metric
from oloproof.report.figures import Figures
from oloproof.report.html_plot import Scale
from oloproof.report.html_summary import Row
from oloproof.report.validation import bias_text, shortfall
from oloproof.workbench.overview import MAX_SAMPLE
from oloproof.workbench.review import DEFAULT_SAMPLE, FURTHER
from oloproof.workbench.visit import Visit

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
        metric=title,
        scope="",
        badge="",
        estimate=figures.estimate(bounds) or "–",
        interval=figures.interval(bounds),
        tally=f"{share.right} / {share.total} · needs {figures.level(needed)}",
        levels="",
        plot=Scale(_RATE, (0, 1), of_changes=False).plot(bounds, [(needed, False)]),
        state="PASS" if share.lower >= needed else "INSUFFICIENT_EVIDENCE",
        rulings=[],
    )
