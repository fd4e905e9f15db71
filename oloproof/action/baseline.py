"""Find the stored baseline of a commit, or of its nearest ancestor that has one."""

from typing import NamedTuple

from msgspec import structs

from oloproof.action.artifacts import read_run_artifact
from oloproof.action.event import RECORDING_EVENTS
from oloproof.action.job import (
    Job,
    Subject,
    polls,
)
from oloproof.egress import withheld_metrics
from oloproof.engine.comparison import unfit_as_baseline
from oloproof.github import artifacts
from oloproof.github.artifacts import Artifact
from oloproof.github.client import NotFoundError, repository_fact
from oloproof.github.commits import Ancestor, CommitHistory
from oloproof.model.run import Run
from oloproof.suite.suite import Suite

_TRUSTED_EVENTS = (*RECORDING_EVENTS, "deployment_status")


class Baseline(NamedTuple):
    run: Run
    sha: str
    distance: int
    """How many commits before the one that was wanted."""
    workflow_path: str


def find_baseline(
    job: Job, subject: Subject, history: CommitHistory, branch: str, sha: str, wait: bool = True
) -> Baseline | None:
    """Find the baseline of `sha`, or else of its nearest ancestor on `branch`.

    With `wait`, a baseline of `sha` that is still being made is waited for. A lookup that fails
    raises an error, so that it is never taken for "no baseline".
    """
    found = _Search(job, subject, history, sha, branch).find(wait)
    if found:
        return found
    # If the project has just been renamed, its baseline is filed under the old name.
    for commit in list(history.line_from(sha))[:2]:
        if (former := job.at_commit(commit)).name != job.name:
            return _Search(former, subject, history, sha, branch).find(wait)
    return None


class _Search:
    def __init__(
        self, job: Job, subject: Subject, history: CommitHistory, sha: str, branch: str
    ) -> None:
        self._subject = subject
        self._job, self._rest, self._history, self._sha = job, job.rest, history, sha
        self._branches = branch, repository_fact(job.rest, "default_branch")
        self._opened: dict[int, Run | None] = {}

    def find(self, wait: bool) -> Baseline | None:
        for _ in polls(self._job.inputs.wait_timeout, f"the baseline of {self._sha[:7]}"):
            found = self._look()
            if not wait or (found and not found.distance) or not self._being_made(found):
                break
        return found

    def _being_made(self, nearest: Baseline | None) -> bool:
        workflow = self._rest.workflow
        paths = workflow.path, nearest and nearest.workflow_path
        return any(
            run.event in _TRUSTED_EVENTS and run.path in paths and run.id != workflow.run_id
            for run in artifacts.runs_on(self._rest, self._sha)
            if not run.finished
        )

    def _look(self) -> Baseline | None:
        name, found = self._job.artifact("baseline"), None
        ours = self._rest.workflow.repository_id
        seen: list[Artifact] = []
        line = self._history.line_from(self._sha)
        for page in artifacts.pages_named(self._rest, name):
            seen += [a for a in page if a.name == name and not a.expired and a.is_from(ours)]
            found = self._nearest(seen, line)
            # An artifact cannot be older than its commit, so later pages hold nothing nearer.
            nearer = [a.committed for a in line.values() if found and a.distance < found.distance]
            if found and all(made and page and page[-1].created < made for made in nearer):
                return found
        while seen and not found and self._history.extend():
            found = self._nearest(seen, self._history.line_from(self._sha))
        return found

    def _nearest(self, seen: list[Artifact], line: dict[str, Ancestor]) -> Baseline | None:
        newest_first = sorted(seen, key=lambda artifact: artifact.created, reverse=True)
        on_line = [
            (line[origin.head_sha].distance, artifact, origin.id, origin)
            for artifact in newest_first
            if (origin := artifact.workflow_run) and origin.id and origin.head_sha in line
        ]
        for distance, artifact, run_id, origin in sorted(on_line, key=lambda item: item[0]):
            facts = artifacts.run_facts(self._rest, run_id)
            # A deployment by commit has no branch. It is enough that the commit is on the line.
            on_branch = origin.head_branch in self._branches or facts.event == "deployment_status"
            if facts.event in _TRUSTED_EVENTS and on_branch and (run := self._open(artifact)):
                return Baseline(run, str(origin.head_sha), distance, facts.path)
        return None

    def _open(self, artifact: Artifact) -> Run | None:
        if artifact.id not in self._opened:
            try:
                files = artifacts.download(self._rest, artifact)
                subject = self._subject
                twins = subject.records() if isinstance(subject, Suite) else subject.cases
                run = read_run_artifact(files, artifact, beside=twins)
                withheld = withheld_metrics(run)
                kept = tuple(metric for metric in run.metrics if metric.id not in withheld)
                is_unfit = unfit_as_baseline(structs.replace(run, metrics=kept))
                self._opened[artifact.id] = None if is_unfit else run
            except NotFoundError:
                self._opened[artifact.id] = None  # It expired after it was listed.
        return self._opened[artifact.id]
