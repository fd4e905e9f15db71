"""Print each table, and fail if a target is missed. Arguments choose among the sections."""

import os
import platform
import sys
import tempfile
from pathlib import Path

from tests.bench import (
    comparison,
    concurrency,
    environments,
    evaluators,
    everyday,
    features,
    set_up,
)
from tests.bench.timing import echo_service

SECTIONS = {
    "peers": comparison.against_peers,
    "evaluators": evaluators.against_peers,
    "concurrency": concurrency.auto_concurrency,
    "commands": everyday.commands,
    "intervals": everyday.intervals,
    "workbench": everyday.workbench,
    "features": features.features,
    "set-up": set_up.set_up_and_gate,
}


def main(chosen):
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    if {"peers", "set-up"} & set(chosen):
        print(environments.install(("oloproof", "pydantic-evals", "inspect")), flush=True)
    if "evaluators" in chosen:
        print(environments.install(("deepeval", "ragas")), flush=True)
    misses = []
    with tempfile.TemporaryDirectory() as folder, echo_service() as service:
        for name in chosen:
            table = SECTIONS[name](Path(folder), service)
            print(f"\n{table}", flush=True)
            misses += table.misses
    print("\n".join(f"MISSED {miss}" for miss in misses) or "\nEvery target is met.")
    return bool(misses)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or list(SECTIONS)))
