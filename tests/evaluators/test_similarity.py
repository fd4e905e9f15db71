"""`similarity`, against the definition of each measure."""

import subprocess
import sys
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.evaluators.grading import grade, grade_all
from tests.fakes.providers import Compatible
from tests.support.service import Reply

METHODS = ["fuzzy", "token_f1", "rouge_l", "chrf"]


def score(method, output, reference):
    return grade({"type": "similarity", "method": method}, output, reference).score


def longest_common(one, other):
    row = [0] * (len(other) + 1)
    for item in one:
        above = row[:]
        for at, match in enumerate(other, 1):
            row[at] = above[at - 1] + 1 if item == match else max(above[at], row[at - 1])
    return row[-1]


WORDS = st.lists(st.sampled_from(["cat", "sat", "on", "mat", "x"]), min_size=1, max_size=8)


@given(WORDS, WORDS)
def test_the_measures_follow_their_definitions(given_words, wanted):
    text, reference = " ".join(given_words), " ".join(wanted)
    shared = sum(min(given_words.count(word), wanted.count(word)) for word in set(wanted))
    words = len(given_words) + len(wanted)
    assert [score(method, text, reference) for method in METHODS[:3]] == pytest.approx(
        [
            2 * longest_common(text, reference) / len(text + reference),
            2 * shared / words,
            2 * longest_common(given_words, wanted) / words,
        ]
    )


@pytest.mark.parametrize(
    ("method", "output", "reference", "wanted"),
    [
        # One of two unigrams and no bigram match, so precision and recall average 1/4.
        ("chrf", "ab", "ac", 0.25),
        ("token_f1", "The Eiffel Tower!", "eiffel tower", 1),
        ("token_f1", "a", "the", 0),
        ("token_f1", "👍", "👎", 0),
        # As Google's rouge-score gives it.
        ("rouge_l", "the cat is on a mat", "The cat sat, on the mat today.", 0.6153846),
        ("rouge_l", "東京タワー", "東京", 4 / 7),
        ("fuzzy", "NYC", ["New York", "NYC"], 1),
        *((method, nothing, "null", 0) for method in METHODS for nothing in (None, "")),
    ],
)
def test_known_scores(method, output, reference, wanted):
    assert score(method, output, reference) == pytest.approx(wanted)


def test_a_score_at_the_minimum_passes():
    settings = {"type": "similarity", "method": "fuzzy", "min": 0.1}
    assert grade(settings, "abbbbbbbbb", "accccccccc").outcome == "passed"
    assert grade(settings, "abbbbbbbbbb", "accccccccc").outcome == "failed"


def test_embeddings_are_compared_by_cosine_and_an_outage_is_missing(project, serve, closed_url):
    # The stand-in embeds a text as its count of each letter.
    provider, answers = Compatible(), ["ab", "aa", "zz", ""]
    system = serve(lambda request: {"answer": answers[request.json]}).url
    project.cases([{"input": n, "expected": {"answer": "ba"}} for n in range(4)])

    def level(base_url, model):
        embedder = {"model": model, "base_url": f"{base_url}/v1", "retries": 0}
        check = {"type": "similarity", "criterion": "near", "field": "answer"}
        project.config(system, evaluators=[check | {"method": "embedding", "embedder": embedder}])
        return project.cli("run", "--json").json["metrics"]["near"]

    assert level(serve(provider).url, "one")["estimate"] == pytest.approx((1 + 0.5**0.5) / 4)
    assert set(provider.embedded) == {"aa", "ab", "ba", "zz"}
    assert level(closed_url, "another")["missing"] == 3


@pytest.mark.parametrize("most_texts", [2048, 5])
def test_waiting_cases_share_a_request_and_a_refused_text_costs_only_its_case(
    project, serve, most_texts
):
    provider, sizes = Compatible(), []

    def embed(request):
        sizes.append(len(texts := request.json["input"]))
        time.sleep(0.05)
        if len(texts) > most_texts or "too long 70" in texts:
            return Reply.of({"error": {"message": "too much"}}, 413)
        return provider(request)

    answers = [f"{'too long' if n == 70 else 'ab'[n % 2]} {n}" for n in range(100)]
    project.cases({"input": answer, "expected": f"a {n}."} for n, answer in enumerate(answers))
    project.write("app.py", "def ask(case): return case")
    embedder = {"model": "one", "base_url": f"{serve(embed).url}/v1"}
    check = {"type": "similarity", "criterion": "near", "method": "embedding", "embedder": embedder}
    project.config(system={"callable": "app:ask"}, evaluators=[check])
    ran = project.cli("run", "--json")
    near = ran.json["metrics"]["near"]
    assert (near["estimate"], near["missing"]) == (pytest.approx(49 / 99), 1)
    assert 5 < max(sizes) <= 32
    assert most_texts == 5 or len(sizes) < 60
    assert f"Judge tokens: {2 * len(provider.embedded)} to embed." in ran.text


@pytest.mark.models
@pytest.mark.timeout(900)
def test_a_real_model_finds_a_paraphrase_closer_than_shared_words(tmp_path):
    python = tmp_path / "bin/python"
    subprocess.run([sys.executable, "-m", "venv", tmp_path], check=True)
    packages = ["onnxruntime", "tokenizers<1", "huggingface_hub"]
    subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
    script = Path(__file__).with_name("embedding_server.py")
    reference = "You get your money back within ten days."
    answers = [reference, "Refunds take up to 10 days.", "You get your dog back into the garden."]
    with subprocess.Popen([python, script], stdout=subprocess.PIPE, text=True) as server:
        try:
            url = f"http://127.0.0.1:{int(server.stdout.readline())}/v1"
            embedder = {"model": "all-MiniLM-L6-v2", "base_url": url}
            settings = {"type": "similarity", "method": "embedding", "embedder": embedder}
            verdicts = grade_all(settings, [(answer, reference) for answer in answers])
        finally:
            server.kill()
    same, paraphrase, unrelated = (verdict.score for verdict in verdicts)
    print(same, paraphrase, unrelated)
    assert same == pytest.approx(1)
    assert paraphrase > unrelated + 0.2
    assert score("token_f1", answers[1], reference) < score("token_f1", answers[2], reference)
