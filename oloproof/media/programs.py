"""The programs that audio and video need."""

import shutil
import subprocess
from functools import cache

from oloproof.model.errors import ConfigError
from oloproof.model.extras import require_extra


def require_ffmpeg() -> None:
    require_extra("media")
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
