"""Look at someone else's dataset: guess its mapping, draft a first suite, and note what is odd."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import AsyncExitStack
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from oloproof.evaluators.base import Evaluator, FieldEvaluator
from oloproof.evaluators.search import find_json, read_number
from oloproof.evaluators.text import Equality
from oloproof.evaluators.tool_calls import may_hold_a_call
from oloproof.files import ProjectFiles
from oloproof.model.case import ROW_KEYS, Case, Execution
from oloproof.model.errors import ConfigError, suggest
from oloproof.model.run import Observer
from oloproof.model.values import ABSENT, as_text, lookup, paths_in
from oloproof.secrets import scrub_message
from oloproof.suite.csv import is_usual_heading
from oloproof.suite.dataset import DatasetFile, dataset_files, load_dataset
from oloproof.suite.mapping import DatasetSettings, is_remark, parse_heading
from oloproof.systems.base import SystemContext, open_system
from oloproof.systems.settings import SystemSettings

_SAMPLE_ROWS = 200
_LARGE_GROUP_SHARE = 0.25

# The names that published datasets and services use, the likeliest first.
_QUESTIONS = """input question user_input query prompt instruction problem text message messages
    utterance sentence premise sentence1 question1 review article document dialogue"""
_MORE_INPUT = "choices options passage hypothesis sentence2 question2 a b c d e"
_ANSWERS = """expected expected_output ideal reference ground_truth ground_truths expected_answer
    answer answers best_answer correct_answer answerkey target intent label_text label category
    solution summary completion output response"""
_IDS = "id _id uid uuid qid question_id task_id case_id example_id idx"
_REPLIES = "answer output response result reply content text message label prediction"

Row = dict[Any, Any]


class _Sample(NamedTuple):
    rows: list[Row]
    """The first rows, by key, heading or column number."""
    rows_path: str | None = None


def _name(column: str | int) -> str:
    return re.sub(r"\W+", "_", str(column).lower()).strip("_")


def _sample(file: DatasetFile, settings: DatasetSettings) -> _Sample:
    """Read the first rows of a file whose layout is not known."""
    if file.is_table:
        return _Sample(_table_sample(file, settings))
    lenient = DatasetSettings(path=settings.path, rows=settings.rows, id=None)
    rows, rows_path = [row for _, row in islice(file.rows(lenient), _SAMPLE_ROWS)], settings.rows
    if len(rows) == 1 and not rows_path and (rows_path := _rows_path(rows[0])):
        rows = lookup(rows[0], rows_path)[:_SAMPLE_ROWS]
    numbered = (dict(enumerate(row, 1)) if isinstance(row, list) else row for row in rows)
    return _Sample([row for row in numbered if isinstance(row, dict)], rows_path)


def _rows_path(document: Any) -> str | None:
    """The path to a document's list of questions, or else to its longest list of objects."""
    if not isinstance(document, dict) or any(map(is_usual_heading, document)):
        return None
    tables = {}
    for path in dict.fromkeys(re.sub(r"\.\d+\b", ".*", path) for path in paths_in(document)[:1000]):
        rows = lookup(document, path) if path.endswith(".*") else None
        if isinstance(rows, list) and rows and isinstance(rows[0], dict):
            tables[path] = rows
    if not tables:
        return None
    asking = (path for path, rows in tables.items() if any(map(is_usual_heading, rows[0])))
    best = next(asking, None) or max(tables, key=lambda path: len(tables[path]))
    return best.removesuffix(".*") if best.count("*") == 1 else best


def _table_sample(file: DatasetFile, settings: DatasetSettings) -> list[Row]:
    lines = (cells for _, cells in file.lines(settings.rows, is_usual_heading) if any(cells))
    rows = [[cell.strip() for cell in cells] for cells in islice(lines, _SAMPLE_ROWS)]
    titles = next((at for at, row in enumerate(rows) if sum(map(bool, row)) > 1), 0)
    if not (rows := rows[titles:]):
        return []
    if not _is_header(rows[0], rows[1:]):
        return [dict(enumerate(row, 1)) for row in rows]
    return [{k: cell for k, cell in zip(rows[0], row, strict=False) if k} for row in rows[1:]]


