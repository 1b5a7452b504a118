"""Validation, trackers, the focus on easy examples, the average of the weights, and fine-tuning."""

import json
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from support import KEY, assert_trees_equal, ok, random_variables, refused

import smoothjax as sj
from smoothjax.training import DivergedError, Recipe, Sun, watching
from smoothjax.training.focus import Focus
from smoothjax.training.start import Start
from smoothjax.training.step import Stepper

pytestmark = pytest.mark.quick_compile

MODEL = sj.models.MLP((16,), mean=0.3, std=0.4)
RECIPE = Recipe(0.25, "2%", epochs=6, batch_size=64, learning_rate=0.03)


def test_a_resume_equals_an_unbroken_run_with_every_option(digits, tmp_path):
    options = {"copies": 2, "steps": 1}
    recipe = RECIPE.replace(objective="sun", objective_options=options, average=1, reweight_every=2)
    told = []

    def train(**more):
        watched = {"validation": 0.2, "validate_every": 2, "keep_best": True}
        return sj.train(KEY, MODEL, digits[0], recipe, **watched, **more)

    def stopping(epoch, record):
        told.append((epoch, record))
        if len(told) == 5:
            raise KeyboardInterrupt

    whole = train()
    with pytest.raises(KeyboardInterrupt):
        train(out=tmp_path, checkpoint_seconds=0, callback=stopping)
    assert "val_certified" in ok("report", tmp_path).stdout
    resumed = train(out=tmp_path, callback=stopping)
    assert_trees_equal(resumed.params, whole.params)
    assert resumed.history == whole.history == list(dict(told).values())
    assert ["val_accuracy" in record for record in whole.history] == [False, True] * 3
    assert 0 < whole.history[-1]["val_certified"] < whole.history[-1]["val_accuracy"]


def test_the_best_epoch_is_kept(digits):
    # These labels get rarer as the model learns the real ones.
    contrary = digits[1].x, (digits[1].labels + 1) % 10
    slow = RECIPE.replace(learning_rate=0.01, warmup=0)
    kept, history = sj.train(KEY, MODEL, digits[0], slow, validation=contrary, keep_best=True)
    best = watching.best_epoch(history)
    assert best < slow.epochs
    assert_trees_equal(kept, sj.train(KEY, MODEL, digits[0], slow.replace(epochs=best)).params)
    with pytest.raises(ValueError, match="trained on"):
        sj.bounds.held_out_bound(KEY, MODEL, kept, digits[1], [0.1], sigma=0.25, n=50)


def test_the_commands_open_the_validation_part_and_plot_the_history(tmp_path):
    model, log = tmp_path / "model", tmp_path / "val.tsv"
    watched = "--validation", 0.1, "--keep-best", "--tensorboard", tmp_path / "board"
    output = ok("train", "digits", "mlp", model, "--sigma", 0.25, "--epochs", 3, *watched).stdout
    assert "Epoch 3: " in output
    assert b"val_certified" in b"".join(map(type(log).read_bytes, (tmp_path / "board").iterdir()))
    result = ok("certify", "digits", model, 0.25, log, "--split", "val", "--N", 50)
    assert "144 validation examples" in result.stdout
    assert "no test accuracy" in result.stdout
    assert len(json.loads(ok("report", model, "--json").stdout)) == 3
    assert (model / "history.png").stat().st_size > 10_000
    assert "needs validation" in refused(
        "train", "digits", "mlp", log.parent, "--sigma", 1, "--keep-best"
    )


def test_a_focus_drops_hard_examples_and_prefers_easy_ones():
    x, y = np.float32([[-1], [0], [0.4], [3]]), np.ones(4, int)
    start = Start.of(KEY, lambda w, x: x @ w, np.float32([[0, 1]]), sj.data.ArraySplit(x, y))
    focus = Focus.of(Stepper.of(start, Recipe(0.5, epochs=10, focus_from=0.5, drop_below=0.3)))
    weights = focus.weights(KEY, 5, start.classifier.variables, np.ones(4))
    assert weights[0] == 0 < weights[1] <= weights[2] < weights[3]


