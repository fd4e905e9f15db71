"""Every evaluator type. A type's module is imported only when a suite uses it."""

from importlib import import_module

from oloproof.evaluators.base import Evaluator

EVALUATOR_TYPES = {
    "exact_match": "ExactMatch",
    "contains": "Contains",
    "regex": "Regex",
    "json_schema": "JsonSchema",
    "python": "PythonEvaluator",
    "media_check": "MediaCheck",
    "image_matches_reference": "ImageMatchesReference",
    "video_matches_reference": "VideoMatchesReference",
    "word_error_rate": "WordErrorRate",
    "rubric_judge": "RubricJudge",
}


def evaluator_class(type_name: str) -> type[Evaluator]:
    module = import_module(f"oloproof.evaluators.{type_name}")
    found: type[Evaluator] = getattr(module, EVALUATOR_TYPES[type_name])
    return found
