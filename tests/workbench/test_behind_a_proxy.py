"""A workspace and a collector behind nginx with HTTPS, set up as the manual says."""

import re
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import pytest
import trustme
from playwright.sync_api import expect

from tests.support.browser import new_page, serving
from tests.support.processes import ROOT
from tests.workbench.studio import PRIVATE, build_studio, labels_in

pytestmark = pytest.mark.browser


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def server_block(folder, port, behind, without=()):
    manual = (ROOT / "docs/workbench.md").read_text("utf-8")
    block = re.search(r"```nginx\n(.*?)```", manual, re.DOTALL)[1]
    block = block.replace("listen 443", f"listen 127.0.0.1:{port}").replace("8430", str(behind))
    block = re.sub(r"/etc/ssl/evals\.\w+", str(folder / "both.pem"), block)
    return "\n".join(line for line in block.splitlines() if not any(w in line for w in without))


@contextmanager
def nginx(folder, port, *blocks):
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    paths = "".join(f"{kind}_temp_path {folder / kind};" for kind in kinds)
    settings = f"daemon off; master_process off; pid {folder}/nginx.pid; events {{}}"
    config = folder / "nginx.conf"
    config.write_text(f"{settings} http {{ access_log off; {paths} {''.join(blocks)} }}")
    program = shutil.which("nginx") or "/usr/sbin/nginx"
    with subprocess.Popen([program, "-e", "stderr", "-c", config]) as process:
        try:
            while True:
                assert process.poll() is None, "nginx did not start"
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.05)
            yield
        finally:
            process.terminate()


def test_a_team_pushes_looks_labels_and_pulls_over_https(project, serve, browser, cleanup):
    authority, folder = trustme.CA(), project.root
    project.write(
        "both.pem", authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.bytes()
    )
    trusted = project.write("ca.pem", authority.cert_pem.bytes())
    run = build_studio(project, serve)
    public, inner, collector, its_inner, hostless, tight = (free_port() for _ in range(6))
    url = f"https://127.0.0.1:{public}"
    blocks = [
        server_block(folder, public, inner),
        server_block(folder, collector, its_inner),
        server_block(folder, hostless, inner, without=["proxy_set_header"]),
        server_block(folder, tight, inner).replace("512m", "1k"),
    ]
    cleanup.enter_context(nginx(folder, public, *blocks))
    token = project.cli("workspace", "add", "ada").out.strip()
    env = {"OLOPROOF_TOKEN": token, "OLOPROOF_WORKSPACE": url}

    def push(port):
        return project.cli("push", "latest", "--workspace", f"https://127.0.0.1:{port}", env=env)

    assert "set SSL_CERT_FILE" in push(public).err
    env["SSL_CERT_FILE"] = str(trusted)
    assert "Is the workspace running?" in push(public).err
    cleanup.enter_context(serving(project, "workspace", "serve", "--url", url, port=inner))
    assert "proxy_set_header Host $http_host" in push(hostless).err
    assert "client_max_body_size" in push(tight).err
    link = push(public).out.split()[-1]
    assert link == f"{url}/runs/{run}"
    collect = "collect", "--url", f"https://127.0.0.1:{collector}"
    cleanup.enter_context(serving(project, *collect, port=its_inner, env=env))

    with new_page(browser, ignore_https_errors=True) as page:
        page.goto(f"{link}/cases/3")
        page.get_by_role("textbox").fill(token)
        page.keyboard.press("Enter")
        for private in PRIVATE:
            expect(page.locator("main")).to_contain_text(private)
        expect(page.locator("video")).to_have_js_property("videoWidth", 160)
        page.get_by_role("link", name="Review faithful").click()
        page.get_by_role("button", name="Pass").click()
        expect(page.locator("#progress")).to_contain_text("1 of 24")
        assert [cookie["secure"] for cookie in page.context.cookies()] == [True]
    assert project.cli("pull", env=env).code == 0
    assert list(labels_in(project).values()) == [(True, "ada")]
