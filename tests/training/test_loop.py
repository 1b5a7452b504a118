import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.stats import ks_2samp
from support import KEY, assert_trees_equal, random_variables

import smoothjax as sj
from smoothjax import devices
from smoothjax.models import MLP
from smoothjax.training import DivergedError, Recipe
from smoothjax.training.augment import augment
from smoothjax.training.feeding import Feeder
from smoothjax.training.start import Start
from smoothjax.training.step import Stepper

pytestmark = pytest.mark.quick_compile

QUICK = Recipe(0.25, epochs=8, batch_size=64, learning_rate=0.05)


def accuracy(model, params, split):
    return np.mean(model.apply(params, split.x).argmax(-1) == split.labels)


def test_smooth_training_gives_a_certifiable_model(trained, digits):
    cert = sj.certify(KEY, *trained, digits[1].x, 0.25, sj.relative_sigma(trained[1], 0.05), n=1000)
    assert np.mean((cert.prediction == digits[1].labels) & (cert.radius > 0.2)) > 0.75


@pytest.mark.parametrize(("sigma", "weight_sigma"), [(0.5, 0), (0, 0.1), (0, 0)])
def test_each_epoch_over_one_batch_gets_fresh_noise(sigma, weight_sigma):
    data = np.ones((1, 4), np.float32), np.array([1])
    recipe = Recipe(sigma, weight_sigma, epochs=3, warmup=0)
    history = sj.train(KEY, MLP((), 2), data, recipe, optimizer=optax.set_to_zero()).history
    assert len({epoch["loss"] for epoch in history}) == (3 if sigma or weight_sigma else 1)


@pytest.mark.parametrize(
    "changes",
    [
        {"objective": "consistency", "penalty": "cosine", "penalty_weight": 0.1},
        {"objective": "smoothadv", "objective_options": {"epsilon": 0.25}, "penalty_weight": 0.1},
        {
            "s2o": "fast",
            "penalty": "spectral",
            "penalty_weight": 0.001,
            "optimizer": "adamw",
            "learning_rate": 0.01,
            "schedule": "cosine",
        },
    ],
)
@pytest.mark.slow
def test_objectives_combine_with_regularizers_under_weight_noise(changes, digits):
    model = MLP((32,), mean=0.3, std=0.4)
    params, _ = sj.train(KEY, model, digits[0], QUICK.replace(weight_sigma="10%", **changes))
    assert accuracy(model, params, digits[1]) > 0.85


def test_the_per_unit_draw_matches_drawing_the_weights():
    class Plain(MLP):
        pass

    params, x = random_variables(MLP((5,), 2), (4,)), np.ones((1, 4), np.float32)
    split, keys = sj.data.ArraySplit(x, [1]), jax.random.split(KEY, 20_000)

    def logits(model):
        stepper = Stepper.of(Start.of(KEY, model, params, split), Recipe(0, 0.3, warmup=0))
        draw = jax.jit(jax.vmap(lambda key: stepper.net(params, key, 0)(key[None], x).logits[0, 0]))
        return np.asarray(draw(keys))

    assert ks_2samp(logits(MLP((5,), 2)), logits(Plain((5,), 2))).pvalue > 1e-4


class Own(nn.Module):
    @nn.compact
    def __call__(self, x, train=False):
        x = nn.relu(nn.BatchNorm(not train, momentum=0.9)(nn.Conv(8, (3, 3))(x)))
        return nn.Dense(10)(nn.Dropout(0.1, deterministic=not train)(x.reshape(len(x), -1)))


@pytest.mark.slow
def test_a_users_model_objective_and_optimizer(digits, tmp_path):
    def smoothed_labels(net, keys, x, y):
        result = net(keys, x + net.noise(keys, x))
        targets = optax.smooth_labels(jax.nn.one_hot(y, 10), 0.1)
        return optax.softmax_cross_entropy(result.logits, targets), (result,)

    params, _ = sj.train(
        KEY,
        Own(),
        digits[0],
        QUICK.replace(weight_sigma="5%"),
        objective=smoothed_labels,
        optimizer=optax.adam(0.01),
        out=tmp_path,
    )
    assert accuracy(Own(), params, digits[1]) > 0.9
    assert np.abs(params["batch_stats"]["BatchNorm_0"]["mean"]).max() > 0.01
    assert_trees_equal(sj.load_model(tmp_path, Own())[1], params)
    with pytest.raises(ValueError, match="model=MyModule"):
        sj.load_model(tmp_path)


@pytest.mark.slow
def test_streamed_batches_train_like_resident_ones(digits, monkeypatch):
    recipe = QUICK.replace(epochs=1, penalty_weight=0.1, penalty_every=3, augment="shift")
    resident = sj.train(KEY, MLP((8,)), digits[0], recipe).params
    monkeypatch.setattr(devices, "memory_bytes", lambda: 0)
    streamed = sj.train(KEY, MLP((8,)), digits[0], recipe).params
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), resident, streamed)


