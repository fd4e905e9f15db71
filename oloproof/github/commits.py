"""Read commits, their files and deployments, and mark them with a status."""

import re
from base64 import b64decode
from datetime import datetime
from functools import cache
from typing import Literal, NamedTuple, TypeVar

from github.CommitStatus import CommitStatus
from github.Deployment import Deployment
from github.DeploymentStatus import DeploymentStatus
from github.PaginatedList import PaginatedList

from oloproof.github.client import PAGE, GitHubClient, NotFoundError, Stamp

MAX_COMMITS = 1000
_MAX_LISTED_FILES = 300
_MAX_LATER_DEPLOYMENTS = 30
_READ = "contents: read"
_RUN_LINK = re.compile(r"/actions/runs/(\d{1,20})(?:/attempts/(\d{1,9}))?$")
_Dated = TypeVar("_Dated", Deployment, DeploymentStatus)


class Ancestor(NamedTuple):
    distance: int
    committed: datetime | None


class CommitDifference(NamedTuple):
    merge_base: str
    files: frozenset[str] | None
    """Changed since the merge base. None when there are more than GitHub lists."""


class CommitHistory:
    """The ancestors of one commit, fetched a page at a time."""

    def __init__(self, rest: GitHubClient, tip: str) -> None:
        self._rest, self._tip = rest, tip
        self._commits: dict[str, tuple[str | None, datetime | None]] = {}
        self._pages, self._exhausted = 0, False
        self.extend()

    def extend(self) -> bool:
        """Fetch another page, and return whether there was one."""
        if self._exhausted:
            return False
        commits = self._rest.repo.get_commits(sha=self._tip)
        page = self._rest.call("list commits", _READ, lambda: commits.get_page(self._pages))
        for commit in page:
            parent = commit.parents[0].sha if commit.parents else None
            committer = commit.commit.committer
            self._commits[commit.sha] = parent, committer.date if committer else None
        self._pages += 1
        self._exhausted = len(page) < PAGE or self._pages * PAGE >= MAX_COMMITS
        return True

    def first_parent(self) -> str:
        return self._commits[self._tip][0] or self._tip

    def line_from(self, sha: str) -> dict[str, Ancestor]:
        """`sha` and its first parents: the states that its branch has been in."""
        line: dict[str, Ancestor] = {}
        current: str | None = sha
        while current and current not in line:
            parent, committed = self._commits.get(current, (None, None))
            line[current], current = Ancestor(len(line), committed), parent
        return line


@cache
def compare(rest: GitHubClient, base: str, head: str) -> CommitDifference:
    def request() -> CommitDifference:
        found = rest.repo.compare(base, head)
        names = {name for file in found.files for name in (file.filename, file.previous_filename)}
        complete = len(found.files) < _MAX_LISTED_FILES
        changed = frozenset(filter(None, names)) if complete else None
        return CommitDifference(found.merge_base_commit.sha, changed)

    return rest.call("compare commits", _READ, request)


@cache
def file_at(rest: GitHubClient, path: str, sha: str) -> bytes | None:
    def request() -> bytes | None:
        entry = rest.repo.get_contents(path, ref=sha)
        if isinstance(entry, list):
            return None
        # Above 1 MB the content is left out, and only the blob holds it.
        source = entry if entry.encoding == "base64" else rest.repo.get_git_blob(entry.sha)
        return b64decode(source.content)

    try:
        return rest.call(f"read {path} at {sha[:7]}", _READ, request)
    except NotFoundError:
        return None


StatusState = Literal["pending", "success", "failure", "error"]
Conclusion = Literal["success", "neutral", "failure"]


class Status(NamedTuple):
    stamp: Stamp
    """The attempt that the status links to. Its number is 0 if the link names only a run."""
    state: str
    description: str


def set_status(
    rest: GitHubClient, stamp: Stamp, context: str, state: StatusState, description: str
) -> None:
    # GitHub refuses more than 140 characters here, and any that takes four bytes.
    short = "".join(character for character in description if character <= "\uffff")[:140]
    commit, url = rest.repo.get_commit(stamp.sha), rest.workflow.attempt_url(stamp)
    rest.call(
        "set the commit status",
        "statuses: write",
        lambda: commit.create_status(state, url, short, context),
    )


def read_statuses(rest: GitHubClient, sha: str, context: str) -> list[Status]:
    """Every status that a workflow run has given the commit under `context`, newest first."""
    # `Commit.get_statuses` uses a legacy path that GitHub no longer documents.
    url = f"{rest.repo.url}/commits/{sha}/statuses"
    listing = PaginatedList(CommitStatus, rest.github.requester, url, None)
    return [
        Status(Stamp(int(link[1]), int(link[2] or 0), sha), status.state, status.description or "")
        for status in rest.call("read the statuses", "statuses: read", lambda: list(listing))
        if status.context == context and (link := _RUN_LINK.search(status.target_url or ""))
    ]


def add_check(
    rest: GitHubClient, sha: str, name: str, conclusion: Conclusion, title: str, summary: str
) -> None:
    """Create a check run that is complete at once, so that none can be left running."""
    output: dict[str, str | list[dict[str, str | int]]] = {"title": title[:255], "summary": summary}
    rest.call(
        "create the check run",
        "checks: write",
        lambda: rest.repo.create_check_run(name, sha, conclusion=conclusion, output=output),
    )


class Deployed(NamedTuple):
    state: str
    url: str = ""


def latest_deployment(rest: GitHubClient, sha: str, environment: str) -> Deployed:
    """The state of the commit's newest deployment, and its URL if it is live."""

    def request() -> Deployed:
        own = _newest_first(rest.repo.get_deployments(sha=sha, environment=environment))
        if not own:
            return Deployed("absent")
        state, url = _state_and_url(own[0])
        if state == "inactive" and url and _still_live(rest, own[0], environment, url):
            state = "success"
        return Deployed(state, url)

    return rest.call("list deployments", "deployments: read", request)


def _state_and_url(deployment: Deployment) -> Deployed:
    """Only `environment_url` is read. `target_url` may be a log page, which must get no cases."""
    statuses = _newest_first(deployment.get_statuses())
    urls = (status.environment_url for status in statuses if status.state == "success")
    return Deployed(statuses[0].state if statuses else "pending", next(urls, "") or "")


def _still_live(rest: GitHubClient, own: Deployment, environment: str, url: str) -> bool:
    """Whether an `inactive` deployment still answers at its URL.

    GitHub marks a deployment so when any later one to its environment succeeds. A preview with
    a URL of its own lives on, but a URL that a later deployment took now serves another commit.
    """
    recent = _newest_first(rest.repo.get_deployments(environment=environment))
    later = [deployment for deployment in recent if deployment.id > own.id]
    if own.transient_environment or not 0 < len(later) <= _MAX_LATER_DEPLOYMENTS:
        return False
    return all(_state_and_url(deployment).url != url for deployment in later)


def _newest_first(listing: PaginatedList[_Dated]) -> list[_Dated]:
    return sorted(listing.get_page(0), key=lambda item: (item.created_at, item.id), reverse=True)
