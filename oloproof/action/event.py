"""Choose what an event calls for, and find the deployment that it tests."""

import os
import re
import socket
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from oloproof.action.job import Job, install_requirements, polls
from oloproof.github.client import GitHubClient, Stamp, repository_fact
from oloproof.github.commits import Deployed, compare, latest_deployment
from oloproof.github.pulls import is_base_branch, pulls_from, pulls_of_commit
from oloproof.model.errors import ConfigError
from oloproof.suite.suite import Suite
from oloproof.systems.request import address_of

RECORDING_EVENTS = ("push", "schedule", "workflow_dispatch")
_LOOPBACK_WAIT_S = 5


@dataclass(frozen=True)
class Recording:
    """Run a commit of a branch, and store the run as its baseline."""

    sha: str
    branch: str


@dataclass(frozen=True)
class Gating:
    """Run a change, and decide whether it may merge."""

    sha: str
    """The commit that gets the status."""
    base_branch: str
    number: int | None
    merge_sha: str | None = None
    """The commit that merges the change into its base, when the event has one."""
    queued_on: str | None = None
    """In a merge queue, the commit ahead of this one."""
    records: bool = False
    """Other changes may be based on this commit, so its run is stored as a baseline too."""


@dataclass(frozen=True)
class Relaying:
    """Comment on behalf of a fork's run, whose own token is read-only."""

    stamp: Stamp
    number: int
    cancelled: bool


@dataclass(frozen=True)
class Answering:
    """Act on a comment, which may be a command."""

    number: int | None
    """None for a comment on an issue, or one that was edited or deleted."""
    author: str
    text: str


Activity = Recording | Gating | Relaying | Answering


def choose_activity(rest: GitHubClient, environment: str | None) -> Activity:
    workflow = rest.workflow
    if workflow.event == "pull_request":
        pull = workflow.payload["pull_request"]
        return Gating(pull["head"]["sha"], pull["base"]["ref"], pull["number"], workflow.sha)
    if workflow.event == "merge_group":
        group = workflow.payload["merge_group"]
        queued = re.search(r"/pr-(\d+)-\w+$", group["head_ref"])
        base = group["base_ref"].removeprefix("refs/heads/")
        number = int(queued[1]) if queued else None
        return Gating(group["head_sha"], base, number, group["head_sha"], group["base_sha"])
    if workflow.event == "deployment_status":
        return _for_deployment(rest, environment)
    if workflow.event == "workflow_run":
        return _for_finished_run(rest)
    if workflow.event == "issue_comment":
        counts = workflow.get("action") == "created" and workflow.get("issue.pull_request")
        number = workflow.get("issue.number") if counts else None
        return Answering(
            number, workflow.get("comment.user.login"), workflow.get("comment.body") or ""
        )
    if workflow.event not in RECORDING_EVENTS:
        raise ConfigError(
            f"The event `{workflow.event}` is not supported. Gate on pull_request, merge_group or "
            "deployment_status; record on push, schedule or workflow_dispatch; take commands on "
            "issue_comment; and comment for forks on workflow_run."
        )
    if not workflow.ref.startswith("refs/heads/") or workflow.get("deleted"):
        raise ConfigError(
            f"`{workflow.ref}` is not a branch that can have a baseline. Limit the trigger, as "
            "in `push: {branches: [main]}`."
        )
    return Recording(workflow.sha, workflow.ref.removeprefix("refs/heads/"))


def _for_deployment(rest: GitHubClient, environment: str | None) -> Activity:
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
    pulls = pulls_of_commit(rest, sha)
    for pull in pulls:
        if pull.is_open and pull.head_sha == sha:
            records = is_base_branch(rest, pull.head_branch)
            return Gating(sha, pull.base_branch, pull.number, records=records)
    for pull in pulls:
        if pull.merged_as == sha:
            return Recording(sha, pull.base_branch)
    # This is a change whose pull request is not open yet, or a push to another base branch.
    return Gating(sha, default_branch, None, records=True)


