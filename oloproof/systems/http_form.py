"""A request body that carries files as they are: a form, or one file alone."""

from typing import Any, NamedTuple

import httpx

from oloproof.model.errors import ConfigError
from oloproof.model.values import as_text


class Upload(NamedTuple):
    """A file as httpx takes it for a form."""

    name: str
    data: bytes
    mime_type: str


def encode_uploads(body: Any, send_as: str) -> tuple[str, bytes]:
    """The content type and the content."""
    fields = body if isinstance(body, dict) else {"file": body}
    parts = [
        (name, each)
        for name, value in fields.items()
        for each in (value if isinstance(value, list) else [value])
    ]
    uploads = [value for _, value in parts if isinstance(value, Upload)]
    if send_as == "body" and len(uploads) == 1:
        return uploads[0].mime_type, uploads[0].data
    if send_as == "body" or any(_nests_upload(value) for _, value in parts):
        raise ConfigError(
            f"system.http.media.send_as: `{send_as}` needs "
            f"{'exactly one file' if send_as == 'body' else 'each file'} at the top of the body. "
            "Put it there with `body: {file: '{{input.PATH}}'}`."
        )
    files: Any = [(k, v if isinstance(v, Upload) else (None, as_text(v))) for k, v in parts]
    form = httpx.Request("POST", "", files=files)
    return form.headers.get("content-type", "multipart/form-data"), form.read()


def _nests_upload(value: Any) -> bool:
    children = value.values() if isinstance(value, dict) else value if type(value) is list else ()
    return any(isinstance(child, Upload) or _nests_upload(child) for child in children)
