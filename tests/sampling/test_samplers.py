"""Every fast path has the reference's distribution."""

import flax.linen as nn
import jax
import numpy as np
import pytest
from scipy import stats
from support import KEY, assert_rates_match, linear, random_variables, reference_votes, slow_but

import smoothjax as sj
from smoothjax.backend import policy
from smoothjax.models import MLP

N = 60_000


def by_unit(params):
    rng = np.random.default_rng(1)
    return jax.tree.map(lambda w: np.float32(rng.uniform(0, 0.5, w.shape[-1:])), params)


def one_leaf_a_layer(params):
    layers = {"Dense_0": {"kernel": None, "bias": 0.6}, "Dense_1": None}
    return {"params": layers | {"Dense_2": {"kernel": 0.3, "bias": None}}}


def rank_one(params):
    first = params["params"]["Dense_0"]
    first["kernel"] = np.outer(first["kernel"][:, 0], [1, -1, 0, 2]).astype(np.float32)
    return 0.1


CASES = {
    "biases": (MLP((4, 5), 3), 20, lambda p: 0.2),
    "no biases": (MLP((4, 5), 3, use_bias=False), 20, lambda p: 0.2),
    "normalised": (MLP((4, 5), 3, mean=0.4, std=0.3), 20, lambda p: 0.08),
    "relative tree": (MLP((4, 5), 3), 20, lambda p: sj.relative_sigma(p, 0.5)),
    "levels by unit": (MLP((4, 5), 3), 20, by_unit),
    "noiseless leaves": (MLP((4, 5), 3), 20, one_leaf_a_layer),
    "rank-deficient": (MLP((4, 5), 3), 20, rank_one),
    "input noise only": (MLP((4, 5), 3), 20, lambda p: 0),
    "fewer inputs than units": (MLP((6,), 3), 2, lambda p: 0.3),
    "d = k + 1": (MLP((4,), 3), 5, lambda p: 0.3),
    "d = k + 2, one chi-square degree": (MLP((1,), 2), 3, lambda p: 0.5),
    "no hidden layer": (MLP((), 3), 30, lambda p: 0.3),
}


@pytest.mark.parametrize("case", slow_but(CASES, "normalised"))
def test_fast_samplers_match_the_reference(case):
    model, size, make_noise = CASES[case]
    params = random_variables(model, (size,), scale=2)
    noise = make_noise(params)
    x = np.random.default_rng(2).normal(size=(3, size)) * [[0], [0.3], [1]]
    reference = reference_votes(model, params, x, 0.5, noise, N)
    for sampler in ("dense", "shared"):
        counts = sj.sample_votes(jax.random.key(1), model, params, x, 0.5, noise, 3 * N, sampler)
        assert (counts.sum(1) == 3 * N).all()
        assert_rates_match(counts, reference, 3 * N, N)


@pytest.mark.parametrize("size", [4, 7])
@pytest.mark.slow
def test_dense_gets_the_length_of_the_noisy_input_right(size):
    # Here the vote turns on |x + v|, so that one chi-square degree too many or too few shows.
    rng, n = np.random.default_rng(0), 400_000
    kernel, x = 0.2 * rng.normal(size=(size, 2)), rng.normal(size=(3, size)) * [[0], [0.5], [1]]
    params = {"params": {"Dense_0": {"kernel": kernel, "bias": np.array([0.0, 4.0])}}}
    noise = {"params": {"Dense_0": {"kernel": 1.0, "bias": None}}}
    noisy = x + rng.normal(size=(n, 1, size))
    margin = (noisy @ kernel @ [-1, 1] + 4) / (np.sqrt(2) * np.linalg.norm(noisy, axis=-1))
    counts = sj.sample_votes(KEY, MLP((), 2), params, x, 1.0, noise, n, "dense")
    assert_rates_match(counts[:, 1], stats.norm.cdf(margin).sum(0), n, n)


@pytest.mark.slow
def test_the_accelerator_layout_gives_the_same_votes(trained, digits):
    x = digits[1].inputs(slice(5))
    expected = sj.sample_votes(KEY, *trained, x, 0.25, 0.1, 700)
    with policy.using(policy.Policy(2**32)):
        assert np.abs(sj.sample_votes(KEY, *trained, x, 0.25, 0.1, 700) - expected).max() <= 1