def _is_header(first: list[str], below: list[list[str]]) -> bool:
    """Whether a row has a known heading, or else no sentence, number or value that recurs."""
    if _first_named(first, f"{_QUESTIONS} {_ANSWERS}"):
        return True
    for at, cell in enumerate(first):
        recurs = cell and any(row[at : at + 1] == [cell] for row in below)
        if recurs or len(cell) > 40 or cell.endswith("?") or read_number(cell) is not None:
            return False
    return True


def _first_named(columns: Sequence[Any], names: str) -> Any:
    return next(
        (column for name in names.split() for column in columns if _name(column) == name), None
    )


def _columns(rows: list[Row]) -> list[Any]:
    return list(dict.fromkeys(column for row in rows for column in row))


def _guess_mapping(sample: _Sample) -> dict[str, Any]:
    """The keys of the `dataset` block that would probably read these rows."""
    filled = {key for row in sample.rows for key, value in row.items() if value not in (None, "")}
    if not (columns := [column for column in _columns(sample.rows) if column in filled]):
        return {}
    mapping: dict[str, Any] = {"rows": sample.rows_path} if sample.rows_path else {}
    if all(isinstance(column, int) for column in columns):
        question, *others = columns
        choices = {"choices": others[:-1]} if others[:-1] else {}
        expected = {"expected": {"answer": others[-1]}} if others else {}
        return {**mapping, "input": {"question": question, **choices}, **expected}
    if len(columns) > 1 and (identifier := _first_named(columns, _IDS)):
        distinct = {str(row.get(identifier)) for row in sample.rows}
        mapping["id"] = identifier if len(distinct) == len(sample.rows) else None
        columns.remove(identifier)
    if {"input", "expected"} <= filled:
        return {**mapping, "input": "input", "expected": "expected"}
    return mapping | _guess_question_and_answer(columns, sample.rows)


def _guess_question_and_answer(columns: list[Any], rows: list[Row]) -> dict[str, Any]:
    """Go by the names, or else take the longest column as the input and the last as the answer."""
    answer = _first_named(columns, _ANSWERS) if len(columns) > 1 else None
    lengths = {c: sum(len(str(row.get(c, ""))) for row in rows) for c in columns if c != answer}
    question = _first_named(columns, _QUESTIONS) or max(lengths, key=lengths.__getitem__)
    used = [question, *(column for column in lengths if _name(column) in _MORE_INPUT.split())]
    inputs = {_name(column): column for column in used}
    if isinstance(lookup(rows[0].get(question), "0.role"), str):
        is_cell = isinstance(rows[0][question], str)
        inputs = {"messages": f"{question}:json" if is_cell else question}
    answer = answer or next((column for column in reversed(columns) if column not in used), None)
    return {"input": inputs} | ({"expected": {_name(answer): answer}} if answer else {})


def _flow(value: Any) -> str:
    """YAML on one line."""
    options: dict[str, Any] = {"sort_keys": False, "allow_unicode": True, "width": 10**6}
    return str(yaml.safe_dump([value], default_flow_style=True, **options)).strip()[1:-1]


def mapping_advice(file: DatasetFile, settings: DatasetSettings, unseen: Collection[Any]) -> str:
    """What to write in the config, for a file whose rows do not have the keys that were sought."""
    try:
        sample = _sample(file, settings)
    except ConfigError:
        return ""
    columns = [str(column)[:60] for column in _columns(sample.rows)]
    mapping = _flow({"path": settings.path, **(guessed := _guess_mapping(sample))})
    advice = f"This mapping would probably read it:\n  dataset: {mapping}" if guessed else ""
    if not settings.sources or not columns:
        return advice
    absent = (str(column) for column in settings.columns if column in unseen)
    wrong = next((column for column in absent if column not in columns), "")
    return f"{suggest(wrong, columns, 'columns')} {advice}"


def dataset_remarks(
    files: ProjectFiles,
    settings: DatasetSettings,
    encoding: str,
    cases: Sequence[Case],
    evaluators: Sequence[Evaluator],
) -> list[str]:
    """Sentences for `check` on the columns that nothing uses, and on a group that is too large."""
    remarks = []
    file = DatasetFile(files, dataset_files(files, settings)[0], encoding)
    rows = (row for _, row in islice(file.rows(settings), _SAMPLE_ROWS))
    columns = _columns([row for row in rows if isinstance(row, dict)])
    unused = [str(column) for column in columns if not _is_read(column, settings)]
    if unused := unused + _ungraded(cases, evaluators):
        listed = ", ".join(f"`{column[:60]}`" for column in unused[:30])
        remarks.append(f"Nothing uses {listed} in {file.label}.")
    groups = Counter(case.group_id for case in cases if case.group_id)
    for group, size in groups.most_common(1):
        if size > max(2, _LARGE_GROUP_SHARE * len(cases)):
            remarks.append(
                f"The group `{group[:60]}` holds {size:,} of the {len(cases):,} cases, and counts "
                "as one unit of evidence. Give cases a `group_id` only if they stand or fall "
                "together, and put a category under `metadata`."
            )
    return remarks


