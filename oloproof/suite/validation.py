"""Check part of a document against its settings, and word the errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from operator import getitem
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from oloproof.model.errors import ConfigError
from oloproof.model.settings import SettingError, Settings
from oloproof.model.values import is_number
from oloproof.model.yaml_document import KeyPath, YamlDocument
from oloproof.privacy.secrets import excerpt, sounds_secret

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
