"""The dense sampler on users' own networks: exact where it rewrites, and explicit elsewhere."""

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from support import (
    KEY,
    assert_rates_match,
    random_variables,
    reference_votes,
    seeded_torch,
    slow_but,
)

import smoothjax as sj
from smoothjax.backend import policy

N, WIDTH = 40_000, 4
X = np.float32(np.random.default_rng(2).normal(size=(3, 8)) * [[0.1], [0.5], [1]])


def assert_exact(model, params, noise, x=X, sigma=0.5, n=N):
    """The explanation of "auto", once its rates are seen to be the reference's."""
    g = sj.Smoothed(model, params, sigma, noise)
    reference = reference_votes(model, params, x, sigma, noise, n)
    counts = g.sample_votes(jax.random.key(1), x, 3 * n)
    assert (counts.sum(1) == 3 * n).all()
    assert_rates_match(counts, reference, 3 * n, n)
    return g.explain(x)


def looped(w, h):
    return jax.lax.scan(lambda h, _: (jnp.tanh(h @ w), None), h, length=2)[0]


def over_tokens(w, h):
    return (jnp.stack([h, h[:, ::-1]], 1) @ w).sum(1)


def in_bfloat16(w, h):
    return (h.astype("bfloat16") @ w.astype("bfloat16")).astype(h.dtype)


# (kernel, bias, h) -> h, then what is said of the kernel and of the bias. None means fast.
NO_LAYER = "not the bias of a layer"
BLOCKS = {
    "plain": (lambda w, b, h: h @ w + b, None, None),
    "transposed": (lambda w, b, h: b + (w @ h.T).T, None, None),
    "in heads": (
        lambda w, b, h: jnp.einsum("bij,kji->bk", h.reshape(-1, 2, 2), w.reshape(WIDTH, 2, 2)) + b,
        None,
        None,
    ),
    "jitted": (jax.jit(jax.checkpoint(lambda w, b, h: h @ w + b)), None, None),
    "residual": (lambda w, b, h: h + (h @ w + b), None, None),
    "gated": (lambda w, b, h: (lambda y: y * jax.nn.sigmoid(y + b))(h @ w), None, NO_LAYER),
    "normed": (lambda w, b, h: jax.nn.standardize(h @ w) * (1 + b), None, NO_LAYER),
    "gain": (lambda w, b, h: (h @ w) * b, None, "goes into mul"),
    "bias twice": (lambda w, b, h: h @ w + b + b, None, "more than once"),
    "tied": (lambda w, b, h: jnp.tanh(h @ w) @ w.T + b, "more than once", NO_LAYER),
    "cancelling": (lambda w, b, h: h @ w - (0.9 * h) @ w + b, "more than once", NO_LAYER),
    "masked": (lambda w, b, h: h @ (w * np.tri(WIDTH, dtype="f")) + b, "into mul", NO_LAYER),
    "sliced": (lambda w, b, h: h[:, :1] @ w[:1] + b, "into slice", NO_LAYER),
    "tokens": (lambda w, b, h: over_tokens(w, h) + b, "several rows", NO_LAYER),
    "looped": (lambda w, b, h: looped(w, h) + b, "loop", NO_LAYER),
    "rounded": (lambda w, b, h: in_bfloat16(w, h) + b, "narrower", NO_LAYER),
}
ACTIVATIONS = {"relu": nn.relu, "gelu": nn.gelu, "tanh": jnp.tanh, "none": lambda h: h}
SPREAD = np.linspace(0.3, 2, 8, dtype=np.float32)
# x -> h, and whether the input noise may take the shortcut through the first layer.
ENTRIES = {
    "bare": (lambda x: x, True),
    "scaled": (lambda x: (0.4 - x) / 0.3, True),
    "by feature": (lambda x: (x - SPREAD) / SPREAD, True),
    "turned": (lambda x: (x * SPREAD).reshape(-1, 2, 4).swapaxes(1, 2).reshape(-1, 8), True),
    "clipped": (lambda x: jnp.clip(x, 0, 1), False),
    "inverted": (lambda x: 3 / (x + 4), False),
    "squared": (lambda x: x * x, False),
    "quantised": (lambda x: x.astype("bfloat16").astype(x.dtype), False),
}


