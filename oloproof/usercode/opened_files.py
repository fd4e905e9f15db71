"""The files that user code opens as it runs, which its source alone does not show."""

import dataclasses
import glob
import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from functools import cache
from hashlib import file_digest
from io import BytesIO
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, cast
from urllib.parse import unquote

from msgspec.structs import replace

from oloproof.files import MB, ProjectFiles
from oloproof.model.case import MediaItem, Sample
from oloproof.model.run import Metric, Run, SuiteDefinition
from oloproof.model.values import digest, texts_in
from oloproof.usercode.dependencies import (
    CODE,
    covered_lines,
    imports_not_found,
    is_library,
    source_digest,
)

_ABSENT, _UNKNOWN = "", "unknown"
_MOST_HASHED = 16 * MB
_IMPORTED = re.compile(r"(?P<folder>.*/)(?P<target>[\w.]+:\w*)")
"""Names what is imported from another folder on Python's path, as in `lib/shop.limits:slack`."""
_NOT_SOURCE = re.compile(r"(^|/)(\.(git|venv|tox|cache|oloproof|env(\.\w+)?)|__init__\.py)(/|$)")


class Opened(NamedTuple):
    """A file that user code read, or a folder that it listed."""

    path: str
    module: str = ""
    line: int = 0
    """The statement that was running, if it happened while a module was being imported."""


class OpenedFiles:
    """Gathers the files that one evaluator opens during one run."""

    def __init__(self, target: Any, files: ProjectFiles) -> None:
        self._files, self._started = files, time.time()
        self._root = files.root.resolve()
        self._project = _project_of(self._root)
        self._covered = covered_lines(target, files) if isinstance(target, str) else {}
        self._elsewhere = imports_not_found(target, files) if isinstance(target, str) else set()
        self._name, self._imported = cache(self._name_of), cache(self._imported_from)
        self.names: set[str] = set()

    def add(self, opened: Iterable[Opened], sample: Sample | None = None) -> None:
        """Keep the project's files, except those of the answer and those of unrelated code.

        A module may hold the system too, and read its prompt when it is imported.
        """
        for path, module, line in opened:
            self.names.update(self._imported(path))
            name, opener = self._name(path), self._name(module)
            if not name or name in self.names or name in self._covered:
                continue
            if module and not (opener in self.names or line in self._covered.get(opener, ())):
                continue
            if not (sample and _is_part_of_answer(name, sample)):
                self.names.add(name)

    def digests(self) -> dict[str, str]:
        """By name, leaving out what was written during the run, such as a cache."""
        return {n: _digest(self._files, n) for n in sorted(self.names) if not self._is_new(n)}

    def _imported_from(self, path: str) -> list[str]:
        """Name what the evaluator uses of a module that Python found in another project folder."""
        stem = Path(path).as_posix().removesuffix("/__init__.py").removesuffix(".py")
        names = []
        for module, name in self._elsewhere if path.endswith(".py") else ():
            home = stem.removesuffix(f"/{module.replace('.', '/')}")
            if home != stem and not is_library(path) and (folder := self._name(home)):
                names.append(f"{folder}{module}:{name or ''}")
        return names

    def _name_of(self, path: str) -> str:
        """The path from the suite's folder, or nothing if it is not one of the project's own."""
        real = Path(path).parent.resolve() / Path(path).name
        if is_library(path) or not real.is_relative_to(self._project):
            return ""
        name = Path(os.path.relpath(real, self._root)).as_posix()
        if _NOT_SOURCE.search(name):
            return ""
        return _file_or_folder(name, real)

    def _is_new(self, name: str) -> bool:
        path = self._files.path(name)
        return path.exists() and self._started < path.stat().st_mtime <= time.time()


def _file_or_folder(name: str, path: Path) -> str:
    """The name, with a slash if it is a folder's. It is empty if the path cannot be looked up."""
    with suppress(OSError):
        return f"{name}/" if path.is_dir() else name
    return ""


def _project_of(root: Path) -> Path:
    """The repository that holds a suite's folder, or else that folder."""
    return next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)


