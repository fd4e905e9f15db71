"""The real tools, against a good and a regressed model: our counts are the ones they print."""

import re

import pytest

from tests.importers import tools
from tests.importers.files import counts, imported
from tests.support.project import Project

COUNT = 12


def numbers(text, *patterns):
    return tuple(int(found[-1]) if (found := re.findall(p, text)) else 0 for p in patterns)


def from_accuracy(accuracy, errors):
    passed = round(float(accuracy) * (COUNT - errors))
    return passed, COUNT - errors - passed, errors


THEIR_COUNTS = {
    "promptfoo": lambda text: numbers(text, r"(\d+) passed", r"(\d+) failed", r"(\d+) errors? \("),
    "inspect": lambda text: from_accuracy(
        re.search(r"accuracy +([\d.]+)", text)[1], *numbers(text, r"(\d+) of \d+ executed samples")
    ),
    "lm_eval": lambda text: from_accuracy(re.search(r"exact_match *\|. *\| *([\d.]+)", text)[1], 0),
    **dict.fromkeys(
        ("pytest", "deepeval", "jest"),
        lambda text: (*numbers(text, r"(\d+) passed[, ]", r"(\d+) failed, \d+ passed"), 0),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("tool", THEIR_COUNTS)
@pytest.mark.timeout(900)  # The first run installs the tool.
def test_our_counts_equal_theirs_and_the_regression_is_blocked(tmp_path, serve, tool):
    # lm-evaluation-harness gives up at an error, so its model never errs.
    erring = () if tool == "lm_eval" else {11}
    models = {"good": tools.model({1}), "regressed": tools.model(set(range(1, 11)), erring)}
    patterns = {}
    for version, answer in models.items():
        project = Project(tmp_path / version)
        pattern, printed = getattr(tools, tool)(project, serve(answer).url, COUNT)
        printed = re.sub(r"\x1b\[[\d;]*m", "", printed)
        patterns[version] = project.root / pattern
        passed, failed, missing = counts(imported(patterns[version]))
        if tool in ("pytest", "deepeval"):
            failed, missing = failed + missing, 0  # pytest counts an HTTP error as a failure.
        assert (passed, failed, missing) == THEIR_COUNTS[tool](printed)
    assert project.cli("run", "--results", patterns["good"], "--out", "base.json").code == 0
    done = project.cli(
        "run", "--results", patterns["regressed"], "--baseline", "base.json", "--json"
    )
    assert done.code == 1
    assert len(done.json["broke"]) == counts(imported(patterns["regressed"]))[1] - 1
