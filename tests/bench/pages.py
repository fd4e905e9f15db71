"""How long the pages take to open on a large run, among many runs with a full history."""

import random
import statistics
import time
from pathlib import Path

import httpx

from oloproof.model.case import PASSED, Attempt, Case, CaseRecord, Execution, failed
from oloproof.model.history import MAX_POINTS, History, Level, Point
from oloproof.model.policy import Policy, Rule
from oloproof.model.run import Alignment, Metric, Run, SystemInfo, new_run_id
from oloproof.model.values import digest
from oloproof.store import Store
from tests.support.browser import serving
from tests.support.project import Project

CASES = 100_000
RUNS = 500
_REPEATS = 5
_METRICS = (
    Metric("correct", "rate", "correct", "1"),
    Metric("helpful", "rate", "helpful", "2", judged=True),
)
_RULES = (
    Rule("floor", "correct", min=0.9),
    Rule("no-worse", "correct", "non_inferiority", margin=0.01),
)
_LEVELS = {metric.id: Level(0.95, 0.94, 0.96) for metric in _METRICS}
_HISTORY = History(
    tuple(Point(new_run_id(), "2026-01-01", digest(n), "v", _LEVELS) for n in range(MAX_POINTS))
)


def measure(folder: Path, cases: int = CASES, runs: int = RUNS) -> dict[str, float]:
    """Seconds, over HTTP, with the workbench as a process of its own.

    A page's figure is the slower of its first open and the median of the next five. The keys
    that start with "once:" are not pages, but work that is done once for a run and then kept.
    """
    project = Project(folder)
    with Store(folder / ".oloproof") as store:
        for seed in range(runs - 3):
            _stored_run(store, seed, 100)
        oldest, old = (_stored_run(store, seed, cases) for seed in range(2))
        new = _stored_run(store, 2, cases, Alignment(old))
    run, middle = f"/runs/{new}", cases // 2
    pages = {
        "comparison": run,
        "history": f"{run}/history",
        "slices": f"{run}/slices",
        "case list": f"{run}/cases",
        "case list, last page": f"{run}/cases?page={max(1, cases // 50)}",
        "case list, filtered": f"{run}/cases?show=failed&criterion=correct&slice=region%3Dr1",
        "broken cases": f"{run}/cases?show=broke",
        "case, before and after": f"{run}/cases/{middle}",
        "search, one match": f"{run}/cases?q=case-{cases - 1}",
        "search, all match": f"{run}/cases?q=order&show=passed",
        "review queue": f"{run}/review?criterion=helpful",
        "case list of a run not yet read": f"/runs/{oldest}/cases",
        "runs": "/",
    }
    started = time.perf_counter()
    with (
        serving(project, "workbench") as url,
        httpx.Client(base_url=url, trust_env=False, timeout=120) as web,
    ):
        seconds = {"once: start, and read the newest run": time.perf_counter() - started}
        waits = []
        for name, path in pages.items():
            started = time.perf_counter()
            while (first := _open(web, path))[0] == 202:
                waits.append(first[1])
                seconds[f"once: prepare {name}"] = time.perf_counter() - started
                time.sleep(0.2)
            assert first[0] == 200, (path, first[0])
            later = [_open(web, path)[1] for _ in range(_REPEATS)]
            seconds[name] = max(first[1], statistics.median(later))
        seconds["waiting page"] = statistics.median(waits or [0])
    return seconds


def _open(web, path):
    started = time.perf_counter()
    reply = web.get(path)
    return reply.status_code, time.perf_counter() - started


def _stored_run(store, seed, cases, alignment=None):
    draws = random.Random(seed)

    def record(n):
        question = {"message": f"Where is order {n}? It was due on Tuesday and has not come."}
        wrong = draws.random() < 0.05
        output = {"intent": "other" if wrong else "where_is_order"}
        verdict = failed('intent is "other", expected "where_is_order"') if wrong else PASSED
        execution = Execution(output, measures={"latency_ms": 12.5}, digest=digest(output))
        return CaseRecord(
            f"case-{n}",
            digest(question),
            digest(n),
            slices={"region": f"r{n % 4}"},
            case=Case(f"case-{n}", question, {"intent": "where_is_order"}),
            attempts=(Attempt(execution, {"correct": verdict, "helpful": PASSED}),),
        )

    run = Run(
        tuple(map(record, range(cases))),
        _METRICS,
        Policy(_RULES),
        id=new_run_id(),
        project="bench",
        created_at="2026-01-01T00:00:00+00:00",
        status="complete",
        system=SystemInfo("intake", f"v{seed}"),
        alignment=alignment,
        history=_HISTORY,
    )
    store.add_run(run)
    return run.id