def network(entry, blocks, activation, seed=0):
    rng = np.random.default_rng(seed)
    shapes = {"first": (8, WIDTH), "last": (WIDTH + 1, 3)}
    for i in range(len(blocks)):
        shapes |= {f"w{i}": (WIDTH, WIDTH), f"b{i}": (WIDTH,)}

    def model(p, x):
        h = ACTIVATIONS[activation](ENTRIES[entry][0](x) @ p["first"])
        for i, block in enumerate(blocks):
            h = ACTIVATIONS[activation](BLOCKS[block][0](p[f"w{i}"], p[f"b{i}"], h))
        # The constant unit keeps the votes mixed where the others have died.
        return jnp.pad(h, ((0, 0), (0, 1)), constant_values=1) @ p["last"]

    return model, {name: np.float32(0.5 * rng.normal(size=size)) for name, size in shapes.items()}


def assert_said(found, name, why):
    assert (name in found.fast) if why is None else (why in found.explicit[name]), str(found)


@pytest.mark.parametrize("block", BLOCKS)
def test_only_provably_exact_products_are_rewritten(block):
    found = sj.Smoothed(*network("bare", [block], "none"), 0.5, 0.1).explain(X)
    for name, why in zip(("first", "w0", "b0"), (None, *BLOCKS[block][1:]), strict=True):
        assert_said(found, name, why)


@pytest.mark.parametrize("entry", ENTRIES)
def test_only_an_affine_entry_takes_the_shortcut(entry):
    found = sj.Smoothed(*network(entry, [], "relu"), 0.5, 0.1).explain(X)
    assert (found.sampler, found.input_shortcut) == ("dense", ENTRIES[entry][1])


@pytest.mark.slow
@settings(max_examples=10, phases=[Phase.generate])
@given(
    st.sampled_from(list(ENTRIES)),
    st.lists(st.sampled_from(list(BLOCKS)), min_size=1, max_size=3),
    st.sampled_from(list(ACTIVATIONS)),
    st.sampled_from(["absolute", "relative", "by input"]),
    st.integers(0, 99),
)
def test_random_networks_vote_as_the_reference_does(entry, blocks, activation, level, seed):
    model, params = network(entry, blocks, activation, seed)
    noise = sj.relative_sigma(params, 0.8) if level == "relative" else 0.4
    if level == "by input":
        noise = dict.fromkeys(params, 0.4) | {"w0": np.abs(params["w0"])}
    assert assert_exact(model, params, noise).sampler == "dense"


@pytest.mark.parametrize("case", slow_but(["turned normed", "scaled cancelling"], "turned normed"))
def test_mixed_networks_vote_as_the_reference_does(case):
    entry, block = case.split()
    assert assert_exact(*network(entry, [block], "tanh"), 0.4).explicit


@pytest.mark.slow
def test_an_input_that_also_goes_round_the_first_layer_keeps_its_own_noise():
    def model(w, x):
        return jnp.tanh(x @ w) + x[:, :3]

    found = assert_exact(model, np.eye(8, 3, dtype=np.float32), 0.3)
    assert found.fast
    assert not found.input_shortcut


