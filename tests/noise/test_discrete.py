"""The noise that is sound in floating point."""

import decimal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from support import KEY, assert_rates_match, linear, random_variables, slow_but

import smoothjax as sj
from smoothjax.noise import NOISES, discrete

NOISE = NOISES["discrete"]


def normal_cdf(z):
    """By its power series, with enough digits to survive the cancellation."""
    term = total = z
    for n in range(1, 1500):
        term *= z * z / (2 * n + 1)
        total += term
    pi = decimal.Decimal(
        "3.14159265358979323846264338327950288419716939937510582097494459230781640629"
    )
    return decimal.Decimal("0.5") + total * (-z * z / 2).exp() / (2 * pi).sqrt()


@pytest.mark.parametrize("sigma", [0.003, 0.12, 0.5, 1.0])
def test_the_table_is_exact(sigma):
    table, reach = discrete.thresholds(sigma), 255 * (max(1, int(6 * sigma)) + 1)
    assert len(table) == 2 * reach
    assert list(table) == sorted(table)
    near = [j for j in range(-reach, reach) if abs(j + 0.5) < 12 * 255 * sigma]
    with decimal.localcontext(prec=90):
        for j in {*near[:: len(near) // 40 + 1], near[-1], -1, 0}:
            z = decimal.Decimal(j + 0.5) / (255 * decimal.Decimal(sigma))
            assert table[j + reach] == int(normal_cdf(z) * 2**64), j


def test_the_look_up_is_exact_on_either_side_of_every_threshold():
    exact = np.array(discrete.thresholds(0.25), np.uint64)
    bits = np.concatenate(
        [exact - np.uint64(1), exact, exact + np.uint64(1), np.uint64([0, 2**64 - 1])]
    )
    halves = (bits >> np.uint64(32)).astype(np.uint32), bits.astype(np.uint32)
    found, tied = discrete.look_up(*halves, NOISE.table(0.25)), np.isin(bits, exact)
    np.testing.assert_array_equal(NOISE.voids(found), tied | (bits == 2**64 - 1))
    kept = ~np.asarray(NOISE.voids(found))
    np.testing.assert_array_equal(found[kept], np.searchsorted(exact, bits[kept]) - len(exact) // 2)


def test_the_model_sees_one_float_for_each_level_however_it_splits():
    pixels, noise = np.arange(256)[:, None], np.arange(-1020, 1021, dtype=np.int32)[None]
    levels = np.clip(pixels + noise, -765, 1020)
    for x in (np.float32(pixels / 255), np.float32(pixels) * np.float32(1 / 255)):
        seen = np.asarray(jax.jit(NOISE.perturb)(x, noise, NOISE.table(0.5)))
        one = np.zeros(levels.max() + 766, np.float32)
        one[levels + 765] = seen
        np.testing.assert_array_equal(seen, one[levels + 765])
        np.testing.assert_allclose(seen, levels / 255, rtol=2e-7)


@pytest.mark.parametrize("sampler", slow_but(["auto", "reference"], "auto"))
def test_a_classifier_that_reads_the_rounding_fools_gaussian_noise_only(sampler):
    def model(w, noisy):
        """It reads one pixel, and whether a sum with 210/255 could have given that float."""
        z, anchor = noisy[:, 0], jnp.float32(210 / 255)
        reachable = jax.lax.optimization_barrier(z - anchor) + anchor == z
        return jnp.stack([~reachable, reachable], 1).astype(jnp.float32)

    x = np.float32([[0], [210]]) / 255
    for noise, fooled in (("gaussian", True), ("discrete", False)):
        cert = sj.certify(
            KEY, model, None, x, 0.5, 0, n0=4000, n=20_000, sampler=sampler, noise=noise
        )
        # Both cannot be right if they are different classes, and their balls overlap.
        assert (len(set(cert.prediction) - {-1}) == 2 and cert.radius.max() > 210 / 255) == fooled


@pytest.mark.parametrize("sampler", slow_but(["dense", "shared", "reference"], "dense"))
def test_rates_are_those_of_the_rounded_gaussian(sampler):
    def model(w, x):
        return (x - 100.5 / 255) @ w

    x, n, sigma = np.float32([[99], [100], [101], [103]]) / 255, 100_000, 2 / 255
    counts = sj.sample_votes(
        KEY, model, np.float32([[0, 1]]), x, sigma, 1e-6, n, sampler, noise="discrete"
    )
    p = stats.norm.cdf((255 * x[:, 0] - 100.5) / 2)
    assert (np.abs(counts[:, 1] / n - p) < 4.5 * np.sqrt(p * (1 - p) / n)).all()


def test_early_stopping_finds_the_largest_radius_inside_a_threshold():
    def model(w, x):
        return (x - 100.5 / 255) @ w

    x, radii = np.float32([[90], [105], [125], [140]]) / 255, np.divide([8, 20, 30, 45], 255)
    g = sj.Smoothed(model, np.float32([[0, 1]]), 20 / 255, 1e-6, "discrete")
    found = g.certify_radii(KEY, x, radii)
    assert found.prediction.tolist() == [0, sj.ABSTAIN, 1, 1]
    np.testing.assert_allclose(255 * found.radius, [8, 0, 20, 30], rtol=1e-6)
    assert found.votes.max() < 20_000


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        sj.models.MLP((4,), 3),
        nn.Sequential([nn.Conv(2, (3, 3)), nn.relu, lambda x: x.reshape(len(x), -1), nn.Dense(3)]),
    ],
    ids=["mlp", "cnn"],
)
def test_with_weight_noise_the_fast_path_is_the_reference(model):
    params, n = random_variables(model, (8, 8, 1), scale=2), 6000
    x = np.random.default_rng(0).integers(256, size=(2, 8, 8, 1)) / 255
    g, reference = (
        sj.Smoothed(model, params, 0.5, 0.2, "discrete", s) for s in ("auto", "reference")
    )
    assert (g.explain(x).sampler, g.explain(x).input_shortcut) == ("dense", False)
    assert_rates_match(g.sample_votes(KEY, x, n), reference.sample_votes(KEY, x, n), n, n)


@pytest.mark.quick_compile
@pytest.mark.parametrize("sampler", slow_but(["dense", "shared"], "dense"))
def test_a_draw_on_a_threshold_counts_for_no_class(sampler, monkeypatch):
    class Unlucky(discrete.DiscreteNoise):
        def sample(self, key, shape, sigma, table):
            zeros = jnp.zeros(shape, "uint32")
            return discrete.look_up(zeros + table.high[600], zeros + table.low[600], table)

    monkeypatch.setitem(NOISES, "unlucky", Unlucky())
    with pytest.warns(sj.SmoothjaxWarning, match="no class"):
        cert = sj.certify(
            KEY, linear, np.eye(2), np.eye(2), 0.25, 0.1, n=50, sampler=sampler, noise="unlucky"
        )
    assert (cert.n, cert.counts.sum()) == (50, 0)


@pytest.mark.quick_compile
@pytest.mark.parametrize("value", [0.5, 256 / 255, -1 / 255])
def test_inputs_off_the_grid_are_refused_with_the_fix(value):
    g, x = sj.Smoothed(linear, np.eye(2), 0.25, 0, "discrete"), np.float32([[0, 1], [value, 1]])
    with pytest.raises(ValueError, match=r"Input 1: .*np.round\(255 \* x\) / 255"):
        g.certify(KEY, x)
    assert jax.jit(lambda x: g.certify(KEY, x, n=100).prediction)(x).tolist() == [1, sj.ABSTAIN]
