"""Nothing that finished is lost, however a run ends."""

import os
import random
import signal
import sqlite3
import threading
import time

import pytest

from tests.support.project import NONE_BREAK, answering

WRONG = set(range(0, 120, 7))
FLOOR = {"id": "floor", "metric": "correct", "min": 0.7}


def stopped_after(project, service, calls, number, option="--reuse"):
    """Run until the service has had `calls` more calls, then send the signal."""
    reached, target = threading.Event(), len(service.calls) + calls

    def answer(request):
        if len(service.calls) >= target:
            reached.set()
            time.sleep(0.5)
        return answering(WRONG)(request)

    service.answer = answer
    process = project.start("run", option)
    assert reached.wait(30)
    os.kill(process.pid, number)
    finished = process.wait()
    service.answer = answering(WRONG)
    return finished


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_run_is_listed_and_resumes(project, serve, number):
    service = serve(None)
    project.suite(service.url, 120, [FLOOR], concurrency={"system": 1})
    stopped = stopped_after(project, service, 60, number)
    if number != signal.SIGKILL:
        assert stopped.code == 5
        assert "after 59 of 120 cases" in stopped.err
        assert "--reuse" in stopped.err
    assert "interrupted" in project.cli("runs").out
    assert project.cli("gate", "latest").code == 5
    assert project.cli("run", "--baseline", "latest").code == 2
    assert project.cli("run", "--reuse").code == 0
    assert len(service.calls) in (121, 122)  # The call in flight, and one whose reply just came.


@pytest.mark.parametrize("seed", range(3))
def test_runs_killed_at_random_points_end_as_an_undisturbed_one(project, serve, seed):
    service, chance = serve(answering(WRONG)), random.Random(seed)
    project.suite(service.url, 120, [FLOOR], replicates=2)
    undisturbed = project.cli("run", "--json", env={"OLOPROOF_STORE": "elsewhere"}).json
    service.requests.clear()
    for _ in range(3):
        number = chance.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
        stopped_after(project, service, chance.randrange(1, 60), number)
    resumed = project.cli("run", "--reuse", "--json").json
    assert [resumed[key] for key in ("metrics", "decisions")] == [
        undisturbed[key] for key in ("metrics", "decisions")
    ]
    assert len(service.calls) <= 240 + 3 * 16


def test_runs_in_one_folder_at_once_keep_the_store_whole(project, serve):
    project.suite(serve(answering(WRONG)).url, 120, [FLOOR])
    processes = [project.start("run", "--system-version", name) for name in "abc"]
    assert [process.wait().code for process in processes] == [0, 0, 0]
    assert project.cli("runs").out.count("102 passed · 18 failed · 0 missing") == 3
    database = sqlite3.connect(project.root / ".oloproof/store.db")
    assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    database.close()


def test_a_damaged_store_is_reported_and_left_as_it_is(project, serve):
    project.suite(serve(answering()).url)
    damaged = project.write(".oloproof/store.db", b"not a database" * 100)
    run = project.cli("run")
    assert (run.code, damaged.read_bytes()) == (5, b"not a database" * 100)
    assert "store.db" in run.err


def test_resuming_does_not_mix_in_an_earlier_deployment_of_the_same_version(project, serve):
    service = serve(answering())
    project.suite(service.url, 120, [FLOOR], concurrency={"system": 1})
    assert project.cli("run").code == 0
    stopped_after(project, service, 10, signal.SIGINT, "--fresh")
    resumed = project.cli("run", "--reuse", "--json").json
    assert resumed["metrics"]["correct"]["passed"] == 120 - len(WRONG)
    assert resumed["cache"]["execution_hits"] == 9


HOLDS = {
    "id": "holds",
    "metric": "correct",
    "kind": "non_inferiority",
    "margin": 0.1,
    "about": "these_cases",
}


def test_a_killed_run_under_auto_resumes_in_a_later_round(project, serve):
    service = serve(answering(WRONG))
    project.suite(service.url, 20, [HOLDS, FLOOR], replicates="auto", concurrency={"system": 1})
    undisturbed = project.cli("run", "--json", env={"OLOPROOF_STORE": "elsewhere"})
    needed = len(service.calls)
    service.requests.clear()
    stopped_after(project, service, 50, signal.SIGKILL)
    assert project.cli("gate", "latest").code == 5
    resumed = project.cli("run", "--reuse", "--json")
    assert resumed.json["metrics"] == undisturbed.json["metrics"]
    assert 50 < needed <= len(service.calls) <= needed + 2


def test_shards_under_auto_merge_and_gate(project, serve):
    service = serve(answering())
    project.suite(service.url, 30, [HOLDS, NONE_BREAK], replicates="auto")

    def merged(out, *against):
        for number in (1, 2):
            project.cli("run", "--shard", f"{number}/2", "--out", f"{number}.json", *against)
        assert project.cli("merge", "1.json", "2.json", "--out", out).code == 0

    merged("main.json")
    merged("same.json", "--baseline", "main.json")
    assert project.cli("compare", "same.json", "main.json").code == 0
    service.answer = answering(wrong={4})
    merged("worse.json", "--baseline", "main.json")
    compared = project.cli("compare", "worse.json", "main.json", "--json")
    assert (compared.code, compared.json["broke"]) == (1, ["c4"])
