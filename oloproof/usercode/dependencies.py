"""Find what a Python evaluator depends on beyond its version, as digests for `Metric.files`.

These are the project's files that it opens while it runs, the folders that it lists and, for a
function object, the helpers and constants that it uses.
"""

import glob
import inspect
import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from hashlib import file_digest
from io import BytesIO
from pathlib import Path
from types import CodeType
from typing import Any, cast

from msgspec.structs import replace

from oloproof.files import ProjectFiles
from oloproof.model.case import Sample
from oloproof.model.run import Metric, SuiteDefinition
from oloproof.model.values import as_json, digest
from oloproof.usercode.fingerprint import covered_lines, function_digest, plain_values
from oloproof.usercode.host import Opened

_ABSENT = ""
_CODE = "code "
"""Starts the name of a helper or a constant, which no file's name can be mistaken for."""
_INSTALLED = re.compile(r"(^|[/\\])(\.[^./\\]|(site|dist)-packages|node_modules)")
_CHANGED = (
    r"\b{0}(\.(append|add|update|setdefault|extend|insert|pop|clear)\b|(\[.*\])? *[-+|]="
    r"|\[.*\] *=[^=])|\b(global|nonlocal) .*\b{0}\b"
)


class OpenedFiles:
    """Gathers the files that one evaluator opens during one run."""

    def __init__(self, target: Any, files: ProjectFiles) -> None:
        self._files, self._started = files, time.time()
        self._root = files.root.resolve()
        folders = (self._root, *self._root.parents)
        self._project = next((f for f in folders if (f / ".git").exists()), self._root)
        self._covered = covered_lines(target, files) if isinstance(target, str) else {}
        self.names: set[str] = set()

    def add(self, opened: Iterable[Opened], sample: Sample | None = None) -> None:
        """Keep the project's files, except those of the answer and those of unrelated code.

        A module may hold the system too, and read its prompt when it is imported.
        """
        for path, module, line in opened:
            name, opener = self._name(path), self._name(module)
            if not name or name in self.names or name in self._covered:
                continue
            if module and not (opener in self.names or line in self._covered.get(opener, ())):
                continue
            if not (sample and Path(name).name in as_json([sample.output, sample.media])):
                self.names.add(name)

    def digests(self) -> dict[str, str]:
        """By name, leaving out what was written during the run, such as a cache."""
        return {n: _digest(self._files, n) for n in sorted(self.names) if not self._is_new(n)}

    def _name(self, path: str) -> str:
        """The path from the suite's folder, or nothing if it is not one of the project's own."""
        real = Path(path).resolve()
        if not (path and real.is_relative_to(self._project)) or real.name == "__init__.py":
            return ""
        if _INSTALLED.search(str(real.relative_to(self._project))) or _is_library(path):
            return ""
        name = Path(os.path.relpath(real, self._root)).as_posix()
        return f"{name}/" if real.is_dir() else name

    def _is_new(self, name: str) -> bool:
        path = self._files.path(name)
        return path.exists() and self._started < path.stat().st_mtime <= time.time()


def watching(
    outline: SuiteDefinition, files: ProjectFiles, earlier: SuiteDefinition | None
) -> SuiteDefinition:
    """`outline` with the present digests of the files that its evaluators opened in `earlier`."""

    def watch(metric: Metric) -> Metric:
        same = [old for old in earlier.metrics if old.version == metric.version] if earlier else []
        names = [name for old in same for name in old.files if not name.startswith(_CODE)]
        return replace(metric, files=metric.files | {name: _digest(files, name) for name in names})

    return replace(outline, metrics=tuple(map(watch, outline.metrics)))


def with_opened(metrics: Iterable[Metric], opened: dict[str, OpenedFiles]) -> tuple[Metric, ...]:
    """The metrics with the files that their evaluators have opened in this run."""
    return tuple(
        replace(m, files=m.files | opened[m.id].digests()) if m.id in opened else m for m in metrics
    )


def _digest(files: ProjectFiles, name: str) -> str:
    if name.endswith("/"):
        listed = [path.name for path in files.matching(f"{glob.escape(name)}*")]
        return digest(listed) if listed else _ABSENT
    with suppress(OSError), files.opener(files.path(name)) as file:
        return file_digest(cast(BytesIO, file), "sha256").hexdigest()[:32]
    return _ABSENT


def helper_digests(function: Callable[..., Any]) -> dict[str, str]:
    """The digests of the user's functions and constants that a function object can reach."""
    functions: dict[str, Any] = {}
    constants: dict[tuple[str, str], Any] = {}
    pending: list[Any] = [function]
    seen = set()
    while pending:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        for helper in _own_functions(value):
            functions[f"{helper.__module__}.{helper.__qualname__}"] = helper
            for name, used in _used_by(helper):
                constants[helper.__module__, name] = used
                pending += [used, *used.values()] if isinstance(used, dict) else [used]
                pending += used if isinstance(used, list | tuple) else []
    source = "\n".join(map(_source, functions.values()))
    found = {name: digest(_source(helper)) for name, helper in functions.items()}
    for (module, name), value in constants.items():
        # What the code itself changes, such as a cache or a counter, is not a setting.
        if (plain := plain_values([value], depth=4)) and not re.search(
            _CHANGED.format(name), source
        ):
            found[f"{module}.{name}"] = digest(plain)
    return {_CODE + name: value for name, value in found.items()}


def _own_functions(value: Any) -> list[Any]:
    """The user's functions behind a function, a partial, a method, a class or an instance."""
    if callable(value) and hasattr(value, "func"):
        value = value.func
    value = getattr(value, "__self__", value) if inspect.ismethod(value) else value
    candidates = [inspect.unwrap(value)] if callable(value) else []
    for kind in inspect.getmro(value if inspect.isclass(value) else type(value)):
        candidates += [getattr(member, "__func__", member) for member in vars(kind).values()]
    return [
        f for f in candidates if inspect.isfunction(f) and not _is_library(f.__code__.co_filename)
    ]


def _used_by(function: Any) -> Iterator[tuple[str, Any]]:
    """The globals and closed-over values that a function names, also through a user's module."""
    names = set(_names_in(function.__code__))
    scope = {name: function.__globals__[name] for name in names & function.__globals__.keys()}
    with suppress(ValueError):
        scope |= inspect.getclosurevars(function).nonlocals
    for name, value in scope.items():
        if not inspect.ismodule(value):
            yield name, value
        elif not _is_library(getattr(value, "__file__", None) or sys.prefix):
            yield from ((key, vars(value)[key]) for key in names & vars(value).keys())


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)


def _source(function: Any) -> str:
    try:
        return inspect.getsource(function)
    except OSError:
        return function_digest(function)


def _is_library(path: str) -> bool:
    homes = (os.path.dirname(os.__file__), str(Path(__file__).parents[1]), "<frozen")  # noqa: PTH120
    return path.startswith(homes) or "-packages" in path or path == sys.prefix