class SystemFiles:
    """Gathers the modules and project files that a system reads, and `source_digest` misses."""

    def __init__(self, target: Any, files: ProjectFiles) -> None:
        self._files, self._root = files, files.root.resolve()
        self._project = _project_of(self._root)
        covered = covered_lines(target, files) if isinstance(target, str) else {}
        # Libraries list the suite's folder, and it gains a file with each report.
        self._left_out = {*covered, "./"}
        self._seen: set[str] = set()
        self._new: dict[str, str] = {}

    def add(self, opened: Iterable[Opened], media: Iterable[MediaItem] = ()) -> None:
        """Note each file when it is first read. Recorded `media` is checked case by case."""
        for path in {entry.path for entry in opened} - self._seen:
            self._seen.add(path)
            name = self._name_of(path)
            is_media = any(Path(unquote(item.uri)).name == Path(path).name for item in media)
            if name and name not in self._left_out and not is_media:
                self._new[name] = self.digest_of(name)

    def take_new(self) -> dict[str, str]:
        """The digests of the files that were first read since the last time, by name."""
        new, self._new = self._new, {}
        return new

    def digest_of(self, name: str) -> str:
        """A large file, such as a model, is known by its size and the time of its last change."""
        with suppress(OSError):
            facts = self._files.path(name).stat()
            if facts.st_size > _MOST_HASHED:
                return digest(facts.st_size, facts.st_mtime_ns)
        return _digest(self._files, name)

    def _name_of(self, path: str) -> str:
        real = Path(path).parent.resolve() / Path(path).name
        is_own = real.is_relative_to(self._project)
        if is_library(path) or not (is_own or real.suffix == ".py"):
            return ""
        name = Path(os.path.relpath(real, self._root) if is_own else real).as_posix()
        if real.suffix != ".py" and _NOT_SOURCE.search(name):
            return ""
        return _file_or_folder(name, real)


def _is_part_of_answer(name: str, sample: Sample) -> bool:
    named = [*texts_in(sample.output), *(unquote(item.uri) for item in sample.media)]
    return PurePosixPath(name).name in {re.split(r"[/\\]", text)[-1] for text in named}


def watching(
    outline: SuiteDefinition, files: ProjectFiles, earlier: SuiteDefinition | None
) -> SuiteDefinition:
    """`outline` with the present digests of the files that its evaluators opened in `earlier`."""

    def watch(metric: Metric) -> Metric:
        same = [old for old in earlier.metrics if old.version == metric.version] if earlier else []
        names = [name for old in same for name in old.files if not name.startswith(CODE)]
        return replace(metric, files=metric.files | {name: _digest(files, name) for name in names})

    return replace(outline, metrics=tuple(map(watch, outline.metrics)))


def with_unproven_files(baseline: Run, run: Run, files: ProjectFiles) -> Run | None:
    """`baseline`, with the files that only `run` opened marked as different. None if none is.

    The baseline holds no digest of such a file, so it is the same only if it was last changed
    before the baseline was recorded. A baseline from before files were watched says nothing.
    """
    if baseline.system_settings is None:
        return None

    def is_as_it_was(name: str, seen: str) -> bool:
        with suppress(OSError):
            facts, recorded = files.path(name).stat(), datetime.fromisoformat(baseline.created_at)
            is_older = max(facts.st_mtime, facts.st_ctime) < recorded.timestamp()
            return is_older and _digest(files, name) == seen
        return seen == _ABSENT

    def marked(old: Metric) -> Metric:
        opened = [m.files for m in run.metrics if (m.id, m.version) == (old.id, old.version)]
        unseen = {n: d for own in opened for n, d in own.items() if n not in old.files}
        names = [n for n, d in unseen.items() if not (n.startswith(CODE) or is_as_it_was(n, d))]
        return replace(old, files=old.files | dict.fromkeys(names, _UNKNOWN))

    metrics = tuple(map(marked, baseline.metrics))
    return None if metrics == baseline.metrics else replace(baseline, metrics=metrics)


def with_opened(metrics: Iterable[Metric], opened: dict[str, OpenedFiles]) -> tuple[Metric, ...]:
    """The metrics with the files that their evaluators have opened in this run."""
    return tuple(
        replace(m, files=m.files | opened[m.id].digests()) if m.id in opened else m for m in metrics
    )


def _digest(files: ProjectFiles, name: str) -> str:
    if (imported := _IMPORTED.fullmatch(name)) and not files.exists(name):
        there = dataclasses.replace(files, root=files.path(imported["folder"]))
        return source_digest(imported["target"], there)
    if name.endswith("/"):
        listed = [path.name for path in files.matching(f"{glob.escape(name)}*")]
        return digest(listed) if listed else _ABSENT
    with suppress(OSError), files.opener(files.path(name)) as file:
        return file_digest(cast(BytesIO, file), "sha256").hexdigest()[:32]
    return _ABSENT
