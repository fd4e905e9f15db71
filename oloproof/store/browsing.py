"""Read a few cases of a run without loading it."""

from collections.abc import Iterable, Iterator

from oloproof.model.evidence import CaseRecord
from oloproof.model.values import as_json
from oloproof.store.decoding import decode_case
from oloproof.store.store import RUN_NUMBER, Store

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
