"""Get a judge's verdict on every labelled output, and write the validation file."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from oloproof.engine.grading import Grading
from oloproof.engine.loop import run_to_end, work_through
from oloproof.evaluators.base import GradingContext
from oloproof.files import ProjectFiles, media_root, write_file
from oloproof.judges.agreement import agree, agreement_of, passes, people_agreement
from oloproof.judges.files import (
    LabelRow,
    VerdictRow,
    agreed_labels,
    as_fields,
    encode_rows,
    history_of,
    labels_file,
    read_label_rows,
    read_rows,
    read_validation,
    validation_file,
)
from oloproof.judges.labels import compared_with, judged_metric, label_key, rank
from oloproof.judges.prompts import SHOWN, judged_on_altered_text
from oloproof.judges.report import usage_text
from oloproof.judges.rubric import RubricJudge
from oloproof.media.files import media_file
from oloproof.model.case import Case, CaseRecord, Execution, MediaRole, Usage, Verdict
from oloproof.model.errors import ConfigError
from oloproof.model.policy import Policy
from oloproof.model.run import Metric, Observer, Run
from oloproof.model.validation import ValidationReport, Value
from oloproof.model.values import digest
from oloproof.store import Store, store_folder
from oloproof.suite.suite import Suite

_RECENT_RUNS = 20


class _Output(NamedTuple):
    """An output for the judge to grade."""

    case: Case
    record: CaseRecord
    execution: Execution
    against: Execution | None = None


def validate_judge(
    suite: Suite, criterion: str, observer: Observer | None = None, runs: Iterable[Run] = ()
) -> ValidationReport:
    """Compare the suite's judge with the labels, and write the outcome, accepted or not.

    The labelled outputs are looked for in `runs` and in the store. The judge is called only for
    those that this version of it has not graded yet.
    """
    files, metric = suite.files, judged_metric(suite.outline, criterion)
    rows = _counted_rows(suite, metric)
    if not rows:
        raise ConfigError(
            f"`{criterion}` has no labels in {files.label(labels_file(criterion))}. Draw a sample "
            f"with `oloproof labels export latest --criterion {criterion} --sample 40 --out "
            "labels.csv`, fill it in, and run `oloproof labels import labels.csv`."
        )
    earlier = read_rows(VerdictRow, files, validation_file(metric))
    values = {row.key: row.verdict for row in earlier}
    with media_root(files.root), Store(store_folder(files.root)) as store:
        known_bad = _known_bad_outputs(suite, metric)
        wanted = [row for row in rows if values.get(row.key) is None]
        stored = _stored_runs(store, suite.config.project, {row.run for row in wanted})
        verdicts, outputs = _search(suite, metric, wanted, chain(runs, stored))
        latest = next(_headers(store, suite.config.project), None)
    outputs |= {key: output for key, output in known_bad.items() if values.get(key) is None}
    verdicts |= run_to_end(_judge(suite, metric, outputs, observer or Observer()))
    _require_a_model_s_verdict(known_bad, verdicts)
    values |= {key: _value_of(verdict) for key, verdict in verdicts.items()}
    if not any(row.key in values for row in rows):
        also = ", and one that holds the baseline's" if metric.kind == "preference" else ""
        raise ConfigError(
            f"None of the outputs labelled for `{criterion}` is in a run on this machine. Name a "
            f"run file that holds them with --run{also}, or run the suite and label a sample of it."
        )
    _write_verdicts(suite, metric, rows, known_bad, values)
    causes = Counter(verdict.failure.cause for verdict in verdicts.values() if verdict.failure)
    return replace(
        read_report(files, metric, suite.outline.policy),
        judge_error=causes.most_common(1)[0][0] if causes else "",
        run_outdated=bool(latest and not latest.source_like(metric)),
        searched=True,
    )


def read_report(files: ProjectFiles, metric: Metric, policy: Policy) -> ValidationReport:
    """What the files say about this version of a judge. Nothing is called or written."""
    label_rows = read_label_rows(metric, files)
    labels = agreed_labels(metric, label_rows)
    rows = read_rows(VerdictRow, files, validation_file(metric))
    compared, keys = [row for row in rows if not row.known_bad], {row.key for row in rows}
    disagreed = [
        row
        for row in compared
        if row.verdict is not None and (label := labels.get(row.key)) is not None
        if not agree(metric, label, row.verdict)
    ]
    uncompared = {r.key: r.case for r in label_rows if r.key in labels and r.key not in keys}
    return ValidationReport(
        metric.id,
        metric.version,
        agreement_of(read_validation(metric, files), policy.agreement_for(metric.id)),
        disagreed=tuple(row.case for row in disagreed),
        skipped=tuple(row.case for row in compared if row.key not in labels),
        disputed=tuple(row.case for row in compared if labels.get(row.key, "") is None),
        unjudged=tuple(row.case for row in rows if row.verdict is None),
        not_at_hand=tuple(uncompared.values()),
        known_bad_passed=tuple(
            r.case
            for r in rows
            if r.known_bad and r.verdict is not None and passes(metric, r.verdict)
        ),
        disagreed_keys=tuple(row.key for row in disagreed),
        between_people=people_agreement(metric, history_of(label_rows)),
        files=(files.label(labels_file(metric.id)), files.label(validation_file(metric))),
    )


def _counted_rows(suite: Suite, metric: Metric) -> list[LabelRow]:
    """One row for each labelled output, and for each that was passed over on the way.

    Picking rows is not sampling, so the skipped ones count against the judge. One whose case has
    left the suite is dropped.
    """
    all_rows = read_label_rows(metric, suite.files)
    labels, rows = agreed_labels(metric, all_rows), {row.key: row for row in all_rows}.values()
    labelled = sorted((row for row in rows if row.key in labels), key=_place)
    units, cases = {row.unit for row in labelled}, {row.case for row in labelled}
    reached = {row.run: _place(row) for row in labelled}
    present = {record.id for record in suite.outline.cases if metric.id not in record.excluded}
    unlabelled = present - cases
    return [
        row
        for row in rows
        if row.key in labels
        or (
            row.case in unlabelled
            and row.unit not in units
            and _place(row) < reached.get(row.run, 0)
        )
    ]


def _place(row: LabelRow) -> float:
    return rank(row.unit) * row.weight


def sample_weight(common: Sequence[float], rare: Sequence[float], drawn_with: float) -> float:
    """The weight of a rare output, from the ranks of the labelled outputs of each verdict.

    It is the ratio of how far the labels reach into the two. That is the weight that the output
    was drawn with, unless the rare outputs ran out or were not all labelled.
    """
    return round(min(1.0, max(drawn_with, max(common, default=0) / max(rare))), 4)


def _write_verdicts(
    suite: Suite,
    metric: Metric,
    rows: Sequence[LabelRow],
    known_bad: dict[str, _Output],
    values: dict[str, Value | None],
) -> None:
    def verdict_row(case: str, key: str, weight: float, is_known_bad: bool) -> VerdictRow:
        passed, score = as_fields(values[key])
        return VerdictRow(case, passed, key, score, weight, is_known_bad)

    ranks: dict[float, list[float]] = {1.0: []}
    for row in rows:
        ranks.setdefault(row.weight, []).append(rank(row.unit))
    weights = {w: sample_weight(ranks[1.0], found, w) for w, found in ranks.items() if found}
    lines = [verdict_row(r.case, r.key, weights[r.weight], False) for r in rows if r.key in values]
    lines += [verdict_row(output.record.id, key, 1.0, True) for key, output in known_bad.items()]
    header = {"criterion": metric.id, "judge": metric.version, "model": metric.settings["model"]}
    write_file(suite.files.path(validation_file(metric)), encode_rows(VerdictRow, header, lines))


def _value_of(verdict: Verdict) -> Value | None:
    return {"passed": True, "failed": False}.get(verdict.outcome, verdict.value)


def _known_bad_outputs(suite: Suite, metric: Metric) -> dict[str, _Output]:
    judge = next(evaluator for evaluator in suite.evaluators if evaluator.criterion == metric.id)
    positions = {case.id: position for position, case in enumerate(suite.cases)}
    outputs = {}
    for bad in judge.known_bad if isinstance(judge, RubricJudge) else ():
        names: dict[MediaRole, list[str]] = {"input": bad.input_media, "output": bad.output_media}
        try:
            media = tuple(
                media_file(suite.files.path(name), role=role)
                for role in names
                for name in names[role]
            )
        except (OSError, ValueError) as error:
            raise ConfigError(
                f"A file of the known-bad output for `{bad.case}` cannot be read ({error}). Check "
                "its path under `known_bad`."
            ) from None
        content = digest("known bad", bad.output, [(item.role, item.sha256) for item in media])
        case, record = suite.cases[positions[bad.case]], suite.outline.cases[positions[bad.case]]
        execution = Execution(bad.output, media=media, digest=content)
        key = "bad_" + label_key(metric, record, execution)
        outputs[key] = _Output(case, replace(record, excluded=()), execution)
    return outputs


def _require_a_model_s_verdict(known_bad: dict[str, _Output], verdicts: dict[str, Verdict]) -> None:
    """Refuse a known-bad output that failed before the model saw it, since it shows nothing."""
    for key in known_bad.keys() & verdicts.keys():
        if verdicts[key].outcome != "missing" and SHOWN not in verdicts[key].facts:
            raise ConfigError(
                f"The known-bad output for `{known_bad[key].record.id}` never reaches the judge: "
                f"{verdicts[key].reason}. Give it the shape of a real output."
            )


async def _judge(
    suite: Suite, metric: Metric, outputs: dict[str, _Output], observer: Observer
) -> dict[str, Verdict]:
    verdicts: dict[str, Verdict] = {}
    if not outputs:
        return verdicts
    async with AsyncExitStack() as cleanup:
        store = cleanup.enter_context(Store(store_folder(suite.files.root)))
        cleanup.enter_context(media_root(suite.files.root))
        workers = suite.config.concurrency.judge
        tools = GradingContext(suite.files, observer, cleanup, workers)
        grading = await Grading.start(suite, tools, store, reuse=False, only=[metric.id])

        async def grade(key: str) -> None:
            case, record, execution, against = outputs[key]
            graded = await grading.grade(case, record, execution, against=against)
            verdicts[key] = graded[metric.id]
            observer.advanced()

        observer.started(len(outputs))
        cleanup.callback(observer.finished)
        await work_through(outputs, grade, workers)
    if (usage := sum((v.usage for v in verdicts.values() if v.usage), Usage())).tokens:
        observer.notice(usage_text(usage))
    return verdicts


def _headers(store: Store, project: str) -> Iterator[Run]:
    """The project's finished runs without their cases, newest first."""
    headers = (listing.header for listing in store.listings())
    return (run for run in headers if run.project == project and run.status != "running")


