"""Read the files that users write, within size limits."""

import codecs
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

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
