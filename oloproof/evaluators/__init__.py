"""Grade one answer to one case."""

PROVIDES = {
    "evaluator": {
        "exact_match": "text:ExactMatch",
        "number": "text:Number",
        "contains": "text:Contains",
        "regex": "text:Regex",
        "json_schema": "json_schema:JsonSchema",
        "similarity": "scores:Similarity",
        "retrieval": "scores:Retrieval",
        "tool_calls": "tool_calls:ToolCalls",
        "python": "python:PythonEvaluator",
    }
}
