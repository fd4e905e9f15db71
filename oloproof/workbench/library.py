"""The runs that a site shows, with a kept overview of each."""

import tempfile
import threading
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from pathlib import Path

import msgspec
from msgspec.structs import replace

from oloproof.files import ProjectFiles
from oloproof.gate.decide import decide
from oloproof.gate.rule_kinds import check_rules
from oloproof.judges.files import with_validations
from oloproof.judges.labels import draw_sample
from oloproof.model.case import CaseRecord, CaseState
from oloproof.model.errors import ConfigError
from oloproof.model.policy import Policy, Rule
from oloproof.model.result import Result
from oloproof.model.run import Run
from oloproof.model.validation import Draw
from oloproof.model.values import Record, digest
from oloproof.report.view import MAX_ROWS, Summary, quote, summarise
from oloproof.run_file import read_run
from oloproof.store import BrowsableStore, store_folder
from oloproof.suite.policy import load_policy, project_files

FORMAT_VERSION = 1
MAX_SAMPLE = 1000
PREVIEWED = 10


class Overview(Record, frozen=True):
    summary: Summary
    groups: dict[str, bytes]
    """Packed positions of cases, by `STATE`, `STATE/CRITERION` or `slice/KEY=VALUE`."""
    slices: list[str]
    broke: dict[int, tuple[str, ...]]
    """The first few cases that broke, with the criteria on which they did."""
    samples: dict[str, list[Draw] | str]
    """For each judged criterion, the outputs to label or why there are none."""

    def positions(self, group: str) -> Sequence[int]:
        return array("I", self.groups.get(group, b""))


def build_overview(run: Run, baseline: Run | None, policy: Policy) -> Overview:
    """`policy` is the project's present one, which a run from before an edit may not fit."""
    notes = []
    try:
        check_rules(policy, run)
    except ConfigError:
        notes.append("The present policy does not fit this run, so the one it ran with decides.")
        policy = run.policy
    if policy.rules and _terms(policy) != _terms(run.policy):
        notes.append("Decided by the present policy, which is not the one that it ran with.")
    result = decide(run, policy if policy.rules else run.policy, baseline)
    if _awaits_regrading(result):
        notes.append(
            f"The baseline was graded differently. {quote('oloproof compare')} grades it again, "
            "and may decide otherwise; opening a page never calls an evaluator."
        )
    summary = summarise(result)
    positions = {record.id: position for position, record in enumerate(run.cases)}
    judged = [metric.id for metric in run.metrics if metric.judged and not baseline]
    return Overview(
        summary=replace(summary, notes=[*summary.notes, *notes]),
        groups=_groups(result, positions),
        slices=list(result.slices)[:MAX_ROWS],
        broke={positions[move.after.id]: move.criteria for move in result.broke[:PREVIEWED]},
        samples={criterion: _sample(run, criterion) for criterion in judged},
    )


def _terms(policy: Policy) -> set[Rule]:
    return {replace(rule, place="") for rule in policy.rules}


def _awaits_regrading(result: Result) -> bool:
    alignment = result.run.alignment
    if result.baseline is None or (alignment and alignment.baseline_id == result.baseline.id):
        return False
    return any(
        (change.subject, change.action)
        in (("evaluator", "added"), ("evaluator", "edited"), ("case", "edited"))
        for change in result.changes
    )


def _groups(result: Result, positions: dict[str, int]) -> dict[str, bytes]:
    run = result.run
    groups: dict[str, list[int]] = defaultdict(list)
    criteria = [metric.id for metric in run.metrics if metric.id == metric.source]
    for position, record in enumerate(run.cases):
        if not record.attempts and run.status == "stopped_early":
            continue
        groups[record.state].append(position)
        for key, value in record.slices.items():
            groups[f"slice/{key}={value}"].append(position)
        for name in criteria:
            if name not in record.excluded:
                groups[f"{_state_on(record, name)}/{name}"].append(position)
    for title, moves in (("broke", result.broke), ("fixed", result.fixed), ("flaky", result.flaky)):
        for move in moves:
            for group in (title, *(f"{title}/{name}" for name in move.criteria)):
                groups[group].append(positions[move.after.id])
    return {name: array("I", found).tobytes() for name, found in groups.items()}


def _state_on(record: CaseRecord, criterion: str) -> CaseState:
    """`CaseRecord.state`, on one criterion."""
    state: CaseState = "passed" if record.attempts else "missing"
    for attempt in record.attempts:
        verdict = attempt.verdicts.get(criterion)
        if verdict is None or verdict.outcome == "missing":
            state = "missing"
        elif verdict.outcome == "failed":
            return "failed"
    return state


def _sample(run: Run, criterion: str) -> list[Draw] | str:
    try:
        return draw_sample(run, criterion, MAX_SAMPLE)
    except ConfigError as error:
        return str(error)


# Two commits share a version number, and an overview must not outlive the code that made it.
_SOURCES = sorted(Path(__file__).parents[1].rglob("*.py"))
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
