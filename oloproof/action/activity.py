"""Choose what an event calls for."""

import re
from dataclasses import dataclass

from oloproof.github.history import compare
from oloproof.github.pulls import pull_for_branch, pull_for_commit
from oloproof.github.rest import Rest
from oloproof.model.errors import ConfigError

RECORDING_EVENTS = ("push", "schedule", "workflow_dispatch")


@dataclass(frozen=True)
class Recording:
    sha: str
    branch: str


@dataclass(frozen=True)
class Gating:
    sha: str
    """The commit that gets the status."""
    base_branch: str
    number: int | None
    merge_sha: str | None = None
    """The commit that merges the change into its base, when the event has one."""
    queued_on: str | None = None
    """In a merge queue, the commit ahead of this one."""


@dataclass(frozen=True)
class Relaying:
    """Comment for another run, which had no right to."""

    sha: str
    number: int
    run_id: int
    attempt: int


Activity = Recording | Gating | Relaying


def choose_activity(rest: Rest, environment: str | None) -> Activity:
    workflow = rest.workflow
    if workflow.event == "pull_request":
        pull = workflow.payload["pull_request"]
        return Gating(pull["head"]["sha"], pull["base"]["ref"], pull["number"], workflow.sha)
    if workflow.event == "merge_group":
        group = workflow.payload["merge_group"]
        queued = re.search(r"/pr-(\d+)-\w+$", group["head_ref"])
        base, number = (
            group["base_ref"].removeprefix("refs/heads/"),
            int(queued[1]) if queued else None,
        )
        return Gating(group["head_sha"], base, number, group["head_sha"], group["base_sha"])
    if workflow.event == "deployment_status":
        return _for_deployment(rest, environment)
    if workflow.event == "workflow_run":
        return _for_finished_run(rest)
    if workflow.event not in RECORDING_EVENTS:
        raise ConfigError(
            f"The event `{workflow.event}` is not supported. Gate on pull_request, merge_group or "
            "deployment_status; record on push, schedule or workflow_dispatch; and comment for "
            "forks on workflow_run."
        )
    if not workflow.ref.startswith("refs/heads/") or workflow.get("deleted"):
        raise ConfigError(
            f"`{workflow.ref}` is not a branch that can have a baseline. Limit the trigger, as "
            "in `push: {branches: [main]}`."
        )
    return Recording(workflow.sha, workflow.ref.removeprefix("refs/heads/"))


def repository_fact(rest: Rest, name: str) -> object:
    """From the event, which has it unless it is a schedule."""
    known = rest.workflow.get("repository") or {}
    if name in known:
        return known[name]
    return rest.call("read the repository", "contents: read", lambda: getattr(rest.repo, name))


def _for_deployment(rest: Rest, environment: str | None) -> Activity:
    workflow = rest.workflow
    state, sha = workflow.get("deployment_status.state"), workflow.get("deployment.sha")
    deployed_to = str(workflow.get("deployment.environment"))
    wanted = environment is None or environment.lower() == deployed_to.lower()
    if not wanted or state not in ("success", "failure", "error"):
        # Exit 0 would turn the job's check green with nothing tested.
        raise ConfigError(
            f"There is nothing to test: the deployment to `{deployed_to}` is `{state}`. Give the "
            "job an `if:` on github.event.deployment_status.state and on the environment."
        )
    default_branch = str(repository_fact(rest, "default_branch"))
    if compare(rest, default_branch, sha).merge_base == sha:
        return Recording(sha, default_branch)
    # A branch is often deployed before its pull request is opened.
    pull = pull_for_commit(rest, sha)
    return Gating(sha, pull.base_branch, pull.number) if pull else Gating(sha, default_branch, None)


def _for_finished_run(rest: Rest) -> Relaying:
    run = rest.workflow.payload["workflow_run"]
    owner = rest.workflow.get("workflow_run.head_repository.owner.login")
    # The pull request is found from GitHub's facts, never from what the run uploaded.
    pull = pull_for_branch(rest, owner, run["head_branch"], run["head_sha"])
    if run["event"] != "pull_request" or pull is None:
        raise ConfigError(
            f"Run {run['id']} did not test the head of an open pull request, so there is nothing "
            "to comment on. Give the job `if: github.event.workflow_run.event == 'pull_request'`."
        )
    return Relaying(run["head_sha"], pull.number, run["id"], run.get("run_attempt", 1))