def _is_read(column: str | int, settings: DatasetSettings) -> bool:
    root = parse_heading(str(column))[0][0]
    if not settings.sources:
        return not is_remark(root)
    return settings.uses(column) or (root in ROW_KEYS and root not in settings.sources)


def _ungraded(cases: Sequence[Case], evaluators: Sequence[Evaluator]) -> list[str]:
    """The keys under `expected` that no evaluator reads. A function or a judge may read all."""
    read = set()
    for evaluator in evaluators:
        if not isinstance(evaluator, FieldEvaluator):
            return []
        if hasattr(evaluator, "expected_field") and not getattr(evaluator, "text", None):
            read.add((evaluator.reference_path or "").partition(".")[0])
        read.update(re.findall(r"^expected\.([^.]+)", evaluator.when or ""))
    keys = _columns([case.expected for case in cases if isinstance(case.expected, dict)])
    return [] if "" in read else [f"expected.{key}" for key in keys if key not in read]


class Draft(NamedTuple):
    config: str
    """The text of `oloproof.yaml`."""
    remarks: list[str]


async def draft_suite(files: ProjectFiles, path: str, url: str, observer: Observer) -> Draft:
    """Draft a config from the dataset at `path` and the service's reply to its first case."""
    block, cases = _load_somehow(files, path)
    case = next((case for case in cases if case.expected is not ABSENT), cases[0])
    http: dict[str, Any] = {"url": url, "version": "v1"}
    if url.partition("?")[0].endswith("/chat/completions") and (text := _input_path(case)):
        messages = [{"role": "user", "content": "{{" + text + "}}"}]
        http["body"] = {"messages": "{{input.messages}}" if text == "input.messages" else messages}
    answer = await _call(http, files, case, observer)
    # A service that checks its requests, as FastAPI does, names the key that it lacks.
    wanted = answer.failure and re.search(r'"body",\s*"(\w+)"\s*\]', answer.failure.detail)
    if wanted and (text := _input_path(case)):
        http["body"] = {wanted[1]: "{{" + text + "}}"}
        answer = await _call(http, files, case, observer)
    if answer.failure:
        raise ConfigError(
            f"Nothing was written, because the first case got no answer: {answer.failure}\n"
            "If the service needs headers or another body, run `oloproof init` and set those "
            f"under `system.http`, with\n  dataset: {_flow(block)}"
        )
    evaluators = _evaluators(cases, case, answer.output)
    remarks = [
        f"Read {len(cases):,} cases, and chose the checks from the reply to one. Review them."
    ]
    if case.expected is ABSENT:
        remarks.append("The file has no references, so only the reply's shape is checked.")
    if scrub_message(url) != url:
        http["url"] = "${SERVICE_URL}"
        remarks.append("The URL holds a credential, so the suite reads it from SERVICE_URL.")
    lines = [
        "version: 1",
        f"project: {_flow(_name(Path(path).name.partition('.')[0]) or 'my-system')}",
        f"dataset: {_flow(block)}",
        "system:\n  http:",
        *(f"    {key}: {_flow(value)}" for key, value in http.items()),
        "concurrency: {system: auto}",
        "evaluators:",
        *(f"  - {_flow(evaluator)}" for evaluator in evaluators),
    ]
    return Draft("\n".join(lines) + "\n", remarks)


def _load_somehow(files: ProjectFiles, path: str) -> tuple[Any, Sequence[Case]]:
    """The `dataset` setting that reads the file, with a mapping if it needs one, and its cases."""
    plain = DatasetSettings(path=path)
    file = DatasetFile(files, dataset_files(files, plain)[0], "utf-8")
    sample = _sample(file, plain)
    roots = {parse_heading(str(column))[0][0] for column in _columns(sample.rows)}
    others = roots - {*ROW_KEYS}
    has_own_keys = "input" in roots and (not others or (file.is_table and "expected" in roots))
    mapping = {} if has_own_keys else _guess_mapping(sample)
    block = {"path": path, **({"rows": sample.rows_path} if sample.rows_path else {}), **mapping}
    cases = load_dataset(files, DatasetSettings.model_validate(block))
    return (block if len(block) > 1 else path), cases


