"""Mistakes in the config and the policy are named before any call is made."""

import re

import pytest

from oloproof import ConfigError
from oloproof.suite.suite import load_suite
from tests.support.project import numbered_cases

CONFIG = """\
version: 1
project: demo
dataset: cases.jsonl
system:
  http:
    url: http://127.0.0.1:9/ask
    version: v1
evaluators:
  - type: exact_match
    criterion: correct
    field: answer
"""
POLICY = """\
version: 1
confidence_level: 0.95
rules:
  - id: floor
    metric: correct
    min: 0.7
"""


@pytest.fixture
def load(project, monkeypatch):
    monkeypatch.chdir(project.root)
    project.cases(numbered_cases(3, metadata={"language": "ja"}))

    def with_edit(old, new, encoding="utf-8"):
        assert old in CONFIG + POLICY
        for name, text in (("oloproof.yaml", CONFIG), ("release.yaml", POLICY)):
            project.write(name, text.replace(old, new).encode(encoding))
        return load_suite(project.root / "oloproof.yaml").aimed_at()

    return with_edit


MARGIN = "kind: non_inferiority\n    margin:"


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        (
            "min: 0.7",
            "min: 0.7\n    min: 0.1",
            "release.yaml:7: `min` is given twice, here and at line 6",
        ),
        (
            "min: 0.7",
            "min: 0.7\nrules: []",
            "release.yaml:7: `rules` is given twice, here and at line 3",
        ),
        (
            "min: 0.7",
            "min: 0.7\n  - {id: floor, metric: correct, min: 0}",
            "release.yaml:7: … release.yaml:4",
        ),
        ("min: 0.7", "min: 70", "release.yaml:4: … Did you mean 0.7?"),
        ("min: 0.7", "min: 70%", "release.yaml:6: … Did you mean 0.7?"),
        ("min: 0.7", "min: 0,7", "Did you mean 0.7?"),
        ("min: 0.7", "min: .nan", "release.yaml:6: … finite"),
        ("min: 0.7", "min: true", "release.yaml:6"),
        ("min: 0.7", "min:", "exactly one of `min` and `max`"),
        ("min: 0.7", f"{MARGIN} 5", "Did you mean 0.05?"),
        ("min: 0.7", f"{MARGIN} -0.05", "release.yaml:7: … greater than 0"),
        ("min: 0.7", "margin: 0.05", "set `kind: non_inferiority`"),
        (
            "min: 0.7",
            "min: 0.7\n    scope: slice/language=en",
            "no case has `metadata.language` = `en`",
        ),
        ("0.95", "0.3", "release.yaml:2: … Did you mean 0.95?"),
        ("0.95", "99", "Did you mean 0.99?"),
        ("metric: correct", "metric: corect", "Did you mean `correct`?"),
        ("rules:", "block_on:\nrules:", "this is blank"),
        ("dataset:", "datset:", "oloproof.yaml:3: … Did you mean `dataset`?"),
        ("cases.jsonl", "absent.jsonl", "absent.jsonl: cannot be read"),
        ("    version: v1\n", "", "an HTTP system needs a declared version"),
        ("    url:", "\turl:", "oloproof.yaml:6: not valid YAML"),
        ("exact_match", "exactmatch", "oloproof.yaml:9: … Did you mean `exact_match`?"),
        (
            "field: answer",
            "field: anwser",
            "oloproof.yaml:11: … Known keys under `expected`: answer",
        ),
        ("type: exact_match", "type: regex\n    pattern: '('", "not a valid regular expression"),
        (
            "type: exact_match",
            "type: json_schema\n    schema: {type: text}",
            "not a valid JSON Schema",
        ),
        (
            "type: exact_match",
            "type: json_schema\n    schema: {$ref: 'http://127.0.0.1:9/s'}",
            "nothing is fetched",
        ),
        ("evaluators:", "slices: [metadata.lang]\nevaluators:", "Did you mean `language`?"),
        ("evaluators:", "egress: [raw_input]\nevaluators:", "raw_inputs"),
        ("evaluators:", "replicates: true\nevaluators:", "oloproof.yaml:8"),
        ("version: 1\nproject", "version: 2\nproject", "oloproof.yaml:1"),
    ],
)
def test_a_mistake_is_named_with_its_place_and_remedy(load, old, new, said):
    with pytest.raises(ConfigError, match=".*".join(map(re.escape, said.split(" … ")))):
        load(old, new)


def test_values_are_read_as_their_writer_meant(load):
    assert load("version: v1", "version: 1.10").config.system.declared_version == "1.10"
    assert load("version: v1", "version: 1234e567").config.system.declared_version == "1234e567"
    assert load("version: v1", "version: 2026-01-05").config.system.declared_version == "2026-01-05"
    assert load("project: demo", "project: no").config.project == "no"
    assert load("version: v1", "version: v1\n    method: post").config.system.http.method == "POST"
    assert load("min: 0.7", "min: '0.70'").outline.policy.rules[0].min == 0.7
    assert load("rules:", "block_on: fail\nrules:").outline.policy.rules[0].block_on == ("FAIL",)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_files_are_the_same_suite(load, encoding):
    assert load("\n", "\r\n", encoding).outline == load("\n", "\n").outline
