"""Have Volcengine evaluate video creatives: `submit` a task, then `list_tasks` or its `detail`.

Each call blocks until the service has answered, also inside a running event loop, and raises
VideoEvalError for every failure. The key is `api_key` or BYTED_AIRESEARCH_VIDEOEVAL_API_KEY.
"""

from importlib import import_module
from typing import TYPE_CHECKING

PROVIDES = {"command": {"videoeval": "commands:videoeval_commands"}}

__all__ = ["Observer", "VideoEvalError", "detail", "list_tasks", "submit"]

if TYPE_CHECKING:
    from oloproof.model.run import Observer
    from oloproof.videoeval.client import VideoEvalError
    from oloproof.videoeval.tasks import detail, list_tasks, submit
else:
    # Load the names on first use, since every command reads `PROVIDES`.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.tasks"), name)
