"""A NaN inside a model reaches its logits, whatever XLA fuses."""

import platform
from functools import partial

import flax.linen as nn
import jax
import numpy as np
import pytest
from support import KEY, random_variables, slow_but

import smoothjax as sj
from smoothjax.backend import compiling, jaxprs, nan_guards, policy
from smoothjax.sampling import counting


class Rectified(nn.Module):
    in_a_loop: bool

    @nn.compact
    def __call__(self, x):
        kernel = self.param("kernel", nn.initializers.zeros, (3, 3, 16, 16))

        def layer(x, _):
            layout = "NHWC", "HWIO", "NHWC"
            y = jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=layout)
            return nn.relu(y), None

        x, _ = jax.lax.scan(layer, x, length=2) if self.in_a_loop else layer(x, None)
        return nn.Dense(3)(x.mean((1, 2)))


@pytest.mark.parametrize("case", slow_but(["plain", "loop", "unguarded"], "plain"))
def test_a_fused_kernel_does_not_hide_a_nan(case, monkeypatch):
    model, x = Rectified(case == "loop"), np.ones((16, 16, 16, 16))
    if case == "unguarded":  # The policy must then do without oneDNN.
        monkeypatch.setattr(nan_guards, "PRODUCTS", ())
        x = x[:, :12]  # Another shape, so that no compiled program is reused.
    params = random_variables(model, x.shape[1:])
    params["params"]["kernel"].flat[0] = np.nan
    with pytest.warns(sj.SmoothjaxWarning, match="NaN"):
        assert not sj.sample_votes(KEY, model, params, x, 0.5, 0.1, 4).any()


@pytest.mark.slow
@pytest.mark.parametrize("in_a_loop", [False, True])
def test_votes_keep_onednn(in_a_loop):
    if (
        jax.__version_info__ < (0, 12, 1)
        or platform.machine() != "x86_64"
        or not sj.devices.on_cpu()
    ):
        pytest.skip("Only JAX 0.12.1 and later use oneDNN, on an x86 CPU.")
    model, x = Rectified(in_a_loop), np.ones((16, 16, 16, 16), np.float32)
    voter = sj.Smoothed(model, random_variables(model, x.shape[1:]), 0.5, 0.1).voter(x)
    block = voter.block(KEY, x, np.arange(16, dtype=np.int32), voter.layout(16, 4))
    work = voter.model.forward.workload
    program = policy.current().compile(counting.count, work, np.zeros(3, np.int32), block)
    assert "onednn$" in program.as_text()


def test_an_older_jax_is_not_given_onednns_options(monkeypatch):
    monkeypatch.setattr(jax, "__version_info__", (0, 12, 0))
    assert not compiling.has_onednn.__wrapped__()


def with_own_jvp(f, w, x):
    g = jax.custom_jvp(f)
    g.defjvp(lambda primals, tangents: jax.jvp(f, primals, tangents))
    return g(w, x)


def with_own_vjp(f, w, x):
    g = jax.custom_vjp(f)
    g.defvjp(lambda *primals: jax.vjp(f, *primals), lambda pull, change: pull(change))
    return g(w, x)


def in_while(f, w, x):
    def step(state):
        return state[0] + 1, f(w, x + state[0])

    return jax.lax.while_loop(lambda state: state[0] < 2, step, (0, 0 * x[:, :16]))[1]


NESTS = {
    "plain": lambda f, w, x: f(w, x),
    "scan": lambda f, w, x: jax.lax.map(lambda i: f(w, x + i), np.arange(2)).sum(0),
    "while": in_while,
    "cond": lambda f, w, x: jax.lax.cond(w[0, 0] > -9, f, lambda w, x: -f(w, x), w, x),
    "remat": lambda f, w, x: jax.checkpoint(f)(w, x),
    "jvp": with_own_jvp,
    "vjp": with_own_vjp,
    "deep": lambda f, w, x: NESTS["scan"](partial(NESTS["cond"], jax.checkpoint(f)), w, x),
}


@pytest.mark.parametrize("nest", slow_but(NESTS, "plain", "deep"))
def test_a_fused_reduction_does_not_hide_a_nan(nest):
    weights, x = np.ones((512, 16), np.float32), np.ones((16, 512), np.float32)
    broken, shift = weights.copy(), np.linspace(0, 0.01, 16, dtype=np.float32)
    broken[7, 3] = np.nan

    def layer(pool):
        return jax.jit(lambda w, x: pool(nn.relu(x[:, :, None] * w), 1) + shift)

    for pool in (jax.numpy.mean, jax.numpy.max):
        model = partial(NESTS[nest], layer(pool))
        with pytest.warns(sj.SmoothjaxWarning, match="NaN"):
            assert not sj.sample_votes(KEY, model, broken, x, 0.5, 0.1, 4).any()
        guarded = jaxprs.rewritten(model, nan_guards.around(("reduce_sum", "reduce_max")))
        np.testing.assert_allclose(guarded(weights, x), model(weights, x), rtol=1e-6)
