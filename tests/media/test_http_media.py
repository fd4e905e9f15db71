"""Media in a service's replies, and files in its requests."""

import base64
import email
import hashlib
import json

import pytest

from tests.media.suites import attempts, check, said
from tests.support.media import audio_bytes, image_bytes, video_bytes
from tests.support.project import ANSWER_IS_RIGHT
from tests.support.service import Reply

PNG, JPEG = image_bytes(1), image_bytes(2, "jpeg")
TOKEN = "tok-5f2c9e71"


def b64(content):
    return base64.b64encode(content).decode()


def replying(project, serve, replies, media, served=None, **http):
    """A case for each reply. `served` answers GET requests, by path."""

    def answer(request):
        if request.method == "GET":
            return (served or {}).get(request.path, Reply(status=404))
        return replies[request.json]

    service = serve(answer)
    project.cases({"id": name, "input": name} for name in replies)
    project.config(service.url, {"media": media, "retries": 0, **http}, evaluators=[check()])
    return service


def evidence(project):
    stores = [path for path in (project.root / ".oloproof").iterdir() if path.is_file()]
    return b"".join(path.read_bytes() for path in [*stores, project.root / "run.json"])


def assert_holds_none_of(stored, *contents):
    for content in contents:
        for piece in (content[:12], content[300:330]):
            assert piece not in stored
            assert base64.b64encode(piece) not in stored
            assert (
                json.dumps(piece.decode(errors="replace"), ensure_ascii=False)[2:-2].encode()
                not in stored
            )


def test_a_binary_body_is_kept_in_a_folder_for_its_version(project, serve):
    replies = {
        "image": Reply(PNG, content_type="image/png"),
        "untyped": Reply(audio_bytes(), content_type="application/octet-stream"),
        "in-pieces": Reply([video_bytes()[:5], video_bytes()[5:]], content_type="video/mp4"),
        "mislabelled": Reply(JPEG, content_type="image/png"),
        "empty": Reply(b"", content_type="image/png"),
        "json": {"error": "no GPU"},
        "page": Reply(b"<html>Sign in</html>", content_type="text/html"),
    }
    replying(project, serve, replies, True, version="../pr/7")
    found = attempts(project)
    assert {name: said(attempt) for name, attempt in found.items()} == {
        **dict.fromkeys(("image", "untyped", "in-pieces"), "passed"),
        "mislabelled": "the output is labelled png, but holds jpeg",
        "empty": "the output is empty",
        "json": "no output media was recorded",
        "page": "missing: system reply is not JSON, or nests more than 100 deep",
    }
    sha256 = hashlib.sha256(PNG).hexdigest()
    assert found["image"]["execution"]["output"] == f"sha256:{sha256}"
    home = project.root / found["image"]["execution"]["media"][0]["uri"]
    assert (home.read_bytes(), home.parent.parent) == (PNG, project.root / "oloproof-media")
    assert {path.name for path in home.parent.parent.iterdir()} == {".gitignore", "_._pr_7"}
    assert_holds_none_of(evidence(project), PNG, JPEG, audio_bytes())


def test_base64_data_urls_and_links_are_recorded_and_replaced_by_digests(project, serve):
    forms = {
        "base64": b64(JPEG),
        "wrapped": base64.encodebytes(JPEG).decode(),
        "url-safe": base64.urlsafe_b64encode(JPEG).decode().rstrip("="),
        "data-url": f"data:image/jpeg;base64,{b64(JPEG)}",
        "link": "/files/a?X-Amz-Signature=0f9e8d7c",
        "moved": "/old",
    }
    served = {
        "/files/a": Reply(JPEG, content_type="image/jpeg"),
        "/old": Reply(status=302, headers={"Location": "files/a"}),
    }
    replies = {name: {"data": [{"file": text, "n": 1}]} for name, text in forms.items()}
    replying(project, serve, replies, {"outputs": "data.*.file"}, served, output_path="data.0")
    output = {"file": f"sha256:{hashlib.sha256(JPEG).hexdigest()}", "n": 1}
    for attempt in attempts(project).values():
        assert (said(attempt), attempt["execution"]["output"]) == ("passed", output)
        assert attempt["execution"]["media"][0]["name"] == "data.0.file"
    assert_holds_none_of(evidence(project), JPEG)
    assert b"0f9e8d7c" not in evidence(project)


