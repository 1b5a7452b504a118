"""Both bounds on problems whose true robust error is known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from support import KEY, assert_rarely, linear

from smoothjax import bounds
from smoothjax.bounds import held_out, pac_bayes
from smoothjax.procedures import Certify

pytestmark = pytest.mark.quick_compile
SIGMA, RADIUS = 0.5, 0.25


def distances(rng, size, kind):
    """Signed distances to a linear boundary, and the share of them that is at most RADIUS."""
    if kind == "spread":
        return rng.normal(1, 0.6, size), stats.norm.cdf(RADIUS, 1, 0.6)
    # The worst case: every failing input has a vote rate exactly at the threshold.
    return np.where(rng.random(size) < 0.3, RADIUS, 10), 0.3


@pytest.mark.parametrize("kind", ["spread", "threshold"])
def test_the_held_out_bound_fails_no_more_often_than_stated(kind):
    rng, failures, slack = np.random.default_rng(0), 0, []
    for _ in range(1000):
        distance, truth = distances(rng, 200, kind)
        votes = np.searchsorted(np.sort(rng.normal(0, SIGMA, 2000)), distance)  # Shared draws.
        radius, _ = Certify(n=2000, alpha=0.05 / 200).radius(votes, 0, SIGMA)
        (bound,) = held_out.from_radii(np.where(radius > 0, radius, -1), [RADIUS], 0.05, 0.05, 2000)
        failures += bound.value < truth
        slack.append(bound.value - truth)
    assert_rarely(failures, 1000, 0.1)
    assert np.mean(slack) < 0.1


@pytest.mark.parametrize("kind", ["spread", "threshold"])
@pytest.mark.slow
def test_the_pac_bayes_bound_fails_no_more_often_than_stated(kind):
    # Few shared draws and many inputs: counting m * n / k samples would fail here.
    rng, failures, values = np.random.default_rng(0), 0, []
    for _ in range(300):
        distance, truth = distances(rng, 20_000, kind)
        noise = np.sort(rng.normal(0, SIGMA, (2, 64)))
        wrong = 64 - np.concatenate(list(map(np.searchsorted, noise, np.split(distance, 2))))
        (bound,) = pac_bayes.from_votes(wrong, 64, 10_000, 0.0, [RADIUS], SIGMA, 0.05, 0.05)
        failures += bound.value < truth
        values.append(bound.value)
    assert_rarely(failures, 300, 0.1)
    assert np.mean(values) < 0.9


@pytest.mark.slow
def test_both_bounds_end_to_end():
    distance, truth = distances(np.random.default_rng(0), 5000, "spread")
    data, w = (distance[:, None], np.ones(5000, int)), np.array([[0.0, 1.0]])
    noise = {"sigma": SIGMA, "weight_sigma": 1e-4, "n": 4000}
    (held,) = bounds.held_out_bound(KEY, linear, w, data, [RADIUS], **noise)
    pac, far = bounds.pac_bayes_bound(KEY, linear, w, w + 1e-4, data, [RADIUS, 5], **noise)
    assert truth < held.value < truth + 0.05
    assert truth < pac.value < 0.3
    assert pac.terms["kl"] == pytest.approx(1, rel=0.01)
    assert (pac.vacuous, far.vacuous, pac.failure_probability) == (False, True, 0.05)


def test_smaller_groups_draw_apart_and_tighten_the_bound(monkeypatch):
    seen, real = {}, pac_bayes.from_votes

    def spy(wrong, n, group, *rest):
        seen[group] = wrong.reshape(-1, group)
        return real(wrong, n, group, *rest)

    monkeypatch.setattr(pac_bayes, "from_votes", spy)
    data, w = (np.full((1024, 1), 0.6), np.ones(1024, int)), np.array([[0.0, 1.0]])
    problem, noise = (KEY, linear, w, w, data, [0]), {"sigma": SIGMA, "weight_sigma": 0, "n": 64}
    (wide,), (narrow,) = (bounds.pac_bayes_bound(*problem, **noise, group=g) for g in (256, 4))
    assert set(seen) == {256, 4}
    assert narrow.value < wide.value / 2
    # The examples are alike, so the groups' counts have a binomial spread only if they draw apart.
    law = stats.binom(64, special.ndtr(-0.6 / SIGMA))
    assert seen[4][:, 0].std() == pytest.approx(law.std(), rel=0.2)
    with pytest.raises(ValueError, match="group"):
        bounds.pac_bayes_bound(*problem, **noise, group=0)


def test_kl_costs_k_times_and_is_infinite_where_a_noiseless_leaf_moves():
    wrong = np.random.default_rng(0).binomial(1000, 0.02, 5000)
    terms = pac_bayes.from_votes(wrong, 1000, 250, 5.0, [0.5], SIGMA, 0.04, 0.01)[0].terms
    p, q = terms["empirical_loss_bound"], terms["true_loss_bound"]
    budget = (terms["k"] * 5 + np.log(2 * np.sqrt(5000) * len(pac_bayes.GRID) / 0.04)) / 5000
    assert terms["k"] > 1
    assert stats.entropy([p, 1 - p], [q, 1 - q]) == pytest.approx(budget, rel=1e-6)
    assert pac_bayes.gaussian_kl(linear, np.eye(2), 2 * np.eye(2), 0) == np.inf
    assert pac_bayes.gaussian_kl(linear, np.eye(2), 2 * np.eye(2), 0.5) == pytest.approx(4)


def test_the_grid_reaches_past_the_best_k():
    rng = np.random.default_rng(0)
    wrong = rng.binomial(10_000, stats.norm.sf(rng.normal(1.2, 0.55, 18_000) / SIGMA))
    (bound,) = pac_bayes.from_votes(wrong, 10_000, 256, 0.0, [0.5], SIGMA, 0.04, 0.01)
    assert 64 < bound.terms["k"] < pac_bayes.GRID[-1][0]


@given(st.integers(64, 10**5), st.floats(0, 1))
def test_the_estimate_is_the_hypergeometric_tail(n, rate):
    k, j = np.array([pair for pair in pac_bayes.GRID[::9] if pair[0] <= n]).T
    wrong = round(rate * n)
    found = pac_bayes._tails(np.array([wrong]), n, k, j)[:, 0]
    np.testing.assert_allclose(found, stats.hypergeom.sf(j - 1, n, wrong, k), atol=1e-9)


@given(st.floats(0, 1), st.floats(1e-9, 5))
def test_the_kl_inverse_rounds_up(rate, budget):
    p = float(pac_bayes.kl_upper(rate, budget))
    assert rate <= p <= min(1, rate + np.sqrt(budget / 2) + 1e-9)
    assert p == 1 or special.rel_entr([rate, 1 - rate], [p, 1 - p]).sum() >= budget
