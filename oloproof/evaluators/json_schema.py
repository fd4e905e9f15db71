"""`json_schema`: the field is valid against a schema."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import islice
from typing import Any, Literal, Self

import attrs
from jsonschema import Draft202012Validator, FormatChecker, SchemaError, ValidationError, validators
from jsonschema.exceptions import best_match
from jsonschema_specifications import REGISTRY as METASCHEMAS  # type: ignore[import-untyped]
from pydantic import Field, model_validator
from referencing import Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from oloproof.evaluators.base import JSON_HINT, Checker, FieldEvaluator, with_hint
from oloproof.evaluators.search import TimeLimit, compile_pattern, find_json
from oloproof.files import ProjectFiles
from oloproof.model.case import PASSED, Sample, Verdict, failed
from oloproof.secrets import excerpt
from oloproof.settings import SettingError, YamlDocument

Errors = Iterator[ValidationError]
_ERRORS_CONSIDERED = 100
_VALIDATORS_KEPT = 2000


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
        formats = FormatChecker(formats=())
        formats.checks("regex", raises=ValueError)(_is_pattern)
        try:
            _dialect(schema).check_schema(schema, format_checker=formats)
            resource = Resource.from_contents(schema, DRAFT202012)
            _follow_references(resource, METASCHEMAS.resolver_with_root(resource))
        except SchemaError as error:
            message = f"not a valid JSON Schema at {error.json_path}: {excerpt(error.message)}."
            raise SettingError(message, key, *error.path) from None
        except Unresolvable as error:
            message = f"$ref `{error.ref}` is not in the schema, and nothing is fetched."
            raise SettingError(f"{message} Copy it under `$defs`.", key) from None
        return {"type": self.type, "field": self.field, "schema": schema}

    def checker(self, files: ProjectFiles) -> Checker:
        limit = TimeLimit(5.0, "validation took too long; simplify the schema or its patterns")
        schema = self._schema(files)
        validator = _LimitedDialects(limit).of(_dialect(schema))(schema, registry=METASCHEMAS)

        def check(value: Any, _: Sample) -> Verdict:
            limit.restart()
            if not (error := best_match(islice(validator.iter_errors(value), _ERRORS_CONSIDERED))):
                return PASSED
            wrapped = isinstance(value, str) and isinstance(find_json(value), dict | list)
            verdict = failed(excerpt(f"{error.json_path}: {error.message}"))
            return with_hint(verdict, JSON_HINT if wrapped else None)

        return check


def _dialect(schema: dict[str, Any]) -> Any:
    return validators.validator_for(schema, default=Draft202012Validator)


def _is_pattern(value: Any) -> bool:
    return not isinstance(value, str) or bool(compile_pattern(value))


def _follow_references(resource: Resource[Any], resolver: Any) -> None:
    """Raise Unresolvable if a `$ref` leads nowhere."""
    if isinstance(resource.contents, dict) and "$ref" in resource.contents:
        resolver.lookup(resource.contents["$ref"])
    for child in resource.subresources():
        _follow_references(child, resolver.in_subresource(child))


class _LimitedDialects:
    """Makes copies of jsonschema's validator classes that keep to a time limit.

    Each step into a subschema looks at the clock, and keywords that could run long alone are
    replaced.
    """

    def __init__(self, limit: TimeLimit) -> None:
        self._limit = limit
        self.of: Callable[[Any], Any] = cache(self._extend)

    def _extend(self, dialect: Any) -> Any:
        stock = dialect.VALIDATORS
        keywords = {
            "pattern": self._pattern,
            "patternProperties": self._pattern_properties,
            "additionalProperties": partial(self._additional, stock["additionalProperties"]),
            "uniqueItems": _unique_items,
        }
        if "unevaluatedProperties" in stock:
            keywords["unevaluatedProperties"] = partial(
                self._unevaluated, stock["unevaluatedProperties"]
            )
        limited = validators.extend(dialect, keywords)  # type: ignore[no-untyped-call]
        stock_evolve = limited.evolve
        made: dict[tuple[int, int], Any] = {}

        def evolve(validator: Any, schema: Any, _resolver: Any = None) -> Any:
            """The validator of a subschema, which is kept for the next output."""
            self._limit.remaining()
            resolver = _resolver or validator._resolver
            if (new := made.get((id(schema), id(resolver)))) is not None:
                return new
            new = stock_evolve(validator, schema=schema, _resolver=resolver)
            if type(new) is not limited:  # A subschema that has `$schema` gets a stock validator.
                state = {f.alias: getattr(new, f.name) for f in attrs.fields(type(new)) if f.init}
                new = self.of(type(new))(**state)
            if len(made) < _VALIDATORS_KEPT:
                made[id(schema), id(resolver)] = new  # It holds both, so their ids stay theirs.
            return new

        limited.evolve = evolve
        return limited

    def _pattern(self, _: Any, pattern: str, value: Any, __: Any) -> Errors:
        if isinstance(value, str) and not self._limit.search(pattern, value):
            yield ValidationError(f"{value!r} does not match {pattern!r}")

    def _pattern_properties(self, validator: Any, schemas: Any, value: Any, _: Any) -> Errors:
        for key in value if isinstance(value, dict) else ():
            for pattern, subschema in schemas.items():
                if self._limit.search(pattern, key):
                    yield from validator.descend(value[key], subschema, path=key)

    def _additional(self, stock: Any, validator: Any, extra: Any, value: Any, parent: Any) -> Any:
        """The stock keyword, on the keys that no pattern matches."""
        if isinstance(value, dict) and (patterns := parent.get("patternProperties")):
            search = self._limit.search
            value = {k: v for k, v in value.items() if not any(search(p, k) for p in patterns)}
            parent = {"properties": parent.get("properties", {})}
        return stock(validator, extra, value, parent)

    def _unevaluated(self, stock: Any, *arguments: Any) -> list[ValidationError]:
        """The stock keyword. Its helpers call `re.search` directly, so ours stands in."""
        from unittest.mock import patch

        with (
            patch("jsonschema._utils.re", self._limit),
            patch("jsonschema._legacy_keywords.re", self._limit),
        ):
            return list(stock(*arguments))


def _unique_items(_: Any, wanted: bool, value: Any, __: Any) -> Errors:
    """Find repeats by hashing. The stock keyword compares every pair of objects."""
    if wanted and isinstance(value, list) and len(set(map(_hashable, value))) < len(value):
        yield ValidationError(f"{value!r} has non-unique elements")


def _hashable(value: Any) -> Any:
    if isinstance(value, dict):
        return frozenset((key, _hashable(child)) for key, child in value.items())
    if isinstance(value, list):
        return tuple(map(_hashable, value))
    return (bool, value) if isinstance(value, bool) else value
