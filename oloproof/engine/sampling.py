"""Draw the outputs that people label. It needs only a run's ids and digests."""

from oloproof.model.errors import ConfigError, suggest
from oloproof.model.evidence import CaseRecord, Execution
from oloproof.model.labels import Draw
from oloproof.model.run import Metric, Outline, Run
from oloproof.model.values import digest
from oloproof.suite.judge_files import unit_of


def judged_metric(outline: Outline, criterion: str) -> Metric:
    judges = {metric.id: metric for metric in outline.metrics if metric.judged}
    if criterion not in judges:
        remedy = suggest(criterion, judges, "criteria with a `rubric_judge`")
        raise ConfigError(f"No judge grades `{criterion}`. {remedy}")
    return judges[criterion]


def label_key(record: CaseRecord, execution: Execution) -> str:
    content = record.input_digest, record.reference_digest, record.reference_files
    # It starts with letters, or a spreadsheet could take it for a number.
    return "out_" + digest(content, execution.digest)[:20]


def rank(unit: str) -> str:
    """A unit's place in every sample. There is no seed, so there is nothing to re-roll."""
    return digest("labels", unit)


def draw_sample(run: Run, criterion: str, size: int | None = None) -> list[Draw]:
    """The first `size` outputs (default: all) of a random order that no verdict influences.

    A larger sample starts with the smaller one, and every run draws the same cases. Each group,
    or case without one, gives one output. Label in this order: an output that is passed over
    counts against the judge, while those after the last label do not count at all.
    """
    judged_metric(run, criterion)
    if run.status == "interrupted" or run.lost_shards:
        raise ConfigError(
            f"{run.id} covers only part of the suite, so a sample of it would not be random. "
            "Finish the run with `oloproof run --reuse`, or merge all its shards."
        )
    order = sorted(
        (rank(unit_of(record.id, record.group_id)), rank(record.id), position)
        for position, record in enumerate(run.cases)
        if criterion not in record.excluded
    )
    draws: dict[str, Draw] = {}
    units = set()
    for unit, _, position in order:
        if len(draws) == size:
            break
        record = run.cases[position]
        answered = [i for i, a in enumerate(record.attempts) if not a.execution.failure]
        if answered and unit not in units:
            units.add(unit)
            key = label_key(record, record.attempts[answered[0]].execution)
            draws.setdefault(key, Draw(key, record.id, position, answered[0]))
    return list(draws.values())
