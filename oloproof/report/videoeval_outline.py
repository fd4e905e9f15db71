"""Turn JSON of any shape into an outline that a person can read."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from oloproof.model.values import as_text, parse_json
from oloproof.privacy.secrets import scrub

_PLAIN_NAMES = {
    "video_structured_result": "Result",
    "video_eval": "Evaluation",
    "video_user_report": "Audience feedback",
    "distribution": "Breakdown",
    "field_desc": "About",
}
_WRAPPERS = ("value", "data", "content", "payload", "result", "detail")
_TITLES = ("name", "title", "label", "dimension", "key")
_IDENTIFIER = re.compile(r"[a-z][a-z\d]*(?:_[a-z\d]+|[A-Z][a-z\d]+)*")
_MAX_DEPTH = 10
_ONE_LINE = 100


class Point(NamedTuple):
    label: str = ""
    text: str = ""
    under: tuple["Point", ...] = ()
    is_item: bool = False
    """One of a list, of which the first few can stand for the rest."""


def outline(value: Any) -> list[Point]:
    return _Reader({}).points(value)


def one_line(value: Any) -> str:
    """Text and numbers exactly as they came, and anything else in words."""
    if isinstance(value, dict | list):
        return ", ".join(_words(outline(value)))
    return "" if value is None else " ".join(as_text(value).split())


class _Reader(NamedTuple):
    descriptions: dict[str, str]
    """What the service calls its fields, from the nearest `field_desc`."""
    depth: int = 0

    def points(self, value: Any) -> list[Point]:
        value = _unpacked(value)
        if not isinstance(value, dict | list):
            return [Point(text=line.strip()) for line in _text(value).splitlines() if line.strip()]
        if self.depth >= _MAX_DEPTH:
            return [Point(text="(nested too deeply to show)")]
        inner = _Reader(self.descriptions, self.depth + 1)
        return inner._of_object(value) if isinstance(value, dict) else inner._of_list(value)

    def _of_object(self, fields: dict[str, Any]) -> list[Point]:
        described = _unpacked(fields.get("field_desc"))
        rest = {name: value for name, value in fields.items() if name != "field_desc"}
        if _is_glossary(described, rest):
            return _Reader(self.descriptions | described, self.depth)._of_object(rest)
        found = {name: points for name, value in fields.items() if (points := self.points(value))}
        if len(found) == 1 and (name := next(iter(found))) in _WRAPPERS:
            return found[name]
        return [_labelled(self._label(name), points) for name, points in found.items()]

    def _of_list(self, items: list[Any]) -> list[Point]:
        found = [point for item in items if (point := self._item(_unpacked(item)))]
        if found and not any(point.label or point.under for point in found):
            joined = ", ".join(point.text for point in found)
            if len(joined) <= _ONE_LINE and joined.count(",") < len(found):
                return [Point(text=joined)]
        if len(found) == 1 and not found[0].label and found[0].under:
            return list(found[0].under)
        return [
            point._replace(label=point.label or (f"No. {n}" if point.under else ""), is_item=True)
            for n, point in enumerate(found, 1)
        ]

    def _item(self, item: Any) -> Point | None:
        title = ""
        if isinstance(item, dict):
            names = (name for name in _TITLES if isinstance(item.get(name), str) and item[name])
            if name := next(names, None):
                title = self._label(item[name])
                item = {other: value for other, value in item.items() if other != name}
        if points := self.points(item):
            return _labelled(title, points)
        return Point(text=title) if title else None

    def _label(self, name: str) -> str:
        if known := self.descriptions.get(name, "").strip() or _PLAIN_NAMES.get(name):
            return " ".join(known.split())
        if _IDENTIFIER.fullmatch(name):
            return re.sub("_|(?=[A-Z])", " ", name).capitalize()
        return " ".join(name.split()) or "Unnamed"


def _is_glossary(described: Any, fields: dict[str, Any]) -> bool:
    if not isinstance(described, dict) or not all(isinstance(v, str) for v in described.values()):
        return False
    written = as_text(fields)
    return any(f'"{name}"' in written for name in described)


def _labelled(label: str, points: list[Point]) -> Point:
    if len(points) == 1 and not points[0].label and not points[0].under:
        return Point(label, points[0].text)
    return Point(label, under=tuple(points))


def _words(points: list[Point] | tuple[Point, ...]) -> Iterator[str]:
    for point in points:
        yield " ".join(filter(None, (point.label, point.text)))
        yield from _words(point.under)


def _unpacked(value: Any) -> Any:
    """The service packs JSON into strings. Its escapes could have hidden the key until now."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        parsed = parse_json(value.encode())
        return scrub(parsed) if isinstance(parsed, dict | list) else value
    return value


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    text = "" if value is None else as_text(value)
    return _PLAIN_NAMES.get(text, text)
