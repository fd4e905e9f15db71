"""The store loses no row, and brings version 1 up to date."""

import json
import resource
import shutil
import signal
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from msgspec.structs import replace

from oloproof.model.case import Execution
from oloproof.run_file import decode_run
from oloproof.store import Store
from tests.support.runs import run_of

VERSION_1 = Path(__file__).parents[1] / "fixtures/v1"


@contextmanager
def full_disk():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def execute(folder, statement):
    with closing(sqlite3.connect(folder / "store.db")) as database, database:
        return database.execute(statement).fetchall()


def test_rows_outlast_a_write_that_fails(tmp_path):
    run = run_of([1, 0, 0, 1])
    with Store(tmp_path) as store, store.recording(replace(run, status="running")):
        for position, record in enumerate(run.cases):
            store.put_case(run.id, position, record)
        with pytest.raises(sqlite3.OperationalError), full_disk():
            store.flush()
        store.close_run(run)
        assert store.load(run.id) == run


def test_a_run_with_a_row_missing_is_not_complete(tmp_path):
    run = run_of([1, 1, 0])
    with Store(tmp_path) as store:
        store.add_run(run)
        execute(tmp_path, "DELETE FROM cases WHERE position = 2")
        assert store.load(run.id).status == "interrupted"


def test_outputs_are_dropped_by_prefix(tmp_path):
    keys = ["a c1 first", "a c1 答", "a c10 first", "a c% first", "b c1 first"]
    with Store(tmp_path) as store:
        for key in keys:
            store.put_execution(key, Execution("answer"))
    with Store(tmp_path) as store:
        assert store.drop_executions(["a c1 ", "a c_ "]) == 2
        assert [key for key in keys if store.execution(key)] == keys[2:]


@pytest.fixture
def old_store(tmp_path):
    return shutil.copytree(VERSION_1 / "store", tmp_path / "store")


def test_token_counts_move_to_usage(old_store):
    query = "SELECT sum(json_extract(CAST(record AS TEXT), '$.attempts[0].verdicts.good.{}')) "
    ((before,),) = execute(old_store, query.format("facts.input_tokens") + "FROM cases")
    with Store(old_store) as store:
        runs = [store.load(listing.header.id) for listing in store.listings()]
    verdicts = [v for run in runs for r in run.cases for v in r.attempts[0].verdicts.values()]
    assert sum(verdict.usage.input_tokens for verdict in verdicts if verdict.usage) == before > 0
    assert not any("input_tokens" in verdict.facts for verdict in verdicts)
    assert [run.status for run in runs] == ["complete", "complete"]


def test_a_run_that_lost_rows_in_version_1_is_not_complete(old_store):
    execute(old_store, "DELETE FROM cases WHERE run = 2 AND position > 20")
    with Store(old_store) as store:
        assert [listing.header.status for listing in store.listings()] == [
            "interrupted",
            "complete",
        ]


def test_a_verdict_on_masked_text_is_not_trusted(old_store):
    document = json.loads((VERSION_1 / "project/run.json").read_bytes())
    masked = document["run"]["cases"][1]
    masked["attempts"][0]["execution"] |= {"scrubbed": True, "media": []}
    stored = json.dumps(masked).encode().hex()
    execute(old_store, f"UPDATE cases SET record = X'{stored}' WHERE position = 1")
    ((cached,),) = execute(old_store, "SELECT count(*) FROM judgments")
    with Store(old_store) as store:
        from_store = store.load(store.latest("demo"))
        assert store.case_states(from_store.id) == {"passed": 14, "failed": 8, "missing": 2}
    assert execute(old_store, "SELECT count(*) FROM judgments") == [(cached - 1,)]
    for run in (from_store, decode_run(json.dumps(document).encode(), "run.json")):
        verdicts = run.cases[1].attempts[0].verdicts
        assert (verdicts["good"].outcome, verdicts["correct"].outcome) == ("missing", "passed")
