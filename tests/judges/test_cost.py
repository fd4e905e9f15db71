"""What calls to models cost, and the budget that stops them."""

import re

import pytest

from tests.fakes.providers import USAGE, Compatible, OpenAI
from tests.judges.bench import fair, number_of, reasons
from tests.support.folding import unfolded
from tests.support.service import Reply

EACH = sum(USAGE)


def test_the_budget_stops_the_run_within_its_tokens_and_keeps_what_was_paid_for(bench):
    fake = bench.start(60, suite={"budget": {"tokens": 10 * EACH + 50}})
    stopped = bench.cli("run", "--json")
    assert (stopped.code, len(fake.seen)) == (3, 10)
    assert reasons(stopped) == {"floor": "budget_spent"}
    assert stopped.json["tokens"] == {"input_tokens": 1200, "output_tokens": 150}
    assert stopped.json["calls"]["judge"] == 10
    assert stopped.json["calls"]["system"] < 60

    bench.configure()
    bench.cli("run")
    assert sorted(map(number_of, fake.seen)) == list(range(60))


def test_a_server_that_reports_no_usage_is_held_to_the_budget_by_its_text(bench):
    verdict = {"message": {"content": '{"rationale": "Fine.", "pass": true}'}}
    silent = Compatible(lambda seen: Reply.of({"choices": [verdict]}))
    bench.start(60, fake=silent, suite={"budget": {"tokens": 2000}})
    bench.cli("run")
    # The instructions alone are some 700 characters.
    assert 5 <= len(silent.seen) <= 12


@pytest.mark.parametrize(("kind", "calls"), [("rubric_judge", 40), ("pairwise_judge", 80)])
def test_check_estimates_the_calls_and_tokens_without_making_any(bench, kind, calls):
    bench.start(20, rules=(), type=kind, suite={"replicates": 2, "budget": {"tokens": 500}})
    checked = " ".join(bench.cli("check").out.split())
    tokens = re.search(rf"up to {calls} model calls, of about ([\d,]+) tokens", checked)
    assert 250 < int(tokens[1].replace(",", "")) / calls < 800
    assert "more than `budget.tokens`" in unfolded(checked)
    assert not bench.server.calls


def test_embeddings_are_counted_among_the_tokens(bench):
    fake = bench.start(fake=OpenAI(fair), rules=())
    embedder = {"model": "e", "base_url": f"{bench.server.url}/v1", "api_key_env": "OPENAI_API_KEY"}
    close = {
        "type": "similarity",
        "criterion": "close",
        "method": "embedding",
        "embedder": embedder,
    }
    suite = {"evaluators": [close]}
    bench.project.config(system=bench.system, **suite)
    bench.project.cases([{"input": {"n": n}, "expected": "a b"} for n in range(2)])
    bench.service.answer = lambda request: ["b a", "c"][request.json["n"]]
    assert [round(verdict["score"], 6) for verdict in bench.verdicts()] == [1, 0]
    tokens = sum(len(text.split()) for text in fake.embedded)
    assert f"Judge tokens: {tokens} to embed." in bench.ran.out
