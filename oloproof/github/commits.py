"""Read commits, their files and deployments, and mark them with a status."""

from base64 import b64decode
from datetime import datetime
from functools import cache
from typing import Literal, NamedTuple

from github.CommitStatus import CommitStatus
from github.PaginatedList import PaginatedList

from oloproof.github.client import PAGE, GitHubClient, NotFoundError

MAX_COMMITS = 1000
_MAX_LISTED_FILES = 300
_READ = "contents: read"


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
        """Whether there was more to fetch."""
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
Conclusion = Literal["success", "neutral", "failure", "cancelled"]


def set_status(
    rest: GitHubClient, sha: str, context: str, state: StatusState, description: str
) -> None:
    # GitHub refuses more than 140 characters here, and any that takes four bytes.
    short = "".join(character for character in description if character <= "\uffff")[:140]
    commit, url = rest.repo.get_commit(sha), rest.workflow.run_url()
    rest.call(
        "set the commit status",
        "statuses: write",
        lambda: commit.create_status(state, url, short, context),
    )


def status_run(rest: GitHubClient, sha: str, context: str) -> int | None:
    """The workflow run that set the status last."""
    # `Commit.get_statuses` uses a legacy path that GitHub no longer documents.
    url = f"{rest.repo.url}/commits/{sha}/statuses"
    statuses = PaginatedList(CommitStatus, rest.github.requester, url, None)
    newest_first = rest.call("read the statuses", "statuses: read", lambda: statuses.get_page(0))
    links = (status.target_url or "" for status in newest_first if status.context == context)
    run_id = next(links, "").rpartition("/actions/runs/")[2]
    return int(run_id) if run_id.isdecimal() else None


def add_check(
    rest: GitHubClient, sha: str, name: str, conclusion: Conclusion, title: str, summary: str
) -> None:
    """Created complete, so that none can be left running."""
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
    def request() -> Deployed:
        deployments = rest.repo.get_deployments(sha=sha, environment=environment).get_page(0)
        if not deployments:
            return Deployed("absent")
        newest = max(deployments, key=lambda deployment: (deployment.created_at, deployment.id))
        statuses = newest.get_statuses().get_page(0)
        if not statuses:
            return Deployed("pending")
        status = max(statuses, key=lambda status: (status.created_at, status.id))
        return Deployed(status.state, status.environment_url or status.target_url or "")

    return rest.call("list deployments", "deployments: read", request)
