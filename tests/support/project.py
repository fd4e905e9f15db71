"""A suite's folder, and the CLI run inside it."""

import json
import textwrap

import yaml

from tests.support.processes import Process

ANSWER_IS_RIGHT = {"type": "exact_match", "criterion": "correct", "field": "answer"}
NO_FAILURES = {"id": "none-fail", "metric": "correct", "kind": "observed_count", "max_failures": 0}
NONE_BREAK = {
    "id": "none-break",
    "metric": "correct",
    "kind": "regression_count",
    "max_regressions": 0,
}


def numbered_cases(count, **extra):
    """Case `c7` asks {"n": 7} and expects {"answer": 7}."""
    return [
        {"id": f"c{n}", "input": {"n": n}, "expected": {"answer": n}, **extra} for n in range(count)
    ]


def answering(wrong=()):
    """A service for `numbered_cases` that gets the numbers in `wrong` wrong."""
    return lambda request: {"answer": -1 if request.json["n"] in wrong else request.json["n"]}


class Project:
    def __init__(self, root):
        self.root = root
        root.mkdir(parents=True, exist_ok=True)

    def write(self, name, content):
        """Bytes as they are, text dedented, and anything else as YAML."""
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            content = textwrap.dedent(content).lstrip("\n").encode()
        elif not isinstance(content, bytes):
            content = yaml.safe_dump(content, sort_keys=False, allow_unicode=True).encode()
        path.write_bytes(content)
        return path

    def read(self, name):
        return (self.root / name).read_text("utf-8")

    def cases(self, rows):
        self.write("cases.jsonl", "".join(json.dumps(row) + "\n" for row in rows).encode())

    def policy(self, *rules, name="release.yaml", **settings):
        self.write(name, {"version": 1, **settings, "rules": [dict(rule) for rule in rules]})

    def config(self, url=None, http=None, **keys):
        """An HTTP system at `url` unless `system` is given; `keys` replace top-level keys."""
        system = {"http": {"url": url, "version": "v1", **(http or {})}}
        defaults = {"project": "demo", "dataset": "cases.jsonl", "system": system}
        self.write(
            "oloproof.yaml", {"version": 1, **defaults, "evaluators": [ANSWER_IS_RIGHT], **keys}
        )

    def suite(self, url=None, count=10, rules=(NO_FAILURES,), **keys):
        self.cases(numbered_cases(count))
        self.config(url, **keys)
        if rules:
            self.policy(*rules)

    def start(self, *arguments, env=None):
        return Process(arguments, self.root, env)

    def cli(self, *arguments, env=None):
        return self.start(*arguments, env=env).wait()

    def stored_bytes(self):
        """Everything in the folder, for checking that something is nowhere in it."""
        return b"".join(path.read_bytes() for path in self.root.rglob("*") if path.is_file())
