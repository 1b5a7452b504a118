"""Each loss and its gradient, against the formula written out in float64 NumPy."""

import dataclasses
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special
from support import KEY, assert_trees_equal, slow_but

import smoothjax as sj
from smoothjax.training import S2O, CatRs, Macer, Net, Recipe, SmoothAdv, SmoothMix, Trades, network
from smoothjax.training.objectives.s2o import soft_labels
from smoothjax.training.resume import Run
from smoothjax.training.start import Start

pytestmark = pytest.mark.quick_compile

RNG, SIGMA, COPIES, CLASSES = np.random.default_rng(0), 0.2, 4, 3
X, W = np.float32(RNG.random((12, 4, 1))), np.float32(RNG.normal(size=(4, CLASSES)))
KEYS = jax.random.split(KEY, len(X))
TEACHER = np.float32(RNG.multinomial(4, [0.6, 0.3, 0.1], len(X)) / 4)  # It holds exact zeros.


def model(w, x, tanh=jnp.tanh):
    return 2 * tanh(x[..., 0] - 0.5) @ w


def f(w, x):
    return model(w, x, np.tanh)


Y = np.where(np.arange(len(X)) < 10, f(W, X).argmax(1), f(W, X).argmin(1))
START = Start.of(KEY, model, W, sj.data.ArraySplit(X, Y, CLASSES))


def net(w, ramp=1.0, start=START):
    return Net(model, {"params": w}, SIGMA, None, KEY, jnp.float32(ramp), start, TEACHER)


def ours(objective, w=W, **options):
    def total(w):
        losses, _ = objective(net(w, **options), KEYS, X, Y)
        return losses.sum(), losses

    gradient, losses = jax.jit(jax.grad(total, has_aux=True))(w)
    return losses, gradient


NOISE = np.float64(net(W).noise(*network.copies(KEYS, X, COPIES))).reshape(COPIES, *X.shape)


def uniforms(*shape):
    keys = network.fork(KEYS, network.MIXING)
    return np.float64([jax.random.uniform(key, shape) for key in keys])


def log_f(w, x):
    return special.log_softmax(f(w, x), -1)


def own(logs):
    return logs[..., np.arange(len(Y)), Y]


def kl(p, logs):
    return (special.xlogy(p, p) - p * logs).sum(-1)


def slope(function, point, cells):
    """Central differences of `function` along each of `cells`, stacked last."""
    return (
        np.stack([function(point + 1e-6 * c) - function(point - 1e-6 * c) for c in cells], -1)
        / 2e-6
    )


def length(v):
    return np.linalg.norm(v, axis=-2, keepdims=True)


def uphill(loss, x):
    gradient = slope(loss, x, np.eye(4)[..., None])[..., None]
    return gradient / length(gradient)


def within(x, centre, epsilon):
    return centre + (x - centre) * np.minimum(1, epsilon / length(x - centre))


def surprise(x):
    return -np.log(own(np.exp(log_f(W, x + NOISE)).mean(0)))


def assert_is(objective, formula):
    losses, gradient = ours(objective)
    np.testing.assert_allclose(losses, formula(np.float64(W)), atol=2e-4)
    expected = slope(
        lambda w: formula(w).sum(), np.float64(W), np.eye(W.size).reshape(-1, *W.shape)
    )
    np.testing.assert_allclose(gradient.ravel(), expected, atol=2e-3, rtol=1e-3)


def test_macer():
    def formula(w, gamma=3):
        z = special.softmax(16 * f(w, X + NOISE), -1).mean(0)
        xi = np.diff(special.ndtri(np.sort(z)[:, -2:]))[:, 0]
        hinge = np.where((z.argmax(1) == Y) & (xi <= gamma), gamma - xi, 0)
        assert 0 < np.count_nonzero(hinge) < np.count_nonzero(z.argmax(1) == Y)
        return -np.log(own(np.exp(log_f(w, X + NOISE)).mean(0))) + 4 * SIGMA / 2 * hinge

    assert_is(Macer(COPIES, gamma=3), formula)
    np.testing.assert_allclose(ours(Macer(COPIES), ramp=0.9)[0], surprise(X), atol=1e-5)


def test_smoothmix():
    far, share = np.float64(X), uniforms()[:, None] / 2
    for _ in range(3):
        far = np.clip(far + 0.3 * uphill(surprise, far), 0, 1)
    mixed = X + share[..., None] * (far - X)

    def formula(w):
        mean = np.exp(log_f(w, X + NOISE)).mean(0)
        gap = kl((1 - share) * mean + share / CLASSES, log_f(w, mixed + NOISE)).mean(0)
        return -own(log_f(w, X + NOISE)).mean(0) + 5 * (mean.argmax(1) == Y) * gap

    assert_is(SmoothMix(COPIES, 3, 0.3), formula)


def test_catrs():
    worst, moments = NOISE, {"axis": -2, "keepdims": True}
    for _ in range(2):
        step = uphill(lambda e: kl(TEACHER, log_f(W, X + e)), worst)
        worst = within(worst + 0.4 * step, NOISE, 0.4)
        worst = (worst - worst.mean(**moments)) / worst.std(**moments)
        worst = NOISE.mean(**moments) + NOISE.std(**moments) * worst
    np.testing.assert_allclose(length(worst), length(NOISE))
    share = (f(W, X + NOISE).argmax(-1) == Y).mean(0)
    kept = np.maximum(1, (uniforms(COPIES) < share[:, None]).sum(1))
    assert {1, COPIES} < set(kept)

    def formula(w):
        ordered = np.sort(-own(log_f(w, X + NOISE)), 0)
        easiest = np.array([ordered[:k, i].sum() for i, k in enumerate(kept)]) / COPIES
        return easiest + 2 * (kept == COPIES) * kl(TEACHER, log_f(w, X + worst)).max(0)

    assert_is(CatRs(COPIES, 2, 0.4, lam=2), formula)


