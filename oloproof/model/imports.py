"""Keep imports, which are most of a short run, out of its way."""

import os
import sys
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import LazyLoader

_NEVER_USED = ("numpy.f2py", "numpy.testing", "numpy.polynomial", "numpy.ctypeslib")
"""SciPy imports all of NumPy, and these take a third of its time."""


class _DeferringFinder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, _: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _NEVER_USED else None
        if spec and spec.loader:
            spec.loader = LazyLoader(spec.loader)
        return spec


def skip_unused_imports() -> None:
    """Only for a process that is ours: in the SDK, it is the user's."""
    sys.meta_path.insert(0, _DeferringFinder)
    # Once loaded, OpenBLAS's idle threads spin on every core for a tenth of a second.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    # httpx's own command line, which it goes without when the import fails.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]


_background = ThreadPoolExecutor(1)
"""One thread, because two that import the same package can see it half made."""


def preload(*names: str) -> Future[object]:
    return _background.submit(lambda: [import_module(name) for name in names])
