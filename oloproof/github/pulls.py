"""Find pull requests, keep one comment on each, and tell who may write."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, cached_property
from typing import NamedTuple
from urllib.parse import quote

from github.IssueComment import IssueComment
from github.PullRequest import PullRequest

from oloproof.github.client import GitHubClient, GitHubError, NotFoundError

_READ = "pull-requests: read"


class Pull(NamedTuple):
    number: int
    base_branch: str


@cache
def head_of(rest: GitHubClient, number: int) -> str:
    return rest.call("read the pull request", _READ, lambda: rest.repo.get_pull(number).head.sha)


def pull_for_commit(rest: GitHubClient, sha: str) -> Pull | None:
    """GitHub does not answer this for a fork's commits."""
    pulls = rest.repo.get_commit(sha).get_pulls()
    return _open_at(rest.call("find the pull request", _READ, lambda: pulls.get_page(0)), sha)


def pull_for_branch(rest: GitHubClient, owner: str, branch: str, sha: str) -> Pull | None:
    pulls = rest.repo.get_pulls(state="open", head=f"{owner}:{branch}")
    return _open_at(rest.call("find the pull request", _READ, lambda: pulls.get_page(0)), sha)


def _open_at(pulls: Iterable[PullRequest], sha: str) -> Pull | None:
    matching = (pull for pull in pulls if pull.state == "open" and pull.head.sha == sha)
    return next((Pull(pull.number, pull.base.ref) for pull in matching), None)


def can_write(rest: GitHubClient, login: str) -> bool:
    try:
        level = rest.call(
            f"look up the access of {login}",
            "contents: read",
            lambda: rest.repo.get_collaborator_permission(login),
        )
    except NotFoundError:
        return False
    return level in ("admin", "write")


_WRITE = "pull-requests: write"
_ACTIONS_BOT = "github-actions[bot]"


class Stamp(NamedTuple):
    """Which run wrote a comment."""

    run_id: int
    attempt: int
    sha: str

    def supersedes(self, other: "Stamp") -> bool:
        # Someone who re-runs an older run of the same commit means to see its answer.
        rerun = self.sha == other.sha and other.attempt > 1 and self.run_id != other.run_id
        return self[:2] > other[:2] and not rerun


def read_comments(rest: GitHubClient, number: int) -> list[tuple[str, str]]:
    """Author and text, oldest first."""
    issue = rest.repo.get_issue(number)
    comments = rest.call("list comments", "pull-requests: read", lambda: list(issue.get_comments()))
    return [(comment.user.login, comment.body or "") for comment in comments if comment.user]


class StickyComment:
    def __init__(self, rest: GitHubClient, number: int, key: str, stamp: Stamp) -> None:
        self._rest, self._issue, self._stamp = rest, rest.repo.get_issue(number), stamp
        self._opening = f"<!-- oloproof:{quote(key, safe='')} "

    def write(self, markdown: str, moved_on: Callable[[], bool]) -> bool:
        """False if a newer run has spoken, or the pull request has `moved_on` to another commit."""
        body = f"{self._opening}{' '.join(map(str, self._stamp))} -->\n{markdown}"
        return self._rest.call("write the comment", _WRITE, lambda: self._write(body, moved_on))

    def _write(self, body: str, moved_on: Callable[[], bool]) -> bool:
        """Safe to repeat: it looks before it posts, since a POST that failed may have landed."""
        ours = self._ours()
        if not ours:
            posted = self._issue.create_comment(body)
            # Two jobs can both find no comment. Both then agree on keeping the oldest.
            ours = [c for c in self._ours(posted.user.login) if c.id != posted.id] + [posted]
        kept, *extra = sorted(ours, key=lambda comment: comment.id)
        for comment in extra:
            with suppress(NotFoundError):
                self._rest.call("delete a repeated comment", _WRITE, comment.delete)
        if kept.body == body:
            return True
        if self._stamp_of(kept).supersedes(self._stamp) or moved_on():
            return False
        kept.edit(body)
        return True

    def _ours(self, author: str | None = None) -> list[IssueComment]:
        """Anyone can paste the marker, so the author must match too."""
        comments = self._issue.get_comments()
        marked = [c for c in comments if c.user and (c.body or "").startswith(self._opening)]
        by_actions = [c for c in marked if c.user.login == _ACTIONS_BOT]
        return by_actions or [c for c in marked if c.user.login == (author or self._token_owner)]

    @cached_property
    def _token_owner(self) -> str:
        """For a personal or an app's token. REST will not tell an app its own name."""
        requester = self._rest.github.requester
        with suppress(GitHubError):
            _, found = self._rest.call(
                "identify the token", _WRITE, lambda: requester.graphql_query("{viewer{login}}", {})
            )
            return str(found["data"]["viewer"]["login"])
        return _ACTIONS_BOT

    def _stamp_of(self, comment: IssueComment) -> Stamp:
        found = re.match(r"(\d{1,20}) (\d{1,9}) (\w+) -->", comment.body[len(self._opening) :])
        return Stamp(int(found[1]), int(found[2]), found[3]) if found else Stamp(0, 0, "")
