"""How long the workbench's pages take to open on a large run."""

import random
import statistics
import time
from pathlib import Path

import httpx

from oloproof.model.case import PASSED, Attempt, Case, CaseRecord, Execution, failed
from oloproof.model.policy import Policy, Rule
from oloproof.model.run import Metric, Run, SystemInfo, new_run_id
from oloproof.model.values import digest
from oloproof.store import Store
from tests.support.browser import serving
from tests.support.project import Project

CASES = 100_000
_REPEATS = 5
_METRICS = (
    Metric("correct", "rate", "correct", "1"),
    Metric("helpful", "rate", "helpful", "2", judged=True),
)
_RULES = (
    Rule("floor", "correct", min=0.9),
    Rule("no-worse", "correct", "non_inferiority", margin=0.01),
)


def measure(folder: Path, cases: int = CASES) -> dict[str, float]:
    """Seconds, over HTTP, with the workbench as a process of its own.

    A page's figure is the slower of its first open and the median of the next five. The keys
    that start with "once:" are not pages, but work that is done once for a run and then kept.
    """
    project = Project(folder)
    with Store(folder / ".oloproof") as store:
        oldest, old, new = (_stored_run(store, seed, cases) for seed in range(3))
    run, compared, middle = f"/runs/{new}", f"baseline={old}", cases // 2
    pages = {
        "run": run,
        "comparison": f"{run}?{compared}",
        "case list": f"{run}/cases",
        "case list, last page": f"{run}/cases?page={max(1, cases // 50)}",
        "case list, filtered": f"{run}/cases?show=failed&criterion=correct&slice=region%3Dr1",
        "broken cases": f"{run}/cases?show=broke&{compared}",
        "search, one match": f"{run}/cases?q=case-{cases - 1}",
        "case": f"{run}/cases/{middle}",
        "case, before and after": f"{run}/cases/{middle}?{compared}",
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
        for name, path in pages.items():
            first, *later = (_open(web, path) for _ in range(1 + _REPEATS))
            seconds[name] = max(first, statistics.median(later))
        while "Refresh" in web.get("/").headers:
            time.sleep(0.2)
        started, unread = time.perf_counter(), f"{run}?baseline={oldest}"
        status = web.get(unread).status_code
        seconds["waiting page of a comparison not yet read"] = time.perf_counter() - started
        while status == 202:
            status = web.get(unread).status_code
        seconds["once: read another comparison"] = time.perf_counter() - started
    return seconds


def _open(web, path):
    started = time.perf_counter()
    reply = web.get(path)
    assert reply.status_code == 200, (path, reply.status_code)
    return time.perf_counter() - started


def _stored_run(store, seed, cases):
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
    )
    store.add_run(run)
    return run.id
