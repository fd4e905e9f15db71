"""Read a dataset's files into cases."""

import gzip
import io
import json
import math
import re
import sys
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from oloproof import features
from oloproof.files import MB, ProjectFiles
from oloproof.model.case import GENERATED_ID, ROW_KEYS, Case
from oloproof.model.errors import ConfigError, suggest
from oloproof.model.values import (
    ABSENT,
    MAX_NESTING,
    digest,
    is_number,
    lookup,
    nested_too_deeply,
    paths_in,
)
from oloproof.settings import YamlDocument
from oloproof.suite import csv
from oloproof.suite.csv import MAX_ROW_CHARACTERS
from oloproof.suite.mapping import DatasetSettings, Mapper

MAX_DATASET_BYTES = 512 * MB
MAX_CASES = 1_000_000
MAX_ID_LENGTH = 1000

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_ROW_KEYS = frozenset(ROW_KEYS)
_NO_METADATA: dict[str, Any] = {}
"""Shared by the cases that have none, to save memory."""
_SEPARATOR = re.compile(r"[\s\ufeff]*,?[\s\ufeff]*")
_ARRAY_START = re.compile(r"[\s\ufeff]*\[")
_ARRAY_LINES = re.compile(r"\s*\[.*\][ \t\r]*\n\s*\[")

Rows = Iterable[tuple[int | str, Any]]
"""Each row with its line, or with its position where the format has no lines."""


class ShapeError(ConfigError):
    """The rows do not have the keys of a case, which a mapping could mend."""


class _WrongKeysError(ValueError):
    pass


def load_dataset(
    files: ProjectFiles, settings: DatasetSettings | str, encoding: str = "utf-8"
) -> tuple[Case, ...]:
    if isinstance(settings, str):
        settings = DatasetSettings(path=settings)
    cases = _CaseList()
    for name in dataset_files(files, settings):
        file = DatasetFile(files, name, encoding)
        mapper = Mapper(settings, file.is_table, file.suffix in (".parquet", ".yaml", ".yml"))
        try:
            cases.extend(file.rows(settings), file.label, mapper, file.is_table)
            if mapper.unseen and cases.cases:
                raise ShapeError(f"{file.label}: no row has `{min(mapper.unseen, key=str)}`.")
        except (ShapeError, csv.NoHeaderError) as error:
            from oloproof.suite.draft import mapping_advice

            advice = mapping_advice(file, settings, mapper.unseen)
            raise ConfigError(f"{error} {advice}".strip(), public=error.public) from None
    return cases.finished(files.label(settings.path))


def dataset_files(files: ProjectFiles, settings: DatasetSettings) -> list[Path]:
    """The file that `path` names, or the files that it matches."""
    if not re.search(r"[*?[]", settings.path) or files.exists(settings.path):
        return [files.path(settings.path)]
    if not (found := files.matching(settings.path)):
        raise ConfigError(
            f"{files.label(settings.path)}: no file matches. Check the pattern; paths in a suite "
            "are relative to its config file."
        )
    return found


def build_cases(rows: Rows, name: str) -> tuple[Case, ...]:
    """Make cases of rows that come from code."""
    cases = _CaseList()
    cases.extend(rows, name)
    return cases.finished(name)


