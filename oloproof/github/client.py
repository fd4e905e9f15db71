"""Call GitHub's REST API with bounded retries, and turn its failures into ours."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

from github import Auth, Github, GithubException

from oloproof.github.workflow import Workflow
from oloproof.http_client import USER_AGENT, Reply, ca_bundles, worth_retrying
from oloproof.model.errors import ConfigError, OloproofError
from oloproof.secrets import excerpt

T = TypeVar("T")

PAGE = 100
_PAUSES_S = (0.25, 1.0, 3.0)
_PATIENCE_S = 180
"""All the waiting on errors and rate limits that one job may do."""


class GitHubError(OloproofError):
    """A request to GitHub failed, or its answer cannot be used."""


class DeniedError(GitHubError):
    """The token lacks a permission."""


class NotFoundError(GitHubError):
    """The thing does not exist, or has expired."""


class GitHubClient:
    def __init__(self, workflow: Workflow, token: str, scratch: Path) -> None:
        self.workflow, self.token = workflow, token
        self._patience_s: float = _PATIENCE_S
        self.hurried = False
        # PyGithub's own retries repeat a POST blindly, and its throttle adds seconds to each job.
        self.github = Github(
            auth=Auth.Token(token),
            base_url=workflow.api_url,
            user_agent=USER_AGENT,
            verify=_joined_ca_bundles(scratch),
            per_page=PAGE,
            lazy=True,
            retry=None,
            seconds_between_requests=None,
            seconds_between_writes=None,
        )
        self.repo = self.github.get_repo(workflow.repository)

    def hurry(self) -> None:
        """Stop waiting on errors, because the runner kills a cancelled step in ten seconds."""
        self._patience_s, self.hurried = 1.5, True

    def call(self, doing: str, permission: str, request: Callable[[], T]) -> T:
        """Make a request, which must be safe to repeat. `doing` completes "could not …"."""
        pauses = iter(_PAUSES_S)
        while True:
            try:
                return request()
            except GithubException as error:
                problem = f"HTTP {error.status}: {excerpt(error.message or str(error.data), 200)}"
                asked = rate_limit_wait(error.status, error.headers or {}, problem)
                if asked is None and error.status < 500:
                    raise refusal(error.status, doing, permission, problem) from None
            except OSError as error:
                problem, asked = f"the connection failed ({type(error).__name__})", None
            except OloproofError:
                raise
            except Exception as error:  # PyGithub trips in many ways over a garbled reply.
                problem, asked = f"its reply could not be read ({type(error).__name__})", None
            pause = next(pauses, None)
            if pause is None or (pause := max(pause, asked or 0)) > self._patience_s:
                raise GitHubError(f"Could not {doing}: {problem}. Re-run the job later.")
            self._patience_s -= pause
            time.sleep(pause)


def _joined_ca_bundles(scratch: Path) -> str:
    """Write the public roots and the environment's own into one file, as PyGithub takes one."""
    joined = scratch / "ca-bundle.pem"
    try:
        joined.write_bytes(b"\n".join(Path(bundle).read_bytes() for bundle in ca_bundles()))
    except OSError as error:
        raise ConfigError(
            f"{error.filename}: cannot be read ({error.strerror}). Check SSL_CERT_FILE and "
            "REQUESTS_CA_BUNDLE. The container sees only files in the workspace."
        ) from None
    return str(joined)


def refusal(status: int, doing: str, permission: str, problem: str) -> GitHubError:
    if status in (401, 403):
        return DeniedError(
            f"Could not {doing} ({problem}). The job needs `{permission}` under `permissions:`. "
            "On a pull request from a fork the token is read-only whatever the workflow asks."
        )
    return (NotFoundError if status in (404, 410) else GitHubError)(
        f"Could not {doing}: {problem}."
    )


def rate_limit_wait(status: int, headers: Mapping[str, object], message: str) -> float | None:
    """Seconds to wait, in GitHub's documented order, or None if this is no rate limit."""
    if status not in (403, 429):
        return None
    if (seconds := str(headers.get("retry-after", ""))).isdecimal():
        return float(seconds)
    if str(headers.get("x-ratelimit-remaining")) == "0":
        return float(str(headers.get("x-ratelimit-reset", 0))) - time.time() + 1
    return 60 if status == 429 or "rate limit" in message.lower() else None


def retryable(reply: Reply) -> bool:
    """Whether to repeat an upload or a download, which PyGithub does not make."""
    return worth_retrying(reply) or (reply.status == 403 and "retry-after" in reply.headers)


def repository_fact(rest: GitHubClient, name: str) -> object:
    """Read a field of the repository from the event, or from GitHub if the event lacks it."""
    known = rest.workflow.get("repository") or {}
    if name in known:
        return known[name]
    return rest.call("read the repository", "contents: read", lambda: getattr(rest.repo, name))
