"""A judge that compares the baseline's output with this one."""

import json

import pytest

from tests.fakes.providers import KEY, PROVIDERS, Compatible
from tests.judges.bench import decisions, is_right, number_of, reasons
from tests.judges.test_media import colour_of, plain
from tests.support.folding import unfolded

BETTER = {"id": "better", "metric": "good", "kind": "superiority"}
PAIRWISE = {"type": "pairwise_judge", "rubric_text": "The right answer is better."}


def winner(a, b):
    return "tie" if a == b else "A" if a > b else "B"


def prefers_right(seen):
    return winner(is_right(seen.case["A"]), is_right(seen.case["B"]))


def prefers_longer(seen):
    return winner(len(seen.case["A"]["answer"]), len(seen.case["B"]["answer"]))


def start(bench, judge, count=30, wrong=range(20), provider=Compatible, **settings):
    """Record main, which gets `wrong` wrong, and then fix the system."""
    fake = bench.start(count, wrong, provider(judge), (BETTER,), **PAIRWISE | settings)
    assert bench.cli("run", "--out", "main.json").code == 0
    bench.wrong = set()
    return fake


def compared(bench, baseline="main.json", *options):
    return bench.cli("run", "--baseline", baseline, "--json", *options)


def label_by_rightness(bench, size=30):
    rows = bench.export(size)
    sides = [[is_right(json.loads(row[side])) for side in "AB"] for row in rows]
    bench.take_back(
        [row | {"winner": winner(*pair)} for row, pair in zip(rows, sides, strict=True)]
    )
    return sides


@pytest.mark.parametrize("provider", PROVIDERS)
def test_it_asks_blind_in_both_orders_and_equal_outputs_tie_without_a_call(bench, provider):
    fake = start(bench, prefers_right, 3, wrong={0}, provider=provider)
    assert not fake.seen
    bench.wrong = {1}
    assert [v["score"] for v in bench.verdicts("--baseline", "main.json")] == [1, -1, 0]
    assert sorted((number_of(s), s.case["A"]["answer"]) for s in fake.seen) == [
        (n, answer) for n in (0, 1) for answer in ("right", "wrong")
    ]
    assert all(list(seen.case) == ["input", "A", "B"] for seen in fake.seen)
    assert "baseline" not in fake.seen[0].system


def test_a_judge_that_always_prefers_the_first_gives_only_ties_and_does_not_validate(bench):
    start(bench, lambda seen: "A")
    finished = compared(bench)
    change = finished.json["differences"]["good"]
    assert (change["estimate"], change["gained"], change["lost"]) == (0, 0, 0)
    assert finished.json["order_effects"] == {"good": {"changed": 20, "pairs": 20}}
    assert "for 20 of 20 pairs" in unfolded(finished.err)
    label_by_rightness(bench)
    assert bench.validate().code == 3


@pytest.mark.slow
def test_a_judge_that_prefers_the_longer_does_not_validate_against_labels_that_do_not(bench):
    start(bench, prefers_longer, 40, wrong=range(0, 40, 2))
    bench.wrong, bench.reworded = set(range(1, 40, 2)), set(range(40))
    assert compared(bench).json["differences"]["good"]["gained"] == 40
    label_by_rightness(bench, 40)
    assert bench.validate().code == 3
    assert reasons(compared(bench)) == {"better": "evaluator_not_validated"}


def test_a_real_preference_is_found_and_its_reverse_blocks(bench):
    fake = start(bench, prefers_right)
    assert compared(bench).code == 3
    sides = label_by_rightness(bench)
    assert (len(sides), {tuple(pair) for pair in sides}) == (20, {(True, False), (False, True)})
    assert bench.validate().code == 0
    assert compared(bench, "main.json", "--out", "fixed.json").code == 0
    assert len(fake.seen) == 40

    bench.wrong = set(range(20))
    reverse = compared(bench, "fixed.json")
    assert (reverse.code, decisions(reverse)["better"]["state"]) == (1, "FAIL")


@pytest.mark.slow
def test_stored_runs_are_judged_against_the_baseline_that_they_are_compared_with(bench):
    start(bench, prefers_right)
    bench.cli("run", "--out", "also-fixed.json")
    compared(bench, "main.json", "--out", "fixed.json")

    def gained(run, baseline):
        return bench.cli("compare", run, baseline, "--json").json["differences"]["good"]["gained"]

    assert gained("fixed.json", "also-fixed.json") == 0
    assert gained("also-fixed.json", "main.json") == 20


@pytest.mark.slow
def test_a_new_version_of_the_judge_is_validated_on_the_same_pairs(bench):
    fake = start(bench, prefers_right)
    compared(bench)
    label_by_rightness(bench)
    bench.configure(**PAIRWISE, model="judge-2")
    assert bench.validate().code == 0
    assert len(fake.seen) == 80


def test_a_baseline_whose_outputs_were_withheld_ties_or_is_missing(bench):
    fake = start(bench, prefers_right, 2, wrong={0}, suite={"egress": []})
    changed, same = bench.verdicts("--baseline", "main.json")
    assert "add `raw_outputs` to `egress`" in changed["failure"]["summary"]
    assert (same["score"], fake.seen, bench.ran.code) == (0, [], 3)


def test_it_sees_both_outputs_media_and_never_wins_over_a_lost_file(bench):
    def prefers_blue(seen):
        assert seen.names == ["input image 1", "A: output image 1", "B: output image 1"]
        return winner(*(colour_of(image) == "blue" for image in seen.images[1:]))

    def record(*names):
        cases = ({"in.png": plain("white"), name: plain(colour)} for name, colour in names)
        bench.with_files(*cases, fake=Compatible(prefers_blue), **PAIRWISE)

    record(("a.png", "red"), ("b.png", "lime"))
    # The cases stay as they are, and the system comes to record other files.
    bench.cli("run", "--out", "main.json")
    bench.project.write("blue.png", plain("blue"))
    bench.project.write("b.png", plain("blue"))
    recorder = bench.project.read("recorder.py")
    bench.project.write("recorder.py", recorder.replace("(name,", '(name.replace("a.", "blue."),'))
    bench.project.policy(BETTER)
    won, overwritten = bench.verdicts("--baseline", "main.json")
    assert (won["score"], overwritten["failure"]["kind"]) == (1, "BaselineError")


@pytest.mark.slow
def test_a_baseline_that_was_stored_without_a_credential_gives_no_win(bench):
    fake = bench.start(1, fake=Compatible(prefers_longer), rules=(BETTER,), **PAIRWISE)
    bench.service.answer = lambda request: {"answer": f"The key is {KEY}."}
    bench.cli("run", "--out", "main.json")
    bench.service.answer = lambda request: {"answer": "A rather longer answer than that."}
    (verdict,) = bench.verdicts("--baseline", "main.json")
    assert ("was removed from its output" in verdict["failure"]["summary"], fake.seen) == (True, [])


@pytest.mark.slow
def test_an_unchanged_system_passes_under_auto_without_a_call(bench):
    fake = bench.start(30, fake=Compatible(prefers_right), suite={"replicates": "auto"}, **PAIRWISE)
    holds = BETTER | {"kind": "non_inferiority", "margin": 0.05, "about": "these_cases"}
    bench.project.policy(holds, require_validated_evaluators=False)
    bench.cli("run", "--out", "main.json")
    assert (compared(bench).code, fake.seen) == (0, [])
