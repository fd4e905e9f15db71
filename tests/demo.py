"""`make demo`: the Action on a flaky service, against a stand-in for GitHub."""

import re
import sys
import tempfile
from pathlib import Path

from rich.console import Console
from rich.markdown import Markdown

from tests.support.action import Repository
from tests.support.flaky import flaky
from tests.support.processes import ROOT
from tests.support.project import Project
from tests.support.service import Service

COMMENTS = ROOT / ".cache/demo"
ORDERS = range(1001, 1101)
QUESTIONS = ("Where is order {}?", "Has #{} shipped yet?", "Please cancel order no. {}.")
RATES = {order: 0.1 + 0.8 * (order - 1077) / 11 for order in ORDERS[76:88]}
RATES |= dict.fromkeys(ORDERS[88:], 0)
"""A typical model: 76 cases always pass, 12 are flaky and 12 always fail."""
BROKEN = (1017, 1042)


def order_reader(rates, seed):
    """A service that finds the order number in a message, at each order's own pass rate."""

    def order_in(request):
        return int(re.search(r"\d{4}", request.json["message"])[0])

    return Service(flaky(rates, seed, case_of=order_in))


def write_suite(project, url):
    project.cases(
        {
            "id": f"order-{order}",
            "input": {"message": QUESTIONS[order % 3].format(order)},
            "expected": {"answer": order},
        }
        for order in ORDERS
    )
    found = {"type": "exact_match", "criterion": "order_found", "field": "answer"}
    project.config(url, project="order-intake", evaluators=[found])


def show(console, title, step, markdown, name):
    COMMENTS.mkdir(parents=True, exist_ok=True)
    (COMMENTS / name).write_text(markdown, "utf-8")
    folded = re.sub(
        r"<details><summary>(.*?)</summary>.*?</details>", r"▸ \1", markdown, flags=re.S
    )
    plain = re.sub(r"<!--.*?-->|</?(sub|details|summary)( open)?>", "", folded).replace("<br>", " ")
    console.rule(f"{title}: exit {step.code}", align="left")
    console.print(Markdown(plain), "")


def main():
    console = Console(width=None if sys.stdout.isatty() else 150)
    main_branch, innocent = order_reader(RATES, seed=1), order_reader(RATES, seed=2)
    guilty = order_reader(RATES | dict.fromkeys(BROKEN, 0), seed=3)
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder, "order-intake"))
        write_suite(project, main_branch.url)
        console.rule("oloproof init --ci github", align="left")
        console.print(project.cli("init", "--ci", "github").out, markup=False, highlight=False)
        repo = Repository(project)
        pushed = repo.push(candidate_url=main_branch.url)
        show(console, "A push to main", pushed, pushed.summary, "1-push.md")
        passed = repo.pull_request(1, candidate_url=innocent.url)
        show(console, "An innocent pull request", passed, repo.comments(1)[0], "2-innocent.md")
        blocked = repo.pull_request(2, candidate_url=guilty.url)
        show(console, "One that breaks two cases", blocked, repo.comments(2)[0], "3-broken.md")
        outcome = [pushed.code, passed.code, blocked.code, blocked.result["broke"]]
        repo.github.stop()
    console.print(
        f"The comments, with their folded sections, are in {COMMENTS.relative_to(ROOT)}/."
    )
    return outcome != [0, 0, 1, [f"order-{order}" for order in BROKEN]]


if __name__ == "__main__":
    sys.exit(main())
