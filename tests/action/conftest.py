import pytest

from tests.support.project import NONE_BREAK, answering


@pytest.fixture
def good(serve):
    return serve(answering())


@pytest.fixture
def broken(serve):
    return serve(answering(wrong={1, 2, 3}))


@pytest.fixture
def suite(project, good):
    """Ten cases against the good service, none of which may break."""
    project.suite(good.url, rules=[NONE_BREAK])


@pytest.fixture
def baseline(repo, suite):
    """The push that recorded main's baseline."""
    step = repo.push()
    assert step.code == 0
    return step
