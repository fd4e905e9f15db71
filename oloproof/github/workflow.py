"""The workflow run that this process is a step of, and the ways to speak to its runner."""

import json
import os
import uuid
from collections.abc import MutableMapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from oloproof.model.errors import ConfigError
from oloproof.model.values import lookup
from oloproof.secrets import register, scrub_message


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
