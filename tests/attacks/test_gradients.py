"""An attack follows its own model's gradient, in the right norm, within its memory."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import KEY, linear, ok, random_variables, refused

import smoothjax as sj
from smoothjax.backend import policy

pytestmark = pytest.mark.quick_compile

EYE, X = np.eye(2, dtype=np.float32), np.float32([[0.7, 0.3]])


@jax.custom_jvp
def straight_through(x):
    return jnp.round(x)


straight_through.defjvps(lambda change, *_: change)


def test_twins_that_differ_in_their_derivative_alone():
    for rounding, moves in ((jax.jit(lambda x: jnp.round(x)), False), (straight_through, True)):

        def model(w, x, rounding=rounding):
            return rounding(8 * x) @ w

        moved = sj.attack(KEY, model, EYE, X, [0], 0.5, sigma=0.1, weight_sigma=0, steps=2)
        base = sj.training.attack_base(KEY, model, EYE, X, [0], 0.1, method="fgm")
        g = sj.Smoothed(model, EYE, 0.1, 0)
        g.logits(KEY, X)
        gradient = jax.grad(lambda x, g=g: g.logits(KEY, x).sum())(X)
        assert [(moved != X).any(), (base != X).any(), gradient.any()] == [moves] * 3


def test_twins_that_differ_in_a_stopped_gradient():
    for wrap, moves in ((jax.lax.stop_gradient, False), (lambda x: x, True)):
        moved = sj.training.attack_base(
            KEY, lambda w, x, wrap=wrap: wrap(x) @ w, EYE, X, [0], 0.1, method="fgm"
        )
        assert (moved != X).any() == moves


@pytest.mark.parametrize("noise", ["laplace", "uniform"])
def test_an_l1_noise_is_attacked_in_l1(noise):
    kernel = np.float32([0, 1]) * np.linspace(0.5, 1, 16, dtype=np.float32)[:, None]
    x, options = (
        np.full((1, 16), 0.1, np.float32),
        {"sigma": 0.5, "weight_sigma": 0, "noise": noise},
    )
    true = (x @ kernel)[0, 1]  # The L1 distance to the boundary, as the largest weight is 1.
    (found,) = sj.attack_radius(KEY, linear, kernel, x, [1], **options)
    assert true <= found < 1.4 * true
    moved = sj.attack(KEY, linear, kernel, x, [1], 0.5, **options)
    assert np.abs(moved - x).sum() == pytest.approx(0.5, rel=1e-4)


def test_the_command_checks_its_inputs_as_certify_does(saved_model, digits, tmp_path):
    x, y, results = digits[1].x, digits[1].labels, []
    np.savez(wide := tmp_path / "wide.npz", x=255 * x, y=y)
    message = refused("certify", wide, saved_model, 0.25, tmp_path / "log")
    assert refused("attack", wide, saved_model, "--epsilon", 0.1) == message
    assert refused("bound", saved_model, wide) == message
    for least in (0, -3e-8, -0.01):
        np.savez(tmp_path / "a.npz", x=np.where(np.arange(x.size).reshape(x.shape), x, least), y=y)
        results.append(ok("attack", tmp_path / "a.npz", saved_model, "--epsilon", 0.1).stdout)
    assert len(set(results)) == 1


@pytest.mark.slow
def test_on_an_accelerator_a_step_fits_in_memory(monkeypatch):
    hardware, model = policy.Policy(2**31), sj.models.CifarResNet(8)
    params, x = random_variables(model, (32, 32, 3)), np.zeros((1000, 32, 32, 3), np.float32)

    def measure(self, function, work, *arguments):
        raise StopIteration(self.compile(function, work, *arguments).memory_analysis())

    monkeypatch.setattr(policy.Policy, "compile_gradient", measure)
    with policy.using(hardware), pytest.raises(StopIteration) as stop:
        sj.attack(KEY, model, params, x, [0] * 1000, 0.5, sigma=0.25, weight_sigma=0.01)
    assert stop.value.value.temp_size_in_bytes < hardware.memory / 4
    with policy.using(policy.Policy(80 * 2**30)):
        voter = sj.Smoothed(model, params, 0.25, 0.01).voter(x[:1])
    assert voter.layout(1, 100_000).draws <= 32
