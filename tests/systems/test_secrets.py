"""Real credentials are masked in the forms that they take, and nothing else is."""

import base64
import html
import json
import random
import re
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from oloproof import secrets
from oloproof.media_formats import without_media
from tests.support.folding import unfolded
from tests.support.media import image_bytes
from tests.support.project import NO_FAILURES, answering
from tests.support.service import Reply


@pytest.fixture(autouse=True)
def _no_secret_is_known(monkeypatch):
    monkeypatch.setattr(secrets, "_secrets", {})
    monkeypatch.setattr(secrets, "_words", set())


def learn(monkeypatch, **variables):
    monkeypatch.setattr(secrets.os, "environ", variables)
    secrets.register_environment()
    monkeypatch.setattr(secrets.os, "environ", {})


ESCAPINGS = [
    str,
    json.dumps,
    lambda text: json.dumps(json.dumps(text)),
    lambda text: json.dumps(text).replace("/", "\\/").replace("+", "\\u002B"),
    lambda text: repr(text.encode()),
    lambda text: quote(quote(text, safe=""), safe=""),
    lambda text: re.sub("%..", lambda escape: escape[0].lower(), quote_plus(text)),
    html.escape,
    lambda text: text.encode("ascii", "xmlcharrefreplace").decode(),
]


@given(st.text("+/=&\"'\\<% é🙂\n", min_size=1, max_size=4), st.sampled_from(ESCAPINGS))
def test_a_secret_is_masked_in_any_common_escaping(signs, escape):
    secrets._secrets = {}
    secrets.register(secret := f"k3y{signs}9f8e")
    echoed = {"error": f"bad key {escape(secret)}"}
    assert secrets.holds_secret(echoed)
    assert not re.search("k3y|9f8e", secrets.scrub(echoed)["error"])


def test_a_secret_is_masked_by_line_and_by_part(monkeypatch):
    key = "-----BEGIN KEY-----\nMIIEvQ1st+line\nAoIBAQ2nd/line\n-----END KEY-----\n"
    learn(
        monkeypatch,
        SIGNING_KEY=key.replace("line", "part"),
        SERVICE_ACCOUNT=json.dumps({"type": "service_account", "private_key": key}, indent=2),
        DATABASE='{"host": "db.internal", "users": [{"password": "p4ss-w0rd"}]}',
        CONNECTION="Server=db.internal;Pwd=0th3r-p4ss",
        API_KEY="qzjxkvbw",
        BROKER_URL="amqp://app:u%40l-p4ss@db.internal",
    )
    hidden = ["MIIEvQ1st+part", "AoIBAQ2nd/line", "p4ss-w0rd", "0th3r-p4ss", "u@l-p4ss", "qzjxkvbw"]
    hidden.append(base64.b64encode(b"p4ss-w0rd").decode())
    assert secrets.scrub(hidden) == [secrets.MASK] * len(hidden)
    assert not secrets.holds_secret(["service_account", "db.internal", "-----BEGIN KEY-----"])


def test_a_plain_word_a_setting_or_the_commit_is_no_secret(monkeypatch):
    harmless = {
        "POSTGRES_PASSWORD": "password",
        "DATABASE_URL": "postgres://postgres:postgres@db",
        "AUTH_MODE": "oauth2-proxy",
        "TOKEN_LIMIT": "128000",
        "GITHUB_SHA": "0a1b2c3d" * 5,
        "CACHE_KEY": "0a1b2c3d",
    }
    learn(monkeypatch, **harmless)
    assert not secrets.holds_secret(harmless)


def test_a_judge_can_tell_equal_secrets_from_unequal_ones():
    secrets.register("first-s3cret")
    secrets.register("other-s3cret")
    first, again, other = secrets.pseudonymise(["first-s3cret", "first-s3cret", "other-s3cret"])
    assert first == again != other
    assert "s3cret" not in first + other


