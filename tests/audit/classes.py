"""The real error of the bootstrap intervals for class metrics, by simulation."""

import numpy as np

from oloproof.gate.classes import class_difference, class_level
from oloproof.gate.methods import Observations, Selection
from oloproof.model.case import Attempt, CaseRecord, Execution, Verdict
from oloproof.model.policy import Inference
from oloproof.model.run import Metric
from tests.audit.table import Table

TOLERATED_ERROR = 0.05
"""The bootstrap has no guarantee. The audit fails if it errs twice as often as an exact bound."""

# The share of each class, the number of cases, and the chance of a right answer on each class.
SUITES = {
    "3 even classes, 30 cases": ([1] * 3, 30, [0.9] * 3),
    "4 even classes, 400 cases": ([1] * 4, 400, [0.8] * 4),
    "one class of 5%, 100 cases": ([50, 45, 5], 100, [0.95, 0.95, 0.7]),
    "five classes of 2%, 200 cases": ([45, 45, *[2] * 5], 200, [0.97, 0.97, *[0.7] * 5]),
    "a class of 1%, often absent, 100 cases": ([60, 39, 1], 100, [0.95, 0.95, 0.3]),
    "40 classes, 120 cases": ([1] * 40, 120, [0.85] * 40),
    "40 classes, 2,000 cases": ([1] * 40, 2000, [0.85] * 40),
}


def observations(true, predicted):
    def record(label, guess):
        verdict = Verdict("passed") if label == guess else Verdict("failed", predicted=str(guess))
        attempts = (Attempt(Execution(), {"c": verdict}),)
        return CaseRecord("", "", "", attempts=attempts, labels={"c": str(label)})

    records = list(map(record, true.tolist(), predicted.tolist()))
    values, labels = (true == predicted)[:, None].astype(float), list(map(str, true.tolist()))
    return Observations(values, lambda: labels, records.__getitem__)


def true_f1(shares, chances):
    """Each class's F1 over all traffic, when an error is equally likely to be any other class."""
    errors = shares * (1 - chances)
    false_alarms = (errors.sum() - errors) / (len(shares) - 1)
    return 2 * shares * chances / (2 * shares * chances + errors + false_alarms)


def bootstrap_errors(full):
    table = Table(
        "Bootstrap intervals for class metrics: how often the bound is too high, and too low",
        (
            "Suite",
            "Macro-F1",
            "Its change",
            "Change in the last class's F1",
            "Macro-F1 over unseen classes too",
        ),
    )
    trials, random = (500 if full else 20), np.random.default_rng(0)
    for name in SUITES if full else list(SUITES)[:1]:
        weights, size, chances = SUITES[name]
        shares, old = np.array(weights) / sum(weights), np.array(chances)
        new = old - 0.05
        new[-1] = old[-1] - 0.15
        level = true_f1(shares, new)
        change = level - true_f1(shares, old)
        macro, last = (
            Selection(Metric("m", "f1", "c", "", settings), Inference(), np.arange(size), None)
            for settings in ({}, {"label_digest": str(len(shares) - 1)})
        )
        errors = np.zeros((4, 2))
        for _ in range(trials):
            true = random.choice(len(shares), size, p=shares)
            other = (true + random.integers(1, len(shares), size)) % len(shares)
            # The two systems find the same cases hard, apart from a fifth of them.
            luck = random.random(size)
            own_luck = np.where(random.random(size) < 0.2, random.random(size), luck)
            before = observations(true, np.where(luck < old[true], true, other))
            after = observations(true, np.where(own_luck < new[true], true, other))
            methods = [class_level(macro, after)]
            methods += [class_difference(selection, before, after) for selection in (macro, last)]
            # A macro average is over the classes that the suite has. The last figure shows how
            # far it can be from the average over all classes, and is not held to a target.
            seen = np.unique(true)
            truths = level[seen].mean(), change[seen].mean(), change[-1], level.mean()
            for row, (method, truth) in enumerate(zip([*methods, methods[0]], truths, strict=True)):
                lower, upper = method.interval(1)
                errors[row] += lower > truth, upper < truth
        cells = (f"{high / trials:.1%}, {low / trials:.1%}" for high, low in errors)
        table.add(name, *cells, met=not full or errors[:3].max() / trials <= TOLERATED_ERROR)
    return table
