"""What the stand-in's one repository holds."""

import itertools
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from hashlib import sha1, sha256

NAME = "acme/shop"
ID = 4242
_TIME = "%Y-%m-%dT%H:%M:%SZ"
BOT = "github-actions[bot]"


@dataclass
class Commit:
    parents: list
    files: dict
    date: str

    @property
    def tree(self):
        return sha1(repr(sorted(self.files.items())).encode()).hexdigest()


@dataclass
class State:
    private: bool = True
    commits: dict = field(default_factory=dict)
    branches: dict = field(default_factory=dict)
    pulls: dict = field(default_factory=dict)
    runs: dict = field(default_factory=dict)
    jobs: dict = field(default_factory=dict)
    artifacts: list = field(default_factory=list)
    comments: list = field(default_factory=list)
    statuses: list = field(default_factory=list)
    checks: list = field(default_factory=list)
    deployments: list = field(default_factory=list)
    access: dict = field(default_factory=lambda: {"maintainer": "write", "visitor": "read"})
    _ticks: itertools.count = field(default_factory=lambda: itertools.count(1))

    def number(self):
        return next(self._ticks)

    def now(self):
        moment = datetime(2026, 6, 1, tzinfo=UTC) + timedelta(minutes=self.number())
        return moment.strftime(_TIME)

    def add_commit(self, parents, files):
        sha = sha1(str(self.number()).encode()).hexdigest()
        self.commits[sha] = Commit(parents, files, self.now())
        return sha

    def ancestors(self, sha):
        """Newest first, starting with the commit itself."""
        found, pending = set(), [sha]
        while pending:
            if (current := pending.pop()) not in found:
                found.add(current)
                pending += self.commits[current].parents
        return sorted(found, key=lambda commit: self.commits[commit].date, reverse=True)

    def merge_base(self, one, other):
        theirs = set(self.ancestors(other))
        return next(sha for sha in self.ancestors(one) if sha in theirs)

    def edits(self, base, head):
        """What `head` did since it left `base`: each file's new content, or None."""
        old, new = self.commits[self.merge_base(base, head)].files, self.commits[head].files
        return {name: new.get(name) for name in old | new if old.get(name) != new.get(name)}

    def merge(self, base, head):
        files = self.commits[base].files | self.edits(base, head)
        return self.add_commit([base, head], {k: v for k, v in files.items() if v is not None})

    def add_run(self, event, sha, branch, **fields):
        run = {"id": 1000 + self.number(), "event": event, "head_sha": sha, "head_branch": branch}
        run |= {"status": "completed", "path": ".github/workflows/evals.yml", "fork": False}
        run |= {"run_attempt": 1, "created_at": datetime.now(UTC).strftime(_TIME)}
        run["head_commit"] = {"tree_id": self.commits[sha].tree} if sha in self.commits else None
        self.runs[run["id"]] = run | fields
        return self.runs[run["id"]]

    def add_job(self, run):
        self.jobs.setdefault(run["id"], []).append(f"job-{self.number()}")
        return self.jobs[run["id"]][-1]

    def add_deployment(self, sha, *statuses, environment="Preview"):
        """Each status is a state, or a mapping of its fields."""
        fields = [{"state": status} if isinstance(status, str) else status for status in statuses]
        deployment = {"id": self.number(), "created_at": self.now(), "sha": sha}
        listed = [{"id": self.number(), "created_at": self.now()} | status for status in fields]
        self.deployments.append(deployment | {"environment": environment, "statuses": listed})
        return self.deployments[-1]

    def add_artifact(self, run, name, data, **fields):
        artifact = {
            # GitHub's ids are not chronological, so these run backwards.
            "id": 9_000_000 - self.number(),
            "name": name,
            "size_in_bytes": len(data),
            "expired": False,
            "created_at": self.now(),
            "digest": f"sha256:{sha256(data).hexdigest()}",
            "workflow_run": {
                "id": run["id"],
                "repository_id": ID,
                "head_repository_id": ID + run["fork"],
                "head_branch": run["head_branch"],
                "head_sha": run["head_sha"],
            },
            "data": data,
            "attempt": run["run_attempt"],
        }
        self.artifacts.append(artifact | fields)
        return self.artifacts[-1]

    def add_comment(self, number, body, login):
        self.comments.append({"id": self.number(), "issue": number, "body": body, "login": login})
        return self.comments[-1]
