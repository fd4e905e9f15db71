"""Decide, with intervals, whether a change to an AI system may merge."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from oloproof.media.files import media_file, read_media
    from oloproof.model.case import Sample
    from oloproof.model.errors import ConfigError, OloproofError
    from oloproof.model.result import Result
    from oloproof.sdk import assert_gate, compare, evaluate
    from oloproof.usercode.declarations import current_case, evaluator, system
else:
    # Loaded on first use, so that `from oloproof import system` costs user code next to nothing.
    _MODULES = {
        "ConfigError": "model.errors",
        "OloproofError": "model.errors",
        "Result": "model.result",
        "Sample": "model.case",
        "assert_gate": "sdk",
        "compare": "sdk",
        "current_case": "usercode.declarations",
        "evaluate": "sdk",
        "evaluator": "usercode.declarations",
        "media_file": "media.files",
        "read_media": "media.files",
        "system": "usercode.declarations",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


__all__ = [
    "ConfigError",
    "OloproofError",
    "Result",
    "Sample",
    "assert_gate",
    "compare",
    "current_case",
    "evaluate",
    "evaluator",
    "media_file",
    "read_media",
    "system",
]
