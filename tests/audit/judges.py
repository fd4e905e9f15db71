"""How often a threshold on a judged metric passes when people's mean is exactly on it.

Each simulated team labels a sample of one run, in the product's own order and with its weights,
and validates. Only a validated judge gets to decide, so errors are counted among those too.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
from scipy.stats import binom

from oloproof import stats
from oloproof.judges.agreement import agreement_of
from oloproof.judges.labels import rare_verdict_weights
from oloproof.judges.thresholds import confidence_for_cases, mean_by_labels
from oloproof.judges.validation import sample_weight
from oloproof.model.validation import MIN_AGREEMENT, LabelledVerdict, Validation
from tests.audit.table import ALLOWED_ERROR, Table

SEED = 2023
OFTEN_VALIDATED = 0.2
"""Below this, a judge validates only on labels that no method could tell from a good judge's."""


class PassJudge(NamedTuple):
    name: str
    passes_right: float
    passes_wrong: float
    scale = ("rate", 0.0, 1.0)

    def draw(self, random, mean, cases):
        labels = random.random(cases) < mean
        return labels, random.random(cases) < np.where(labels, self.passes_right, self.passes_wrong)


class ScoreJudge(NamedTuple):
    """It scores `offset + slope * label`, with noise, rounded to the scale from 1 to 5."""

    name: str
    offset: float
    slope: float
    noise: float
    scale = ("score", 1.0, 5.0)

    def draw(self, random, mean, cases):
        # People's scores spread more than a binomial's: a fifth of them are 1 or 5.
        share = (mean - 1) / 4
        extreme = 4 * (random.random(cases) < share)
        labels = 1.0 + np.where(
            random.random(cases) < 0.2, extreme, random.binomial(4, share, cases)
        )
        scores = self.offset + self.slope * labels + random.normal(0, self.noise, cases)
        return labels, np.clip(scores.round(), 1, 5)


LENIENT = PassJudge("passes 20% of wrong", 0.98, 0.2)
SLIGHTLY_LENIENT = PassJudge("passes 10% of wrong", 0.98, 0.1)
VERY_LENIENT = PassJudge("passes 35% of wrong", 1.0, 0.35)
STRICT = PassJudge("fails 15% of right", 0.85, 0.02)
NOISY = PassJudge("errs 10% both ways", 0.9, 0.1)
GENEROUS = ScoreJudge("scores 0.4 high", 0.4, 1.0, 0.4)
COMPRESSING = ScoreJudge("shrinks gaps by 30%", 1.5, 0.7, 0.3)
HARSH = ScoreJudge("scores 0.4 low", -0.4, 1.0, 0.4)


class Team(NamedTuple):
    judge: PassJudge | ScoreJudge
    mean: float
    """People's mean on the run that is decided, and the threshold."""
    labels: int
    cases: int
    labelled_mean: float | None = None
    """People's mean on the run that was labelled, if that was another."""
    known_bad: int = 0


def validation_of(team, random, labels, verdicts):
    kind, low, high = team.judge.scale
    outcomes = (
        np.where(verdicts, "passed", "failed") if kind == "rate" else np.full(len(labels), "")
    )
    drawn_with = np.ones(len(labels))
    for outcome, weight in rare_verdict_weights(Counter(outcomes.tolist())).items():
        drawn_with[outcomes == outcome] = weight
    ranks = random.random(len(labels))
    chosen = np.argsort(ranks * drawn_with)[: team.labels]
    rare, common = chosen[drawn_with[chosen] < 1], chosen[drawn_with[chosen] == 1]
    weights = np.ones(len(labels))
    if len(rare):
        weights[rare] = sample_weight(
            ranks[common].tolist(), ranks[rare].tolist(), drawn_with[rare[0]]
        )
    rows = zip(*(column[chosen].tolist() for column in (labels, verdicts, weights)), strict=True)
    known_bad = team.judge.draw(random, low, team.known_bad)[1].tolist()
    comparisons = tuple(LabelledVerdict(str(n), str(n), *row) for n, row in enumerate(rows))
    return Validation(comparisons, 0, tuple(known_bad), kind, low, high)


