"""The runs that a site shows, and what it has worked out about each."""

import tempfile
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
from msgspec import msgpack
from msgspec.structs import asdict, replace

from oloproof.engine import comparison
from oloproof.files import ProjectFiles
from oloproof.gate.rule_kinds import check_rules
from oloproof.judges.files import FOLDER, with_validations
from oloproof.judges.labels import draw_sample
from oloproof.model.case import CaseRecord
from oloproof.model.errors import ConfigError
from oloproof.model.policy import Policy
from oloproof.model.run import Alignment, Metric, Run, RunStatus, SystemInfo
from oloproof.model.validation import Draw
from oloproof.model.values import Record, as_json, digest
from oloproof.report.escape import quote
from oloproof.report.view import summarise
from oloproof.run_file import decode_case, read_run
from oloproof.store import RUN_NUMBER, Store, store_folder
from oloproof.suite.policy import project_files
from oloproof.suite.suite import load_suite
from oloproof.workbench.client import Decided
from oloproof.workbench.overview import Overview, build_overview, search_texts

T = TypeVar("T")

MAX_SAMPLE = 1000
_QUICKLY_READ = 5000
"""A page waits for a run of up to this many cases. For a larger one it asks for patience."""
_CASES_OF_RUN = f"FROM cases WHERE run = {RUN_NUMBER}"
_KEEP = "REPLACE INTO overviews VALUES (?, ?, ?, ?)"
_KEPT = "SELECT overview FROM overviews WHERE (run, baseline, fingerprint) = (?, ?, ?)"
# The times of the source files stand for a version, since two commits can share a version number.
_CODE_VERSION = digest(
    sorted(p.stat().st_mtime_ns for p in Path(__file__).parents[1].rglob("*.py"))
)


class NotFoundError(ConfigError):
    """An address names nothing that is here."""


class NotReadyError(Exception):
    """The page will have something to show in a moment. The message says what it waits for."""


class Listing(Record, frozen=True):
    """The few fields of a run's header that name it."""

    id: str
    project: str
    created_at: str
    status: RunStatus
    system: SystemInfo


class BrowsableStore(Store):
    """A store that also answers the queries that only the pages make."""

    def __init__(self, folder: Path, pause: threading.Lock) -> None:
        super().__init__(folder)
        self._pause = pause
        self._held: set[str] = set()

    def has_run(self, run_id: str) -> bool:
        """A run that was found is not looked up again, since none is ever removed."""
        if run_id not in self._held and super().has_run(run_id):
            self._held.add(run_id)
        return run_id in self._held

    def _records(self, run_id: str) -> Iterator[bytes]:
        """A run's stored cases. Reading them stops while a page holds the pause."""
        for record in super()._records(run_id):
            with self._pause:
                pass
            yield record

    def rows(self, query: str, *values: object) -> list[Any]:
        with self._database:
            return self._database.execute(query, values).fetchall()


