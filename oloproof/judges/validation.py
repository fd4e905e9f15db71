"""Get a judge's verdict on every labelled output, and write the validation file."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import AsyncExitStack
from itertools import chain
from typing import NamedTuple

from oloproof.engine.grading import Grading
from oloproof.engine.loop import run_to_end, work_through
from oloproof.evaluators.base import GradingContext
from oloproof.files import media_root, write_file
from oloproof.judges.agreement import agreement_of
from oloproof.judges.files import (
    LabelRow,
    VerdictRow,
    encode_rows,
    labels_file,
    read_rows,
    read_validation,
    validation_file,
)
from oloproof.judges.labels import judged_metric, label_key, rank
from oloproof.judges.report import tokens_in, tokens_text
from oloproof.model.case import Case, CaseRecord, Execution, Verdict
from oloproof.model.errors import ConfigError
from oloproof.model.run import Metric, Observer, Run
from oloproof.model.validation import ValidationReport
from oloproof.store import Store, store_folder
from oloproof.suite.suite import Suite

_RECENT_RUNS = 20
_PASSED = {"passed": True, "failed": False}
Verdicts = dict[str, bool | None]


class _Output(NamedTuple):
    case: Case
    record: CaseRecord
    execution: Execution


def validate_judge(
    suite: Suite, criterion: str, observer: Observer | None = None, runs: Sequence[Run] = ()
) -> ValidationReport:
    """Compare the suite's judge with the labels, and write the outcome, accepted or not.

    The labelled outputs are looked for in `runs` and in the store. The judge is called only for
    those that this version of it has not graded yet.
    """
    files, metric = suite.files, judged_metric(suite.outline, criterion)
    names = labels_file(criterion), validation_file(metric)
    rows = _counted(list(read_rows(LabelRow, files, names[0]).values()))
    if not rows:
        raise ConfigError(
            f"`{criterion}` has no labels in {files.label(names[0])}. Draw a sample with "
            f"`oloproof labels export latest --criterion {criterion} --sample 40 --out "
            "labels.csv`, fill it in, and run `oloproof labels import labels.csv`."
        )
    earlier = read_rows(VerdictRow, files, names[1])
    verdicts: Verdicts = {key: row.judge_passed for key, row in earlier.items()}
    wanted = [row for row in rows if verdicts.get(row.key) is None]
    verdicts |= run_to_end(_judge(suite, metric, wanted, runs, observer or Observer()))
    compared = [VerdictRow(r.case, verdicts[r.key], r.key) for r in rows if r.key in verdicts]
    if not compared:
        raise ConfigError(
            f"None of the outputs labelled for `{criterion}` is in a run on this machine. Name a "
            "run file that holds them with --run, or run the suite and label a sample of that."
        )
    header = {"criterion": criterion, "judge": metric.version, "model": metric.settings["model"]}
    write_file(files.path(names[1]), encode_rows(VerdictRow, header, compared))
    required = suite.outline.policy.agreement_for(criterion)
    known = [row for row in rows if row.key in verdicts]
    return ValidationReport(
        criterion,
        metric.version,
        agreement_of(read_validation(metric, files), required),
        disagreed=tuple(r.case for r in known if {r.passed, verdicts[r.key]} == {True, False}),
        skipped=tuple(r.case for r in known if r.passed is None),
        unjudged=tuple(r.case for r in known if verdicts[r.key] is None),
        not_at_hand=tuple(r.case for r in rows if r.key not in verdicts),
        files=tuple(map(files.label, names)),
    )


def _counted(rows: Sequence[LabelRow]) -> list[LabelRow]:
    """The labelled rows, and those passed over on the way: picking rows is not sampling."""
    labelled = [row for row in rows if row.passed is not None]
    units = {row.unit for row in labelled}
    reached = {row.run: rank(row.unit) for row in sorted(labelled, key=lambda r: rank(r.unit))}
    return [
        row
        for row in rows
        if row.passed is not None
        or (row.unit not in units and rank(row.unit) < reached.get(row.run, ""))
    ]


async def _judge(
    suite: Suite, metric: Metric, rows: Sequence[LabelRow], runs: Sequence[Run], observer: Observer
) -> Verdicts:
    """The verdicts on those of `rows` that are at hand."""
    async with AsyncExitStack() as cleanup:
        store = cleanup.enter_context(Store(store_folder(suite.files.root)))
        stored = _stored_runs(store, suite.config.project, {row.run for row in rows})
        verdicts, outputs = _search(rows, metric, chain(runs, stored))
        if not outputs:
            return verdicts
        cleanup.enter_context(media_root(suite.files.root))
        workers = suite.config.concurrency.judge
        tools = GradingContext(suite.files, observer, cleanup, workers)
        grading = await Grading.start(suite, tools, store, reuse=False, only=[metric.id])
        given: list[Verdict] = []

        async def grade(key: str) -> None:
            verdict = (await grading.grade(*outputs[key]))[metric.id]
            given.append(verdict)
            verdicts[key] = _PASSED.get(verdict.outcome)
            if verdict.failure:
                observer.notice(f"No verdict on {outputs[key].record.id}: {verdict.failure.cause}")
            observer.advanced()

        observer.started(len(outputs))
        cleanup.callback(observer.finished)
        await work_through(outputs, grade, workers)
        if used := tokens_in(given):
            observer.notice(tokens_text(used))
        return verdicts


def _stored_runs(store: Store, project: str, drawn_from: Collection[str]) -> Iterator[Run]:
    headers = [listing.header for listing in store.listings()]
    ids = [run.id for run in headers if run.project == project and run.status != "running"]
    likely = [*(run_id for run_id in ids if run_id in drawn_from), *ids[:_RECENT_RUNS]]
    yield from map(store.load, dict.fromkeys(likely))


def _search(
    rows: Sequence[LabelRow], metric: Metric, runs: Iterator[Run]
) -> tuple[Verdicts, dict[str, _Output]]:
    """The verdicts that this judge has given already, and the outputs it has yet to see."""
    wanted, cases = {row.key for row in rows}, {row.case for row in rows}
    verdicts: Verdicts = {}
    outputs: dict[str, _Output] = {}
    while wanted and (run := next(runs, None)):
        same_judge = run.source_like(metric) or ""
        attempts = ((r, a) for r in run.cases if r.id in cases for a in r.attempts)
        for record, attempt in attempts:
            execution, verdict = attempt.execution, attempt.verdicts.get(same_judge)
            if (key := label_key(record, execution)) not in wanted:
                continue
            if verdict and verdict.outcome in _PASSED:
                verdicts[key] = _PASSED[verdict.outcome]
            elif record.case and "raw_outputs" not in run.withheld:
                outputs[key] = _Output(record.case, record, execution)
            else:
                continue
            wanted.remove(key)
    return verdicts, outputs
