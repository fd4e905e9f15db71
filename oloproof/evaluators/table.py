"""Every evaluator type. A type's module is imported only when a suite uses it."""

from importlib import import_module

from oloproof.evaluators.base import Evaluator

EVALUATOR_TYPES = {
    "exact_match": "ExactMatch",
    "contains": "Contains",
    "regex": "Regex",
    "json_schema": "JsonSchema",
    "python": "PythonEvaluator",
}


def evaluator_class(type_name: str) -> type[Evaluator]:
    module = import_module(f"oloproof.evaluators.{type_name}")
    found: type[Evaluator] = getattr(module, EVALUATOR_TYPES[type_name])
    return found
