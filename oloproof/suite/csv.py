"""Read CSV and TSV as spreadsheets save them, and shape their cells into cases."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from difflib import get_close_matches
from functools import lru_cache
from itertools import islice
from typing import Any

from oloproof.model.case import ROW_KEYS
from oloproof.model.errors import ConfigError
from oloproof.model.values import ABSENT, parse_json
from oloproof.suite.dataset import MAX_ROW_CHARACTERS

_HEADER_SEARCH_LINES = 50
_DELIMITERS = ",;\t|"


def table_rows(
    text: str, name: str, is_key_column: Callable[[str], bool], key_column: str
) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row that is not empty, by column name, with the line it starts on.

    The header is the first line with a column that `is_key_column` accepts, which passes
    over a title and settles the delimiter. `key_column` describes it in the error.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    found = _find_header(text, is_key_column)
    if found is None:
        first = next((line for line in text[:2000].splitlines() if line.strip()), "")[:200]
        raise ConfigError(
            f"{name}:1: no header row with {key_column}. The file starts with `{first}`; "
            "add or rename the column."
        )
    skipped, delimiter, spaced = found
    lines = list(islice(io.StringIO(text, newline=None), skipped, None))
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=spaced)
    if delimiter == "\t" and '"' in text and _quotes_are_text(lines):
        reader = csv.reader(lines, delimiter=delimiter, quoting=csv.QUOTE_NONE)
    line = skipped + 1
    try:
        header = [cell.strip() for cell in next(reader)]
        _refuse_repeated_columns(header, f"{name}:{line}")
        line = skipped + reader.line_num + 1
        for cells in reader:
            stripped = [cell.strip() for cell in cells]
            if any(stripped) and stripped != header:
                yield line, _name_cells(header, cells, f"{name}:{line}")
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise ConfigError(
            f"{name}:{line}: not valid CSV ({error}). Close the quotes around the cell, and "
            "double any quote inside it."
        ) from None


def _find_header(text: str, is_key_column: Callable[[str], bool]) -> tuple[int, str, bool] | None:
    """Its line, its delimiter, and whether its writer puts a space after that."""
    lines = islice(io.StringIO(text[:1_000_000], newline=None), _HEADER_SEARCH_LINES)
    for number, line in enumerate(lines):
        splits = {
            d: next(csv.reader([line], delimiter=d, skipinitialspace=True), []) for d in _DELIMITERS
        }
        delimiter = max(splits, key=lambda candidate: len(splits[candidate]))
        if any(is_key_column(cell.strip()) for cell in splits[delimiter]):
            return number, delimiter, line.count(delimiter) == line.count(f"{delimiter} ") > 0
    return None


def _quotes_are_text(lines: list[str]) -> bool:
    """Whether a tab-separated file was written without quoting, as most programs write one.

    That shows when quoting would fail, or would join lines that are each a whole row.
    """
    tabs = lines[0].count("\t")
    reader, start = csv.reader(lines, delimiter="\t", strict=True), 0
    try:
        for _ in reader:
            joined = [line for line in lines[start : reader.line_num] if line.strip()]
            start = reader.line_num
            if len(joined) > 1 and all(n.count("\t") == tabs > 0 and n[0] != "\t" for n in joined):
                return True
    except csv.Error:
        return '"' not in lines[0] and all(n.count("\t") == tabs for n in lines if n.strip())
    return False


def _refuse_repeated_columns(header: list[str], place: str) -> None:
    first: dict[str, int] = {}
    for number, column in enumerate(header, 1):
        if column and first.setdefault(column.lower(), number) != number:
            raise ConfigError(
                f"{place}: `{column}` heads both column {first[column.lower()]} and column "
                f"{number}. Rename or remove one."
            )


def _name_cells(header: list[str], cells: list[str], place: str) -> dict[str, str]:
    for index, cell in enumerate(cells):
        unnamed = index >= len(header) or not header[index]
        row_number = index == 0 and re.fullmatch(r"\d+", cell)
        if unnamed and cell.strip() and not row_number:
            raise ConfigError(
                f"{place}: cell {index + 1} is under no column name. Put quotes around a cell "
                "that holds the delimiter, or name the column."
            )
    padded = cells + [""] * (len(header) - len(cells))
    return {column: cell for column, cell in zip(header, padded, strict=False) if column}


_INPUT_COLUMN = re.compile(r"input(\.[^\n]+|:json)?", re.IGNORECASE)


def table_case_rows(text: str, name: str) -> Iterator[tuple[int, Any]]:
    def is_input(column: str) -> bool:
        return _INPUT_COLUMN.fullmatch(column) is not None

    for line, cells in table_rows(text, name, is_input, "an `input` or `input.NAME` column"):
        row: dict[str, Any] = {}
        try:
            for column, cell in cells.items():
                path, is_json = _parse_column(column)
                if _is_note(path[0]):
                    continue
                if (value := _value(cell, path, is_json, column)) is not ABSENT:
                    _place(row, path, value)
            if not any(cell.strip() for column, cell in cells.items() if is_input(column)):
                raise ValueError("this row has no input. Fill it in, or remove the row")
        except ValueError as error:
            raise ConfigError(f"{name}:{line}: {error}.") from None
        yield line, row


@lru_cache(maxsize=4096)
def _parse_column(column: str) -> tuple[tuple[str, ...], bool]:
    is_json = column.lower().endswith(":json")
    root, *keys = (part.strip() for part in (column[:-5] if is_json else column).split("."))
    if not root.islower():
        # `Input.Message` was capitalised as a heading; `Input.userId` keeps its own spelling.
        keys = [
            key.lower() if key.isupper() or key in (key.title(), key.capitalize()) else key
            for key in keys
        ]
    return (root.lower().replace(" ", "_"), *keys), is_json


@lru_cache(maxsize=4096)
def _is_note(root: str) -> bool:
    """People keep remarks beside their cases. A near miss of a key is kept, to be refused."""
    near = get_close_matches(root, ROW_KEYS, cutoff=0.7)
    return not near and not re.search(r"input|expect|group|meta|(^|_)id$", root)


def _value(cell: str, path: tuple[str, ...], is_json: bool, column: str) -> Any:
    text = cell.strip()
    if not text:
        return "" if path[0] == "input" and not is_json else ABSENT
    if path[0] in ("id", "group_id"):
        return text
    if path[0] == "expected" and text in ("null", "NULL"):
        return None
    # A named input is what a person would type to the system, even if it looks like JSON.
    structured = text[0] in "[{" and (path[0] != "input" or len(path) == 1)
    if is_json or structured:
        value = parse_json((text.lower() if text in ("TRUE", "FALSE") else text).encode())
        if value is not ABSENT:
            return value
        if is_json:
            raise ValueError(f"the cell under `{column}` is not valid JSON. Fix it")
    return text if path[0] == "metadata" else cell


def _place(row: dict[str, Any], path: tuple[str, ...], value: Any) -> None:
    for key in path[:-1]:
        row = row.setdefault(key, {})
        if not isinstance(row, dict):
            break
    if not isinstance(row, dict) or path[-1] in row:
        raise ValueError(f"two columns both fill `{'.'.join(path)}`. Keep one of them")
    row[path[-1]] = value
