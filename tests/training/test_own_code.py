"""A run's folder goes on only with the code that began it."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import KEY, assert_trees_equal

import smoothjax as sj
from smoothjax.training import Penalty

pytestmark = pytest.mark.quick_compile

RNG = np.random.default_rng(0)
DATA = RNG.normal(size=(40, 4)).astype(np.float32), RNG.integers(3, size=40)
PARAMS = [RNG.normal(size=(4, 8)).astype(np.float32), np.zeros((8, 3), np.float32)]


def network(activation):
    return lambda w, x: activation(x @ w[0]) @ w[1]


def objective(smoothing):
    def loss(net, keys, x, y):
        result = net(keys, x + net.noise(keys, x))
        targets = optax.smooth_labels(jax.nn.one_hot(y, 3), smoothing)
        return optax.softmax_cross_entropy(result.logits, targets), (result,)

    return loss


def squares(model, variables, shape, key):
    return jnp.square(variables["params"][0]).sum()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("part", "first", "others"),
    [
        ("model", network(jax.nn.relu), [network(jax.nn.gelu), network(jnp.tanh)]),
        ("objective", objective(0.1), [objective(0.2)]),
        ("penalties", [Penalty(squares, 0.1)], [[Penalty(squares, 0.2)]]),
        (
            "optimizer",
            optax.adamw(0.01),
            [
                optax.sgd(0.01),
                optax.adamw(0.02),
                optax.adamw(0.01, weight_decay=2e-4),
                optax.adamw(optax.piecewise_constant_schedule(0.01, {12: 0.1})),
            ],
        ),
    ],
)
def test_other_code_is_refused(part, first, others, tmp_path):
    def train(code):
        options = {"model": network(jax.nn.relu), "params": PARAMS, "out": tmp_path, part: code}
        recipe = sj.training.Recipe(0.1, epochs=4, batch_size=10)
        return sj.train(KEY, data=DATA, recipe=recipe, **options).params

    assert_trees_equal(train(first), train(first))
    for code in others:
        with pytest.raises(ValueError, match=f"holds another run: its {part[:5]}"):
            train(code)


@pytest.mark.parametrize("info", [{"history": 1}, {"pac_bayes": 1}, {"mine": float("nan")}])
def test_info_that_would_spoil_the_model_is_refused_before_training(info, tmp_path):
    with pytest.raises(ValueError, match=f"info.*{next(iter(info))}"):
        sj.train(KEY, sj.models.MLP(), DATA, sj.training.Recipe(0.1), out=tmp_path / "m", info=info)
    assert not (tmp_path / "m").exists()


def test_a_short_run_that_learns_nothing_gets_the_warning():
    x, recipe = np.eye(2, dtype=np.float32), sj.training.Recipe(0.01, epochs=2, learning_rate=1e-6)
    with pytest.warns(sj.SmoothjaxWarning, match="ended at 0.0% accuracy"):
        sj.train(KEY, lambda w, x: x @ w, (x, [0, 1]), recipe, params=-x)
