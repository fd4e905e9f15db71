"""Features that the other sections leave out, each through the CLI, the SDK and the Action."""

import asyncio
import json
import math
import sys
import threading
from contextlib import contextmanager
from functools import partial

from tests.audit.table import Table
from tests.bench import suites
from tests.bench.echo import Echo
from tests.bench.evaluators import table_results
from tests.bench.everyday import time_action
from tests.bench.timing import OURS, once
from tests.support.project import Project

SIZES = (30, 1000)
HOLDS = {"id": "holds", "metric": "intent_correct", "kind": "non_inferiority", "margin": 0.3}
LISTED = HOLDS | {"about": "these_cases"}
NONE_BREAK = {"id": "none-break", "metric": "intent_correct", "kind": "regression_count"}
F1 = {"id": "f1", "type": "f1", "source": "intent_correct", "average": "macro"}
SDK = "import oloproof; assert not oloproof.evaluate(baseline='main.json').exit_code"
VERDICT = json.dumps({"rationale": "It is fine.", "pass": True, "score": 4, "winner": "tie"})
VECTOR = [round(math.sin(number), 6) for number in range(384)]


class Assistant(Echo):
    """A system that never words two answers alike, so that no verdict on it is ever cached.

    It is also a judge of any kind, and an embedder.
    """

    def answer(self, method, path, body):
        asked = json.loads(body or "{}")
        Assistant.posts += 1
        if path.endswith("/chat/completions"):
            return self.send({"choices": [{"message": {"content": VERDICT}}]})
        if path.endswith("/embeddings"):
            return self.send({"data": [{"embedding": VECTOR} for _ in asked["input"]]})
        intent, order = asked.get("intent"), asked.get("order_id")
        call = {"name": intent, "arguments": json.dumps({"order": order})}
        reply = {
            "intent": intent,
            "order_id": order,
            "content": f"Order {order} is on its way, and your ticket is {Assistant.posts}.",
            "tool_calls": [{"type": "function", "function": call}],
            "sources": [{"id": name} for name in (*"abcd", order, *"efghi")],
        }
        return self.send(reply, with_body=method != "HEAD")


@contextmanager
def _assistant():
    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(loop.create_server(Assistant, "127.0.0.1", 0))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        loop.call_soon_threadsafe(server.close)
        loop.call_soon_threadsafe(loop.stop)


def suites_by_feature(service, assistant):
    """Each feature's suite keys and rules."""
    judge = {"type": "rubric_judge", "criterion": "polite", "provider": "openai_compatible"}
    judge |= {"base_url": f"{service}/v1", "model": "echo", "rubric_text": "Pass if polite."}
    checks = [
        {"type": "number", "criterion": "near", "field": "order_id", "tolerance": 1},
        {"type": "similarity", "criterion": "alike", "field": "intent", "method": "fuzzy"},
    ]
    model = {"base_url": f"{assistant}/v1", "model": "echo"}
    http = {"url": assistant, "version": "v1"}
    body = {name: "{{input." + name + "}}" for name in ("intent", "order_id")}
    conversation = {"turns": "input.turns", "body": body | {"messages": "{{messages}}"}}
    at_the_end = [
        each | {"field": f"last.{each['field']}", "expected_field": each["field"]}
        for each in suites.EVALUATORS[1:]
    ]

    def grading(**evaluator):
        evaluators = [*suites.EVALUATORS, evaluator | {"criterion": "added"}]
        return {"system": {"http": http}, "evaluators": evaluators}, [HOLDS]

    return {
        "None of them": ({}, [HOLDS]),
        "auto, against: best": (
            {"replicates": "auto"},
            [
                LISTED,
                LISTED | {"id": "best", "against": "best"},
                NONE_BREAK | {"max_regressions": 0},
            ],
        ),
        "for_each": ({}, [HOLDS | {"for_each": "expected.intent"}]),
        "relative_margin": ({}, [HOLDS | {"margin": None, "relative_margin": 0.3}]),
        "macro F1": ({"metrics": [F1]}, [HOLDS]),
        "number, similarity": ({"evaluators": [*suites.EVALUATORS, *checks]}, [HOLDS]),
        "a judge, on unchanged outputs": ({"evaluators": [*suites.EVALUATORS, judge]}, [HOLDS]),
        "a scored judge": grading(**judge | model, scale=[1, 5]),
        "a pairwise judge": grading(**judge | model | {"type": "pairwise_judge"}),
        "embeddings": grading(
            type="similarity", field="content", method="embedding", embedder=model
        ),
        "tool_calls": grading(type="tool_calls", expected_field="calls"),
        "retrieval": grading(
            type="retrieval", field="sources.*.id", expected_field="passages", measure="ndcg"
        ),
        "conversations of three turns": (
            {"system": {"http": http | conversation}, "evaluators": at_the_end},
            [HOLDS],
        ),
    }


def features(folder, service):
    columns = [f"{front}, {count:,}" for count in SIZES for front in ("CLI", "SDK", "Action")]
    table = Table("One pull request with each feature, in seconds", ("Feature", *columns))
    with _assistant() as assistant:
        makers = {
            name: partial(_suite, service, keys, rules)
            for name, (keys, rules) in suites_by_feature(service, assistant).items()
        }
        for number, (name, make) in enumerate((makers | {"imported results": _results}).items()):
            projects = (make(folder / f"feature-{number}-{n}/project", n) for n in SIZES)
            timings = (timing for project in projects for timing in _time_fronts(project))
            table.add(name, *(f"{timing.seconds:.2f}" for timing in timings))
    return table


def _suite(service, keys, rules, folder, count):
    project = suites.http_suite(folder, f"{service}/ask/0/0", count, 32, **keys)
    project.cases(map(_for_every_feature, suites.cases(count)))
    project.policy(*rules)
    return project


def _for_every_feature(case):
    asked, order = case["input"], case["input"]["order_id"]
    asked["turns"] = ["Hello.", asked["message"], "Thank you."]
    case["expected"] |= {
        "content": f"Order {order} is on its way.",
        "calls": [{"name": asked["intent"], "arguments": {"order": order}}],
        "passages": [order, "a"],
    }
    return case


def _results(folder, count):
    project = Project(folder)
    project.write("oloproof.yaml", {"results": project.write(*table_results(count)).name})
    return project


def _time_fronts(project):
    action = time_action(project)["Action, a pull request"]
    once([OURS, "run", "--out", "main.json"], project.root)
    cli = once([OURS, "run", "--baseline", "main.json"], project.root)
    return cli, once([sys.executable, "-c", SDK], project.root), action
