"""The workspace, `push`, `pull` and the collector, each a process of its own."""

import base64
import json
import re
import shutil
import sqlite3
import ssl
import time
from contextlib import closing
from hashlib import sha256

import httpx
import jwt
import pytest
import trustme
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from oloproof.model.case import Attempt, Case, CaseRecord, Execution, failed
from oloproof.model.policy import Policy
from oloproof.model.run import Run
from oloproof.workbench.client import document
from tests.support.browser import serving
from tests.support.media import image_bytes
from tests.support.processes import ROOT
from tests.support.project import Project, answering
from tests.workbench.studio import (
    answer,
    build_studio,
    label_next,
    labels_by_person,
    labels_in,
    run_id,
    words,
)
from tests.workbench.team import attribute, ticket_in


def signer(secret):
    key = Ed25519PrivateKey.from_private_bytes(secret)
    return jwt.PyJWK(jwt.algorithms.OKPAlgorithm.to_jwk(key, as_dict=True))


def test_nothing_is_served_without_a_token_and_revoking_one_ends_it_at_once(project, serve, team):
    project.suite(serve(answering()).url)
    run, token = run_id(project), team.add("bo")
    team.cli("push", "latest")
    stranger, bo = team.client(), team.signed_in(token)
    for path in ("/", f"/runs/{run}", f"/runs/{run}/cases/0"):
        assert stranger.get(path).headers["location"].startswith("/sign-in")
        assert bo.get(path).status_code == 200
    for web in (stranger, bo):
        assert web.post("/api/v1/runs", content=b"{}").status_code == 401
        assert web.get("/api/v1/labels?project=demo").status_code == 401
    own = {"Origin": team.url}
    assert stranger.post("/sign-in", data={"token": "olo_x"}, headers=own).status_code == 401
    led_away = stranger.post("/sign-in?next=//other.test", data={"token": token}, headers=own)
    assert led_away.headers["location"] == "/"
    session = dict(stranger.cookies)
    stranger.post("/sign-out", headers=own)
    stranger.cookies.update(session)
    assert stranger.get("/").status_code == 303
    assert team.direct.get("/sign-in").status_code == 403

    assert team.server.cli("workspace", "add", "bo").code == 2
    assert team.server.cli("workspace", "revoke", "bo").code == 0
    assert team.server.cli("workspace", "people").out == "ada\n"
    assert bo.get("/").status_code == 303
    refused = project.cli("push", "latest", env=team.env | {"OLOPROOF_TOKEN": token})
    assert (refused.code, "wrong or revoked" in refused.err) == (2, True)
    for secret in (token, team.token, *session.values()):
        assert secret.encode() not in team.server.stored_bytes() + project.stored_bytes()
    assert token not in refused.text


@pytest.mark.parametrize(
    ("egress", "sent"),
    [
        ({}, set()),
        ({"egress": ["artifacts"]}, {b"photo", b"voice", b"clip"}),
        ({"egress": ["raw_inputs", "judge_rationales"]}, {b"prompt", b"reference", b"rationale"}),
    ],
)
def test_a_push_keeps_to_egress_and_the_workspace_opens_no_file(project, serve, team, egress, sent):
    case = f"/runs/{build_studio(project, serve, **egress)}/cases/1"
    team.cli("push", "latest")
    web, photo = team.signed_in(), (project.root / "private-photo.png").read_bytes()
    page = words(web.get(case))
    assert "Not shown: a workspace never receives media" in page
    assert sha256(photo).hexdigest() in page
    assert set(re.findall(rb"private-([a-z]+)", team.received())) == sent
    assert photo[100:150] not in team.received()
    assert web.get(f"{case}/media/0/0").status_code == 404


