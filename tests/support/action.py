"""A repository on the stand-in GitHub, whose workflow runs `entrypoint.py` as a runner would.

Edit `repo.project`, then `repo.push()` or `repo.pull_request()`. Each step gets a fresh checkout.
Keyword arguments are the Action's inputs, with underscores for hyphens.
"""

import io
import json
import re
import shutil
import zipfile
from dataclasses import dataclass
from pathlib import Path

import yaml

from tests.fakes.github.artifact_service import runtime_token
from tests.fakes.github.server import TOKEN, FakeGitHub
from tests.fakes.github.state import BOT, ID, NAME
from tests.support.processes import ROOT, Finished, Process

DECLARED_INPUTS = yaml.safe_load((ROOT / "action.yml").read_text())["inputs"]


@dataclass(repr=False)
class Step(Finished):
    outputs: dict
    summary: str
    workspace: Path
    run: dict

    @property
    def result(self):
        return json.loads((self.workspace / self.outputs["result-file"]).read_text())

    @property
    def reasons(self):
        return {decision["id"]: decision["reason"] for decision in self.result["decisions"]}


@dataclass
class Event:
    name: str
    sha: str
    ref: str
    payload: dict
    run: dict
    checkout: str


def unpack(artifact):
    with zipfile.ZipFile(io.BytesIO(artifact["data"])) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


