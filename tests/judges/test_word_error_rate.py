import pytest
from hypothesis import given
from hypothesis import strategies as st

from oloproof.judges.speech import WordErrorRate
from oloproof.model.case import Sample
from tests.fakes.providers import Compatible
from tests.support.media import audio_bytes

RATE = {"type": "word_error_rate", "criterion": "wer", "field": "text"}


def rate(reference, given):
    check = WordErrorRate(**RATE).checker(None)
    return check(given, Sample(None, None, {"text": reference}, {})).score


@pytest.mark.parametrize(
    ("reference", "given", "expected"),
    [
        ("Don't stop, Zoë!", "dont  STOP zoe\u0308", 0),
        ("a well-known song", "a well known song.", 0),
        ("the cat sat on the mat", "the cat sit on mat", 2 / 6),
        ("it costs 1.5 euros", "it costs 15 euros", 1 / 4),
        ("今日は晴れです。", "今日は雨です", 2 / 7),
        ("नमस्ते दुनिया", "नमस्ते दोस्त", 1 / 2),
        ("yes", "no no no no", 1),
        ("yes", None, 1),
        ("", "", 0),
        ("", "um", 1),
    ],
)
def test_words_are_compared_as_they_sound(reference, given, expected):
    assert rate(reference, given) == pytest.approx(expected)


WORDS = st.lists(st.sampled_from(["one", "two", "three"]), min_size=1, max_size=9)


@given(WORDS, WORDS)
def test_it_is_the_edit_distance_over_the_references_length(reference, said):
    row = list(range(len(said) + 1))
    for i, word in enumerate(reference, 1):
        above, row = row, [i]
        for j, other in enumerate(said):
            row.append(min(above[j] + (word != other), above[j + 1] + 1, row[j] + 1))
    assert rate(" ".join(reference), " ".join(said)) == min(1, row[-1] / len(reference))


def test_it_gates_a_text_field_and_lower_is_always_better(project, serve):
    service = serve(lambda r: {"text": "one two three five"} if r.json.get("n") else {})
    reference = {"text": "one two three four"}
    project.cases([*({"input": {"n": n}, "expected": reference} for n in range(40)), {"input": {}}])
    project.config(service.url, evaluators=[RATE])
    project.policy({"id": "ceiling", "metric": "wer", "max": 0.5})
    finished = project.cli("run", "--json")
    measured = finished.json["metrics"]["wer"]
    assert (finished.code, measured["excluded"]) == (0, 1)
    assert measured["estimate"] == pytest.approx((39 * 0.25 + 1) / 40)

    project.policy({"id": "same", "metric": "wer", "kind": "non_inferiority", "margin": 0.1})
    assert "lower is better for `wer`. Add `direction: max`" in project.cli("check").err
    worst = {"id": "p95", "type": "quantile", "source": "wer", "quantile": 0.95}
    project.config(service.url, evaluators=[RATE], metrics=[worst])
    project.policy({"id": "better", "metric": "p95", "kind": "superiority"})
    assert "lower is better for `p95`" in project.cli("check").err


def test_it_hears_output_audio_once_for_itself_and_a_judge(bench):
    ears = Compatible(hears=lambda audio: "Hold the lime.")
    listener = {"model": "gpt-transcribe", "base_url": f"{bench.serve(ears).url}/v1"}
    listener["language"] = "en"
    bench.with_files({"out.mp3": audio_bytes("mp3"), "cut.wav": audio_bytes()[:300]})
    rows = [{"input": [], "output": files} for files in (["out.mp3"], ["cut.wav"], [])]
    bench.project.cases([{"input": row | {"say": "Hold the line"}} for row in rows])
    heard = {"type": "word_error_rate", "criterion": "wer", "input_field": "say"}
    judge = {"type": "rubric_judge", "criterion": "good", "provider": "openai_compatible"}
    judge |= {"base_url": f"{bench.server.url}/v1", "model": "m", "rubric_text": "Is it polite?"}
    evaluators = [block | {"transcriber": listener} for block in (heard, judge | {"media": "all"})]
    bench.project.config(system=bench.system, evaluators=evaluators)
    verdicts = bench.verdicts()
    assert [verdict["score"] for verdict in verdicts] == pytest.approx([1 / 3, 1, 1])
    assert verdicts[0]["transcript"] == "Hold the lime."
    assert [fields["languages[]"] for fields in ears.heard] == [b"en"]
    assert len(bench.fake.seen) == 1
