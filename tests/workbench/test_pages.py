"""The workbench's pages, over HTTP."""

import os
import re
import signal
import socket
import subprocess
import sys
import threading
from collections import Counter

import httpx
import pytest
from msgspec.structs import replace

from oloproof.model.run import new_run_id
from oloproof.store import Store
from tests.bench.pages import measure
from tests.support.browser import serving
from tests.support.processes import Process
from tests.support.project import ANSWER_IS_RIGHT, NONE_BREAK, Project, answering, numbered_cases
from tests.support.service import Reply
from tests.workbench.studio import build_judged, build_studio, listed, run_id, words


def test_the_case_list_is_filtered_searched_and_paged(project, serve, workbench):
    def answer(request):
        n = request.json["n"]
        return Reply(status=400) if n == 7 else {"answer": n if n % 10 else f"100% Café_{n} Где"}

    project.suite(serve(answer).url, slices=["metadata.size"])
    cases = numbered_cases(120)
    project.cases([{**c, "metadata": {"size": n // 60}} for n, c in enumerate(cases)])
    path = f"/runs/{run_id(project)}/cases"
    web = workbench()

    def found(**query):
        return [int(name[1:]) for name in listed(web.get(path, params=query))]

    assert found() + found(page=2) + found(page=3) == list(range(120))
    assert "this list ends at page 3" in web.get(path, params={"page": 4}).text
    assert "this list ends at page 1" in web.get("/?page=9").text
    assert found(show="failed") == list(range(0, 120, 10))
    assert found(show="failed", criterion="correct", slice="size=1") == list(range(60, 120, 10))
    assert found(show="missing") == [7]
    assert found(q="100% café_1") == [10, 100, 110]
    assert found(q="где") == found(q="CAFE\u0301") == list(range(0, 120, 10))
    assert found(q="http 400") == [7]
    assert "1–12 of 12" in words(web.get(path, params={"q": "где"}))
    hit = web.get(f"{path}/100", params={"q": "café_1"})
    assert "2 of 3 matching" in words(hit)
    assert re.findall(r'cases/(\d+)\?q=\S+" data-key', hit.text) == ["10", "110"]
    by_cause = re.search(r'href="([^"]+\?cause=[^"]+)', web.get(path[:-6]).text)[1]
    assert listed(web.get(by_cause)) == ["c7"]
    assert found(q="c11", show="passed") == [11, *range(111, 120)]
    assert found(q="c", page=3) == list(range(100, 120))
    assert found(q="attempts") == found(q="1_0") == found(q="' OR 1 --") == []
    assert "2 of 12 failed" in words(web.get(f"{path}/10?show=failed"))
    assert "HTTP 400" in words(web.get(f"{path[:-1]}?id=c7", follow_redirects=True))
    for wrong, status in [("?page=0", 400), ("?page=x", 400), ("/120", 404), ("/" + "9" * 30, 404)]:
        assert web.get(path + wrong).status_code == status
    assert web.get("/runs/run_none").status_code == 404


def test_a_list_on_one_criterion_shows_that_one_with_its_failing_replicate(
    project, serve, workbench
):
    calls = Counter()

    def answer(request):
        calls[n := request.json["n"]] += 1
        return {"answer": -1 if calls[n] == 1 else n, "tone": "rude" if calls[n] == 3 else "kind"}

    polite = {"type": "regex", "criterion": "polite", "field": "tone", "pattern": "kind"}
    evaluators, one_by_one = [ANSWER_IS_RIGHT, polite], {"system": 1}
    project.suite(serve(answer).url, 1, evaluators=evaluators, replicates=3, concurrency=one_by_one)
    path = f"/runs/{run_id(project)}/cases?show=failed&criterion=polite"
    web = workbench()
    assert "0 · rude polite replicate 3" in words(web.get(path))
    assert "-1 · kind correct replicate 1" in words(web.get(path.replace("polite", "correct")))


def test_every_slice_case_and_baseline_can_be_reached_and_told_apart(project, serve, workbench):
    steady = {"type": "regex", "criterion": "steady", "field": "answer", "pattern": "."}
    keys = {"evaluators": [steady, ANSWER_IS_RIGHT], "slices": ["metadata.k"]}
    project.suite(serve(answering()).url, rules=[NONE_BREAK], **keys)
    prefix = "customers/europe/" * 8
    cases = enumerate(numbered_cases(122))
    project.cases([c | {"id": f"{prefix}{n}/x", "metadata": {"k": f"s{n}"}} for n, c in cases])
    main = run_id(project, "--out", "base.json")
    with Store(project.root / ".oloproof") as store:
        for run in [replace(store.load(main), cases=store.load(main).cases[:1])] * 40:
            store.add_run(replace(run, id=new_run_id()))
    new = run_id(project, "--url", serve(answering(wrong={121})).url, "--out", "new.json")
    web = workbench()
    assert f'<option value="{main}"' in web.get(f"/runs/{new}").text
    path = f"/runs/{new}/slices?baseline={main}"
    pages = " ".join(words(web.get(f"{path}&page={page}")) for page in range(1, 6))
    rows = re.findall(r"(steady|correct) k=s(\d+)", pages)
    assert rows[0] == ("correct", "121")
    assert len(set(rows)) == 244
    names = listed(web.get(f"/runs/{new}/cases"))
    assert [name.rsplit("/", 2)[1] for name in names] == [str(n) for n in range(50)]
    assert max(map(len, names)) <= 24


def test_a_mistyped_config_is_refused(project):
    env = {"OLOPROOF_WORKSPACE": "http://127.0.0.1:1", "OLOPROOF_TOKEN": "olo_x"}
    for *command, config in [
        ("workbench", "nope.yaml"),
        ("workbench", "nope/oloproof.yaml"),
        ("collect", "nope.yaml"),
        ("push", "run.json", "nope.yaml"),
    ]:
        finished = project.cli(*command, "--config", config, env=env)
        assert (finished.code, f"{config}: there is no such" in finished.err) == (2, True), finished


def test_only_its_own_pages_on_loopback_are_answered(project, serve, workbench):
    queue = f"/runs/{build_studio(project, serve)}/review?criterion=faithful"
    web = workbench()
    assert web.base_url.host == "127.0.0.1"
    assert web.get("/", headers={"Host": "localhost:9"}).status_code == 200
    for host in ("rebound.test", "127.0.0.1.rebound.test", ""):
        assert web.get("/", headers={"Host": host}).status_code == 403
    assert web.get("/", headers={"Origin": "https://other.test"}).status_code == 403
    form = {"label": "pass", "key": re.search(r'name="key" value="(\w+)', web.get(queue).text)[1]}
    for origin in ({}, {"Origin": "null"}, {"Origin": "http://127.0.0.1:1"}):
        assert web.post(queue, data=form, headers=origin).status_code == 403
    own = {"Origin": str(web.base_url)}
    assert web.post(queue, data={**form, "key": "out_picked"}, headers=own).status_code == 400
    assert web.post(queue, data={"label": "x" * 5000}, headers=own).status_code == 413
    assert not (project.root / "judges").exists()


@pytest.mark.skipif(sys.platform != "linux" or os.geteuid(), reason="it acts as a second user")
def test_another_user_of_the_machine_is_refused(project, workbench):
    port = workbench().base_url.port
    ask = "printf 'GET / HTTP/1.0\\r\\nHost: localhost\\r\\n\\r\\n' >&3; head -1 <&3"
    command = ["bash", "-c", f"exec 3<>/dev/tcp/127.0.0.1/{port}; {ask}"]
    for user, status in ((0, b"200"), (65534, b"403")):
        assert subprocess.check_output(command, user=user, cwd="/").split()[1] == status


def test_a_file_is_served_in_ranges_and_only_while_it_is_unchanged(project, serve, workbench):
    case = f"/runs/{build_studio(project, serve)}/cases/1"
    web, voice = workbench(), project.root / "private-voice.wav"
    recorded = voice.read_bytes()
    part = web.get(f"{case}/media/0/1", headers={"Range": "bytes=100-199"})
    assert (part.status_code, part.content) == (206, recorded[100:200])
    assert "audio/wav · 96.0 kB · 3.0 s" in words(web.get(case))
    voice.write_bytes(recorded[:-1] + b"!")
    (project.root / "private-photo.png").unlink()
    page = web.get(case)
    assert "Not shown: the file has changed since the run" in words(page)
    assert "Not shown: a recorded input file has vanished" in words(page)
    assert re.findall(r"<(img|audio|video)", page.text) == ["video"]
    assert [web.get(f"{case}/media/0/{n}").status_code for n in range(4)] == [409, 409, 200, 404]


def test_the_input_of_a_call_that_failed_is_shown(project, serve, workbench):
    build_studio(project, serve)
    project.write("studio.py", project.read("studio.py").replace("return {", "return 1 / 0, {"))
    case = f"/runs/{run_id(project)}/cases/0"
    web = workbench()
    assert "ZeroDivisionError" in web.get(case).text
    [image] = re.findall(r'<img src="([^"]+)', web.get(case).text)
    assert web.get(image).content == (project.root / "private-photo.png").read_bytes()


def test_a_run_file_opens_anywhere_and_leaves_nothing_behind(project, serve, workbench, tmp_path):
    project.suite(serve(answering(wrong={1})).url, rules=(), egress=["raw_inputs"], replicates=2)
    run = run_id(project, "--out", tmp_path / "run.json")
    elsewhere = Project(tmp_path / "elsewhere")
    assert "No runs yet" in workbench(within=elsewhere).get("/").text
    web = workbench(tmp_path / "run.json", within=elsewhere)
    assert "Nothing was decided: there is no policy" in words(web.get(f"/runs/{run}"))
    assert re.search("replicate 2 Withheld by egress", words(web.get(f"/runs/{run}/cases/1")))
    assert list(elsewhere.root.iterdir()) == []


def test_a_run_is_shown_while_it_goes_and_after_it_is_killed(project, serve, workbench):
    called, release = threading.Event(), threading.Event()
    project.suite(serve(lambda _: called.set() or release.wait(60)).url)
    running = project.start("run")
    assert called.wait(60)
    web = workbench()
    run = re.search(r'href="(/runs/\w+)', web.get("/").text)[1]
    assert "This run is still going" in web.get(run).text
    os.kill(running.pid, signal.SIGKILL)
    running.wait()
    release.set()
    assert "Blocked: the run was interrupted" in words(web.get(run))
    assert len(listed(web.get(f"{run}/cases?show=missing"))) == 10
    assert "Never called" in web.get(f"{run}/cases/0").text


def test_a_port_in_use_is_named(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        finished = project.cli("workbench", "--port", taken.getsockname()[1])
    assert finished.code == 2
    assert "Choose another with --port" in finished.err


def test_without_the_extra_servers_say_how_to_install_it_and_the_report_works(project, serve):
    project.suite(serve(answering()).url)
    project.cli("run")
    hidden = "import sys; sys.modules.update(starlette=None, uvicorn=None)"
    program = [sys.executable, "-c", f"{hidden}; from oloproof.cli import main; main()"]

    def without(*arguments):
        return subprocess.run([*program, *arguments], cwd=project.root, capture_output=True)

    for command in (["workbench"], ["workspace", "serve"], ["collect", "--workspace", "x"]):
        finished = without(*command)
        assert finished.returncode == 2
        assert b"pip install starlette uvicorn" in finished.stderr
    assert without("report", "latest", "--out", "report.html").returncode == 0


@pytest.mark.slow
def test_the_benchmark_opens_every_page_of_a_run_too_large_to_read_at_once(tmp_path):
    seconds = measure(tmp_path, cases=6000, runs=30)
    assert seconds["workbench: starting a validation"] < seconds["once: workbench, validation"]
    assert "workspace with a collector: saving a preference label" in seconds


def test_the_history_shows_each_baseline_and_a_point_opens_its_run(project, serve, workbench):
    rule = {"id": "holds", "metric": "correct", "kind": "non_inferiority", "margin": 0.1}
    rule |= {"against": "best", "overridable": True}
    project.suite(serve(answering()).url, count=100, rules=[rule])
    first = run_id(project, "--out", "main.json")
    project.cases(numbered_cases(103))
    second = run_id(project, "--baseline", first, "--out", "second.json")
    worse = serve(answering(wrong=range(40))).url
    chained = "--baseline", second, "--out", "third.json"
    third = run_id(project, *chained, "--url", worse, "--override", "<b>cheaper</b>")
    web = workbench()
    assert f'href="/runs/{third}/history"' in web.get("/").text
    page = web.get(f"/runs/{third}/history")
    assert re.findall(r'href="/runs/(\w+)" tabindex', page.text) == [first, second, third]
    project.cli("report", third, "--out", "report.html")
    for shown in (words(page), words(project.read("report.html"))):
        assert "correct 61.2% [" in shown
        assert re.search(r"override holds by \S+: <b>cheaper</b>", shown)
        assert "3 cases added" in shown
    assert 'class="best"' in page.text.partition("legend")[0]


def test_a_classifier_has_its_confusions_and_each_opens_its_cases(project, serve, workbench):
    truths = ["fraud"] * 4 + ["card"] * 6
    f1 = {"id": "f1", "type": "f1", "source": "correct", "average": "macro"}
    project.suite(serve(lambda request: {"answer": truths[request.json["n"]]}).url, metrics=[f1])
    project.cases(
        [case | {"expected": {"answer": truths[n]}} for n, case in enumerate(numbered_cases(10))]
    )
    old = run_id(project)
    worse = serve(lambda request: {"answer": "card" if request.json["n"] else "fraud"}).url
    new = run_id(project, "--url", worse, "--baseline", old)
    web = workbench()
    page = web.get(f"/runs/{new}")
    project.cli("report", new, "--out", "report.html")
    for shown in (words(page), words(project.read("report.html"))):
        assert "fraud card right fraud 1 3 +3 25% of 4 card 6 100% of 6" in shown
    cell = re.search(r'href="([^"]+true=fraud&amp;answer=card)"', page.text)[1]
    assert listed(web.get(cell.replace("&amp;", "&"))) == ["c1", "c2", "c3"]


def test_where_the_system_names_no_user_only_the_printed_link_lets_a_browser_in(project, serve):
    project.suite(serve(answering()).url)
    project.cli("run")
    without_tables = """
        from pathlib import Path
        from oloproof.cli import main
        from oloproof.workbench import app
        app._SOCKET_TABLES = (Path("absent"),)
        main()
    """
    script = project.write("elsewhere.py", without_tables)
    project.start = lambda *arguments, env: Process(arguments, project.root, env, script)
    with serving(project, "workbench") as link, httpx.Client(follow_redirects=True) as web:
        home = link.partition("/enter/")[0]
        answers = [web.get(url).status_code for url in (home, f"{link}x", link, home)]
    assert answers == [403, 403, 200, 200]


def test_a_preference_is_put_in_words_and_only_on_the_candidate_s_side(project, serve, workbench):
    run, web = build_judged(project, serve), workbench()
    project.cli("report", run, "--out", "report.html")
    before, after = words(web.get(f"/runs/{run}/cases/0")).partition("Before")[2].split("After")
    assert "better" not in before
    assert "tie better" in after
    for shown in (words(web.get(f"/runs/{run}")), words(project.read("report.html"))):
        assert "– → –" not in shown


def test_added_cases_are_folded_away_and_the_others_find_their_baseline(project, serve, workbench):
    project.suite(serve(answering()).url, rules=[NONE_BREAK])
    old = run_id(project, "--out", "base.json")
    project.cases(numbered_cases(30)[::-1][:-5])
    run = run_id(project, "--url", serve(answering(wrong={7})).url, "--baseline", old)
    web = workbench()
    shown, folded = map(words, web.get(f"/runs/{run}").text.split('<details class="rows">'))
    assert (shown.count("removed Weakens"), shown.count("added Weakens")) == (5, 0)
    assert folded.startswith("20 more")
    case = words(web.get(f"/runs/{run}/case?id=c7", follow_redirects=True))
    assert re.search("Before .*answer 7 passed correct After .*answer -1", case)
    assert web.get(f"/runs/{run}/case?id=c0").status_code == 404
