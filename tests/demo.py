"""`make demo`: the Action on the HTTP example, against a stand-in GitHub."""

import re
import sys
import tempfile
from pathlib import Path

from rich.console import Console
from rich.markdown import Markdown

from tests.support.action import Repository
from tests.support.example import intake_service
from tests.support.processes import ROOT
from tests.support.project import NONE_BREAK, Project

COMMENTS = ROOT / ".cache/demo"


def show(console, title, step, markdown, name):
    COMMENTS.mkdir(parents=True, exist_ok=True)
    (COMMENTS / name).write_text(markdown, "utf-8")
    unfolded = re.sub(
        r"<details><summary>(.*?)</summary>.*?</details>", r"▸ \1", markdown, flags=re.S
    )
    console.rule(f"{title}: exit {step.code}", align="left")
    console.print(Markdown(re.sub(r"<!--.*?-->|</?sub>", "", unfolded).replace("<br>", " ")), "")
    return step.code


def main():
    console = Console(width=None if sys.stdout.isatty() else 150)
    with (
        tempfile.TemporaryDirectory() as folder,
        intake_service("--rules", "v2") as right,
        intake_service("--rules", "v1") as wrong,
    ):
        project = Project(Path(folder, "order-intake"))
        project.cli("init", "--example", "http")
        project.policy(NONE_BREAK | {"metric": "intent_correct"}, name="compare.yaml")
        repo = Repository(project)
        step = repo.push(candidate_url=right)
        codes = [show(console, "A push to main", step, step.summary, "1-push.md")]
        step = repo.pull_request(candidate_url=wrong)
        codes.append(
            show(console, "A pull request that regresses", step, repo.comment, "2-regressed.md")
        )
        step = repo.pull_request(candidate_url=right)
        codes.append(
            show(console, "The same pull request, fixed", step, repo.comment, "3-fixed.md")
        )
        repo.github.stop()
    console.print(
        f"The comments, with their folded sections, are in {COMMENTS.relative_to(ROOT)}/."
    )
    return codes != [0, 1, 0]


if __name__ == "__main__":
    sys.exit(main())