def _for_finished_run(rest: GitHubClient) -> Relaying:
    run = rest.workflow.payload["workflow_run"]
    owner = rest.workflow.get("workflow_run.head_repository.owner.login")
    # The pull request is found from GitHub's facts, never from what the run uploaded.
    pulls = pulls_from(rest, owner, run["head_branch"])
    pull = next((pull for pull in pulls if pull.head_sha == run["head_sha"]), None)
    if run["event"] != "pull_request" or pull is None:
        raise ConfigError(
            f"Run {run['id']} did not test the head of an open pull request, so there is nothing "
            "to comment on. Give the job `if: github.event.workflow_run.event == 'pull_request'`."
        )
    stamp = Stamp(run["id"], run.get("run_attempt", 1), run["head_sha"])
    return Relaying(stamp, pull.number, run.get("conclusion") == "cancelled")


def prepare(job: Job) -> None:
    """Check that there is something to call, and install what calling it needs."""
    if job.rest.workflow.get("deployment_status.state") in ("failure", "error"):
        raise ConfigError("The deployment failed, so there is nothing to test. Fix it.")
    if not job.inputs.candidate_url:
        raise ConfigError(
            "`candidate-url` is empty, which usually means that the deployment failed. Fix the "
            "deploy job. To test the suite's own URL, leave the input out."
        )
    if job.inputs.requirements:
        install_requirements(job.inputs.requirements, job.scratch)


def comes_from_deployment(job: Job) -> bool:
    asked = job.inputs.deployment_environment or job.rest.workflow.event == "deployment_status"
    return bool(asked) and job.inputs.candidate_url == "suite"


def aim(job: Job, suite: Suite, commit: str, built_from: str) -> Suite:
    """Point the suite at the candidate: a deployment of `commit`, built from `built_from`."""
    url = None if job.inputs.candidate_url == "suite" else job.inputs.candidate_url
    if comes_from_deployment(job):
        url = _deployment_url(job, commit)
    aimed = suite.aimed_at(url, job.inputs.candidate_version or built_from)
    if os.environ.get("OLOPROOF_IN_CONTAINER") and (target := address_of(aimed.config.system)):
        port = target.port or (443 if target.scheme == "https" else 80)
        _check_loopback(target.host, port, min(job.inputs.wait_timeout, _LOOPBACK_WAIT_S))
    return aimed


def _deployment_url(job: Job, sha: str) -> str:
    workflow, environment = job.rest.workflow, job.inputs.deployment_environment
    if workflow.event == "deployment_status":
        status = workflow.payload["deployment_status"]
        found = Deployed(status["state"], status.get("environment_url") or "")
    else:
        assert environment
        for _ in polls(job.inputs.wait_timeout, f"a deployment of {sha[:7]} to {environment}"):
            found = latest_deployment(job.rest, sha, environment)
            if found.state in ("success", "failure", "error", "inactive"):
                break
    if found.state != "success" or not found.url:
        problem = "has no `environment_url`" if found.state == "success" else f"is `{found.state}`"
        raise ConfigError(
            f"The deployment of {sha[:7]} {problem}, so there is nothing to test. Fix the "
            "deployment, check `deployment-environment` and `wait-timeout`, or set `candidate-url`."
        )
    return found.url


def _check_loopback(host: str, port: int, wait_s: float) -> None:
    """Explain a loopback URL that nothing answers at, since the container has its own."""
    if host not in ("localhost", "::1", "0.0.0.0") and not host.startswith("127."):
        return
    for _ in polls(wait_s, f"{host}:{port}"):
        with suppress(OSError), socket.create_connection((host, port), timeout=1):
            return
    raise ConfigError(
        f"Nothing listens on {host}:{port}: inside this Action's container, that is the container "
        "itself. For a server on the runner, use `OWNER/oloproof/.github/actions/native@v1` "
        f"instead, or make it listen on 0.0.0.0 and set `candidate-url: http://{_runner_address()}:"
        f"{port}`. For a service container, use its label as the host name."
    )


def _runner_address() -> str:
    """The container's default gateway."""
    routes = (line.split() for line in Path("/proc/net/route").read_text().splitlines())
    gateway = next((route[2] for route in routes if route[1] == "00000000"), "010011AC")
    return socket.inet_ntoa(bytes.fromhex(gateway)[::-1])
