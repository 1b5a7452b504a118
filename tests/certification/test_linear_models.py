"""Linear models, whose true radius is known, drawn over all that floating point could upset.

Set SMOOTHJAX_EXAMPLES to search for longer.
"""

import os
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy import special
from support import KEY, assert_rates_match, linear

import smoothjax as sj

SIGMA, N = 0.25, 4000
EXAMPLES = int(os.environ.get("SMOOTHJAX_EXAMPLES", 4))


def centred_first(w, x):
    return (x - w["centre"]) @ w["kernel"] + w["bias"]


def scaled_first(w, x):
    return (x / 3 - w["centre"] / 3) @ (3 * w["kernel"]) + w["bias"]


def uncentred(w, x):
    return x @ w["kernel"] + (w["bias"] - w["centre"] @ w["kernel"])


class Case(NamedTuple):
    form: object
    width: int
    offset: float  # of the inputs, in sigmas
    sigma: float
    scale: float  # of the weights
    signs: str
    common: float  # How much longer a part that all classes share is than their difference.
    mask: float
    dtype: object
    noise: str
    level: float  # of the weight noise, relative to the weights
    seed: int


CASES = st.builds(
    Case,
    form=st.sampled_from([centred_first, scaled_first, uncentred]),
    width=st.sampled_from([2, 40, 1000]),
    offset=st.sampled_from([0, 3, 100, -1000, 8000]),
    sigma=st.sampled_from([0.25, 1e-4, 30.0, 1e-12, 1e9]),
    scale=st.sampled_from([1, 1e-3, 1e4, 1e-12, 1e9]),
    signs=st.sampled_from(["mixed", "positive", "equal"]),
    common=st.sampled_from([0, 10, 1000]),
    mask=st.sampled_from([-np.inf, -1e30]),
    dtype=st.sampled_from([np.float32, np.float64, jnp.bfloat16]),
    noise=st.sampled_from(["gaussian", "gaussian", "laplace", "uniform"]),
    level=st.sampled_from([0, 0.001]),
    seed=st.integers(0, 2**16),
)


def build(case):
    """Weights, inputs, their true classes and radii, and the model's own rounding in sigmas."""
    rng, d = np.random.default_rng(case.seed), case.width
    drawn = {"mixed": rng.normal(size=d), "positive": rng.random(d) + 0.1, "equal": np.ones(d)}
    direction = drawn[case.signs]
    kernel = case.common * np.abs(direction[::-1, None]) + direction[:, None] * [0, 1, 0]
    kernel = (case.scale * kernel).astype(np.float32)
    normal = np.float64(kernel[:, 1]) - kernel[:, 0]
    length = np.linalg.norm(normal)
    centre = np.full(d, case.offset * case.sigma, np.float32)
    x = centre + case.sigma * np.linspace(-1.5, 1.5, 12)[:, None] * normal / length
    x = x.astype(case.dtype)
    margin = (x.astype(np.float32).astype(np.float64) - centre) @ normal
    dual = length if case.noise == "gaussian" else np.abs(normal).max()
    params = {"centre": centre, "kernel": kernel, "bias": np.float32([0, 0, case.mask])}

    # The model is linear only up to its own rounding, which is measured here.
    points = (x + case.sigma * rng.normal(size=(20, *x.shape))).astype(np.float32).reshape(-1, d)
    logits = np.float64(jax.jit(case.form)(params, points))
    error = logits[:, 1] - logits[:, 0] - (np.float64(points) - centre) @ normal
    rounding = np.abs(error).max() / (case.sigma * dual)
    return params, x, (margin > 0).astype(int), np.abs(margin) / dual, rounding


def smoothed(case, params, sampler):
    # Noise on a part that the classes share would only drown the difference.
    level = case.level * case.scale or None
    levels = {"centre": None, "kernel": level, "bias": None}
    return sj.Smoothed(case.form, params, case.sigma, levels, case.noise, sampler)


