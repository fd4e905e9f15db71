"""Features that the other sections leave out, each through the CLI, the SDK and the Action."""

import sys

from tests.audit.table import Table
from tests.bench import suites
from tests.bench.everyday import time_action
from tests.bench.timing import OURS, once

SIZES = (30, 3000)
HOLDS = {"id": "holds", "metric": "intent_correct", "kind": "non_inferiority", "margin": 0.3}
LISTED = HOLDS | {"about": "these_cases"}
NONE_BREAK = {"id": "none-break", "metric": "intent_correct", "kind": "regression_count"}
F1 = {"id": "f1", "type": "f1", "source": "intent_correct", "average": "macro"}
SDK = "import oloproof; assert not oloproof.evaluate(baseline='main.json').exit_code"


def suites_by_feature(service):
    """Each feature's suite keys and rules."""
    judge = {"type": "rubric_judge", "criterion": "polite", "provider": "openai_compatible"}
    judge |= {"base_url": f"{service}/v1", "model": "echo", "rubric_text": "Pass if polite."}
    checks = [
        {"type": "number", "criterion": "near", "field": "order_id", "tolerance": 1},
        {"type": "similarity", "criterion": "alike", "field": "intent", "method": "fuzzy"},
    ]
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
    }


def features(folder, service):
    columns = [f"{front}, {count:,}" for count in SIZES for front in ("CLI", "SDK", "Action")]
    table = Table("One pull request with each feature, in seconds", ("Feature", *columns))
    for number, (name, (keys, rules)) in enumerate(suites_by_feature(service).items()):
        seconds = []
        for count in SIZES:
            here = folder / f"feature-{number}-{count}/project"
            project = suites.http_suite(here, f"{service}/ask/0/0", count, 32, **keys)
            project.policy(*rules)
            action = time_action(project)["Action, a pull request"]
            once([OURS, "run", "--out", "main.json"], here)
            cli = once([OURS, "run", "--baseline", "main.json"], here)
            seconds += [t.seconds for t in (cli, once([sys.executable, "-c", SDK], here), action)]
        table.add(name, *(f"{each:.2f}" for each in seconds))
    return table
