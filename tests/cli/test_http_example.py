"""The HTTP example, from `init` to a comparison and a token, with the lines it must print."""

import re

import pytest

from tests.support.example import intake_service

TOKEN = {"INTAKE_TOKEN": "s3cret"}


@pytest.fixture
def example(project):
    assert project.cli("init", "--example", "http").code == 0
    return project


def edit(project, name, pattern, replacement):
    text, count = re.subn(pattern, replacement, project.read(name))
    assert count
    project.write(name, text)


def deploy(project, url, version):
    edit(project, "oloproof.yaml", r"url: .*", f"url: {url}")
    edit(project, "oloproof.yaml", r"version: rules.*", f"version: {version}")


def run_id(finished):
    return re.search(r"Run (run_\w+)", finished.out)[1]


def test_from_a_blocked_run_to_a_comparison(example):
    with intake_service() as url:
        deploy(example, url, "rules-v1")
        first = example.cli("run")
    assert first.code == 3
    assert f"Run {run_id(first)} [DECIDED/COMPLETE]\nGate: BLOCK (exit 3)\n" in first.out
    assert set(first.out.splitlines()) >= {
        "│ valid-format   │ format_valid     │ PASS                  │ observed_failures_within_limit │",
        "│ intent-floor   │ intent_correct   │ INSUFFICIENT_EVIDENCE │ interval_overlaps_threshold    │",
        "│ format_valid     │ 100.0%   │ [83.1%, 100.0%] │ 20 / 20 observed · 0 missing · 0 excluded │",
        "│ intent_correct   │ 75.0%    │ [50.8%, 91.4%]  │ 15 / 20 observed · 0 missing · 0 excluded │",
        "│ order_id_correct │ 75.0%    │ [50.8%, 91.4%]  │ 15 / 20 observed · 0 missing · 0 excluded │",
        "Cache: execution 0 hit/20 miss; judgment 0 hit/60 miss",
    }

    failures = example.cli("inspect", run_id(first), "--failures").out
    assert failures.startswith(
        "8 of 20 cases failed, errored or did not finish\n\nm04\n"
        '  output: {"intent": "where_is_order", "order_id": null}\n  order_id_correct: failed\n'
    )
    assert "order #6034" in example.cli("inspect", run_id(first), "--case", "m04").out

    with intake_service("--rules", "v2") as url:
        deploy(example, url, "rules-v2")
        second = example.cli("run")
    assert second.code == 0
    assert "Gate: ALLOW (exit 0)" in second.out

    compare = "compare", run_id(second), run_id(first), "--policy", "compare.yaml"
    by_default = example.cli(*compare)
    assert by_default.code == 0
    assert (
        "intent-better  intent_correct  superiority  PASS  difference_above_zero" in by_default.out
    )

    edit(
        example, "compare.yaml", "rules:", "difference_method: bounded_paired_difference@1\nrules:"
    )
    bounded = example.cli(*compare)
    assert bounded.code == 3
    assert bounded.out.splitlines()[3:9] == [
        "format_valid: +0.0 points [-23.6, +23.6] · 20 paired · 0 missing · 0 excluded",
        "intent_correct: +25.0 points [-8.5, +58.3] · 20 paired · 0 missing · 0 excluded",
        "order_id_correct: +25.0 points [-8.5, +58.3] · 20 paired · 0 missing · 0 excluded",
        "Decisions",
        "  intent-better  intent_correct  superiority  INSUFFICIENT_EVIDENCE  interval_overlaps_zero",
        "Gate: BLOCK (exit 3)",
    ]


@pytest.fixture
def guarded(example):
    with intake_service("--rules", "v2", "--require-token", env=TOKEN) as url:
        deploy(example, url, "rules-v2-auth")
        yield url


def test_without_the_token_every_case_is_missing(example, guarded):
    run = example.cli("run")
    assert run.code == 3
    assert (
        "│ valid-format   │ format_valid     │ INSUFFICIENT_EVIDENCE │ no_observations │" in run.out
    )
    assert (
        "│ intent_correct   │          │ [0.0%, 100.0%] │ 0 / 0 observed · 20 missing · 0 excluded │"
        in run.out
    )
    failures = example.cli("inspect", "latest", "--failures").out
    assert failures.count("execution ERROR: TransientError: system returned HTTP 401\n") == 20


def test_the_token_goes_in_a_header(example, guarded):
    header = '    headers: {Authorization: "Bearer ${INTAKE_TOKEN}"}\n    method:'
    edit(example, "oloproof.yaml", "    method:", header)
    assert example.cli("run", env=TOKEN).code == 0
    assert b"s3cret" not in example.stored_bytes()
    unset = example.cli("run")
    assert unset.code == 2
    assert "${INTAKE_TOKEN}" in unset.err


def test_the_token_goes_through_a_callable(example, guarded):
    system = "  version: rules-v2\n  callable: client:extract\n"
    edit(example, "oloproof.yaml", r"  http:\n(    .*\n)+", system)
    run = example.cli("run", env={**TOKEN, "INTAKE_URL": guarded})
    assert run.code == 0
    assert run.out.count("20 / 20 observed") == 3
    assert b"s3cret" not in example.stored_bytes()
