import socket

import pytest
from hypothesis import settings

from tests.support.action import Repository
from tests.support.project import Project
from tests.support.service import Service

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


@pytest.fixture
def serve():
    """Starts a loopback service from a function, and stops it after the test."""
    started = []

    def start(answer, **options):
        started.append(Service(answer, **options))
        return started[-1]

    yield start
    for service in started:
        service.stop()


@pytest.fixture
def closed_url():
    """An address that is ours, and that refuses connections."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


@pytest.fixture
def repo(project):
    """`project` as a repository on a stand-in GitHub."""
    repository = Repository(project)
    yield repository
    repository.github.stop()
