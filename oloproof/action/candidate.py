"""Find the deployment under test, and aim the suite at it."""

import os
import socket
from contextlib import suppress
from pathlib import Path

from oloproof.action.job import Job
from oloproof.action.waiting import polls
from oloproof.github.deployments import Deployed, latest_deployment
from oloproof.model.errors import ConfigError
from oloproof.suite.suite import Suite
from oloproof.systems.http_request import RequestBuilder

_LOOPBACK_WAIT_S = 5


def check_url_input(job: Job) -> None:
    if job.rest.workflow.get("deployment_status.state") in ("failure", "error"):
        raise ConfigError("The deployment failed, so there is nothing to test. Fix it.")
    if not job.inputs.candidate_url:
        raise ConfigError(
            "`candidate-url` is empty, which usually means that the deployment failed. Fix the "
            "deploy job. To test the suite's own URL, leave the input out."
        )


def comes_from_deployment(job: Job) -> bool:
    asked = job.inputs.deployment_environment or job.rest.workflow.event == "deployment_status"
    return bool(asked) and job.inputs.candidate_url == "suite"


def aim(job: Job, suite: Suite, commit: str, built_from: str) -> Suite:
    """`commit` is what a deployment is filed under; `built_from` is what it holds."""
    url = None if job.inputs.candidate_url == "suite" else job.inputs.candidate_url
    if comes_from_deployment(job):
        url = _deployment_url(job, commit)
    aimed = suite.aimed_at(url, job.inputs.candidate_version or built_from)
    if aimed.config.system.http and os.environ.get("OLOPROOF_IN_CONTAINER"):
        target = RequestBuilder(aimed.config.system.http).url
        port = target.port or (443 if target.scheme == "https" else 80)
        _check_loopback(target.host, port, min(job.inputs.wait_timeout, _LOOPBACK_WAIT_S))
    return aimed


def _deployment_url(job: Job, sha: str) -> str:
    workflow, environment = job.rest.workflow, job.inputs.deployment_environment
    if workflow.event == "deployment_status":
        status = workflow.payload["deployment_status"]
        found = Deployed(
            status["state"], status.get("environment_url") or status.get("target_url") or ""
        )
    else:
        assert environment
        for _ in polls(job.inputs.wait_timeout, f"a deployment of {sha[:7]} to {environment}"):
            found = latest_deployment(job.rest, sha, environment)
            if found.state in ("success", "failure", "error", "inactive"):
                break
    if found.state != "success" or not found.url:
        problem = "has no URL" if found.state == "success" else f"is `{found.state}`"
        raise ConfigError(
            f"The deployment of {sha[:7]} {problem}, so there is nothing to test. Fix the "
            "deployment, or check `deployment-environment` and `wait-timeout`."
        )
    return found.url


def _check_loopback(host: str, port: int, wait_s: float) -> None:
    """It works only where the container shares the runner's network, as under act."""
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
