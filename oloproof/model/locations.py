"""Turn paths into the locations that a run records, and back."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from urllib.parse import quote, unquote_to_bytes

_root: ContextVar[Path | None] = ContextVar("oloproof_media_root", default=None)
_open_roots: list[Path] = []
"""For threads that user code starts, which inherit no context."""


@contextmanager
def media_root(project_folder: Path) -> Iterator[None]:
    """Say what relative locations are relative to. Otherwise it is the working directory."""
    folder = project_folder.resolve()
    token = _root.set(folder)
    _open_roots.append(folder)
    try:
        yield
    finally:
        _open_roots.remove(folder)
        _root.reset(token)


def _project() -> Path:
    return _root.get() or next(reversed(_open_roots), None) or Path.cwd()


def uri_of(path: Path) -> str:
    path, project = path.resolve(), _project()
    if not path.is_relative_to(project):
        return path.as_uri()
    return quote(os.fsencode(path.relative_to(project).as_posix()))


def path_of(uri: str) -> Path:
    """Always a local path: nothing that a record says can cause a request."""
    if uri.startswith("file:///"):
        uri = uri.removeprefix("file:///" if os.name == "nt" else "file://")
    return _project() / os.fsdecode(unquote_to_bytes(uri))
