"""What goes over the wire, and what is made of a reply that is framed oddly or cut."""

import asyncio
import gzip
import io
import shutil
import socketserver
import ssl
import subprocess
import threading
import time
import zlib

import certifi
import httpx
import pytest
import trustme

from oloproof import connections
from oloproof.http_client import Client
from oloproof.model.errors import ConfigError, MissingEvidenceError
from tests.support.service import DROP, Reply

OK = b"HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\n"
DONE = b"data: [DONE]"


@pytest.fixture(autouse=True, params=[False, True], ids=["the run's loop", "its own loop"])
def _either_loop(request, monkeypatch):
    """Windows takes the second way."""
    monkeypatch.setattr(connections, "_NEEDS_OWN_LOOP", request.param)
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
def raw():
    """Start a server that answers each request with the same bytes, and list its connections."""
    servers = []

    def start(reply, tls=None, stays_open=False):
        class Handler(socketserver.BaseRequestHandler):
            def handle(self):
                server.peers.append(self.client_address)
                peer = tls.wrap_socket(self.request, server_side=True) if tls else self.request
                with peer:
                    while peer.recv(65536):
                        peer.sendall(reply)
                        if not stays_open:
                            return

        server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
        server.daemon_threads, server.peers = True, []
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def sent(*requests, until=None, timeout_s=20):
    """The reply to each request in turn, or the text of its failure."""

    async def work():
        replies = []
        async with Client("peer", retries=0, timeout_s=timeout_s) as client:
            for request in requests:
                try:
                    replies.append(await client.send(request, until))
                except MissingEvidenceError as error:
                    replies.append(str(error.failure))
        return replies

    return asyncio.run(work())


def get(url, **options):
    return httpx.Request("GET", url, **options)


def server_tls(authority):
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    return tls


def test_a_request_holds_only_what_it_was_given(serve):
    service, body = serve(lambda request: {}), b"\0" * (2 << 20)
    sent(httpx.Request("PUT", service.url + "/a/%2E%2E/b?q=%2B+", content=body, headers={"e": ""}))
    (call,) = service.calls
    assert (call.method, call.target, call.body) == ("PUT", "/a/%2E%2E/b?q=%2B+", body)
    assert {name.lower(): value for name, value in call.headers.items()} == {
        "host": service.url.removeprefix("http://"),
        "user-agent": "oloproof",
        "content-length": str(len(body)),
        "e": "",
    }


def test_a_form_is_sent_whole(serve):
    service, content = serve(lambda request: {}), bytes(range(256)) * 2000
    form = httpx.Request("POST", service.url, data={"a": ""}, files={"f": io.BytesIO(content)})
    sent(form)
    assert (service.calls[0].method, service.calls[0].body) == ("POST", form.read())
    assert content in service.calls[0].body


@pytest.mark.parametrize("value", ["a\r\nx-other: b", "a\n", "a\rb"])
def test_a_header_with_a_line_break_is_not_sent(serve, value):
    service = serve(lambda request: {})
    assert "a header holds a line break" in sent(get(service.url, headers={"h": value}))[0]
    assert service.requests == []


def test_a_link_to_a_local_file_is_not_read(tmp_path):
    (file := tmp_path / "private").write_text("private")
    assert "connection failed" in sent(get(f"file://localhost{file}"))[0]


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_a_request_whose_kept_connection_drops_is_not_silently_repeated(serve, method):
    answers = iter([{}, DROP, {}])
    service = serve(lambda request: next(answers))
    _, second = sent(*[httpx.Request(method, service.url)] * 2)
    assert ("connection failed (ConnectError)" in second, len(service.calls)) == (True, 2)


PACKED = gzip.compress(bytes(range(256)) * 50)


def packed(body, encoding=b"gzip"):
    head = b"Content-Encoding: %b\r\nContent-Length: %d\r\n\r\n" % (encoding, len(body))
    return OK + head + body


@pytest.mark.parametrize(
    "reply",
    [
        OK,
        OK + b"Content-Le",
        OK + b"Content-Length: 9\r\n\r\nyes",
        OK + b"Transfer-Encoding: chunked\r\n\r\n3\r\nyes\r\n",
        b"HTTP/1.1 100 Continue\r\n\r\n",
        b"SSH-2.0-OpenSSH_9.2\r\n",
        packed(PACKED[:-40]),
        OK + b"Content-Encoding: gzip\r\n\r\n" + PACKED[:-40],
        packed(PACKED + PACKED[:-40]),
        packed(b"not packed"),
        packed(b"\x0b\x01\x80yes\x03", b"br"),
    ],
    ids=range(11),
)
def test_a_reply_that_is_cut_or_is_not_http_is_no_reply(raw, reply):
    assert "connection failed" in str(sent(get(raw(reply).url))[0])


@pytest.mark.parametrize(
    "reply",
    [
        OK + b"\r\nyes",
        b"HTTP/1.0 200\nCONTENT-TYPE:text/plain\n\nyes",
        b"HTTP/1.1 103 Early Hints\r\nContent-Type: text/css\r\n\r\n" + OK + b"\r\nyes",
        OK + b"Transfer-Encoding: chunked\r\n\r\n1\r\ny\r\n2\r\nes\r\n0\r\nLater: 1\r\n\r\n",
        packed(gzip.compress(b"yes")),
        packed(gzip.compress(b"y") + gzip.compress(b"") + gzip.compress(b"es")),
        packed(gzip.compress(b"yes") + b"\r\n"),
        packed(zlib.compress(b"yes"), b"deflate"),
        packed(zlib.compress(b"yes", wbits=-zlib.MAX_WBITS), b"deflate"),
        b"HTTP/1.1 200OK\r\nContent-Type: text/plain\r\n\r\nyes",
        packed(b"yes", b"identity"),
        packed(b"yes", b"UTF-8"),
    ],
    ids=range(12),
)
def test_each_way_to_frame_a_reply_gives_the_same(raw, reply):
    (found,) = sent(get(raw(reply).url))
    assert (found.status, found.content_type, found.body) == (200, "text/plain", b"yes")


