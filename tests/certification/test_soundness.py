"""Ways in which a certificate or a bound could claim more than the votes show."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import KEY, ROOT, linear, ok, refused

import smoothjax as sj
from smoothjax.backend import jaxprs
from smoothjax.procedures import Certify
from smoothjax.sampling.dense import Dense

pytestmark = pytest.mark.quick_compile


def test_no_radius_passes_five_sigma():
    n = 2 * 10**8  # No float32 normal passes 5.23, so a threshold there gets a unanimous vote.
    for runner_up in (False, True):
        assert 4.999 < Certify(n=n, runner_up=runner_up).radius(n, 0, 1.0)[0] <= 5
    assert sj.gaussian_radius(sj.lower_bound(n, n, 0.001), 1.0) <= 5
    assert sj.kl_radius(1 - 1e-16, 1.0) <= 5
    assert sj.gaussian_radius(0.5, 1.0, 1e-12) <= 2.5
    with pytest.raises(ValueError, match="past 5 sigma"):
        sj.certify_at(KEY, linear, np.eye(2), np.ones((1, 2)), 5.1, 1.0, 0, max_n=2 * 10**9)


@pytest.mark.slow
@pytest.mark.quick_compile(False)
def test_a_threshold_past_the_float32_tail():
    def threshold(_, x):
        return jnp.concatenate([5.23 - x, 0 * x], 1)

    cert = sj.certify(KEY, threshold, None, np.zeros((1, 1)), 1.0, 0, n=2 * 10**8, batch_size=2**16)
    assert 4.9 < cert.radius[0] <= 5


def as_tf32(_):
    """Rounds the operands of every product that allows it, as an accelerator would."""

    def rewrite(equation, operands):
        name, options = equation.primitive.name, equation.params
        if name == "dot_general" and "HIGHEST" not in str(options["precision"]):
            return jaxprs.bind(equation, [jax.lax.reduce_precision(a, 8, 10) for a in operands])
        if name == "jit":
            return jaxprs.evaluate(options["jaxpr"], operands, as_tf32)
        return None

    return rewrite


@pytest.mark.parametrize("size", [1, 6])
def test_noise_comes_before_any_relaxed_rounding(size):
    # TF32 holds 300 and 300.25, and nothing between. The boundary lies between the two inputs.
    kernel = np.zeros((size, 2), np.float32)
    kernel[0, 1] = 1
    params = {"params": {"Dense_0": {"kernel": kernel, "bias": np.float32([0, -300.125])}}}
    x = np.float32([[300.12], [300.13]]) * np.eye(1, size, dtype=np.float32)

    voter = sj.Smoothed(sj.models.MLP((), 2), params, 0.1, 1e-6, precision="default").voter(x)
    assert isinstance(voter.sampler, Dense)

    def votes(x, keys):
        step = voter.sampler.bind(
            voter.sampler.prepare(voter.model.operands), x, np.arange(2), voter.tally
        )
        return step(keys, np.ones(len(keys), bool))

    counts = jax.jit(jaxprs.rewritten(votes, as_tf32))(x, jax.random.split(KEY, 4096))
    np.testing.assert_allclose(counts[:, 1] / 4096, [0.48, 0.52], atol=0.035)


@pytest.mark.parametrize("level", [100, "5%"])
def test_weight_noise_that_nothing_gets_is_named(level, tmp_path):
    data, model = (np.eye(2), [0, 1]), lambda _, x: 9 * x
    with pytest.warns(sj.SmoothjaxWarning, match="nothing gets the noise"):
        sj.certify_dataset(
            KEY, model, None, data, tmp_path / "a", sigma=0.1, weight_sigma=level, n=20
        )


def test_training_data_is_never_held_out(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(300, 20)).astype(np.float32), rng.integers(0, 2, 300)
    np.savez("all.npz", x=x, y=y)
    np.savez("part.npz", x_test=np.float64(x[:100:-1]), y_test=y[:100:-1])
    np.savez("fresh.npz", x=-x, y=y)
    recipe = sj.training.Recipe(0.1, epochs=40, batch_size=50, learning_rate=0.03)
    sj.train(
        KEY, sj.models.MLP((64,), 2), sj.data.load_dataset("all.npz", "train"), recipe, out="m"
    )
    for file in ("all.npz", "part.npz"):
        assert "not held out" in refused("bound", "m", file, "--method", "held-out")
        text = ok("certify", file, "m", 0.1, f"{file}.tsv", "--N", 100).stdout
        assert "training examples" in text
        assert "no test accuracy" in text
        assert "test examples" not in text
    with pytest.raises(ValueError, match="not held out"):
        sj.bounds.held_out_bound(
            KEY, *sj.load_model("m")[:2], (x, y), [0], sigma=0.1, weight_sigma=0
        )
    assert "held-out" in ok("bound", "m", "fresh.npz", "--method", "held-out", "--N", 100).stdout


def test_a_released_model_knows_its_training_data(digits):

    model, params, _ = sj.load_model(ROOT / "tests/fixtures/format1/model")
    with pytest.raises(ValueError, match="not held out"):
        sj.bounds.held_out_bound(KEY, model, params, digits[0], [0], sigma=0.25, weight_sigma=0)
