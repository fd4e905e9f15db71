"""Speak to GitHub from a job: to its runner, and to the REST API with bounded retries."""

import json
import os
import time
import uuid
from collections.abc import Callable, Mapping, MutableMapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self, TypeVar

from github import Auth, Github, GithubException

from oloproof.connections import USER_AGENT, write_trusted
from oloproof.http_client import Reply, worth_retrying
from oloproof.model.errors import ConfigError, OloproofError
from oloproof.model.values import lookup
from oloproof.secrets import excerpt, register, scrub_message

T = TypeVar("T")

PAGE = 100
_PAUSES_S = (0.25, 1.0, 3.0)
_PATIENCE_S = 180
"""All the waiting on errors and rate limits that one job may do."""


class Stamp(NamedTuple):
    """The attempt of a workflow run that gave a verdict, and the commit that it is about."""

    run_id: int
    attempt: int
    sha: str

    def supersedes(self, other: "Stamp") -> bool:
        """Whether this is the newer. Re-running an older run of the same commit makes it new."""
        rerun = self.sha == other.sha and other.attempt > 1 and self.run_id != other.run_id
        return self[:2] > other[:2] and not rerun


@dataclass(frozen=True)
class Workflow:
    event: str
    payload: dict[str, Any]
    sha: str
    ref: str
    repository: str
    repository_id: int
    run_id: int
    attempt: int
    path: str
    """Of the workflow's file."""
    api_url: str
    server_url: str
    workspace: Path
    results_url: str
    runtime_token: str = field(repr=False)

    @classmethod
    def take_from(cls, env: MutableMapping[str, str]) -> Self:
        """Read the run from `env`, and remove the runner's token so user code cannot inherit it."""
        env.pop("ACTIONS_ID_TOKEN_REQUEST_TOKEN", None)  # The same token, under another name.
        token = env.pop("ACTIONS_RUNTIME_TOKEN", "")
        register(token)
        try:
            repository = env["GITHUB_REPOSITORY"]
            workflow = env.get("GITHUB_WORKFLOW_REF", "").removeprefix(f"{repository}/")
            return cls(
                event=env["GITHUB_EVENT_NAME"],
                payload=json.loads(Path(env["GITHUB_EVENT_PATH"]).read_bytes()),
                sha=env["GITHUB_SHA"],
                ref=env.get("GITHUB_REF", ""),
                repository=repository,
                repository_id=int(env.get("GITHUB_REPOSITORY_ID") or 0),
                run_id=int(env["GITHUB_RUN_ID"]),
                attempt=int(env.get("GITHUB_RUN_ATTEMPT") or 1),
                path=workflow.partition("@")[0],
                api_url=env["GITHUB_API_URL"].rstrip("/"),
                server_url=env["GITHUB_SERVER_URL"].rstrip("/"),
                workspace=Path(env["GITHUB_WORKSPACE"]),
                results_url=env.get("ACTIONS_RESULTS_URL", ""),
                runtime_token=token,
            )
        except KeyError as error:
            raise ConfigError(
                f"{error.args[0]} is not set, so this is not a GitHub Actions job. Elsewhere, "
                "run the image with `--entrypoint oloproof`."
            ) from None

    def get(self, path: str) -> Any:
        """A value from the event, or None."""
        return lookup(self.payload, path) or None

    def run_url(self, run_id: int | None = None) -> str:
        return f"{self.server_url}/{self.repository}/actions/runs/{run_id or self.run_id}"

    def attempt_url(self, stamp: Stamp) -> str:
        return f"{self.run_url(stamp.run_id)}/attempts/{stamp.attempt}"


def annotate(level: Literal["error", "warning", "notice"], message: str) -> None:
    text = scrub_message(message)[:4000].replace("##[", "## [")
    for character in "%\r\n":
        text = text.replace(character, f"%{ord(character):02X}")
    print(f"::{level} title=Oloproof::{text}", flush=True)


def set_outputs(outputs: dict[str, str]) -> None:
    end = uuid.uuid4().hex
    entries = [
        f"{k}<<{end}\n{v}\n{end}\n" if "\n" in v else f"{k}={v}\n" for k, v in outputs.items()
    ]
    _append("GITHUB_OUTPUT", "".join(entries))


def add_summary(markdown: str) -> None:
    _append("GITHUB_STEP_SUMMARY", markdown)


def _append(variable: str, text: str) -> None:
    if path := os.environ.get(variable):
        with Path(path).open("a", encoding="utf-8", newline="\n") as file:
            file.write(text)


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
            verify=str(write_trusted(scratch)),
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
