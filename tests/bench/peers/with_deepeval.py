"""Score each case with one of DeepEval's metrics, and write the mean to `mean.json`.

It calls the metric in a loop and stores nothing, which is faster than DeepEval's `evaluate`.
"""

import json
import statistics
import sys
from pathlib import Path


def rouge(kind):
    from deepeval.scorer import Scorer

    return lambda case: Scorer.rouge_score(case["expected"], case["input"]["answer"], kind)


def tool_calls():
    from deepeval.metrics import ToolCorrectnessMetric
    from deepeval.test_case import LLMTestCase, ToolCall, ToolCallParams

    metric = ToolCorrectnessMetric(
        evaluation_params=[ToolCallParams.INPUT_PARAMETERS],
        should_exact_match=True,
        async_mode=False,
    )

    def score(case):
        made = [each["function"] for each in case["input"]["answer"]["tool_calls"]]
        test = LLMTestCase(
            input=case["id"],
            tools_called=[
                ToolCall(name=each["name"], input_parameters=json.loads(each["arguments"]))
                for each in made
            ],
            expected_tools=[
                ToolCall(name=each["name"], input_parameters=each["arguments"])
                for each in case["expected"]
            ],
        )
        return metric.measure(test, _show_indicator=False)

    return score


JOBS = {
    "token_f1": lambda: rouge("rouge1"),
    "rouge_l": lambda: rouge("rougeL"),
    "tool_calls": tool_calls,
}

score = JOBS[sys.argv[1]]()
scores = [score(json.loads(line)) for line in Path("cases.jsonl").read_text().splitlines()]
Path("mean.json").write_text(json.dumps(statistics.fmean(scores)))
