"""A release, against a git remote and a registry on this machine.

Building for arm64 takes an emulator, so the release is of a Dockerfile that runs nothing. The
real one is built in `test_image.py`.
"""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
import yaml

from tests.packaging.image import run
from tests.support.processes import ROOT

pytestmark = [pytest.mark.container, pytest.mark.timeout(600)]

DOCKERFILE = "FROM scratch\nARG VARIANT\nLABEL variant=$VARIANT\nCOPY version /\n"


@pytest.fixture
def registry(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    storage = {"filesystem": {"rootdirectory": str(tmp_path / "registry")}}
    settings = {"version": "0.1", "storage": storage, "http": {"addr": address}}
    (tmp_path / "registry.yml").write_text(yaml.safe_dump(settings))
    command = ["docker-registry", "serve", tmp_path / "registry.yml"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as server:
        transport = httpx.HTTPTransport(retries=8)
        with httpx.Client(
            base_url=f"http://{address}/v2/acme/oloproof", transport=transport
        ) as web:
            web.get("/tags/list")
            yield address, web
        server.terminate()


def images_of(web, tag):
    """The variant of a tag's image, by architecture."""
    kinds = ", ".join(f"application/vnd.oci.image.{kind}.v1+json" for kind in ("index", "manifest"))
    index = web.get(f"/manifests/{tag}", headers={"accept": kinds}).json()
    found = {}
    for entry in index["manifests"]:
        manifest = web.get(f"/manifests/{entry['digest']}", headers={"accept": kinds}).json()
        config = web.get(f"/blobs/{manifest['config']['digest']}").json()
        found[config["architecture"]] = config["config"]["Labels"]["variant"]
    return found


def test_one_tag_publishes_the_images_and_moves_the_major_tag(tmp_path, registry):
    address, web = registry
    remote, clone = tmp_path / "remote.git", tmp_path / "clone"
    run("git", "init", "--bare", "--initial-branch", "main", remote)
    run("git", "clone", remote, clone)
    run("git", "config", "user.name", "Release test", cwd=clone)
    run("git", "config", "user.email", "release@example.com", cwd=clone)
    shutil.copy(ROOT / "action.yml", clone)
    (clone / "Dockerfile").write_text(DOCKERFILE)
    storage = f'[storage]\ndriver = "vfs"\ngraphroot = "{tmp_path}/s"\nrunroot = "{tmp_path}/r"\n'
    (tmp_path / "storage.conf").write_text(storage)
    env = os.environ | {
        "CONTAINERS_STORAGE_CONF": str(tmp_path / "storage.conf"),
        "BUILD_OPTIONS": "--isolation chroot",
        "PUSH_OPTIONS": "--tls-verify=false",
    }

    def release(tag):
        run(
            "git",
            "switch",
            "--force-create",
            "main",
            *(["origin/main"] if released else []),
            cwd=clone,
        )
        (clone / "version").write_text(tag)
        run("git", "add", ".", cwd=clone)
        run("git", "commit", "--message", tag, cwd=clone)
        run("git", "tag", tag, cwd=clone)
        run("git", "push", "origin", "main", tag, cwd=clone)
        run(ROOT / ".ci/release", tag, f"{address}/acme/oloproof", cwd=clone, env=env)
        released.append(tag)

    def image_at(reference):
        return yaml.safe_load(run("git", "show", f"{reference}:action.yml", cwd=remote))["runs"][
            "image"
        ]

    released = []
    for tag, newest in (("v1.0.0", "v1.0.0"), ("v1.10.0", "v1.10.0"), ("v1.9.1", "v1.10.0")):
        release(tag)
        assert image_at("v1") == f"docker://{address}/acme/oloproof:{newest}-lean"
        assert run("git", "rev-parse", "v1^", cwd=remote) == run(
            "git", "rev-parse", newest, cwd=remote
        )
        assert images_of(web, f"{tag}-lean") == {"amd64": "lean", "arm64": "lean"}
        assert images_of(web, tag) == images_of(web, "v1") == {"amd64": "full", "arm64": "full"}
    assert image_at("main") == "Dockerfile"


def test_every_locked_package_has_a_wheel_for_arm64(tmp_path):
    uv = Path(sys.executable).with_name("uv")
    locks = [
        part
        for n in ("runtime", "parquet", "uv")
        for part in ("-r", ROOT / f"requirements/{n}.txt")
    ]
    platform = "--python-platform", "aarch64-manylinux_2_31", "--python-version", "3.13"
    run(
        uv,
        "pip",
        "install",
        "--system-certs",
        "--only-binary",
        ":all:",
        *platform,
        "--target",
        tmp_path,
        *locks,
    )
    assert list(tmp_path.glob("numpy/_core/*aarch64*.so"))
