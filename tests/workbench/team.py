"""A workspace in a folder of its own, behind a proxy that records all that reaches it."""

import json
import re
import socket
from html import unescape

import httpx

from tests.support.browser import serving
from tests.support.project import Project
from tests.support.service import Reply


class Team:
    def __init__(self, project, serve, cleanup):
        self.project, self._cleanup = project, cleanup
        self.server = Project(project.root.parent / "server")
        self.proxy = serve(self._forward)
        self.proxy.answers_head = True
        self.url = self.proxy.url
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.token = self.add("ada")
        self.env = {"OLOPROOF_TOKEN": self.token, "OLOPROOF_WORKSPACE": self.url}
        self.direct = self.client(f"http://127.0.0.1:{port}")
        command = "workspace", "serve", "--url", self.url
        cleanup.enter_context(serving(self.server, *command, port=port))

    def add(self, name):
        return self.server.cli("workspace", "add", name).out.strip()

    def cli(self, *arguments):
        finished = self.project.cli(*arguments, env=self.env)
        assert finished.code == 0, finished
        return finished

    def collect(self):
        return self._cleanup.enter_context(serving(self.project, "collect", env=self.env))

    def announce(self, url):
        """Tell the workspace of a collector at `url`, whatever is there."""
        token, told = {"Authorization": f"Bearer {self.token}"}, {"url": url, "projects": ["demo"]}
        assert self.client().post("/api/v1/collectors", json=told, headers=token).is_success

    def client(self, url=None):
        client = httpx.Client(base_url=url or self.url, trust_env=False, timeout=60)
        return self._cleanup.enter_context(client)

    def signed_in(self, token=None):
        web = self.client()
        form = {"token": token or self.token}
        assert web.post("/sign-in", data=form, headers={"Origin": self.url}).status_code == 303
        return web

    def received(self):
        """Every request that the workspace was sent, and everything that it keeps."""
        requests = self.proxy.requests
        sent = [part for r in requests for part in (r.target.encode(), bytes(r.headers), r.body)]
        return b"".join(sent) + self.server.stored_bytes()

    def _forward(self, request):
        url = self.direct.base_url.join(request.target)
        headers = request.headers.items()
        reply = self.direct.send(
            httpx.Request(request.method, url, headers=headers, content=request.body)
        )
        kept = {
            k: v for k, v in reply.headers.items() if not k.startswith(("content-l", "content-t"))
        }
        return Reply(reply.content, reply.status_code, reply.headers.get("content-type", ""), kept)


def attribute(page, name):
    return unescape(re.search(f'data-{name}="([^"]*)"', page.text)[1])


def ticket_in(page):
    [(_, ticket)] = json.loads(attribute(page, "collectors"))
    return ticket