def test_an_empty_reply_may_have_trailers(raw):
    (found,) = sent(get(raw(OK + b"Transfer-Encoding: chunked\r\n\r\n0\r\nA: 1\r\n\r\n").url))
    assert (found.status, found.body) == (200, b"")


@pytest.mark.parametrize(("ending", "connected"), [(b"0\r\n\r\n", 1), (b"", 3)])
def test_a_stream_ends_at_its_last_event_and_keeps_a_connection_that_is_free(
    raw, ending, connected
):
    stream = OK + b"Transfer-Encoding: chunked\r\n\r\nc\r\n" + DONE + b"\r\n" + ending
    server = raw(stream, stays_open=True)
    assert [reply.body for reply in sent(*[get(server.url)] * 3, until=DONE)] == [DONE] * 3
    assert len(server.peers) == connected


def test_a_call_can_be_cancelled_or_time_out_and_the_next_one_works(serve):
    service = serve(lambda request: time.sleep(float(request.query["wait"])) or {"a": 1})
    slow, quick = get(service.url + "?wait=5"), get(service.url + "?wait=0")

    async def work():
        async with Client("peer") as client:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(client.send(slow), 0.1)
            return await client.send(quick)

    assert asyncio.run(work()).body == b'{"a": 1}'
    assert sent(slow, timeout_s=0.1) == ["TimeoutError: peer timed out after 0.1 s"]


def test_a_secure_reply_may_end_by_closing_its_connection(raw, tmp_path, monkeypatch):
    (authority := trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    assert sent(get(raw(OK + b"\r\nyes", server_tls(authority)).url))[0].body == b"yes"
    for cut in (b"Content-Length: 9\r\n\r\nyes", b"Transfer-Encoding: chunked\r\n\r\n1\r\ny\r\n"):
        assert "connection failed" in sent(get(raw(OK + cut, server_tls(authority)).url))[0]


def test_a_certificate_must_be_for_the_host(serve, tmp_path, monkeypatch):
    (authority := trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    service = serve(lambda request: Reply(), tls=server_tls(authority))
    right, wrong = sent(get(service.url), get(service.url.replace("127.0.0.1", "localhost")))
    assert (right.status, "(ConnectError)" in wrong, len(service.calls)) == (200, True, 1)


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_a_self_signed_certificate_is_trusted_from_a_folder(serve, tmp_path, monkeypatch):
    make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out own.pem"
    names = "-subj /CN=own -addext subjectAltName=IP:127.0.0.1"
    for command in (f"{make} {names}", "rehash ."):
        subprocess.run(["openssl", *command.split()], cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(tmp_path / "own.pem", tmp_path / "key")
    request = get(serve(lambda request: Reply(), tls=tls).url)
    assert "(ConnectError)" in sent(request)[0]
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    assert sent(request)[0].status == 200


def test_each_bundle_adds_to_the_public_roots(tmp_path, monkeypatch):
    def roots(file):
        return ssl.create_default_context(cafile=file).cert_store_stats()["x509_ca"]

    for variable in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
        trustme.CA().cert_pem.write_to_path(tmp_path / variable)
        monkeypatch.setenv(variable, str(tmp_path / variable))
    assert roots(connections.write_trusted(tmp_path)) == roots(certifi.where()) + 2
    (tmp_path / "SSL_CERT_FILE").write_text("not a certificate")
    with pytest.raises(ConfigError, match="SSL_CERT_FILE: cannot be read as certificates"):
        connections.write_trusted(tmp_path)


def test_a_secure_request_is_tunnelled_through_the_proxy(serve, tmp_path, monkeypatch):
    (authority := trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    tls, seen = server_tls(authority), []

    class Tunnel(socketserver.BaseRequestHandler):
        """Agrees to connect, and then plays the service itself."""

        def handle(self):
            seen.append(self.request.recv(65536))
            self.request.sendall(b"HTTP/1.1 200 Connected\r\nRetry-After: 9\r\n\r\n")
            with tls.wrap_socket(self.request, server_side=True) as inside:
                seen.append(inside.recv(65536))
                inside.sendall(b"HTTP/1.1 404 No\r\nContent-Length: 0\r\n\r\n")

    url = serve(lambda request: {}).url.replace("http", "https")
    with socketserver.TCPServer(("127.0.0.1", 0), Tunnel) as proxy:
        threading.Thread(target=proxy.handle_request, daemon=True).start()
        monkeypatch.setenv("HTTPS_PROXY", f"127.0.0.1:{proxy.server_address[1]}")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        (reply,) = sent(get(url, headers={"x-key": "private"}))
    assert (reply.status, reply.headers) == (404, {"content-length": "0"})
    assert seen[0].startswith(b"CONNECT " + url.removeprefix("https://").encode())
    assert [b"private" in request for request in seen] == [False, True]
