"""The `callable` key, shared by systems and evaluators."""

import re
from typing import Annotated, Any

from pydantic import PlainValidator, WithJsonSchema

from oloproof.model.files import ProjectFiles
from oloproof.usercode.fingerprint import function_digest, source_digest

_TARGET = r"^[\w.-]+:[\w.]+$"


def _check(value: Any) -> Any:
    if callable(value) or (isinstance(value, str) and re.match(_TARGET, value)):
        if isinstance(value, str) and ".py:" in value:
            raise ValueError(f"name the module without `.py`: `{value.replace('.py:', ':')}`.")
        return value
    raise ValueError("write it as module:function, such as `client:extract`.")


CallableSetting = Annotated[
    Any, PlainValidator(_check), WithJsonSchema({"type": "string", "pattern": _TARGET})
]


def name_of(target: Any) -> str:
    return target if isinstance(target, str) else getattr(target, "__name__", type(target).__name__)


def code_digest(target: Any, files: ProjectFiles, with_state: bool = False) -> str:
    return (
        source_digest(target, files)
        if isinstance(target, str)
        else function_digest(target, with_state)
    )
