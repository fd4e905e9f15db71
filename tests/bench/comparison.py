"""The same work done by Oloproof, by each peer, and by a loop that grades nothing."""

import json
import sys
from functools import partial
from pathlib import Path

import httpx

from tests.audit.table import Table
from tests.bench import suites
from tests.bench.environments import PEERS, promptfoo, promptfoo_environment
from tests.bench.timing import OURS, from_empty_caches, medians

SCRIPTS = Path(__file__).with_name("peers")
PUBLISHED = "published oloproof"
PEER_FOLDERS = {
    PUBLISHED: "oloproof",
    "pydantic-evals": "pydantic-evals",
    "promptfoo": "promptfoo",
    "Inspect": "inspect",
}
PUBLISHED_EGRESS = [
    *("raw_inputs", "raw_outputs", "judge_rationales", "artifacts", "error_detail"),
    *("system_config", "label_notes", "span_names"),
]
# Cases, calls in flight, milliseconds a call, and how many times faster we must be.
WORKLOADS = [
    (20, 8, 0, {PUBLISHED: 4, "peers": 2}),
    (1000, 8, 0, {PUBLISHED: 2, "peers": 2}),
    (10_000, 32, 0, {PUBLISHED: 15, "peers": 10}),
    (2000, 64, 100, {"floor": 1 / 1.1}),
]


def against_peers(folder, service):
    table = Table(
        "Against the peers", ("Workload", "Tool", "Time, memory", "Its time ÷ ours", "Target")
    )
    for count, in_flight, delay, targets in WORKLOADS:
        url, here = f"{service}/ask/{delay}/0", folder / f"peers-{count}"
        title = f"{count:,} cases{f' of {delay} ms' * bool(delay)}, {in_flight} in flight"
        timers = {
            tool: partial(_calling_every_case, service, count, *how)
            for tool, how in contestants(here, url, count, in_flight).items()
        }
        _add(table, title, medians(timers), targets)
    _add(table, "200 JPEGs of 3 megapixels", medians(_media_timers(folder)), {PUBLISHED: 3.5})
    return table


def _calling_every_case(service, count, command, folder, env):
    before = httpx.get(f"{service}/count").json()
    timing = from_empty_caches(command, folder, env)
    assert httpx.get(f"{service}/count").json() - before == count, command
    return timing


def _media_timers(folder):
    ours, theirs = (suites.media_suite(folder / name) for name in ("media", "their-media"))
    ours.config(**suites.MEDIA_KEYS)
    theirs.config(**suites.MEDIA_KEYS, egress=PUBLISHED_EGRESS)
    commands = {
        "Oloproof": ([OURS, "run"], ours.root),
        "floor": ([sys.executable, SCRIPTS / "hashing_floor.py"], ours.root),
        PUBLISHED: ([PEERS / "oloproof/bin/oloproof", "run"], theirs.root),
    }
    return {tool: partial(from_empty_caches, *how) for tool, how in commands.items()}


def _add(table, title, timings, targets):
    for tool, timing in timings.items():
        ratio = timing.seconds / timings["Oloproof"].seconds
        target = targets.get(tool, 0 if tool in ("Oloproof", "floor") else targets.get("peers", 0))
        table.add(
            title,
            tool,
            timing,
            f"{ratio:.2f}",
            f"≥ {target:g}" if target else "",
            met=ratio >= target,
        )


def contestants(folder, url, count, in_flight):
    ours = suites.http_suite(folder / "ours", url, count, in_flight)
    theirs = suites.http_suite(folder / "theirs", url, count, in_flight, egress=PUBLISHED_EGRESS)
    theirs.write("schema.json", json.dumps(suites.SCHEMA))
    theirs.write("promptfoo.json", json.dumps(_promptfoo_config(url, count)))

    def script(python, name):
        return [python, SCRIPTS / name, url, in_flight], theirs.root, None

    evaluate = [
        promptfoo(),
        "eval",
        "-c",
        "promptfoo.json",
        "-j",
        in_flight,
        "--no-cache",
        "--no-table",
    ]
    state = {"PROMPTFOO_CONFIG_DIR": str(theirs.root / ".peer")}
    return {
        "Oloproof": ([OURS, "run"], ours.root, None),
        "floor": script(sys.executable, "floor.py"),
        PUBLISHED: ([PEERS / "oloproof/bin/oloproof", "run"], theirs.root, None),
        "pydantic-evals": script(PEERS / "pydantic-evals/bin/python", "with_pydantic_evals.py"),
        "promptfoo": (
            [*evaluate, "--no-progress-bar"],
            theirs.root,
            promptfoo_environment() | state,
        ),
        "Inspect": script(PEERS / "inspect/bin/python", "with_inspect.py"),
    }


def _promptfoo_config(url, count):
    body = {name: "{{" + name + "}}" for name in ("message", "intent", "order_id")}
    request = {"url": url, "method": "POST", "headers": {"Content-Type": "application/json"}}
    request |= {"body": json.dumps(body)}
    checks = [{"type": "is-json", "value": suites.SCHEMA, "transform": "JSON.stringify(output)"}]
    checks += [
        {"type": "equals", "transform": f"output.{name}", "value": "{{" + name + "}}"}
        for name in ("intent", "order_id")
    ]
    return {
        "prompts": ["{{message}}"],
        "providers": [{"id": "http", "config": request | {"transformResponse": "json.result"}}],
        "defaultTest": {"assert": checks},
        "tests": [{"vars": case["input"]} for case in suites.cases(count)],
    }
