"""Score each case with one of Ragas's metrics, and write the mean to `mean.json`.

It calls the metric in a loop and stores nothing, which is faster than Ragas's `evaluate`.
"""

import asyncio
import json
import statistics
import sys
from pathlib import Path

from ragas import MultiTurnSample, SingleTurnSample, metrics
from ragas.messages import AIMessage, HumanMessage, ToolCall


def texts(metric, case):
    sample = SingleTurnSample(response=case["input"]["answer"], reference=case["expected"])
    return metric.single_turn_ascore(sample)


async def close_texts(metric, case):
    return await texts(metric, case) >= 0.75


def ids(metric, case):
    found, relevant = case["input"]["answer"], case["expected"]
    sample = SingleTurnSample(retrieved_context_ids=found, reference_context_ids=relevant)
    return metric.single_turn_ascore(sample)


async def calls(metric, case):
    made = [each["function"] for each in case["input"]["answer"]["tool_calls"]]
    made = [ToolCall(name=each["name"], args=json.loads(each["arguments"])) for each in made]
    wanted = [ToolCall(name=each["name"], args=each["arguments"]) for each in case["expected"]]
    messages = [HumanMessage(content=case["id"]), AIMessage(content="", tool_calls=made)]
    sample = MultiTurnSample(user_input=messages, reference_tool_calls=wanted)
    return await metric.multi_turn_ascore(sample) == 1


JOBS = {
    "fuzzy": (close_texts, lambda: metrics.NonLLMStringSimilarity()),
    "token_f1": (texts, lambda: metrics.RougeScore(rouge_type="rouge1")),
    "rouge_l": (texts, lambda: metrics.RougeScore(rouge_type="rougeL")),
    "chrf": (texts, lambda: metrics.ChrfScore()),
    "recall": (ids, lambda: metrics.IDBasedContextRecall()),
    "precision": (ids, lambda: metrics.IDBasedContextPrecision()),
    "tool_calls": (calls, lambda: metrics.ToolCallAccuracy()),
}


async def score_all(lines, score, metric):
    return [await score(metric, json.loads(line)) for line in lines]


score, make_metric = JOBS[sys.argv[1]]
scores = asyncio.run(score_all(Path("cases.jsonl").read_text().splitlines(), score, make_metric()))
Path("mean.json").write_text(json.dumps(statistics.fmean(scores)))
