"""Draw the outputs that people label, and keep their labels.

`root` is the suite's folder. Labels are kept in `judges/<criterion>/labels.jsonl` under it. Every
change is written at once, under a lock that other processes respect.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from filelock import FileLock
from msgspec.structs import replace

from oloproof.engine.grading import AGAINST
from oloproof.files import ProjectFiles, write_file
from oloproof.judges.files import (
    LabelRow,
    as_fields,
    encode_rows,
    history_of,
    judges_of,
    key_prefix,
    labels_file,
    read_rows,
    unit_of,
)
from oloproof.model.case import Attempt, CaseRecord, Execution
from oloproof.model.errors import ConfigError, suggest
from oloproof.model.run import Metric, Run, SuiteDefinition
from oloproof.model.validation import Draw, Label, Value
from oloproof.model.values import digest
from oloproof.secrets import excerpt
from oloproof.store import connect, store_folder

_RARE = 0.2
"""A verdict on a smaller share of the outputs than this is drawn more often."""
_MOST_DOUBLINGS = 4

# A spreadsheet saves TRUE and FALSE in its own language.
_YES = "true yes y 1 1.0 pass passed wahr vrai verdadero verdadeiro vero waar"
_NO = "false no n 0 0.0 fail failed falsch faux falso onwaar"
_PASS_WORDS = dict.fromkeys(_YES.split(), True) | dict.fromkeys(_NO.split(), False)


def judged_metric(outline: SuiteDefinition, criterion: str) -> Metric:
    judges = judges_of(outline)
    if criterion not in judges:
        remedy = suggest(criterion, judges, "criteria with a judge")
        raise ConfigError(f"No judge grades `{criterion}`. {remedy}")
    return judges[criterion]


def label_key(metric: Metric, record: CaseRecord, execution: Execution, against: str = "") -> str:
    content = record.input_digest, record.reference_digest, record.reference_files
    outputs = (execution.digest, against) if against else (execution.digest,)
    return key_prefix(metric) + digest(content, *outputs)[:20]


def compared_with(metric: Metric, attempt: Attempt) -> str:
    """The digest of the baseline's answer that a pairwise judge set beside this attempt."""
    verdict = attempt.verdicts.get(metric.id)
    return str(verdict.facts.get(AGAINST, "")) if verdict else ""


def rank(name: str) -> float:
    """A unit's fixed random number between 0 and 1. There is no seed, so none can be re-rolled."""
    return int(digest("labels", name), 16) / 16**32


def draw_sample(
    run: Run, criterion: str, size: int | None = None, weighted: bool = True
) -> list[Draw]:
    """The first `size` outputs (default: all) of a random order.

    Each group, or case without one, gives one output, and a larger sample starts with the smaller
    one. If `weighted`, a rare verdict of the judge comes up more often. Label in this order: an
    output that is passed over counts against the judge.
    """
    metric = judged_metric(run, criterion)
    if run.status == "interrupted" or run.lost_shards:
        raise ConfigError(
            f"{run.id} covers only part of the suite, so a sample of it would not be random. "
            "Finish the run with `oloproof run --reuse`, or merge all its shards."
        )
    chosen = _one_output_per_unit(run, metric)
    verdicts = {u: run.cases[p].attempts[r].verdicts.get(criterion) for u, (p, r) in chosen.items()}
    outcomes = {unit: verdict.outcome if verdict else "" for unit, verdict in verdicts.items()}
    weights = rare_verdict_weights(Counter(outcomes.values())) if weighted else {}
    draws: dict[str, Draw] = {}
    for unit in sorted(chosen, key=lambda unit: rank(unit) * weights.get(outcomes[unit], 1)):
        if len(draws) == size:
            break
        position, replicate = chosen[unit]
        record = run.cases[position]
        attempt, weight = record.attempts[replicate], weights.get(outcomes[unit], 1.0)
        against = compared_with(metric, attempt)
        key = label_key(metric, record, attempt.execution, against)
        draw = Draw(key, record.id, position, replicate, record.group_id, weight, against)
        draws.setdefault(key, draw)
    return list(draws.values())


def _one_output_per_unit(run: Run, metric: Metric) -> dict[str, tuple[int, int]]:
    """The position and the replicate of the output that stands for each unit."""

    def can_be_labelled(attempt: Attempt) -> bool:
        if metric.kind == "preference":
            return compared_with(metric, attempt) not in ("", attempt.execution.digest)
        return not attempt.execution.failure

    candidates: dict[str, list[tuple[int, int]]] = defaultdict(list)
    for position, record in enumerate(run.cases):
        replicate = next((n for n, a in enumerate(record.attempts) if can_be_labelled(a)), None)
        if replicate is not None and metric.id not in record.excluded:
            candidates[unit_of(record.id, record.group_id)].append((position, replicate))
    return {
        unit: min(found, key=lambda at: rank(run.cases[at[0]].id)) if found[1:] else found[0]
        for unit, found in candidates.items()
    }


def rare_verdict_weights(outcomes: Counter[str]) -> dict[str, float]:
    """The weight of a rare verdict: the power of two that makes it about a third of a sample."""
    rare, common = sorted(("passed", "failed"), key=outcomes.__getitem__)
    if not 0 < outcomes[rare] < _RARE * (outcomes[rare] + outcomes[common]):
        return {}
    doublings = round(math.log2(outcomes[common] / outcomes[rare] / 2))
    return {rare: 0.5 ** min(doublings, _MOST_DOUBLINGS)}


def _this_run_is_a(key: str) -> bool:
    """Whether the run's output is shown as A, and the baseline's as B. It is a coin toss."""
    return key[-1] in "01234567"


