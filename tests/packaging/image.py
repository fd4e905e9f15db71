"""Build and run the image with Docker or, where there is no engine, with buildah."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from tests.support.processes import ROOT, Finished

TAG = "localhost/oloproof-test"
STAND_IN_BASE = ROOT / ".cache/base.tar"


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, (done.stdout + done.stderr)[-4000:]
    return done.stdout.strip()


class Image:
    def __init__(self, folder):
        has_docker = shutil.which("docker") is not None
        self._docker = (
            has_docker and not subprocess.run(["docker", "info"], capture_output=True).returncode
        )
        if self._docker:
            run("docker", "build", "--tag", TAG, ROOT)
            return
        storage = (
            "--root",
            folder / "storage",
            "--runroot",
            folder / "run",
            "--storage-driver",
            "vfs",
        )
        self._buildah = ["buildah", *storage]
        self._mounts = []
        if authority := os.environ.get("PIP_CERT"):
            settings = folder / "pip.conf"
            settings.write_text("[global]\ncert = /run/ca.crt\n")
            self._mounts = [
                "-v",
                f"{authority}:/run/ca.crt:ro",
                "-v",
                f"{settings}:/etc/pip.conf:ro",
            ]
        self._build_on_stand_in()
        self._container = run(*self._buildah, "from", "--pull-never", TAG)
        about = json.loads(run(*self._buildah, "inspect", "--type", "image", TAG))
        self._entrypoint = about["OCIv1"]["config"]["Entrypoint"]

    def _build_on_stand_in(self):
        """Debian with its own Python stands in for the official base, which needs a registry."""
        if not STAND_IN_BASE.exists():
            STAND_IN_BASE.parent.mkdir(exist_ok=True)
            partial = STAND_IN_BASE.with_name("partial.tar")
            packages = "--include=python3,python3-pip,python3-venv,ca-certificates"
            sources = Path("/etc/apt/sources.list.d").glob("debian.sources")
            run("mmdebstrap", "--variant=apt", packages, "bookworm", partial, *sources)
            partial.rename(STAND_IN_BASE)
        base = run(*self._buildah, "from", "scratch")
        run(*self._buildah, "add", base, STAND_IN_BASE, "/")
        run(*self._buildah, "config", "--env", "PATH=/usr/sbin:/usr/bin:/sbin:/bin", base)
        run(*self._buildah, "commit", "--rm", base, "localhost/stand-in")
        options = [
            "--isolation",
            "chroot",
            "--pull-never",
            "--build-arg",
            "BASE_IMAGE=localhost/stand-in",
        ]
        run(*self._buildah, "build", *options, *self._mounts, "--tag", TAG, ROOT)

    def run(self, workspace, env, entrypoint=(), arguments=()):
        """Mounts the workspace's parent where a runner would, and rewrites paths as it does."""
        runner = str(workspace.parent)
        options = ["--volume", f"{runner}:/github"]
        for name, value in env.items():
            inside = "/github" + value.removeprefix(runner) if value.startswith(runner) else value
            options += ["--env", f"{name}={inside}"]
        folder = f"/github/{workspace.name}"
        if self._docker:
            options += ["--entrypoint", *entrypoint] if entrypoint else []
            command = [
                "docker",
                "run",
                "--rm",
                "--network",
                "host",
                "--workdir",
                folder,
                *options,
                TAG,
            ]
        else:
            options += [*self._mounts, "--isolation", "chroot", "--workingdir", folder]
            command = [
                *self._buildah,
                "run",
                *options,
                self._container,
                "--",
                *(entrypoint or self._entrypoint),
            ]
        done = subprocess.run([*command, *arguments], capture_output=True, text=True)
        return Finished(done.returncode, done.stdout, done.stderr)
