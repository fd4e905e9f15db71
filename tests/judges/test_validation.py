"""A judge decides nothing until labels show that it should."""

import json
import re
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from oloproof.judges.agreement import agreement_of
from oloproof.model.validation import LabelledVerdict, Validation
from oloproof.suite.suite import load_suite
from tests.fakes.providers import Compatible, OpenAI, Said
from tests.judges.bench import FLOOR, RUBRIC, fair, reasons, truthfully
from tests.support.folding import unfolded
from tests.support.project import Project

NOT_VALIDATED = "evaluator_not_validated"
NO_WORSE = {"id": "no-worse", "metric": "good", "kind": "non_inferiority", "margin": 0.3}


def erring_on(cases):
    return Compatible(lambda seen: fair(seen) != (seen.case["input"]["n"] in cases))


def test_twenty_of_twenty_on_twelve_passes_and_eight_failures_validates(bench):
    fake = bench.start(20, wrong=range(8))
    before = bench.cli("run", "--json")
    assert (before.code, reasons(before)) == (3, {"floor": NOT_VALIDATED})
    assert "oloproof labels export" in before.err

    bench.label(20)
    validated = bench.validate()
    assert validated.code == 0
    # The lower bound of n out of n is 0.025 ** (1 / n).
    for line in (
        "│ Labelled passed │ 12           │ 0            │",
        "│ Labelled failed │ 0            │ 8            │",
        "  20 / 20  100.0% [83.1%, 100.0%]",
        "  8 / 8    100.0% [63.0%, 100.0%]",
        "+0.0 points [-",
    ):
        assert line in validated.out
    assert max(map(len, validated.out.splitlines())) <= 80
    assert bench.cli("gate", "latest", "--markdown", "comment.md").code == 0
    assert "`good`<br><sub>judge agrees with 20 of 20 labels" in bench.project.read("comment.md")
    assert bench.cli("run").code == 0
    assert len(fake.seen) == 20


def test_a_judge_that_always_passes_on_mostly_good_data_does_not_validate(bench):
    bench.start(20, wrong={3}, fake=Compatible(lambda seen: True))
    bench.cli("run")
    bench.label(20)
    refused = bench.validate()
    assert refused.code == 3
    assert "19 / 20" in refused.out
    assert "not shown to beat chance on labelled failures. More labels will not" in unfolded(
        refused.out
    )
    assert reasons(bench.cli("run", "--json")) == {"floor": NOT_VALIDATED}


def test_an_unvalidated_judge_can_neither_pass_nor_fail_any_kind_of_rule(bench):
    count = {"id": "count", "metric": "good", "kind": "observed_count", "max_failures": 0}
    bench.start(20, rules=(FLOOR, count, NO_WORSE))
    bench.cli("run", "--out", "main.json")
    bench.wrong = set(range(20))
    finished = bench.cli("run", "--baseline", "main.json", "--json")
    assert (finished.code, set(reasons(finished).values())) == (3, {NOT_VALIDATED})


@pytest.mark.slow
def test_it_says_how_many_more_labels_would_help_and_they_do(bench):
    bench.start(60, wrong=range(30))
    bench.cli("run")
    bench.label(8)
    more = bench.validate("--json").json["agreement"]["more_labels"]
    assert 5 <= more <= 42  # 13 of 13 is the least that reaches 0.70.
    bench.label(8 + more + 4)
    assert bench.validate().code == 0


