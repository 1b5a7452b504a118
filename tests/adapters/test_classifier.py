"""The three kinds of model, and those that must be refused."""

import equinox as eqx
import flax.linen as nn
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from support import KEY, assert_rates_match, linear, random_variables

import smoothjax as sj

pytestmark = pytest.mark.quick_compile

X = np.random.default_rng(0).normal(size=(3, 4)).astype(np.float32)
KERNEL = np.random.default_rng(1).normal(size=(4, 3)).astype(np.float32)


def votes(model, params, weight_sigma=0.5):
    return sj.sample_votes(KEY, model, params, X, 0.5, weight_sigma, 20_000)


@pytest.mark.slow
def test_every_library_gives_the_same_classifier():
    expected = votes(linear, KERNEL)
    module = nnx.Linear(4, 3, use_bias=False, rngs=nnx.Rngs(0))
    module.kernel[...] = KERNEL
    haiku = hk.without_apply_rng(hk.transform(lambda x: hk.Linear(3, with_bias=False)(x)))
    layer = eqx.tree_at(
        lambda m: m.weight, eqx.nn.Linear(4, 3, False, key=KEY), jnp.array(KERNEL.T)
    )
    arrays, static = eqx.partition(layer, eqx.is_inexact_array)
    for model, params in (
        (nn.Dense(3, use_bias=False), {"params": {"kernel": KERNEL}}),
        (module, None),
        (haiku.apply, {"linear": {"w": KERNEL}}),
        (lambda p, x: jax.vmap(eqx.combine(p, static))(x), arrays),
    ):
        assert_rates_match(votes(model, params), expected, 20_000, 20_000)
    relative = votes(linear, KERNEL, sj.relative_sigma(KERNEL, 0.5))
    np.testing.assert_array_equal(votes(module, None, sj.relative_sigma(module, 0.5)), relative)
    np.testing.assert_allclose(
        sj.relative_sigma(arrays, 0.5, output_axis=0).weight.T, sj.relative_sigma(KERNEL, 0.5)
    )


class Normed(nn.Module):
    training: bool = False
    dropout: float = 0.0

    @nn.compact
    def __call__(self, x):
        x = nn.BatchNorm(not self.training, use_bias=False, use_scale=False)(x)
        return nn.Dense(3, use_bias=False)(nn.Dropout(self.dropout, deterministic=False)(x))


def test_batch_statistics_get_no_noise():
    params = {
        "params": {"Dense_0": {"kernel": KERNEL}},
        "batch_stats": {"BatchNorm_0": {"mean": np.zeros(4), "var": np.ones(4) - 1e-5}},
    }
    assert np.abs(votes(Normed(), params) - votes(linear, KERNEL)).max() <= 1
    assert jax.tree.leaves(sj.relative_sigma(params, 0.1)["batch_stats"]) == []
    with pytest.raises(ValueError, match="batch_stats/BatchNorm_0/mean.*not a trainable"):
        votes(Normed(), params, jax.tree.map(lambda _: 0.1, params))
    with pytest.raises(ValueError, match="batch_stats/BatchNorm_0/mean"):
        votes(Normed().apply, params)


def test_nnx_is_evaluated_on_a_copy():
    rngs = nnx.Rngs(0)
    dense = nnx.Linear(4, 3, use_bias=False, rngs=rngs)
    dense.kernel[...] = KERNEL
    norm = nnx.BatchNorm(4, use_bias=False, use_scale=False, rngs=rngs)
    module = nnx.Sequential(norm, nnx.Dropout(0.5, rngs=rngs), dense)
    assert np.abs(votes(module, None) - votes(linear, KERNEL)).max() <= 1
    assert not norm.use_running_average
    with pytest.raises(ValueError, match="params=None"):
        votes(module, {})


def by_batch_statistics(w, x):
    return (x - x.mean(0)) / x.std(0) @ w


def by_position(w, x):
    return (x * jax.random.bernoulli(jax.random.key(1), 0.5, x.shape)) @ w


def test_models_in_training_mode_are_refused():
    params = random_variables(Normed(), (4,))
    for model, weights in (
        (Normed(training=True), params),
        (Normed(dropout=0.5), params),
        (by_batch_statistics, KERNEL),
        (by_position, KERNEL),
    ):
        with pytest.raises(ValueError, match="training mode"):
            votes(model, weights)
    rng = np.random.default_rng(0)
    with pytest.raises(ValueError, match="not repeatable"):
        votes(lambda w, x: x @ w + rng.normal(size=3), KERNEL)
    traced = jax.jit(lambda w: sj.certify(KEY, by_batch_statistics, w, X, 0.5, 0, n=100))(KERNEL)
    assert (traced.prediction == sj.ABSTAIN).all()


@pytest.mark.slow
def test_a_changed_closure_never_gets_a_stale_result():
    shift, scale = np.array([9.0, 0, 0], np.float32), [1.0]

    def model(w, x):
        return scale[0] * (0 * x @ w + shift)

    def winner():
        return sj.predict(KEY, model, KERNEL, X, 0.5, 0, n=20)[0]

    assert winner() == 0
    shift[:] = 0, -5, 9
    assert winner() == 2
    scale[0] = -1.0
    assert winner() == 1


def test_a_closure_over_traced_values_works():
    def run(w):
        return sj.sample_votes(KEY, lambda _, x: x @ w, None, X, 0.5, 0, 20_000)

    np.testing.assert_array_equal(jax.jit(run)(KERNEL), votes(linear, KERNEL, 0))


def test_wrong_params_are_named():
    with pytest.raises(TypeError, match="int32 at layer/steps"):
        votes(linear, {"layer": {"w": KERNEL, "steps": np.int32(3)}})
    with pytest.raises(ValueError, match='{"params": weights}'):
        votes(nn.Dense(3), {"kernel": KERNEL})
    with pytest.raises(TypeError, match="linen module"):
        votes("mlp", KERNEL)