@pytest.mark.parametrize("resident", [True, False])
def test_resident_data_needs_no_python_for_each_batch(resident, digits, monkeypatch):
    returns, run = [], Feeder.run

    def counting(*arguments):
        for state in run(*arguments):
            returns.append(1)
            yield state

    monkeypatch.setattr(Feeder, "run", counting)
    if not resident:
        monkeypatch.setattr(devices, "memory_bytes", lambda: 0)
    sj.train(KEY, MLP((8,)), digits[0], QUICK)
    steps = QUICK.epochs * (len(digits[0]) // QUICK.batch_size)
    assert len(returns) < steps / 4 if resident else len(returns) == steps


@pytest.mark.parametrize("rate", [1e6, 30])
def test_divergence_is_an_error_and_saves_no_model(rate, digits, tmp_path):
    with pytest.raises(DivergedError, match="diverged.*learning rate"):
        sj.train(KEY, MLP(), digits[0], QUICK.replace(learning_rate=rate), out=tmp_path)
    assert not (tmp_path / "model.json").exists()


def test_bad_data_and_recipes_are_named(digits):
    with pytest.raises(ValueError, match="Label 3.*3 classes"):
        sj.train(KEY, MLP(num_classes=3), digits[0], QUICK)
    with pytest.raises(ValueError, match="NaN"):
        sj.train(KEY, MLP(), (np.full((2, 2), np.nan), [0, 1]), QUICK)
    for change in ({"sigma": -1}, {"epochs": 0}, {"weight_sigma": "lots"}, {"penalty": "l1"}):
        with pytest.raises(ValueError, match=next(iter(change))):
            dataclasses.replace(QUICK, **change)


def test_the_papers_schedule_divides_the_rate_at_epochs_10_and_20():
    optimizer = sj.training.paper_recipe("mnist").replace(momentum=0).make_optimizer(1)
    state, rates = optimizer.init(jnp.zeros(())), []
    for _ in range(30):
        update, state = optimizer.update(jnp.ones(()), state, jnp.zeros(()))
        rates.append(-float(update))
    np.testing.assert_allclose(rates, np.repeat([0.1, 0.01, 0.001], 10), rtol=1e-5)


def test_crop_and_flip_reaches_every_offset_and_both_sides():
    image = np.zeros((1, 32, 32, 1), np.float32)
    image[0, 10, 5] = 1
    moved = np.asarray(augment("crop_flip", jax.random.split(KEY, 500), image.repeat(500, 0)))
    _, rows, columns, _ = np.nonzero(moved)
    assert set(rows) == set(range(6, 15))
    assert set(columns) == set(range(1, 10)) | set(range(22, 31))


def test_shift_and_flip_moves_less_and_leaves_no_black_border():
    image = np.ones((1, 32, 32, 1), np.float32)
    image[0, 10, 5] = 2
    moved = np.asarray(augment("shift_flip", jax.random.split(KEY, 200), image.repeat(200, 0)))
    _, rows, columns, _ = np.nonzero(moved == 2)
    assert set(rows) == set(range(8, 13))
    assert set(columns) == set(range(3, 8)) | set(range(24, 29))
    assert moved.min() == 1


def test_a_blend_adds_less_than_half_of_the_image_before_and_keeps_the_contrast():
    # Each image is flat, in a channel of its own, so the channels tell the shares.
    images = np.broadcast_to(np.eye(300, dtype=np.float32)[:, None, None], (300, 4, 4, 300))
    colours = np.asarray(augment("blend", jax.random.split(KEY, 300), images))[:, 0, 0]
    own, other = np.diag(colours), np.diag(np.roll(colours, 1, axis=1))
    shares = other / (own + other)
    np.testing.assert_allclose([shares.min(), shares.max()], [0, 0.45], atol=0.01)
    np.testing.assert_allclose(colours.std(1), images[0].std(), rtol=0.01)


def test_a_warp_moves_all_channels_alike_smoothly_and_by_a_fortieth_of_each_side():
    # Linear interpolation is exact on a ramp, so each pixel tells where it was read from.
    rows, columns = np.indices((40, 80), np.float32)
    image = np.stack([rows, columns, rows + columns], -1)[None]
    warped = np.asarray(augment("warp", jax.random.split(KEY, 400), image.repeat(400, 0)))
    moves = (warped - image)[:, 10:30, 20:60]
    np.testing.assert_allclose(moves[..., 2], moves[..., :2].sum(-1), atol=1e-4)
    np.testing.assert_allclose(moves[..., :2].mean((0, 1, 2)), 0, atol=0.2)
    # Rows 14 and 15 of 40, and columns 29 and 30 of 80, lie around a point of the grid.
    np.testing.assert_allclose(moves[:, 4:6, 9:11, :2].std((0, 1, 2)), [1, 2], rtol=0.12)
    assert np.diff(moves[..., 0], axis=1).std() < 0.2
