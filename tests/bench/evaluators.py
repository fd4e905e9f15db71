"""Each evaluator and importer, beside the same job in the peers that do it without a model.

The answers are written into the cases, so only the grading is compared. Oloproof runs its whole
command, with its store and its intervals. Each tool must reach the same mean over the cases.
A peer has a job if it ships a metric or a command for it. Embeddings need a model, so they are
timed among the features.
"""

import json
import math
import random
import sqlite3
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

from oloproof.model.values import as_text
from tests.audit.table import Table
from tests.bench.comparison import SCRIPTS
from tests.bench.environments import PEERS, offline_environment, promptfoo, promptfoo_environment
from tests.bench.suites import INTENTS
from tests.bench.timing import OURS, from_empty_caches, median
from tests.importers.files import archive_of, entries, sample, sample_json
from tests.support.project import Project

COUNT = 2000
TARGET = 2
_PASS_RATE = "SELECT avg(success) FROM eval_results"
_MEAN_SCORE = "SELECT avg(score) FROM eval_results"
# No two of these share a stem and none is an article, so every tool counts the same words.
_WORDS = (
    "your order parcel refund arrives within ten days will be sent back to card after we receive "
    "item please keep label from shop before monday courier left it at door"
)


def _is_wrong(number):
    return number % 5 == 0


def amounts(number, chance):
    amount = chance.randrange(100_000)
    return f"That comes to ${amount + _is_wrong(number):,}.", amount


def texts(number, chance):
    """A sentence with one word changed, or a wrong one that shares only two words."""
    words = chance.sample(_WORDS.split(), 24)
    answer = words[10:22] if _is_wrong(number) else [*words[:5], words[-1], *words[6:12]]
    return " ".join(answer), " ".join(words[:12])


def rankings(number, chance):
    ids = [f"passage-{each}" for each in chance.sample(range(1000), 15)]
    return ids[:10], chance.sample(ids, 3)


def calls(number, chance):
    """A message in OpenAI's format. A wrong one calls another tool than it should."""
    wanted = [
        {"name": "find_order", "arguments": {"order": str(number)}},
        {"name": "refund", "arguments": {"order": str(number), "amount": chance.randrange(500)}},
    ]
    made = [wanted[0], wanted[1] | {"name": "cancel"}] if _is_wrong(number) else wanted
    functions = [each | {"arguments": json.dumps(each["arguments"])} for each in made]
    listed = [{"type": "function", "function": each} for each in functions]
    return {"role": "assistant", "content": None, "tool_calls": listed}, wanted


def labels(number, chance):
    true, other = chance.sample(INTENTS, 2)
    return other if _is_wrong(number) else true, true


class Job(NamedTuple):
    name: str
    case: Callable
    """Makes an answer and its reference."""
    evaluator: dict
    scripted: tuple[str, ...] = ()
    """The peers whose script has a job of this name."""
    promptfoo: tuple[dict, str] | None = None
    """If promptfoo has the job, the keys of its config and the query for its mean."""
    metric: dict | None = None
    """The class metric that is compared in place of the mean."""


def _asserting(*assertions, query=_PASS_RATE, **keys):
    return {"defaultTest": {"assert": list(assertions)}, **keys}, query


def _similarity(method, scripted, assertion=None, **keys):
    config = assertion and _asserting(assertion | {"value": "{{expected}}"}, query=_MEAN_SCORE)
    return Job(method, texts, {"type": "similarity", "method": method, **keys}, scripted, config)


def _retrieval(measure, *scripted):
    return Job(measure, rankings, {"type": "retrieval", "measure": measure}, scripted)


