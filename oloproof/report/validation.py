"""A judge's validation, in words and as a terminal shows it."""

import math

from oloproof.model.labels import CHANCE, Agreement, Bias, Share, ValidationReport
from oloproof.report.figures import counted
from oloproof.report.inert import plain
from oloproof.report.text_table import text_table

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