def test_media_written_inline_reaches_neither_workspace_nor_report(project, serve, team):
    inline = base64.b64encode(image_bytes()).decode()
    url = serve(lambda request: {"answer": request.json["photo"]}).url
    project.suite(url, egress=["raw_inputs", "raw_outputs", "error_detail", "artifacts"])
    case = {"input": {"photo": f"data:image/png;base64,{inline}"}, "expected": {"answer": inline}}
    project.cases([case])
    project.cli("run")
    team.cli("push", "latest")
    team.cli("report", "latest", "--out", "report.html")
    for left in (team.received(), project.read("report.html").encode()):
        assert b"[media omitted]" in left
        assert inline[20:60].encode() not in left


def test_egress_that_was_tightened_after_the_run_holds(project, serve, team):
    url = serve(lambda _: {"answer": "private-answer"}).url
    project.suite(url, egress=["raw_outputs"])
    project.cli("run")
    project.config(url)
    assert "raw_outputs" in team.cli("push", "latest").out
    assert b"private-answer" not in team.received()


def test_the_collector_serves_one_recorded_case_for_one_ticket(project, serve, team):
    run = build_studio(project, serve)
    other_run = run_id(project)
    team.cli("push", run)
    collector, web = team.client(team.collect()), team.signed_in()
    case = f"/runs/{run}/cases/1"
    page = web.get(case)
    ticket = ticket_in(page)

    def get(path, ticket=ticket, origin=team.url):
        headers = {"Authorization": ticket and f"Bearer {ticket}", "Origin": origin}
        return collector.get(path, headers={k: v for k, v in headers.items() if v})

    def refused(*arguments, **options):
        reply = get(*arguments, **options)
        assert reply.status_code in (401, 403, 404, 409)
        assert b"private-" not in reply.content
        return reply.text

    content = get(f"{case}/content?sha256={attribute(page, 'content')}")
    photo = project.root / "private-photo.png"
    assert "private-caption 1" in content.text
    assert sha256(content.content).hexdigest() == attribute(page, "content")
    assert content.headers["access-control-allow-origin"] == team.url
    assert get(f"{case}/media/0/0").content == photo.read_bytes()

    claims = jwt.decode(ticket, options={"verify_signature": False})
    assert claims["exp"] <= time.time() + 120
    with closing(sqlite3.connect(team.server.root / "oloproof-workspace/workspace.db")) as data:
        (secret,) = data.execute("SELECT key FROM signing_keys").fetchone()
    key = signer(secret)
    forged = [
        jwt.encode(claims, signer(bytes(32)), "EdDSA"),
        jwt.encode(claims, None, "none"),
        jwt.encode(claims, jwt.PyJWK({"kty": "oct", "k": "A" * 43}), "HS256"),
        jwt.encode(claims | {"aud": "https://another-collector.test"}, key, "EdDSA"),
        team.token,
    ]
    expired = jwt.encode(claims | {"exp": int(time.time()) - 1}, key, "EdDSA")
    for part in ("content", "notes", "media/0/0"):
        assert get(f"{case}/{part}", jwt.encode(claims, key, "EdDSA")).status_code == 200
        assert "expired" in refused(f"{case}/{part}", expired)
        assert all("not one that" in refused(f"{case}/{part}", bad) for bad in forged)
        assert "no ticket" in refused(f"{case}/{part}", None)
        assert "another case" in refused(f"/runs/{run}/cases/2/{part}")
        assert "another case" in refused(f"/runs/{other_run}/cases/1/{part}")
        for origin in (None, "null", "https://other.test"):
            assert "own pages" in refused(f"{case}/{part}", origin=origin)
    for outside in ("0/3", "1/0", "0/-1", "0/..%2F..%2Fcases.jsonl", "cases.jsonl"):
        refused(f"{case}/media/{outside}")
    refused("/cases.jsonl")
    photo.write_bytes(photo.read_bytes()[:-1] + b"!")
    assert "has changed" in refused(f"{case}/media/0/0")

    queue = web.get(f"/runs/{run}/review?criterion=faithful")
    drawn, blind = attribute(queue, "case"), ticket_in(queue)
    assert get(f"{drawn}/content", blind).status_code == 200
    assert "blind review" in refused(f"{drawn}/notes", blind)


