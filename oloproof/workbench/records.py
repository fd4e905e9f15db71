"""What a workspace keeps beside its runs. Tokens and sessions are kept only as digests."""

import re
import secrets
import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import closing
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock

from oloproof.model.errors import ConfigError, suggest
from oloproof.model.run import Run
from oloproof.model.validation import Label
from oloproof.store import connect
from oloproof.workbench.client import Collector

FORMAT_VERSION = 2
SESSION_S = 14 * 24 * 3600
MAX_COLLECTORS = 10

_MIGRATIONS = [
    """
    CREATE TABLE people (name TEXT PRIMARY KEY, token TEXT NOT NULL UNIQUE);
    CREATE TABLE sessions (
        session TEXT PRIMARY KEY, person REFERENCES people ON DELETE CASCADE, ends REAL
    );
    CREATE TABLE collectors (project, url, person);
    CREATE TABLE seals (
        run TEXT, position INTEGER, content TEXT, notes TEXT, PRIMARY KEY (run, position)
    ) WITHOUT ROWID;
    CREATE TABLE labels (project, run, criterion, key, passed, by, at);
    CREATE TABLE signing_keys (number INTEGER PRIMARY KEY, key BLOB);
    """,
    # A project gets several collectors, which outlast their owner's token. Labels are only added.
    """
    ALTER TABLE collectors RENAME TO old_collectors;
    CREATE TABLE collectors (project, url, person, revoked, PRIMARY KEY (project, url));
    INSERT INTO collectors SELECT project, url, person, FALSE FROM old_collectors;
    DROP TABLE old_collectors;
    ALTER TABLE labels RENAME TO old_labels;
    CREATE TABLE labels (
        project, criterion, run,
        weighted,  -- whether the sample drew more of the rarer verdict; in format 1 none did
        label      -- JSON
    );
    CREATE INDEX labels_by_criterion ON labels (project, criterion);
    INSERT INTO labels
    SELECT project, criterion, run, FALSE, json_object(
        'key', key, 'by', by, 'at', at,
        'value', json(CASE passed WHEN 1 THEN 'true' WHEN 0 THEN 'false' ELSE 'null' END)
    ) FROM old_labels ORDER BY at;
    DROP TABLE old_labels;
    """,
]
"""The script at each index takes a workspace from that version to the next."""

_decode_label = msgspec.json.Decoder(Label).decode


def _hashed(secret: str) -> str:
    return sha256(secret.strip().encode()).hexdigest()


class Records:
    def __init__(self, folder: Path, create: bool = True) -> None:
        self._path = folder / "workspace.db"
        if not create and not self._path.exists():
            raise ConfigError(f"{folder}: there is no workspace here. Name its folder with --data.")
        connect(folder).close()
        with FileLock(folder / "open.lock"):
            self._path.touch(0o600)
            [(version,)] = self._run("PRAGMA user_version")
            if version > FORMAT_VERSION:
                raise ConfigError(f"{self._path}: written by a newer Oloproof. Upgrade.")
            if steps := "".join(_MIGRATIONS[version:]):
                with closing(self._connect()) as database:
                    database.execute("PRAGMA journal_mode = WAL")
                    done = f"PRAGMA user_version = {FORMAT_VERSION}"
                    database.executescript(f"BEGIN IMMEDIATE; {steps} {done}; COMMIT;")

    def add_person(self, name: str) -> str:
        """Returns the person's token. Only its digest is kept, so it cannot be shown again."""
        if not re.fullmatch(r"\w[\w .@'+-]{0,79}", name):
            raise ConfigError("A name is up to 80 letters, digits, spaces and . @ ' + - _ signs.")
        token = "olo_" + secrets.token_urlsafe(32)
        statement = "INSERT OR IGNORE INTO people VALUES (?, ?) RETURNING 1"
        if not self._run(statement, name, _hashed(token)):
            raise ConfigError(f"`{name}` has a token already. Revoke it to make another.")
        return token

    def revoke(self, name: str) -> list[str]:
        """Returns the addresses of the person's collectors, which get no more tickets."""
        if not self._run("DELETE FROM people WHERE name = ? RETURNING 1", name):
            raise ConfigError(f"`{name}` has no token. {suggest(name, self.people(), 'people')}")
        statement = "UPDATE collectors SET revoked = TRUE WHERE person = ? RETURNING url"
        return sorted({url for (url,) in self._run(statement, name)})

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
        rows = ((project, collector.url, person) for project in collector.projects)
        self._run_many("REPLACE INTO collectors VALUES (?, ?, ?, FALSE)", rows)

    def collectors(self, project: str, revoked: bool = False) -> dict[str, str]:
        """Who started each of the project's latest collectors, by its address."""
        query = "SELECT url, person FROM collectors WHERE (project, revoked) = (?, ?)"
        return dict(
            self._run(f"{query} ORDER BY rowid DESC LIMIT ?", project, revoked, MAX_COLLECTORS)
        )

    def put_seals(self, run_id: str, seals: Sequence[tuple[str, str]]) -> None:
        rows = ((run_id, position, *seal) for position, seal in enumerate(seals))
        self._run_many("REPLACE INTO seals VALUES (?, ?, ?, ?)", rows)

    def seal(self, run_id: str, position: int) -> tuple[str, str]:
        query = "SELECT content, notes FROM seals WHERE run = ? AND position = ?"
        content, notes = self._run(query, run_id, position)[0]
        return content, notes

    def add_label(self, run: Run, criterion: str, label: Label) -> None:
        row = run.project, criterion, run.id, msgspec.json.encode(label)
        self._run("INSERT INTO labels VALUES (?, ?, ?, TRUE, ?)", *row)

    def labels(self, project: str) -> dict[tuple[str, str, bool], list[Label]]:
        """Every label and undo, by criterion, run and whether that run's sample was weighted."""
        found = defaultdict(list)
        query = "SELECT criterion, run, weighted, label FROM labels WHERE project = ?"
        for criterion, run_id, weighted, label in self._run(f"{query} ORDER BY rowid", project):
            found[criterion, run_id, bool(weighted)].append(_decode_label(label))
        return found

    def labels_on(self, project: str, criterion: str) -> list[Label]:
        query = "SELECT label FROM labels WHERE (project, criterion) = (?, ?) ORDER BY rowid"
        return [_decode_label(label) for (label,) in self._run(query, project, criterion)]

    def _text(self, query: str, *values: object) -> str | None:
        return next((text for (text,) in self._run(query, *values)), None)

    def _run(self, statement: str, *values: object) -> list[Any]:
        with closing(self._connect()) as database, database:
            return database.execute(statement, values).fetchall()

    def _run_many(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        with closing(self._connect()) as database, database:
            database.executemany(statement, rows)

    def _connect(self) -> sqlite3.Connection:
        database = sqlite3.connect(self._path, timeout=60)
        database.execute("PRAGMA foreign_keys = ON")
        return database
