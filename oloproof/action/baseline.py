"""Find what a change is measured against: the base commit, its baseline and its suite."""

import errno
import io
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, NamedTuple

from oloproof.action.artifacts import read_run_artifact
from oloproof.action.event import RECORDING_EVENTS, Gating, comes_from_deployment
from oloproof.action.job import Job, polls
from oloproof.files import ProjectFiles, open_on_disk
from oloproof.gate.suite_changes import suite_changes
from oloproof.github import artifacts
from oloproof.github.artifacts import Artifact
from oloproof.github.client import NotFoundError, repository_fact
from oloproof.github.commits import Ancestor, CommitHistory, compare, file_at
from oloproof.model.errors import ConfigError
from oloproof.model.policy import Policy
from oloproof.model.run import Change, Egress, Run
from oloproof.settings import YamlDocument
from oloproof.suite.policy import DEFAULT_POLICIES, load_policy
from oloproof.suite.suite import Suite, build_suite

_TRUSTED_EVENTS = (*RECORDING_EVENTS, "deployment_status")


class Baseline(NamedTuple):
    run: Run
    sha: str
    distance: int
    """How many commits before the one that was wanted."""
    workflow_path: str


def unfit_as_baseline(run: Run) -> str | None:
    """Such a run would block every comparison, while an older one could still serve."""
    if run.status != "complete":
        return "the run did not finish"
    if run.lost_shards:
        return "shards are absent"
    unanswered = sum(record.first_failure() is not None for record in run.cases)
    if run.outage or unanswered > len(run.cases) / 2:
        return "the system or its grading was down"
    return None


class BaselineSearch:
    """For `sha`, or else its nearest ancestor. A failed lookup raises: it is not "none"."""

    def __init__(
        self, job: Job, suite: Suite, history: CommitHistory, sha: str, branch: str
    ) -> None:
        self._suite = suite
        self._job, self._rest, self._history, self._sha = job, job.rest, history, sha
        self._branches = branch, repository_fact(job.rest, "default_branch")
        self._opened: dict[int, Run | None] = {}

    def find(self) -> Baseline | None:
        """Waits while the commit's own baseline is still being made."""
        for _ in polls(self._job.inputs.wait_timeout, f"the baseline of {self._sha[:7]}"):
            found = self._look()
            if (found and not found.distance) or not self._being_made(found):
                break
        return found

    def _being_made(self, nearest: Baseline | None) -> bool:
        workflow = self._rest.workflow
        paths = workflow.path, nearest and nearest.workflow_path
        return any(
            run.event in _TRUSTED_EVENTS and run.path in paths and run.id != workflow.run_id
            for run in artifacts.unfinished_runs(self._rest, self._sha)
        )

    def _look(self) -> Baseline | None:
        name, found = self._job.artifact("baseline"), None
        seen: list[Artifact] = []
        line = self._history.line_from(self._sha)
        for page in artifacts.pages_named(self._rest, name):
            seen += [a for a in page if a.name == name and not a.expired and self._is_ours(a)]
            found = self._nearest(seen, line)
            # An artifact cannot be older than its commit, so later pages hold nothing nearer.
            nearer = [a.committed for a in line.values() if found and a.distance < found.distance]
            if found and all(made and page and page[-1].created < made for made in nearer):
                return found
        while seen and not found and self._history.extend():
            found = self._nearest(seen, self._history.line_from(self._sha))
        return found

    def _is_ours(self, artifact: Artifact) -> bool:
        """A fork's runs store their artifacts here too, under any branch name they like."""
        origin, ours = artifact.workflow_run, self._rest.workflow.repository_id
        return origin is not None and origin.repository_id == origin.head_repository_id == ours

    def _nearest(self, seen: list[Artifact], line: dict[str, Ancestor]) -> Baseline | None:
        newest_first = sorted(seen, key=lambda artifact: artifact.created, reverse=True)
        on_line = [
            (line[origin.head_sha].distance, artifact, origin.id, origin)
            for artifact in newest_first
            if (origin := artifact.workflow_run) and origin.id and origin.head_sha in line
        ]
        for distance, artifact, run_id, origin in sorted(on_line, key=lambda item: item[0]):
            facts = artifacts.run_facts(self._rest, run_id)
            # A deployment by commit has no branch; being on the line vouches for it.
            on_branch = origin.head_branch in self._branches or facts.event == "deployment_status"
            if facts.event in _TRUSTED_EVENTS and on_branch and (run := self._open(artifact)):
                return Baseline(run, str(origin.head_sha), distance, facts.path)
        return None

    def _open(self, artifact: Artifact) -> Run | None:
        if artifact.id not in self._opened:
            try:
                files = artifacts.download(self._rest, artifact)
                run = read_run_artifact(files, artifact, beside=self._suite.records())
                self._opened[artifact.id] = None if unfit_as_baseline(run) else run
            except NotFoundError:
                self._opened[artifact.id] = None  # It expired after it was listed.
        return self._opened[artifact.id]


_UNREADABLE = Change("setting", "suite", "edited", True, "the base's suite cannot be loaded")