def simulate(team, runs):
    """How many teams validate, and how many of those pass a floor or a ceiling at the truth."""
    random, (_, low, high) = np.random.default_rng(SEED), team.judge.scale
    validated, wrong, margins = 0, np.zeros(2, dtype=int), []
    for _ in range(runs):
        labels, verdicts = team.judge.draw(random, team.labelled_mean or team.mean, team.cases)
        validation = validation_of(team, random, labels, verdicts)
        if not agreement_of(validation, MIN_AGREEMENT).accepted:
            continue
        if team.labelled_mean:
            verdicts = team.judge.draw(random, team.mean, team.cases)[1]
        values, counts = np.unique(verdicts.astype(float), return_counts=True)
        confidence = confidence_for_cases(0.95)
        level = stats.mean_interval(values, low, high, counts=counts, confidence=confidence)
        lower, upper = mean_by_labels(validation, float(verdicts.mean()), level, 0.95)
        validated += 1
        wrong += lower >= team.mean, upper <= team.mean
        margins.append(team.mean - lower)
    return validated, wrong, np.median(margins or [np.nan])


def _table(title, teams, runs):
    columns = ("Judge", "Labelled, decided", "Labels", "Cases", "Validated", "Median margin")
    table = Table(
        f"{title}: wrong passes in {runs} teams", (*columns, "Floor, ceiling, of validated")
    )
    for team in teams:
        validated, wrong, margin = simulate(team, runs)
        among = validated if validated >= OFTEN_VALIDATED * runs else runs
        table.add(
            team.judge.name,
            f"{team.labelled_mean or team.mean}, {team.mean}",
            f"{team.labels} + {team.known_bad} bad" if team.known_bad else team.labels,
            team.cases,
            f"{validated / runs:.0%}",
            f"{margin:.3f}",
            ", ".join(f"{count / max(validated, 1):.4f}" for count in wrong),
            met=wrong.max() <= binom.isf(0.001, among, ALLOWED_ERROR),
        )
    return table


SIZES = ((20, 100), (20, 5000), (40, 100), (40, 1000), (100, 100), (100, 1000), (400, 5000))


def threshold_errors(full):
    judges = (LENIENT, SLIGHTLY_LENIENT, VERY_LENIENT, STRICT, NOISY)
    teams = [Team(judge, 0.7, *size) for judge in judges for size in SIZES]
    teams += [
        Team(j, 0.7, *size, 0.85) for j in (LENIENT, VERY_LENIENT, NOISY) for size in SIZES[3:]
    ]
    return _table("Judged thresholds", teams if full else teams[3::20], 1000 if full else 40)


def weighted_errors(full):
    """The system rarely fails, so the judge's failures are drawn more often."""
    judges, sizes = (LENIENT, VERY_LENIENT, STRICT), ((40, 500), (100, 500), (400, 5000))
    teams = [Team(j, mean, *s, None, 4) for j in judges for mean in (0.9, 0.97) for s in sizes]
    teams += [Team(j, 0.8, *size, 0.97, 4) for j in judges[:2] for size in sizes]
    return _table("Weighted samples", teams if full else teams[::18], 1000 if full else 30)


def validation_with_few_labels(full):
    """Forty labels and five known-bad outputs, for a system that fails 3% of 500 cases."""
    runs = 500 if full else 20
    table = Table(f"Validated with 40 labels, of {runs} teams", ("Judge", "Target", "Validated"))
    for judge, least, most in (
        (PassJudge("never errs", 1, 0), 0.9, 1),
        (PassJudge("errs on 1% of right, 3% of wrong", 0.99, 0.03), 0.7, 1),
        (PassJudge("passes 70% of wrong", 1, 0.7), 0, 0.05),
        (PassJudge("always passes", 1, 1), 0, 0),
    ):
        share = simulate(Team(judge, 0.97, 40, 500, known_bad=5), runs)[0] / runs
        table.add(
            judge.name, f"{least:.0%} to {most:.0%}", f"{share:.0%}", met=least <= share <= most
        )
    return table


def score_errors(full):
    judges, sizes = (GENEROUS, COMPRESSING, HARSH), SIZES[2:]
    teams = [Team(judge, 3.5, *size) for judge in judges for size in sizes]
    teams += [Team(judge, 3.0, *size, 4.0) for judge in judges[:2] for size in sizes[3:]]
    return _table("Scored thresholds", teams if full else teams[1::15], 500 if full else 15)