@pytest.mark.slow
@pytest.mark.parametrize("sampler", ["dense", "shared", "reference"])
@settings(max_examples=EXAMPLES, suppress_health_check=list(HealthCheck))
@given(CASES)
def test_no_certificate_passes_the_true_radius(sampler, case):
    params, x, classes, radii, rounding = build(case)
    g, key = (
        smoothed(case, params, "auto" if sampler == "dense" else sampler),
        jax.random.key(case.seed),
    )
    full = g.certify(key, x, n=N, alpha=1e-6)
    early = g.certify_radii(key, x, case.sigma * np.arange(1, 12) / 8, N, alpha=1e-6)
    for found in (full, early):
        claimed = np.where(found.prediction == classes, found.radius, found.radius + radii * 2)
        assert (claimed <= radii + 2 * rounding * case.sigma)[found.radius > 0].all()
    assert not full.counts[:, 2].any()
    if case.noise == "gaussian" and not case.level and rounding < 0.01:
        rates = special.ndtr(radii / case.sigma)
        error = full.counts[np.arange(len(x)), classes] / N - rates
        assert (np.abs(error) <= 5 * np.sqrt(rates * (1 - rates) / N) + rounding + 2 / N).all()


@pytest.mark.slow
@settings(max_examples=EXAMPLES, suppress_health_check=list(HealthCheck))
@given(CASES)
def test_the_default_sampler_has_the_plain_ones_votes(case):
    params, x, _, _, rounding = build(case)
    fast, plain = (smoothed(case, params, s).sample_votes(KEY, x, N) for s in ("auto", "shared"))
    # Without the shortcut, a product's sums may be ordered differently, and so round differently.
    slack = 0 if case.noise == "gaussian" else rounding
    assert np.abs(fast - plain).max() / N <= 5 * np.sqrt(0.5 / N) + slack


def near(centre, width):
    """Inputs whose distances from the plane sum(x - centre) = 0 are known, and those."""
    x = centre + np.linspace(-0.3, 0.3, 8)[:, None] / np.sqrt(width) * np.ones(width)
    x = x.astype(np.float32)
    return x, (np.float64(x) - centre).sum(1) / np.sqrt(width)


def test_inputs_far_from_zero_keep_the_shortcut_if_the_model_centres_them():
    x, distances = near(4000, 3072)
    kernel = np.float32([0, 0.37]) * np.ones((3072, 1), np.float32)
    g = sj.Smoothed(lambda w, x: (x - 4000) @ w, kernel, SIGMA, 0)
    assert g.explain(x).input_shortcut
    assert_rates_match(g.sample_votes(KEY, x, N)[:, 1], N * special.ndtr(distances / SIGMA), N, N)


def test_our_own_mlp_with_a_large_mean():
    x, distances = near(1013, 784)
    layer = {"kernel": np.float32([0, 0.37]) * np.ones((784, 1)), "bias": np.zeros(2)}
    model = sj.models.MLP((), 2, mean=1013, std=3)
    counts = sj.sample_votes(KEY, model, {"params": {"Dense_0": layer}}, x, SIGMA, 0, N)
    assert_rates_match(counts[:, 1], N * special.ndtr(distances / SIGMA), N, N)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_only_the_inputs_that_round_visibly_leave_the_shortcut(wrap):
    kernel = np.float32([0, 0.37]) * np.float32([1, -1]).repeat(500)[:, None]
    x = np.float32([0, 2000, 0.01, 1999.9])[:, None] + np.zeros(1000, np.float32)

    def votes(x, sampler):
        return wrap(lambda x: sj.sample_votes(KEY, linear, kernel, x, SIGMA, 0, N, sampler))(x)

    found = votes(x, "dense")
    np.testing.assert_array_equal(found[::2], votes(x[::2], "dense"))
    np.testing.assert_allclose(found[1::2], votes(x, "shared")[1::2], atol=N / 100)
    assert (found[::2] != votes(x, "shared")[::2]).any()
    assert not sj.Smoothed(linear, kernel, SIGMA, 0).explain(x).input_shortcut


@pytest.mark.parametrize("scale", [1e-25, 1e22])
def test_weights_whose_squares_leave_the_range_of_floats(scale):
    x, distances = near(0, 40)
    kernel = np.float32([0, scale]) * np.ones((40, 1), np.float32)
    counts = sj.sample_votes(KEY, linear, kernel, x, SIGMA, 0, N)
    assert_rates_match(counts[:, 1], N * special.ndtr(distances / SIGMA), N, N)
