"""Read the YAML that users write, and check it against a model of its keys.

Plain scalars follow YAML 1.2, so `no`, `on`, `0042` and `12:30` stay text.
"""

import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

import yaml
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)
from pydantic.functional_validators import ModelWrapValidatorHandler
from pydantic_core import ErrorDetails

from oloproof.files import ProjectFiles
from oloproof.model.errors import ConfigError, suggest
from oloproof.model.values import MAX_NESTING, is_number
from oloproof.secrets import excerpt, sounds_secret


class SettingError(ValueError):
    """A wrong setting. `key` leads from the block being checked to the line at fault."""

    def __init__(self, message: str, *key: str | int) -> None:
        super().__init__(message)
        self.key = key


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=False,
        defer_build=True,
    )

    @model_validator(mode="wrap")
    @classmethod
    def _check_keys(cls, data: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        """Refuse an unknown key, and `true` where a number is wanted."""
        names = {field.alias or name: name for name, field in cls.model_fields.items()}
        given = data if isinstance(data, dict) else {}
        for key in given:
            if key not in names:
                raise SettingError(f"unknown key. {suggest(str(key), names)}", key)
        settings = validate(data)
        for key, value in given.items():
            if isinstance(value, bool) and is_number(getattr(settings, names[key])):
                raise SettingError(f"write a number, not `{str(value).lower()}`.", key)
        return settings

    def require_one_of(self, *keys: str) -> None:
        given = [key for key in keys if getattr(self, key) is not None]
        if len(given) != 1:
            names = [type(self).model_fields[key].alias or key for key in keys]
            raise SettingError(f"give exactly one of {' and '.join(f'`{n}`' for n in names)}.")


def _as_list(value: Any) -> Any:
    if value is None:
        return []
    return value if isinstance(value, list | tuple) else [value]


OneOrMany = BeforeValidator(_as_list)
Upper = BeforeValidator(lambda value: value.strip().upper() if isinstance(value, str) else value)
Lower = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)

Name = Annotated[str, Field(min_length=1, max_length=200)]
Seconds = Annotated[float, Field(gt=0, le=86_400)]


VARIABLE = re.compile(r"\$\{(\w+)\}")


def required_variable(name: str, why: str) -> str:
    if value := os.environ.get(name, "").strip():
        return value
    raise ConfigError(
        f"{name} is not set, or is empty. {why}. Export it, or in a workflow pass it under the "
        "step's `env:`."
    )


MAX_VALUES = 200_000
"""Counted with aliases expanded, to stop an alias bomb. A long file gets one a character."""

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
    _most_values: int = MAX_VALUES

    @classmethod
    def read(cls, files: ProjectFiles, name: str | Path) -> Self:
        return cls.parse(files.label(name), files.read_text(name))

    @classmethod
    def parse(cls, name: str, text: str) -> Self:
        document = cls(name, _most_values=max(MAX_VALUES, len(text)))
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
        if self._values > self._most_values or len(path) > MAX_NESTING:
            raise ConfigError(
                f"{self.place(path)}: with its aliases expanded, the file has more than "
                f"{self._most_values:,} values or {MAX_NESTING} levels. Use fewer aliases."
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


S = TypeVar("S", bound=Settings)


def validate(settings: type[S], document: YamlDocument, path: KeyPath = ()) -> S:
    while True:
        try:
            return settings.model_validate(_at(document, path))
        except ValidationError as invalid:
            problems = invalid.errors(include_url=False)
        if not [problem for problem in problems if _respell(document, path, problem)]:
            messages = [str(_describe(document, path, problem)) for problem in problems[:10]]
            raise ConfigError("\n".join(messages))


@contextmanager
def located(document: YamlDocument, path: KeyPath) -> Iterator[None]:
    """Give a SettingError raised inside its file and line."""
    try:
        yield
    except SettingError as error:
        raise document.error((*path, *error.key), str(error)) from None


def _at(document: YamlDocument, path: KeyPath) -> Any:
    return reduce(getitem, path, document.data)


def _respell(document: YamlDocument, path: KeyPath, problem: ErrorDetails) -> bool:
    """Where text is wanted and a number was typed, take the characters as typed."""
    path = (*path, *problem["loc"])
    value = problem["input"]
    if problem["type"] != "string_type" or not isinstance(value, int | float):
        return False
    parent = _at(document, path[:-1])
    if not isinstance(parent, dict | list):
        return False
    parent[path[-1]] = document.spelling(path) or str(value)  # type: ignore[index]
    return True


def _describe(document: YamlDocument, path: KeyPath, problem: ErrorDetails) -> ConfigError:
    path = (*path, *problem["loc"])
    cause, value = problem.get("ctx", {}).get("error"), problem["input"]
    if isinstance(cause, ValueError):
        return document.error((*path, *getattr(cause, "key", ())), str(cause))
    if problem["type"] == "missing":
        return document.error(path, "this key is required. Add it.")
    if problem["type"] in ("model_type", "dict_type"):
        found = "is empty" if value is None else "is not a block of keys"
        return document.error(path, f"this {found}. Write `key: value` lines here.")
    message = problem["msg"].replace("Input should", "this should")
    showable = is_number(value) or isinstance(value, str | bool | None)
    if showable and not sounds_secret(str(path[-1])):
        message += f", not `{excerpt(str(value), 60)}`" if value is not None else ", not empty"
    return document.error(path, f"{message}.{_likely_number(value, problem['type'])}")


def _likely_number(value: Any, problem: str) -> str:
    if problem != "float_parsing":
        return ""
    text = str(value).strip().replace(",", ".")
    try:
        return f" Did you mean {float(text.rstrip('% ')) / (100 if '%' in text else 1):g}?"
    except ValueError:
        return ""
