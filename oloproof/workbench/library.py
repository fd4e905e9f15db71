"""The runs that a site shows, and their overviews, each made once and kept in the store."""

import tempfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from pathlib import Path

import msgspec
from msgspec.structs import replace

from oloproof.model.errors import ConfigError
from oloproof.model.evidence import CaseRecord
from oloproof.model.files import ProjectFiles
from oloproof.model.policy import Policy
from oloproof.model.run import Run
from oloproof.model.values import digest
from oloproof.store.browsing import BrowsableStore
from oloproof.store.run_file import read_run
from oloproof.store.store import store_folder
from oloproof.suite.judge_files import with_validations
from oloproof.suite.policy import load_policy, project_files
from oloproof.workbench.overview import FORMAT_VERSION, Overview, build_overview

# Two commits share a version number, and an overview must not outlive the code that made it.
_SOURCES = sorted(Path(__file__).parents[1].glob("*/*.py"))
_CODE_VERSION = digest(FORMAT_VERSION, [path.stat().st_mtime_ns for path in _SOURCES])
_decode = msgspec.msgpack.Decoder(Overview).decode


class NotFoundError(ConfigError):
    """An address names nothing that is here."""


class Library:
    """Runs are handed out as headers, without their cases."""

    def __init__(self, folders: Sequence[Path], project: ProjectFiles | None = None) -> None:
        """With a `project`, runs are decided by its present policy and validations."""
        self._folders, self._project = folders, project
        # Work that nobody has asked for yet never stands in the way of work that someone has.
        self._asked, self._unasked = ThreadPoolExecutor(3), ThreadPoolExecutor(1)
        self._building: dict[str, Future[Overview]] = {}
        self._lock = threading.Lock()

    def close(self) -> None:
        for pool in (self._asked, self._unasked):
            pool.shutdown(cancel_futures=True)

    def run_ids(self) -> list[str]:
        """Newest first."""
        return sorted({i for store in self._stores() for i in store.run_ids()}, reverse=True)

    @contextmanager
    def store_of(self, run_id: str) -> Iterator[BrowsableStore]:
        for store in self._stores():
            if store.has_run(run_id):
                yield store
                store.flush()
                return
        raise NotFoundError(f"There is no run `{run_id[:80]}` here.")

    def header(self, run_id: str) -> Run:
        with self.store_of(run_id) as store:
            return store.header(run_id)

    def load(self, run_id: str) -> Run:
        with self.store_of(run_id) as store:
            return store.load(run_id)

    def size(self, run_id: str) -> int:
        with self.store_of(run_id) as store:
            return store.size(run_id)

    def cases(self, run_id: str, positions: Iterable[int]) -> dict[int, CaseRecord]:
        with self.store_of(run_id) as store:
            return store.cases_at(run_id, positions)

    def case(self, run_id: str, position: int) -> CaseRecord:
        if record := self.cases(run_id, [min(position, 2**32)]).get(position):
            return record
        raise NotFoundError("This run has no such case.")

    def baselines_for(self, run: Run, among: int = 30) -> list[Run]:
        """The run that it was compared with, then the runs before it, then those after."""
        ids = self.run_ids()
        own = run.alignment and run.alignment.baseline_id
        ids.sort(key=lambda run_id: (run_id != own, run_id > run.id))
        others = (self.header(run_id) for run_id in ids[:among] if run_id != run.id)
        return [o for o in others if o.project == run.project and o.status == "complete"]

    def policy(self) -> Policy:
        return load_policy(self._project) if self._project else Policy()

    def overview(
        self, run: Run, baseline: Run | None, policy: Policy, wait_s: float | None
    ) -> Overview | None:
        """None if it is not ready in time. With no time to wait, it is only queued."""
        if self._project:
            run = replace(run, metrics=with_validations(run.metrics, self._project))
        key = run.id, baseline.id if baseline else "", digest(_CODE_VERSION, run, baseline, policy)
        with self.store_of(run.id) as store:
            if kept := store.overview(*key):
                return _decode(kept)

        def build() -> Overview:
            whole = replace(run, cases=self.load(run.id).cases)
            overview = build_overview(whole, baseline and self.load(baseline.id), policy)
            with self.store_of(run.id) as store:
                store.put_overview(*key, msgspec.msgpack.encode(overview))
            with self._lock:
                del self._building[key[2]]
            return overview

        with self._lock:
            work = self._building.get(key[2])
            if work is None or (wait_s != 0 and work.cancel()):
                pool = self._unasked if wait_s == 0 else self._asked
                work = self._building[key[2]] = pool.submit(build)
        if wait_s == 0 or not wait([work], wait_s).done:
            return None
        if work.exception():
            self._building.pop(key[2], None)
        return work.result()

    def prepare(self, run_id: str) -> None:
        """Work out a run and its likeliest comparison before anyone opens them."""
        run, policy = self.header(run_id), self.policy()
        if run.status != "running":
            for baseline in [None, *self.baselines_for(run)[:1]]:
                self.overview(run, baseline, policy, None)

    def _stores(self) -> Iterator[BrowsableStore]:
        for folder in self._folders:
            if (folder / "store.db").exists():
                with BrowsableStore(folder) as store:
                    yield store


@contextmanager
def project_library(config: Path, run_files: Sequence[Path]) -> Iterator[Library]:
    """Run files go into a store that lasts as long as the library. The project's copy wins."""
    files = project_files(config)
    with ExitStack() as cleanup:
        folders = [store_folder(files.root)]
        if run_files:
            folders.append(Path(cleanup.enter_context(tempfile.TemporaryDirectory())))
            with BrowsableStore(folders[-1]) as store:
                for path in run_files:
                    store.add_run(read_run(path))
        library = Library(folders, files)
        cleanup.callback(library.close)
        yield library