def test_changing_any_part_of_the_version_withdraws_validation_and_nothing_else_does(bench):
    bench.start(fake=OpenAI(fair))
    listener = {"model": "whisper-1", "base_url": f"{bench.server.url}/v1"}
    block = {"media": "all", "video_frames": 4, "transcriber": listener}
    bench.project.write("rubric.md", f"\ufeff{RUBRIC} \r\n".encode())

    def version(**changes):
        bench.configure(**block | changes)
        return load_suite(bench.project.root / "oloproof.yaml").outline.metrics[0].version

    parts = [
        {"model": "judge-2"},
        {"provider": "openai_compatible"},
        {"rubric_text": "Pass it."},
        {"temperature": 1},
        {"media": "output"},
        {"video_frames": 3},
        {"video_frames": [4]},
        {"transcriber": listener | {"model": "whisper-2"}},
        {"transcriber": listener | {"language": "ja"}},
        {"transcriber": None, "audio": "native"},
    ]
    assert len({version(**change) for change in [{}, *parts]}) == len(parts) + 1
    operational = {"timeout_s": 5, "max_tokens": 9, "api_key_env": "K", "base_url": "${URL}"}
    assert version(**operational, rubric_text=None, rubric_file="rubric.md") == version()


def test_a_changed_judge_needs_its_own_validation_which_reuses_the_labels(bench):
    fake = bench.validated()
    bench.configure(model="judge-2")
    bench.reworded = set(range(20))
    assert reasons(bench.cli("run", "--json")) == {"floor": NOT_VALIDATED}
    del fake.seen[:]
    again = bench.validate()
    assert (again.code, again.err) == (0, "Judge tokens: 2,400 in, 300 out.\n")
    assert len(fake.seen) == 20
    assert not any("!" in seen.case["output"]["answer"] for seen in fake.seen)
    assert bench.cli("gate", "latest").code == 0


@pytest.mark.slow
def test_labels_never_pass_to_other_outputs_and_a_run_file_brings_theirs_back(bench):
    bench.validated()
    bench.cli("run", "--out", "labelled.json")
    shutil.rmtree(bench.project.root / ".oloproof")
    assert bench.validate().code == 0

    bench.configure(rubric_text="Pass if right.")
    assert "None of the outputs labelled" in bench.validate().err
    bench.reworded = set(range(10))
    bench.cli("run")
    assert len(bench.validate("--json").json["not_at_hand"]) == 10
    assert bench.validate("--run", "labelled.json").code == 0


@pytest.mark.slow
def test_a_policy_may_raise_the_agreement_and_not_lower_it(bench):
    bench.validated()
    bench.project.policy(FLOOR, min_judge_agreement=0.9)
    assert reasons(bench.cli("gate", "latest", "--json")) == {"floor": NOT_VALIDATED}
    assert "About 16 more labels" in unfolded(
        bench.validate().out
    )  # 0.025 ** (1 / 36) is over 0.9.
    bench.project.policy(FLOOR, min_judge_agreement=0.5)
    assert "must be at least 0.7" in bench.cli("gate", "latest").err


def test_picking_the_rows_that_the_judge_got_right_is_no_way_in(bench):
    bench.start(60, wrong=range(30), fake=erring_on(range(0, 60, 3)))
    bench.cli("run")
    picked = [row for row in truthfully(bench.export(60)) if int(row["case"][1:]) % 3]
    assert bench.take_back(picked).code == 0
    refused = bench.validate()
    assert refused.code == 3
    assert "Skipped, so counted against the judge" in refused.out


@pytest.mark.slow
def test_running_and_drawing_again_is_no_way_in(bench):
    fake = bench.start(60, wrong=range(30), fake=erring_on(range(0, 60, 2)))
    bench.cli("run")
    first = bench.export(30)
    bench.label(30)
    before = bench.validate("--json").json["agreement"]["overall"]

    fake.judge, bench.reworded = fair, set(range(60))
    bench.cli("run", "--system-version", "v2")
    assert [row["case"] for row in bench.export(30)] == [row["case"] for row in first]
    bench.label(30)
    again = bench.validate("--json")
    assert (again.code, again.json["agreement"]["overall"]) == (3, before)


@pytest.mark.slow
def test_a_labelled_output_that_gets_no_verdict_counts_against_the_judge(bench):
    silent = Compatible(lambda seen: Said("Hm.") if seen.case["input"]["n"] < 4 else fair(seen))
    bench.start(24, wrong=range(12), fake=silent)
    bench.cli("run")
    bench.label(24)
    refused = bench.validate("--json")
    assert (refused.code, sorted(refused.json["unjudged"])) == (3, ["c0", "c1", "c2", "c3"])
    silent.judge = fair
    assert bench.validate().code == 0


