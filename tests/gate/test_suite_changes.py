"""Which edits to a suite are listed, and which need a person."""

import pytest
from msgspec.structs import replace

from oloproof.gate.suite_changes import suite_changes, swapped_input_files
from oloproof.model.case import Attempt, CaseRecord, Execution, MediaItem
from oloproof.model.policy import Inference, Policy, Rule
from oloproof.model.run import Budget, Change, Metric, SuiteDefinition
from tests.support.project import NONE_BREAK, answering
from tests.support.runs import RATE

CASE = CaseRecord("a", "in", "ref")
MARGIN = Rule("r", "m", "non_inferiority", margin=0.05, judge_bias="interval")
FLOOR = Rule("r", "m", min=0.8, judge_bias="interval")
LENIENT = replace(MARGIN, block_on=("FAIL",))
COUNT = Rule("r", "m", "regression_count", max_regressions=1)
LISTED = Inference(about="these_cases")


def suite(*rules, **fields):
    policy = Policy(rules or (MARGIN,), fields.pop("early_stopping", False))
    return SuiteDefinition(**{"cases": (CASE,), "metrics": (RATE,), "policy": policy} | fields)


def listed(old, new):
    return [(c.subject, c.id, c.action, c.weakens) for c in suite_changes(old, new)]


@pytest.mark.parametrize(
    ("rule", "looser"),
    [
        (MARGIN, {"margin": 0.06}),
        (replace(MARGIN, margin=None, relative_margin=0.1), {"relative_margin": 0.2}),
        (FLOOR, {"min": 0.79}),
        (replace(FLOOR, min=None, max=0.2), {"max": 0.21}),
        (COUNT, {"max_regressions": 2}),
        (Rule("r", "m", "observed_count", max_failures=0), {"max_failures": 1}),
        (MARGIN, {"max_missing_fraction": 0.06}),
        (replace(MARGIN, requires_manual_review=True), {"requires_manual_review": False}),
        (MARGIN, {"block_on": ("FAIL", "INSUFFICIENT_EVIDENCE")}),
        (MARGIN, {"inference": Inference(0.9)}),
        (MARGIN, {"inference": LISTED}),
        (replace(MARGIN, min_judge_agreement=0.8), {"min_judge_agreement": 0.7}),
        (FLOOR, {"judge_bias": "estimate"}),
        (MARGIN, {"require_validated_evaluators": False}),
        (MARGIN, {"overridable": True}),
        (replace(MARGIN, against="best"), {"against": "baseline"}),
    ],
)
def test_relaxing_a_rule_needs_review_and_tightening_it_does_not(rule, looser):
    strict, lax = suite(rule), suite(replace(rule, **looser))
    assert listed(strict, lax) == [("rule", "r", "relaxed", True)]
    assert listed(lax, strict) == [("rule", "r", "tightened", False)]
    assert listed(lax, lax) == []


@pytest.mark.parametrize(
    ("rule", "other"),
    [
        (MARGIN, {"direction": "max"}),
        (MARGIN, {"metric": "other"}),
        (MARGIN, {"kind": "equivalence"}),
        (MARGIN, {"scope": ("language", "ja")}),
        (MARGIN, {"for_each": "language"}),
        (MARGIN, {"margin": None, "relative_margin": 0.01}),
        (FLOOR, {"min": None, "max": 0.8}),
        (LENIENT, {"inference": Inference(0.99)}),
        (LENIENT, {"inference": LISTED}),
        (LENIENT, {"judge_bias": "estimate"}),
        (LENIENT, {"require_validated_evaluators": False}),
        (replace(MARGIN, for_each="language"), {"inference": Inference(0.99)}),
    ],
)
def test_a_rule_that_asks_another_question_needs_review_both_ways(rule, other):
    one, another = suite(rule), suite(replace(rule, **other))
    assert listed(one, another) == listed(another, one) == [("rule", "r", "relaxed", True)]