class Repository:
    def __init__(self, project, tls=None):
        self.project, self.github = project, FakeGitHub(tls)
        self.state = self.github.state
        self.launch = lambda workspace, env: Process([], workspace, env, ROOT / "entrypoint.py")

    def commit(self, branch="main", start="main"):
        """Commit the project's folder, without running anything."""
        root, branches = self.project.root, self.state.branches
        paths = [p for p in root.rglob("*") if p.is_file() and ".oloproof" not in p.parts]
        files = {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}
        parent = branches.get(branch) or branches.get(start)
        branches[branch] = self.state.add_commit([parent] if parent else [], files)
        return branches[branch]

    def switch(self, branch):
        """Make the project's folder what the branch holds."""
        shutil.rmtree(self.project.root)
        self._check_out(self.state.branches[branch], self.project.root)

    def push(self, branch="main", env=None, **inputs):
        self.commit(branch)
        return self.run(self.branch_event("push", branch), env, **inputs)

    def pull_request(self, number=1, base="main", env=None, **inputs):
        """Commit to the pull request's branch, opening it if it is new, and gate it."""
        return self.run(self.propose(number, base), env, **inputs)

    def propose(self, number=1, base="main", owner="acme"):
        self.state.pulls[number] = {"head": f"change-{number}", "base": base, "owner": owner}
        self.commit(f"change-{number}", base)
        return self.pull_event(number)

    def merge(self, number=1, env=None, **inputs):
        """Merge the pull request, and run the push that follows."""
        pull, branches = self.state.pulls[number], self.state.branches
        merged = self.state.merge(branches[pull["base"]], branches[pull["head"]])
        pull["merged_as"] = branches[pull["base"]] = merged
        return self.run(self.branch_event("push", pull["base"]), env, **inputs)

    def say(self, text, login="maintainer", number=1, **inputs):
        """Comment on the pull request, and run the `issue_comment` event that follows."""
        self.state.add_comment(number, text, login)
        issue = {"number": number, "pull_request": {"url": "x"}}
        comment = {"body": text, "user": {"login": login}}
        event = self.branch_event("issue_comment", action="created", issue=issue, comment=comment)
        return self.run(event, **inputs)

    def branch_event(self, name, branch="main", **payload):
        sha = self.state.branches[branch]
        return self.event(name, sha, f"refs/heads/{branch}", sha, branch, payload)

    def pull_event(self, number=1):
        pull, branches = self.state.pulls[number], self.state.branches
        head, base = branches[pull["head"]], branches[pull["base"]]
        # The payload's own base lags behind the merge commit's, as it can on GitHub.
        sides = {
            "head": {"sha": head, "ref": pull["head"]},
            "base": {"sha": self.state.ancestors(base)[-1], "ref": pull["base"]},
        }
        payload = {"number": number, "pull_request": {"number": number, **sides}}
        merge, ref = self.state.merge(base, head), f"refs/pull/{number}/merge"
        event = self.event("pull_request", merge, ref, head, pull["head"], payload)
        event.run["fork"] = pull["owner"] != "acme"
        return event

    def event(self, name, sha, ref, head_sha, head_branch, payload):
        about = {"id": ID, "private": self.state.private, "default_branch": "main"}
        known = {} if name == "schedule" else {"repository": about}
        run = self.state.add_run(name, head_sha, head_branch)
        return Event(name, sha, ref, known | payload, run, sha)

    def rerun(self, event, **inputs):
        event.run["run_attempt"] += 1
        return self.run(event, **inputs)

    def run(self, event, env=None, **inputs):
        return self.start(event, env, **inputs)[1]()

    def start(self, event, env=None, prepare=lambda workspace: None, **inputs):
        """The process, and a function that waits for it and gives the Step."""
        runner = self.project.root.parent / f"runner-{self.state.number()}"
        workspace = runner / "workspace"
        self._check_out(event.checkout, workspace)
        (workspace / ".git").mkdir()
        (workspace / ".git/HEAD").write_text(event.checkout + "\n")
        (runner / "event.json").write_text(json.dumps(event.payload))
        for name in ("output", "summary"):
            (runner / name).touch()
        prepare(workspace)
        process = self.launch(workspace, self._environment(event, runner, inputs) | (env or {}))

        def finish():
            done = process.wait()
            outputs = _parse_outputs((runner / "output").read_text())
            summary = (runner / "summary").read_text("utf-8")
            return Step(done.code, done.out, done.err, outputs, summary, workspace, event.run)

        return process, finish

    def comments(self, number=1, login=BOT):
        comments = self.state.comments
        return [c["body"] for c in comments if (c["issue"], c["login"]) == (number, login)]

    @property
    def comment(self):
        """The one comment on the first pull request."""
        (body,) = self.comments()
        return body

    @property
    def head(self):
        """The first pull request's head."""
        return self.state.branches["change-1"]

    @property
    def status(self):
        return self.state.statuses[-1]["state"]

    def artifacts(self, kind=""):
        return [a for a in self.state.artifacts if a["name"].startswith(f"oloproof-{kind}")]

    def _check_out(self, sha, folder):
        folder.mkdir(parents=True)
        for name, content in self.state.commits[sha].files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)

    def _environment(self, event, runner, inputs):
        given = {name.replace("_", "-"): str(value) for name, value in inputs.items()}
        assert set(given) <= set(DECLARED_INPUTS)
        defaults = {name: about.get("default", "") for name, about in DECLARED_INPUTS.items()}
        values = defaults | {"github-token": TOKEN, "wait-timeout": "1"} | given
        token = runtime_token(event.run["id"], self.state.add_job(event.run))
        return {f"INPUT_{name.upper()}": value for name, value in values.items()} | {
            "CI": "true",
            "GITHUB_ACTIONS": "true",
            "ACTIONS_RESULTS_URL": f"{self.github.url}/",
            "ACTIONS_RUNTIME_TOKEN": token,
            "ACTIONS_ID_TOKEN_REQUEST_TOKEN": token,
            "GITHUB_API_URL": self.github.url,
            "GITHUB_SERVER_URL": "https://github.example",
            "GITHUB_REPOSITORY": NAME,
            "GITHUB_REPOSITORY_ID": str(ID),
            "GITHUB_EVENT_NAME": event.name,
            "GITHUB_EVENT_PATH": str(runner / "event.json"),
            "GITHUB_SHA": event.sha,
            "GITHUB_REF": event.ref,
            "GITHUB_RUN_ID": str(event.run["id"]),
            "GITHUB_RUN_ATTEMPT": str(event.run["run_attempt"]),
            "GITHUB_WORKFLOW_REF": f"{NAME}/{event.run['path']}@{event.ref}",
            "GITHUB_WORKSPACE": str(runner / "workspace"),
            "GITHUB_OUTPUT": str(runner / "output"),
            "GITHUB_STEP_SUMMARY": str(runner / "summary"),
        }


def _parse_outputs(text):
    entry = re.compile(r"([\w-]+)(?:=(.*)|<<(\w+)\n((?s:.*?))\n\3)\n")
    assert not entry.sub("", text), f"the runner would refuse this output file: {text}"
    return {name: line or lines for name, line, _, lines in entry.findall(text)}
