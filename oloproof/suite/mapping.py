"""The `dataset` block, and how it turns the columns or keys of a file into those of a case."""

import ast
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, time
from decimal import Decimal
from difflib import get_close_matches
from functools import cached_property, lru_cache
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, field_validator

from oloproof.model.case import ROW_KEYS
from oloproof.model.values import ABSENT, lookup, parse_json, values_in
from oloproof.settings import SettingError, Settings

Source = Any
"""A column, a dotted path or a column's number; or a mapping or a list of sources."""

_INPUT_COLUMN = re.compile(r"input(\.[^\n]+|:json)?", re.IGNORECASE)
_MAX_PYTHON_LITERAL = 1_000_000


class DatasetSettings(Settings):
    path: str = Field(min_length=1, description="The file, or a glob of files.")
    rows: str | None = Field(None, description="The path to the rows, or a workbook's sheet.")
    id: Source = Field(None, description="The column that names each case.")
    input: Source = Field(None, description="A column, or a mapping of names to columns.")
    expected: Source = Field(None, description="A column, or a mapping of names to columns.")
    metadata: Source = Field(None, description="A mapping of names to columns.")
    group_id: Source = Field(None, description="The column that names each case's group.")

    @field_validator(*ROW_KEYS)
    @classmethod
    def _names_columns(cls, source: Source) -> Source:
        for part in values_in(source) if source is not None else ():
            if type(part) is int and part < 1:
                raise SettingError("columns are numbered from 1.")
            if not part or type(part) not in (str, int, dict, list):
                raise SettingError(
                    "write a column's name or number, or a mapping of names to those."
                )
        return source

    @cached_property
    def sources(self) -> dict[str, Source]:
        """Where each mapped key of a case comes from. None leaves the key out."""
        return {key: getattr(self, key) for key in ROW_KEYS if key in self.model_fields_set}

    @cached_property
    def columns(self) -> list[str | int]:
        """Every column or path that the mapping names."""
        return list(dict.fromkeys(_leaves(self.sources)))

    @property
    def has_header(self) -> bool:
        """A table whose input and other columns all go by number has no header row."""
        return self.input is None or any(isinstance(column, str) for column in self.columns)

    def is_key_column(self, heading: str) -> bool:
        """Whether a row with this cell is the header."""
        if self.input is None:
            return _INPUT_COLUMN.fullmatch(heading) is not None
        return bool(heading) and self.uses(heading)

    def uses(self, heading: str | int) -> bool:
        """Whether the mapping names this column, or a path inside it."""
        name = str(heading).lower()
        paths = (str(column).lower().removesuffix(":json") for column in self.columns)
        return any(path == name or path.startswith(f"{name}.") for path in paths)


DatasetSetting = Annotated[
    DatasetSettings,
    BeforeValidator(
        lambda given: {"path": given} if isinstance(given, str) else given,
        json_schema_input_type=DatasetSettings | str,
    ),
]


def _leaves(source: Source) -> Iterator[str | int]:
    return (part for part in values_in(source) if isinstance(part, str | int))


