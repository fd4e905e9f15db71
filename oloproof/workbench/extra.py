from importlib.util import find_spec

from oloproof.model.errors import ConfigError


def require_extra() -> None:
    if not all(map(find_spec, ("starlette", "uvicorn", "jwt"))):
        raise ConfigError(
            "This command needs the `workbench` extra, which is not installed. In a checkout of "
            "Oloproof, run: pip install '.[workbench]'"
        )
