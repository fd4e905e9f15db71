"""Work out what a suite measures: its metrics, and its cases as a run will record them."""

import re
from collections.abc import Sequence
from functools import cache, partial

from oloproof.evaluators.base import Evaluator, file_digest
from oloproof.model.errors import suggest
from oloproof.model.evidence import Case, CaseRecord
from oloproof.model.files import ProjectFiles
from oloproof.model.run import LATENCY, Metric
from oloproof.model.settings import SettingError
from oloproof.model.values import ABSENT, digest, paths_in, texts_in
from oloproof.privacy.secrets import scrub
from oloproof.suite.config import DerivedMetric

_UNTYPED = re.compile(r"\s*([-+]?[0-9][0-9.,e+-]*|true|false)\s*", re.IGNORECASE)
MAX_SLICE_VALUES = 200


def derived_metric(settings: DerivedMetric, graded: Sequence[Metric]) -> Metric:
    definition = settings.model_dump(mode="json", exclude={"id"}, exclude_none=True)
    scores = {metric.id: metric for metric in graded if metric.kind == "score"}
    parent = scores.get(settings.source)
    low, high = settings.range or (0.0, 1.0)
    metric = Metric(
        id=settings.id,
        kind="quantile" if settings.type == "quantile" else "score",
        source=settings.source,
        version=digest(definition, parent and parent.version),
        settings=definition,
        low=low,
        high=high,
        quantile=settings.quantile,
    )
    if metric.graded and not parent:
        known = [LATENCY, *scores, "output.PATH", "reply.PATH"]
        raise SettingError(f"unknown source. {suggest(metric.source, known, 'sources')}", "source")
    return metric


def check_slice(key: str, cases: Sequence[Case]) -> None:
    values = {case.slice_value(key) for case in cases} - {None}
    if not values:
        known = dict.fromkeys(path for case in cases[:1000] for path in paths_in(case.metadata))
        raise SettingError(f"no case has `metadata.{key}`. {suggest(key, known, 'metadata keys')}")
    if len(values) > MAX_SLICE_VALUES:
        raise SettingError(
            f"`metadata.{key}` has {len(values):,} values, and a slice may have "
            f"{MAX_SLICE_VALUES}. Slice by a coarser key."
        )


def case_records(
    cases: Sequence[Case],
    evaluators: Sequence[Evaluator],
    slice_keys: Sequence[str],
    files: ProjectFiles,
) -> tuple[CaseRecord, ...]:
    digest_of = cache(partial(file_digest, files))

    def record(case: Case) -> CaseRecord:
        reference = [] if case.expected is ABSENT else [case.expected]
        if case.from_table and any(map(_UNTYPED.fullmatch, texts_in(reference))):
            reference.append("cells")  # As a cell, it matches more than the same text in JSON.
        contents = {digest(n): digest_of(n) for e in with_files for n in e.case_files(case)}
        slices = {key: scrub(case.slice_value(key)) for key in slice_keys}
        return CaseRecord(
            id=case.id,
            input_digest=digest(case.input),
            reference_digest=digest(reference, case.metadata, case.group_id),
            reference_files=contents,
            group_id=case.group_id,
            slices={key: value for key, value in slices.items() if value is not None},
            excluded=tuple([e.criterion for e in evaluators if not e.applies_to(case)]),
        )

    with_files = [e for e in evaluators if type(e).case_files is not Evaluator.case_files]
    return tuple(map(record, cases))