def _is_blank(value: Any) -> bool:
    """Whether the value was made from empty cells alone."""
    if value and isinstance(value, dict | list):
        return all(map(_is_blank, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and not value


class Mapper:
    """Reshapes the rows of one file into rows with the keys of a case. Errors are ValueErrors."""

    def __init__(self, settings: DatasetSettings, from_table: bool, typed: bool = False) -> None:
        """`typed` rows may hold values that JSON lacks, such as dates."""
        self._typed = typed
        self._sources, self._from_table = dict(settings.sources), from_table
        self._headings: dict[str, str] = {}
        self.unseen = set(settings.columns)
        """The mapped columns that no row has had so far."""
        if (metadata := self._sources.get("metadata")) and not isinstance(metadata, dict):
            # Metadata has names, so columns that are given none keep their own.
            self._sources["metadata"] = {str(column): column for column in _leaves(metadata)}

    def __call__(self, row: Any) -> Any:
        if self._from_table:
            self._headings = self._headings or {k.lower(): k for k in row if isinstance(k, str)}
            shaped = self._own_columns(row)
        elif not self._sources:
            return as_plain(row) if self._typed else row
        elif isinstance(row, dict):
            shaped = {k: as_plain(row[k]) for k in ROW_KEYS if k in row and k not in self._sources}
        else:
            shaped = {}
        for key, source in self._sources.items():
            if source is not None and (value := self._pick(row, source, (key,))) is not ABSENT:
                shaped[key] = value
        if self._from_table and _is_blank(shaped.get("input")):
            del shaped["input"]
        return shaped

    def _pick(self, row: Any, source: Source, destination: tuple[str, ...]) -> Any:
        if isinstance(source, str | int):
            return self._column(row, source, destination)
        names = source if isinstance(source, dict) else dict(enumerate(source))
        picked = {k: self._pick(row, part, (*destination, str(k))) for k, part in names.items()}
        found = {name: value for name, value in picked.items() if value is not ABSENT}
        if not found:
            return ABSENT
        return found if isinstance(source, dict) else list(found.values())

    def _column(self, row: Any, source: str | int, destination: tuple[str, ...]) -> Any:
        path = str(source).removesuffix(":json")
        if self._from_table:
            heading, rest = self._heading_of(path) if isinstance(source, str) else (source, "")
            value = row.get(heading, ABSENT)
        else:
            by_number = isinstance(source, int) and isinstance(row, list)
            value, rest = lookup(row, str(int(source) - 1) if by_number else path), ""
        if value is ABSENT:
            return ABSENT
        is_json = path != str(source) or bool(rest)
        if self._from_table or (is_json and isinstance(value, str)):
            value = lookup(_cell_value(value, destination, is_json, path, python=True), rest)
        else:
            value = as_plain(value)
        if value is not ABSENT or not rest:
            self.unseen.discard(source)
        return value

    def _heading_of(self, path: str) -> tuple[str, str]:
        """The heading that a path starts with, in any letter case, and the rest of the path."""
        if heading := self._headings.get(path.lower()):
            return heading, ""
        first, _, rest = path.partition(".")
        return self._headings.get(first.lower(), path), rest

    def _own_columns(self, cells: dict[Any, str]) -> dict[str, Any]:
        """Read the columns that are headed by a key of a case, such as `input.message`."""
        row: dict[str, Any] = {}
        for column, cell in cells.items():
            path, is_json = parse_heading(str(column))
            if self._sources:
                is_own = path[0] in ROW_KEYS and path[0] not in self._sources
            else:
                is_own = not is_remark(path[0])
            if is_own and (value := _cell_value(cell, path, is_json, column)) is not ABSENT:
                _place(row, path, value)
        return row


@lru_cache(maxsize=4096)
def parse_heading(column: str) -> tuple[tuple[str, ...], bool]:
    """The path in a case that a heading names, and whether its cells are JSON."""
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
def is_remark(root: str) -> bool:
    """Whether to ignore a column. One that is nearly a key is kept, so that it is refused."""
    near = get_close_matches(root, ROW_KEYS, cutoff=0.7)
    return not near and not re.search(r"input|expect|group|meta|(^|_)id$", root)


def _cell_value(
    cell: str, path: tuple[str, ...], is_json: bool, column: str, python: bool = False
) -> Any:
    """What a cell holds for this place in a case. `python` also reads lists saved by pandas."""
    text = cell.strip()
    if not text:
        return "" if path[0] == "input" and not is_json else ABSENT
    if path[0] in ("id", "group_id") and not is_json:
        return text
    if path[0] == "expected" and text in ("null", "NULL"):
        return None
    # A named input is what a person would type to the system, even if it looks like JSON.
    structured = text[0] in "[{" and (path[0] != "input" or len(path) == 1)
    if is_json or structured:
        value = parse_json((text.lower() if text in ("TRUE", "FALSE") else text).encode())
        if value is ABSENT and python:
            value = _python_literal(text)
        if value is not ABSENT:
            return value
        if is_json:
            raise ValueError(f"the cell under `{column}` is not valid JSON. Fix it.")
    return text if path[0] == "metadata" else cell


def _python_literal(text: str) -> Any:
    """The value of which `text` is exactly Python's spelling, such as ['a', 'b'], or ABSENT."""
    with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        if len(text) <= _MAX_PYTHON_LITERAL and repr(value := ast.literal_eval(text)) == text:
            return as_plain(value)
    return ABSENT


def _place(row: dict[str, Any], path: tuple[str, ...], value: Any) -> None:
    for key in path[:-1]:
        row = row.setdefault(key, {})
        if not isinstance(row, dict):
            break
    if not isinstance(row, dict) or path[-1] in row:
        raise ValueError(f"two columns both fill `{'.'.join(path)}`. Keep one of them.")
    row[path[-1]] = value


def as_plain(value: Any) -> Any:
    """The value in JSON's types. NaN, which pandas writes for an empty cell, is ABSENT."""
    if isinstance(value, str | int | None):
        return value
    if isinstance(value, dict):
        return {str(k): plain for k, v in value.items() if (plain := as_plain(v)) is not ABSENT}
    if isinstance(value, list | tuple):
        return [None if (plain := as_plain(item)) is ABSENT else plain for item in value]
    if isinstance(value, float | Decimal):
        if math.isinf(value):
            raise ValueError("Infinity is not a JSON number. Use null or a finite number.")
        return ABSENT if math.isnan(value) else float(value)
    if isinstance(value, date | time):
        return value.isoformat()
    raise ValueError(f"a value of type {type(value).__name__} is not JSON. Map another column.")
