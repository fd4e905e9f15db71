"""Class metrics, against scikit-learn and SciPy."""

import random

import pytest
from scipy.stats import binomtest

from oloproof import ConfigError, evaluate
from oloproof.gate.classes import confusions, predictions

LABELS = ["fraud", "card", "transfer", "rare"]
EXACT = {"type": "exact_match", "criterion": "correct"}
KINDS = ("precision", "recall", "f1")
METRICS = [
    {"id": f"{name}_{kind}", "type": kind, "source": "correct", **scope}
    for name, scope in (("macro", {"average": "macro"}), ("fraud", {"label": "fraud"}))
    for kind in KINDS
]


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def classify(true, predicted, metrics=METRICS, evaluator=EXACT, **settings):
    """None in `predicted` is a call that fails."""

    def system(n):
        return predicted[n].strip()

    dataset = [{"id": n, "input": n, "expected": label} for n, label in enumerate(true)]
    if metrics:
        settings["policy"] = {"rules": [{"id": "floor", "metric": metrics[0]["id"], "min": 0.1}]}
    return evaluate(
        system=system, dataset=dataset, evaluators=[evaluator], metrics=metrics, **settings
    )


def drawn(seed, size=80):
    draw = random.Random(seed)
    true = [*LABELS, *draw.choices(LABELS, [3, 5, 5, 0.3], k=size)]
    # Nothing is ever predicted to be rare, and some predictions are no label at all.
    guesses = [*LABELS[:3], "unsure"]
    return true, *(
        [t if t != "rare" and draw.random() < 0.7 else draw.choice(guesses) for t in true]
        for _ in range(2)
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_levels_and_changes_equal_scikit_learns(seed):
    from sklearn.metrics import precision_recall_fscore_support as scores

    true, old, new = drawn(seed)
    result = classify(true, new, baseline=classify(true, old))
    for name, labels in (("macro", LABELS), ("fraud", ["fraud"])):
        before, after = (
            scores(true, p, labels=labels, average="macro", zero_division=0) for p in (old, new)
        )
        for at, kind in enumerate(KINDS):
            metric = f"{name}_{kind}"
            assert result.metrics[metric].estimate == pytest.approx(after[at])
            assert result.baseline_metrics[metric].estimate == pytest.approx(before[at])
            assert result.differences[metric].estimate == pytest.approx(after[at] - before[at])


# For fraud: 7 hits, 3 misses and 2 false alarms.
TRUE = ["fraud"] * 10 + ["card"] * 20
PREDICTED = ["fraud"] * 7 + ["card"] * 3 + ["fraud"] * 2 + ["card"] * 18


@pytest.mark.parametrize("replicates", [1, 3])
def test_one_label_has_exact_intervals_which_repeated_calls_do_not_narrow(replicates):
    metrics = classify(TRUE, PREDICTED, replicates=replicates).metrics
    jaccard = binomtest(7, 12).proportion_ci()
    wanted = {
        "precision": binomtest(7, 9).proportion_ci(),
        "recall": binomtest(7, 10).proportion_ci(),
        "f1": [2 * share / (1 + share) for share in jaccard],
    }
    for kind, ends in wanted.items():
        level = metrics[f"fraud_{kind}"]
        assert (level.lower, level.upper) == pytest.approx(tuple(ends), abs=2e-3)
    assert metrics["macro_f1"].method.startswith("bootstrap_")


def test_a_missing_call_counts_at_its_worst_for_each_end():
    def bounds(*stand_ins):
        return classify(TRUE, [stand_ins[0], *PREDICTED[1:-2], *stand_ins[1:]]).metrics

    missing, worst, best = (
        bounds(None, None, None),
        bounds("card", "fraud", "fraud"),
        bounds("fraud", "card", "card"),
    )
    for metric in METRICS:
        name = metric["id"]
        assert missing[name].lower <= worst[name].lower + 0.01, name
        assert missing[name].upper >= best[name].upper - 0.01, name


def test_a_perfect_and_unchanged_system_on_few_cases_proves_little():
    true = ["fraud"] * 2 + ["card"] * 30
    result = classify(true, true, baseline=classify(true, true))
    # Two hits show only that the class's recall is above 16%, and so its F1 above 28%.
    assert result.metrics["macro_recall"].lower < (1 + 0.2) / 2
    assert result.differences["macro_f1"].lower < -0.25
    assert result.differences["fraud_precision"].lower < -0.5


def test_a_class_metric_that_is_added_later_regrades_the_baseline():
    baseline = classify(TRUE, PREDICTED, metrics=[])
    result = classify(TRUE, ["card"] * 30, baseline=baseline)
    assert result.baseline_metrics["fraud_precision"].estimate == pytest.approx(7 / 9)
    assert result.metrics["fraud_precision"].estimate is None
    (grown,) = confusions(result.run, result.baseline)["correct"]
    assert grown[:4] == ("fraud", "card", 3, 10)
    assert list(predictions(result.run, "correct"))[9:11] == [
        (9, "fraud", "card"),
        (10, "card", "card"),
    ]


@pytest.mark.parametrize(
    ("evaluator", "metric", "said"),
    [
        (EXACT, {"label": "frued"}, "no case has this label"),
        (EXACT, {}, "exactly one of `label` and `average`"),
        (EXACT | {"any_of": True}, {"average": "macro"}, "one true label"),
        (EXACT | {"type": "contains"}, {"average": "macro"}, "an `exact_match` evaluator"),
    ],
)
def test_a_wrong_class_metric_is_refused(evaluator, metric, said):
    with pytest.raises(ConfigError, match=said):
        classify(TRUE, TRUE, [{"id": "m", "type": "f1", "source": "correct", **metric}], evaluator)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("suite", "policy"),
    [({"replicates": "auto", "slices": ["expected.answer"]}, {}), ({}, {"early_stopping": True})],
)
def test_a_stored_baseline_gates_with_either_way_of_saving_calls(project, serve, suite, policy):
    def service(confused):
        return serve(lambda request: {"answer": confused.get(n := request.json % 3, n)}).url

    project.cases([{"input": n, "expected": {"answer": n % 3}} for n in range(150)])
    metrics = [metric | ({"label": 0} if "label" in metric else {}) for metric in METRICS]
    project.config(service({}), metrics=metrics, **suite)
    rule = {"id": "holds", "metric": "macro_f1", "kind": "non_inferiority", "margin": 0.05}
    project.policy(rule, {"id": "precise", "metric": "fraud_precision", "min": 0.8}, **policy)
    assert project.cli("run", "--out", "main.json").code == 0
    assert project.cli("run", "--baseline", "main.json").code == 0
    assert project.cli("run", "--baseline", "main.json", "--url", service({1: 0})).code == 1
