"""The library under JAX's stricter settings."""

import flax.linen as nn
import jax
import numpy as np
import pytest
from support import KEY

import smoothjax as sj

pytestmark = pytest.mark.quick_compile


@pytest.fixture(autouse=True)
def strict():
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        yield


@pytest.mark.slow
def test_training_and_certifying(digits):
    model, recipe = sj.models.MLP((16,), mean=0.3, std=0.4), sj.training.Recipe(0.25, "5%", 4, 64)
    params = sj.train(KEY, model, digits[0], recipe.replace(penalty_weight=0.1)).params
    for own in (model, model.apply):
        cert = sj.certify(
            KEY, own, params, digits[1].x, 0.25, sj.relative_sigma(params, 0.05), n=100
        )
        assert np.mean(cert.prediction == digits[1].labels) > 0.7


@pytest.mark.slow
def test_everything_else(digits, tmp_path):
    model = nn.Sequential([nn.Conv(4, (3, 3)), lambda x: x.reshape(len(x), -1), nn.Dense(10)])
    recipe = sj.training.Recipe(
        0.25, "5%", 3, 64, 0.02, objective="trades", s2o="fast", augment="shift"
    )
    posterior = sj.training.train_posterior(KEY, model, digits[0], recipe, epochs=1, out=tmp_path)
    own, noise = (KEY, *sj.load_model(tmp_path, model)[:2]), {"sigma": 0.25, "weight_sigma": 0.01}
    x, y = digits[1].x[:30], digits[1].labels[:30]
    results = [
        posterior.bound(KEY, [0], n=64)[0].value,
        sj.bounds.held_out_bound(*own, (x, y), [0], n=100, **noise)[0].value,
        sj.bounds.paper_bound(*own, (x, y)).value,
        sj.bounds.laplace_correlation(*own, x)["layers_2"].log_det,
        sj.certify_radii(*own, x, [0.1], max_n=256, **noise).radius.sum(),
        sj.sharpness_sigma(*own, x, y, 0.2, draws=2, resolution=0.5),
        sj.attack(*own, x, y, 0.5, steps=1, draws=8, **noise).sum(),
        sj.training.attacked_accuracy(*own, (x, y), 0.1, steps=1).clean,
        sj.training.cosine_penalty(own[2]) + sj.training.spectral_penalty(own[2]),
        jax.jit(lambda x: sj.certify(*own, x, n=100, **noise).radius.sum())(x),
    ]
    assert np.isfinite(results).all()