@pytest.mark.slow
def test_labels_and_their_undoing_are_pulled_even_where_the_run_is_not(project, serve, team):
    queue = f"/runs/{build_studio(project, serve)}/review?criterion=faithful"
    team.cli("push", "latest")
    web = team.signed_in()
    assert answer(web, web.get(queue)).status_code == 400
    team.collect()
    assert "no labels" in team.cli("pull").out
    ada, bo = team.signed_in(), team.signed_in(team.add("bo"))
    first, second = label_next(ada, queue, "pass"), label_next(bo, queue, "fail")
    assert "2 labels changed" in team.cli("pull").out
    assert "0 labels changed" in team.cli("pull").out
    assert labels_in(project) == {first: (True, "ada"), second: (False, "bo")}
    label_next(bo, queue, "undo")
    team.cli("pull")
    clone = Project(project.root.parent / "clone")
    clone.write("oloproof.yaml", project.read("oloproof.yaml"))
    assert clone.cli("pull", env=team.env).code == 0
    assert labels_in(project) == labels_in(clone) == {first: (True, "ada")}


def test_what_is_not_a_run_is_refused_and_not_kept(team):
    token = {"Authorization": f"Bearer {team.token}"}
    for body in (b"", b"\xff", b"[" * 100_000, b'{"run": {}, "seals": []}'):
        assert team.client().post("/api/v1/runs", content=body, headers=token).status_code == 400
    collector = {"url": "https://a.test; script-src *", "projects": ["demo"]}
    assert team.client().post("/api/v1/collectors", json=collector, headers=token).is_error
    assert "No runs yet" in team.signed_in().get("/").text


def test_mistakes_in_reaching_a_workspace_are_explained(project, serve, closed_url):
    project.suite(serve(answering()).url)
    project.cli("run")
    token, not_one = {"OLOPROOF_TOKEN": "olo_mine"}, serve(lambda _: {"hello": "world"}).url
    for url, env, code, said in [
        (closed_url, {}, 2, "Set OLOPROOF_TOKEN"),
        (closed_url + "/runs", token, 2, "no path"),
        (closed_url, token, 5, "Is the workspace running?"),
        (not_one, token, 2, "Check the workspace's address"),
    ]:
        finished = project.cli("push", "latest", "--workspace", url, env=env)
        assert (finished.code, said in finished.err) == (code, True), finished
    in_the_clear = project.cli("workspace", "serve", "--port", 0, "--url", "http://evals.test")
    assert (in_the_clear.code, "https://" in in_the_clear.err) == (2, True)


def test_a_workspace_serves_https_itself(project, serve):
    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    project.write("both.pem", issued.private_key_and_cert_chain_pem.bytes())
    trusted = project.write("ca.pem", authority.cert_pem.bytes())
    project.suite(serve(answering()).url)
    project.cli("run")
    token = project.cli("workspace", "add", "ada").out.strip()
    tls = "--cert", "both.pem", "--key", "both.pem"
    with serving(project, "workspace", "serve", *tls) as url:
        env = {"OLOPROOF_TOKEN": token, "SSL_CERT_FILE": str(trusted)}
        assert project.cli("push", "latest", "--workspace", url, env=env).code == 0
        with httpx.Client(
            verify=ssl.create_default_context(cafile=trusted), trust_env=False
        ) as web:
            reply = web.post(f"{url}/sign-in", data={"token": token}, headers={"Origin": url})
    assert {"HttpOnly", "Secure", "SameSite=lax"} <= set(reply.headers["set-cookie"].split("; "))


