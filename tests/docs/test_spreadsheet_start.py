"""The quick start's way in from a spreadsheet, run as written and without GitHub."""

import re
import shlex

from tests.support.example import intake_service
from tests.support.processes import ROOT


def test_a_spreadsheet_leads_to_a_blocked_and_then_a_passing_change(project):
    page = (ROOT / "docs/quickstart.md").read_text("utf-8")
    project.write("cases.csv", re.search(r"```csv\n(.*?)```", page, re.DOTALL)[1])
    init, record, _, compare = (
        shlex.split(line, comments=True) for line in re.findall(r"^oloproof (.*)", page, re.M)
    )
    with intake_service("--rules", "v2") as right, intake_service("--rules", "v1") as wrong:
        assert project.cli(*init[:-1], right).code == 0
        assert project.cli(*record).code == 0
        for url, code in (wrong, 1), (right, 0):
            done = project.cli(*compare, "--url", url)
            assert done.code == code
            assert f"`{done.out.splitlines()[0]}`" in page
