"""`json_schema`: the field is valid against a schema."""

from collections.abc import Callable, Iterator
from typing import Any, Literal, Self

from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from jsonschema.exceptions import best_match
from jsonschema.protocols import Validator
from pydantic import Field, model_validator
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from oloproof.evaluators.base import FieldEvaluator
from oloproof.evaluators.text import Searcher
from oloproof.files import ProjectFiles
from oloproof.model.case import PASSED, Sample, Verdict, failed
from oloproof.secrets import excerpt
from oloproof.settings import SettingError, YamlDocument


class JsonSchema(FieldEvaluator):
    type: Literal["json_schema"]
    inline: dict[str, Any] | None = Field(None, alias="schema")
    schema_file: str | None = Field(None, description="A JSON or YAML file holding the schema.")

    @model_validator(mode="after")
    def _one_schema(self) -> Self:
        self.require_one_of("inline", "schema_file")
        return self

    def _schema(self, files: ProjectFiles) -> Any:
        return YamlDocument.read(files, self.schema_file).data if self.schema_file else self.inline

    def definition(self, files: ProjectFiles) -> dict[str, Any]:
        schema, key = self._schema(files), "schema_file" if self.schema_file else "schema"
        if not isinstance(schema, dict):
            raise SettingError("the schema must be an object.", key)
        try:
            _dialect(schema).check_schema(schema)
            resource = Resource.from_contents(schema, DRAFT202012)
            _follow_references(resource, Registry().resolver_with_root(resource))
        except SchemaError as error:
            message = f"not a valid JSON Schema at {error.json_path}: {excerpt(error.message)}."
            raise SettingError(message, key, *error.path) from None
        except Unresolvable as error:
            message = f"$ref `{error.ref}` is not in the schema, and nothing is fetched."
            raise SettingError(f"{message} Copy it under `$defs`.", key) from None
        return {"type": self.type, "field": self.field, "schema": schema}

    def checker(self, files: ProjectFiles) -> Callable[[Any, Sample], Verdict]:
        validator = _build_validator(self._schema(files))

        def check(value: Any, _: Sample) -> Verdict:
            if validator.is_valid(value):
                return PASSED
            error = best_match(validator.iter_errors(value))
            return failed(excerpt(f"{error.json_path}: {error.message}"))

        return check


def _dialect(schema: dict[str, Any]) -> Any:
    return validators.validator_for(schema, default=Draft202012Validator)


def _follow_references(resource: Resource[Any], resolver: Any) -> None:
    if isinstance(resource.contents, dict) and "$ref" in resource.contents:
        resolver.lookup(resource.contents["$ref"])
    for child in resource.subresources():
        _follow_references(child, resolver.in_subresource(child))


def _build_validator(schema: dict[str, Any]) -> Validator:
    """The stock validator, with its three pattern keywords put under a time limit."""
    dialect, searcher = _dialect(schema), Searcher()

    def pattern(_: Any, wanted: str, value: Any, __: Any) -> Iterator[ValidationError]:
        if isinstance(value, str) and not searcher.search(wanted, value):
            yield ValidationError(f"{value!r} does not match {wanted!r}")

    def patterned(validator: Any, schemas: Any, value: Any, _: Any) -> Iterator[ValidationError]:
        for key in value if isinstance(value, dict) else ():
            for wanted, subschema in schemas.items():
                if searcher.search(wanted, key):
                    yield from validator.descend(value[key], subschema, path=key)

    def additional(validator: Any, extra: Any, value: Any, parent: Any) -> Any:
        if isinstance(value, dict) and (patterns := parent.get("patternProperties")):
            value = {
                k: v for k, v in value.items() if not any(searcher.search(p, k) for p in patterns)
            }
            parent = {"properties": parent.get("properties", {})}
        return dialect.VALIDATORS["additionalProperties"](validator, extra, value, parent)

    keywords = {
        "pattern": pattern,
        "patternProperties": patterned,
        "additionalProperties": additional,
    }
    # With `$schema` left in, a `$ref` to the root would switch back to the stock validator.
    body = {key: value for key, value in schema.items() if key != "$schema"}
    validator: Validator = validators.extend(dialect, keywords)(body, registry=Registry())  # type: ignore[no-untyped-call]
    return validator
