"""YAML as its writer meant it, with the line of every key.

Plain scalars follow YAML 1.2, so `no`, `on`, `0042` and `12:30` stay text.
"""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import yaml

from oloproof.model.errors import ConfigError
from oloproof.model.files import ProjectFiles
from oloproof.model.values import MAX_NESTING

MAX_VALUES = 200_000
"""Counted with aliases expanded, which is what makes an alias bomb harmless."""

KeyPath = tuple[str | int, ...]
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_NOT_FINITE = {".nan": math.nan, ".inf": math.inf, "-.inf": -math.inf}
_INTEGER = re.compile(r"[+-]?(0|[1-9][0-9]{0,30})")
_FLOAT = re.compile(r"[+-]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")


@dataclass
class YamlDocument:
    name: str
    data: Any = None
    lines: dict[KeyPath, int] = field(default_factory=dict)
    spellings: dict[KeyPath, str] = field(default_factory=dict)
    """How numbers and booleans were typed, for settings that are text: `1.10` is not `1.1`."""
    _values: int = 0

    @classmethod
    def read(cls, files: ProjectFiles, name: str | Path) -> Self:
        document = cls(files.label(name))
        text = files.read_text(name)
        try:
            document._check_nesting(text)
            root = yaml.compose(text, yaml.CBaseLoader)
        except yaml.MarkedYAMLError as error:
            mark = error.problem_mark
            line = mark.line + 1 if mark else 1
            raise ConfigError(
                f"{document.name}:{line}: not valid YAML: {error.problem}. Indent with spaces, "
                "not tabs or no-break spaces; remove any code fence; and quote a value that "
                "starts with { or holds `: `."
            ) from None
        except yaml.YAMLError as error:
            problem = str(error).splitlines()[0]
            raise ConfigError(f"{document.name}: not valid YAML: {problem}. Remove it.") from None
        document.data = document._convert(root, ()) if root else None
        return document

    def place(self, path: KeyPath) -> str:
        """File and line of the key, or of its nearest parent that is written."""
        written = (path[:length] for length in range(len(path), -1, -1))
        line = next((self.lines[parent] for parent in written if parent in self.lines), None)
        return f"{self.name}:{line}" if line else self.name

    def error(self, path: KeyPath, message: str) -> ConfigError:
        key = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
        return ConfigError(": ".join(filter(None, [self.place(path), key[1:200], message])))

    def _check_nesting(self, text: str) -> None:
        # Before composing, which recurses in C and would crash the process.
        depth = 0
        for event in yaml.parse(text, yaml.CBaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_NESTING and event.start_mark:
                self.lines[()] = event.start_mark.line + 1
                raise self.error((), f"nested more than {MAX_NESTING} deep. Flatten it.")

    def _convert(self, node: yaml.Node, path: KeyPath) -> Any:
        self._values += 1
        self.lines.setdefault(path, node.start_mark.line + 1)
        if self._values > MAX_VALUES or len(path) > MAX_NESTING:
            raise ConfigError(
                f"{self.place(path)}: with its aliases expanded, the file has more than "
                f"{MAX_VALUES:,} values or {MAX_NESTING} levels. Use fewer aliases."
            )
        if isinstance(node, yaml.SequenceNode):
            return [self._convert(child, (*path, i)) for i, child in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, path)
        assert isinstance(node, yaml.ScalarNode)
        value = node.value if node.style else _plain_scalar(node.value)
        if isinstance(value, int | float):
            self.spellings[path] = node.value
        return value

    def _mapping(self, node: yaml.MappingNode, path: KeyPath) -> dict[str, Any]:
        first_lines: dict[str, int] = {}
        for key, _ in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise ConfigError(
                    f"{self.name}:{line}: put a value that starts with {{{{ in quotes."
                )
            if key.value in first_lines:
                raise ConfigError(
                    f"{self.name}:{line}: `{key.value}` is given twice, here and at line "
                    f"{first_lines[key.value]}. Keep one, or merge them."
                )
            first_lines[key.value] = line
        mapping: dict[str, Any] = {}
        for source in (
            source for key, value in node.value if key.value == "<<" for source in _sources(value)
        ):
            inherited = self._convert(source, (*path, "<<"))
            if not isinstance(inherited, dict):
                raise self.error((*path, "<<"), "only a mapping can be merged.")
            mapping = inherited | mapping
        for key, value in node.value:
            if key.value != "<<":
                self.lines[*path, key.value] = first_lines[key.value]
                mapping[key.value] = self._convert(value, (*path, key.value))
        return mapping

    def spelling(self, path: KeyPath) -> str | None:
        """The text of a number or boolean, also when a merge key brought it."""
        merged = [(*path[:at], "<<", *path[at:]) for at in range(len(path))]
        return next((self.spellings[p] for p in (path, *merged) if p in self.spellings), None)


def _sources(merge: yaml.Node) -> list[yaml.Node]:
    return list(merge.value) if isinstance(merge, yaml.SequenceNode) else [merge]


def _plain_scalar(text: str) -> Any:
    word = text.lower()
    if word in _WORDS:
        return _WORDS[word]
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) else _NOT_FINITE.get(word, text)
