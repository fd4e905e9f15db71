"""The image that the `Dockerfile` builds."""

from types import SimpleNamespace

import pytest

from tests.action.journey import push_then_regress_then_fix
from tests.packaging.image import Image
from tests.support.project import answering

pytestmark = [pytest.mark.container, pytest.mark.timeout(1800)]


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    return Image(tmp_path_factory.mktemp("image"))


@pytest.fixture
def repo(repo, image):
    repo.launch = lambda *job: SimpleNamespace(wait=lambda: image.run(*job))
    return repo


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


def test_it_has_all_that_media_needs(image, project):
    assert image.run(project.root, {}, ["oloproof"], ["init", "--example", "media"]).code == 0
    assert "observed · 0 missing" in image.run(project.root, {}, ["oloproof"], ["run"]).out
    assert image.run(project.root, {}, ["ffprobe"], ["-version"]).code == 0
