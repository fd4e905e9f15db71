"""The image that the `Dockerfile` builds."""

from types import SimpleNamespace

import pyarrow
import pytest
from pyarrow import parquet

from tests.action.journey import push_then_regress_then_fix
from tests.packaging.image import Image
from tests.support.project import answering, numbered_cases

pytestmark = [pytest.mark.container, pytest.mark.timeout(1800)]


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    return Image(tmp_path_factory.mktemp("image"))


@pytest.fixture
def repo(repo, image):
    repo.launch = lambda *job: SimpleNamespace(wait=lambda: image.run(*job))
    return repo


def test_it_adds_little_to_its_base(image, project):
    assert image.megabytes_added(project.root) < 350


def test_push_then_a_regression_then_its_fix(repo):
    push_then_regress_then_fix(repo)


def test_requirements_serve_a_callable_without_replacing_the_gates_packages(repo, project):
    source = """
        import click
        def answer(case):
            return {"answer": case["n"] if click.__version__ == "7.1.2" else None}
    """
    project.write("app.py", source)
    project.write("requirements.txt", "click==7.1.2")
    project.suite(system={"callable": "app:answer"})
    assert repo.push(requirements="requirements.txt").outputs["gate"] == "ALLOW"
    assert repo.pull_request(requirements="./absent").code == 2


def test_it_is_a_cli_for_other_ci_systems(image, project, serve):
    project.suite(serve(answering(wrong={1})).url)

    def cli(*arguments):
        return image.run(project.root, {}, ["oloproof"], arguments)

    assert cli("run", "--out", "main.json").code == 1
    assert cli("run", "--baseline", "main.json", "--markdown", "c.md", "--junit", "j.xml").code == 1
    assert "Merge blocked" in project.read("c.md")


def has_ffmpeg(image, project):
    return image.run(project.root, {}, ["test"], ["-e", "/usr/bin/ffmpeg"]).code == 0


def test_images_need_no_ffmpeg(image, project):
    assert image.run(project.root, {}, ["oloproof"], ["init", "--example", "media"]).code == 0
    assert "observed · 0 missing" in image.run(project.root, {}, ["oloproof"], ["run"]).out
    assert not has_ffmpeg(image, project)


def parquet_suite(project, url):
    project.suite(url, dataset="cases.parquet")
    parquet.write_table(
        pyarrow.Table.from_pylist(numbered_cases(10)), project.root / "cases.parquet"
    )


def video_suite(project):
    """A function that makes each clip with ffmpeg, at the length that its case asks for."""
    source = """
        import subprocess
        from oloproof import current_case, media_file
        def film(case):
            path, clip = f"/tmp/{case['n']}.mp4", f"testsrc=duration={case['n'] + 1}:size=64x48"
            subprocess.run(["ffmpeg", "-y", "-f", "lavfi", "-i", clip, path], check=True)
            current_case().media(media_file(path))
    """
    project.write("app.py", source)
    check = {"type": "media_check", "criterion": "correct", "kind": "video", "max_duration_s": 2.5}
    project.suite(count=3, system={"callable": "app:film"}, evaluators=[check])


def test_parquet_is_fetched_when_a_suite_needs_it(repo, project, serve):
    parquet_suite(project, serve(answering()).url)
    assert repo.push().result["metrics"]["correct"]["passed"] == 10


def test_ffmpeg_is_fetched_when_a_suite_needs_it(repo, project):
    video_suite(project)
    level = repo.push().result["metrics"]["correct"]
    assert (level["passed"], level["observed"]) == (2, 3)


def test_the_full_image_fetches_nothing(tmp_path, project, serve, closed_url):
    full = Image(tmp_path, "full")
    offline = {"HTTPS_PROXY": closed_url, "http_proxy": closed_url, "NO_PROXY": "127.0.0.1"}
    assert has_ffmpeg(full, project)
    video_suite(project)
    assert "2 / 3 observed" in full.run(project.root, offline, ["oloproof"], ["run"]).out
    parquet_suite(project, serve(answering()).url)
    assert full.run(project.root, offline, ["oloproof"], ["run"]).code == 0
