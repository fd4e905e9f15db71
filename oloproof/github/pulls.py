"""Find pull requests, and who may speak for the repository."""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from github.PullRequest import PullRequest

from oloproof.github.rest import NotFoundError, Rest

_READ = "pull-requests: read"


class Pull(NamedTuple):
    number: int
    base_branch: str


@cache
def head_of(rest: Rest, number: int) -> str:
    return rest.call("read the pull request", _READ, lambda: rest.repo.get_pull(number).head.sha)


def pull_for_commit(rest: Rest, sha: str) -> Pull | None:
    """GitHub does not answer this for a fork's commits."""
    pulls = rest.repo.get_commit(sha).get_pulls()
    return _open_at(rest.call("find the pull request", _READ, lambda: pulls.get_page(0)), sha)


def pull_for_branch(rest: Rest, owner: str, branch: str, sha: str) -> Pull | None:
    pulls = rest.repo.get_pulls(state="open", head=f"{owner}:{branch}")
    return _open_at(rest.call("find the pull request", _READ, lambda: pulls.get_page(0)), sha)


def _open_at(pulls: Iterable[PullRequest], sha: str) -> Pull | None:
    matching = (pull for pull in pulls if pull.state == "open" and pull.head.sha == sha)
    return next((Pull(pull.number, pull.base.ref) for pull in matching), None)


def can_write(rest: Rest, login: str) -> bool:
    try:
        level = rest.call(
            f"look up the access of {login}",
            "contents: read",
            lambda: rest.repo.get_collaborator_permission(login),
        )
    except NotFoundError:
        return False
    return level in ("admin", "write")