class DatasetFile:
    """The content of one file, unpacked and decoded."""

    def __init__(self, files: ProjectFiles, path: Path, encoding: str) -> None:
        self.label, self.name = files.label(path), path
        self._data = files.read_bytes(path, MAX_DATASET_BYTES)
        if self._data.startswith(b"version https://git-lfs"):
            raise ConfigError(
                f"{self.label}: this is a Git LFS pointer, not the data. Run `git lfs pull`, or "
                "in a workflow give actions/checkout `lfs: true`."
            )
        if self._data.startswith(b"\x1f\x8b"):
            self._data = self._unpacked()
        self.suffix = Path(path.name.lower().removesuffix(".gz")).suffix
        if self.suffix in (".numbers", ".zip", ".arrow", ".pkl"):
            raise ConfigError(f"{self.label}: this format is not read. Export it as CSV or JSONL.")
        self._text = ""
        if self.suffix not in (*_WORKBOOKS, ".parquet"):
            remedy = (
                "Save it as UTF-8, or name its encoding with `dataset_encoding`, such as cp1252."
            )
            unpacked = ProjectFiles(files.root, lambda _: io.BytesIO(self._data))
            self._text = unpacked.read_text(path, MAX_DATASET_BYTES, encoding, remedy)
            self._data = b""
        is_tabbed_text = self.suffix == ".txt" and self._text.lstrip()[:1] not in "[{"
        self.is_table = is_tabbed_text or self.suffix in (".csv", ".tsv", ".tab", *_WORKBOOKS)

    def _unpacked(self) -> bytes:
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(self._data)).read(MAX_DATASET_BYTES + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise ConfigError(f"{self.label}: not whole gzip ({error}). Fetch it again.") from None
        if len(data) > MAX_DATASET_BYTES:
            raise self._too_large()
        return data

    def _too_large(self) -> ConfigError:
        return ConfigError(f"{self.label}: unpacks to over {MAX_DATASET_BYTES // MB} MB. Split it.")

    def rows(self, settings: DatasetSettings) -> Rows:
        """The rows as the file has them, before any mapping."""
        if settings.rows and self.suffix in (".csv", ".tsv", ".tab", ".txt", ".parquet"):
            raise ConfigError(f"{self.label}: `rows` is for JSON, YAML and workbooks. Remove it.")
        if self.is_table:
            return self._table_rows(settings)
        if self.suffix == ".parquet":
            return self._parquet_rows()
        if self.suffix in (".yaml", ".yml"):
            return self._yaml_rows(settings.rows)
        decoder = _WITH_NAN if settings.sources else _STRICT
        if settings.rows is None:
            return json_rows(self._text, self.label, decoder)
        documents = [row for _, row in json_rows(self._text, self.label, decoder, whole=True)]
        rows = (row for document in documents for row in self._rows_at(document, settings.rows))
        return ((f" row {number}", row) for number, row in enumerate(rows, 1))

    def lines(self, sheet: str | None, is_key: csv.IsKey | None) -> Iterable[csv.Line]:
        """The cells of a table, line by line."""
        if self.suffix in _WORKBOOKS:
            return csv.sheet_lines(self._data, self.label, sheet, is_key, MAX_DATASET_BYTES)
        return csv.text_lines(self._text, self.label, is_key)

    def _table_rows(self, settings: DatasetSettings) -> Rows:
        if not settings.has_header:
            return csv.numbered_rows(self.lines(settings.rows, None), self.label)
        names = [column for column in settings.columns if isinstance(column, str)]
        wanted = f"a `{names[0]}` column" if settings.input else "an `input` or `input.NAME` column"
        numbers = [column for column in settings.columns if isinstance(column, int)]
        lines = self.lines(settings.rows, settings.is_key_column)
        return csv.named_rows(lines, self.label, settings.is_key_column, wanted, numbers)

    def _parquet_rows(self) -> Rows:
        features.require_extra("parquet")
        import pyarrow.parquet

        try:
            table = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(self._data))
            groups = map(table.metadata.row_group, range(table.num_row_groups))
            if sum(group.total_byte_size for group in groups) > MAX_DATASET_BYTES:
                raise self._too_large()
            rows = (row for batch in table.iter_batches(1000) for row in batch.to_pylist())
            yield from ((f" row {n}", _without_nulls(row)) for n, row in enumerate(rows, 1))
        except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
            raise ConfigError(
                f"{self.label}: not readable as Parquet ({error}). Export it again."
            ) from None

    def _yaml_rows(self, path: str | None) -> Rows:
        document = YamlDocument.parse(self.label, self._text)
        if path is None and isinstance(document.data, dict):
            return [(1, document.data)]
        rows = self._rows_at(document.data or [], path)
        steps = tuple(path.split(".")) if path else ()
        lines = (document.lines.get((*steps, at), f" row {at + 1}") for at in range(len(rows)))
        return zip(lines, rows, strict=True)

    def _rows_at(self, document: Any, path: str | None) -> list[Any]:
        """The rows in a list, in several lists, or in an object that holds each under its id."""
        found = lookup(document, path)
        if isinstance(found, dict) and all(isinstance(row, dict) for row in found.values()):
            return [{"id": name, **row} for name, row in found.items()]
        if not isinstance(found, list):
            remedy = suggest(path or "", paths_in(document), "paths")
            raise ConfigError(
                f"{self.label}: there is no list of rows at `{path or '.'}`. {remedy}"
            )
        if "*" in (path or "")[:-1] and all(isinstance(part, list) for part in found):
            return [row for part in found for row in part]
        return found


