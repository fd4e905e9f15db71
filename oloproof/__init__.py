"""Decide, with intervals, whether a change to an AI system may merge."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from oloproof.media.reading import media_file, read_media
    from oloproof.model.errors import ConfigError, OloproofError
    from oloproof.model.evidence import Sample
    from oloproof.model.result import Result
    from oloproof.sdk.calls import assert_gate, compare, evaluate
    from oloproof.usercode.declarations import current_case, evaluator, system
else:
    # Loaded on first use, so that `from oloproof import system` costs user code next to nothing.
    _MODULES = {
        "ConfigError": "model.errors",
        "OloproofError": "model.errors",
        "Result": "model.result",
        "Sample": "model.evidence",
        "assert_gate": "sdk.calls",
        "compare": "sdk.calls",
        "current_case": "usercode.declarations",
        "evaluate": "sdk.calls",
        "evaluator": "usercode.declarations",
        "media_file": "media.reading",
        "read_media": "media.reading",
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