def test_a_commit_in_the_url_and_a_word_in_the_environment_change_nothing(project, serve):
    commit = "0a1b2c3d" * 5
    service = serve(lambda request: answering()(request) | {"build": commit, "tier": "internal"})
    rule = NO_FAILURES | {"scope": "slice/tier=internal"}
    project.suite(service.url + "/${BUILT}/ask", rules=[rule], http={"version_path": "build"})
    project.cases(
        [{"input": {"n": 1}, "expected": {"answer": 1}, "metadata": {"tier": "internal"}}]
    )
    env = {"BUILT": commit, "AUTH_MODE": "internal", "DB_PASSWORD": "internal"}
    assert project.cli("run", "--system-version", commit, "--out", "r.json", env=env).code == 0
    assert "redacted" not in project.cli("inspect", "latest", "--failures").text + project.read(
        "r.json"
    )


def test_a_key_in_the_body_is_masked_and_the_model_beside_it_is_not(project, serve):
    body = {"engine": "${ENGINE}", "api_key": "${A}", "other": "${B}"}
    project.suite(serve(lambda request: {"answer": request.json}).url, 1, http={"body": body})
    env = {"ENGINE": "small-2026-01", "A": "short-k3y", "B": "q8Zr2LmX0vB7tY4nK1"}
    shown = project.cli("run", env=env).text + project.cli("inspect", "latest", "--failures").text
    assert [value for value in env.values() if value in shown] == ["small-2026-01"]


@pytest.mark.parametrize(
    "text",
    [
        "s3://prod-invoices/customers/acme-corp/2026/january/1.pdf",
        "gs://product/images/catalogue/spring/2026/womens/shoes/1",
        "hdfs://namenode/AAwarehouse/tables/orders/partition/2026/01",
        "See /9j/4reports/quarterly/2026/january/summary/final/v2 for more.",
        "Start it with data:image/png;base64, and then the digits.",
        base64.b64encode(b"GIF89a is the version of the format that has animation").decode(),
        "\n".join(["0a1b2c3d" * 8] * 3),
    ],
)
def test_text_is_not_taken_for_media(text):
    assert without_media({"link": text}) == {"link": text}


def test_random_paths_and_tokens_are_never_taken_for_media():
    chance = random.Random(0)
    for _ in range(3000):
        path = "/".join("".join(chance.choices("npstuvkaeo-", k=7)) for _ in range(8))
        token = base64.b64encode(b"\xff\xfb" + chance.randbytes(60)).decode()
        assert without_media(f"s3://{path}") == f"s3://{path}"
        assert without_media(token) == token or base64.b64decode(token).count(b"\xff\xfb") > 1


MP3 = (b"\xff\xfb\x90\x64" + bytes(413)) * 3


@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes])
@pytest.mark.parametrize("kind", ["png", "jpeg", "mp3"])
def test_real_media_is_omitted_and_the_words_around_it_stay(encode, kind):
    digits = encode(MP3 if kind == "mp3" else image_bytes(0, kind)).decode().strip()
    for inline in (digits, f"data:image/png;base64,{digits}"):
        text = f"Here: {inline}\nThe end"
        assert without_media(text) == "Here: [media omitted]\nThe end"


def test_no_echo_of_a_secret_reaches_the_terminal_the_comment_or_the_store(project, serve):
    key, pem = "k3yq+z/9f8ew=", "MIIEvQ1st+line\nAoIBAQ2nd/line"
    env = {"API_KEY": key, "SIGNING_KEY": pem, "DATABASE": '{"password": "p4ss-w0rd"}'}
    echoes = [*(escape(key) for escape in ESCAPINGS), pem.split()[1], "p4ss-w0rd"]
    service = serve(lambda request: Reply(f"bad {echoes[request.json['n']]}".encode(), 400))
    project.suite(service.url, len(echoes))
    shown = project.cli("run", "--markdown", "comment.md", "--out", "run.json", env=env).text
    shown += project.cli("inspect", "latest", "--failures").text
    assert shown.count("[redacted]") >= len(echoes)
    assert not re.search(b"9f8ew|AoIBAQ2nd|p4ss-w0rd", shown.encode() + project.stored_bytes())


def test_a_wrong_link_is_stored_and_graded_as_it_came(project, serve):
    link = "s3://prod-invoices/customers/acme-corp/2026/january/1.pdf"
    project.suite(serve(lambda request: {"answer": link}).url)
    project.cases([{"input": 1, "expected": {"answer": link.replace("acme", "apex")}}])
    assert project.cli("run").code == 1
    assert f'"answer": "{link}"' in unfolded(project.cli("inspect", "latest", "--failures").out)
