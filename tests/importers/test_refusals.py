"""A results file that is absent, cut, unfinished, stale or oversized never passes."""

import json
import os
import random
import time

import pytest

from oloproof.importers import formats
from oloproof.model.errors import ConfigError
from tests.importers.files import (
    TOOLS,
    archive_of,
    compared,
    entries,
    fresh,
    imported,
    sample,
    sample_json,
    states,
)


def refusal(*paths, **options):
    with pytest.raises(ConfigError) as raised:
        imported(*paths, **options)
    return str(raised.value)


def copy(project, name):
    """Write a sample and the files beside it, and return its path."""
    for path in sample(name).parent.iterdir():
        project.write(path.name, path.read_bytes())
    return project.root / sample(name).name


@pytest.mark.parametrize("name", [*(f"{tool}-good" for tool in TOOLS), "inspect-rich"])
def test_a_file_cut_anywhere_is_refused(project, name):
    path = copy(project, name)
    whole = path.read_bytes().rstrip()
    line_ends = [whole.index(b"\n") + 1, whole.rindex(b"\n") + 1] if b"\n" in whole else []
    for size in (0, len(whole) - 1, *line_ends, *random.Random(1).sample(range(len(whole)), 25)):
        path.write_bytes(whole[:size])
        assert path.name in refusal(path)


@pytest.mark.parametrize("name", ["promptfoo-rich", "inspect-rich", "lm_eval-rich"])
def test_a_wrong_value_anywhere_is_read_or_refused_without_a_crash(project, name):
    path, draws, refused = copy(project, name), random.Random(2), 0
    text = path.read_text()
    for _ in range(60):
        is_lines = path.suffix == ".jsonl"
        document = [*map(json.loads, text.splitlines())] if is_lines else json.loads(text)
        holder, key = None, None
        value = document
        while isinstance(value, dict | list) and value and (key is None or draws.random() < 0.8):
            holder, key = value, draws.choice(list(value) if isinstance(value, dict) else [0])
            value = holder[key]
        holder[key] = draws.choice([None, 7, "x", [], [1], {}, {"a": None}, True])
        dumped = (
            "\n".join(map(json.dumps, document)) if is_lines else json.dumps(document, indent=2)
        )
        path.write_text(dumped)
        try:
            assert imported(path).cases
        except ConfigError:
            refused += 1
    assert 0 < refused < 60


@pytest.mark.parametrize("name", ["promptfoo-rich", "inspect-rich"])
def test_json_reads_the_same_in_pieces_and_however_it_was_saved(project, monkeypatch, name):
    expected, text = imported(sample(name)).cases, sample(name).read_text()
    for content in (
        text.encode("utf-8-sig"),
        text.encode("utf-16"),
        text.replace("\n", "\r\n").encode(),
        json.dumps(json.loads(text)).encode(),
        json.dumps(json.loads(text), indent=1).encode(),
        json.dumps(json.loads(text), indent=4).encode(),
    ):
        assert imported(project.write("a.json", content)).cases == expected
    monkeypatch.setattr(formats, "_CHUNK", 701)
    assert imported(sample(name)).cases == expected


def test_half_a_surrogate_pair_in_an_output_is_read(project):
    cut_emoji = sample("promptfoo-good").read_bytes().replace(b'"No idea"', b'"No \\ud83d"')
    assert states(imported(project.write("a.json", cut_emoji))) == states(
        imported(sample("promptfoo-good"))
    )


