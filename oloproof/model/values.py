"""JSON values and stored records: digests, dotted paths and nesting."""

import codecs
from hashlib import sha256
from typing import Any, Final

import msgspec


class Record(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """Base of all stored records. They form no cycles, so the collector can skip them."""


ABSENT: Final = msgspec.UNSET
"""Stands for a value that is not there. `None` cannot: null is a value."""

MAX_NESTING = 100

_canonical = msgspec.json.Encoder(order="sorted").encode


def digest(*values: Any) -> str:
    """128 bits of SHA-256 over the values, whatever the order of their keys."""
    return sha256(_canonical(values)).hexdigest()[:32]


def lookup(value: Any, path: str | None) -> Any:
    """The value at a dotted path such as `choices.0.text`, or ABSENT."""
    if not path:
        return value
    if isinstance(value, dict) and path in value:
        return value[path]
    for step in path.split("."):
        if isinstance(value, dict):
            value = value.get(step, ABSENT)
        elif isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            return ABSENT
    return value


def paths_in(value: Any, prefix: str = "") -> list[str]:
    """The dotted paths through the objects in `value`, for messages that list what exists."""
    if not isinstance(value, dict):
        return []
    return [
        path
        for key, child in value.items()
        for path in (f"{prefix}{key}", *paths_in(child, f"{prefix}{key}."))
    ]


def as_json(value: Any) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()


def as_text(value: Any) -> str:
    """Text as it is, anything else as JSON."""
    return value if isinstance(value, str) else as_json(value)


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def nested_too_deeply(value: Any) -> bool:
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


def texts_in(value: Any) -> list[str]:
    """The text of each value inside `value`, unescaped. Keys and nulls are not text."""
    if isinstance(value, dict | list):
        children = value.values() if isinstance(value, dict) else value
        return [text for child in children for text in texts_in(child)]
    return [] if value is None else [as_text(value)]


def parse_json(data: bytes) -> Any:
    """The value, or ABSENT. NaN is not JSON."""
    try:
        value = msgspec.json.decode(data.removeprefix(codecs.BOM_UTF8))
    except (ValueError, RecursionError):
        return ABSENT
    brackets = data.count(b"[") + data.count(b"{")
    return ABSENT if brackets > MAX_NESTING and nested_too_deeply(value) else value
