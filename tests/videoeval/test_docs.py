"""The examples in docs/videoeval.md do what the page says."""

import re
import shlex

from tests.support.processes import ROOT
from tests.videoeval.samples import CITY, FINISHED

PAGE = (ROOT / "docs/videoeval.md").read_text("utf-8")


def block(language):
    return re.search(f"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


def test_the_commands_run_and_print_the_report_shown(cli, project, volcengine, mp4):
    project.write("beach.mp4", mp4)
    project.write("city.mp4", mp4)
    submit, *queries = re.findall("^oloproof videoeval (.*)", block("sh"), re.MULTILINE)
    assert cli(*shlex.split(submit)).code == 0
    volcengine.tasks[0].update(FINISHED, detail=[CITY | {"sub_tab": "beach.mp4"}, CITY])
    volcengine.tasks[0]["detail"][0]["value"] = {"video_eval": {"overall_score": 4.5}}
    runs = [cli(*shlex.split(query)) for query in queries]
    assert [done.code for done in runs] == [0, 0]
    assert runs[-1].out == block("text")


def test_the_python_example_runs(project, mp4, monkeypatch, capsys):
    project.write("beach.mp4", mp4)
    monkeypatch.chdir(project.root)
    exec(block("python"), {})
    assert capsys.readouterr().out == "7001 TASK_RUNNING\nTASK_RUNNING 0\n"


def test_the_page_names_every_option(cli):
    helps = "".join(cli(name, "--help").out for name in ("submit", "list", "detail"))
    options = set(re.findall(r"^  (--[\w-]+)", helps, re.MULTILINE))
    assert options == set(re.findall(r"`(--[\w-]+)", PAGE))
