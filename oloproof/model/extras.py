"""The package's optional parts."""

from importlib.util import find_spec
from typing import Literal

from oloproof.model.errors import ConfigError

_PACKAGES = {
    "media": {"PIL": "pillow", "imagehash": "imagehash", "ffmpeg": "ffmpeg-python"},
    "workbench": {"starlette": "starlette", "uvicorn": "uvicorn", "jwt": "pyjwt"},
}


def require_extra(extra: Literal["media", "workbench"]) -> None:
    if absent := [name for module, name in _PACKAGES[extra].items() if not find_spec(module)]:
        raise ConfigError(
            f"This needs the `{extra}` extra, which is not installed. "
            f"Install it with `pip install {' '.join(absent)}`."
        )
