"""Rows from JSON Lines or from one JSON array."""

import json
import math
import re
import sys
from collections.abc import Iterator
from typing import Any

from oloproof.model.errors import ConfigError
from oloproof.model.values import MAX_NESTING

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
