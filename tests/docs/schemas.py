"""`make schemas`: write the JSON Schemas that editors use."""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from oloproof import features
from oloproof.settings import Settings
from oloproof.suite.config import Config
from oloproof.suite.policy import PolicySettings
from tests.support.processes import ROOT

_DIALECT = {"$schema": GenerateJsonSchema.schema_dialect}


class _WithoutTitles(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def config_schema() -> dict[str, Any]:
    evaluators = [features.load("evaluator", name) for name in features.names("evaluator")]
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


def published():
    schemas = {"suite.json": config_schema(), "policy.json": policy_schema()}
    return {
        ROOT / "docs/schemas" / name: json.dumps(s, indent=2) + "\n" for name, s in schemas.items()
    }


if __name__ == "__main__":
    for path, text in published().items():
        path.write_text(text, "utf-8")