# promptfoo derives a class metric from the sums of named scores.
_F1_OF_CANCEL = _asserting(
    *(
        {"type": "javascript", "metric": name, "value": f"Number({test})", "weight": 0}
        for name, test in {
            "both": "output == 'cancel' && context.vars.expected == 'cancel'",
            "predicted": "output == 'cancel'",
            "actual": "context.vars.expected == 'cancel'",
        }.items()
    ),
    derivedMetrics=[{"name": "f1", "value": "2 * both / (predicted + actual)"}],
    query="SELECT json_extract(prompts, '$[0].metrics.namedScores.f1') FROM evals",
)
_F1 = {"id": "f1", "type": "f1", "source": "graded"}
JOBS = [
    Job("number", amounts, {"type": "number", "extract": "last_number"}),
    # The peers count edits in another way, so this one compares the cases that pass.
    _similarity("fuzzy", ("Ragas",), {"type": "levenshtein", "threshold": 15}, min=0.75),
    _similarity("token_f1", ("Ragas", "DeepEval"), {"type": "rouge-n"}),
    _similarity("rouge_l", ("Ragas", "DeepEval"), {"type": "rouge-l"}),
    _similarity("chrf", ("Ragas",)),
    _retrieval("recall", "Ragas"),
    _retrieval("precision", "Ragas"),
    *map(_retrieval, ("hit", "mrr", "ndcg")),
    Job("tool_calls", calls, {"type": "tool_calls", "order": "exact"}, ("Ragas", "DeepEval")),
    # Without traces, promptfoo compares only the names of tools.
    Job(
        "tool_calls, by name",
        calls,
        {"type": "tool_calls", "order": "any", "arguments": "ignore"},
        promptfoo=_asserting({"type": "tool-call-f1", "value": ["find_order", "refund"]}),
    ),
    Job("one label's F1", labels, {"type": "exact_match"}, (), _F1_OF_CANCEL, {"label": "cancel"}),
    Job("macro F1", labels, {"type": "exact_match"}, metric={"average": "macro"}),
]


def promptfoo_results(count):
    """A file that promptfoo wrote, with its first passing and failing results many times over."""
    document = sample_json("promptfoo-good")
    summary = document["results"]
    models = {result["success"]: result for result in reversed(summary["results"])}
    summary["results"] = []
    for number in range(count):
        result, variables = models[not _is_wrong(number)], {"vars": {"n": number}}
        own = {"id": f"r{number}", "testIdx": number, "testCase": result["testCase"] | variables}
        summary["results"].append(result | variables | own)
    failures = sum(map(_is_wrong, range(count)))
    summary["stats"] |= {"successes": count - failures, "failures": failures}
    return "output.json", json.dumps(document, indent=2).encode()


def inspect_results(count):
    contents = entries(sample("inspect-good").read_bytes())
    right, wrong = (json.loads(contents[f"samples/{n}_epoch_1.json"]) for n in (1, 2))
    samples = {
        f"samples/{n}_epoch_1.json": json.dumps(
            (wrong if _is_wrong(n) else right) | {"id": n, "input": f"Double {n}"}
        )
        for n in range(count)
    }
    return "log.eval", archive_of({"header.json": contents["header.json"]} | samples)


def lm_eval_results(count):
    right, wrong = map(json.loads, sample("lm_eval-good").read_bytes().splitlines()[:2])
    rows = (
        (wrong if _is_wrong(n) else right) | {"doc_id": n, "doc": right["doc"] | {"n": n}}
        for n in range(count)
    )
    return "samples_double.jsonl", "\n".join(map(json.dumps, rows)).encode()


def junit_results(count):
    failure = '<failure message="AssertionError: no idea"/>'
    cases = "".join(
        f'<testcase classname="test_double" name="test_doubles[{n}]">'
        f"{failure if _is_wrong(n) else ''}</testcase>"
        for n in range(count)
    )
    return "report.xml", f'<testsuite name="pytest">{cases}</testsuite>'.encode()


def table_results(count):
    rows = (f"c{n},Double {n},{2 * n},{not _is_wrong(n)},{INTENTS[n % 4]}\n" for n in range(count))
    return "scores.csv", f"id,input,output,passed,topic\n{''.join(rows)}".encode()


RESULTS = {
    "promptfoo": promptfoo_results,
    "Inspect": inspect_results,
    "lm-evaluation-harness": lm_eval_results,
    "JUnit XML": junit_results,
    "a table": table_results,
}
"""Each gives the name and the content of a results file."""


