"""Hold the stand-in, and whoever calls it, to GitHub's own OpenAPI description."""

import json
import re
from functools import cache

from jsonschema import Draft4Validator

from tests.support.processes import ROOT

DESCRIPTION = ROOT / ".cache/api.github.com.json"
_BLANKS = {"string": "x", "integer": 1, "number": 1, "boolean": False, "array": [], "object": {}}


@cache
def _description():
    return json.loads(DESCRIPTION.read_bytes())


@cache
def _referenced(reference):
    _, section, kind, name = reference.split("/")
    return _inline(_description()[section][kind][name])


def _inline(node):
    """As plain JSON Schema: references resolved, and `nullable` turned into a type."""
    if isinstance(node, list):
        return [_inline(child) for child in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        return _referenced(node["$ref"])
    schema = {key: _inline(child) for key, child in node.items() if key != "examples"}
    if schema.get("nullable") is True and "type" in schema:
        schema["type"] = [schema["type"], "null"]
        if "enum" in schema:
            schema["enum"] = [*schema["enum"], None]
    for key in ("oneOf", "anyOf"):
        if schema.get("nullable") is True and key in schema:
            schema[key] = [*schema[key], {"type": "null"}]
    return schema


@cache
def operation(method, template):
    """`template` is spelt as in the description, so an endpoint that is not there fails."""
    return _inline(_description()["paths"][template][method.lower()])


def check_request(method, template, request):
    described = operation(method, template)
    known = {p["name"] for p in described.get("parameters", []) if p["in"] == "query"}
    assert set(request.query) <= known, f"{template} takes {known}, not {request.query}"
    if "requestBody" in described:
        schema = described["requestBody"]["content"]["application/json"]["schema"]
        # The alternatives of a check run need a `status` that GitHub documents as optional.
        Draft4Validator({k: v for k, v in schema.items() if k != "oneOf"}).validate(request.json)
        assert set(request.json) <= set(schema["properties"])


def full_reply(method, template, status, document):
    """`document` with the required fields that it lacks, checked against the description."""
    schema = operation(method, template)["responses"][str(status)]["content"]["application/json"]
    full = _complete(document, schema["schema"], template)
    Draft4Validator(schema["schema"]).validate(full)
    return full


def _complete(value, schema, place):
    if isinstance(value, list):
        return [_complete(item, schema["items"], place) for item in value]
    if not isinstance(value, dict):
        return value
    options = schema.get("oneOf") or schema.get("anyOf") or [schema]
    fitting = [option for option in options if set(value) <= set(option.get("properties", ()))]
    assert fitting or not value, f"{place}: GitHub has no such fields as {sorted(value)}"
    schema = fitting[0] if fitting else {}
    fields = schema.get("properties", {})
    blanks = {name: _blank(fields[name]) for name in schema.get("required", ()) if name in fields}
    return {k: _complete(v, fields[k], f"{place}.{k}") for k, v in (blanks | value).items()}


def _blank(schema):
    if schema.get("nullable"):
        return None
    if "enum" in schema:
        return schema["enum"][0]
    if schema.get("format") == "date-time":
        return "2026-01-01T00:00:00Z"
    options = schema.get("oneOf") or schema.get("anyOf")
    return _blank(options[0]) if options and "type" not in schema else _BLANKS[schema["type"]]


def matcher(template):
    def group(match):
        return f"(?P<{match[1]}>{'.' if match[1] in ('path', 'basehead') else '[^/]'}+)"

    return re.compile(re.sub(r"\{(\w+)\}", group, template))
