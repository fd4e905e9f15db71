"""How the core reaches judges, media and the other features without importing them.

A feature is a package whose `PROVIDES` lists what it adds, by kind and name: an `evaluator` type,
a `command`, or a `hook` that the core calls. Each is imported only when it is first used.
"""

import os
import pkgutil
import shutil
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from importlib import import_module, invalidate_caches
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from oloproof.model.errors import ConfigError, OloproofError

Kind = Literal["evaluator", "command", "hook"]

_PROVIDERS = ("evaluators", "cli", "judges", "media", "importers", "workbench", "videoeval")
_EXTRAS = {
    "media": {"PIL": "pillow", "imagehash": "imagehash", "ffmpeg": "ffmpeg-python"},
    "parquet": {"pyarrow": "pyarrow"},
    "workbench": {"starlette": "starlette", "uvicorn": "uvicorn", "jwt": "pyjwt"},
}

# One thread, because two that import the same package can see it half made.
_background = ThreadPoolExecutor(1)


def _entries(kind: Kind) -> Iterator[tuple[str, str]]:
    for package in _PROVIDERS:
        if package != "cli" or kind == "command":
            for name, target in import_module(f"oloproof.{package}").PROVIDES.get(kind, {}).items():
                yield name, f"oloproof.{package}.{target}"


def names(kind: Kind) -> list[str]:
    return [name for name, _ in _entries(kind)]


@cache
def load(kind: Kind, name: str) -> Any:
    """Import what is provided under this name, or return None if nothing is."""
    target = next((target for known, target in _entries(kind) if known == name), None)
    return target and pkgutil.resolve_name(target)


def hook(name: str) -> Any:
    return load("hook", name)


def require_extra(extra: str) -> None:
    """Make sure that an optional part of the package is installed.

    The Action fetches one that it has a lock file for. Elsewhere the error says what to install.
    """
    if not (absent := [name for module, name in _EXTRAS[extra].items() if not find_spec(module)]):
        return
    from oloproof import installer

    if not (installer.made_this_environment() and (installer.LOCKS / f"{extra}.txt").exists()):
        raise ConfigError(
            f"This needs the `{extra}` extra, which is not installed. "
            f"Install it with `pip install {' '.join(absent)}`."
        )
    with _fetching(f"The `{extra}` extra"):
        installer.install_locked(Path(sys.executable), extra)
    invalidate_caches()


@cache
def fetch_ffmpeg() -> None:
    """In the Action's lean image, install ffmpeg. Anywhere else, do nothing."""
    if os.environ.get("OLOPROOF_IN_CONTAINER") and (script := shutil.which("install-ffmpeg")):
        with _fetching("ffmpeg"):
            subprocess.run([script], capture_output=True, check=True, start_new_session=True)


@contextmanager
def _fetching(what: str) -> Iterator[None]:
    try:
        yield
    except subprocess.SubprocessError:
        raise OloproofError(
            f"{what} could not be fetched. That takes a network and the right to install. Without "
            "those, use the full image, which has it."
        ) from None


def preload(*modules: str) -> Future[object]:
    """Import modules in the background, while a run waits for its system."""
    return _background.submit(lambda: [import_module(name) for name in modules])
