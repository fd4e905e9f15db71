"""Find pull requests, keep one comment on each, and tell who may write."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from typing import NamedTuple
from urllib.parse import quote

from github.IssueComment import IssueComment
from github.PaginatedList import PaginatedList
from github.PullRequest import PullRequest

from oloproof.github.client import GitHubClient, GitHubError, NotFoundError, Stamp

_READ = "pull-requests: read"
_WRITE = "pull-requests: write"
_ACTIONS_BOT = "github-actions[bot]"


class Pull(NamedTuple):
    number: int
    head_sha: str
    head_branch: str
    base_branch: str
    is_open: bool
    merged_as: str | None
    """The commit that its merge put on the base branch."""


def _pull(pull: PullRequest) -> Pull:
    head, merged_as = pull.head, pull.merge_commit_sha if pull.merged_at else None
    return Pull(pull.number, head.sha, head.ref, pull.base.ref, pull.state == "open", merged_as)


@cache
def read_pull(rest: GitHubClient, number: int) -> Pull:
    return rest.call("read the pull request", _READ, lambda: _pull(rest.repo.get_pull(number)))


def pulls_of_commit(rest: GitHubClient, sha: str) -> list[Pull]:
    """The pull requests that hold a commit. GitHub knows none for a fork's unmerged commits."""
    return _first_page(rest, rest.repo.get_commit(sha).get_pulls())


def pulls_from(rest: GitHubClient, owner: str, branch: str) -> list[Pull]:
    return _first_page(rest, rest.repo.get_pulls(state="open", head=f"{owner}:{branch}"))


def is_base_branch(rest: GitHubClient, branch: str) -> bool:
    return bool(_first_page(rest, rest.repo.get_pulls(state="all", base=branch)))


def _first_page(rest: GitHubClient, pulls: PaginatedList[PullRequest]) -> list[Pull]:
    return rest.call("list pull requests", _READ, lambda: list(map(_pull, pulls.get_page(0))))


@cache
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


def read_comments(rest: GitHubClient, number: int) -> list[tuple[str, str]]:
    """The author and text of each comment, oldest first."""
    issue = rest.repo.get_issue(number)
    comments = rest.call("list comments", _READ, lambda: list(issue.get_comments()))
    return [(comment.user.login, comment.body or "") for comment in comments if comment.user]


class StickyComment:
    """A suite's one comment on a pull request, which a hidden marker at its start identifies."""

    def __init__(self, rest: GitHubClient, number: int, key: str, stamp: Stamp) -> None:
        self._rest, self._issue, self._stamp = rest, rest.repo.get_issue(number), stamp
        self._opening = f"<!-- oloproof:{quote(key, safe='')} "
        self._marker = f"{self._opening}{' '.join(map(str, stamp))} -->"

    def write(self, markdown: str, moved_on: Callable[[], bool]) -> bool:
        """Post or update it, unless a newer run wrote it or the pull request has `moved_on`."""
        body = f"{self._marker}\n{markdown}"
        return self._rest.call("write the comment", _WRITE, lambda: self._write(body, moved_on))

    def add_note(self, note: str) -> None:
        """Put one line above the verdict, in place of an earlier note, until the next verdict."""

        def request() -> None:
            if not (ours := self._ours()):
                self._issue.create_comment(f"{self._marker}\n> {note}\n\n")
                return
            marker, _, markdown = ours[0].body.partition("\n")
            verdict = re.sub(r"^> .*\s*", "", markdown)
            ours[0].edit(f"{marker}\n> {note}\n\n{verdict}")

        self._rest.call("write the comment", _WRITE, request)

    def _write(self, body: str, moved_on: Callable[[], bool]) -> bool:
        """Look before posting, so that a retry does not repeat a POST that landed after all."""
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
        """The comments with our marker and our authorship. Anyone can paste the marker."""
        comments = self._issue.get_comments()
        marked = [c for c in comments if c.user and (c.body or "").startswith(self._opening)]
        by_actions = [c for c in marked if c.user.login == _ACTIONS_BOT]
        return by_actions or [c for c in marked if c.user.login == (author or self._token_owner)]

    @cached_property
    def _token_owner(self) -> str:
        """The login of a personal or an app's token. Only GraphQL tells an app its own name."""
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