def _input_path(case: Case) -> str | None:
    """The path to the case's question, if its input is that alone."""
    if not isinstance(case.input, dict):
        return "input"
    return f"input.{next(iter(case.input))}" if len(case.input) == 1 else None


async def _call(
    http: dict[str, Any], files: ProjectFiles, case: Case, observer: Observer
) -> Execution:
    settings = SystemSettings.model_validate({"http": http})
    async with AsyncExitStack() as cleanup:
        context = SystemContext("system", files, (case,), (), observer, cleanup)
        return await (await open_system(settings, context)).call(case, 0)


def _evaluators(cases: Sequence[Case], case: Case, output: Any) -> list[dict[str, Any]]:
    """One check for each key of the references, or else one on the shape of the reply."""
    if case.expected is ABSENT:
        schema = {"required": list(output)} if isinstance(output, dict) else {"minLength": 1}
        return [{"type": "json_schema", "criterion": "answered", "schema": schema}]
    evaluators = []
    for key in case.expected if isinstance(case.expected, dict) and case.expected else [None]:
        references = [r for c in cases if (r := lookup(c.expected, key)) not in (ABSENT, None)]
        field, extract = _answer_in(output, key, references)
        found = lookup(find_json(output) if extract else output, field)
        check = _check_for(found, references) | extract
        places = {"field": field} | ({"expected_field": key} if key != field else {})
        criterion = f"{_name(key or 'answer')}_correct"
        evaluators.append({"type": check["type"], "criterion": criterion, **places, **check})
    return evaluators


def _answer_in(output: Any, key: str | None, references: list[Any]) -> tuple[Any, dict[str, str]]:
    """The path in the reply that answers these references, and `extract` if that is needed."""
    if isinstance(output, str) and isinstance(inner := find_json(output), dict):
        return _answer_in(inner, key, references)[0], {"extract": "json"}
    labels = {as_text(reference).strip().casefold() for reference in references}
    wants_list = all(isinstance(reference, list) for reference in references)

    def fitness(path: str) -> tuple[int, ...]:
        value, last = lookup(output, path), path.rpartition(".")[2]
        is_leaf = not isinstance(value, dict | list | None)
        is_label = as_text(value).strip().casefold() in labels
        fits = is_leaf or (last == key and value is not None)
        has_ids = wants_list and isinstance(value, list) and "id" in (key or "")
        return has_ids, fits, last == key, last in _REPLIES.split(), is_label, len(as_text(value))

    if references and may_hold_a_call(references[0]) and not isinstance(lookup(output, key), list):
        return None, {}
    return max(paths_in(output)[:1000], key=fitness, default=None), {}


def _check_for(value: Any, references: list[Any]) -> dict[str, Any]:
    """The settings of the check that suits an answer like `value` to these references."""
    texts = [as_text(reference).strip() for reference in references]
    in_prose = {"extract": "last_number"} if read_number(value) is None else {}
    if any(map(may_hold_a_call, references)):
        return {"type": "tool_calls"}
    if isinstance(value, list) and all(isinstance(reference, list) for reference in references):
        return {"type": "retrieval", "measure": "recall"}
    if all(re.search(r"####\s*-?\d[\d,.]*$", text) for text in texts):
        return {"type": "number", **in_prose, "expected_extract": "last_number"}
    if all(read_number(text) is not None and not re.match(r"0\d", text) for text in texts):
        return {"type": "number", **in_prose}
    if all(re.fullmatch("[A-J]", text) for text in texts) and as_text(value) not in texts:
        return {"type": "exact_match", "extract": {"pattern": r"(?s).*\b([A-J])\b"}}
    several = any(isinstance(reference, list) for reference in references)
    accepted = [one for r in references for one in (r if isinstance(r, list) else [r])]
    are_short = all(0 < len(as_text(one).split()) <= 5 for one in accepted)
    is_label = any(Equality(casefold=True).holds(value, one) for one in accepted)
    if not isinstance(value, str) or (is_label and are_short):
        return {"type": "exact_match", "casefold": True} | ({"any_of": True} if several else {})
    if are_short and not several:
        return {"type": "contains", "casefold": True}
    return {"type": "similarity", "method": "token_f1"}
