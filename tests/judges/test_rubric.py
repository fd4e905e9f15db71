"""Scores, presets, and what a judge is shown."""

import json

import pytest

from oloproof.judges.agreement import agreement_of
from oloproof.judges.prompts import PRESETS
from oloproof.model.validation import LabelledVerdict, Validation
from tests.fakes.providers import KEY, PROVIDERS, Compatible
from tests.judges.bench import ENV, fair, number_of, reasons
from tests.support.folding import unfolded

FLOOR = {"id": "floor", "metric": "good", "min": 2.2}


def grade_of(n):
    return 1 + n % 5


def scored_sheet(bench, size):
    return [row | {"score": grade_of(int(row["case"][1:]))} for row in bench.export(size)]


@pytest.mark.parametrize("provider", PROVIDERS)
def test_each_provider_gives_scores_and_one_off_the_scale_is_missing(bench, provider):
    fake = provider(lambda seen: [2, 4.5, 7][number_of(seen)])
    bench.start(3, fake=fake, rules=(), scale=[1, 5])
    verdicts = bench.verdicts()
    assert [verdict.get("score") for verdict in verdicts] == [2, 4.5, None]
    assert verdicts[2]["outcome"] == "missing"
    assert "from 1, if" in fake.seen[0].system


def test_a_scored_judge_and_a_metric_derived_from_it_decide_only_once_validated(bench):
    mean = {"id": "mean", "type": "mean", "source": "good", "range": [1, 5]}
    rules = FLOOR, FLOOR | {"id": "derived", "metric": "mean"}
    fake = Compatible(lambda seen: grade_of(number_of(seen)))
    bench.start(100, fake=fake, rules=rules, scale=[1, 5], suite={"metrics": [mean]})
    assert set(reasons(bench.cli("run", "--json")).values()) == {"evaluator_not_validated"}
    bench.take_back(scored_sheet(bench, 60))
    assert bench.validate().code == 0
    assert bench.cli("gate", "latest").code == 0


@pytest.mark.slow
def test_a_generous_score_does_not_lift_a_floor_and_labels_keep_to_their_scale(bench):
    fake = Compatible(lambda seen: min(5, grade_of(number_of(seen)) + 1))
    bench.start(200, fake=fake, rules=(FLOOR | {"min": 3.1},), scale=[1, 5])
    bench.cli("run")
    rows = scored_sheet(bench, 100)
    assert "Write a number from 1 to 5" in bench.take_back([rows[0] | {"score": "6"}]).err
    bench.take_back(rows)
    assert bench.validate().code == 0
    gated = bench.cli("gate", "latest", "--json")
    assert gated.json["metrics"]["good"]["lower"] > 3.5  # People's mean is 3.
    assert reasons(gated) == {"floor": "interval_overlaps_threshold"}

    bench.configure(scale=[1, 10])
    assert "has no labels" in bench.validate().err


@pytest.mark.parametrize(
    ("judge", "labels", "known_bad", "accepted"),
    [
        (lambda label: label, (3, 4, 5), (), True),
        (lambda label: 4, (3, 4, 5), (), False),
        (lambda label: 3.6 + label / 10, (3, 4, 5), (), False),
        (lambda label: 6 - label, (1, 3, 5), (), False),
        (lambda label: label, (4, 5), (), False),
        (lambda label: label, (4, 5), (1.0,) * 6, True),
        (lambda label: 5, (4, 5), (5.0,) * 6, False),
    ],
)
def test_a_scored_judge_must_tell_better_from_worse(judge, labels, known_bad, accepted):
    rows = (LabelledVerdict(str(n), str(n), x, judge(x)) for n, x in enumerate(labels * 15))
    validation = Validation(tuple(rows), 0, known_bad, "score", 1.0, 5.0)
    assert agreement_of(validation, 0.7).accepted is accepted


def test_each_preset_is_a_rubric_and_the_judge_sees_passages_turns_and_tool_calls(bench):
    fake = bench.start(fake=Compatible(), rules=())
    call = {"name": "refund", "arguments": {"order": 7}}
    output = {"turns": ["Which order?", {"tool_calls": [call]}], "docs": [{"text": "A passage."}]}
    bench.service.answer = lambda request: output if request.json["n"] else {"turns": []}
    bench.project.cases([{"input": {"n": 0}}, {"input": {"n": 1}, "expected": "A refund."}])
    block = {"type": "rubric_judge", "provider": fake.provider, "model": "m", "field": "turns"}
    block["base_url"] = f"{bench.server.url}/v1"
    judges = {name: block | {"criterion": name, "preset": name} for name in PRESETS}
    judges["grounded"]["context_field"] = "docs.*.text"
    bench.project.config(system=bench.system, evaluators=list(judges.values()))
    metrics = bench.cli("run", "--json").json["metrics"]
    counts = {name: (metric["passed"], metric["observed"]) for name, metric in metrics.items()}
    assert counts == {"grounded": (1, 2), "relevant": (2, 2), "correct": (1, 1), "refuses": (2, 2)}
    (grounded,) = (seen for seen in fake.seen if PRESETS["grounded"] in seen.system)
    assert (grounded.case["context"], grounded.case["output"]) == (["A passage."], output["turns"])


LINK = "s3://prod-invoices/customers/acme-corp/2026/january/{}.pdf"


def test_links_and_plain_words_reach_the_judge_as_they_are(bench):
    fake = bench.start(1, fake=Compatible())
    output = {"link": LINK.format(1), "text": "Your password is internal."}
    bench.service.answer = lambda request: output
    bench.cli("run", env={"POSTGRES_PASSWORD": "password", "AUTH_MODE": "internal"})
    assert fake.seen[0].case["output"] == output


def test_an_output_that_holds_a_credential_can_fail_but_never_pass(bench):
    bench.start(2, fake=Compatible(lambda seen: number_of(seen) == 0))
    bench.service.answer = lambda request: {"answer": "right", "debug": KEY}
    hidden, failed = bench.verdicts()
    assert (hidden["failure"]["kind"], failed["outcome"]) == ("MaskingError", "failed")
    assert "saw 2 cases with a placeholder" in unfolded(bench.ran.out)
    assert not any(KEY.encode() in call.body for call in bench.server.calls)
    bench.configure(field="answer")
    assert bench.verdicts()[0]["outcome"] == "passed"


def test_only_the_first_release_s_verdicts_on_altered_text_are_paid_for_again(bench):
    fake = bench.start(3, fake=Compatible(fair))
    references = LINK.format(1), "The mode is internal.", "https://example.com/" + "a/" * 30
    cases = [{"id": f"c{n}", "input": {"n": n}, "expected": x} for n, x in enumerate(references)]
    bench.project.cases(cases)
    env = ENV | {"AUTH_MODE": "internal"}
    bench.cli("run", "--out", "main.json", env=env)
    document = json.loads(bench.project.read("main.json"))
    for case in document["run"]["cases"]:
        del case["attempts"][0]["verdicts"]["good"]["facts"]
    bench.project.write("old.json", json.dumps(document).encode())

    for baseline, asked in (("main.json", []), ("old.json", [0, 1])):
        del fake.seen[:]
        bench.cli("run", "--baseline", baseline, env=env | {"OLOPROOF_STORE": baseline[:-5]})
        assert sorted(map(number_of, fake.seen)) == asked