def test_a_rule_may_be_renamed_but_not_removed():
    renamed = replace(MARGIN, id="s")
    assert [c.weakens for c in suite_changes(suite(), suite(renamed))] == [False, False]
    assert listed(suite(MARGIN, replace(FLOOR, id="f")), suite()) == [
        ("rule", "f", "removed", True)
    ]
    kept_elsewhere = suite(replace(MARGIN, margin=0.5), renamed)
    assert listed(suite(), kept_elsewhere)[0] == ("rule", "r", "relaxed", False)


def test_a_run_that_did_not_record_its_judge_bias_matches_either():
    unrecorded = suite(replace(FLOOR, judge_bias=None))
    for bias in ("estimate", "interval"):
        assert listed(unrecorded, suite(replace(FLOOR, judge_bias=bias))) == []


@pytest.mark.parametrize(
    ("rule", "before", "after", "weakens"),
    [
        (MARGIN, {"replicates": 3}, {"replicates": 2}, True),
        (MARGIN, {"replicates": 2}, {"replicates": 3}, False),
        (MARGIN, {}, {"auto": True}, False),
        (MARGIN, {"replicates": 2}, {"auto": True}, True),
        (COUNT, {}, {"auto": True}, True),
        (MARGIN, {"auto": True}, {"replicates": 5}, True),
        (MARGIN, {}, {"budget": Budget(10)}, False),
        (LENIENT, {}, {"budget": Budget(10)}, True),
        (LENIENT, {"budget": Budget(tokens=20)}, {"budget": Budget(tokens=10)}, True),
        (LENIENT, {"budget": Budget(10)}, {"budget": Budget(20)}, False),
        (LENIENT, {"budget": Budget(10)}, {}, False),
        (MARGIN, {}, {"early_stopping": True}, False),
        (LENIENT, {}, {"early_stopping": True}, True),
        (LENIENT, {"early_stopping": True}, {}, False),
        (MARGIN, {}, {"paths": ("src",)}, True),
        (MARGIN, {"paths": ("src", "lib")}, {"paths": ("src",)}, True),
        (MARGIN, {"paths": ("src",)}, {"paths": ("src", "!src/app")}, True),
        (MARGIN, {"paths": ("src",)}, {"paths": ("src", "lib")}, False),
        (MARGIN, {"paths": ("src",)}, {}, False),
    ],
)
def test_settings(rule, before, after, weakens):
    (change,) = suite_changes(suite(rule, **before), suite(rule, **after))
    assert (change.subject, change.weakens) == ("setting", weakens)


def test_the_rounds_that_auto_happened_to_make_are_no_change():
    assert listed(suite(auto=True, replicates=9), suite(auto=True, replicates=2)) == []


@pytest.mark.parametrize(
    ("cases", "expected"),
    [
        ((), ("case", "a", "removed", True)),
        ((replace(CASE, input_digest="other"),), ("case", "a", "edited", True)),
        ((replace(CASE, reference_digest="other"),), ("case", "a", "edited", True)),
        ((CASE, replace(CASE, id="b")), ("case", "b", "added", False)),
    ],
)
def test_cases(cases, expected):
    assert listed(suite(), suite(cases=cases)) == [expected]


def test_another_file_under_an_inputs_name_is_an_edited_case():
    def with_file(sha256):
        item = MediaItem("image", "image/png", "a.png", sha256, 1, "input", "a.png")
        return suite(cases=(replace(CASE, attempts=(Attempt(Execution(media=(item,))),)),))

    edited = Change("case", "a", "edited", True, "input")
    assert list(swapped_input_files(with_file("1"), with_file("2"))) == [edited]
    assert list(swapped_input_files(with_file("1"), with_file("1"))) == []


@pytest.mark.parametrize(
    "edit", [{"version": "v2"}, {"served_by": "elsewhere"}, {"files": {"limit.txt": "2"}}, None]
)
def test_an_evaluator_needs_review_only_if_a_rule_rests_on_it(edit):
    metric = replace(RATE, files={"limit.txt": "1"})
    derived = Metric("median", "quantile", "m", "d1", quantile=0.5)
    after = (derived, replace(metric, **edit)) if edit else (derived,)
    for ruled, weakens in (("m", True), ("median", True), ("other", False)):
        rule = replace(MARGIN, metric=ruled)
        changes = listed(suite(rule, metrics=(derived, metric)), suite(rule, metrics=after))
        assert changes == [("evaluator", "m", "edited" if edit else "removed", weakens)]


