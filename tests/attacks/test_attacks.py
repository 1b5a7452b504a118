import jax
import numpy as np
import pytest
from support import KEY, linear

import smoothjax as sj
from smoothjax import training
from smoothjax.attacks import gradient as attacks
from smoothjax.training import Recipe
from smoothjax.training.objectives import s2o

pytestmark = pytest.mark.quick_compile
RNG = np.random.default_rng(0)
W, X = RNG.normal(size=(6, 2)).astype(np.float32), RNG.random((5, 6), np.float32)
DIRECTION, Y = W[:, 1] - W[:, 0], np.zeros(5, int)


@pytest.mark.parametrize("method", ["fgm", "pgd"])
@pytest.mark.parametrize(("norm", "order"), [("l2", 2), ("linf", np.inf)])
def test_attacks_stay_in_the_ball_and_reach_the_linear_optimum(method, norm, order):
    options = {"norm": norm, "method": method, "steps": 40, "step_size": 0.1}
    delta = training.attack_base(KEY, linear, W, X, Y, 0.3, clip=None, **options) - X
    best = np.sign(DIRECTION) if norm == "linf" else DIRECTION / np.linalg.norm(DIRECTION)
    np.testing.assert_allclose(delta, np.tile(0.3 * best, (5, 1)), atol=1e-3)
    clipped = np.asarray(training.attack_base(KEY, linear, W, X, Y, 0.3, **options))
    assert 0 <= clipped.min() <= clipped.max() <= 1
    start = attacks.random_start(jax.random.split(KEY, 5), X, 0.3, norm)
    for offset in (delta, clipped - X, start):
        assert np.linalg.norm(offset, order, axis=1).max() <= 0.3 + 1e-6


def test_a_flat_loss_moves_nothing():
    np.testing.assert_array_equal(training.fgm(lambda x, _: 0 * x.sum(1), X, 0.3, norm="l2"), X)


@pytest.mark.slow
def test_the_smoothed_attack_finds_the_true_radius_of_a_linear_model():
    y = (X @ W).argmax(1)
    truth = np.abs(X @ DIRECTION) / np.linalg.norm(DIRECTION)
    found = sj.attack_radius(KEY, linear, W, X, y, sigma=0.25, weight_sigma=0, n=20_000, rounds=9)
    assert (found >= truth).all()
    np.testing.assert_allclose(found, truth, atol=0.03)


@pytest.mark.slow
def test_the_attack_fails_inside_certified_radii_and_succeeds_further_out(trained, digits):
    model, params = trained[0].clone(provenance=None), trained[1]
    noise = {"sigma": 0.25, "weight_sigma": sj.relative_sigma(params, 0.05)}
    cert = sj.certify(KEY, model, params, digits[1].x, n=10_000, **noise)
    x, y, radius = (a[cert.radius > 0] for a in (digits[1].x, cert.prediction, cert.radius))
    assert len(x) >= 200

    def changed(epsilon):
        moved = sj.attack(jax.random.key(1), model, params, x, y, epsilon, **noise)
        assert (np.linalg.norm((moved - x).reshape(len(x), -1), axis=1) <= epsilon + 1e-5).all()
        answer = sj.predict(jax.random.key(2), model, params, moved, n=10_000, **noise)
        return np.mean((answer != y) & (answer != sj.ABSTAIN))

    assert changed(radius) == 0
    assert changed(1.5 * radius + 0.1) > 0.8


@pytest.mark.slow
def test_adversarial_objectives_beat_plain_training_and_s2o_lowers_its_target(digits):
    model = sj.models.MLP((64,), mean=0.3, std=0.4)
    plain = Recipe(0, epochs=20, batch_size=64, learning_rate=0.05)
    robust = plain.replace(objective="adversarial", objective_options={"epsilon": 0.15, "steps": 3})
    recipes = {
        "plain": plain,
        "adversarial": robust,
        "exact": robust.replace(s2o="exact"),
        "trades": robust.replace(objective="trades", objective_options=robust.objective_options),
    }
    params = {
        name: sj.train(KEY, model, digits[0], recipe).params for name, recipe in recipes.items()
    }
    scores = {
        name: training.attacked_accuracy(KEY, model, p, digits[1], 0.15)
        for name, p in params.items()
    }
    for name in ("adversarial", "exact", "trades"):
        assert scores[name].clean >= scores[name].attacked > scores["plain"].attacked + 0.15

    def penalty(name):
        found = sj.bounds.laplace_correlation(KEY, model, params[name], digits[1].x, ["Dense_1"])
        return np.square(found["Dense_1"].input_correlation).sum()

    assert penalty("exact") < penalty("adversarial")


def test_the_exact_penalty_has_its_closed_form():
    rows = RNG.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 50_000)
    assert training.s2o_penalty(rows, damping=1e-6) == pytest.approx(2 + 2 * 0.36, abs=0.03)


def test_soft_labels_favour_the_least_correlated_class():
    labels = s2o.soft_labels(np.float32([[2, 1, 0], [1, 1, 0]]))  # The first row of M is 5, 3, 0.
    np.testing.assert_allclose(labels[0], [0.2, 0.8 * 2 / 7, 0.8 * 5 / 7], rtol=1e-6)
    np.testing.assert_allclose(labels[2], [0.4, 0.4, 0.2], rtol=1e-6)


@pytest.mark.parametrize("steps", [1, 2, 3])
def test_an_unrolled_attack_compiles_to_no_loop(steps):
    def attack(x):
        return attacks.pgd(lambda x, _: jax.numpy.sin(x).sum(1), x, 0.1, steps=steps, unroll=True)

    assert "while" not in jax.jit(attack).lower(X).as_text()
