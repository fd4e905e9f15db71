import json
import sys
from pathlib import Path

import httpx
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.scorer import Score, accuracy, scorer
from inspect_ai.solver import solver
from jsonschema import Draft202012Validator

validator = Draft202012Validator(json.loads(Path("schema.json").read_text()))
client = httpx.AsyncClient()


@solver
def ask():
    async def solve(state, generate):
        reply = await client.post(sys.argv[1], json=json.loads(state.input_text))
        state.output.completion = json.dumps(reply.json()["result"])
        return state

    return solve


@scorer(metrics=[accuracy()])
def correct(field):
    async def score(state, target):
        output = json.loads(state.output.completion)
        same = field and output[field] == json.loads(target.text)[field]
        return Score(value=same if field else validator.is_valid(output))

    return score


rows = map(json.loads, Path("cases.jsonl").read_text().splitlines())
samples = [
    Sample(json.dumps(r["input"]), target=json.dumps(r["expected"]), id=r["id"]) for r in rows
]
task = Task(samples, solver=ask(), scorer=[correct(name) for name in (None, "intent", "order_id")])
(log,) = eval(
    task, model="none/none", max_samples=int(sys.argv[2]), log_dir=".peer", display="none"
)
assert [score.metrics["accuracy"].value for score in log.results.scores] == [1, 1, 1]
