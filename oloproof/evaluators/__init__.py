"""Grade one answer to one case."""

PROVIDES = {
    "evaluator": {
        "exact_match": "text:ExactMatch",
        "contains": "text:Contains",
        "regex": "text:Regex",
        "json_schema": "json_schema:JsonSchema",
        "python": "python:PythonEvaluator",
    }
}
