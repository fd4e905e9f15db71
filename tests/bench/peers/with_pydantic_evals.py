import json
import sys
from dataclasses import dataclass
from pathlib import Path

import httpx
from jsonschema import Draft202012Validator
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Evaluator

validator = Draft202012Validator(json.loads(Path("schema.json").read_text()))
client = httpx.AsyncClient()


@dataclass
class FormatValid(Evaluator):
    def evaluate(self, ctx):
        return validator.is_valid(ctx.output)


@dataclass
class FieldCorrect(Evaluator):
    field: str

    def evaluate(self, ctx):
        return ctx.output[self.field] == ctx.expected_output[self.field]


async def ask(inputs):
    return (await client.post(sys.argv[1], json=inputs)).json()["result"]


rows = map(json.loads, Path("cases.jsonl").read_text().splitlines())
dataset = Dataset(
    name="bench",
    cases=[Case(name=r["id"], inputs=r["input"], expected_output=r["expected"]) for r in rows],
    evaluators=[FormatValid(), FieldCorrect("intent"), FieldCorrect("order_id")],
)
report = dataset.evaluate_sync(ask, max_concurrency=int(sys.argv[2]), progress=False)
assert report.averages().assertions == 1