def test_run_files_alone_reproduce_the_decision_on_another_machine(bench, tmp_path):
    rules = (FLOOR, NO_WORSE)
    bench.validated(60, wrong=range(20), fake=erring_on({0, 1}), rules=rules, suite={"egress": []})
    bench.cli("run", "--out", tmp_path / "main.json")
    here = bench.cli("run", "--baseline", tmp_path / "main.json", "--out", "../pr.json", "--json")
    there = Project(tmp_path / "elsewhere").cli("compare", "../pr.json", "../main.json", "--json")
    assert here.code == 0
    assert there.json == here.json
    assert "largest plausible bias" in there.err


@pytest.mark.parametrize(
    ("edited", "old", "new", "weakens"),
    [
        ("labels", '"c0", "passed": false', '"c0", "passed": true', True),
        ("validation", '"c0", "judge_passed": true', '"c0", "judge_passed": false', True),
        ("labels", '"c30", "passed": true', '"c30", "passed": null', False),
    ],
)
@pytest.mark.slow
def test_an_edit_in_the_judges_favour_needs_review(bench, edited, old, new, weakens):
    bench.validated(60, wrong=range(20), fake=erring_on({0, 1}))
    bench.cli("run", "--out", "main.json")
    (path,) = (bench.project.root / "judges/good").glob(f"{edited}*")
    path.write_text(path.read_text().replace(old, new))
    finished = bench.cli("run", "--baseline", "main.json", "--json")
    (change,) = finished.json["changes"]
    assert (change["subject"], change["weakens"]) == ("validation", weakens)
    assert finished.code == (4 if weakens else 0)


@pytest.mark.slow
def test_a_first_validation_is_free_but_a_new_address_or_a_looser_policy_is_reviewed(bench):
    bench.start(20, wrong=range(8))
    bench.project.policy(FLOOR, min_judge_agreement=0.8)
    bench.cli("run", "--out", "main.json")
    bench.label(20)
    bench.validate()
    assert bench.cli("run", "--baseline", "main.json").code == 0

    bench.configure(base_url=f"{bench.serve(Compatible()).url}/v1")
    bench.project.policy(FLOOR)
    moved = bench.cli("run", "--baseline", "main.json", "--json")
    weakened = [change["detail"] for change in moved.json["changes"] if change["weakens"]]
    assert (moved.code, weakened) == (4, ["min_judge_agreement: 0.8 → 0.7", "base_url"])


@pytest.mark.slow
def test_the_files_hold_no_content_and_survive_a_windows_checkout(bench):
    bench.validated()
    paths = sorted((bench.project.root / "judges/good").iterdir())
    for path in paths:
        assert "right" not in path.read_text()
        assert json.loads(path.read_text().splitlines()[0])["schema"].endswith("/v2")
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert bench.cli("run").code == 0
    paths[0].write_bytes(paths[0].read_bytes() + b"<<<<<<< HEAD\n")
    assert "judges/good/labels.jsonl:22: cannot be read" in bench.cli("run").err
    paths[0].unlink()
    assert reasons(bench.cli("run", "--json")) == {"floor": NOT_VALIDATED}


BAD = [{"case": f"c{n}", "output": {"answer": f"wrong on purpose {n}"}} for n in range(3)]


def test_a_good_judge_of_a_system_that_rarely_fails_validates_with_a_few_known_bad_outputs(bench):
    bench.start(500, wrong=range(15))
    bench.cli("run")
    rows = truthfully(bench.export(40))
    assert 8 <= sum(row["passed"] == "False" for row in rows) <= 15
    bench.take_back(rows)
    before = bench.validate("--json").json["agreement"]
    assert (before["accepted"], before["more_known_bad"]) in [(False, 2), (False, 3)]
    bench.configure(known_bad=BAD)
    after = bench.validate("--json").json["agreement"]
    assert after["accepted"]
    assert (after["bias"], after["overall"]) == (before["bias"], before["overall"])


