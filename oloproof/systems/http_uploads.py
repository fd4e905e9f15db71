"""Send the files that a case's input names."""

import base64
import copy
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from oloproof.media.reading import media_file, read_media
from oloproof.model.errors import ConfigError, MissingEvidenceError, suggest
from oloproof.model.evidence import Case
from oloproof.model.files import MB, ProjectFiles
from oloproof.model.media import MediaItem
from oloproof.model.values import ABSENT, lookup, paths_in
from oloproof.systems.http_form import Upload
from oloproof.systems.settings import MediaSettings

MAX_UPLOAD_BYTES = 256 * MB
_KEY = "system.http.media.inputs"


class Uploads:
    def __init__(self, settings: MediaSettings, files: ProjectFiles, cases: Sequence[Case]) -> None:
        self._settings, self._files = settings, files
        for path in settings.inputs:
            if all(lookup({"input": case.input}, path) is ABSENT for case in cases):
                known = dict.fromkeys(p for c in cases[:1000] for p in paths_in({"input": c.input}))
                raise ConfigError(f"{_KEY}: no case has `{path}`. {suggest(path, known, 'values')}")
        for case in cases:
            for holder, key in self._places({"input": case.input}):
                self._check(case, holder[key])

    def _path(self, written: str) -> Path:
        return self._files.path(written.strip().replace("\\", "/"))

    def _check(self, case: Case, written: Any) -> None:
        if not (isinstance(written, str) and len(written) < 4096 and self._path(written).is_file()):
            raise ConfigError(
                f"{_KEY}: case `{case.id}` names `{str(written)[:200]}`, which is not a file. "
                "Paths in a suite are relative to its config file."
            )
        if self._path(written).stat().st_size > MAX_UPLOAD_BYTES:
            raise ConfigError(
                f"{_KEY}: case `{case.id}` names a file of more than {MAX_UPLOAD_BYTES // MB} MB. "
                "Give the system a URL to fetch it from instead."
            )

    def _places(self, document: dict[str, Any]) -> Iterator[tuple[Any, Any]]:
        """The container and key of each path to send."""
        for path in self._settings.inputs:
            parent, _, key = path.rpartition(".")
            holder, value = lookup(document, parent), lookup(document, path)
            if isinstance(value, list):
                yield from ((value, index) for index in range(len(value)))
            elif value not in (ABSENT, None, ""):
                yield holder, int(key) if isinstance(holder, list) else key

    def load(self, case: Case) -> tuple[Case, list[MediaItem]]:
        """The case with each file's content in place of its path, and the files' records."""
        document, items = {"input": copy.deepcopy(case.input)}, []
        for holder, key in list(self._places(document)):
            try:
                items.append(media_file(self._path(holder[key]), role="input"))
            except OSError:
                raise MissingEvidenceError("MediaError", "an input file cannot be read") from None
            holder[key] = self._content(items[-1])
        return replace(case, input=document["input"]), items

    def _content(self, item: MediaItem) -> str | Upload:
        if self._settings.send_as in ("multipart", "body"):
            return Upload(item.name, read_media(item), item.mime_type)
        text = base64.b64encode(read_media(item)).decode()
        return (
            text if self._settings.send_as == "base64" else f"data:{item.mime_type};base64,{text}"
        )
