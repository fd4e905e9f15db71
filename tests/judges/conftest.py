import pytest

from tests.judges.bench import Bench


@pytest.fixture
def bench(project, serve):
    return Bench(project, serve)
