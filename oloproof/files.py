"""Read and write a project's files, and name their locations in a run."""

import codecs
import glob
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Literal
from urllib.parse import quote, unquote_to_bytes

import webencodings

from oloproof.model.errors import ConfigError

MB = 1024 * 1024

Content = bytes | Iterator[bytes]
"""A file to be written, whole or in chunks."""
OutputKind = Literal["run file", "JUnit report", "comment", "HTML report"]

_SIGNATURES: dict[OutputKind, bytes] = {
    "run file": rb'"schema":\s*"oloproof\.run/',
    "JUnit report": rb'<system-out>[^<]*Run run_|<testsuite name="oloproof"',
    "comment": rb"<sub>Oloproof",
    "HTML report": rb"Oloproof</title>",
}


def open_on_disk(path: Path) -> BinaryIO:
    return path.open("rb")


def matching_on_disk(pattern: Path) -> Iterable[Path]:
    # Unlike Path.glob, this takes an absolute pattern and leaves out hidden files.
    return filter(Path.is_file, map(Path, glob.glob(str(pattern), recursive=True)))  # noqa: PTH207


@dataclass(frozen=True)
class ProjectFiles:
    """A suite's folder. Another `opener` and `lister` show the same folder at another commit."""

    root: Path
    opener: Callable[[Path], BinaryIO] = open_on_disk
    lister: Callable[[Path], Iterable[Path]] = matching_on_disk

    def matching(self, pattern: str) -> list[Path]:
        """The files that a glob names, in order."""
        whole = os.path.normpath(Path(glob.escape(str(self.root)), pattern))
        return sorted(self.lister(Path(whole)))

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


def chunks_of(content: Content) -> Iterable[bytes]:
    return [content] if isinstance(content, bytes) else content


def write_file(path: Path, content: Content) -> None:
    """Replace `path` in one step, so that a kill never leaves half a file."""
    with _writing(path):
        # A device or a pipe is written to, and never replaced.
        in_place = path.exists() and not path.is_file()
        target = path if in_place else path.resolve()
        partial = path if in_place else target.with_name(f".{target.name}.{os.getpid()}.partial")
        target.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.writelines(chunks_of(content))
        if not in_place:
            partial.replace(target)


def check_output(path: Path, kind: OutputKind, others: Iterable[object] = ()) -> None:
    """Refuse an output that cannot be written, or that would destroy something.

    An output may replace only an earlier output of its kind. That protects every file that a
    suite or its system reads, without a list of them. `others` are the command's other arguments.
    """
    if path.is_char_device() or path.is_fifo():
        return
    with _writing(path):
        target = path.resolve()
        if any(isinstance(name, str | Path) and Path(name).resolve() == target for name in others):
            raise ConfigError(
                f"{path}: the {kind} would overwrite a file that this command also reads or "
                "writes. Name another file."
            )
        if target.exists() and not _is_output(target, kind):
            raise ConfigError(
                f"{path}: it exists and is no earlier {kind}, so it is not overwritten. "
                "Name another file, or delete this one."
            )
        target.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=target.parent).close()


def _is_output(path: Path, kind: OutputKind) -> bool:
    """Whether the file is empty, or is an output of this kind."""
    with path.open("rb") as file:
        start = file.read(MB)
    return not start.strip() or re.search(_SIGNATURES[kind], start) is not None


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(
            f"{path}: cannot be written ({error.strerror}). Choose another path."
        ) from None


_root: ContextVar[Path | None] = ContextVar("oloproof_media_root", default=None)
_open_roots: list[Path] = []
"""The same folders, for threads that user code starts, which inherit no context."""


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
    """A file's location as a run records it: relative if it is inside the project."""
    path, project = path.resolve(), _project()
    if not path.is_relative_to(project):
        return path.as_uri()
    return quote(os.fsencode(path.relative_to(project).as_posix()))


def path_of(uri: str) -> Path:
    """The file at a recorded location. It is always local, so a record cannot cause a request."""
    if uri.startswith("file:///"):
        uri = uri.removeprefix("file:///" if os.name == "nt" else "file://")
    return _project() / os.fsdecode(unquote_to_bytes(uri))
