"""The base of everything that users write in YAML."""

from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from oloproof.model.errors import suggest
from oloproof.model.values import is_number


class SettingError(ValueError):
    """A wrong setting. `key` leads from the block being checked to the line at fault."""

    def __init__(self, message: str, *key: str | int) -> None:
        super().__init__(message)
        self.key = key


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=False,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        if isinstance(data, dict):
            known = [field.alias or name for name, field in cls.model_fields.items()]
            for key in data:
                if key not in known:
                    raise SettingError(f"unknown key. {suggest(str(key), known)}", key)
        return data

    @field_validator("*", mode="wrap")
    @classmethod
    def _true_is_not_one(cls, given: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        value = validate(given)
        if isinstance(given, bool) and is_number(value):
            raise ValueError(f"write a number, not `{str(given).lower()}`.")
        return value

    def require_one_of(self, *keys: str) -> None:
        given = [key for key in keys if getattr(self, key) is not None]
        if len(given) != 1:
            names = [type(self).model_fields[key].alias or key for key in keys]
            raise SettingError(f"give exactly one of {' and '.join(f'`{n}`' for n in names)}.")


def _as_list(value: Any) -> Any:
    if value is None:
        return []
    return value if isinstance(value, list | tuple) else [value]


OneOrMany = BeforeValidator(_as_list)
Upper = BeforeValidator(lambda value: value.strip().upper() if isinstance(value, str) else value)
Lower = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)

Name = Annotated[str, Field(min_length=1, max_length=200)]
Seconds = Annotated[float, Field(gt=0, le=86_400)]
