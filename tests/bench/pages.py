"""How long each page and form takes on a large run, among many runs with a full history."""

import random
import re
import shutil
import statistics
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import httpx
from msgspec.structs import replace

from oloproof.engine.grading import AGAINST
from oloproof.judges import labels
from oloproof.judges.files import judges_of
from oloproof.model.case import PASSED, Attempt, Execution, Failure, Verdict, failed
from oloproof.model.history import MAX_POINTS, History, Level, Point
from oloproof.model.run import Alignment, Run, SystemInfo, new_run_id
from oloproof.model.values import digest
from oloproof.store import Store
from oloproof.suite.suite import load_suite
from oloproof.workbench.records import Records
from tests.support.browser import serving
from tests.support.project import Project
from tests.workbench.team import attribute, ticket_in

CASES = 100_000
RUNS = 500
_LABELLED = 500
_REPEATS = 3
_INTENTS = [f"intent_{n}" for n in range(40)]
_QUEUES = {"pass": ("helpful", "pass"), "score": ("clear", "3"), "preference": ("better", "A")}
_JUDGE = {"provider": "openai_compatible", "model": "m", "rubric_text": "Be of use."}
_JUDGE["base_url"] = "http://127.0.0.1:1/v1"  # Never called: the runs hold every verdict.
_EVALUATORS = [
    {"type": "exact_match", "criterion": "correct", "field": "intent"},
    {"type": "rubric_judge", "criterion": "helpful", **_JUDGE},
    {"type": "rubric_judge", "criterion": "clear", "scale": [1, 5], **_JUDGE},
    {"type": "pairwise_judge", "criterion": "better", **_JUDGE},
]
_LEVELS = {name: Level(0.95, 0.94, 0.96) for name in ("correct", "helpful")}
_HISTORY = History(
    tuple(Point(new_run_id(), "2026-01-01", digest(n), "v", _LEVELS) for n in range(MAX_POINTS))
)


def measure(folder: Path, cases: int = CASES, runs: int = RUNS) -> dict[str, float]:
    """Seconds, over HTTP, with each server as a process of its own.

    A page's figure is the slower of its first answer and the median of the next three. The keys
    that start with "once:" are not pages, but work that is done once for a run and then kept.
    """
    project, seconds = Project(folder / "project"), {}
    unread, run_id = _fill(project, cases, runs)
    run = f"/runs/{run_id}"
    started = time.perf_counter()
    with serving(project, "workbench") as url, _timer(url, "workbench", seconds) as timer:
        seconds["once: start, and read the newest run"] = time.perf_counter() - started
        _time_pages(timer, run, cases)
        _time_workspace(project, folder / "workspace", run_id, cases, seconds)
        _time_validation(timer, run)
        _time_runs(timer, unread)
    return seconds


class _Timer:
    def __init__(self, web, site, seconds):
        self.web, self.site, self._seconds = web, site, seconds

    def time(self, name, send, status=200, before=lambda: None, repeats=_REPEATS):
        """Time `send`, and return its last reply. `before` runs untimed ahead of each."""
        started, waits, times = time.perf_counter(), [], []
        while len(times) <= repeats:
            before()
            reply = send()
            if reply.status_code == 202:
                waits.append(reply.elapsed.total_seconds())
                self._seconds[f"once: {self.site}, {name}"] = time.perf_counter() - started
                time.sleep(0.2)
            else:
                assert reply.status_code == status, (name, reply.status_code, reply.text[-900:])
                times.append(reply.elapsed.total_seconds())
        if waits:
            self._seconds[f"{self.site}: waiting for {name}"] = statistics.median(waits)
        self._seconds[f"{self.site}: {name}"] = max(times[0], statistics.median(times[1:] or times))
        return reply

    def get(self, name, path, **options):
        return self.time(name, partial(self.web.get, path), **options)

    def post(self, name, path, form=None, **options):
        return self.time(name, partial(self.web.post, path, data=form), 303, **options)


