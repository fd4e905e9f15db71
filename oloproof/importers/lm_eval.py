"""Read the `samples_TASK_TIME.jsonl` files that `lm_eval --log_samples` writes."""

import re
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from oloproof.importers.formats import (
    Format,
    Part,
    ResultsFile,
    Row,
    Score,
    decode,
    json_lines,
    parse_time,
    read_whole,
)
from oloproof.model.values import as_text, digest, is_number

_NAME = re.compile(r"samples_(?P<task>.+)_(?P<time>\d{4}-\d\d-\d\dT[\d.-]+)")
_GRADING = ("metric_list", "filter_list", "process_results", "doc_to_choice")
_SEEDS = ("random_seed", "numpy_seed", "torch_seed", "fewshot_seed")
_NOT_METRICS = ("doc_id", "doc", "target", "arguments", "resps", "filtered_resps", "filter")


def read(file: ResultsFile) -> Iterator[Row]:
    if file.path.name.startswith("results") and file.path.suffix == ".json":
        return  # The summary, which a pattern may match along with the samples.
    named = _NAME.fullmatch(file.path.stem)
    task, time = named.groups() if named else (file.path.stem, "")
    beside = ResultsFile(file.path.with_name(f"results_{time}.json"))
    summary = decode(read_whole(beside), dict[str, Any]) if beside.path.is_file() else {}

    def about(key: str) -> dict[str, Any]:
        return dict(summary.get(key, {}).get(task) or {})

    if is_number(summary.get("date")):
        file.made = datetime.fromtimestamp(summary["date"], UTC)
    else:
        file.made = parse_time(time[:11] + time[11:].replace("-", ":"))
    system = (Part("model", as_text(summary.get("model_name") or file.path.parent.name)),)
    file.run_of = digest(task, system, [summary.get("config", {}).get(k) for k in _SEEDS])
    # A function in the settings may be written with its address, which differs every time.
    grading = re.sub(" at 0x[0-9a-f]+", "", as_text([about("configs").get(k) for k in _GRADING]))
    checks = digest(grading)
    lower = {name for name, higher in about("higher_is_better").items() if higher is False}

    # A document has a line for each filter, and all of one filter's lines come first.
    rows: dict[Any, Row] = {}
    lines: Counter[Any] = Counter()
    for _, sample in json_lines(file.lines()):
        number, document = sample["doc_id"], sample["doc"]
        lines[number] += 1
        if number not in rows:
            answers = sample["filtered_resps"]
            rows[number] = Row(
                name=f"doc-{digest(document)[:8]}",
                scores={},
                input=document,
                expected=sample["target"],
                checks=checks,
                metadata={k: v for k, v in document.items() if isinstance(v, str) and len(v) < 50},
                output=answers[0] if len(answers) == 1 else answers,
                task=task,
                system=system,
                repeat=1,
            )
        metrics = sample.get("metrics") or [k for k in sample if not _is_other_field(k)]
        for metric in metrics:
            applied = sample.get("filter", "none" if lines[number] == 1 else lines[number])
            name, value = metric if applied == "none" else f"{metric},{applied}", sample[metric]
            if metric in lower:
                file.lower_is_better.add(name)
            if not isinstance(value, int | float | None):
                file.left_out.add(name)
            rows[number].scores[name] = Score(value if isinstance(value, int | float) else None)
    if len(rows) < about("n-samples").get("effective", 0) or len(set(lines.values())) > 1:
        raise file.error("some of its samples are absent, so it was cut off. Run lm_eval again.")
    if not rows:
        raise file.error("holds no samples. Run lm_eval again, with `--log_samples`.")
    yield from rows.values()


def _is_other_field(key: str) -> bool:
    return key in _NOT_METRICS or key.endswith("_hash")


FORMAT = Format(
    tool="lm-evaluation-harness",
    recognises=re.compile(
        r'\{[^\n]*?"doc_id"\s*:[^\n]*"filtered_resps"\s*:'
        r'|(?s:\{\s*"results"\s*:.*?"(group_subtasks|configs)"\s*:)'
    ).match,
    read=read,
    repeats="run lm_eval five times, each with its own `--seed`, and give all the samples",
    blind_spots="edits to a metric's own code, or calls that failed and were graded as empty",
    usual_names=r"(^|/)samples_",
    command="lm_eval --model MODEL --tasks TASKS --log_samples --output_path {folder}",
)