class ConvNet(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.BatchNorm(use_running_average=True)(nn.Conv(3, (3, 3), 2)(x))
        return nn.Dense(3)(nn.relu(x).reshape(len(x), -1))


def test_shared_matches_the_reference_on_convolutions():
    params = random_variables(ConvNet(), (4, 4, 1))
    x = np.random.default_rng(0).normal(size=(2, 4, 4, 1))
    shared, reference = (
        sj.sample_votes(KEY, ConvNet(), params, x, 0.5, 0.2, 8000, sampler)
        for sampler in ("shared", "reference")
    )
    assert_rates_match(shared, reference, 8000, 8000)


@pytest.mark.slow
def test_a_block_cut_into_uneven_tiles_votes_as_its_images_do_in_small_batches():
    shape = (64, 64, 1)  # 16 to a tile, so 37 images make three tiles of 13
    params = random_variables(ConvNet(), shape)
    x = np.random.default_rng(0).normal(size=(37, *shape))
    tiled, plain = (
        sj.sample_votes(KEY, ConvNet(), params, x, 0.5, 0.01, 40, "shared", batch_size)
        for batch_size in (37, 8)
    )
    assert len(np.unique(plain, axis=0)) > 10
    np.testing.assert_array_equal(tiled, plain)


@pytest.mark.parametrize("sampler", ["reference", "shared", "dense"])
@pytest.mark.parametrize(("sigma", "weight_sigma"), [(0.7, 0), (0, 0.4)])
@pytest.mark.slow
def test_rates_match_the_closed_form_of_a_linear_classifier(sampler, sigma, weight_sigma):
    model = MLP((), 2, mean=0.2, std=0.5)
    params = random_variables(model, (6,))
    kernel, bias = (params["params"]["Dense_0"][leaf] @ [-1, 1] for leaf in ("kernel", "bias"))
    x = np.random.default_rng(3).normal(0.2, 0.6, (4, 6))
    h = (x - 0.2) / 0.5
    variance = (sigma / 0.5) ** 2 * kernel @ kernel + 2 * weight_sigma**2 * ((h * h).sum(1) + 1)
    p = stats.norm.cdf((h @ kernel + bias) / np.sqrt(variance))
    counts = sj.sample_votes(KEY, model, params, x, sigma, weight_sigma, N, sampler)
    assert (np.abs(counts[:, 1] / N - p) < 4.5 * np.sqrt(p * (1 - p) / N) + 1 / N).all()


@pytest.mark.parametrize("sampler", ["shared", "dense"])
@pytest.mark.slow
def test_votes_ignore_batch_size_and_neighbours(sampler, trained, digits):
    x = digits[1].inputs(slice(37))

    def votes(x, batch_size=None):
        return sj.sample_votes(KEY, *trained, x, 0.3, 0.05, 301, sampler, batch_size)

    expected = votes(x)
    assert (expected.max(1) < 301).any()
    np.testing.assert_array_equal(votes(x, 7), expected)
    np.testing.assert_array_equal(votes(x[::-1]), expected[::-1])
    np.testing.assert_array_equal(votes(x[20:21]), expected[20:21])


@pytest.mark.slow
def test_the_reference_gives_each_input_its_own_draws():
    arguments = KEY, linear, np.eye(2), np.zeros((4, 2)), 1.0, 0.1, 1000
    assert len(set(sj.sample_votes(*arguments, "reference")[:, 0])) > 1
    assert len(set(sj.sample_votes(*arguments, "shared")[:, 0])) == 1


@pytest.mark.parametrize("sampler", ["reference", "shared", "dense"])
def test_ties_go_to_one_class_and_nan_to_none(sampler):
    model, x = MLP((4,), 3), np.ones((2, 8))
    zeros = jax.tree.map(np.zeros_like, random_variables(model, (8,)))
    counts = sj.sample_votes(KEY, model, zeros, x, 0.5, 0, 50, sampler)
    assert counts.tolist() == [[50, 0, 0]] * 2
    for layer, leaf in (("Dense_1", "bias"), ("Dense_0", "bias")):
        broken = jax.tree.map(np.copy, zeros)
        broken["params"][layer][leaf][1] = np.nan
        with pytest.warns(sj.SmoothjaxWarning, match="NaN"):
            cert = sj.certify(KEY, model, broken, x, 0.5, 0, n0=10, n=50, sampler=sampler)
        assert (cert.n, cert.counts.sum()) == (50, 0)
        assert (cert.prediction == sj.ABSTAIN).all()


def test_noise_is_not_clipped_and_keeps_its_tails_for_16_bit_inputs():
    def far_below(w, x):
        return jax.numpy.concatenate([0 * x, -3.2 - x], 1)

    x = jax.numpy.zeros((1, 1), "bfloat16")
    count = sj.sample_votes(KEY, far_below, None, x, 1.0, 0, 200_000)[0, 1]
    expected = 200_000 * stats.norm.cdf(-3.2)
    assert abs(count - expected) < 4.5 * np.sqrt(expected)


@pytest.mark.parametrize(("weight_sigma", "steps"), [("2%", [1, 1, 1, 1, 2]), (0, [1, 2, 5, 3, 2])])
def test_the_last_undecided_inputs_share_a_draw_of_many_weights(weight_sigma, steps):
    model, params, _ = sj.load_model("pretrained:cifar10-0.25")
    with policy.using(policy.CpuPolicy(2**32)):
        g = sj.Smoothed(model, params, 0.25, weight_sigma)
        voter = g.voter(np.zeros((1, 32, 32, 3), np.float32))
    left = np.array([1, 2, 5, 7, 19])
    blocks = [voter.shrunk_layout(1024, count, 4096).inputs for count in left]
    assert (-(-left // blocks)).tolist() == steps