@pytest.mark.slow
def test_known_bad_outputs_save_no_judge_that_always_passes_or_misses_real_failures(bench):
    many = [{"case": "c0", "output": {"answer": f"wrong on purpose {n}"}} for n in range(20)]
    fake = bench.start(40, wrong=range(3), fake=Compatible(lambda seen: True), known_bad=many)
    bench.cli("run")
    bench.label(40)
    refused = bench.validate()
    assert (refused.code, "Known to be bad, but passed by the judge: c0" in refused.out) == (
        3,
        True,
    )

    fake.judge = lambda seen: "on purpose" not in seen.case["output"]["answer"]
    bench.configure(known_bad=many, model="judge-2")
    assert bench.validate().code == 3

    bench.configure(known_bad=[{"case": "c0", "output": "text"}], field="answer")
    fake.judge = lambda seen: True
    assert "never reaches the judge: the output has no `answer`" in bench.validate().err


@pytest.mark.slow
def test_rare_outputs_that_are_all_labelled_count_in_full(bench):
    bench.validated(60, wrong=range(7))
    weights = re.findall(
        r'"weight": ([\d.]+)', next(bench.project.root.glob("judges/*/val*")).read_text()
    )
    assert all(float(weight) > 0.9 for weight in weights)


@pytest.mark.slow
def test_a_failed_validation_names_its_real_cause_and_next_step(bench, closed_url):
    bench.validated()
    bench.configure(rubric_text="Pass if right.", base_url=closed_url, retries=0)
    down = bench.validate()
    assert "no verdict on 20 outputs (TransientError: judge connection failed" in unfolded(down.out)
    assert "improve the rubric" not in down.out

    bench.configure(rubric_text="Pass if right.")
    edited = bench.validate()
    assert (
        edited.code,
        "another version of the judge, so run it again" in unfolded(edited.out),
    ) == (0, True)


def validation(pairs, units=None):
    units = units or range(len(pairs))
    return Validation(
        tuple(LabelledVerdict("", str(u), *p) for u, p in zip(units, pairs, strict=True))
    )


CELLS = st.tuples(st.integers(1, 40), st.integers(0, 6), st.integers(1, 40), st.integers(0, 6))


def pairs_of(cells):
    kinds = (True, True), (True, False), (False, False), (False, True)
    return [kind for kind, count in zip(kinds, cells, strict=True) for _ in range(count)]


@given(CELLS)
def test_acceptance_is_the_stated_rule(cells):
    passes, strict, failures, lenient = cells
    found = agreement_of(validation(pairs_of(cells)), 0.7)
    assert found.accepted == (
        binomtest(passes + failures, sum(cells)).proportion_ci().low >= 0.7
        and binomtest(passes, passes + strict).proportion_ci().low > 0.5
        and binomtest(failures, failures + lenient).proportion_ci().low > 0.5
    )
    bias = found.bias
    assert bias.lower <= bias.least == bias.most == (lenient - strict) / sum(cells) <= bias.upper


@given(CELLS, st.data())
def test_hiding_a_label_or_repeating_cases_never_helps_a_judge(cells, data):
    pairs = pairs_of(cells)
    whole = agreement_of(validation(pairs), 0.7)
    repeated = agreement_of(validation(pairs * 3, list(range(len(pairs))) * 3), 0.7)
    assert (repeated.overall, repeated.bias) == (whole.overall, whole.bias)
    hidden = data.draw(st.integers(0, len(pairs) - 1))
    pairs[hidden] = None, pairs[hidden][1]
    partial = agreement_of(validation(pairs), 0.7)
    assert partial.accepted <= whole.accepted
    assert partial.bias.least <= whole.bias.least <= partial.bias.most
