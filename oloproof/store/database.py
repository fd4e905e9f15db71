"""Open the store's SQLite file."""

import sqlite3
from pathlib import Path

from filelock import FileLock

from oloproof.model.errors import ConfigError, OloproofError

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