def _without_nulls(value: Any) -> Any:
    """Parquet writes null where a row has no such key."""
    if isinstance(value, dict):
        return {key: _without_nulls(child) for key, child in value.items() if child is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


class _RepeatedKeyError(ValueError):
    pass


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # Interned, so that all rows share one copy of each key.
    mapping = {sys.intern(key): value for key, value in pairs}
    if len(mapping) < len(pairs):
        raise _RepeatedKeyError(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return mapping


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a JSON number. Use null or a finite number")
    return number


_STRICT = json.JSONDecoder(object_pairs_hook=_object, parse_float=_finite, parse_constant=_finite)
_WITH_NAN = json.JSONDecoder(object_pairs_hook=_object)


def json_rows(
    text: str, name: str, decoder: json.JSONDecoder = _STRICT, whole: bool = False
) -> Iterator[tuple[int, Any]]:
    """Each value in JSON Lines or an array, with its line. `whole` keeps an array as one."""
    opening = _ARRAY_START.match(text)
    # A file whose lines are each an array is JSON Lines, and not one array of rows.
    in_array = bool(opening) and not whole and not _ARRAY_LINES.match(text)
    position = _after_separator(text, opening.end() if opening and in_array else 0)
    line, counted = 1, 0
    while position < len(text) and not (in_array and text[position] == "]"):
        line += text.count("\n", counted, position)
        counted = position
        row, end = _read_row(decoder, text, position, f"{name}:{line}")
        yield line, row
        position = _after_separator(text, end)
    if in_array and text[position:].strip() != "]":
        raise ConfigError(
            f"{name}:{text.count(chr(10), 0, position) + 1}: the list of cases does not end "
            "with a single `]`. Write one array, or one object a line."
        )


def _after_separator(text: str, position: int) -> int:
    separator = _SEPARATOR.match(text, position)
    return separator.end() if separator else position


def _read_row(decoder: json.JSONDecoder, text: str, start: int, place: str) -> tuple[Any, int]:
    try:
        return decoder.raw_decode(text, start)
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
    raise ConfigError(f"{place}: {problem}.")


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


class _CaseList:
    """Checks rows and collects them as cases."""

    def __init__(self) -> None:
        self.cases: list[Case] = []
        self._places: dict[str, str] = {}
        self._repeats: Counter[str] = Counter()

    def extend(
        self, rows: Rows, name: str, mapper: Mapper | None = None, from_table: bool = False
    ) -> None:
        for line, row in rows:
            try:
                case = self._case(mapper(row) if mapper else row, from_table)
            except RecursionError:
                problem = f"nested more than {MAX_NESTING} deep. Flatten it."
                raise ConfigError(f"{name}:{line}: {problem}") from None
            except ValueError as error:
                # After rows that were read, wrong keys are a slip and not another layout.
                needs_mapping = isinstance(error, _WrongKeysError) and not self.cases
                raise (ShapeError if needs_mapping else ConfigError)(
                    f"{name}:{line}: {error}"
                ) from None
            if where := self._places.get(case.id):
                raise ConfigError(
                    f"{name}:{line}: the id `{case.id}` is already used at {where}. Give each "
                    "case its own id, or in a mapping set `id: null`."
                )
            if len(self.cases) == MAX_CASES:
                raise ConfigError(f"{name}:{line}: more than {MAX_CASES:,} cases. Split the suite.")
            self._places[case.id] = f"{name}:{line}"
            self.cases.append(case)

    def finished(self, name: str) -> tuple[Case, ...]:
        if not self.cases:
            raise ConfigError(f'{name}: there are no cases. Add one, such as {{"input": "Hello"}}.')
        return tuple(self.cases)

    def _case(self, row: Any, from_table: bool) -> Case:
        _check_row(row)
        if (case_id := _label(row, "id")) is None:
            # The id is made from the input, so that reordering the file changes no id.
            stem = GENERATED_ID + digest(row["input"])[:10]
            self._repeats[stem] += 1
            case_id = stem if self._repeats[stem] == 1 else f"{stem}-{self._repeats[stem]}"
        expected, metadata = row.get("expected", ABSENT), row.get("metadata") or _NO_METADATA
        return Case(case_id, row["input"], expected, metadata, _label(row, "group_id"), from_table)


def _check_row(row: Any) -> None:
    if not isinstance(row, dict):
        raise _WrongKeysError('a case must be an object, such as {"input": "Hello"}.')
    if not row.keys() <= _ROW_KEYS:
        key = str(next(key for key in row if key not in _ROW_KEYS))[:100]
        if nested := re.fullmatch(r"(input|expected|metadata)_(.+)", key):
            raise _WrongKeysError(f"unknown key `{key}`. Did you mean `{nested[1]}.{nested[2]}`?")
        raise _WrongKeysError(
            f"unknown key `{key}`. {suggest(key, ROW_KEYS)} Anything else belongs under "
            f"`metadata` (in a table, a column `metadata.{key}`)."
        )
    if "input" not in row:
        raise _WrongKeysError("this row has no input. Fill it in, or remove the row.")
    if not isinstance(row.get("metadata") or {}, dict):
        raise ValueError('`metadata` must be an object, such as {"language": "ja"}.')
    try:
        encoded = msgspec.json.encode(row)
    except (UnicodeEncodeError, TypeError, RecursionError) as error:
        raise ValueError(f"this case cannot be stored as JSON ({error}). Fix the value.") from None
    if len(encoded) > MAX_ROW_CHARACTERS and len(encoded.decode()) > MAX_ROW_CHARACTERS:
        raise ValueError(
            f"this case is longer than {MAX_ROW_CHARACTERS:,} characters. Keep large content "
            "in files."
        )
    if nested_too_deeply(row, encoded):
        raise ValueError(f"nested more than {MAX_NESTING} deep. Flatten it.")


def _label(row: dict[str, Any], key: str) -> str | None:
    """A case's id or group, as text."""
    value = row.get(key)
    if value is None:
        return None
    if not (isinstance(value, str) or is_number(value)) or len(str(value)) > MAX_ID_LENGTH:
        raise ValueError(
            f"`{key}` must be a number, or text of at most {MAX_ID_LENGTH} characters."
        )
    return str(value).strip() or None
