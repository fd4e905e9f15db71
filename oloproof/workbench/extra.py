from importlib.util import find_spec

from oloproof.model.errors import ConfigError

_EXTRA = {"starlette": "starlette", "uvicorn": "uvicorn", "jwt": "pyjwt"}


def require_extra() -> None:
    if absent := [package for module, package in _EXTRA.items() if not find_spec(module)]:
        raise ConfigError(
            "This command needs the `workbench` extra, which is not installed. "
            f"Install it with `pip install {' '.join(absent)}`."
        )
