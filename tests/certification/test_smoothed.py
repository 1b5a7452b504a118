import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import KEY, assert_rates_match, linear

import smoothjax as sj

pytestmark = pytest.mark.quick_compile

W = np.float32([[0.0, 1.0], [0.0, 0.2]])
X = np.float32([[0.4, 1], [-0.5, 0], [0.1, 0]])


@pytest.fixture(scope="module")
def g():
    return sj.Smoothed(linear, W, sigma=0.5, weight_sigma=0.1)


@pytest.mark.slow
def test_its_methods_are_the_functions(g):
    arguments = KEY, linear, W, X
    for ours, theirs in (
        (g.certify(KEY, X, n=500), sj.certify(*arguments, 0.5, 0.1, n=500)),
        (g.predict(KEY, X, n=500), sj.predict(*arguments, 0.5, 0.1, n=500)),
        (g.sample_votes(KEY, X, n=500), sj.sample_votes(*arguments, 0.5, 0.1, n=500)),
        (
            g.certify_radii(KEY, X, [0.1, 0.3], 500),
            sj.certify_radii(*arguments, [0.1, 0.3], 0.5, 0.1, 500),
        ),
    ):
        jax.tree.map(np.testing.assert_array_equal, ours, theirs)


@pytest.mark.slow
def test_it_traces_once_and_seldom_compiles_for_a_new_batch_size(compilations):
    traces = []

    def model(w, x):
        traces.append(1)
        return 2 * x @ w

    g = sj.Smoothed(model, W, 0.5, 0.1)
    g.predict(KEY, X, n=100)
    before = len(traces)
    compilations.clear()
    for size in range(2, 9):
        g.predict(KEY, np.ones((size, 2), np.float32), n=100)
    assert (len(traces), compilations) == (before, [])
    for size in range(9, 33):
        g.predict(KEY, np.ones((size, 2), np.float32), n=100)
    assert len(compilations) == 1


@pytest.mark.slow
def test_logits_are_one_vote_under_jit_vmap_and_grad(g):
    logits = jax.jit(jax.vmap(g.logits, (0, None)))(jax.random.split(KEY, 20_000), X)
    counts = np.asarray(jax.nn.one_hot(logits.argmax(-1), 2).sum(0))
    assert_rates_match(counts, g.sample_votes(KEY, X, 20_000), 20_000, 20_000)
    quiet = sj.Smoothed(linear, W, 0.5, 0)
    slope = jax.grad(lambda x: quiet.logits(KEY, x)[:, 1].sum())(jnp.asarray(X))
    np.testing.assert_allclose(slope, np.tile(W[:, 1], (3, 1)))
    assert quiet.predict(KEY, X, n=500)[1] == 0  # No tracer was kept.


def test_it_is_immutable_and_checks_at_once(g):
    with pytest.raises(AttributeError, match="immutable"):
        g.sigma = 1.0
    for change in ({"noise": "pink"}, {"sampler": "fast"}, {"sigma": -1}, {"weight_sigma": -1}):
        with pytest.raises(ValueError, match=next(iter(change))):
            sj.Smoothed(linear, W, **{"sigma": 1, "weight_sigma": 0} | change)


def test_a_percentage_is_the_relative_level_except_in_a_pac_bayes_bound():
    def votes(level):
        return sj.sample_votes(KEY, linear, W, X, 0.1, level, n=500)

    np.testing.assert_array_equal(votes("50%"), votes(sj.relative_sigma(W, 0.5)))
    assert (votes("50%") != votes("0%")).any()
    with pytest.raises(ValueError, match="weight_sigma"):
        votes("-2%")
    data = np.tile(X, (3, 1)), np.tile([1, 0, 1], 3)
    with pytest.raises(TypeError, match=r"relative_sigma\(prior"):
        sj.bounds.pac_bayes_bound(KEY, linear, W, W, data, [0.1], sigma=0.1, weight_sigma="2%")