def test_each_refusal_names_its_cause(project):
    short, started = sample_json("promptfoo-good"), sample_json("inspect-rich")
    short["results"]["results"].pop()
    unchecked = sample_json("promptfoo-good")
    for row in unchecked["results"]["results"]:
        row |= {"success": True, "testCase": {"vars": row["vars"]}}
    logged = entries(sample("inspect-good").read_bytes())
    laughs = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))
    files = {
        "short.json": (json.dumps(short), "holds 7 of its 8 results"),
        "unchecked.json": (json.dumps(unchecked), "no test has an assertion"),
        "started.json": (json.dumps(started | {"status": "cancelled"}), "did not finish"),
        "unlogged.json": (json.dumps(started | {"samples": None}), "holds 0 of its 4 samples"),
        "running.eval": (
            archive_of({n: c for n, c in logged.items() if n != "header.json"}),
            "did not finish",
        ),
        "bomb.eval": (
            archive_of(logged | {"samples/9_epoch_1.json": bytes(129 << 20)}),
            "would unpack to 129 MB",
        ),
        "other.zip": (archive_of({"a.txt": "a"}), "not an Inspect log"),
        "laughs.xml": (
            f'<!DOCTYPE t [<!ENTITY e0 "ha">{laughs}]><testsuite name="&e10;"/>',
            "declares a document type",
        ),
        "deep.xml": ("<testsuite>" * 5000, "not a JUnit report"),
        "page.xml": ("<html><body>Bad gateway</body></html>", "not a JUnit report"),
        "none.xml": ('<testsuites><testsuite tests="0"/></testsuites>', "no evidence"),
        "skips.xml": (
            '<testsuite><testcase name="a"><skipped/></testcase></testsuite>',
            "every test was skipped",
        ),
        "collect.xml": (
            '<testsuite><testcase name="a"><error message="collection failure"/></testcase>'
            "</testsuite>",
            "stopped before it ran all tests",
        ),
        "blank.csv": (" \n", "is empty"),
        "cut.csv": ("id,input,passed\na,Hello,true\nb,Hel", "cut off"),
        "header.csv": ("id,passed\n", "no evidence"),
        "words.csv": ("id,answer\na,Paris\n", "no verdict or score"),
        "typo.csv": ("id,passed\na,true\nb,ture\n", "typo.csv:3: `passed` is not true or false"),
        "stars.csv": ("id,score\na,4\n", "scores: {score: {range: [1, 5]}}"),
        "nameless.jsonl": ('{"score": 1}\n', "has no `id`"),
        "deep.jsonl": ('{"id": 1, "score": 1, "input": ' + "[" * 200 + "]" * 200 + "}", "nested"),
    }
    for name, (content, cause) in files.items():
        message = refusal(project.write(name, content))
        assert name in message
        assert cause in message
    os.mkfifo(project.root / "pipe.csv")
    for absent in ("output.json", "logs/*.eval", "pipe.csv", ""):
        assert "no such results file" in refusal(project.root / absent)
    assert "Narrow the pattern" in refusal(sample("jest-good"), sample("promptfoo-good"))


def test_an_archive_entry_is_not_unpacked_past_its_stated_size(project):
    logged = entries(sample("inspect-good").read_bytes())
    archive = archive_of(logged | {"samples/9_epoch_1.json": bytes(50_000_000)})
    lying = archive.replace((50_000_000).to_bytes(4, "little"), (500).to_bytes(4, "little"))
    assert "damaged" in refusal(project.write("a.eval", lying))


@pytest.mark.parametrize("tool", TOOLS)
def test_a_file_left_from_an_earlier_run_is_refused(project, tool):
    with pytest.raises(ConfigError, match="left from an earlier run"):
        compared(sample(f"{tool}-good"), sample(f"{tool}-good"))
    paths = [project.write(name, content) for name, content in fresh(f"{tool}-good").items()]
    assert imported(*paths, not_before=time.time() + 60).cases
    tomorrow = time.time() + 86_400
    for path in paths:
        os.utime(path, (tomorrow, tomorrow))  # As a checkout or a cache leaves it.
    assert "left from an earlier" in refusal(*paths, not_before=tomorrow)


def test_an_older_log_is_not_taken_for_a_repeat(project):
    for tool in ("inspect", "lm_eval"):
        both = sample(f"{tool}-good"), sample(f"{tool}-regressed")
        assert "left from an earlier run" in refusal(*both)
    old = project.write("a.csv", "id,passed\na,true\n")
    os.utime(old, (1e9, 1e9))
    assert "left from an earlier" in refusal(old, not_before=time.time())
