"""The inputs of `action.yml`."""

from collections.abc import MutableMapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, SecretStr, ValidationError

from oloproof.engine.shards import Shard
from oloproof.model.errors import ConfigError
from oloproof.model.settings import Lower
from oloproof.privacy.secrets import excerpt, register

_Lines = BeforeValidator(lambda text: [line.strip() for line in text.splitlines() if line.strip()])
_Shard = BeforeValidator(lambda text: "merge" if text.lower() == "merge" else Shard.parse(text))


class Inputs(BaseModel):
    model_config = ConfigDict(frozen=True, alias_generator=lambda name: name.replace("_", "-"))

    config: Path = Path("oloproof.yaml")
    policy: Annotated[list[Path], _Lines] = []
    candidate_url: str = "suite"
    candidate_built_from: Annotated[Literal["merge", "head"] | None, Lower] = None
    candidate_version: str | None = None
    deployment_environment: str | None = None
    wait_timeout: float = Field(300, ge=0, le=21_600)
    baseline_url: str | None = None
    suite_changes: Annotated[Literal["review", "allow"], Lower] = "review"
    name: str | None = Field(None, max_length=200)
    advisory: bool = False
    comment: bool = True
    shard: Annotated[Literal["merge"] | Shard | None, _Shard] = None
    requirements: Annotated[list[str], _Lines] = []
    github_token: SecretStr = SecretStr("")

    @classmethod
    def take_from(cls, env: MutableMapping[str, str]) -> tuple[Self, ConfigError | None]:
        """The valid inputs come back even when others are not, so the error can be published.

        They are removed from `env`, so that user code does not inherit the token.
        """
        given: dict[str, Any] = {}
        problems = []
        for field in cls.model_fields.values():
            name = str(field.alias)
            value = env.pop(f"INPUT_{name.upper()}", None)
            # An empty URL is a failed deployment, and must not fall back to the suite's own.
            if value is None or not (value.strip() or name == "candidate-url"):
                continue
            try:
                cls.model_validate({name: value.strip()})
                given[name] = value.strip()
            except (ValidationError, ConfigError) as error:
                cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
                problems.append(f"The input `{name}: {excerpt(value, 60)}` is wrong. {cause}")
        register(given.get("github-token", ""))
        return cls.model_validate(given), ConfigError("\n".join(problems)) if problems else None
