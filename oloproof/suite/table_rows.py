"""Rows from CSV or TSV, as spreadsheets save them."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from itertools import islice

from oloproof.model.errors import ConfigError
from oloproof.suite.json_rows import MAX_ROW_CHARACTERS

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
    lines = islice(io.StringIO(text, newline=None), skipped, None)
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=spaced)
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
