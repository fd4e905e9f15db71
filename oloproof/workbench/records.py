"""What a workspace keeps beside its runs. Tokens and sessions are kept only as digests."""

import re
import secrets
import sqlite3
import time
from collections.abc import Iterable, Sequence
from contextlib import closing
from hashlib import sha256
from pathlib import Path
from typing import Any

from oloproof.model.errors import ConfigError, suggest
from oloproof.store import connect
from oloproof.workbench.client import Collector, WorkspaceLabel

FORMAT_VERSION = 1
SESSION_S = 14 * 24 * 3600

_SCHEMA = f"""
PRAGMA journal_mode = WAL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS people (name TEXT PRIMARY KEY, token TEXT NOT NULL UNIQUE);
CREATE TABLE IF NOT EXISTS sessions (
    session TEXT PRIMARY KEY, person REFERENCES people ON DELETE CASCADE, ends REAL
);
CREATE TABLE IF NOT EXISTS collectors (
    project TEXT PRIMARY KEY, url TEXT, person REFERENCES people ON DELETE CASCADE
);
CREATE TABLE IF NOT EXISTS seals (
    run TEXT, position INTEGER, content TEXT, notes TEXT, PRIMARY KEY (run, position)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS labels (
    project, run, criterion, key, passed, by, at, PRIMARY KEY (project, criterion, key)
);
CREATE TABLE IF NOT EXISTS signing_keys (number INTEGER PRIMARY KEY, key BLOB);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


def _hashed(secret: str) -> str:
    return sha256(secret.strip().encode()).hexdigest()


class Records:
    def __init__(self, folder: Path, create: bool = True) -> None:
        self._path = folder / "workspace.db"
        if not create and not self._path.exists():
            raise ConfigError(f"{folder}: there is no workspace here. Name its folder with --data.")
        if not self._path.exists():
            connect(folder).close()
            self._path.touch(0o600)
            with closing(sqlite3.connect(self._path, timeout=60)) as database:
                database.executescript(_SCHEMA)
        if self._run("PRAGMA user_version")[0][0] > FORMAT_VERSION:
            raise ConfigError(f"{self._path}: written by a newer Oloproof. Upgrade.")

    def add_person(self, name: str) -> str:
        """Their token, which cannot be had again."""
        if not re.fullmatch(r"\w[\w .@'+-]{0,79}", name):
            raise ConfigError("A name is up to 80 letters, digits, spaces and . @ ' + - _ signs.")
        token = "olo_" + secrets.token_urlsafe(32)
        statement = "INSERT OR IGNORE INTO people VALUES (?, ?) RETURNING 1"
        if not self._run(statement, name, _hashed(token)):
            raise ConfigError(f"`{name}` has a token already. Revoke it to make another.")
        return token

    def revoke(self, name: str) -> None:
        if not self._run("DELETE FROM people WHERE name = ? RETURNING 1", name):
            raise ConfigError(f"`{name}` has no token. {suggest(name, self.people(), 'people')}")

    def people(self) -> list[str]:
        return [name for (name,) in self._run("SELECT name FROM people ORDER BY name")]

    def holder_of(self, token: str) -> str | None:
        return self._text("SELECT name FROM people WHERE token = ?", _hashed(token))

    def open_session(self, person: str) -> str:
        session, now = secrets.token_urlsafe(32), time.time()
        self._run("DELETE FROM sessions WHERE ends < ?", now)
        self._run(
            "INSERT INTO sessions VALUES (?, ?, ?)", _hashed(session), person, now + SESSION_S
        )
        return session

    def close_session(self, session: str) -> None:
        self._run("DELETE FROM sessions WHERE session = ?", _hashed(session))

    def person_in(self, session: str) -> str | None:
        query = "SELECT person FROM sessions WHERE session = ? AND ends > ?"
        return self._text(query, _hashed(session), time.time())

    def signing_key(self) -> bytes:
        self._run("INSERT OR IGNORE INTO signing_keys VALUES (1, ?)", secrets.token_bytes(32))
        return bytes(self._run("SELECT key FROM signing_keys")[0][0])

    def put_collector(self, collector: Collector, person: str) -> None:
        self._put("collectors", ((name, collector.url, person) for name in collector.projects), 3)

    def collector_of(self, project: str) -> str | None:
        return self._text("SELECT url FROM collectors WHERE project = ?", project)

    def put_seals(self, run_id: str, seals: Sequence[tuple[str, str]]) -> None:
        self._put("seals", ((run_id, position, *seal) for position, seal in enumerate(seals)), 4)

    def seal(self, run_id: str, position: int) -> tuple[str, str]:
        query = "SELECT content, notes FROM seals WHERE run = ? AND position = ?"
        content, notes = self._run(query, run_id, position)[0]
        return content, notes

    def put_label(self, project: str, label: WorkspaceLabel) -> None:
        row = project, label.run, label.criterion, label.key, label.passed, label.by, label.at
        self._put("labels", [row], 7)

    def labels(self, project: str) -> list[WorkspaceLabel]:
        return [
            WorkspaceLabel(run, criterion, key, None if passed is None else bool(passed), by, at)
            for _, run, criterion, key, passed, by, at in self._run(
                "SELECT * FROM labels WHERE project = ? ORDER BY at", project
            )
        ]

    def _text(self, query: str, *values: object) -> str | None:
        return next((text for (text,) in self._run(query, *values)), None)

    def _run(self, statement: str, *values: object) -> list[Any]:
        with closing(self._connect()) as database, database:
            return database.execute(statement, values).fetchall()

    def _put(self, table: str, rows: Iterable[Sequence[object]], width: int) -> None:
        statement = f"INSERT OR REPLACE INTO {table} VALUES ({', '.join('?' * width)})"
        with closing(self._connect()) as database, database:
            database.executemany(statement, rows)

    def _connect(self) -> sqlite3.Connection:
        database = sqlite3.connect(self._path, timeout=60)
        database.execute("PRAGMA foreign_keys = ON")
        return database
