"""JSON Schemas of the config and the policy, for editors."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from oloproof.evaluators.table import EVALUATOR_TYPES, evaluator_class
from oloproof.model.settings import Settings
from oloproof.suite.config import Config
from oloproof.suite.policy import PolicySettings

_DIALECT = {"$schema": GenerateJsonSchema.schema_dialect}


class _WithoutTitles(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def config_schema() -> dict[str, Any]:
    evaluators = [evaluator_class(name) for name in EVALUATOR_TYPES]
    models: list[type[Settings]] = [Config, *evaluators]
    references, schema = models_json_schema(
        [(model, "validation") for model in models], schema_generator=_WithoutTitles
    )
    config = schema["$defs"].pop("Config")
    choices = [references[model, "validation"] for model in evaluators]
    config["properties"]["evaluators"]["items"] = {"oneOf": choices}
    # A version such as 1.10 is read as text without quotes.
    for block in ("SystemSettings", "HttpSettings"):
        schema["$defs"][block]["properties"]["version"]["anyOf"].append({"type": "number"})
    return {**_DIALECT, **config, **schema, "title": "Oloproof suite"}


def policy_schema() -> dict[str, Any]:
    schema = PolicySettings.model_json_schema(schema_generator=_WithoutTitles)
    return {**_DIALECT, **schema, "title": "Oloproof policy"}
