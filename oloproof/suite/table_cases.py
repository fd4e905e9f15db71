"""Give a spreadsheet's flat, untyped cells the shape of a case."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from oloproof.model.errors import ConfigError
from oloproof.model.evidence import ROW_KEYS
from oloproof.model.values import ABSENT, parse_json
from oloproof.suite.table_rows import table_rows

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
