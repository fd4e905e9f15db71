"""Everything else that users wait for, small and large."""

import json
import sys
import time
from types import SimpleNamespace

import numpy as np

from oloproof import stats
from tests.audit.table import Table
from tests.bench import pages, suites
from tests.bench.timing import OURS, median, once
from tests.support.action import Repository
from tests.support.processes import ROOT, Finished

SIZES = [(20, 0), (10_000, 0), (100_000, 0), (10_000, 20_000)]
"""Cases, and bytes of padding in each output."""
NO_WORSE = {"id": "holds", "metric": "intent_correct", "kind": "non_inferiority", "margin": 0.2}
APP = """
    def ask(case):
        note = "word " * (PADDING // 5)
        return {"intent": case["intent"], "order_id": case["order_id"], "note": note}
"""
SDK = """
    import json, app, oloproof
    evaluators = json.load(open("evaluators.json"))
    oloproof.assert_gate(oloproof.evaluate(system=app.ask, evaluators=evaluators))
"""


def commands(folder, service):
    titles = [f"{n:,} cases{' of 20 KB' * bool(padding)}" for n, padding in SIZES]
    table = Table("Commands", ("Command", *titles))
    columns = [
        _time_commands(folder / f"own-{n}-{padding}", service, n, padding) for n, padding in SIZES
    ]
    for name in columns[0]:
        table.add(name, *(column[name] for column in columns))
    small, large = columns[1:3]
    growth = max(large[name].seconds / small[name].seconds for name in large)
    memory = max(timing.megabytes for timing in large.values())
    table.add("worst growth (at most 11-fold)", "", "", f"{growth:.1f}-fold", "", met=growth <= 11)
    table.add("most memory (under 500 MB)", "", "", f"{memory:.0f} MB", "", met=memory < 500)
    return table


def _time_commands(folder, service, count, padding):
    url = f"{service}/ask/0/{padding}"
    failing = 0.2 if count > 20 else 0
    project = suites.http_suite(folder, url, count, 32, failing)
    repeats = 3 if count < 100_000 and not padding else 1

    def cli(*arguments, fresh=False):
        return median([OURS, *arguments], folder, fresh=fresh, repeats=repeats)

    times = {"--help": cli("--help"), "check": cli("check"), "run": cli("run", fresh=True)}
    once([OURS, "run", "--reuse", "--out", "main.json"], folder)
    times["run --reuse"] = cli("run", "--reuse")
    project.policy(NO_WORSE, name="compare.yaml")
    times["compare, with a comment"] = cli("compare", "latest", "main.json", "--markdown", "c.md")
    times["inspect --failures"] = cli("inspect", "latest", "--failures")
    times["inspect --case"] = cli("inspect", "latest", "--case", "c7")
    times["report"] = cli("report", "latest", "--baseline", "main.json", "--out", "report.html")
    for shard in (1, 2):
        once([OURS, "run", "--reuse", "--shard", f"{shard}/2", "--out", f"{shard}.json"], folder)
    times["merge"] = cli("merge", "1.json", "2.json", "--out", "merged.json")
    repository = suites.http_suite(folder / "action/project", url, count, 32, failing)
    repository.policy(NO_WORSE, name="compare.yaml")
    times |= time_action(repository)

    project.write("app.py", APP.replace("PADDING", str(padding)))
    project.write("sdk.py", SDK)
    project.write("evaluators.json", json.dumps(suites.EVALUATORS))
    times["SDK, a function"] = median(
        [sys.executable, "sdk.py"], folder, fresh=True, repeats=repeats
    )
    suites.http_suite(folder, url, count, 32, failing, system={"callable": "app:ask"})
    times["run, a callable"] = cli("run", fresh=True)
    judge = {"type": "rubric_judge", "criterion": "polite", "provider": "openai_compatible"}
    judge |= {"base_url": f"{service}/v1", "model": "echo", "rubric_text": "Pass if polite."}
    limits = {"system": 32, "judge": 32}
    suites.http_suite(
        folder, url, count, 32, failing, evaluators=[*suites.EVALUATORS, judge], concurrency=limits
    )
    times["run, with a judge"] = cli("run", fresh=True)
    return times


def time_action(project):
    repo, timings = Repository(project), []

    def launch(workspace, env):
        timings.append(once([sys.executable, ROOT / "entrypoint.py"], workspace, env))
        return SimpleNamespace(wait=lambda: Finished(0, "", ""))

    repo.launch = launch
    repo.push()
    repo.pull_request()
    repo.github.stop()
    return dict(zip(("Action, a push", "Action, a pull request"), timings, strict=True))


def intervals(folder, service):
    table = Table(
        "One interval. For a change, the slowest of a grid of outcomes", ("Of", "Time", "Target")
    )
    stats.paired_rate_interval(1, 1, 10)
    started = time.perf_counter()
    stats.mean_interval(np.random.default_rng(0).beta(8, 2, 100_000), 0, 1)
    seconds = time.perf_counter() - started
    table.add("A mean of 100,000 scores", f"{seconds:.3f} s", "0.2 s", met=seconds <= 0.2)
    for count, target in ((1000, 0.1), (100_000, 1)):
        shares, slowest = (0, 0.001, 0.01, 0.1, 0.3, 0.5), 0
        for gained, lost in ((round(g * count), round(x * count)) for g in shares for x in shares):
            started = time.perf_counter()
            stats.paired_rate_interval(gained, lost, count)
            slowest = max(slowest, time.perf_counter() - started)
        table.add(
            f"A change in a rate, {count:,} cases",
            f"{slowest:.3f} s",
            f"{target} s",
            met=slowest <= target,
        )
    return table


def workbench(folder, service):
    table = Table(
        "Workbench pages on a run of 100,000 cases (under 200 ms, but for work done once)",
        ("Page", "Time"),
    )
    (folder / "pages").mkdir()
    for page, seconds in pages.measure(folder / "pages").items():
        table.add(page, f"{seconds * 1000:.0f} ms", met=seconds < 0.2 or page.startswith("once:"))
    return table
