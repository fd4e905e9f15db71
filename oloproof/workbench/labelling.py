"""The review queue, which shares a sample among people, and the validation page."""

import shlex
import sqlite3
import time
from collections import defaultdict
from contextlib import closing
from functools import cached_property

from starlette.responses import RedirectResponse, Response

from oloproof.judges import labels
from oloproof.judges.agreement import agree, people_agreement
from oloproof.judges.files import consensus, labels_file, standing
from oloproof.judges.report import bias_text, next_step
from oloproof.model.errors import ConfigError
from oloproof.model.result import Bounds
from oloproof.model.run import Metric
from oloproof.model.validation import Check, Draw, Label, ValidationReport, Value
from oloproof.report.figures import Figures
from oloproof.report.html import MAX_TEXT, CaseView
from oloproof.report.plot import Scale
from oloproof.report.view import Figure, Row
from oloproof.store import connect
from oloproof.workbench.library import MAX_SAMPLE, NotFoundError
from oloproof.workbench.site import Visit

DEFAULT_SAMPLE = 40
FURTHER = 20
SECOND_OPINION_EVERY = 10
_CLAIM_S = 300
_CLAIMS = """
PRAGMA synchronous = OFF;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS claims (queue, person, key, ends, PRIMARY KEY (queue, person));
"""
_RATE = Metric("agreement", "rate", source="", version="")


class Review:
    """One criterion's sample and its labels, as one person sees them. Outputs count from 1."""

    def __init__(self, visit: Visit) -> None:
        self._visit, self.metric = visit, labels.judged_metric(visit.run, visit.asked("criterion"))
        self.drawn = visit.site.library.sample(visit.run, self.metric.id)
        self.size = visit.number("sample", DEFAULT_SAMPLE, MAX_SAMPLE)
        self.sample = self.drawn[: self.size]
        keys = {draw.key for draw in self.drawn}
        self.all_labels = visit.site.labels(visit.run, self.metric.id)
        self.history = [label for label in self.all_labels if label.key in keys]
        self.labels = standing(self.history)

    def link(self, path: str = "/review", **query: object) -> str:
        return self._visit.link(path, criterion=self.metric.id, sample=self.size, **query)

    def text(self, key: str, value: Value | None) -> str:
        """A label or a verdict in the words of the buttons."""
        if value is None:
            return "no verdict"
        if self.metric.kind == "rate":
            return "pass" if value else "fail"
        return labels.label_text(self.metric, key, value)

    @cached_property
    def unlabelled(self) -> int:
        return sum(draw.key not in self.labels for draw in self.sample)

    @cached_property
    def own_labels(self) -> list[Label]:
        """This person's labels in the sample, oldest first."""
        own = (self.labels.get(draw.key, {}).get(self._visit.person) for draw in self.sample)
        return sorted(filter(None, own), key=lambda label: label.at)

    def wanted(self, start: int) -> dict[str, int]:
        """The numbers of the outputs from `start` on that want this person's label, by key.

        Those are the unlabelled ones, every tenth until it has a second opinion, and any whose
        label this person has undone.
        """
        person, found = self._visit.person, {}
        touched = {label.key for label in self.history if label.by == person}
        for number, draw in enumerate(self.sample[start - 1 :], start):
            given = self.labels.get(draw.key, {})
            needed = 1 if number % SECOND_OPINION_EVERY else 2
            if person not in given and (len(given) < needed or draw.key in touched):
                found[draw.key] = number
        return found

    def claim(self, keys: list[str]) -> str | None:
        """Choose which of `keys` to show to this person, and keep it from others for a while.

        A person keeps the one that they have. Otherwise they get the first that nobody else has,
        or failing that the first. Claims are in a file, which all of a project's servers share.
        """
        person, folder = self._visit.person, self._visit.site.library.folders[0]
        name = f"{self._visit.run.project}/{self.metric.id}"
        connect(folder).close()
        with closing(sqlite3.connect(folder / "claims.db", timeout=60)) as database, database:
            database.executescript(_CLAIMS)
            query = "SELECT person, key FROM claims WHERE queue = ? AND ends > ?"
            held = dict(database.execute(query, (name, time.time())).fetchall())
            own = [key for key in keys if key == held.get(person)]
            free = [key for key in keys if key not in held.values()]
            chosen = next(iter(own or free or keys), None)
            row = name, person, chosen, time.time() + _CLAIM_S
            database.execute("REPLACE INTO claims VALUES (?, ?, ?, ?)", row)
        return chosen

    def views(self, draw: Draw, blind: bool) -> list[CaseView]:
        """The output or, for a pairwise judge, the outputs A and B."""
        visit, library = self._visit, self._visit.site.library
        record = library.case(visit.run.id, draw.position)
        own = visit.view(visit.run, draw.position, record, limit=MAX_TEXT, blind=blind)
        own = own._replace(attempt=draw.replicate)
        if self.metric.kind != "preference":
            return [own]
        baseline = library.own_baseline(visit.run)
        position = library.position_of(baseline, record.id, draw.position) if baseline else None
        if baseline and position is not None:
            old = library.case(baseline.id, position)
            if pair := labels.pair_of(record, old, draw):
                other = visit.view(baseline, position, old, limit=MAX_TEXT, blind=True)
                digests = [attempt.execution.digest for attempt in old.attempts]
                other = other._replace(attempt=digests.index(draw.against))
                return [other, own] if pair[0].digest == draw.against else [own, other]
        raise NotFoundError(
            "The judge compared this run with a baseline that is not here. Name its run file too, "
            "or push it."
        )

    def can_show(self, views: list[CaseView]) -> bool:
        """Whether all the content and files are at hand. The page's script checks a collector's."""
        for view in views:
            files = view.attempts[view.attempt].execution.media
            withheld = "raw_inputs" in view.withheld or "raw_outputs" in view.withheld
            if not view.remote and (withheld or any(map(self._visit.site.why_hidden, files))):
                return False
        return True

    @cached_property
    def verdicts(self) -> dict[str, Value | None]:
        """What the judge said in this run about each labelled output, by key."""
        draws = [draw for draw in self.drawn if draw.key in self.labels]
        cases = self._visit.site.library.cases(self._visit.run.id, [d.position for d in draws])
        given = {d.key: cases[d.position].attempts[d.replicate].verdicts for d in draws}
        name = self.metric.id
        return {key: found[name].value if name in found else None for key, found in given.items()}

    def agreement_with_judge(self) -> dict[str, list[bool]]:
        """By person, whether each of their labels agrees with the judge."""
        found = defaultdict(list)
        for key, verdict in self.verdicts.items():
            for person, label in self.labels[key].items():
                if verdict is not None:
                    found[person].append(agree(self.metric, label.value, verdict))
        return dict(sorted(found.items()))

    def disagreements(self) -> list[tuple[int, Draw, bool]]:
        """The outputs on which people differ, each with its number and whether it is settled."""
        found = []
        for number, draw in enumerate(self.drawn, 1):
            given = self.labels.get(draw.key, {}).values()
            if not all(agree(self.metric, a.value, b.value) for a in given for b in given):
                settled = consensus(given, self.metric.kind == "score") is not None
                found.append((number, draw, settled))
        return found