@pytest.mark.parametrize("clip", [True, False])
def test_smoothadv(clip):
    moved = np.float64(X)
    for _ in range(2):
        moved = within(moved + 0.8 * uphill(surprise, moved), X, 0.8)
        moved = np.clip(moved, 0, 1) if clip else moved
    assert_is(SmoothAdv(0.8, 2, COPIES, clip), lambda w: -own(log_f(w, moved + NOISE)).mean(0))


def test_there_is_no_clamp_on_a_table():
    start = START._replace(split=sj.data.ArraySplit(X - 1, Y, CLASSES))
    assert_trees_equal(ours(SmoothAdv(), start=start), ours(SmoothAdv(clip=False)))


@pytest.mark.parametrize("objective", [Macer(), SmoothMix(), CatRs(), SmoothAdv()], ids=repr)
def test_saturated_logits_give_finite_losses_and_gradients(objective):
    for scale in (30, 1e4):
        assert all(np.isfinite(part).all() for part in ours(objective, scale * W))


def test_fast_s2o_with_trades_keeps_the_whole_beta_term():
    trades = Trades(0.2, steps=2)
    _, passes = jax.jit(lambda: trades(net(W), KEYS, X, Y))()
    logs = [special.log_softmax(np.float64(each.logits), -1) for each in passes]
    soft = sum(kl(soft_labels(p.logits)[Y], log) for p, log in zip(passes, logs, strict=True)) / 2
    expected = -0.7 * own(logs[1]) + 0.3 * soft + 6 * kl(np.exp(logs[1]), logs[0])
    np.testing.assert_allclose(ours(S2O(trades, "fast"))[0], expected, atol=1e-5)


@pytest.mark.parametrize(("classes", "share"), [(3, 0.2), (10, 0.2), (100, 0.02)])
def test_a_soft_label_keeps_less_for_itself_among_many_classes(classes, share):
    labels = soft_labels(np.float32(RNG.normal(size=(5, classes))))
    np.testing.assert_allclose(
        [np.diag(labels), labels.sum(1)], [[share] * classes, [1] * classes], 1e-5
    )


QUICK = Recipe(0.25, "5%", epochs=6, batch_size=64, learning_rate=0.03, penalty_weight=0.1)
OPTIONS = {
    "macer": {"copies": 4},
    "smoothmix": {"step_size": 0.25, "eta": 1},
    "catrs": {"epsilon": 0.25, "steps": 2},
}


def own_network(w, x):
    layout = "NHWC", "HWIO", "NHWC"
    x = jax.lax.conv_general_dilated(x - 0.3, w[0], (1, 1), "VALID", dimension_numbers=layout)
    return jax.nn.relu(x).reshape(len(x), -1) @ w[1]


@pytest.mark.slow
@pytest.mark.parametrize("name", OPTIONS)
def test_each_trains_a_users_convolutions_with_weight_noise_and_a_penalty(name, digits):
    recipe = QUICK.replace(objective=name, objective_options=OPTIONS[name], piece_size=32)
    start = [np.float32(RNG.normal(size=shape) / 4) for shape in ((3, 3, 1, 4), (144, 10))]
    params, _ = sj.train(KEY, own_network, digits[0], recipe, params=start)
    assert np.mean(own_network(params, digits[1].x).argmax(1) == digits[1].labels) > 0.8


@pytest.mark.parametrize("teacher", slow_but(["named", "trained"], "named"))
def test_catrs_resumes_with_its_teachers_votes(teacher, saved_model, digits, tmp_path, monkeypatch):
    options = OPTIONS["catrs"] | {"teacher": saved_model if teacher == "named" else None}
    recipe = QUICK.replace(objective="catrs", objective_options=options, penalty_weight=0)
    arguments, save = (KEY, sj.models.MLP((32,), mean=0.3, std=0.4), digits[0], recipe), Run.save

    def save_and_stop(run, *progress):
        save(run, *progress)
        if run.folder == tmp_path:
            raise KeyboardInterrupt

    expected = sj.train(*arguments)
    assert expected.history[-1]["accuracy"] > 0.6
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Run, "save", save_and_stop)
        sj.train(*arguments, out=tmp_path, checkpoint_seconds=0)
    monkeypatch.setattr(
        "smoothjax.training.teacher._rates", lambda *_: pytest.fail("It voted again.")
    )
    assert_trees_equal(sj.train(*arguments, out=tmp_path).params, expected.params)


def test_a_teacher_of_other_classes_is_refused(saved_model, digits):
    recipe = QUICK.replace(objective="catrs", objective_options={"teacher": saved_model})
    assert json.dumps(dataclasses.asdict(recipe))
    with pytest.raises(ValueError, match="teacher has 10 classes, and the model in training 12"):
        sj.train(KEY, sj.models.MLP((), 12), digits[0], recipe)
