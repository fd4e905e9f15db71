"""Mark a commit with a status and a check run."""

from typing import Literal

from github.CommitStatus import CommitStatus
from github.PaginatedList import PaginatedList

from oloproof.github.rest import Rest

StatusState = Literal["pending", "success", "failure", "error"]
Conclusion = Literal["success", "neutral", "failure", "cancelled"]


def set_status(rest: Rest, sha: str, context: str, state: StatusState, description: str) -> None:
    # GitHub refuses more than 140 characters here, and any that takes four bytes.
    short = "".join(character for character in description if character <= "\uffff")[:140]
    commit, url = rest.repo.get_commit(sha), rest.workflow.run_url()
    rest.call(
        "set the commit status",
        "statuses: write",
        lambda: commit.create_status(state, url, short, context),
    )


def status_run(rest: Rest, sha: str, context: str) -> int | None:
    """The workflow run that set the status last."""
    # `Commit.get_statuses` uses a legacy path that GitHub no longer documents.
    url = f"{rest.repo.url}/commits/{sha}/statuses"
    statuses = PaginatedList(CommitStatus, rest.github.requester, url, None)
    newest_first = rest.call("read the statuses", "statuses: read", lambda: statuses.get_page(0))
    links = (status.target_url or "" for status in newest_first if status.context == context)
    run_id = next(links, "").rpartition("/actions/runs/")[2]
    return int(run_id) if run_id.isdecimal() else None


def add_check(
    rest: Rest, sha: str, name: str, conclusion: Conclusion, title: str, summary: str
) -> None:
    """Created complete, so that none can be left running."""
    output: dict[str, str | list[dict[str, str | int]]] = {"title": title[:255], "summary": summary}
    rest.call(
        "create the check run",
        "checks: write",
        lambda: rest.repo.create_check_run(name, sha, conclusion=conclusion, output=output),
    )
