"""Read a dataset into cases."""

import json
import math
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from oloproof.files import MB, ProjectFiles
from oloproof.model.case import ROW_KEYS, Case
from oloproof.model.errors import ConfigError, suggest
from oloproof.model.values import ABSENT, MAX_NESTING, digest, is_number, nested_too_deeply

MAX_ROW_CHARACTERS = 16 * 1024 * 1024

_SPACE = re.compile(r"[\s\ufeff]*")
_SEPARATOR = re.compile(r"[\s\ufeff]*,?[\s\ufeff]*")


class _RepeatedKeyError(ValueError):
    pass


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = {sys.intern(key): value for key, value in pairs}  # Rows repeat their keys.
    if len(mapping) < len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise _RepeatedKeyError(key)
            seen.add(key)
    return mapping


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a JSON number. Use null or a finite number")
    return number


_scan = json.JSONDecoder(
    object_pairs_hook=_object, parse_float=_finite, parse_constant=_finite
).raw_decode


def _skip(pattern: re.Pattern[str], text: str, position: int) -> int:
    match = pattern.match(text, position)
    assert match
    return match.end()


def json_rows(text: str, name: str) -> Iterator[tuple[int, Any]]:
    """Each row with the line it starts on. A row may span lines."""
    position = _skip(_SPACE, text, 0)
    in_array = text.startswith("[", position)
    position = _skip(_SPACE, text, position + in_array)
    line, counted = 1, 0
    while position < len(text) and not (in_array and text[position] == "]"):
        line += text.count("\n", counted, position)
        counted = position
        row, end = _read_row(text, position, name, line)
        yield line, row
        position = _skip(_SEPARATOR, text, end)
    if in_array and text[position:].strip() != "]":
        raise ConfigError(
            f"{name}:{text.count(chr(10), 0, position) + 1}: the list of cases does not end "
            "with a single `]`. Write one array, or one object a line."
        )


def _read_row(text: str, start: int, name: str, line: int) -> tuple[Any, int]:
    too_long = f"longer than {MAX_ROW_CHARACTERS:,} characters. Keep large content in files"
    try:
        row, end = _scan(text, start)
        if end - start <= MAX_ROW_CHARACTERS:
            return row, end
        problem = f"this case is {too_long}"
    except json.JSONDecodeError as error:
        # A row that was cut short is noticed only where the next one starts.
        where = f"line {error.lineno}, column {error.colno}"
        problem = f"not valid JSON ({error.msg.removesuffix(' at')} at {where}). Fix or remove it"
        problem += "; JSON has no comments, code fences or trailing commas"
    except _RepeatedKeyError as error:
        (key,) = error.args
        problem = f"the key `{key}` is given twice{_places(text, start, key)}. Keep one"
    except RecursionError:
        problem = f"nested more than {MAX_NESTING} deep. Flatten it"
    except ValueError as error:
        problem = str(error)
    raise ConfigError(f"{name}:{line}: {problem}.")


def _places(text: str, start: int, key: str) -> str:
    """Where `key` is first written twice within one object."""
    objects: list[int | None] = []
    for token in re.compile(r'("(?:[^"\\]|\\.)*+")(\s*:)?|[{}]').finditer(text, start):
        if token[0] == "{":
            objects.append(None)
        elif token[0] == "}":
            objects.pop()
        elif token[2] and json.loads(token[1]) == key:
            if (first := objects[-1]) is not None:
                errors = [json.JSONDecodeError("", text, at) for at in (first, token.start())]
                return ", at " + " and ".join(f"line {e.lineno} column {e.colno}" for e in errors)
            objects[-1] = token.start()
    return ""


MAX_DATASET_BYTES = 512 * MB
MAX_CASES = 1_000_000
MAX_ID_LENGTH = 1000
_ROW_KEYS = frozenset(ROW_KEYS)


