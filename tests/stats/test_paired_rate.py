import numpy as np
import pytest
from scipy.stats import binom, norm

from oloproof import stats
from oloproof.stats.rate import PairedTail, gains_to_match, likely_counts


def test_five_gains_and_no_losses_in_twenty_show_an_improvement():
    assert stats.paired_rate_interval(5, 0, 20).lower > 0


def test_no_evidence_gives_the_whole_range():
    assert stats.paired_rate_interval(0, 0, 0) == (-1, 1)
    assert stats.paired_rate_interval(0, 0, 9, could_lose=9).lower == -1
    assert stats.paired_rate_interval(0, 0, 9, could_gain=9).upper == 1


@pytest.mark.parametrize("n", [1, 20, 100, 10**6])
def test_an_unchanged_system_gets_nearly_the_tightest_bound_there_can_be(n):
    # A system that loses this share of cases shows no change 2.5% of the time.
    tightest = 1 - 0.025 ** (1 / n)
    assert tightest <= -stats.paired_rate_interval(0, 0, n).lower <= 1.06 * tightest


@pytest.mark.parametrize("margin", [0.1, 0.05, 0.03, 0.02])
def test_an_unchanged_system_that_passes_a_margin_still_passes_with_more_cases(margin):
    passes = [stats.paired_rate_interval(0, 0, n).lower > -margin for n in range(1, 250)]
    assert passes[-1]
    assert passes == sorted(passes)


@pytest.mark.parametrize(("gained", "lost", "n"), [(269, 672, 1000), (30, 30, 1000), (150, 9, 160)])
def test_no_plausible_rates_at_the_bound_make_the_outcome_likelier_than_allowed(gained, lost, n):
    bound = stats.paired_rate_interval(gained, lost, n).lower
    changed = np.arange(n + 1)
    needed = gains_to_match(gained, lost, n, 0.025, changed)
    churn = np.linspace(abs(bound), 1, 300)[:, None]
    loss, gain = (churn - bound) / 2, (churn + bound) / 2
    plausible = (binom.cdf(lost, n, loss) > 1e-4) & (binom.sf(gained - 1, n, gain) > 1e-4)
    chances = binom.pmf(changed, n, churn) * binom.sf(needed - 1, changed, gain / churn)
    assert 0.024 < (chances * plausible).sum(axis=1).max() <= 0.025


@pytest.mark.parametrize("confidence", [0.8, 0.9999])
@pytest.mark.parametrize("n", [1000, 10**6])
def test_when_every_case_is_gained_the_bound_is_that_of_a_rate(n, confidence):
    # The likeliest way to fall short is for the other cases to be lost, at two points each.
    shortfall = 2 * (1 - ((1 - confidence) / 2) ** (1 / n))
    lower, upper = stats.paired_rate_interval(n, 0, n, confidence=confidence)
    assert shortfall <= 1 - lower <= 1.01 * shortfall
    assert upper == 1


@pytest.mark.parametrize("confidence", [0.8, 0.9999])
@pytest.mark.parametrize(
    ("gained", "lost", "n"), [(3000, 3300, 10**5), (60_000, 0, 10**5), (400_000, 600_000, 10**6)]
)
def test_large_counts_agree_with_the_normal_approximation(gained, lost, n, confidence):
    change = (gained - lost) / n
    reach = norm.isf((1 - confidence) / 2) * np.sqrt(((gained + lost) / n - change**2) / n)
    interval = stats.paired_rate_interval(gained, lost, n, confidence=confidence)
    assert interval == pytest.approx((change - reach, change + reach), abs=0.02 * reach)


@pytest.mark.parametrize(("n", "confidence"), [(9, 0.8), (33, 0.95), (12, 0.9999)])
def test_a_gain_never_lowers_a_bound_and_a_loss_never_raises_one(n, confidence):
    bounds = np.full((n + 1, n + 1, 2), np.nan)
    for gained in range(n + 1):
        for lost in range(n + 1 - gained):
            bounds[gained, lost] = stats.paired_rate_interval(
                gained, lost, n, confidence=confidence
            )
    assert np.nanmin(np.diff(bounds, axis=0)) >= 0
    assert np.nanmax(np.diff(bounds, axis=1)) <= 0


@pytest.mark.parametrize(("gained", "lost", "n"), [(3, 1, 12), (0, 7, 50), (900, 800, 5000)])
def test_the_running_sum_gives_the_same_chance_as_adding_binomial_tails(gained, lost, n):
    gain, loss = (gained + 0.1) / n, (lost + 1) / n
    everything = np.arange(n + 1)
    needed = gains_to_match(gained, lost, n, 0.025, everything)
    tails = binom.sf(needed - 1, everything, gain / (gain + loss))
    likely = likely_counts(n, gain + loss, gain + loss)
    chance = PairedTail(n, likely, needed[likely]).chance(np.array([gain]), np.array([loss]))
    assert chance[0] == pytest.approx(binom.pmf(everything, n, gain + loss) @ tails, abs=1e-9)