def against_peers(folder, service):
    columns = "Job", "Mean", "Oloproof", "Peer", "The peer", f"Its time ÷ ours (at least {TARGET})"
    table = Table(f"Evaluators and importers, on {COUNT:,} cases", columns)
    for number, job in enumerate(JOBS):
        project = suite_for(job, folder / f"evaluator-{number}", COUNT)
        peers = {name: _scripted(project, name, job.name) for name in job.scripted}
        if job.promptfoo:
            peers["promptfoo"] = _promptfoo_eval(project, *job.promptfoo)
        _add(table, job.name, _ours(project, "f1" if job.metric else "graded"), peers)
    for number, (tool, results) in enumerate(RESULTS.items()):
        project = Project(folder / f"importer-{number}")
        path = project.write(*results(COUNT))
        project.policy({"id": "floor", "metric": "passed", "min": 0.1})
        peers = {}
        if tool == "promptfoo":
            peers[tool] = _promptfoo(project, _PASS_RATE, "import", path)
        _add(table, f"Importing {tool}", _ours(project, "passed", "--results", path), peers)
    return table


def suite_for(job, folder, count):
    project, chance = Project(folder), random.Random(count)
    pairs = (job.case(number, chance) for number in range(count))
    project.cases(
        {"id": f"c{number}", "input": {"n": number, "answer": answer}, "expected": reference}
        for number, (answer, reference) in enumerate(pairs)
    )
    project.write("app.py", "def ask(case):\n    return case['answer']\n")
    project.config(
        system={"callable": "app:ask"},
        evaluators=[job.evaluator | {"criterion": "graded"}],
        metrics=[_F1 | job.metric] if job.metric else [],
    )
    project.policy({"id": "floor", "metric": "f1" if job.metric else "graded", "min": 0.1})
    return project


def _add(table, name, ours, peers):
    """`ours` and each of `peers` is a timing with the mean that the tool reached."""
    timing, mean = ours
    for peer, (its_timing, its_mean) in peers.items():
        assert math.isclose(its_mean, mean), f"{name}: {peer} gives {its_mean}, and we {mean}"
        ratio = its_timing.seconds / timing.seconds
        table.add(
            name, f"{mean:.3f}", timing, peer, its_timing, f"{ratio:.1f}", met=ratio >= TARGET
        )
    if not peers:
        table.add(name, f"{mean:.3f}", timing, "None has it", "", "")


def _ours(project, metric, *arguments):
    timing = median([OURS, "run", *arguments], project.root, fresh=True, repeats=3)
    return timing, project.cli("gate", "latest", "--json").json["metrics"][metric]["estimate"]


def _scripted(project, peer, job):
    command = [PEERS / peer.lower() / "bin/python", SCRIPTS / f"with_{peer.lower()}.py", job]
    timing = from_empty_caches(command, project.root, offline_environment())
    return timing, json.loads(project.read("mean.json"))


def _promptfoo_eval(project, keys, query):
    cases = map(json.loads, project.read("cases.jsonl").splitlines())
    tests = [
        {
            "vars": {
                "answer": as_text(case["input"]["answer"]),
                "expected": as_text(case["expected"]),
            }
        }
        for case in cases
    ]
    config = {"prompts": ["{{answer}}"], "providers": ["echo"], "tests": tests, **keys}
    path = project.write("promptfoo.json", json.dumps(config).encode())
    options = "--no-cache", "--no-table", "--no-progress-bar", "--max-concurrency", 8
    return _promptfoo(project, query, "eval", "--config", path, *options)


def _promptfoo(project, query, *arguments):
    """Time a command, and then ask promptfoo's own database for the mean."""
    state = project.root / ".peer"
    own = {"PROMPTFOO_CONFIG_DIR": str(state), "PROMPTFOO_FAILED_TEST_EXIT_CODE": "0"}
    timing = from_empty_caches(
        [promptfoo(), *arguments], project.root, promptfoo_environment() | own
    )
    with closing(sqlite3.connect(state / "promptfoo.db")) as database:
        assert database.execute("SELECT count(*) FROM eval_results").fetchone() == (COUNT,)
        return timing, database.execute(query).fetchone()[0]
