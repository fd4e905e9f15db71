"""Comparing with a baseline whose files may be gone, from the CLI and in the Action."""

import base64
import shutil

import pytest

from tests.media.suites import NONE_BREAK, RECORDER, check, matches
from tests.support.action import unpack
from tests.support.media import image_bytes
from tests.support.service import Reply

SEEDS = range(4)
IS_ONE = {"type": "regex", "criterion": "text", "field": "answer", "pattern": "1"}


def deploy(project, version, *evaluators, seeds=SEEDS, **keys):
    """Each version's files are in a folder of their own."""
    for number, seed in enumerate(seeds):
        project.write(f"{version}/{number}.png", image_bytes(seed, size=(100 + len(version), 75)))
    project.write("recorder.py", RECORDER.replace("(path) for", f"('{version}/' + path) for"))
    project.cases(
        {"input": {"files": [f"{n}.png"]}, "expected": {"image": f"refs/{n}.png"}} for n in SEEDS
    )
    system = {"callable": "recorder:record", "version": version}
    project.config(system=system, evaluators=list(evaluators), **keys)


def compared(project):
    finished = project.cli("run", "--baseline", "main.json", "--json")
    reasons = {each["id"]: each["reason"] for each in finished.json["decisions"]}
    return finished.code, reasons["none-break"], finished.json


def test_a_baseline_whose_files_are_there_is_graded_again(project):
    deploy(project, "old", check(max_width=50))
    project.policy(NONE_BREAK)
    project.cli("run", "--out", "main.json")
    deploy(project, "newer", check(max_width=200))
    code, reason, result = compared(project)
    assert (code, reason) == (4, "regressions_within_limit")
    assert (result["differences"]["ok"]["paired"], result["differences"]["ok"]["gained"]) == (4, 0)


@pytest.mark.parametrize("loss", ["gone", "one gone", "changed", "withheld"])
def test_a_baseline_whose_files_are_lost_is_not_regradable(project, loss):
    egress = {"egress": ["raw_inputs", "raw_outputs"]} if loss == "withheld" else {}
    deploy(project, "old", check(max_width=50), **egress)
    project.policy(NONE_BREAK)
    project.cli("run", "--out", "main.json")
    if loss == "gone":
        shutil.rmtree(project.root / "old")
    elif loss == "one gone":
        (project.root / "old/2.png").unlink()
    elif loss == "changed":
        project.write("old/2.png", b"written over")
    deploy(project, "newer", check(max_width=200), IS_ONE, **egress)
    code, reason, result = compared(project)
    assert (code, reason) == (4, "baseline_not_regradable")
    assert result["differences"].get("ok", {}).get("gained", 0) == 0
    assert result["differences"]["text"]["paired"] == 4


@pytest.mark.parametrize("source", [{"reference_field": "image"}, {"reference_file": "refs/0.png"}])
def test_replacing_a_reference_file_needs_a_person_and_is_no_gain(project, source):
    for n in SEEDS:
        project.write(f"refs/{n}.png", image_bytes(n))
    deploy(project, "old", matches(**source), seeds=[9, 1, 2, 3])
    project.policy(NONE_BREAK)
    project.cli("run", "--out", "main.json")
    project.write("refs/0.png", image_bytes(9))
    code, _, result = compared(project)
    assert (code, result["differences"]["ok"]["gained"]) == (4, 0)
    assert "suite_weakened" in {each["reason"] for each in result["decisions"]}


def thumbnail(seed):
    return image_bytes(seed, "jpeg", (128, 96))


def test_the_action_blocks_broken_thumbnails_though_the_baselines_files_are_gone(
    repo, project, serve
):
    def answer(request, broken=()):
        n = request.json["n"]
        content = thumbnail(n)[:-400] if n in broken else thumbnail(n)
        if n % 2:
            return Reply(content, content_type="image/jpeg")
        return {"image": base64.b64encode(content).decode()}

    for n in SEEDS:
        project.write(f"refs/{n}.png", image_bytes(n))
    project.cases({"id": f"c{n}", "input": {"n": n}, "expected": f"refs/{n}.png"} for n in SEEDS)
    evaluators = [matches(reference_field=""), check("fits", max_width=128)]
    project.config(serve(answer).url, {"media": {"outputs": "image"}}, evaluators=evaluators)
    project.policy(NONE_BREAK)
    pushed = repo.push()
    assert pushed.code == 0
    shutil.rmtree(pushed.workspace)

    assert repo.pull_request(candidate_url=serve(answer).url).code == 0
    blocked = repo.pull_request(candidate_url=serve(lambda r: answer(r, broken=(1, 2))).url)
    assert (blocked.code, repo.status) == (1, "failure")
    assert blocked.result["differences"]["ok"]["lost"] == 2
    assert "cut short" in repo.comment

    uploaded = b"".join(part for each in repo.artifacts() for part in unpack(each).values())
    published = uploaded + (repo.comment + blocked.summary + blocked.text).encode()
    assert b'"sha256"' in uploaded
    assert b"oloproof-media" not in published
    for content in map(thumbnail, SEEDS):
        assert content[900:930] not in published
        assert base64.b64encode(content[900:930]) not in published
