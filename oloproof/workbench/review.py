"""The review queue: a random sample of outputs, labelled without seeing the judge's verdict."""

import shlex

from starlette.responses import RedirectResponse, Response

from oloproof.engine.labels import new_label
from oloproof.engine.sampling import judged_metric
from oloproof.model.errors import ConfigError
from oloproof.model.labels import Draw
from oloproof.suite.judge_files import labels_file
from oloproof.workbench.overview import MAX_SAMPLE
from oloproof.workbench.visit import Visit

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
        view = visit.view(run, draw.position, record, blind=True)._replace(attempt=draw.replicate)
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
        unseen=bool({"raw_inputs", "raw_outputs"} & set(run.withheld)),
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
    drawn = visit.overview().samples.get(criterion, "A review takes no baseline.")
    if isinstance(drawn, str):
        raise ConfigError(drawn)
    return drawn
