import numpy as np
import pytest
from certify_radii import Simulated
from scipy import stats
from support import KEY, assert_rarely, linear

import smoothjax as sj
from smoothjax.procedures import CertifyAt


def simulate(rate, radius, alpha, size=20_000):
    procedure = CertifyAt(radius, alpha=alpha)
    return procedure.result(procedure.run(Simulated(np.full(size, rate), 1.0)))


@pytest.mark.parametrize("radius", [0, 1, 2.5])
def test_a_rate_exactly_at_the_threshold_is_rarely_certified(radius):
    failures = (simulate(stats.norm.cdf(radius), radius, 0.1).prediction >= 0).sum()
    assert_rarely(failures, 20_000, 0.1)
    assert failures > 100


def test_clear_cases_stop_early_and_close_ones_are_still_found():
    for rate, certified in ((0.999, True), (0.6, False)):
        decision = simulate(rate, 1, 0.001, 500)
        assert ((decision.prediction >= 0) == certified).all()
        assert decision.votes.mean() < 300
    assert (simulate(stats.norm.cdf(1) + 0.01, 1, 0.001, 500).prediction >= 0).mean() > 0.9


@pytest.mark.slow
def test_it_agrees_with_the_true_radius_and_compiles_few_programs(compilations):
    x = np.linspace(-2, 2, 301)[:, None]
    decision = sj.certify_at(KEY, linear, np.array([[0.0, 1.0]]), x, 0.5, sigma=0.5, weight_sigma=0)
    assert not decision.certified[np.abs(x[:, 0]) <= 0.5].any()
    assert decision.certified[np.abs(x[:, 0]) > 0.53].all()
    np.testing.assert_array_equal(
        decision.prediction, np.where(decision.certified, x[:, 0] > 0, -1)
    )
    assert len(set(decision.votes)) > 8
    assert decision.votes.max() <= 100_100
    assert len(compilations) <= 16


def test_a_radius_out_of_reach_is_refused():
    with pytest.raises(ValueError, match=r"max_n >= \d+"):
        sj.certify_at(KEY, linear, np.eye(2), np.ones((1, 2)), 1.1, sigma=0.25, weight_sigma=0)