def test_only_the_systems_origin_and_listed_hosts_are_read(project, serve):
    picture = Reply(PNG, content_type="image/png")
    listed, unlisted = serve(lambda _: picture), serve(lambda _: picture)
    local = project.write("local.png", PNG)
    links = {
        "own": "/a.png",
        "listed": f"{listed.url}/a.png",
        "handed-on": "/to-listed",
        "unlisted": f"{unlisted.url}/a.png",
        "schemeless": f"{unlisted.url.removeprefix('http:')}/a.png",
        "redirected": "/to-unlisted",
        "relative": "local.png",
        "absolute": str(local),
        "file": local.as_uri(),
    }
    served = {
        "/a.png": picture,
        "/to-listed": Reply(status=302, headers={"Location": links["listed"]}),
        "/to-unlisted": Reply(status=302, headers={"Location": links["unlisted"]}),
    }
    own = replying(
        project,
        serve,
        {name: {"url": link} for name, link in links.items()},
        {"outputs": "url", "hosts": [listed.url.removeprefix("http://")]},
        served,
        headers={"Authorization": "Bearer ${TOKEN}"},
        query={"key": "${TOKEN}"},
    )
    found = {name: said(a) for name, a in attempts(project, env={"TOKEN": TOKEN}).items()}
    refused = "missing: system reply names media"
    assert found == {
        **dict.fromkeys(("own", "listed", "handed-on"), "passed"),
        **dict.fromkeys(
            ("unlisted", "schemeless", "redirected"), f"{refused} on a host that is not listed"
        ),
        **dict.fromkeys(
            ("relative", "file"), f"{refused} that is not base64, a data URL or an http(s) URL"
        ),
        "absolute": f"{refused} whose URL answers HTTP 404",
    }
    assert not unlisted.requests
    assert all(request.headers["Authorization"] == f"Bearer {TOKEN}" for request in own.calls)
    assert [TOKEN in f"{r.headers}{r.target}" for r in listed.requests] == [False, False]


def test_absent_or_undecodable_media_is_the_systems_failure(project, serve):
    replies = {
        "absent": {},
        "null": {"images": None},
        "blank": {"images": [""]},
        "second-bad": {"images": [b64(PNG), b64(b"oops")]},
    }
    replying(project, serve, replies, {"outputs": "images"})
    assert {name: said(attempt) for name, attempt in attempts(project).items()} == {
        **dict.fromkeys(("absent", "null", "blank"), "no output media was recorded"),
        "second-bad": "output 2 is not in a known media format",
    }


def test_a_body_past_the_limit_is_missing_and_leaves_no_file(project, serve):
    replying(project, serve, {"big": Reply(PNG, content_type="image/png")}, {"max_bytes": 1000})
    assert said(attempts(project)["big"]) == "missing: system's media is larger than 1,000 bytes"
    assert [path.name for path in (project.root / "oloproof-media").iterdir()] == [".gitignore"]