def load_dataset(files: ProjectFiles, name: str, encoding: str = "utf-8") -> tuple[Case, ...]:
    label, suffix = files.label(name), Path(name).suffix.lower()
    if suffix in (".xlsx", ".xls", ".ods", ".numbers", ".parquet"):
        raise ConfigError(f"{label}: this format is not read. Export it as CSV (UTF-8) or JSONL.")
    remedy = "Save it as UTF-8, or name its encoding with `dataset_encoding`, such as cp1252."
    text = files.read_text(name, MAX_DATASET_BYTES, encoding, remedy)
    if text.startswith("version https://git-lfs"):
        raise ConfigError(
            f"{label}: this is a Git LFS pointer, not the data. Run `git lfs pull`, or in a "
            "workflow give actions/checkout `lfs: true`."
        )
    if suffix in (".csv", ".tsv", ".tab") or (suffix == ".txt" and text.lstrip()[:1] not in "[{"):
        from oloproof.suite.csv import table_case_rows

        return build_cases(table_case_rows(text, label), label, from_table=True)
    return build_cases(json_rows(text, label), label)


def build_cases(
    rows: Iterable[tuple[int, Any]], name: str, from_table: bool = False
) -> tuple[Case, ...]:
    """`rows` come with the line, or the position, that names them in errors."""
    cases: list[Case] = []
    first_lines: dict[str, int] = {}
    repeats: Counter[str] = Counter()
    for line, row in rows:
        try:
            case = _build_case(row, repeats, from_table)
        except ValueError as error:
            raise ConfigError(f"{name}:{line}: {error}") from None
        if case.id in first_lines:
            raise ConfigError(
                f"{name}:{line}: the id `{case.id}` is already used at line "
                f"{first_lines[case.id]}. Give each case its own id."
            )
        if len(cases) == MAX_CASES:
            raise ConfigError(f"{name}:{line}: more than {MAX_CASES:,} cases. Split the suite.")
        first_lines[case.id] = line
        cases.append(case)
    if not cases:
        raise ConfigError(f'{name}: there are no cases. Add one, such as {{"input": "Hello"}}.')
    return tuple(cases)


def _build_case(row: Any, repeats: Counter[str], from_table: bool) -> Case:
    _check_row(row)
    case_id = _label(row, "id")
    if case_id is None:
        # From the content, so that reordering the file does not change who is who.
        stem = "case-" + digest(row["input"])[:10]
        repeats[stem] += 1
        case_id = stem if repeats[stem] == 1 else f"{stem}-{repeats[stem]}"
    return Case(
        id=case_id,
        input=row["input"],
        expected=row.get("expected", ABSENT),
        metadata=row.get("metadata") or {},
        group_id=_label(row, "group_id"),
        from_table=from_table,
    )


def _check_row(row: Any) -> None:
    if not isinstance(row, dict):
        raise ValueError('a case must be an object, such as {"input": "Hello"}.')
    if not row.keys() <= _ROW_KEYS:
        key = str(next(key for key in row if key not in _ROW_KEYS))[:100]
        if nested := re.fullmatch(r"(input|expected|metadata)_(.+)", key):
            raise ValueError(f"unknown key `{key}`. Did you mean `{nested[1]}.{nested[2]}`?")
        raise ValueError(
            f"unknown key `{key}`. {suggest(key, ROW_KEYS)} Anything else belongs under "
            f"`metadata` (in a table, a column `metadata.{key}`)."
        )
    if "input" not in row:
        raise ValueError("this case has no `input`. Add it.")
    if not isinstance(row.get("metadata") or {}, dict):
        raise ValueError('`metadata` must be an object, such as {"language": "ja"}.')
    try:
        encoded = msgspec.json.encode(row)
    except (UnicodeEncodeError, TypeError, RecursionError) as error:
        raise ValueError(f"this case cannot be stored as JSON ({error}). Fix the value.") from None
    if nested_too_deeply(row, encoded):
        raise ValueError(f"nested more than {MAX_NESTING} deep. Flatten it.")


def _label(row: dict[str, Any], key: str) -> str | None:
    value = row.get(key)
    if value is None:
        return None
    if not (isinstance(value, str) or is_number(value)) or len(str(value)) > MAX_ID_LENGTH:
        raise ValueError(
            f"`{key}` must be a number, or text of at most {MAX_ID_LENGTH} characters."
        )
    return str(value).strip() or None