def test_suns_noise_keeps_its_length_and_stops_once_it_is_misclassified():
    x, y = np.float32([[0.5, 0], [-3, 0]]), np.ones(2, int)
    weights = np.float32([[0, 1], [0, 0]])
    start = Start.of(KEY, lambda w, x: x @ w, weights, sj.data.ArraySplit(x, y))
    net = Stepper.of(start, Recipe(0.5)).net(start.classifier.variables, KEY, 0)
    noise, keys = np.float32([[0, 1], [0, 1]]), jax.random.split(KEY)
    moved = np.asarray(Sun(steps=50, step_size=0.1).harder(net, keys, x, y, noise))
    np.testing.assert_allclose(np.linalg.norm(moved, axis=1), 1, rtol=1e-5)
    assert -0.6 < moved[0, 0] < -0.5
    np.testing.assert_array_equal(moved[1], noise[1])


@pytest.mark.parametrize(
    ("q", "is_late", "wanted"),
    [(0.5, True, [0.7, 1.0]), (0.5, False, -np.log([0.4, 0.25])), (0, True, -np.log([0.4, 0.25]))],
)
def test_suns_q_bounds_the_late_loss_of_each_copy(q, is_late, wanted):
    label = np.float32([0.25, 0.25, 0.64, 0.25])  # Two copies of two examples
    logits, net = np.log(np.stack([1 - label, label], 1)), SimpleNamespace(is_late=is_late)
    losses = Sun(copies=2, q=q).loss(net, logits, np.ones(2, int))
    np.testing.assert_allclose(losses, wanted, rtol=1e-5)


def test_muon_orthogonalises_a_kernel_as_a_matrix():
    kernel = {"kernel": np.random.default_rng(0).normal(size=(3, 3, 4, 8)).astype(np.float32)}
    recipe = Recipe(0.25, optimizer="muon", learning_rate=1, weight_decay=0)
    optimizer = recipe.make_optimizer(1)
    update, _ = optimizer.update(kernel, optimizer.init(kernel), kernel)
    values = np.linalg.svd(update["kernel"].reshape(-1, 8), compute_uv=False)
    assert 0.6 < values.min() < values.max() < 1.3


def test_an_average_lies_behind_the_last_weights(digits):
    first = random_variables(MODEL, (8, 8, 1))

    def distance(average):
        recipe = RECIPE.replace(epochs=1, learning_rate=0.003, average=average)
        last = sj.train(KEY, MODEL, digits[0], recipe, params=first).params
        return sum(jax.tree.leaves(jax.tree.map(lambda a, b: np.abs(a - b).sum(), first, last)))

    assert 0.5 * distance(0) < distance(1) < 0.9 * distance(0)


def test_fine_tuning_is_safe_by_default_and_never_saves_a_ruin(
    saved_model, trained, digits, tmp_path
):
    ok("train", "digits", "mlp", tmp_path / "tuned", "--sigma", 0.25, "--init", saved_model)
    info = sj.load_model(tmp_path / "tuned")[2]
    assert info["training"]["recipe"]["learning_rate"] < 0.001
    assert min(record["accuracy"] for record in info["history"]) > 0.8
    with pytest.raises(DivergedError):
        wild = Recipe(0.25, epochs=2, learning_rate=1.5, batch_size=16)
        sj.train(KEY, trained[0], digits[0], wild, params=trained[1], out=tmp_path / "ruin")
    assert not (tmp_path / "ruin/model.json").exists()


def test_published_rows_stand_beside_a_log(real_data, tmp_path):
    log = real_data("logs/cohen_cifar10_0.5.tsv")
    text = ok("report", log, "--published", "cifar10", "--plot", tmp_path / "plot.png").stdout
    row = next(line for line in text.splitlines() if "Sun et al." in line and " 0.5 " in line)
    assert {"59.3", "38.9"} <= set(row.split())
    assert "eth-sri/acr-weakness" in text
    assert "n = 100,000" in text
