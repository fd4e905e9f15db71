"""Build and run the image with Docker or, where there is no engine, with buildah."""

import json
import os
import shutil
import subprocess
import time
from pathlib import Path

from tests.support.processes import ROOT, Finished

TAG = "localhost/oloproof-test"
STAND_IN_BASE = ROOT / ".cache/base.tar"


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, (done.stdout + done.stderr)[-4000:]
    return done.stdout.strip()


class Image:
    """`build_seconds` is the time of the build itself, with the base at hand and nothing cached."""

    def __init__(self, folder, variant="lean"):
        has_docker = shutil.which("docker") is not None
        self._docker = (
            has_docker and not subprocess.run(["docker", "info"], capture_output=True).returncode
        )
        command = ["docker", "build", "--no-cache"]
        if not self._docker:
            self._buildah = ["buildah", "--root", folder / "storage", "--runroot", folder / "run"]
            self._buildah += ["--storage-driver", os.environ.get("STORAGE_DRIVER", "vfs")]
            self._options = ["--isolation", "chroot", *_certificate_mounts(folder)]
            command = [*self._buildah, "build", *self._options, "--pull-never"]
            command += ["--build-arg", f"BASE_IMAGE={self._stand_in_base()}"]
        started = time.perf_counter()
        run(*command, "--build-arg", f"VARIANT={variant}", "--tag", TAG, ROOT)
        self.build_seconds = time.perf_counter() - started
        if not self._docker:
            self._container = run(*self._buildah, "from", "--pull-never", TAG)
            about = json.loads(run(*self._buildah, "inspect", "--type", "image", TAG))
            self._entrypoint = about["OCIv1"]["config"]["Entrypoint"]

    def _stand_in_base(self):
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
        return "localhost/stand-in"

    def megabytes_added(self, workspace):
        """What the image holds beyond its base. It writes to no other folders."""
        total = self.run(workspace, {}, ["du"], ["-sbc", "/opt", "/root", "/tmp"]).out
        return int(total.split()[-2]) / 1e6

    def run(self, workspace, env, entrypoint=(), arguments=()):
        """Mount the workspace's parent where a runner would, and rewrite paths as it does."""
        runner = str(workspace.parent)
        options = ["--volume", f"{runner}:/github"]
        for name, value in env.items():
            inside = "/github" + value.removeprefix(runner) if value.startswith(runner) else value
            options += ["--env", f"{name}={inside}"]
        folder = f"/github/{workspace.name}"
        if self._docker:
            options += ["--entrypoint", *entrypoint] if entrypoint else []
            command = ["docker", "run", "--rm", "--network", "host", "--workdir", folder]
            command += [*options, TAG]
        else:
            command = [*self._buildah, "run", *options, *self._options, "--workingdir", folder]
            command += [self._container, "--", *(entrypoint or self._entrypoint)]
        done = subprocess.run([*command, *arguments], capture_output=True, text=True)
        return Finished(done.returncode, done.stdout, done.stderr)


def _certificate_mounts(folder):
    """Give the container this machine's certificate authority for pip, if it has its own."""
    if not (authority := os.environ.get("PIP_CERT")):
        return []
    (folder / "pip.conf").write_text("[global]\ncert = /run/ca.crt\n")
    return ["-v", f"{authority}:/run/ca.crt:ro", "-v", f"{folder}/pip.conf:/etc/pip.conf:ro"]
