"""Input past a limit is refused quickly, in little memory."""

import itertools
import re
import resource
import subprocess
import sys
import time
import zlib

import pytest

from tests.support.folding import unfolded
from tests.support.processes import OLOPROOF, clean_environment
from tests.support.service import Reply

MB = 1024 * 1024


def capped(project, command):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (500 * MB, 500 * MB))

    started, env = time.monotonic(), clean_environment({"OPENBLAS_NUM_THREADS": "1"})
    finished = subprocess.run(
        [*OLOPROOF, command],
        cwd=project.root,
        env=env,
        preexec_fn=cap,
        capture_output=True,
        text=True,
    )
    assert time.monotonic() - started < 30
    return finished


def alias_bomb():
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]" for n in range(1, 12)]
    return "\n".join(["a0: &a0 x", *levels])


only_linux = pytest.mark.skipif(sys.platform != "linux", reason="the cap is Linux's")


@only_linux
@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("cases.jsonl", None, "limit of 512 MB"),
        ("oloproof.yaml", None, "limit of 4 MB"),
        ("cases.jsonl", lambda: f'{{"input": "{"x" * 17 * MB}"}}', "longer than 16,777,216"),
        ("cases.jsonl", lambda: '{"input": ' + "[" * 200_000, "nested more than 100"),
        ("cases.jsonl", lambda: '{"input": ' + "[" * 101 + "]" * 101 + "}", "nested more than 100"),
        ("oloproof.yaml", lambda: "- " * 200_000, "nested more than 100"),
        ("release.yaml", alias_bomb, "Use fewer aliases"),
        ("release.yaml", lambda: "a: &a [*a]", "Use fewer aliases"),
    ],
)
def test_a_file_past_a_limit(project, closed_url, name, content, said):
    project.suite(closed_url)
    with (project.root / name).open("w") as file:
        file.write(content()) if content else file.truncate(5000 * MB)
    finished = capped(project, "check")
    assert finished.returncode == 2
    assert name in finished.stderr
    assert said in finished.stderr


@only_linux
@pytest.mark.parametrize("packed", [False, True])
def test_a_reply_without_end(project, serve, packed):
    def endless(request):
        if not packed:
            return Reply(itertools.repeat(b"x" * MB))
        packer = zlib.compressobj(wbits=31)
        bomb = b"".join(packer.compress(bytes(10 * MB)) for _ in range(70)) + packer.flush()
        return Reply(bomb, headers={"Content-Encoding": "gzip"})

    project.suite(serve(endless).url, 1)
    finished = capped(project, "run")
    assert finished.returncode == 3
    assert "larger than 33,554,432 bytes" in finished.stdout


@pytest.mark.parametrize(
    "evaluator",
    [
        {"type": "regex", "pattern": "^(a|aa)+$"},
        pytest.param(
            {"type": "json_schema", "schema": {"pattern": "^(a|aa)+$"}}, marks=pytest.mark.slow
        ),
    ],
)
def test_a_pathological_pattern_cannot_hang_a_run(project, serve, evaluator):
    service = serve(lambda request: "a" * 80 + "!")
    project.suite(service.url, 30, evaluators=[evaluator | {"criterion": "correct"}])
    run = project.start("run").wait(timeout=40)
    assert run.code == 3
    assert re.search(
        "30 cases, TimeoutError: (a pattern|validation) took too long", unfolded(run.out)
    )