class Own(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.BatchNorm(use_running_average=True, use_bias=False, use_scale=False)(x)
        return nn.Dense(3)(nn.gelu(nn.LayerNorm()(nn.Dense(WIDTH)(x))))


def in_torch():
    torch = seeded_torch()
    layers = torch.nn.Linear(8, WIDTH), torch.nn.SiLU(), torch.nn.Linear(WIDTH, 3)
    return sj.from_torch(torch.nn.Sequential(*layers), (8,))


def in_nnx():
    rngs = nnx.Rngs(0)
    layers = nnx.Linear(8, WIDTH, rngs=rngs), nnx.elu, nnx.Linear(WIDTH, 3, rngs=rngs)
    return nnx.Sequential(*layers), None


FRAMEWORKS = {
    "linen": lambda: (Own(), random_variables(Own(), (8,))),
    "nnx": in_nnx,
    "equinox": lambda: (eqx.nn.MLP(8, 3, WIDTH, 1, key=KEY), None),
    "pytorch": in_torch,
}


@pytest.mark.slow
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_every_framework_takes_the_fast_path(framework):
    model, params = FRAMEWORKS[framework]()
    found = assert_exact(model, params, 0.3)
    assert (len(found.fast), found.input_shortcut) == (4, True)
    relative = sj.relative_sigma(model if params is None else params, 0.7)
    assert len(assert_exact(model, params, relative, 4 * X).fast) == 2


class Headed(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.max_pool(nn.relu(nn.Conv(3, (3, 3))(x)), (2, 2), (2, 2))
        return nn.Dense(3)(nn.relu(nn.Dense(WIDTH)(x.reshape(len(x), -1))))


IMAGES = np.float32(np.random.default_rng(0).normal(size=(5, 4, 4, 1)))


def test_the_head_of_a_convolutional_network():
    found = assert_exact(Headed(), random_variables(Headed(), (4, 4, 1)), 0.3, IMAGES[:2], n=8000)
    assert len(found.fast) == 4
    assert "params/Conv_0/kernel: explicit, because it is a convolution's kernel" in str(found)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["head", "by feature", "clipped"])
def test_votes_depend_on_neither_layout_nor_neighbours(kind):
    model, params, x = Headed(), random_variables(Headed(), (4, 4, 1)), IMAGES
    if kind != "head":
        (model, params), x = network(kind, ["normed"], "relu"), X

    def votes(x, **options):
        return sj.sample_votes(KEY, model, params, x, 0.5, 0.3, 300, "dense", **options)

    expected = votes(x)
    assert (expected.max(1) < 300).all()
    np.testing.assert_array_equal(votes(x[1:2], batch_size=7), expected[1:2])
    np.testing.assert_array_equal(jax.jit(votes)(x), expected)
    with policy.using(policy.Policy(2**32)):
        np.testing.assert_array_equal(votes(x), expected)


def through_python(w, x):
    return jax.pure_callback(np.tanh, x, x, vmap_method="expand_dims") @ w


@pytest.mark.parametrize(
    ("model", "noise", "reason"),
    [
        (lambda w, x: x @ w, np.arange(24.0).reshape(8, 3), "input axis"),
        (lambda w, x: x @ jnp.abs(w), 0.1, "goes into abs"),
        (lambda w, x: (x @ w).squeeze(), 0.1, "batch of one input"),
        (through_python, 0.1, "calls back"),
    ],
)
def test_dense_says_why_it_does_not_apply(model, noise, reason):
    params = np.ones((8, 3), np.float32)
    with pytest.raises(ValueError, match=reason):
        sj.sample_votes(KEY, model, params, X, 0.5, noise, 100, "dense")
    found = sj.Smoothed(model, params, 0.5, noise).explain(X)
    assert (found.sampler, found.fast) == ("shared", [])
    assert reason in str(found)


def test_a_class_masked_with_minus_infinity_loses_no_votes():
    def model(w, x):
        return jnp.where(np.arange(3) == 0, -jnp.inf, x @ w)

    counts = sj.sample_votes(KEY, model, np.eye(8, 3, dtype="f"), X, 0.5, 0.1, 200, "dense")
    assert not counts[:, 0].any()
    assert (counts.sum(1) == 200).all()


def test_a_large_offset_does_not_round_the_input_before_its_noise():
    # Rounded to the spacing near 2^20, which is 1/8, x = 0.06 would vote as x = 0 does.
    def model(w, x):
        return (x + 2.0**20) @ w - np.float32([2.0**20, 0])

    x, w = np.float32([[0.0], [0.06]]), np.float32([[1, 0]])
    low, high = sj.sample_votes(KEY, model, w, x, 0.25, 0, 4000, "dense")[:, 0]
    assert high - low > 250


@pytest.mark.slow
def test_an_overflow_of_the_squared_length_is_a_vote_for_no_class():
    def model(w, x):
        return (1e25 * jnp.tanh(x)) @ w

    with pytest.warns(sj.SmoothjaxWarning, match="NaN"):
        assert not sj.sample_votes(KEY, model, np.eye(8, 3, dtype="f"), X, 0.5, 0.1, 9).any()