class Library:
    """Runs are handed out as headers, without their cases."""

    def __init__(self, folders: Sequence[Path], config: Path | None = None) -> None:
        """With a `config`, runs are decided by the policy and the validations beside it."""
        self.folders, self._config = folders, config
        # Background work has its own turn, so that it never delays a page that is being opened.
        self._foreground, self._background = threading.Semaphore(3), threading.Semaphore(1)
        self.pause = threading.Lock()
        """While a page holds this, no run is read, since that would slow the page."""
        self._building: dict[str, Future[bytes]] = {}
        self._lock, self._of_thread = threading.Lock(), threading.local()
        self._headers: dict[str, Run] = {}
        self._checksums: dict[str, int] = {}
        self._listings: dict[str, Listing] = {}
        self._validated: dict[str, tuple[object, tuple[Metric, ...]]] = {}

    def run_ids(self) -> list[str]:
        """Newest first."""
        rows = (row for store in self._stores() for row in store.rows("SELECT id FROM runs"))
        return sorted({run_id for (run_id,) in rows}, reverse=True)

    def header(self, run_id: str) -> Run:
        """A run without its cases or regraded verdicts. It is decoded again only if it changes."""
        [(stored,)] = self._rows(run_id, "SELECT header FROM runs WHERE id = ?")
        checksum, run = zlib.crc32(stored), self._headers.get(run_id)
        if run is None or run.status == "running" or self._checksums[run_id] != checksum:
            run = self._store_of(run_id).header(run_id)
            run = replace(run, alignment=run.alignment and Alignment(run.alignment.baseline_id))
            self._checksums[run_id], self._headers[run_id] = checksum, run
        return run

    def load(self, run_id: str) -> Run:
        run = self._store_of(run_id).load(run_id)
        getattr(self._of_thread, "loaded", []).extend(run.cases)
        return run

    def own_baseline(self, run: Run) -> Run | None:
        """The baseline that `run` was decided against, if it is here."""
        with suppress(NotFoundError):
            return self.header(comparison.remembered_baseline(run) or "")
        return None

    def listings(self) -> list[Listing]:
        """Every run, newest first."""
        known = as_json([run.id for run in [*self._listings.values()] if run.status != "running"])
        query = "SELECT id, header FROM runs WHERE id NOT IN (SELECT value FROM json_each(?))"
        for store in self._stores():
            for run_id, header in store.rows(query, known):
                self._listings[run_id] = msgspec.json.decode(header, type=Listing)
        return [self._listings[run_id] for run_id in self.run_ids() if run_id in self._listings]

    def baselines_for(self, run: Run) -> list[Listing]:
        others = (other for other in self.listings() if other.id != run.id)
        return [o for o in others if o.project == run.project and o.status == "complete"]

    def size(self, run_id: str) -> int:
        query = f"SELECT coalesce(max(position) + 1, 0) {_CASES_OF_RUN}"
        return int(self._rows(run_id, query)[0][0])

    def cases(self, run_id: str, positions: Sequence[int]) -> dict[int, CaseRecord]:
        """The cases at `positions`, in that order."""
        chosen = "position IN (SELECT value FROM json_each(?))"
        query = f"SELECT position, record {_CASES_OF_RUN} AND {chosen}"
        found = dict(self._rows(run_id, query, as_json(list(positions))))
        return {
            position: decode_case(found[position]) for position in positions if position in found
        }

    def case(self, run_id: str, position: int) -> CaseRecord:
        if record := self.cases(run_id, [min(position, 2**32)]).get(position):
            return record
        raise NotFoundError("This run has no such case.")

    def position_of(self, run: Run, case_id: str, likely: int = 0) -> int | None:
        """Find a case by its id: at the `likely` position, or else by the checksums of the ids."""

        def checksums() -> bytes:
            found = np.zeros(self.size(run.id), np.uint32)
            for position, name in self._rows(run.id, f"SELECT position, id {_CASES_OF_RUN}"):
                found[position] = zlib.crc32(name.encode())
            return found.tobytes()

        def guesses() -> Iterator[int]:
            yield likely
            kept = np.frombuffer(self._kept(run, "ids", (), bytes, checksums), np.uint32)
            yield from np.flatnonzero(kept == zlib.crc32(case_id.encode())).tolist()

        query = f"SELECT 1 {_CASES_OF_RUN} AND position = ? AND id = ?"
        return next((at for at in guesses() if self._rows(run.id, query, at, case_id)), None)

    def overview(self, run: Run, baseline: Run | None, wait_s: float | None = 0.01) -> Overview:
        """Decide `run` as `oloproof gate` would, but without calling a model."""
        policy = run.policy
        if self._config:
            files = project_files(self._config)
            run = replace(run, metrics=self._with_validations(run.metrics, files))
            policy = _fitting(comparison.present_policy(run, files), run)

        def build() -> Overview:
            whole = replace(self.load(run.id), metrics=run.metrics)
            return self._decide(whole, baseline and self.load(baseline.id), policy)

        name = baseline.id if baseline else ""
        return self._kept(run, name, (self._checksums.get(name), policy), Overview, build, wait_s)

    def sample(self, run: Run, criterion: str) -> list[Draw]:
        """The outputs to label, in order."""

        def build() -> list[Draw]:
            return draw_sample(self.load(run.id), criterion, MAX_SAMPLE)

        return self._kept(run, f"sample/{criterion}", (), list[Draw], build)

    def texts(self, run: Run) -> list[str]:
        """For each case, the text that a search reads."""
        return self._kept(run, "search", (), list[str], lambda: search_texts(self.load(run.id)))

    def keep_decision(self, run: Run, decided: Decided) -> None:
        """Keep a decision that was made on more evidence than the run holds here."""
        against = comparison.remembered_baseline(run) or ""
        self._rows(run.id, _KEEP, "pushed", against, msgpack.encode(decided))

    def prepare(self, run_id: str) -> None:
        """Decide a run before anyone opens it. An error is left for its page to show."""
        run = self.header(run_id)
        self.listings()
        with suppress(NotReadyError, ConfigError):
            self.overview(run, self.own_baseline(run), wait_s=None)

    def start(self, work: Callable[[], T]) -> Future[T]:
        """Begin work that someone is waiting for."""
        return _in_turn(self._foreground, work)

    def wait_for(self, work: Future[T], run: Run, doing: str, wait_s: float | None = 0.01) -> None:
        """Wait for work on a small run. For a large one, raise NotReadyError after `wait_s`."""
        if not wait([work], None if wait_s and self.size(run.id) <= _QUICKLY_READ else wait_s).done:
            raise NotReadyError(doing)

    def _with_validations(
        self, metrics: tuple[Metric, ...], files: ProjectFiles
    ) -> tuple[Metric, ...]:
        """The labels are read again only when a file changes, since many runs share them."""
        stats = (path.stat() for path in files.root.glob(f"{FOLDER}/*/*.jsonl"))
        state = sorted((stat.st_ino, stat.st_mtime_ns, stat.st_size) for stat in stats)
        key = digest(metrics)
        known, validated = self._validated.get(key, (None, metrics))
        if known != state:
            validated = with_validations(metrics, files)
            self._validated[key] = state, validated
        return validated

    def _decide(self, run: Run, baseline: Run | None, policy: Policy) -> Overview:
        unlike = baseline is not None and not (
            comparison.remembered_baseline(run) == baseline.id
            or comparison.graded_alike(run, baseline)
        )
        suite, uses_models = None, any(m.judged or m.served_by for m in run.metrics)
        if unlike and not uses_models and self._config and self._config.is_file():
            suite = load_suite(self._config)
        result = comparison.compare_runs(run, baseline, policy=policy, suite=suite)
        notes = []
        if not comparison.same_policy(policy, run.policy):
            notes.append("Decided by the present policy, which is not the one that it ran with.")
        if unlike and not (result.run.alignment and result.run.alignment.regraded):
            notes.append(
                "The baseline was graded differently, so some cases may not be compared. "
                f"{quote('oloproof compare')} grades it again; a page never calls a model."
            )
        summary = summarise(result, limit=None)
        for (pushed,) in self._rows(run.id, _KEPT, "pushed", baseline.id if baseline else ""):
            decided = replace(summary, **asdict(msgpack.decode(pushed, type=Decided)))
            if decided.rulings != summary.rulings:
                notes.append(
                    "This was decided before the push, on numbers in the outputs that "
                    f"{quote('egress')} withheld. The lists of cases and slices leave those out."
                )
            summary = decided
        return build_overview(result, replace(summary, notes=[*summary.notes, *notes]))

    def _kept(
        self,
        run: Run,
        name: str,
        inputs: object,
        kind: type[T],
        build: Callable[[], T],
        wait_s: float | None = 0.01,
    ) -> T:
        """Return what `build` works out, which the store keeps until `run` or `inputs` change.

        For a large run, raise NotReadyError after `wait_s`. With 0, the work is only queued.
        """
        if run.status == "running":
            raise NotReadyError("This run is still going.")
        key = digest(_CODE_VERSION, run.id, self._checksums[run.id], run.metrics, name, inputs)
        if rows := self._rows(run.id, _KEPT, name, key):
            return msgpack.decode(rows[0][0], type=kind)

        def build_and_keep() -> bytes:
            loaded = self._of_thread.loaded = list[CaseRecord]()
            data = msgpack.encode(build())
            # Free the cases one at a time. Freeing a large run at once would stall every page.
            while loaded:
                loaded.pop()
            self._rows(run.id, _KEEP, name, key, data)
            with self._lock:
                del self._building[key]
            return data

        with self._lock:
            work = self._building.get(key)
            if work is None or (wait_s != 0 and work.cancel()):
                turns = self._background if wait_s == 0 else self._foreground
                work = self._building[key] = _in_turn(turns, build_and_keep)
        self.wait_for(work, run, f"Reading {self.size(run.id):,} cases. This is done once.", wait_s)
        if work.exception():
            self._building.pop(key, None)
        return msgpack.decode(work.result(), type=kind)

    def _rows(self, run_id: str, query: str, *values: object) -> list[Any]:
        """Run a query, whose first value is `run_id`, in the store that holds that run."""
        return self._store_of(run_id).rows(query, run_id, *values)

    def _store_of(self, run_id: str) -> BrowsableStore:
        for store in self._stores():
            if store.has_run(run_id):
                return store
        raise NotFoundError(f"There is no run `{run_id[:80]}` here.")

    def _stores(self) -> Iterator[BrowsableStore]:
        """The stores that exist. Each thread keeps them open until their files are replaced."""
        opened = vars(self._of_thread)
        for folder in self.folders:
            try:
                key = f"{folder}#{(folder / 'store.db').stat().st_ino}"
            except (FileNotFoundError, NotADirectoryError):
                continue
            if key not in opened:
                opened[key] = BrowsableStore(folder, self.pause)
            yield opened[key]


def _in_turn(turns: threading.Semaphore, work: Callable[[], T]) -> Future[T]:
    """Do `work` in a thread. Unlike a pool's, it does not keep a stopped server from exiting."""
    future: Future[T] = Future()

    def run() -> None:
        with turns:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work())
                except Exception as error:
                    future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def _fitting(policy: Policy, run: Run) -> Policy:
    """`policy`, or the run's own if that one names a metric which the run does not have."""
    try:
        check_rules(policy, run)
    except ConfigError:
        return run.policy
    return policy


@contextmanager
def project_library(config: Path, run_files: Sequence[Path]) -> Iterator[Library]:
    """The project's runs, and those of `run_files`, which go into a temporary store."""
    with ExitStack() as cleanup:
        folders = [store_folder(config.absolute().parent)]
        if run_files:
            temporary = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
            folders.append(Path(cleanup.enter_context(temporary)))
            with Store(folders[-1]) as store:
                for path in run_files:
                    store.add_run(read_run(path))
        yield Library(folders, config)