@pytest.mark.parametrize("media", [None, True])
def test_media_that_is_not_recorded_is_in_no_output_reason_or_error(project, serve, media):
    escaped = json.dumps({"image": b64(JPEG)}).replace("/", "\\/").encode()
    replies = {
        "unlisted": {"answer": b64(PNG), "page": f'<img src="data:image/jpeg;base64,{b64(JPEG)}">'},
        "error": Reply.of({"echo": b64(PNG)}, 500),
        "escaped": Reply(escaped, 400),
        "cut": Reply(json.dumps({"image": b64(PNG)}).encode()[:-9]),
        "binary-error": Reply(JPEG, 500, "image/jpeg"),
        "binary": Reply(PNG, content_type="text/plain"),
    }
    service = replying(project, serve, replies, media)
    project.cases({"id": n, "input": n, "expected": {"answer": b64(JPEG)}} for n in replies)
    quoting = {"type": "json_schema", "criterion": "typed", "schema": {"type": "array"}}
    project.config(
        service.url, {"media": media, "retries": 0}, evaluators=[ANSWER_IS_RIGHT, quoting]
    )
    found = attempts(project)
    assert found["unlisted"]["execution"]["output"]["page"] == '<img src="[media omitted]">'
    assert (
        found["binary-error"]["execution"]["failure"]["detail"]
        == "HTTP 500 (image/jpeg) binary data"
    )
    assert_holds_none_of(evidence(project), PNG, JPEG)


def form_parts(request):
    head = f"Content-Type: {request.headers['Content-Type']}\r\n\r\n".encode()
    return {
        part.get_param("name", header="content-disposition"): part.get_payload(decode=True)
        for part in email.message_from_bytes(head + request.body).get_payload()
    }


SENT = {
    "data_url": lambda r: r.json == {"photo": f"data:image/png;base64,{b64(PNG)}", "side": 64},
    "base64": lambda r: r.json == {"photo": b64(PNG), "side": 64},
    "multipart": lambda r: form_parts(r) == {"photo": PNG, "side": b"64"},
    "body": lambda r: (r.headers["Content-Type"], r.body) == ("image/png", PNG),
}


@pytest.mark.parametrize("send_as", SENT)
def test_a_cases_file_is_sent_and_recorded_as_its_input(project, serve, send_as):
    service = serve(lambda request: {"echo": b64(PNG)})
    project.write("photos/a.png", PNG)
    project.cases([{"id": "c", "input": {"photo": "photos/a.png", "side": 64}}])
    http = {"media": {"inputs": "input.photo", "send_as": send_as}}
    project.config(service.url, http, evaluators=[check(role="input", min_width=320)])
    attempt = attempts(project)["c"]
    assert SENT[send_as](service.calls[0])
    assert (said(attempt), attempt["execution"]["media"][0]["uri"]) == ("passed", "photos/a.png")
    assert_holds_none_of(evidence(project), PNG)


def test_a_template_can_place_a_list_of_files(project, serve):
    service = serve(lambda request: {})
    project.write("a.png", PNG)
    project.write("b.jpg", JPEG)
    project.cases([{"id": "c", "input": {"photos": ["a.png", "b.jpg"]}}])
    media = {"inputs": "input.photos", "send_as": "base64"}
    http = {"media": media, "body": {"job": {"images": "{{input.photos}}"}}}
    project.config(service.url, http, evaluators=[check(role="all")])
    assert said(attempts(project)["c"]) == "passed"
    assert service.calls[0].json == {"job": {"images": [b64(PNG), b64(JPEG)]}}


@pytest.mark.parametrize(
    ("media", "message"),
    [
        (None, "`ok` grades media, and this system records none"),
        ({"inputs": "input.phot"}, "Did you mean `input.photo`?"),
        ({"inputs": "photo"}, "as in `input.photo`"),
        ({"inputs": "input.photo"}, "case `c` names `gone.png`, which is not a file"),
        ({"hosts": "https://cdn.example.com/"}, "write each as cdn.example.com"),
    ],
)
def test_a_mistake_is_found_before_any_call(project, serve, media, message):
    service = serve(lambda request: {})
    project.cases([{"id": "c", "input": {"photo": "gone.png"}}])
    project.config(service.url, {"media": media}, evaluators=[check()])
    refused = project.cli("run")
    assert (refused.code, service.requests) == (2, [])
    assert message in refused.err