def queue(visit: Visit) -> Response:
    """Show the next output for this person, from number `at` on. Skipping moves `at`."""
    review = Review(visit)
    wanted = review.wanted(visit.number("at", 1, MAX_SAMPLE + 1))
    if key := review.claim(list(wanted)):
        return _output_page(visit, review, wanted[key], correcting=False)
    return visit.page(
        "review_end.html",
        review=review,
        between_people=people_agreement(review.metric, review.history),
        larger=min(len(review.drawn), review.size + FURTHER),
        labels_file=labels_file(review.metric.id),
        criterion_argument=shlex.quote(review.metric.id),
    )


def correction(visit: Visit) -> Response:
    """Show a labelled output with everyone's labels and the judge's verdict."""
    review = Review(visit)
    number = visit.number("output", 1, len(review.drawn))
    if review.drawn[number - 1].key not in review.labels:
        return RedirectResponse(review.link(at=number), 303)
    return _output_page(visit, review, number, correcting=True)


def _output_page(visit: Visit, review: Review, number: int, correcting: bool) -> Response:
    draw = review.drawn[number - 1]
    views = review.views(draw, blind=not correcting)
    return visit.page(
        "review.html",
        review=review,
        number=number,
        draw=draw,
        views=views,
        can_show=review.can_show(views),
        correcting=correcting,
    )


def label(visit: Visit) -> Response:
    """Save a label or an undo. A label from the correction page settles the earlier ones."""
    review, form = Review(visit), visit.form
    key, correcting = form.get("undo") or form.get("key"), bool(visit.asked("output"))
    number = next((n for n, draw in enumerate(review.drawn, 1) if draw.key == key), None)
    if key is None or number is None:
        raise ConfigError("That output is not in this run's sample. Open the queue again.")
    value, start = None, visit.number("at", 1, MAX_SAMPLE + 1)
    if "undo" in form:
        start = min(start, number)
    elif review.can_show(review.views(review.drawn[number - 1], blind=True)):
        value = labels.parse_label(review.metric, key, form.get("label", ""))
    else:
        raise ConfigError("This output cannot be labelled, because part of it cannot be shown.")
    made = labels.new_label(key, value, visit.person, settles=correcting)
    visit.site.save_label(visit.run, review.metric.id, review.drawn[:number], made)
    review.claim([key] if value is None else [])  # After an undo, the output is shown again.
    if visit.asked("then") == "validation":
        return RedirectResponse(review.link("/validation"), 303)
    return RedirectResponse(review.link(at=MAX_SAMPLE + 1 if correcting else start), 303)


def validation_page(visit: Visit, review: Review, report: ValidationReport) -> Response:
    further = report.agreement.more_labels or FURTHER
    return visit.page(
        "validation.html",
        review=review,
        report=report,
        numbers={draw.case_id: number for number, draw in enumerate(review.drawn, 1)},
        rows=[_row(check) for check in report.agreement.checks],
        bias=bias_text(report.agreement),
        next_step=next_step(report),
        larger=min(review.size + further, len(review.drawn)),
    )


def _row(check: Check) -> Row:
    share, figures = check.share, Figures(_RATE)
    bounds = Bounds(share.estimate, share.lower, share.upper, 0, 0, "", 0.95)
    figure = Figure(
        figures.estimate(bounds),
        figures.interval(bounds),
        f"{share.right} / {share.total} · needs {figures.level(check.needed)}",
        Scale(_RATE, (0, 1), of_changes=False).plot(bounds, [(check.needed, False)]),
        "PASS" if check.met else "INSUFFICIENT_EVIDENCE",
    )
    return Row(check.title, figure)
