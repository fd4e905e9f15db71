"""Commits and files, read through the API: a checkout is usually one commit deep."""

from base64 import b64decode
from datetime import datetime
from functools import cache
from typing import NamedTuple

from oloproof.github.rest import PAGE, NotFoundError, Rest

MAX_COMMITS = 1000
_MAX_LISTED_FILES = 300
_READ = "contents: read"


class Ancestor(NamedTuple):
    distance: int
    committed: datetime | None


class Comparison(NamedTuple):
    merge_base: str
    files: frozenset[str] | None
    """Changed since the merge base. None when there are more than GitHub lists."""


class History:
    """The ancestors of one commit, fetched a page at a time."""

    def __init__(self, rest: Rest, tip: str) -> None:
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
def compare(rest: Rest, base: str, head: str) -> Comparison:
    def request() -> Comparison:
        found = rest.repo.compare(base, head)
        names = {name for file in found.files for name in (file.filename, file.previous_filename)}
        complete = len(found.files) < _MAX_LISTED_FILES
        changed = frozenset(filter(None, names)) if complete else None
        return Comparison(found.merge_base_commit.sha, changed)

    return rest.call("compare commits", _READ, request)


@cache
def file_at(rest: Rest, path: str, sha: str) -> bytes | None:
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
