"""The commands in docs/workbench.md, run in the order in which they appear."""

import re
import shlex

import httpx

from tests.support.browser import serving
from tests.support.processes import ROOT
from tests.support.project import answering


def test_every_command_in_the_manual_works(project, serve, cleanup):
    manual = (ROOT / "docs/workbench.md").read_text("utf-8")
    lines = "".join(re.findall(r"```sh\n(.*?)```", manual, re.DOTALL)).splitlines()
    project.suite(serve(answering()).url)
    project.cli("run")
    env, urls = {}, {}
    for _, *command in map(shlex.split, lines):
        if command[-1] in ("workbench", "serve", "collect"):
            urls[command[-1]] = cleanup.enter_context(serving(project, *command, env=env))
            env["OLOPROOF_WORKSPACE"] = urls.get("serve", "")
            continue
        finished = project.cli(*command, env=env)
        assert finished.code == 0, finished
        if "add" in command:
            env["OLOPROOF_TOKEN"] = finished.out.strip()
    statuses = {name: httpx.get(url, trust_env=False).status_code for name, url in urls.items()}
    assert statuses == {"workbench": 200, "serve": 303, "collect": 404}