@contextmanager
def _timer(url, site, seconds):
    with httpx.Client(base_url=url, headers={"Origin": url}, trust_env=False, timeout=120) as web:
        yield _Timer(web, site, seconds)


def _time_pages(timer, run, cases):
    """Time the pages and forms that a workbench and a workspace both have."""
    confused = f"criterion=correct&true={_INTENTS[1]}&answer={_INTENTS[2]}"
    pages = {
        "comparison, with confusions": run,
        "history": f"{run}/history",
        "slices": f"{run}/slices",
        "case list": f"{run}/cases",
        "case list, last page": f"{run}/cases?page={max(1, cases // 50)}",
        "case list, filtered": f"{run}/cases?show=failed&criterion=correct&slice=region%3Dr1",
        "broken cases": f"{run}/cases?show=broke",
        "cases by fall in score": f"{run}/cases?show=worsened/clear",
        "cases by cause of error": f"{run}/cases?cause=Timeout",
        "cases of a confusion": f"{run}/cases?{confused}",
        "case, before and after": f"{run}/cases/{cases // 2}",
        "case within a search": f"{run}/cases/{cases - 1}?q=order&show=passed",
        "search, one match": f"{run}/cases?q=case-{cases - 1}",
        "search, all match": f"{run}/cases?q=order&show=passed",
    }
    for name, path in pages.items():
        assert "No case matches" not in timer.get(name, path).text, name
    timer.get("case by its id", f"{run}/case?id=case-{cases - 1}", status=303)
    for kind, (criterion, label) in _QUEUES.items():
        query = f"?criterion={criterion}&sample=1000"
        key = _key_on(timer.get(f"{kind} queue", f"{run}/review{query}"))
        timer.post(f"saving a {kind} label", f"{run}/review{query}", {"key": key, "label": label})
        timer.post(f"undoing a {kind} label", f"{run}/review{query}", {"undo": key})
        timer.get(f"end of the {kind} queue", f"{run}/review{query}&at=1001")
        first = f"{run}/label{query}&output=1"
        key = _key_on(timer.get(f"a {kind} label to correct", first))
        timer.post(f"correcting a {kind} label", first, {"key": key, "label": label})


def _time_validation(timer, run):
    page, first = (f"{run}/{name}?criterion=helpful&output=1" for name in ("validation", "label"))
    timer.get("validation, before any", page)
    timer.post("starting a validation", page, repeats=0)
    assert "Disagreed" in timer.get("validation", page).text
    form = {"key": _key_on(timer.web.get(first)), "label": "fail"}
    timer.get("validation after a label", page, before=partial(timer.web.post, first, data=form))


def _time_runs(timer, unread):
    """These come last, since they start the reading of other runs."""
    timer.get("case list of a run not yet read", f"/runs/{unread}/cases")
    timer.get("runs", "/")
    timer.get("runs, second page", "/?page=2")


def _time_workspace(project, folder, run_id, cases, seconds):
    """The workspace gets a copy of the store, as if every run was pushed with all its content."""
    shutil.copytree(project.root / ".oloproof", folder)
    records, run = Records(folder), f"/runs/{run_id}"
    token = records.add_person("ada")
    with Store(folder) as store:
        header = store.header(run_id)
    for name in (run_id, header.alignment.baseline_id):
        records.put_seals(name, [("0" * 64, "0" * 64)] * cases)
    for criterion in judges_of(header):
        for label in labels.read_history(project.root, criterion):
            records.add_label(header, criterion, label)
    with (
        serving(project, "workspace", "serve", "--data", folder) as url,
        _timer(url, "workspace", seconds) as timer,
    ):
        timer.get("sign-in", "/sign-in")
        timer.post("signing in", "/sign-in", {"token": token})
        _time_pages(timer, run, cases)
        timer.site = "workspace with a collector"
        with serving(
            project, "collect", env={"OLOPROOF_TOKEN": token, "OLOPROOF_WORKSPACE": url}
        ) as at:
            _time_pages(timer, run, cases)
            page = timer.web.get(f"{run}/cases/{cases // 2}")
            ticket = {"Authorization": f"Bearer {ticket_in(page)}"}
            content = f"{at}{attribute(page, 'case')}/content"
            timer.time("a case's content", partial(timer.web.get, content, headers=ticket))
        timer.site = "workspace"
        timer.get("runs", "/")
        timer.post("signing out", "/sign-out", repeats=0)


