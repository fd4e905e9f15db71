"""`retrieval`, against ir-measures."""

import random

import pytest

from tests.evaluators.grading import grade, grade_all

NAMES = {"recall": "R", "precision": "P", "hit": "Success", "mrr": "RR", "ndcg": "nDCG"}
WITHOUT_K = {
    "recall": "SetR",
    "precision": "SetP",
    "hit": "Success@99",
    "mrr": "RR",
    "ndcg": "nDCG",
}


@pytest.mark.parametrize("k", [1, 3, 10, None])
@pytest.mark.parametrize("measure", NAMES)
def test_it_equals_ir_measures(measure, k):
    import ir_measures

    draw, pool = random.Random(7), [f"d{n}" for n in range(12)]
    # Rankings may be empty or repeat an id, and grades may tie or be zero.
    rankings = [draw.choices(pool, k=draw.randrange(9)) for _ in range(150)]
    grades = [
        {d: draw.randrange(4) for d in draw.sample(pool, draw.randint(1, 6))} for _ in rankings
    ]
    run = {
        str(n): {doc: -float(ranking.index(doc)) for doc in ranking}
        for n, ranking in enumerate(rankings)
    }
    theirs = ir_measures.parse_measure(f"{NAMES[measure]}@{k}" if k else WITHOUT_K[measure])
    found = ir_measures.iter_calc([theirs], {str(n): g for n, g in enumerate(grades)}, run)
    wanted = {int(metric.query_id): metric.value for metric in found}
    settings = {"type": "retrieval", "measure": measure, "k": k}
    ours = [verdict.value for verdict in grade_all(settings, zip(rankings, grades, strict=True))]
    assert ours == pytest.approx([wanted[n] for n in range(150)])


@pytest.mark.parametrize(
    ("output", "relevant", "recall"),
    [
        ([7, "8"], ["7", 8.0], 1),
        (["doc-12"], "doc-1", 0),
        ('["a"]', ["a", "b", "b"], 0.5),
        ("a", ["a"], 1),
        (None, ["a"], 0),
        ([None, "a"], ["a"], 0),
    ],
)
def test_forms_of_ids(output, relevant, recall):
    assert grade({"type": "retrieval", "measure": "recall"}, output, relevant).value == recall


def test_the_reason_names_what_was_missed():
    settings = {"type": "retrieval", "measure": "recall", "k": 2}
    reason = grade(settings, ["a", "x", "b"], ["a", "b"]).reason
    assert reason == 'missed ["b"]; the top 2 were ["a", "x"]'
