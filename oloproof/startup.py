"""Set up the process of the CLI or the Action. The SDK never does: its process is the user's.

A small run spends most of its time importing libraries, so this skips the parts of their imports
that no run needs. Whatever is skipped still loads if something asks for it.
"""

import atexit
import ctypes
import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import LazyLoader
from types import ModuleType
from typing import Any

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def take_over_process() -> None:
    """Print UTF-8 in any locale, treat SIGTERM as Ctrl-C, and start quickly."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    # Collect garbage rarely, and not at exit: a run makes many objects and few cycles.
    gc.set_threshold(300_000)
    atexit.register(gc.freeze)
    _tune_allocator()
    sys.meta_path.insert(0, _QuickFinder)
    # Keep OpenBLAS's idle threads from spinning on every core for a tenth of a second.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    # Keep pydantic from searching every installed package for plugins. Unsetting the variable
    # leaves it in `os.environ`, and keeps it from the processes in which user code runs.
    if "PYDANTIC_DISABLE_PLUGINS" not in os.environ:
        os.environ["PYDANTIC_DISABLE_PLUGINS"] = "true"
        os.unsetenv("PYDANTIC_DISABLE_PLUGINS")
    # Skip httpx's own command line, which it does without when the import fails.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]


def _tune_allocator() -> None:
    """Have glibc return large buffers to the system, and keep small ones for reuse.

    By default it keeps the large ones, which adds 50 MB to a run of 100,000 cases.
    """
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 2 << 20)
        mallopt(_M_TRIM_THRESHOLD, 4 << 20)
        mallopt(_M_ARENA_MAX, 1)


class _CompiledFunctionsFirst(SourceFileLoader):
    """Imports the compiled functions of `scipy.special`, and the rest only when it is asked for.

    The rest adapts those functions to other array libraries, which takes 70 ms.
    """

    def exec_module(self, module: ModuleType) -> None:
        def load_the_rest(name: str) -> Any:
            del module.__getattr__
            SourceFileLoader.exec_module(self, module)
            return getattr(module, name)

        compiled = import_module("scipy.special._ufuncs")
        vars(module).update({name: getattr(compiled, name) for name in compiled.__all__})
        vars(module)["__getattr__"] = load_the_rest


def _when_first_used(name: str, path: str) -> LazyLoader:
    return LazyLoader(SourceFileLoader(name, path))


_LOADERS = {
    "scipy.special": _CompiledFunctionsFirst,
    "numpy._core._add_newdocs": _when_first_used,
    "numpy.f2py": _when_first_used,
    "numpy.testing": _when_first_used,
    "numpy.polynomial": _when_first_used,
    "numpy.ctypeslib": _when_first_used,
}


class _QuickFinder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, _: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _LOADERS else None
        if spec and spec.origin:
            spec.loader = _LOADERS[name](name, spec.origin)
        return spec
