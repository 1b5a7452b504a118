"""Each feature's own noise, against a linear model's known radius."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special
from support import KEY, assert_rates_match, linear

import smoothjax as sj

pytestmark = pytest.mark.quick_compile

SCALE = np.array([1, 100, 0, 0.01, 3, 0])
NORMAL = np.float32([1, 0.02, 5, -70, 0.1, 0])
KERNEL, N = np.stack([0 * NORMAL, NORMAL], 1), 20_000
X = np.float32([[0.5, 10, 0.1, 0, 0, 1e9], [-1, 20, 0, 0.01, 1, 1e9]])
MARGINS = X @ NORMAL


@pytest.mark.parametrize("sampler", ["dense", "shared", "reference"])
def test_the_radius_is_the_scaled_distance_to_the_boundary(sampler):
    true = np.abs(MARGINS) / np.linalg.norm(NORMAL * SCALE)
    for x in (X, X * [1, 1, 1, 1, 1, 0]):
        g = sj.Smoothed(linear, KERNEL, 0.5, 0, sampler=sampler, feature_scale=SCALE)
        cert = g.certify(KEY, x, n=N)
        assert cert.prediction.tolist() == [1, 0]
        assert ((0.9 * true < cert.radius) & (cert.radius <= true)).all()
    assert g.explain(x).input_shortcut == (sampler == "dense")


def test_under_weight_noise_in_jit_and_in_l1():
    x = X * np.float32([1, 1, 1, 1, 1, 0])
    dense, plain = (
        sj.Smoothed(linear, KERNEL, 0.5, 0.02, sampler=sampler, feature_scale=SCALE)
        for sampler in ("dense", "reference")
    )
    traced = jax.jit(lambda x: dense.sample_votes(KEY, x, N))(x)
    assert_rates_match(traced, plain.sample_votes(KEY, x, N), N, N)
    radius = (
        sj.Smoothed(linear, KERNEL, 0.5, 0, "laplace", feature_scale=SCALE).certify(KEY, x).radius
    )
    assert ((radius > 0) & (radius <= np.abs(MARGINS) / np.abs(NORMAL * SCALE).max())).all()


def test_a_model_with_two_inputs_joined():
    def model(table, x):  # A measurement, and a token that noise would ruin.
        return table[x[:, 1].astype(int)] + x[:, :1] * jnp.array([0, 1])

    table, x = np.float32([[9, 0], [0, 0.25], [9, 0]]), np.float32([[0, 1]])
    counts = sj.Smoothed(model, table, 0.25, 0, feature_scale=[1, 0]).sample_votes(KEY, x, N)
    assert_rates_match(counts[:, 1], N * special.ndtr(1), N, N)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"feature_scale": [1, 2]}, "does not broadcast"),
        ({"feature_scale": -1}, "0 or more"),
        ({"feature_scale": 0}, "Every feature is fixed"),
        ({"feature_scale": 1}, "rounding would swallow"),
        ({"feature_scale": SCALE, "noise": "discrete"}, "one level for all features"),
    ],
)
def test_a_scale_that_cannot_serve(options, message):
    with pytest.raises(ValueError, match=message):
        sj.Smoothed(linear, KERNEL, 0.5, 0, **options).certify(KEY, X)


@pytest.mark.quick_compile
@pytest.mark.parametrize("objective", ["gaussian", "smoothadv"])
def test_training_adds_each_features_own_noise(objective):
    seen = []

    def model(w, x):
        jax.debug.callback(lambda x: seen.append(np.array(x)), x)
        return x @ w

    x, y = np.full((400, 3), 7, np.float32), np.arange(400) % 2
    recipe = sj.training.Recipe(0.5, epochs=1, batch_size=400, objective=objective)
    if objective == "smoothadv":
        recipe = recipe.replace(objective_options={"epsilon": 0.01})
    sj.train(
        KEY,
        model,
        (x, y),
        recipe,
        params=np.eye(3, 2) / 99 + 0.01 * np.eye(3, 2, -1),
        feature_scale=[1, 10, 0],
    )
    rows = max(seen, key=len)
    np.testing.assert_allclose(rows.std(0), [0.5, 5, 0], rtol=0.15)
    assert (rows[:, 2] == 7).all()


@pytest.mark.quick_compile
def test_a_saved_model_keeps_its_scale_for_logs_and_attacks(tmp_path):
    x = X * np.float32([1, 1, 1, 1, 1, 0])
    sj.save_model(
        tmp_path / "m", linear, KERNEL, input_shape=(6,), input_range=None, feature_scale=SCALE
    )
    model, params, _ = sj.load_model(tmp_path / "m", linear)
    noise = {"sigma": 0.5, "weight_sigma": 0}
    log = sj.certify_dataset(KEY, model, params, (x, [1, 0]), tmp_path / "log", n=N, **noise)
    g = sj.Smoothed(linear, KERNEL, 0.5, 0, feature_scale=SCALE)
    np.testing.assert_array_equal(log["radius"], g.certify(KEY, x, n=N).radius)
    text = sj.results.report(log)
    assert "divided by its scale" in text
    assert "fixed features: feature 2, feature 5." in text
    with pytest.raises(ValueError, match="feature_scale was"):
        sj.certify_dataset(KEY, linear, KERNEL, (x, [1, 0]), tmp_path / "log", n=N, **noise)
    broken = sj.attack_radius(KEY, model, params, x, [1, 0], **noise)
    assert ((log["radius"] < broken) & (broken < 1.5 * log["radius"])).all()
