import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from smoothjax.noise.gaussian import gaussian_radius, kl_radius
from smoothjax.statistics import confidence

mpmath.mp.dps = 50
alphas = st.floats(1e-9, 0.4)


def tail(count, n, p):
    """P[Bin(n, p) >= count], in 50 digits."""
    p = mpmath.mpf(float(p))
    return mpmath.fsum(
        mpmath.binomial(n, k) * p**k * (1 - p) ** (n - k) for k in range(count, n + 1)
    )


@given(st.sampled_from([200, 1000, 100_000, 10**9]), st.integers(0, 150), alphas)
def test_the_lower_bound_is_tight_and_on_the_safe_side(n, dissent, alpha):
    bound = confidence.lower_bound(n - dissent, n, alpha)
    assert alpha * (1 - 1e-4) <= tail(n - dissent, n, bound) <= alpha


@given(st.integers(1, 10**6), st.floats(0, 1), alphas)
def test_bounds_bracket_the_rate_and_mirror_each_other(n, rate, alpha):
    count = round(rate * n)
    low, high = confidence.lower_bound(count, n, alpha), confidence.upper_bound(count, n, alpha)
    assert 0 <= low <= count / n <= high <= 1
    assert high == pytest.approx(1 - confidence.lower_bound(n - count, n, alpha), abs=1e-11)


@given(st.floats(0.5, 1 - 1e-12, exclude_min=True), st.floats(1e-3, 10))
def test_radii_are_never_rounded_up(p, sigma):
    exact = mpmath.mpf(p)
    gaussian = sigma * mpmath.sqrt(2) * mpmath.erfinv(2 * exact - 1)
    kl = sigma * mpmath.sqrt(
        -2 * mpmath.log(1 - (mpmath.sqrt(exact) - mpmath.sqrt(1 - exact)) ** 2)
    )
    gaussian, kl = (min(radius, 5 * mpmath.mpf(sigma)) for radius in (gaussian, kl))
    assert gaussian * (1 - 1e-11) <= float(gaussian_radius(p, sigma)) <= gaussian
    assert kl * (1 - 1e-11) <= float(kl_radius(p, sigma)) <= kl <= gaussian


def test_no_majority_means_no_radius():
    for formula in (gaussian_radius, kl_radius):
        assert formula([0, 0.3, 0.5, np.nan], 1.0).tolist() == [0, 0, 0, 0]
        assert formula(0.4, 1.0, 0.1) > 0


@given(st.integers(1, 300), st.integers(0, 300), alphas)
def test_the_majority_test_is_the_binomial_test(lead, second, alpha):
    p_value = stats.binomtest(second + lead, 2 * second + lead).pvalue
    if abs(p_value / alpha - 1) > 1e-6:
        assert confidence.is_majority(second + lead, second, alpha) == (p_value <= alpha)
