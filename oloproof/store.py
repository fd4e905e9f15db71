"""The SQLite store beside a suite, which holds its runs and caches."""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec
from filelock import FileLock, Timeout
from msgspec.structs import replace

from oloproof.model.case import CaseRecord, Execution, Verdict
from oloproof.model.errors import ConfigError, OloproofError
from oloproof.model.run import Run
from oloproof.model.values import as_json
from oloproof.run_file import decode_case, decode_cases, read_run

FORMAT_VERSION = 1

_SCHEMA = f"""
BEGIN;
CREATE TABLE runs (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    header BLOB NOT NULL,  -- the run without its cases
    plan BLOB              -- every case as it stood before the first call; NULL once closed
);
CREATE TABLE cases (
    run INTEGER NOT NULL REFERENCES runs,
    position INTEGER NOT NULL,
    id TEXT NOT NULL,
    state TEXT NOT NULL,
    record BLOB NOT NULL
);
CREATE UNIQUE INDEX cases_in_order ON cases (run, position);
CREATE TABLE executions (key TEXT PRIMARY KEY, execution BLOB NOT NULL);
CREATE TABLE judgments (key TEXT PRIMARY KEY, verdicts BLOB NOT NULL);
CREATE TABLE overviews (  -- what the workbench worked out about a run; safe to empty
    run TEXT NOT NULL,
    baseline TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    overview BLOB NOT NULL,
    PRIMARY KEY (run, baseline)
);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


def connect(folder: Path) -> sqlite3.Connection:
    path = folder / "store.db"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # Two first runs would otherwise race to create the tables.
        with FileLock(folder / "open.lock"):
            database = sqlite3.connect(path, timeout=60)
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version == 0:
                (folder / ".gitignore").write_text("*\n")
                database.execute("PRAGMA journal_mode = WAL")
                database.executescript(_SCHEMA)
    except (OSError, sqlite3.Error) as error:
        raise OloproofError(
            f"{path}: the store cannot be opened ({error}). Make the folder writable, move it "
            "aside, or set OLOPROOF_STORE to another folder."
        ) from None
    if version > FORMAT_VERSION:
        raise ConfigError(f"{path}: written by a newer Oloproof (format {version}). Upgrade.")
    # In WAL mode a commit then survives a killed process without waiting for the disk.
    database.execute("PRAGMA synchronous = NORMAL")
    database.execute("PRAGMA cache_size = -32000")
    database.execute("PRAGMA wal_autocheckpoint = 10000")
    return database


_encode = msgspec.json.Encoder().encode
_decode_header = msgspec.json.Decoder(Run).decode
_decode_plan = msgspec.json.Decoder(list[CaseRecord]).decode
_decode_execution = msgspec.json.Decoder(Execution).decode
_decode_verdicts = msgspec.json.Decoder(dict[str, Verdict]).decode

_BATCH = 5000
RUN_NUMBER = "(SELECT number FROM runs WHERE id = ?)"
_PUT_CASE = f"INSERT OR REPLACE INTO cases VALUES ({RUN_NUMBER}, ?, ?, ?, ?)"
_PUT_UNCALLED_CASE = _PUT_CASE.replace("REPLACE", "IGNORE")


class RunListing(NamedTuple):
    header: Run
    """The run without its cases."""
    states: dict[str, int]
    """How many cases passed, failed and are missing."""


def store_folder(project: Path) -> Path:
    return Path(os.environ.get("OLOPROOF_STORE") or project / ".oloproof")


class Store:
    """Writes are queued until `flush`, so that no lock is held while a run waits."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._database = connect(folder)
        self._queued: list[tuple[str, tuple[Any, ...]]] = []
        self._unhurried: list[tuple[str, tuple[Any, ...]]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._queued += self._unhurried
        self.flush()
        self._database.close()

    def flush(self) -> None:
        queued, self._queued = self._queued, []
        if not queued:
            return
        self._database.commit()  # Ends the caches' read, which another writer may have outdated.
        with self._database:
            for statement, values in queued:
                self._database.execute(statement, values)

    def execution(self, key: str) -> Execution | None:
        row = self._cached("SELECT execution FROM executions WHERE key = ?", key)
        return _decode_execution(row[0]) if row else None

    def drop_executions(self, keys: Iterable[str]) -> int:
        """Returns how many there were. The runs that made them still hold their outputs."""
        if not self._has_caches:
            return 0
        self._database.commit()
        with self._database:
            statement = "DELETE FROM executions WHERE key = ?"
            return self._database.executemany(statement, ((key,) for key in keys)).rowcount

    def put_execution(self, key: str, execution: Execution) -> None:
        """A failure evicts the older output, which no longer speaks for this version."""
        if execution.failure:
            self._queued.append(("DELETE FROM executions WHERE key = ?", (key,)))
        else:
            statement = "INSERT OR REPLACE INTO executions VALUES (?, ?)"
            self._queued.append((statement, (key, _encode(execution))))

    def judgments(self, key: str) -> dict[str, Verdict]:
        """The verdicts on one answer to one case, by evaluator version."""
        row = self._cached("SELECT verdicts FROM judgments WHERE key = ?", key)
        return _decode_verdicts(row[0]) if row else {}

    def put_judgments(self, key: str, verdicts: dict[str, Verdict], costly: bool) -> None:
        """The run keeps every verdict at once. In the cache, cheap ones wait for a full batch."""
        statement = "INSERT OR REPLACE INTO judgments VALUES (?, ?)"
        self._unhurried.append((statement, (key, _encode(verdicts))))
        if costly or len(self._unhurried) >= _BATCH:
            self._queued += sorted(self._unhurried)
            self._unhurried = []

    @contextmanager
    def recording(self, plan: Run) -> Iterator[None]:
        """Open a run. The lock dies with the process, which is how a killed run is noticed."""
        with self._lock(plan.id):
            row = plan.id, _encode(replace(plan, cases=())), _encode(plan.cases)
            self._queued.append(("INSERT INTO runs (id, header, plan) VALUES (?, ?, ?)", row))
            del row  # It is large, and this frame lasts as long as the run.
            self.flush()
            yield
        Path(self._lock(plan.id).lock_file).unlink(missing_ok=True)

    def put_case(self, run_id: str, position: int, record: CaseRecord) -> None:
        self._queued.append((_PUT_CASE, _case_row(run_id, position, record)))

    def close_run(self, run: Run) -> None:
        """Record how the run ended, and the cases that it does not count as called."""
        for position, record in enumerate(run.cases):
            if not record.attempts:
                self.put_case(run.id, position, record)
        self._close(run)

    def add_run(self, run: Run) -> None:
        """Take in a finished run from elsewhere, replacing an earlier copy of it."""
        self._queued += [
            ("INSERT OR IGNORE INTO runs (id, header) VALUES (?, '')", (run.id,)),
            (f"DELETE FROM cases WHERE run = {RUN_NUMBER}", (run.id,)),
            ("DELETE FROM overviews WHERE ? IN (run, baseline)", (run.id,)),
        ]
        for position, record in enumerate(run.cases):
            self.put_case(run.id, position, record)
        self._close(run)

    def listings(self, limit: int = -1) -> list[RunListing]:
        """Newest first."""
        query = "SELECT id FROM runs ORDER BY id DESC LIMIT ?"
        ids = [run_id for (run_id,) in self._database.execute(query, (limit,))]
        return [RunListing(self.header(run_id), self.case_states(run_id)) for run_id in ids]

    def case_states(self, run_id: str) -> dict[str, int]:
        query = f"SELECT state, count(*) FROM cases WHERE run = {RUN_NUMBER} GROUP BY state"
        return dict(self._database.execute(query, (run_id,)).fetchall())

    def resolve(self, reference: str) -> str:
        """The id meant by an id, a unique prefix or `latest`."""
        prefix = "" if reference == "latest" else "run_" + reference.upper().removeprefix("RUN_")
        query = "SELECT id FROM runs WHERE substr(id, 1, ?) = ? ORDER BY id DESC LIMIT 2"
        ids: list[str] = [row[0] for row in self._database.execute(query, (len(prefix), prefix))]
        if not ids:
            raise ConfigError(
                f"No run or run file matches `{reference}` (store: {self._folder}). "
                "`oloproof runs` lists the runs."
            )
        if prefix and len(ids) > 1:
            raise ConfigError(f"`{reference}` matches {ids[0]} and {ids[1]}. Type more of the id.")
        return ids[0]

    def header(self, run_id: str) -> Run:
        """The run without its cases."""
        header = _decode_header(self._one("SELECT header FROM runs WHERE id = ?", run_id)[0])
        return self._settle(header) if header.status == "running" else header

    def load(self, run_id: str, beside: Iterable[CaseRecord] = ()) -> Run:
        header = self.header(run_id)
        if header.status == "running":
            raise ConfigError(f"{run_id} is still running. Wait for it, or name another run.")
        query = f"SELECT record FROM cases WHERE run = {RUN_NUMBER} ORDER BY position"
        rows = self._database.execute(query, (run_id,))
        return replace(header, cases=decode_cases((record for (record,) in rows), beside))

    def _settle(self, header: Run) -> Run:
        """Close a run whose process has died."""
        try:
            with self._lock(header.id).acquire(blocking=False):
                (plan,) = self._one("SELECT plan FROM runs WHERE id = ?", header.id)
                if plan is not None:
                    self._queue_uncalled(header.id, _decode_plan(plan))
                    self._close(replace(header, status="interrupted"))
        except Timeout:
            return header
        return self.header(header.id)

    def _queue_uncalled(self, run_id: str, plan: Iterable[CaseRecord]) -> None:
        for position, record in enumerate(plan):
            self._queued.append((_PUT_UNCALLED_CASE, _case_row(run_id, position, record)))

    def _close(self, run: Run) -> None:
        header = _encode(replace(run, cases=()))
        statement = "UPDATE runs SET header = ?, plan = NULL WHERE id = ?"
        self._queued.append((statement, (header, run.id)))
        self.flush()

    def _lock(self, run_id: str) -> FileLock:
        return FileLock(self._folder / f"{run_id}.lock")

    @cached_property
    def _has_caches(self) -> bool:
        """In CI the store starts empty, and a run need not look for what it wrote itself."""
        query = "SELECT 1 FROM executions UNION ALL SELECT 1 FROM judgments LIMIT 1"
        return self._database.execute(query).fetchone() is not None

    def _cached(self, query: str, key: str) -> Any:
        """Lookups between two flushes share one transaction, and so one round of file locks."""
        if not self._has_caches:
            return None
        if not self._database.in_transaction:
            self._database.execute("BEGIN")
        return self._one(query, key)

    def _one(self, query: str, value: str) -> Any:
        return self._database.execute(query, (value,)).fetchone()


def _case_row(run_id: str, position: int, record: CaseRecord) -> tuple[Any, ...]:
    return run_id, position, record.id, record.state, _encode(record)


_OF_RUN = f"FROM cases WHERE run = {RUN_NUMBER}"


class BrowsableStore(Store):
    def run_ids(self) -> list[str]:
        return [run_id for (run_id,) in self._database.execute("SELECT id FROM runs")]

    def has_run(self, run_id: str) -> bool:
        return self._one("SELECT 1 FROM runs WHERE id = ?", run_id) is not None

    def size(self, run_id: str) -> int:
        (last,) = self._one(f"SELECT max(position) {_OF_RUN}", run_id)
        return 0 if last is None else int(last) + 1

    def cases_at(self, run_id: str, positions: Iterable[int]) -> dict[int, CaseRecord]:
        chosen = "position IN (SELECT value FROM json_each(?))"
        query = f"SELECT position, record {_OF_RUN} AND {chosen} ORDER BY position"
        rows = self._database.execute(query, (run_id, as_json(list(positions))))
        return {position: decode_case(record) for position, record in rows}

    def position_of(self, run_id: str, case_id: str, likely: int = 0) -> int | None:
        """Ids have no index, which would slow every run down. A good guess saves the scan."""
        for guess in (f"AND position = {likely:d}", ""):
            query = f"SELECT position {_OF_RUN} AND id = ? {guess}"
            if row := self._database.execute(query, (run_id, case_id)).fetchone():
                return int(row[0])
        return None

    def mentioning(self, run_id: str, text: str) -> Iterator[tuple[int, CaseRecord]]:
        """The cases whose record holds `text` anywhere, whatever its ASCII letter case."""
        self._database.execute(f"PRAGMA mmap_size = {2**31}")  # A scan then copies nothing.
        pattern = "".join("!" + c if c in "!%_" else c for c in as_json(text)[1:-1])
        holds = "CAST(record AS TEXT) LIKE ? ESCAPE '!'"
        query = f"SELECT position, record {_OF_RUN} AND {holds} ORDER BY position"
        for position, record in self._database.execute(query, (run_id, f"%{pattern}%")):
            yield position, decode_case(record)

    def overview(self, run_id: str, baseline_id: str, fingerprint: str) -> bytes | None:
        query = "SELECT overview FROM overviews WHERE (run, baseline, fingerprint) = (?, ?, ?)"
        row = self._database.execute(query, (run_id, baseline_id, fingerprint)).fetchone()
        return row[0] if row else None

    def put_overview(self, run_id: str, baseline_id: str, fingerprint: str, data: bytes) -> None:
        statement = "INSERT OR REPLACE INTO overviews VALUES (?, ?, ?, ?)"
        self._queued.append((statement, (run_id, baseline_id, fingerprint, data)))


def has_store(config: Path) -> bool:
    return (store_folder(config.absolute().parent) / "store.db").exists()


def open_store(config: Path) -> Store:
    """The store beside `config`. Reading never creates one."""
    if not has_store(config):
        raise ConfigError(
            f"There are no runs beside {config}. Make one with `oloproof run`, name the suite "
            "with --config, or check the path of the run file."
        )
    return Store(store_folder(config.absolute().parent))


def find_run(reference: str | Path, config: Path, beside: Iterable[CaseRecord] = ()) -> Run:
    """By run file, id, unique prefix or `latest`. What is equal is shared with `beside`."""
    path = Path(reference)
    if path.is_file() or path.suffix or len(path.parts) > 1:
        return read_run(path, beside)
    with open_store(config) as store:
        return store.load(store.resolve(str(reference)), beside)
