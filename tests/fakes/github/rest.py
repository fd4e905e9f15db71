"""The REST endpoints. Each refuses what GitHub refuses."""

from base64 import b64encode
from hashlib import sha1
from urllib.parse import unquote, urlencode

from tests.fakes.github.artifact_service import SIGNATURE
from tests.fakes.github.state import NAME
from tests.support.service import Reply

ROUTES = []


class RefusalError(Exception):
    """Its arguments are a status and a message."""


def route(method, path, permission, status=200):
    def add(function):
        ROUTES.append((method, "/repos/{owner}/{repo}" + path, permission, status, function))
        return function

    return add


class Call:
    def __init__(self, github, request):
        self.github, self.state, self.request = github, github.state, request
        self.base, self.headers = f"{github.url}/repos/{NAME}", {}

    def page(self, items):
        query = self.request.query
        size, number = min(int(query.get("per_page", 30)), 100), int(query.get("page", 1))
        if len(items) > size * number:
            following = urlencode(query | {"page": number + 1})
            self.headers["Link"] = f'<{self.github.url}{self.request.path}?{following}>; rel="next"'
        return items[size * (number - 1) : size * number]

    def commit(self, reference):
        named = (sha for sha in self.state.commits if sha.startswith(reference))
        return found(self.state.branches.get(reference) or next(named, None))

    def comment(self, comment):
        user = {"login": comment["login"], "type": "Bot" if "[bot]" in comment["login"] else "User"}
        url = f"{self.base}/issues/comments/{comment['id']}"
        return {"id": comment["id"], "body": comment["body"], "user": user, "url": url}

    def artifacts(self, artifacts):
        listed = [
            {k: v for k, v in a.items() if k not in ("data", "attempt", "gone")}
            for a in self.page(artifacts[::-1])
        ]
        return {"total_count": len(artifacts), "artifacts": listed}


def found(value):
    if not value:
        raise RefusalError(404, "Not Found")
    return value


def within(text, limit):
    if len(text.encode()) > limit:
        raise RefusalError(422, "Validation Failed: too long")
    return text


def _run(run):
    return {key: value for key, value in run.items() if key != "fork"}


def _pull(call, number):
    pull = found(call.state.pulls.get(number))
    head = {"sha": call.state.branches[pull["head"]], "ref": pull["head"]}
    merged = pull.get("merged_as")
    return {
        "number": number,
        "state": "closed" if merged else "open",
        "head": head,
        "base": {"ref": pull["base"]},
        "merge_commit_sha": merged,
        "merged_at": call.state.commits[merged].date if merged else None,
    }


@route("GET", "", None)
def get_repository(call):
    return {"private": call.state.private, "default_branch": "main", "url": call.base}


@route("GET", "/commits", "contents: read")
def list_commits(call):
    commits = call.state.commits
    return [
        {
            "sha": sha,
            "parents": [{"sha": parent} for parent in commits[sha].parents],
            "commit": {"committer": {"date": commits[sha].date}},
        }
        for sha in call.page(call.state.ancestors(call.commit(call.request.query["sha"])))
    ]


@route("GET", "/compare/{basehead}", "contents: read")
def compare(call, basehead):
    base, head = map(call.commit, unquote(basehead).split("..."))
    files = [{"filename": name} for name in sorted(call.state.edits(base, head))[:300]]
    return {"merge_base_commit": {"sha": call.state.merge_base(base, head)}, "files": files}


@route("GET", "/contents/{path}", "contents: read")
def get_contents(call, path):
    files = call.state.commits[call.commit(call.request.query["ref"])].files
    content = files[found(unquote(path) in files and unquote(path))]
    inline = len(content) <= 1024 * 1024
    return {
        "type": "file",
        "sha": sha1(content).hexdigest(),
        "encoding": "base64" if inline else "none",
        "content": b64encode(content).decode() if inline else "",
    }


@route("GET", "/git/blobs/{file_sha}", "contents: read")
def get_blob(call, file_sha):
    contents = (c for commit in call.state.commits.values() for c in commit.files.values())
    content = next(c for c in contents if sha1(c).hexdigest() == file_sha)
    return {"encoding": "base64", "content": b64encode(content).decode()}


@route("GET", "/actions/artifacts", "actions: read")
def list_artifacts(call):
    name = call.request.query.get("name")
    return call.artifacts([a for a in call.state.artifacts if name in (None, a["name"])])


@route("GET", "/actions/runs/{run_id}/artifacts", "actions: read")
def list_run_artifacts(call, run_id):
    return call.artifacts(
        [a for a in call.state.artifacts if a["workflow_run"]["id"] == int(run_id)]
    )


@route("GET", "/actions/artifacts/{artifact_id}/{archive_format}", "actions: read", 302)
def download_artifact(call, artifact_id, archive_format):
    assert archive_format == "zip"
    artifact = next(a for a in call.state.artifacts if a["id"] == int(artifact_id))
    if artifact["expired"] or artifact.get("gone"):
        raise RefusalError(410, "Artifact has expired")
    location = f"{call.github.storage.url}/down/{artifact_id}?sig={SIGNATURE}"
    return Reply(status=302, headers={"Location": location})


