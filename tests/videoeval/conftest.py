import os
import subprocess
from functools import cache

import pytest

from tests.fakes.volcengine import Volcengine


@pytest.fixture(autouse=True)
def volcengine(serve, monkeypatch):
    """In every test, so that none can reach the real service."""
    fake = Volcengine(serve)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for name, value in fake.env.items():
        monkeypatch.setenv(name, value)
    return fake


@pytest.fixture
def cli(project, volcengine):
    def run(*arguments, **env):
        named = {f"BYTED_AIRESEARCH_VIDEOEVAL_{name}": value for name, value in env.items()}
        return project.cli("videoeval", *arguments, env=volcengine.env | named)

    return run


@pytest.fixture(scope="session")
def encode(tmp_path_factory):
    """The bytes of a real file, made by ffmpeg."""

    @cache
    def made(*options, source="testsrc=d=0.4:s=64x48:r=10"):
        path = tmp_path_factory.mktemp("encoded") / "out"
        command = ["ffmpeg", "-v", "error", "-f", "lavfi", "-i", source, *options, path]
        subprocess.run(command, check=True, stdin=subprocess.DEVNULL)
        return path.read_bytes()

    return made


@pytest.fixture(scope="session")
def mp4(encode):
    return encode("-f", "mp4")


@pytest.fixture
def clips(project, mp4):
    """Writes that many videos, each with bytes of its own, and returns their options."""

    def write(count):
        for n in range(count):
            project.write(f"clip{n}.mp4", mp4 + b"\0\0\0\x09free" + bytes([n]))
        return [word for n in range(count) for word in ("--file", f"clip{n}.mp4")]

    return write