def test_a_released_workspace_keeps_its_people_labels_collector_and_content(project, cleanup):
    """The sample has a run and a person. The rows added here are as that release wrote them."""
    sample, folder = ROOT / "tests/fixtures/v1", project.root / "oloproof-workspace"
    shutil.copytree(sample / "project", project.root, dirs_exist_ok=True)
    shutil.copytree(sample / "workspace", folder)
    shutil.copytree(sample / "store", project.root / ".oloproof")
    rows = [json.loads(line) for line in project.read("judges/good/labels.jsonl").splitlines()[1:5]]
    shutil.rmtree(project.root / "judges")
    run = json.loads(project.read("run.json"))["run"]["id"]
    with closing(sqlite3.connect(folder / "workspace.db")) as released, released:
        for row, passed in zip(rows, (True, False, None, True), strict=True):
            label = "demo", run, "good", row["key"], passed, "tester", row["at"]
            released.execute("INSERT INTO labels VALUES (?, ?, ?, ?, ?, ?, ?)", label)
        released.execute("INSERT INTO collectors VALUES ('demo', 'https://old.test', 'tester')")

    token = project.cli("workspace", "add", "newcomer").out.strip()
    assert project.cli("workspace", "people").out == "newcomer\ntester\n"
    url = cleanup.enter_context(serving(project, "workspace", "serve"))
    env = {"OLOPROOF_TOKEN": token, "OLOPROOF_WORKSPACE": url}
    assert "4 labels changed" in project.cli("pull", env=env).out
    standing = {(rows[n]["case"], "tester"): n != 1 for n in (0, 1, 3)}
    assert labels_by_person(project, "good") == standing
    assert len(project.read("judges/good/labels.jsonl").splitlines()) == 1 + len(rows)

    cleanup.enter_context(serving(project, "collect", env=env))
    web = cleanup.enter_context(httpx.Client(trust_env=False, headers={"Origin": url}))
    web.post(f"{url}/sign-in", data={"token": token})
    assert "3 of 23 labelled" in web.get(f"{url}/runs/{run}/review?criterion=good").text
    for position in range(24):
        page = web.get(f"{url}/runs/{run}/cases/{position}")
        (address, ticket), (old, _) = json.loads(attribute(page, "collectors"))
        assert old.startswith("https://old.test/")
        for part in ("content", "notes"):
            sealed, signed = attribute(page, part), {"Authorization": f"Bearer {ticket}"}
            reply = web.get(f"{address}/{part}?sha256={sealed}", headers=signed)
            assert sha256(reply.content).hexdigest() == sealed


def test_what_a_push_seals_keeps_its_form():
    """A workspace holds the sha256 of these bytes. If they change, keep serving the old form."""
    calls = [{"name": "look_up", "arguments": {"id": 7}}]
    asked = {"messages": [{"role": "user", "content": "Where is it?"}]}
    attempt = Attempt(Execution({"calls": calls, "count": "1"}), {"right": failed("too few")})
    record = CaseRecord("c", "", "", case=Case("c", asked, "here"), attempts=(attempt,))
    run = Run((), (), Policy(), id="", project="", created_at="", status="complete", system=None)
    assert document("content", record, run) == (
        b'{"expected":[["","here",""]],"input":[["user","Where is it?","turn"]],'
        b'"output/0":[["call","look_up(id=7)","call"],["count","\\"1\\"",""]]}'
    )
    assert document("notes", record, run) == b'{"verdict/0/right":[["","too few",""]]}'


def test_a_token_for_another_folder_and_another_name_for_the_host_are_explained(project, team):
    stray = project.cli("workspace", "add", "bo")
    assert f"a new workspace in {project.root / 'oloproof-workspace'}" in stray.err
    assert team.server.cli("workspace", "add", "bo").err == ""
    form, own = {"token": stray.out.strip()}, {"Origin": team.url}
    assert "the same --data" in words(team.client().post("/sign-in", data=form, headers=own))
    project.config("http://127.0.0.1:1")
    assert (
        "the same --data"
        in project.cli("pull", env=team.env | {"OLOPROOF_TOKEN": form["token"]}).err
    )
    alias = team.url.replace("http://127.0.0.1", "localhost")
    assert f"Its address is {team.url}." in team.direct.get("/", headers={"Host": alias}).text