@route("GET", "/actions/runs/{run_id}", "actions: read")
def get_run(call, run_id):
    return _run(found(call.state.runs.get(int(run_id))))


@route("GET", "/actions/runs", "actions: read")
def list_runs(call):
    query = call.request.query
    runs = [
        run
        for run in reversed(call.state.runs.values())
        if query.get("head_sha") in (None, run["head_sha"])
        and query.get("branch") in (None, run["head_branch"])
    ]
    return {"total_count": len(runs), "workflow_runs": [_run(run) for run in call.page(runs)]}


@route("GET", "/pulls/{pull_number}", "pull-requests: read")
def get_pull(call, pull_number):
    return _pull(call, int(pull_number))


@route("GET", "/pulls", "pull-requests: read")
def list_pulls(call):
    query = call.request.query
    pulls = [
        _pull(call, number)
        for number, pull in call.state.pulls.items()
        if query.get("head") in (None, f"{pull['owner']}:{pull['head']}")
        and query.get("base") in (None, pull["base"])
    ]
    return call.page([p for p in pulls if query.get("state", "open") in ("all", p["state"])])


@route("GET", "/commits/{commit_sha}/pulls", "pull-requests: read")
def list_pulls_of_commit(call, commit_sha):
    def holds_it(pull):
        """GitHub does not know a fork's commits until they are merged."""
        at_head = pull["owner"] == "acme" and call.state.branches[pull["head"]] == commit_sha
        return at_head or pull.get("merged_as") == commit_sha

    return [_pull(call, number) for number, pull in call.state.pulls.items() if holds_it(pull)]


@route("GET", "/issues/{issue_number}/comments", "pull-requests: read")
def list_comments(call, issue_number):
    comments = [c for c in call.state.comments if c["issue"] == int(issue_number)]
    return [call.comment(comment) for comment in call.page(comments)]


@route("POST", "/issues/{issue_number}/comments", "pull-requests: write", 201)
def create_comment(call, issue_number):
    found(call.state.pulls.get(int(issue_number)))
    body = within(call.request.json["body"], 65_535)
    return call.comment(call.state.add_comment(int(issue_number), body, call.github.login))


@route("PATCH", "/issues/comments/{comment_id}", "pull-requests: write")
def update_comment(call, comment_id):
    (comment,) = found([c for c in call.state.comments if c["id"] == int(comment_id)])
    comment["body"] = within(call.request.json["body"], 65_535)
    return call.comment(comment)


@route("DELETE", "/issues/comments/{comment_id}", "pull-requests: write", 204)
def delete_comment(call, comment_id):
    (comment,) = found([c for c in call.state.comments if c["id"] == int(comment_id)])
    call.state.comments.remove(comment)
    return Reply(status=204)


@route("GET", "/collaborators/{username}/permission", None)
def get_permission(call, username):
    return {"permission": found(call.state.access.get(username))}


@route("POST", "/statuses/{sha}", "statuses: write", 201)
def create_status(call, sha):
    status = call.request.json
    if len(status["description"]) > 140 or max(status["description"]) > "\uffff":
        raise RefusalError(422, "Validation Failed: description")
    call.state.statuses.append(status | {"sha": call.commit(sha)})
    return {"state": status["state"], "context": status["context"]}


@route("GET", "/commits/{ref}/statuses", "statuses: read")
def list_statuses(call, ref):
    sha = call.commit(ref)
    newest_first = [status for status in call.state.statuses[::-1] if status["sha"] == sha]
    return [{k: v for k, v in status.items() if k != "sha"} for status in call.page(newest_first)]


@route("POST", "/check-runs", "checks: write", 201)
def create_check(call):
    check = call.request.json
    within(check["output"]["summary"], 65_535)
    call.state.checks.append(check | {"head_sha": call.commit(check["head_sha"])})
    return {"name": check["name"], "conclusion": check["conclusion"], "check_suite": {"id": 1}}


@route("GET", "/deployments", "deployments: read")
def list_deployments(call):
    query = call.request.query
    deployments = [
        {"id": d["id"], "created_at": d["created_at"], "url": f"{call.base}/deployments/{d['id']}"}
        | {"sha": d["sha"], "transient_environment": d.get("transient", False)}
        for d in call.state.deployments[::-1]
        if (d["sha"], d["environment"]) == (query.get("sha", d["sha"]), query["environment"])
    ]
    return call.page(deployments)


@route("GET", "/deployments/{deployment_id}/statuses", "deployments: read")
def list_deployment_statuses(call, deployment_id):
    (deployment,) = found([d for d in call.state.deployments if d["id"] == int(deployment_id)])
    return deployment["statuses"][::-1]
