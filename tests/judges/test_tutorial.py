"""The tutorial in docs/judges.md, command by command."""

import re
import shlex
import subprocess
import sys
from contextlib import ExitStack

from tests.support.processes import ROOT

TUTORIAL = (ROOT / "docs/judges.md").read_text("utf-8").split("\n## ")[1]


def lines_of(language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", TUTORIAL, re.DOTALL)).splitlines()


def edit(project, old, new):
    config = project.read("oloproof.yaml")
    assert old in config
    project.write("oloproof.yaml", config.replace(old, new))


def test_the_commands_end_as_told_and_print_what_is_shown(project):
    printed, commands = "", lines_of("sh")
    with ExitStack() as cleanup:
        for line in commands:
            program, *arguments = shlex.split(line, comments=True)
            if line == commands[-1]:
                edit(project, "captioner:sloppy", "captioner:careful")
            if program == "cd":
                project.root /= arguments[0]
            elif arguments[-1] == "&":
                start = [sys.executable, project.root / arguments[0], "--port", "0"]
                judge = cleanup.enter_context(subprocess.Popen(start, stdout=subprocess.PIPE))
                cleanup.callback(judge.terminate)
                url = judge.stdout.readline().split()[-1].decode()
                edit(project, "http://127.0.0.1:8790/v1", url)
            elif program == "python":
                subprocess.run([sys.executable, *arguments], cwd=project.root, check=True)
            else:
                finished = project.cli(*arguments)
                assert finished.code == int(line.partition("# exit ")[2] or 0), finished
                printed += finished.out
    assert set(lines_of("text")) <= set(printed.splitlines())
    assert "judgment 66 hit/42 miss" in finished.out