def _stored_runs(store: Store, project: str, drawn_from: Collection[str]) -> Iterator[Run]:
    """The runs that the labels were drawn from, the latest runs, and the baselines of both."""
    headers = {run.id: run for run in _headers(store, project)}
    likely = [*(name for name in headers if name in drawn_from), *list(headers)[:_RECENT_RUNS]]
    baselines = [known.baseline_id for name in likely if (known := headers[name].alignment)]
    for name in dict.fromkeys([*likely, *baselines]):
        if name in headers:
            yield store.load(name)


def _search(
    suite: Suite, metric: Metric, rows: Sequence[LabelRow], runs: Iterator[Run]
) -> tuple[dict[str, Verdict], dict[str, _Output]]:
    """By key: the verdicts that this judge has given already, and the outputs it has yet to see."""
    wanted, ids = {row.key for row in rows}, {row.case for row in rows}
    verdicts: dict[str, Verdict] = {}
    found: dict[str, tuple[_Output, str]] = {}
    readable: dict[str, Execution] = {}
    current = dict(zip(map(_content_of, suite.outline.cases), suite.cases, strict=True))

    def at_hand() -> dict[str, _Output]:
        return {
            key: output._replace(against=readable.get(against))
            for key, (output, against) in found.items()
            if key not in verdicts and (not against or against in readable)
        }

    while wanted - verdicts.keys() - at_hand().keys() and (run := next(runs, None)):
        same_judge = run.source_like(metric) or ""
        for record, attempt in ((r, a) for r in run.cases if r.id in ids for a in r.attempts):
            execution, against = attempt.execution, compared_with(metric, attempt)
            case = current.get(_content_of(record)) or record.case
            key, verdict = (
                label_key(metric, record, execution, against),
                attempt.verdicts.get(same_judge),
            )
            if "raw_outputs" not in run.withheld:
                readable[execution.digest] = execution
            if key not in wanted:
                continue
            altered = verdict and case and judged_on_altered_text(verdict, case, execution)
            if verdict and verdict.outcome != "missing" and not altered:
                verdicts.setdefault(key, verdict)
            elif case and execution.digest in readable:
                found[key] = _Output(case, record, readable[execution.digest]), against
    return verdicts, at_hand()


def _content_of(record: CaseRecord) -> tuple[str, str]:
    return record.input_digest, record.reference_digest
