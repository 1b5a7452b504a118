import jax
import numpy as np
import pytest
from support import KEY, linear, random_variables

import smoothjax as sj
from smoothjax.adapters import adapt
from smoothjax.models import MLP, CifarResNet, LeNet
from smoothjax.training import Recipe, cosine_penalty, spectral_penalty
from smoothjax.training.penalties.correlation import cosine_matrix, whole_matrix

pytestmark = pytest.mark.quick_compile


@pytest.mark.parametrize(
    ("model", "shape"),
    [(MLP((6, 5), 4, std=0.3), (7,)), (LeNet(4), (16, 16, 1)), (CifarResNet(8, 4), (4, 4, 3))],
)
@pytest.mark.slow
def test_the_penalty_is_the_sampled_correlation_of_eq_11(model, shape):
    params = random_variables(model, shape)
    noisy = 0.5 + np.random.default_rng(0).normal(size=(6000, *shape)).astype(np.float32)
    sampled = np.corrcoef(np.asarray(jax.jit(adapt(model, params).apply_linear)(params, noisy)).T)
    exact = jax.jit(lambda p: cosine_matrix(whole_matrix(adapt(model, p), shape)))(params)
    np.testing.assert_allclose(exact, sampled, atol=4.5 / np.sqrt(6000))
    assert sj.correlation_penalty(model, params, shape) == pytest.approx(
        np.abs(exact).sum(), rel=1e-4
    )


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_it_is_finite_at_any_scale_and_with_a_dead_class(scale):
    w = np.float32(scale * np.array([[1, 1, 0], [0, 1, 0]]))
    value, gradient = jax.value_and_grad(lambda w: sj.correlation_penalty(linear, w, (2,)))(w)
    assert value == pytest.approx(2 + np.sqrt(2))
    assert np.isfinite(gradient).all()


@pytest.mark.slow
def test_it_is_finite_for_a_fresh_resnet_110():
    model, rng = CifarResNet(110), np.random.default_rng(0)

    def fresh(path, leaf):  # As `init` would give, without compiling it.
        if leaf.ndim > 1:
            return np.float32(rng.normal(size=leaf.shape) * np.sqrt(2 * leaf.shape[-2] / leaf.size))
        return np.full(leaf.shape, path[-1].key in ("scale", "var"), np.float32)

    params = jax.tree.map_with_path(fresh, random_variables(model, (4, 4, 3)))

    def penalty(weights):
        return sj.correlation_penalty(model, params | {"params": weights}, (4, 4, 3))

    value, gradient = jax.jit(jax.value_and_grad(penalty))(params["params"])
    assert 10 <= value <= 100
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))


def test_many_classes_are_sampled_a_few_rows_at_a_time():
    w = np.random.default_rng(0).normal(size=(5, 1000)).astype(np.float32)
    rows = whole_matrix(adapt(linear, w), (5,), rows=16, key=KEY)
    matches = np.isclose(rows[:, None], w.T[None]).all(-1)
    assert len(set(matches.argmax(1))) == matches.sum() == 16


def test_the_layerwise_penalties_match_numpy():
    params = random_variables(MLP((6,), 3), (4,))
    kernels = [layer["kernel"] for layer in params["params"].values()]
    assert spectral_penalty(params) == pytest.approx(
        sum(np.linalg.norm(w, 2) for w in kernels), rel=1e-5
    )
    units = [w / np.linalg.norm(w, axis=0) for w in kernels]
    assert cosine_penalty(params) == pytest.approx(
        sum(np.abs(u.T @ u).mean() for u in units), rel=1e-5
    )
    u, _, v = np.linalg.svd(kernels[0])
    slope = jax.grad(spectral_penalty)(params)["params"]["Dense_0"]["kernel"]
    np.testing.assert_allclose(slope, np.outer(u[:, 0], v[0]), atol=1e-4)


@pytest.mark.parametrize("model", [MLP(), CifarResNet(8)])
@pytest.mark.quick_compile(False)
@pytest.mark.slow
def test_training_with_it_lowers_the_sum(model, digits):
    recipe = Recipe(0.12, epochs=4, batch_size=32, learning_rate=0.03)
    sums = [
        sj.correlation_penalty(model, sj.train(KEY, model, digits[0], r).params, (8, 8, 1))
        for r in (recipe, recipe.replace(penalty_weight=0.5))
    ]
    assert sums[1] < 0.7 * sums[0]
