"""Fill a request's `{{input.x}}` placeholders and `${NAME}` variables, turn by turn.

Values go in as structure, so nothing needs escaping. `{{ 'text' }}` stands for the text itself.
"""

import itertools
import json
import re
from collections.abc import Callable, Sequence
from typing import Any

from oloproof.model.case import Case
from oloproof.model.errors import suggest
from oloproof.model.values import ABSENT, as_text, lookup, parse_json, paths_in, texts_in

Values = dict[str, Any]
"""What placeholders are filled with, by the first step of their paths."""

_LITERAL = r"\{\{\s*'(?P<literal>[^']*)'\s*\}\}"
_PLACEHOLDER = re.compile(_LITERAL + r"|\{\{\s*(?P<path>[^{}\s\"'](?:[^{}]*[^{}\s])?)\s*\}\}")
_VARIABLE = re.compile(_LITERAL + r"|\$\{(?P<name>\w+)\}")
_OTHER_SYNTAX = re.compile(
    r"\{%-?\s*\w+[^%]*%\}|\{\{\{[^{}]+\}\}\}|\$\{\w+:?[-?][^{}]*\}|\$\{env:\w+\}"
    r"|\{\{\s*(?:[#/]|\w[^{}|(\[]*[|(\[])[^{}]*\}\}"
)
"""What other tools' templates have and ours do not: tags, triple braces, defaults and filters."""
_STRING_OR_PLACEHOLDER = re.compile(r'"(?:[^"\\]|\\.)*"|' + _PLACEHOLDER.pattern)
_JSON_START = re.compile(r'\s*(\[\s*)*(\{\s*(["\'“}]|\w+\s*:)|\[\s*["{])')
_ANSWER_PATHS = ("choices.0.message.content", "message.content", "content", "text")
"""Where the text of an answer is, in the replies of the common chat formats."""


def values_of(case: Case, **more: Any) -> Values:
    """What a template may name. `expected` is left out: a system must not see its reference."""
    return {"id": case.id, "input": case.input, "metadata": case.metadata, **more}


def map_text(template: Any, change: Callable[[str, str], Any], key: str = "") -> Any:
    """A copy with each string replaced by `change(string, the key that holds it)`."""
    if isinstance(template, dict):
        return {name: map_text(child, change, name) for name, child in template.items()}
    if isinstance(template, list):
        return [map_text(child, change, key) for child in template]
    return change(template, key) if isinstance(template, str) else template


def paths_named(template: Any) -> list[str]:
    matches = (match for text in texts_in(template) for match in _PLACEHOLDER.finditer(text))
    return list(dict.fromkeys(match["path"] for match in matches if match["path"]))


def has_placeholders(template: Any) -> bool:
    return any(map(_PLACEHOLDER.search, texts_in(template)))


def expand(text: str, value_of: Callable[[str, int], str]) -> str:
    """Replace each `${NAME}` by `value_of(NAME, its position)`."""
    return _VARIABLE.sub(lambda m: value_of(m["name"], m.start()) if m["name"] else m[0], text)


def fill_text(template: str, values: Values, escape: Callable[[str], str] = str) -> str:
    def text_for(match: re.Match[str]) -> str:
        return escape(as_text(lookup(values, match["path"])) if match["path"] else match["literal"])

    return _PLACEHOLDER.sub(text_for, template)


def fill(template: Any, values: Values) -> Any:
    """A string that is only a placeholder takes the value's own type.

    In a list, `{{messages}}` stands for each of the messages, so that others may come first.
    """
    if isinstance(template, dict):
        return {key: fill(child, values) for key, child in template.items()}
    if isinstance(template, list):
        filled: list[Any] = []
        for child in template:
            filled += (
                values["messages"] if _sole_path(child) == "messages" else [fill(child, values)]
            )
        return filled
    if path := _sole_path(template):
        return lookup(values, path)
    return fill_text(template, values) if isinstance(template, str) else template


def _sole_path(template: Any) -> str | None:
    whole = _PLACEHOLDER.fullmatch(template) if isinstance(template, str) else None
    return whole["path"] if whole else None


def from_json_text(body: str) -> Any:
    """The object or list that a body spells as JSON, ABSENT if that is broken, or else the text."""
    if not _JSON_START.match(body):
        return body
    # A placeholder outside quotes is quoted, which gives it its value's own type.
    quoted = _STRING_OR_PLACEHOLDER.sub(
        lambda m: m[0] if m[0][0] == '"' else json.dumps(m[0]), body
    )
    return parse_json(quoted.encode())


def unfillable(template: Any, cases: Sequence[Case], turns: str | None = None) -> str | None:
    """What is wrong, if the template has syntax that is not ours or names what a case lacks.

    `turns` is the path of each case's turns, if it has them.
    """
    texts = [re.sub(_LITERAL, "", text) for text in texts_in(template)]
    for found in filter(None, map(_OTHER_SYNTAX.search, texts)):
        return (
            f"`{found[0][:80]}` cannot be filled: a template has no filters, tags or defaults. "
            "Write a path such as {{input.question}}, or a variable such as ${NAME}. To send the "
            "text as it is, write {{ 'TEXT' }}."
        )
    paths = paths_named(template)
    for case in cases if paths else ():
        common = values_of(case, session="", replicate=0)
        said = [Conversation().say(turn) for turn in turns_of(common, turns)] if turns else [{}]
        for values, path in itertools.product((common | each for each in said), paths):
            if lookup(values, path) is ABSENT:
                known = paths_in(values)
                return f"case `{case.id}` has no `{path}`. {suggest(path, known, 'values')}"
    return None


class Conversation:
    """The turns of one case so far."""

    def __init__(self) -> None:
        self._messages: list[dict[str, Any]] = []
        self._outputs: list[Any] = []
        self._replies: list[Any] = []

    def say(self, turn: Any) -> Values:
        """Add a user's turn, and return the values of `{{turn}}` and `{{messages}}`."""
        self._messages.append({"role": "user", "content": turn})
        return {"turn": turn, "messages": list(self._messages)}

    def hear(self, output: Any, reply: Any) -> None:
        self._outputs.append(output)
        self._replies.append(reply)
        self._messages.append({"role": "assistant", "content": _content_of(output)})

    def ending_in(self, state: Any) -> tuple[Any, Any]:
        """The conversation's output, and the same with each whole reply in place of its output."""
        output, replies = (
            {"last": turns[-1], "turns": turns, "state": state}
            for turns in (self._outputs, self._replies)
        )
        return output, replies


def _content_of(output: Any) -> Any:
    """An output as the content of a message: its text or its typed parts, or else its JSON."""
    found = (lookup(output, path) for path in _ANSWER_PATHS if isinstance(output, dict))
    content = next((value for value in found if value is not ABSENT), output)
    if isinstance(content, list) and content and ABSENT not in (lookup(p, "type") for p in content):
        return content
    return "" if content is None else as_text(content)


def turns_of(values: Values, path: str | None) -> list[Any]:
    """What the user says in each turn. Without `turns`, the whole input is the only one."""
    turns = lookup(values, path) if path else [values["input"]]
    return [turn["content"] if role_of(turn) else turn for turn in turns]


def role_of(turn: Any) -> Any:
    """The role of a turn that is written as a chat message, or None."""
    return turn.get("role") if isinstance(turn, dict) and "content" in turn else None
