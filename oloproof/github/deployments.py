"""Where a commit is deployed."""

from typing import NamedTuple

from oloproof.github.rest import Rest


class Deployed(NamedTuple):
    state: str
    url: str = ""


def latest_deployment(rest: Rest, sha: str, environment: str) -> Deployed:
    def request() -> Deployed:
        deployments = rest.repo.get_deployments(sha=sha, environment=environment).get_page(0)
        if not deployments:
            return Deployed("absent")
        newest = max(deployments, key=lambda deployment: (deployment.created_at, deployment.id))
        statuses = newest.get_statuses().get_page(0)
        if not statuses:
            return Deployed("pending")
        status = max(statuses, key=lambda status: (status.created_at, status.id))
        return Deployed(status.state, status.environment_url or status.target_url or "")

    return rest.call("list deployments", "deployments: read", request)