def pair_of(
    record: CaseRecord, baseline_record: CaseRecord | None, draw: Draw
) -> tuple[Execution, Execution] | None:
    """The two outputs to show as A and B, or None if the baseline lacks the one compared."""
    attempts = baseline_record.attempts if baseline_record else ()
    old = next((a.execution for a in attempts if a.execution.digest == draw.against), None)
    new = record.attempts[draw.replicate].execution
    if old is None:
        return None
    return (new, old) if _this_run_is_a(draw.key) else (old, new)


def _preference_words(key: str) -> dict[str, float]:
    for_a = 1.0 if _this_run_is_a(key) else -1.0
    return {"A": for_a, "B": -for_a, "tie": 0.0}


def parse_label(metric: Metric, key: str, text: str) -> Value:
    """The value of what a person wrote about the output with this key."""
    word = text.strip().lower()
    if metric.kind == "score":
        with suppress(ValueError):
            if metric.low <= (score := float(word.replace(",", "."))) <= metric.high:
                return score
    elif metric.kind == "preference":
        for name, value in _preference_words(key).items():
            if word == name.lower():
                return value
    elif word in _PASS_WORDS:
        return _PASS_WORDS[word]
    given = excerpt(text, 40)
    raise ConfigError(f"`{label_name(metric)}` is `{given}`. Write {label_choices(metric)}.")


def label_choices(metric: Metric) -> str:
    if metric.kind == "score":
        return f"a number from {metric.low:g} to {metric.high:g}"
    return "A, B or tie" if metric.kind == "preference" else "true or false"


def label_text(metric: Metric, key: str, value: Value) -> str:
    """A value as a person would write it. This is the reverse of `parse_label`."""
    if metric.kind == "preference":
        return next((name for name, v in _preference_words(key).items() if v == value), "tie")
    return f"{value:g}" if metric.kind == "score" else str(bool(value)).lower()


def label_name(metric: Metric) -> str:
    """The heading under which people give a label."""
    return {"score": "score", "preference": "winner"}.get(metric.kind, "passed")


def new_label(key: str, value: Value | None, by: str, settles: bool = False) -> Label:
    """A label made now. The value None undoes this person's label."""
    return Label(key, value, by, _time_text(datetime.now(UTC)), settles)


def _time_text(time: datetime) -> str:
    return time.isoformat(timespec="milliseconds")


def read_history(root: Path, criterion: str) -> list[Label]:
    """Every label and undo, oldest first, whichever run it was made on."""
    return history_of(read_rows(LabelRow, ProjectFiles(root), labels_file(criterion)))


def save_labels(
    root: Path,
    criterion: str,
    labels: Iterable[Label],
    run_id: str = "",
    drawn: Sequence[Draw] = (),
    made_now: bool = False,
) -> int:
    """Add labels and undos, all or none, and return how many were new.

    Each must be on an output that is in `drawn`, the start of the run's sample, or was drawn
    earlier. Labels `made_now` come after all others, whatever another machine's clock said.
    """
    added = 0
    with _editing(root, criterion) as outputs:
        for draw in drawn:
            _note_draw(outputs, run_id, draw)
        for given in labels:
            if given.key not in outputs:
                raise ConfigError(
                    f"`{excerpt(given.key, 60)}` is not in a sample of `{criterion}`, and only "
                    "random samples count. Draw one with `oloproof labels export`."
                )
            rows = outputs[given.key]
            label = replace(given, by=excerpt(given.by, 100))
            if made_now:
                label = replace(label, at=_after(label.at, max(row.at for row in rows)))
            if not any((row.by, row.at) == (label.by, label.at) for row in rows):
                outputs[label.key] = [*(row for row in rows if row.label), _row(rows[0], label)]
                added += 1
    return added


def _after(at: str, latest: str) -> str:
    if at <= latest:
        with suppress(ValueError, OverflowError):
            return _time_text(datetime.fromisoformat(latest) + timedelta(milliseconds=1))
    return at


def _row(drawn: LabelRow, label: Label) -> LabelRow:
    passed, score = as_fields(label.value)
    how = {"settles": label.settles, "from_sheet": label.from_sheet}
    return replace(drawn, passed=passed, score=score, by=label.by, at=label.at, **how)


def _note_draw(outputs: dict[str, list[LabelRow]], run_id: str, draw: Draw) -> None:
    """Record that an output was drawn. One that is drawn again keeps its lowest weight."""
    new = LabelRow(case=draw.case_id, passed=None, key=draw.key, group=draw.group, run=run_id)
    rows = outputs.setdefault(draw.key, [new])
    if draw.weight < rows[0].weight:
        outputs[draw.key] = [
            replace(row, weight=draw.weight, run=row.run if row.label else run_id) for row in rows
        ]


@contextmanager
def _editing(root: Path, criterion: str) -> Iterator[dict[str, list[LabelRow]]]:
    """The file's rows by key, which are written back if they change."""
    files, name = ProjectFiles(root), labels_file(criterion)
    # The lock lives in the store's folder, which git ignores.
    connect(store_folder(root)).close()
    with FileLock(store_folder(root) / "labels.lock"):
        before = read_rows(LabelRow, files, name)
        outputs: dict[str, list[LabelRow]] = {}
        for row in before:
            outputs.setdefault(row.key, []).append(row)
        yield outputs
        after = [row for rows in outputs.values() for row in rows]
        if set(after) != set(before):
            after.sort(key=lambda row: (rank(row.unit), row.run, row.key, row.at))
            write_file(files.path(name), encode_rows(LabelRow, {"criterion": criterion}, after))
