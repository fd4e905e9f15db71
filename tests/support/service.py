"""A real HTTP server on loopback whose behaviour is a Python function."""

import json
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


@dataclass
class Request:
    method: str
    target: str
    headers: Message
    body: bytes
    at: float = field(default_factory=time.monotonic)

    @property
    def path(self):
        return urlsplit(self.target).path

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query))

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class Reply:
    """A body that is an iterable of bytes is sent piece by piece."""

    body: bytes | Iterable[bytes] = b""
    status: int = 200
    content_type: str = "application/json"
    headers: dict = field(default_factory=dict)

    @classmethod
    def of(cls, document, status=200, **headers):
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        return cls(json.dumps(document).encode(), status, headers=named)


DROP = object()
"""Close the connection without answering."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle_any(self):
        request = Request(self.command, self.path, self.headers, self._read_body())
        self.server.requests.append(request)
        # The readiness probe is not a case, so it never reaches the test's function.
        probe = self.command == "HEAD" and not self.server.answers_head
        reply = Reply(status=405) if probe else self.server.answer(request)
        if reply is DROP:
            self.close_connection = True
            return
        with suppress(ConnectionError):
            self._send(reply if isinstance(reply, Reply) else Reply.of(reply))

    def _read_body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = bytearray()
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return bytes(body)

    def _send(self, reply):
        whole = isinstance(reply.body, bytes)
        framing = {"Content-Length": len(reply.body)} if whole else {"Connection": "close"}
        self.send_response(reply.status)
        for name, value in {"Content-Type": reply.content_type, **framing, **reply.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            for piece in [reply.body] if whole else reply.body:
                self.wfile.write(piece)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = handle_any

    def log_message(self, *_):
        pass


class Service(ThreadingHTTPServer):
    """`answer` takes a Request and returns a Reply, DROP, or any value to send as JSON."""

    request_queue_size = 256
    answers_head = False

    def __init__(self, answer, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.answer, self.requests = answer, []
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    @property
    def calls(self):
        return [request for request in self.requests if request.method != "HEAD"]

    def handle_error(self, request, client_address):
        with suppress(OSError):
            raise  # Clients hang up on purpose; anything else is a fault in the test.

    def stop(self):
        self.shutdown()
        self.server_close()


def events(*sent, content_type="text/event-stream"):
    """A reply of server-sent events. Each is its data, or a pair of its name and its data."""

    def frame(event):
        name, data = event if isinstance(event, tuple) else ("", event)
        text = data if isinstance(data, str) else json.dumps(data)
        return (f"event: {name}\n" if name else "") + f"data: {text}\n\n"

    return Reply("".join(map(frame, sent)).encode(), content_type=content_type)