def test_a_fix_to_an_evaluators_own_code_is_no_change():
    assert listed(suite(), suite(metrics=(replace(RATE, revision=1),))) == []


CHECKED = {"version_path": "version", "ready_path": "/ready", "headers": {"X-Model": "large"}}


@pytest.mark.parametrize(
    ("edit", "key", "code"),
    [
        ({"version_path": None}, "http.version_path", 4),
        ({"ready_path": "/anything"}, "http.ready_path", 4),
        ({"timeout_s": 600}, "timeout_s", 4),
        ({"retries": 9}, "http.retries", 4),
        ({"max_reply_bytes": 10**9}, "http.max_reply_bytes", 4),
        ({"timeout_s": 30}, "timeout_s", 0),
        ({"headers": {"X-Model": "small"}}, "http.headers.X-Model", 0),
        ({"body": {"n": "{{input.n}}", "hint": 1}}, "http.body", 0),
        ({"path": "/v2"}, "http.url", 0),
    ],
)
def test_every_edit_to_the_system_is_listed(project, serve, edit, key, code):
    right = answering()
    url = serve(lambda request: {"version": "v1"} | (right(request) if request.body else {})).url
    project.suite(url, 3, [NONE_BREAK], http=CHECKED)
    project.cli("run", "--out", "main.json")
    http = CHECKED | edit
    project.config(url + http.pop("path", ""), http=http)
    result = project.cli("run", "--baseline", "main.json", "--json").json
    assert (result["exit_code"], [c["id"] for c in result["changes"]]) == (code, [f"system.{key}"])


def test_a_secret_written_into_the_system_block_is_not_stored(project, serve):
    url = serve(answering()).url.replace("://", "://user:hunter2-9f8e7d@") + "/?key=k-1a2b3c4d5e"
    project.suite(url, 3, http={"headers": {"Authorization": "Bearer sk-6f7g8h9i0j"}})
    assert project.cli("run", "--out", "main.json").code == 0
    (project.root / "oloproof.yaml").unlink()
    secrets = b"hunter2-9f8e7d", b"k-1a2b3c4d5e", b"sk-6f7g8h9i0j"
    assert [secret for secret in secrets if secret in project.stored_bytes()] == []


@pytest.mark.parametrize(
    ("key", "was", "now", "action", "weakens"),
    [
        ("http.ready_path", None, "/ready", "added", False),
        ("http.ready_path", "/ready", None, "removed", True),
        ("http.ready_path", "/ready", "/up", "edited", True),
        ("timeout_s", 30, 60, "edited", True),
        ("timeout_s", 60, 30, "edited", False),
        ("http.method", "GET", "POST", "edited", False),
        ("http.method", "GET", None, "removed", False),
    ],
)
def test_which_edits_to_the_system_weaken_the_suite(key, was, now, action, weakens):
    before, after = (
        suite(system_settings={"name": "s"} | ({key: value} if value else {}))
        for value in (was, now)
    )
    assert listed(before, after) == [("setting", f"system.{key}", action, weakens)]
    assert listed(suite(), after) == listed(before, suite()) == []


def test_a_rule_that_passes_when_unsure_may_be_tightened():
    tighter = replace(LENIENT, margin=0.04)
    assert listed(suite(LENIENT), suite(tighter)) == [("rule", "r", "tightened", False)]


def test_a_new_evaluator_and_its_rule_are_listed_and_free():
    metrics, rule = (RATE, replace(RATE, id="new")), replace(FLOOR, id="more", metric="new")
    assert listed(suite(), suite(MARGIN, rule, metrics=metrics)) == [
        ("rule", "more", "added", False),
        ("evaluator", "new", "added", False),
    ]
