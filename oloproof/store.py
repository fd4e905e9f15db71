"""The SQLite store beside a suite, which holds its runs and caches."""

import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec
from filelock import FileLock, Timeout
from msgspec.structs import replace

from oloproof.files import ProjectFiles
from oloproof.model.case import CaseRecord, Execution, Verdict
from oloproof.model.errors import ConfigError, OloproofError
from oloproof.model.run import Run
from oloproof.model.values import digest
from oloproof.run_file import decode_case, decode_cases, read_run, upgrade_case, was_masked
from oloproof.settings import YamlDocument

FORMAT_VERSION = 2
RUN_NUMBER = "(SELECT number FROM runs WHERE id = ?)"

_SCHEMA = f"""
BEGIN;
CREATE TABLE runs (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    header BLOB NOT NULL,  -- the run without its cases
    plan BLOB,             -- every case as it stood before the first call; NULL once closed
    project TEXT,
    size INTEGER,          -- how many cases it has
    only_baseline INTEGER  -- it is here only as another run's baseline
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
_PUT_CASE = f"INSERT OR REPLACE INTO cases VALUES ({RUN_NUMBER}, ?, ?, ?, ?)"
_JUDGMENTS_PER_BATCH = 5000

_encode = msgspec.json.Encoder().encode
_decode_header = msgspec.json.Decoder(Run).decode
_decode_execution = msgspec.json.Decoder(Execution).decode
_decode_verdicts = msgspec.json.Decoder(dict[str, Verdict]).decode


class RunListing(NamedTuple):
    header: Run
    """The run without its cases."""
    states: dict[str, int]
    """How many cases passed, failed and are missing."""


class Store:
    """One connection. Writes are queued until `flush`, so no lock is held while a run waits."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._database = connect(folder)
        self._queued: list[tuple[str, tuple[Any, ...]]] = []
        self._cheap_judgments: list[tuple[str, tuple[Any, ...]]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._queued += self._cheap_judgments
        try:
            self.flush()
        finally:
            self._database.close()

    def flush(self) -> None:
        """Commit the queued writes together. If that fails, all of them stay queued."""
        if not self._queued:
            return
        self._database.commit()  # Ends the caches' read, which another writer may have outdated.
        with self._database:
            for statement, values in self._queued:
                self._database.execute(statement, values)
        self._queued = []

    # The caches of outputs and verdicts.

    def execution(self, key: str) -> Execution | None:
        row = self._cached("SELECT execution FROM executions WHERE key = ?", key)
        return _decode_execution(row[0]) if row else None

    def put_execution(self, key: str, execution: Execution) -> None:
        """Cache an output. A failure evicts the older one, which no longer speaks for the key."""
        if execution.failure:
            self._queue("DELETE FROM executions WHERE key = ?", key)
        else:
            self._queue("INSERT OR REPLACE INTO executions VALUES (?, ?)", key, _encode(execution))

    def files_read(self, system: str) -> dict[str, str]:
        """The digest of each file that a system read for its cached outputs, by name."""
        query = "SELECT execution FROM executions WHERE key BETWEEN ? AND ?"
        rows = self._all(query, f"{system}/", f"{system}/\U0010ffff") if self._has_caches else []
        return dict(_decode_execution(row).output for row in rows)

    def put_files_read(self, system: str, digests: dict[str, str]) -> None:
        """Keep these among the outputs whose keys start with `system`, to be evicted with them."""
        for name, seen in digests.items():
            self.put_execution(f"{system}/{name}", Execution([name, seen]))

    def drop_executions(self, prefixes: Iterable[str]) -> int:
        """Evict every output whose key starts with one of `prefixes`, and count them."""
        if not self._has_caches:
            return 0
        self._database.commit()
        with self._database:
            statement = "DELETE FROM executions WHERE key BETWEEN ? AND ?"
            ranges = ((prefix, f"{prefix}\U0010ffff") for prefix in prefixes)
            return self._database.executemany(statement, ranges).rowcount

    def judgments(self, key: str) -> dict[str, Verdict]:
        """The verdicts on one answer to one case, by evaluator version."""
        row = self._cached("SELECT verdicts FROM judgments WHERE key = ?", key)
        return _decode_verdicts(row[0]) if row else {}

    def put_judgments(self, key: str, verdicts: dict[str, Verdict], costly: bool) -> None:
        """Cache verdicts. Cheap ones wait for a full batch, which is faster to index."""
        statement = "INSERT OR REPLACE INTO judgments VALUES (?, ?)"
        self._cheap_judgments.append((statement, (key, _encode(verdicts))))
        if costly or len(self._cheap_judgments) >= _JUDGMENTS_PER_BATCH:
            self._queued += sorted(self._cheap_judgments)
            self._cheap_judgments = []

    @cached_property
    def _has_caches(self) -> bool:
        """False if the store was empty when opened, as in CI. Every lookup is then skipped."""
        query = "SELECT 1 FROM executions UNION ALL SELECT 1 FROM judgments LIMIT 1"
        return self._one(query) is not None

    def _cached(self, query: str, key: str) -> Any:
        """Look a key up. Lookups between two flushes share one transaction and its file locks."""
        if not self._has_caches:
            return None
        if not self._database.in_transaction:
            self._database.execute("BEGIN")
        return self._one(query, key)

    # Writing runs.

    @contextmanager
    def recording(self, plan: Run) -> Iterator[None]:
        """Open a run. The lock dies with the process, which is how a killed run is noticed."""
        with self._lock(plan.id):
            self._put_header(plan)
            self._queue("UPDATE runs SET plan = ? WHERE id = ?", _encode(plan.cases), plan.id)
            self.flush()
            yield
        Path(self._lock(plan.id).lock_file).unlink(missing_ok=True)

    def put_case(self, run_id: str, position: int, record: CaseRecord) -> None:
        self._queue(_PUT_CASE, run_id, position, record.id, record.state, _encode(record))

    def close_run(self, run: Run) -> None:
        """Record how the run ended, and the cases that it does not count as called."""
        for position, record in enumerate(run.cases):
            if not record.attempts:
                self.put_case(run.id, position, record)
        self._put_header(run)
        self.flush()

    def add_run(self, run: Run) -> None:
        """Take in a finished run from elsewhere, replacing an earlier copy of it."""
        self._put_run(run)
        self.flush()

    def keep_as_baseline(self, run: Run) -> None:
        """Hold a run only so that it is at hand as a baseline. It is never `latest`."""
        if not self.has_run(run.id):
            self._put_run(run)
        self._queue("UPDATE runs SET only_baseline = 1 WHERE id = ?", run.id)

    def remember_decision(self, run: Run, baseline: Run | None) -> None:
        """Note in a stored run's header what it was decided by, and keep its baseline at hand."""
        if baseline and not self.has_run(baseline.id):
            self.keep_as_baseline(baseline)
        fields = ("metrics", "policy", "options", "alignment", "history")
        header = replace(self.header(run.id), **{name: getattr(run, name) for name in fields})
        self._queue("UPDATE runs SET header = ? WHERE id = ?", _encode(header), run.id)

    def _put_run(self, run: Run) -> None:
        self._put_header(run)
        self._queue(f"DELETE FROM cases WHERE run = {RUN_NUMBER}", run.id)
        self._queue("DELETE FROM overviews WHERE ? IN (run, baseline)", run.id)
        for position, record in enumerate(run.cases):
            self.put_case(run.id, position, record)

    def _put_header(self, run: Run) -> None:
        statement = (
            "INSERT INTO runs (id, header, project, size) VALUES (?, ?, ?, ?) ON CONFLICT (id) "
            "DO UPDATE SET header = excluded.header, size = excluded.size, plan = NULL"
        )
        self._queue(statement, run.id, _encode(replace(run, cases=())), run.project, len(run.cases))

    # Reading runs.

    def has_run(self, run_id: str) -> bool:
        return self._one("SELECT 1 FROM runs WHERE id = ?", run_id) is not None

    def listings(self, limit: int = -1) -> list[RunListing]:
        """Newest first."""
        ids = self._all("SELECT id FROM runs ORDER BY id DESC LIMIT ?", limit)
        return [RunListing(self.header(run_id), self.case_states(run_id)) for run_id in ids]

    def case_states(self, run_id: str) -> dict[str, int]:
        query = f"SELECT state, count(*) FROM cases WHERE run = {RUN_NUMBER} GROUP BY state"
        return dict(self._database.execute(query, (run_id,)).fetchall())

    def latest(self, project: str | None) -> str:
        """The id of the project's newest run. Without a name, there must be only one project."""
        query = "SELECT project, max(id) FROM runs WHERE only_baseline IS NULL GROUP BY project"
        newest: dict[str, str] = dict(self._database.execute(query).fetchall())
        if project is None and len(newest) == 1:
            (project,) = newest
        if project not in newest:
            raise ConfigError(
                f"`latest` is the newest run of {f'`{project}`' if project else 'one project'}, "
                f"and {self._folder} has runs of: {', '.join(newest) or 'none'}. Name the suite "
                "with --config, or make a run with `oloproof run`."
            )
        return newest[project]

    def resolve(self, reference: str) -> str:
        """The id meant by an id or a unique prefix."""
        prefix = "run_" + reference.upper().removeprefix("RUN_")
        query = "SELECT id FROM runs WHERE substr(id, 1, ?) = ? ORDER BY id DESC LIMIT 2"
        ids: list[str] = self._all(query, len(prefix), prefix)
        if not ids or prefix == "run_":
            raise ConfigError(
                f"No run or run file matches `{reference}` (store: {self._folder}). "
                "`oloproof runs` lists the runs."
            )
        if len(ids) > 1:
            raise ConfigError(f"`{reference}` matches {ids[0]} and {ids[1]}. Type more of the id.")
        return ids[0]

    def header(self, run_id: str) -> Run:
        """The run without its cases."""
        header = _decode_header(self._one("SELECT header FROM runs WHERE id = ?", run_id)[0])
        return self._close_if_killed(header) if header.status == "running" else header

    def load(self, run_id: str, beside: Iterable[CaseRecord] = ()) -> Run:
        header = self.header(run_id)
        if header.status == "running":
            raise ConfigError(f"{run_id} is still running. Wait for it, or name another run.")
        cases = decode_cases(self._records(run_id), beside)
        (size,) = self._one("SELECT size FROM runs WHERE id = ?", run_id)
        return replace(
            header, cases=cases, status=header.status if len(cases) == size else "interrupted"
        )

    def _close_if_killed(self, header: Run) -> Run:
        """Close a run as interrupted if no process holds its lock any more."""
        try:
            with self._lock(header.id).acquire(blocking=False):
                (plan,) = self._one("SELECT plan FROM runs WHERE id = ?", header.id)
                if plan is not None:
                    called = {r.id: r for r in decode_cases(self._records(header.id))}
                    planned = msgspec.json.decode(plan, type=list[CaseRecord])
                    cases = tuple(called.get(record.id, record) for record in planned)
                    rounds = max([header.replicates, *(len(record.attempts) for record in cases)])
                    self.close_run(
                        replace(header, cases=cases, replicates=rounds, status="interrupted")
                    )
        except Timeout:
            return header
        return self.header(header.id)

    def _records(self, run_id: str) -> Iterator[bytes]:
        query = f"SELECT record FROM cases WHERE run = {RUN_NUMBER} ORDER BY position"
        return (record for (record,) in self._database.execute(query, (run_id,)))

    def _lock(self, run_id: str) -> FileLock:
        return FileLock(self._folder / f"{run_id}.lock")

    def _queue(self, statement: str, *values: object) -> None:
        self._queued.append((statement, values))

    def _one(self, query: str, *values: object) -> Any:
        return self._database.execute(query, values).fetchone()

    def _all(self, query: str, *values: object) -> list[Any]:
        return [value for (value,) in self._database.execute(query, values)]


def connect(folder: Path) -> sqlite3.Connection:
    """Open the database, after creating it or bringing it to the present format."""
    path = folder / "store.db"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # Two first runs would otherwise race to create the tables.
        with FileLock(folder / "open.lock"):
            database = sqlite3.connect(path, timeout=60)
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version == 0:
                (folder / ".gitignore").write_text("*\n")
                database.execute("PRAGMA synchronous = OFF")  # There is nothing to lose yet.
                database.execute("PRAGMA journal_mode = WAL")
                database.executescript(_SCHEMA)
            elif version == 1:
                with database:
                    _upgrade_version_1(database)
    except (OSError, sqlite3.Error) as error:
        raise OloproofError(
            f"{path}: the store cannot be opened ({error}). Make the folder writable, move it "
            "aside, or set OLOPROOF_STORE to another folder."
        ) from None
    if version > FORMAT_VERSION:
        raise ConfigError(f"{path}: written by a newer Oloproof (format {version}). Upgrade.")
    # In WAL mode a commit then survives a killed process without waiting for the disk.
    database.execute("PRAGMA synchronous = NORMAL")
    database.execute("PRAGMA cache_size = -12000")
    database.execute("PRAGMA wal_autocheckpoint = 10000")
    return database


def _upgrade_version_1(database: sqlite3.Connection) -> None:
    """Bring every run to version 2 in one transaction, and evict what it must not reuse."""
    execute = database.execute
    execute("BEGIN IMMEDIATE")
    for column in ("project TEXT", "size INTEGER", "only_baseline INTEGER"):
        execute(f"ALTER TABLE runs ADD COLUMN {column}")
    for number, header in execute("SELECT number, header FROM runs").fetchall():
        run = _decode_header(header)
        rows = execute("SELECT rowid, record FROM cases WHERE run = ?", (number,)).fetchall()
        for row, stored in rows:
            record = upgrade_case(decode_case(stored), run)
            values = record.state, _encode(record), row
            execute("UPDATE cases SET state = ?, record = ? WHERE rowid = ?", values)
            database.executemany("DELETE FROM judgments WHERE key = ?", _masked_judgments(record))
        # Version 1 could lose rows when a write failed. Its count of calls then exceeds them.
        calls = run.cache.execution_hits + run.cache.execution_misses
        if run.status == "complete" and calls > len(rows) * run.replicates:
            run = replace(run, status="interrupted")
        execute(
            "UPDATE runs SET header = ?, project = ?, size = ? WHERE number = ?",
            (_encode(run), run.project, len(rows), number),
        )
    execute("DELETE FROM overviews")
    execute("PRAGMA user_version = 2")


def _masked_judgments(record: CaseRecord) -> Iterator[tuple[str]]:
    """The keys under which version 1 cached verdicts on this case's masked outputs."""
    reference = record.reference_digest, record.reference_files
    for attempt in filter(was_masked, record.attempts):
        for from_table in (False, True):
            yield (digest(record.input_digest, reference, attempt.execution.digest, from_table),)


def store_folder(project: Path) -> Path:
    return Path(os.environ.get("OLOPROOF_STORE") or project / ".oloproof")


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


def find_run(
    reference: str | Path,
    config: Path,
    beside: Iterable[CaseRecord] = (),
    project: str | None = None,
    warn: Callable[[str], None] | None = None,
) -> Run:
    """A run by its file, its id, a unique prefix or `latest`.

    `latest` is the newest run of `project`, by default the config's. `beside` and `warn` are
    those of `decode_run`.
    """
    path = Path(reference)
    if path.is_file() or path.suffix or len(path.parts) > 1:
        return read_run(path, beside, warn)
    with open_store(config) as store:
        if reference == "latest":
            return store.load(store.latest(project or _project_of(config)), beside)
        return store.load(store.resolve(str(reference)), beside)


def _project_of(config: Path) -> str | None:
    if not config.is_file():
        return None
    document = YamlDocument.read(ProjectFiles(Path.cwd()), config)
    name = document.data.get("project") if isinstance(document.data, dict) else None
    return document.spellings.get(("project",), name and str(name))
