"""No bound may rest on examples that the model, or its prior, has seen. Labels here are random."""

import json

import jax
import numpy as np
import pytest
from flax import nnx
from support import KEY, ok, refused

import smoothjax as sj
from smoothjax.data import ArraySplit, overlap

pytestmark = [
    pytest.mark.quick_compile,
    pytest.mark.filterwarnings("ignore:Almost every input"),
]

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(300, 20)).astype(np.float32), RNG.integers(2, size=300)
RECIPE = sj.training.Recipe(0.1, 0.01, epochs=3, batch_size=50, learning_rate=0.03)
NOISE = {"sigma": 0.1, "weight_sigma": 0.01, "n": 64}
MODEL = sj.models.MLP((8,), 2)


def test_a_prior_must_be_given_and_must_not_have_seen_the_data():
    blank = nnx.Linear(20, 2, rngs=nnx.Rngs(0))
    trained = sj.train(KEY, blank, (X, Y), RECIPE).params
    for prior, message in ((None, "holds no weights"), (trained, "trained on this data")):
        with pytest.raises(ValueError, match=message):
            sj.bounds.pac_bayes_bound(KEY, trained, None, prior, (X, Y), [0], **NOISE)
    assert sj.bounds.pac_bayes_bound(KEY, trained, None, blank, (X, Y), [0], **NOISE)[0].value > 0.5
    with pytest.raises(ValueError, match="starting weights were trained on this data"):
        sj.training.train_posterior(KEY, trained, (X, Y), RECIPE)


def test_trained_weights_are_known_however_they_travel(tmp_path):
    params = sj.train(KEY, MODEL, (X, Y), RECIPE).params
    sj.save_model(tmp_path / "m", MODEL, params, input_shape=(20,), input_range=None)
    stored = overlap.from_json(json.loads((tmp_path / "m/model.json").read_text())["training_data"])
    assert overlap.seen(ArraySplit(X, Y), stored)
    for weights in (params, jax.tree.map(np.array, params), sj.load_model(tmp_path / "m")[1]):
        with pytest.raises(ValueError, match="not held out"):
            sj.bounds.held_out_bound(KEY, MODEL, weights, (X[::-2], Y[::-2]), [0], **NOISE)
        with pytest.raises(ValueError, match="starting weights were trained on this data"):
            sj.training.train_posterior(KEY, MODEL, (X, Y), RECIPE, params=weights)
    assert sj.bounds.held_out_bound(KEY, MODEL, params, (-X, Y), [0], **NOISE)[0].value > 0.5


def test_a_table_with_a_few_repeats(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [*range(300), 0, 1, 2]
    np.savez("all.npz", x=X[rows], y=Y[rows])
    np.savez("again.npz", x_test=X[rows[::-2]], y_test=Y[rows[::-2]])
    ok("train", "all.npz", "mlp", "m", "--sigma", 0.1, "--epochs", 2)
    assert "not held out" in refused("bound", "m", "again.npz", "--method", "held-out")
    assert "test examples" not in ok("certify", "again.npz", "m", 0.1, "log", "--N", 50).stdout


TABLES = {
    "one feature": lambda rng, n: rng.normal(size=(n, 1)),
    "two features": lambda rng, n: rng.normal(size=(n, 2)),
    "mixed units": lambda rng, n: rng.lognormal(size=(n, 30)) * np.logspace(-4, 4, 30),
    "some repeats": lambda rng, n: rng.poisson(3, (n, 5)),
    "many repeats": lambda rng, n: rng.poisson(3, (n, 3)),
    "wide": lambda rng, n: rng.random((n, 500)),
}


def split(x):
    return ArraySplit(np.float32(x), np.zeros(len(x), int))


@pytest.mark.parametrize("size", [300, 3000])
@pytest.mark.parametrize("kind", TABLES)
def test_marks_know_rounded_rows_and_never_fresh_ones(kind, size):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        x = TABLES[kind](rng, size) * (100 if kind == "one feature" else 1)
        marks = overlap.marks(split(x))
        assert overlap.seen(split(rng.permutation(x).round(3)), marks)
        if kind != "many repeats":
            assert overlap.seen(split(x[: size // 2].round(3)), marks)
        for fresh in (size // 4, 4 * size):
            new = TABLES[kind](rng, fresh) * (100 if kind == "one feature" else 1)
            assert not overlap.seen(split(new), marks)


def test_a_table_of_nothing_but_repeats_is_known_when_shuffled():
    x, fresh = np.random.default_rng(0).integers(2, size=(2, 300, 3))
    marks = overlap.marks(split(x))
    assert overlap.seen(split(x[::-1]), marks)
    assert not overlap.seen(split(fresh), marks)


@pytest.mark.slow
def test_a_learnt_prior_standardises_by_its_own_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("t.npz", x=5 + 3 * X, y=Y)
    command = "train", "t.npz", "mlp", "m", "--sigma", 0.1, "--weight-sigma", "5%", "--standardize"
    assert "random prior may use nothing" in refused(*command, "--prior", "random")
    ok(*command, "--prior", "learnt", "--epochs", 2)
    posterior = sj.training.load_posterior("m", sj.data.load_dataset("t.npz", standardize=True))
    unseen, table = posterior.unseen.raw, sj.load_model("m")[2]["table"]
    own = (5 + 3 * X)[~np.isin(5 + 3 * X[:, 0], unseen[:, 0])]
    assert len(own) == 210
    np.testing.assert_allclose([table["mean"], table["std"]], [own.mean(0), own.std(0)], 1e-5)
    assert "pac-bayes" in ok("bound", "m", "t.npz", "--method", "pac-bayes", "--N", 64).stdout


def test_a_shipped_model_pays_for_the_models_tried_before_it():
    model, params, info = sj.load_model("pretrained:mnist-mlp")
    assert (info["tried"], sj.load_model("pretrained:mnist")[2]["tried"]) == (2, 3)
    x = np.zeros((20, 28, 28, 1), np.float32)
    x[:, 4:24, 13:16] = 1
    (bound,) = sj.bounds.held_out_bound(
        KEY, model, params, (x, [1] * 20), [0], sigma=0.5, weight_sigma=0, n=200
    )
    assert (bound.terms["failures"], bound.terms["tried"]) == (0, 2)
    assert bound.value == pytest.approx(1 - (0.04 / 2) ** (1 / 20))
