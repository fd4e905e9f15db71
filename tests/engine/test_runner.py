"""A run that cannot be stored must not be decided."""

import resource
import threading

import pytest

from tests.support.project import answering


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_writes_that_fail_for_a_moment_end_the_run(project, serve):
    wrong, started = answering(wrong=range(40, 56)), threading.Event()
    unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)

    def answer(request):
        started.wait()
        if request.json["n"] in (40, 70):
            limit = (20_000, unlimited[1]) if request.json["n"] == 40 else unlimited
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, limit)
        return wrong(request)

    project.suite(serve(answer).url, 100, concurrency={"system": 2})
    process = project.start("run")
    started.set()
    run = process.wait()
    assert (run.code, "Traceback" in run.err, "The store cannot be" in run.err) == (5, False, True)
    assert project.cli("gate", "latest").code in (1, 5)
