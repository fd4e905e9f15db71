"""Read and write a project's files, and name their locations in a run."""

import codecs
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote, unquote_to_bytes

import webencodings

from oloproof.model.errors import ConfigError

MB = 1024 * 1024

Content = bytes | Iterator[bytes]
"""A file to be written, whole or in chunks."""


def chunks_of(content: Content) -> Iterable[bytes]:
    return [content] if isinstance(content, bytes) else content


def open_on_disk(path: Path) -> BinaryIO:
    return path.open("rb")


@dataclass(frozen=True)
class ProjectFiles:
    """A suite's folder. Another `opener` shows the same folder at another commit."""

    root: Path
    opener: Callable[[Path], BinaryIO] = open_on_disk

    def path(self, name: str | Path) -> Path:
        return Path(os.path.normpath(self.root / name))

    def label(self, name: str | Path) -> str:
        """The path as the user would type it from where they stand."""
        path, here = self.path(name), Path.cwd()
        return str(path.relative_to(here) if path.is_relative_to(here) else path)

    def exists(self, name: str | Path) -> bool:
        try:
            self.opener(self.path(name)).close()
        except (FileNotFoundError, NotADirectoryError):
            return False
        except OSError:
            pass  # It is there, and reading it will say what is wrong.
        return True

    def read_bytes(self, name: str | Path, limit: int = 4 * MB) -> bytes:
        try:
            with self.opener(self.path(name)) as file:
                if (size := file.seek(0, os.SEEK_END)) > limit:
                    raise ConfigError(
                        f"{self.label(name)}: larger than the limit of {limit // MB} MB. "
                        "Check the path, or split the file."
                    )
                file.seek(0)
                return file.read(size)
        except OSError as error:
            raise ConfigError(
                f"{self.label(name)}: cannot be read ({error.strerror}). Check the path; "
                "paths in a suite are relative to its config file."
            ) from None

    def read_text(
        self,
        name: str | Path,
        limit: int = 4 * MB,
        encoding: str = "utf-8",
        remedy: str = "Save it as UTF-8.",
    ) -> str:
        """A byte-order mark, if there is one, overrides `encoding`."""
        codec = webencodings.Encoding(encoding, codecs.lookup(encoding))
        try:
            text: str = webencodings.decode(self.read_bytes(name, limit), codec, "strict")[0]
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise ConfigError(f"{self.label(name)}:{line}: not {encoding} text. {remedy}") from None
        if "\0" in text:
            raise ConfigError(f"{self.label(name)}: not {encoding} text (NUL bytes). {remedy}")
        return text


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


def write_file(path: Path, content: Content) -> None:
    """Replace `path` in one step, so that a kill never leaves half a file."""
    try:
        if path.exists() and not path.is_file():
            _write(path, content)  # A device or a pipe must not be replaced.
            return
        path = path.resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
        _write(partial, content)
        partial.replace(path)
    except OSError as error:
        raise ConfigError(
            f"{path}: cannot be written ({error.strerror}). Choose another path."
        ) from None


def _write(path: Path, content: Content) -> None:
    with path.open("wb") as file:
        file.writelines(chunks_of(content))