class BaseSuite:
    """The checkout, with each file that the change touches read from its base instead.

    None of the base's code is run.
    """

    def __init__(
        self, job: Job, suite: Suite, base: str, checkout: str, baseline: Baseline | None
    ) -> None:
        self._job, self._suite, self._base, self._checkout = job, suite, base, checkout
        self._baseline = baseline
        self._files = ProjectFiles(suite.files.root, self._open)
        self._read: set[str] = set()

    @property
    def exists(self) -> bool:
        return self._files.exists(self._job.inputs.config.name)

    @cached_property
    def suite(self) -> Suite | None:
        recorded = self._baseline.run.policy.files if self._baseline else ()
        defaults = () if self._job.inputs.policy else DEFAULT_POLICIES
        # The baseline's too, or pointing `policy` at a laxer file would go unnoticed.
        names = dict.fromkeys([*recorded, *self._suite.outline.policy.files, *defaults])
        sources = [name for name in names if self._files.exists(name)]
        try:
            document = YamlDocument.read(self._files, self._job.inputs.config.name)
            policy = load_policy(self._files, sources) if sources else Policy()
            return build_suite(document, self._files, policy)
        except ConfigError:
            return None

    def changes(self) -> tuple[Change, ...]:
        now, baseline = self._suite.outline, self._baseline
        recorded = suite_changes(baseline.run, now) if baseline else None
        if self.suite is None:
            return (
                recorded
                if recorded is not None
                else (_UNREADABLE,) * (self.exists or self._moved())
            )
        own = suite_changes(self.suite.outline, now)
        if (
            baseline
            and recorded
            and recorded != own
            and not self._edited_between_base_and(baseline.sha)
        ):
            # No commit explains the difference: the dataset is generated or fetched.
            return recorded
        return own

    def _moved(self) -> bool:
        """Whether the change removes a config, so that this one may be the same suite renamed."""
        rest, own = self._job.rest, self._job.inputs.config.name
        touched = map(Path, compare(rest, self._base, self._checkout).files or ())
        configs = (path for path in touched if path.name in (own, "oloproof.yaml"))
        return any(not (rest.workflow.workspace / path).exists() for path in configs)

    def _edited_between_base_and(self, sha: str) -> bool:
        """The baseline is after the base, not before it, when the head is checked out."""
        rest, ends = self._job.rest, ((sha, self._base), (self._base, sha))
        edits = (compare(rest, *pair).files for pair in ends)
        return any(files is None or not files.isdisjoint(self._read) for files in edits)

    def _open(self, path: Path) -> BinaryIO:
        rest, workspace = self._job.rest, self._job.rest.workflow.workspace.resolve()
        if not path.resolve().is_relative_to(workspace):
            return open_on_disk(path)
        name = path.resolve().relative_to(workspace).as_posix()
        self._read.add(name)
        touched = compare(rest, self._base, self._checkout).files
        # A link, or a submodule above it, may be what the change touches.
        ways = [Path(name), Path(os.path.relpath(path, rest.workflow.workspace))]
        edited = [
            w for w in ways if touched is None or {p.as_posix() for p in (w, *w.parents)} & touched
        ]
        if not edited:
            return open_on_disk(path)
        name = edited[0].as_posix()
        content = file_at(rest, name, self._base)
        if content is None:
            raise FileNotFoundError(errno.ENOENT, "the base has no such file")
        return io.BytesIO(content)


@dataclass(frozen=True)
class ComparisonBase:
    built_from: str
    """The commit that the candidate was built from."""
    baseline: Baseline | None
    changes: tuple[Change, ...] | None
    """None when the baseline's own suite is the one to compare with."""
    egress: frozenset[Egress]
    installs: bool = False
    """The base has neither the config nor a baseline."""

    def changes_beside_live_run(self, suite: Suite) -> tuple[Change, ...]:
        """A live baseline runs the new suite, so it cannot show what changed in it."""
        if self.changes is None and self.baseline:
            return suite_changes(self.baseline.run, suite.outline)
        return self.changes or ()


def find_comparison_base(job: Job, gating: Gating, suite: Suite) -> ComparisonBase:
    rest = job.rest
    history = CommitHistory(rest, gating.merge_sha) if gating.merge_sha else None
    merged_into = gating.queued_on or (history.first_parent() if history else None)

    def base_of(commit: str) -> str:
        if merged_into and commit == gating.merge_sha:
            return merged_into
        return compare(rest, merged_into or gating.base_branch, commit).merge_base

    from_head = (job.inputs.candidate_built_from or "head" * comes_from_deployment(job)) == "head"
    built_from = gating.sha if from_head else gating.merge_sha or gating.sha
    checkout = gating.sha if _has_head_checked_out(job, gating) else gating.merge_sha or gating.sha
    wanted = base_of(built_from)
    if history is None or wanted != merged_into:
        history = CommitHistory(rest, wanted)
    baseline = BaselineSearch(job, suite, history, wanted, gating.base_branch).find()
    if baseline and baseline.sha == base_of(checkout):
        return ComparisonBase(built_from, baseline, None, job.egress(suite.outline, baseline.run))

    base = BaseSuite(job, suite, base_of(checkout), checkout, baseline)
    if (
        not baseline
        and base.suite
        and not job.inputs.name
        and base.suite.config.project != job.name
    ):
        # The change renames the project, and the baseline is filed under the old name.
        renamed = replace(job, name=base.suite.config.project)
        baseline = BaselineSearch(renamed, suite, history, wanted, gating.base_branch).find()
    earlier = baseline.run if baseline else None, base.suite.outline if base.suite else None
    egress = job.egress(suite.outline, *earlier)
    return ComparisonBase(
        built_from, baseline, base.changes(), egress, not (baseline or base.exists)
    )


def _has_head_checked_out(job: Job, gating: Gating) -> bool:
    """A workflow may ask `actions/checkout` for the branch instead of the merge."""
    workflow = job.rest.workflow
    branch = f"ref: refs/heads/{workflow.get('pull_request.head.ref')}"
    with suppress(OSError):
        return (workflow.workspace / ".git/HEAD").read_text("utf-8").strip() in (gating.sha, branch)
    return False
