"""The libraries and programs that media needs, and the commands that install them."""

import shutil
import subprocess
from functools import cache
from importlib.util import find_spec

from oloproof.model.errors import ConfigError

_EXTRA = {"PIL": "pillow", "imagehash": "imagehash", "ffmpeg": "ffmpeg-python"}


def require_extra() -> None:
    if absent := [package for module, package in _EXTRA.items() if not find_spec(module)]:
        raise ConfigError(
            "Reading media needs the `media` extra, which is not installed. "
            f"Install it with `pip install {' '.join(absent)}`."
        )


def require_ffmpeg() -> None:
    require_extra()
    if not (shutil.which("ffmpeg") and shutil.which("ffprobe")):
        raise ConfigError(
            "Reading audio and video needs ffmpeg and ffprobe, which are not on PATH. Install "
            "them with `sudo apt-get install ffmpeg`, `brew install ffmpeg` or "
            "`winget install ffmpeg`."
        )


@cache
def ffmpeg_version() -> str:
    """Such as `5.1.6-0+deb12u1`."""
    require_ffmpeg()
    banner = subprocess.run(["ffmpeg", "-version"], capture_output=True, check=False).stdout
    return "".join(banner.decode(errors="replace").split()[2:3]) or "unknown"
