"""JSON values and stored records: digests, dotted paths and nesting."""

import codecs
import re
from collections.abc import Iterator
from hashlib import sha256
from typing import Any, Final

import msgspec


class Record(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """Base of all stored records. They form no cycles, so the collector can skip them."""


ABSENT: Final = msgspec.UNSET
"""Stands for a value that is not there. `None` cannot: null is a value."""

MAX_NESTING = 100
_LISTED_ELEMENTS = 4

# An escaped backslash, a whole surrogate pair, or half of one.
_ESCAPE = re.compile(
    rb"\\(?:\\|ud[89ab]\w\w\\ud[c-f]\w\w|(?P<half>ud[89a-f][0-9a-f]{2}))", re.IGNORECASE
)
_canonical = msgspec.json.Encoder(order="sorted").encode


def digest(*values: Any) -> str:
    """128 bits of SHA-256 over the values, whatever the order of their keys."""
    return sha256(_canonical(values)).hexdigest()[:32]


def lookup(value: Any, path: str | None) -> Any:
    """The value at a dotted path such as `choices.0.text`, or ABSENT.

    The path may pass through text that holds JSON. A `*` stands for every element of a list.
    """
    if not path:
        return value
    if isinstance(value, dict) and path in value:
        return value[path]
    steps = path.split(".")
    for position, step in enumerate(steps):
        if isinstance(value, str):
            value = parse_json(value.encode(errors="replace"))
        if isinstance(value, dict):
            value = value.get(step, ABSENT)
        elif isinstance(value, list) and step == "*":
            return _lookup_each(value, steps[position + 1 :])
        elif isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            return ABSENT
    return value


def _lookup_each(elements: list[Any], steps: list[str]) -> Any:
    """One flat list from the elements that have the path, or ABSENT if none of them has it."""
    path = ".".join(steps)
    found = [value for element in elements if (value := lookup(element, path)) is not ABSENT]
    if elements and not found:
        return ABSENT
    if "*" in steps:
        return [v for part in found for v in (part if isinstance(part, list) else [part])]
    return found


def paths_in(value: Any, prefix: str = "") -> list[str]:
    """The dotted paths in `value`, for messages that list what exists. Long lists are cut."""
    if isinstance(value, list):
        value = dict(enumerate(value[:_LISTED_ELEMENTS]))
    if not isinstance(value, dict):
        return []
    return [
        path
        for key, child in value.items()
        for path in (f"{prefix}{key}", *paths_in(child, f"{prefix}{key}."))
    ]


def as_json(value: Any) -> str:
    """JSON on one line, with a space after each comma and colon."""
    return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()


def as_text(value: Any) -> str:
    """Text as it is, anything else as JSON."""
    return value if isinstance(value, str) else as_json(value)


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def nested_too_deeply(value: Any, encoded: bytes | None = None) -> bool:
    """Whether it has over MAX_NESTING levels. Its JSON, if at hand, mostly saves the walk."""
    if encoded and encoded.count(b"[") + encoded.count(b"{") <= MAX_NESTING:
        return False
    level = [value]
    for _ in range(MAX_NESTING + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return False
        level = [
            child
            for item in containers
            for child in (item.values() if isinstance(item, dict) else item)
        ]
    return True


def values_in(value: Any) -> Iterator[Any]:
    """`value` and everything inside it."""
    yield value
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from values_in(child)


def texts_in(value: Any) -> list[str]:
    """The text of each value inside `value`, unescaped. Keys and nulls are not text."""
    return [as_text(v) for v in values_in(value) if not isinstance(v, dict | list | None)]


def parse_json(data: bytes) -> Any:
    """The value, or ABSENT if it is not JSON or is nested too deeply. NaN is not JSON.

    Half a surrogate pair, which is left when JavaScript cuts an emoji in two, becomes U+FFFD.
    """
    if b"\\ud" in data or b"\\uD" in data:
        data = _ESCAPE.sub(lambda escape: rb"\ufffd" if escape["half"] else escape[0], data)
    try:
        value = msgspec.json.decode(data.removeprefix(codecs.BOM_UTF8))
    except (ValueError, RecursionError):
        return ABSENT
    return ABSENT if nested_too_deeply(value, data) else value