def _key_on(page):
    return re.search(r'name="key" value="([^"]+)"', page.text)[1]


def _fill(project, cases, runs):
    """Write a suite, its runs and its labels. Returns the ids of a large run and the newest."""
    project.cases(
        {
            "id": f"case-{n}",
            "input": {"message": f"Where is order {n}? It was due on Tuesday and has not come."},
            "expected": {"intent": _INTENTS[n % len(_INTENTS)]},
            "metadata": {"region": f"r{n % 3}"},
        }
        for n in range(cases)
    )
    recall = {"id": "recall", "type": "recall", "source": "correct", "label": _INTENTS[1]}
    keys = {"evaluators": _EVALUATORS, "metrics": [recall], "slices": ["metadata.region"]}
    project.config("http://127.0.0.1:1", **keys)
    project.policy(
        {"id": "floor", "metric": "correct", "min": 0.9},
        {"id": "no-worse", "metric": "correct", "kind": "non_inferiority", "margin": 0.01},
        {"id": "as-clear", "metric": "clear", "kind": "non_inferiority", "margin": 0.1},
    )
    suite = load_suite(project.root / "oloproof.yaml")
    records = list(suite.records())
    small = _run(suite, records[:100], "v0")
    # The baseline lacks the first case, so that no case has the same position in both runs.
    old, new = _run(suite, records[1:], "v1"), _run(suite, records, "v2", against="v1")
    with Store(project.root / ".oloproof") as store:
        for run in [*[small] * (runs - 3), old]:
            store.add_run(replace(run, id=(unread := new_run_id())))
        store.add_run(old := replace(old, id=new_run_id()))
        store.add_run(new := replace(new, id=new_run_id(), alignment=Alignment(old.id)))
    for criterion, text in _QUEUES.values():
        drawn = labels.draw_sample(new, criterion, _LABELLED)
        value = partial(labels.parse_label, judges_of(new)[criterion], text=text)
        made = [labels.new_label(d.key, value(d.key), by) for d in drawn for by in ("bo", "cy")]
        labels.save_labels(project.root, criterion, made, new.id, drawn)
    return unread, new.id


def _run(suite, records, version, against=None):
    draws, classifier = random.Random(version), suite.evaluators[0]

    def attempt(record):
        if draws.random() < 0.01:
            return Attempt(Execution(failure=Failure("Timeout")))
        true = record.case.expected["intent"]
        said, correct = true, PASSED
        if draws.random() < 0.05:
            said = _INTENTS[(_INTENTS.index(true) + draws.choice((1, 1, 2, 3))) % len(_INTENTS)]
            predicted = classifier.label_digest(said)
            correct = replace(failed(f"it is {said}"), predicted=predicted, labels=(true, said))
        verdicts = {
            "correct": correct,
            "helpful": PASSED if draws.random() < 0.8 else failed("It does not help."),
            "clear": Verdict("scored", draws.randint(1, 5), rationale="It is fairly clear."),
        }
        if against:
            facts = {AGAINST: f"{against}-{record.id}"}
            verdicts["better"] = Verdict("scored", draws.randint(-1, 1), facts=facts)
        output, measures = {"intent": said}, {"latency_ms": 12.5}
        return Attempt(
            Execution(output, measures=measures, digest=f"{version}-{record.id}"), verdicts
        )

    return Run(
        tuple(replace(record, attempts=(attempt(record),)) for record in records),
        suite.outline.metrics,
        suite.outline.policy,
        id="",
        project=suite.config.project,
        created_at="2026-01-01T00:00:00+00:00",
        status="complete",
        system=SystemInfo("intake", version),
        history=_HISTORY,
    )
