"""The CPU's rewrites and compiler options give the values and gradients of the plain path."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import KEY, random_variables

import smoothjax as sj
from smoothjax.backend import compiling, cpu_rewrites, jaxprs, policy

pytestmark = pytest.mark.quick_compile
CPU, CONVOLUTIONAL = policy.CpuPolicy(2**30), policy.Workload(1, True)
NHWC, NCHW = ("NHWC", "HWIO", "NHWC"), ("NCHW", "OIHW", "NCHW")


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def value_and_gradients(function, *arguments):
    y, pull_back = jax.vjp(function, *arguments)
    return y, *pull_back(jnp.sin(jnp.arange(y.size, dtype=y.dtype)).reshape(y.shape))


def assert_rewritten_alike(function, forms, *arguments, gone):
    rewritten = jaxprs.rewritten(function, cpu_rewrites.rewriter(forms, final=True))
    assert gone in str(jax.make_jaxpr(function)(*arguments))
    assert gone not in str(jax.make_jaxpr(rewritten)(*arguments))
    pairs = (
        jax.jit(functools.partial(value_and_gradients, f))(*arguments)
        for f in (rewritten, function)
    )
    for ours, plain in zip(*pairs, strict=True):
        np.testing.assert_allclose(ours, plain, atol=1e-4 * max(1, np.abs(plain).max() / 10))


@pytest.mark.parametrize(
    ("form", "images", "kernel", "padding", "layout", "gone"),
    [
        (cpu_rewrites.banded_product, (8, 7, 9, 2), (3, 5, 2, 6), 0, NHWC, "conv_general"),
        (cpu_rewrites.banded_product, (8, 2, 7, 9), (6, 2, 5, 5), 0, NCHW, "conv_general"),
        (cpu_rewrites.several_pixels, (2, 5, 8, 3), (3, 3, 3, 6), 1, NHWC, "window_strides=(1, 1)"),
        (
            cpu_rewrites.several_pixels,
            (2, 16, 5, 10),
            (6, 16, 3, 3),
            0,
            NCHW,
            "window_strides=(1, 1)",
        ),
    ],
)
def test_convolutions(form, images, kernel, padding, layout, gone):
    @jax.jit
    def convolve(x, kernel):
        return jax.lax.conv_general_dilated(
            x, kernel, (1, 1), [(padding,) * 2] * 2, None, None, layout
        )

    assert_rewritten_alike(convolve, [form], normal(*images), normal(*kernel), gone=gone)


def test_a_convolution_over_whole_patches():
    def convolve(x, kernel):
        return jax.lax.conv_general_dilated(x, kernel, (4, 5), "VALID", None, None, NCHW)

    assert_rewritten_alike(convolve, [], normal(2, 3, 8, 15), normal(6, 3, 4, 5), gone="conv_gen")


@pytest.mark.parametrize("layout", [NHWC, NCHW])
@pytest.mark.parametrize(
    ("side", "padding", "stride", "spread"),
    [
        (2, (1, 1), 1, 1),
        (1, (1, 1), 2, 1),
        (2, (2, -1), 1, 2),
        (5, (1, 2), 1, 1),
        (4, (2, 2), 1, 1),
    ],
)
def test_images_smaller_than_the_kernel_stay_off_the_slow_path(
    layout, side, padding, stride, spread
):
    # In the last two cases, it is the kernel's gradient whose images are the smaller.
    def convolve(x, kernel):
        return jax.lax.conv_general_dilated(
            x, kernel, (stride,) * 2, [padding] * 2, (spread,) * 2, None, layout
        )

    x, kernel = normal(4, side, side, 8), normal(3, 3, 8, 16)
    if layout == NCHW:
        x, kernel = x.transpose(0, 3, 1, 2), kernel.transpose(3, 2, 0, 1)
    plain = functools.partial(value_and_gradients, convolve)
    tuned = functools.partial(value_and_gradients, CPU.tuned(convolve, CONVOLUTIONAL, True))
    program = CPU.compile_gradient(tuned, CONVOLUTIONAL, x, kernel)
    assert "rhs_reversal" not in program.as_text()
    for ours, expected in zip(program(x, kernel), plain(x, kernel), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-4)


def test_channels_first_becomes_channels_last():
    def convolve(x, kernel):
        return jax.lax.conv_general_dilated(x, kernel, (2, 1), "SAME", None, (1, 2), NCHW, 2)

    arguments = normal(2, 4, 7, 9), normal(6, 2, 3, 2)
    assert_rewritten_alike(convolve, [], *arguments, gone="lhs_spec=(0, 1, 2, 3)")


@pytest.mark.parametrize(
    "change",
    [{"strides": 2}, {"kernel_dilation": 2}, {"feature_group_count": 2}, {"input_dilation": 2}],
)
def test_other_convolutions_are_left_alone(change):
    layer, x = nn.Conv(4, (5, 5), padding=0, **change), normal(8, 12, 12, 2)
    params = random_variables(layer, x.shape[1:])
    forms = [cpu_rewrites.banded_product, cpu_rewrites.several_pixels]
    rewritten = jaxprs.rewritten(layer.apply, cpu_rewrites.rewriter(forms, final=True))
    np.testing.assert_allclose(rewritten(params, x), layer.apply(params, x), atol=1e-6)


@pytest.mark.parametrize("pool", [nn.max_pool, nn.avg_pool])
@pytest.mark.parametrize("window", [(2, 2), (3, 2)])
def test_pooling(pool, window):
    assert_rewritten_alike(
        lambda x: pool(x, window, window), [], normal(2, 7, 9, 3), gone="reduce_window"
    )


def test_sums_over_pixels():
    assert_rewritten_alike(
        lambda x: x.mean((0, 1, 2)), [], normal(8, 9, 10, 7), gone="axes=(0, 1, 2)"
    )


def test_a_materialized_array_has_the_same_values_and_gradient():
    x, keep = np.float32([[1, -2], [3, 4]]), cpu_rewrites.materialized
    np.testing.assert_array_equal(jax.jit(jax.vmap(keep))(x), x)
    np.testing.assert_array_equal(jax.grad(lambda x: (keep(x) ** 2).sum())(x), 2 * x)


@pytest.mark.parametrize("rank", [0, 1, 6])
@pytest.mark.quick_compile(False)
def test_qr_is_lapacks(rank):
    matrix = (
        normal(20, 6) if rank == 6 else np.outer(normal(20), [1, -1, 0, 2, 0, 0]) * np.float32(rank)
    )
    basis, triangle = jax.jit(cpu_rewrites.householder_qr)(matrix.astype(np.float32))
    np.testing.assert_allclose(basis.T @ basis, np.eye(6), atol=1e-5)
    np.testing.assert_allclose(basis @ triangle, matrix, atol=1e-5)
    if rank == 6:
        np.testing.assert_allclose(basis, np.linalg.qr(matrix)[0], atol=1e-5)


def test_the_dense_sampler_calls_no_lapack(trained, digits):
    def votes(x):
        return sj.sample_votes(KEY, *trained, x, 0.25, 0.01, 128)

    assert "lapack" not in jax.jit(votes).lower(digits[1].x[:1]).as_text()


class Residual(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.Conv(16, (3, 3))(x)
        for _ in range(2):
            y = nn.relu(nn.Conv(16, (3, 3))(x))
            x = nn.relu(x + nn.BatchNorm(False)(nn.Conv(16, (3, 3), use_bias=False)(y)))
        return nn.Dense(3)(nn.gelu(nn.Conv(8, (3, 3), 2)(x)).mean((1, 2)))


def gradients(variables, x):
    def logits(params, x):
        return Residual().apply(variables | {"params": params}, x, mutable="batch_stats")[0]

    return value_and_gradients(logits, variables["params"], x)


@pytest.mark.quick_compile(False)
def test_a_whole_network_on_the_tuned_path():
    arguments = random_variables(Residual(), (12, 12, 3)), normal(8, 12, 12, 3)
    tuned = CPU.compile_gradient(gradients, CONVOLUTIONAL, *arguments)
    assert ("onednn$" in tuned.as_text()) == compiling.has_onednn()
    close = functools.partial(np.testing.assert_allclose, atol=2e-5)
    jax.tree.map(close, tuned(*arguments), jax.jit(gradients)(*arguments))


def test_an_option_that_xla_rejects_is_left_out(monkeypatch):
    monkeypatch.setattr(compiling, "has_onednn", lambda: True)
    monkeypatch.setattr(compiling, "ONEDNN", {"xla_cpu_no_such_option": True})
    with pytest.raises(jax.errors.JaxRuntimeError, match="no_such_option"):
        jax.jit(jnp.sin).lower(1.0).compile(compiling.ONEDNN)
    assert CPU.compile(jnp.square, CONVOLUTIONAL, np.float32(3))(np.float32(3)) == 9
