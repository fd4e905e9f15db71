import pytest
from scipy.stats import binomtest

from oloproof import stats


@pytest.mark.parametrize("confidence", [0.8, 0.95, 0.9999])
@pytest.mark.parametrize(("passed", "n"), [(0, 1), (0, 20), (15, 20), (20, 20), (912_345, 10**6)])
def test_bounds_are_those_of_clopper_and_pearson(passed, n, confidence):
    expected = binomtest(passed, n).proportion_ci(confidence, method="exact")
    interval = stats.rate_interval(passed, n, confidence=confidence)
    assert interval == pytest.approx(tuple(expected), abs=1e-9)


def test_missing_cases_fail_for_the_lower_bound_and_pass_for_the_upper():
    assert stats.rate_interval(15, 20, missing=3) == (
        stats.rate_interval(15, 20).lower,
        stats.rate_interval(18, 20).upper,
    )


def test_no_evidence_gives_the_whole_range():
    assert stats.rate_interval(0, 0) == stats.rate_interval(0, 9, missing=9) == (0, 1)
