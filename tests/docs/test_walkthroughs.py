"""The commands and code in the manual, run as written."""

import re
import shlex
import socket
import subprocess
import sys
import textwrap
from contextlib import ExitStack

from oloproof.model.case import PASSED
from tests.support.example import intake_service
from tests.support.processes import ROOT, Process, clean_environment
from tests.support.project import Project


def blocks(page, *languages):
    text = (ROOT / page).read_text("utf-8")
    found = re.findall(rf"```({'|'.join(languages)})\n(.*?) *```", text, re.DOTALL)
    return [
        (language, textwrap.dedent(body) if language != "diff" else body)
        for language, body in found
    ]


class Shell:
    """Just enough of one for the tutorial, on a free port in place of its 8765."""

    def __init__(self, folder, cleanup):
        with socket.create_server(("127.0.0.1", 0)) as reserved:
            self._port = str(reserved.getsockname()[1])
        self._folder, self._cleanup, self._server = folder, cleanup, None

    def local(self, text):
        return text.replace("8765", self._port)

    def run(self, line):
        words = shlex.split(self.local(line))
        env = dict([words.pop(0).split("=")]) if "=" in words[0] else {}
        if words[0] == "cd":
            self._folder /= words[1]
            for name in ("oloproof.yaml", "client.py"):
                (self._folder / name).write_text(self.local((self._folder / name).read_text()))
        elif words[0] == "kill":
            self._server.terminate()
            self._server.wait()
        elif words[-1] == "&":
            options = {
                "cwd": self._folder,
                "env": clean_environment(env),
                "stdout": subprocess.PIPE,
            }
            self._server = subprocess.Popen([sys.executable, *words[1:-1]], text=True, **options)
            self._cleanup.enter_context(self._server)
            self._cleanup.callback(self._server.kill)
            return self._server.stdout.readline()
        else:
            assert words[0] == "oloproof"
            return Process(words[1:], self._folder, env).wait().out
        return ""

    def apply(self, diff):
        lines = self.local(diff).splitlines(keepends=True)
        old, new = ("".join(line[1:] for line in lines if line[0] != other) for other in "+-")
        config = self._folder / "oloproof.yaml"
        assert old in config.read_text()
        config.write_text(config.read_text().replace(old, new))


def test_the_tutorial(tmp_path):
    checked = 0
    with ExitStack() as cleanup:
        shell = Shell(tmp_path, cleanup)
        for language, body in blocks("docs/tutorial.md", "console", "diff"):
            if language == "diff":
                shell.apply(body)
                continue
            for step in body.split("$ ")[1:]:
                command, *shown = step.splitlines()
                printed = shell.run(command).splitlines()
                assert [line for line in shown if shell.local(line) not in printed] == [], printed
                checked += len(shown)
    assert checked > 20


def test_the_sdk_page(project):
    script = "\n".join(body for _, body in blocks("docs/sdk.md", "python")) + "test_it_shouts()\n"
    finished = Process([], project.root, script=project.write("page.py", script)).wait()
    assert finished.code == 0
    assert "40 passed · 0 failed" in project.cli("runs").out


def test_the_chat_endpoint_of_the_reference(tmp_path, serve):
    service = serve(lambda request: {"choices": [{"message": {"content": "Lisbon"}}]})
    project = Project(tmp_path)
    system = blocks("docs/system.md", "yaml")[0][1]
    rest = "project: p\ndataset: cases.jsonl\nevaluators: [{type: contains, criterion: c}]\n"
    project.write("oloproof.yaml", system + rest)
    project.cases([{"input": {"question": "Capital?"}, "expected": "Lisbon"}])
    env = {"LLM_API_KEY": "k-123", "MODEL": "small"}
    assert "1 / 1 observed" in project.cli("run", "--url", service.url, env=env).out
    assert service.calls[0].json["model"] == "small"
    assert service.calls[0].json["messages"][0]["content"] == "Capital?"


def test_the_evaluator_of_the_architecture_page():
    names = {}
    exec(blocks("docs/architecture.md", "python")[0][1], names)
    check = names["MaxWords"](type="max_words", criterion="short", limit=2).checker(None)
    assert (check("two words", None), check("now three words", None).reason) == (PASSED, "3 words")


def test_the_quick_start(repo, project):
    page = "docs/quickstart.md"
    quoted = re.findall(r"^> (.+)", (ROOT / page).read_text("utf-8"), re.MULTILINE)
    with intake_service("--rules", "v2") as right, intake_service("--rules", "v1") as wrong:
        project.write("cases.jsonl", blocks(page, "json")[0][1])
        config = blocks(page, "yaml")[0][1]
        project.write("oloproof.yaml", config.replace("http://127.0.0.1:8765/extract", right))
        for _, body in blocks(page, "console"):
            command, *shown = body.splitlines()
            done = project.cli(*shlex.split(command)[2:])
            assert (done.code, set(shown) - set(done.out.splitlines())) == (0, set()), done
        assert repo.push(candidate_url=right).code == 0
        assert repo.pull_request(candidate_url=wrong).code == 1
        blocked = repo.comment
        assert repo.pull_request(candidate_url=right).code == 0
    assert [line for line in quoted[:-1] if line not in blocked] == [], blocked
    assert quoted[-1] in repo.comment
