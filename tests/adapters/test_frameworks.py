"""Every kind of model trains, saves, loads, certifies and is attacked."""

import collections
import sys

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from support import KEY, assert_trees_equal, ok, refused, slow_but

import smoothjax as sj
from smoothjax import _signals, _trees, adapters
from smoothjax.training import Recipe, resume

pytestmark = pytest.mark.quick_compile

RECIPE = Recipe(0.2, "5%", epochs=6, batch_size=64, learning_rate=0.05)


class Linen(nn.Module):
    width: int = 24

    @nn.compact
    def __call__(self, x, train=False):
        x = nn.BatchNorm(not train, momentum=0.8)(nn.Dense(self.width)(x.reshape(len(x), -1)))
        return nn.Dense(10)(nn.Dropout(0.1, deterministic=not train)(nn.relu(x)))


class Nnx(nnx.Module):
    def __init__(self, width=24):
        rngs = nnx.Rngs(0)
        self.first, self.last = nnx.Linear(64, width, rngs=rngs), nnx.Linear(width, 10, rngs=rngs)
        self.norm, self.drop = (
            nnx.BatchNorm(width, momentum=0.8, rngs=rngs),
            nnx.Dropout(0.1, rngs=rngs),
        )

    def __call__(self, x):
        return self.last(self.drop(nnx.relu(self.norm(self.first(x.reshape(len(x), -1))))))


def equinox(width=24, norm=True):
    middle = [eqx.nn.BatchNorm(width, "rows", momentum=0.8, mode="batch")] * norm
    first, last = eqx.nn.Linear(64, width, key=KEY), eqx.nn.Linear(width, 10, key=KEY)
    flatten, relu = eqx.nn.Lambda(jnp.ravel), eqx.nn.Lambda(jax.nn.relu)
    return eqx.nn.Sequential([flatten, first, *middle, relu, eqx.nn.Dropout(0.1), last])


def function(params, x):
    (w, b), last = params["layers"]
    return jax.nn.relu(x.reshape(len(x), -1) @ w + b) @ last


def weights(width=24):
    w, last = (0.1 * jax.random.normal(KEY, shape) for shape in ((64, width), (width, 10)))
    return {"layers": [(w, jnp.zeros(width)), last]}


KINDS = {
    "linen": lambda width=24: (Linen(width), None),
    "nnx": lambda width=24: (Nnx(width), None),
    "equinox": lambda width=24: (equinox(width, norm=False), None),
    "equinox with state": lambda width=24: (equinox(width), None),
    "make_with_state": lambda width=24: eqx.nn.make_with_state(equinox)(width),
    "function": lambda width=24: (function, weights(width)),
}


@pytest.fixture(scope="module", params=slow_but(KINDS, "nnx", "equinox"))
def run(request, digits, tmp_path_factory):
    (model, params), folder = KINDS[request.param](), tmp_path_factory.mktemp("own")
    trained = sj.train(KEY, model, digits[0], RECIPE, params=params, out=folder)
    return request.param, folder, model, params, trained


def variables(model, params):
    return jax.tree.map(_trees.plain, adapters.adapt(model, params).variables)


def test_what_is_trained_is_what_is_loaded_and_certified(run, digits):
    kind, folder, model, params, trained = run
    template = params if kind == "make_with_state" else None
    opened, weights, info = sj.load_model(folder, KINDS[kind]()[0], template)
    assert type(opened) is type(model)
    assert_trees_equal(
        *(jax.tree.leaves(variables(*m)) for m in ((opened, weights), (model, trained.params)))
    )
    noise = sj.relative_sigma(trained.params, 0.05)
    cert = sj.certify(KEY, opened, weights, digits[1].x, info["sigma"], noise, n=200)
    assert np.mean(cert.prediction == digits[1].labels) > 0.85
    again = sj.train(KEY, model, digits[0], RECIPE, params=params, out=folder)
    assert jax.tree.structure(again.params) == jax.tree.structure(trained.params)
    with pytest.warns(sj.SmoothjaxWarning, match="trained at sigma=0.2"):
        sj.certify(KEY, opened, weights, digits[1].x, 0.002, noise, n=200)


def test_running_statistics_move_and_the_users_model_does_not(run):
    kind, _, model, params, trained = run
    if kind != "linen":
        assert_trees_equal(
            *(jax.tree.leaves(variables(*m)) for m in ((model, params), KINDS[kind]()))
        )
    state = jax.tree.leaves(adapters.adapt(model, trained.params).state)
    statistics = [leaf for leaf in state if leaf.shape == (24,)]
    assert bool(statistics) == (kind not in ("function", "equinox"))
    assert all(np.ptp(leaf) > 0.01 for leaf in statistics)


def test_a_template_that_does_not_match_names_the_leaf(run):
    kind, folder, *_ = run
    with pytest.raises(ValueError, match=r"does not fit.*params/\S+ has shape \(.*24.*23"):
        sj.load_model(folder, *KINDS[kind](23))
    with pytest.raises(ValueError, match="of the kind"):
        sj.load_model(folder, Linen() if kind == "nnx" else Nnx())


@pytest.mark.slow
def test_attacks_and_the_sharpness_search(run, digits):
    *_, model, _, trained = run
    arguments = KEY, model, trained.params
    x, y = digits[1].x[:40], digits[1].labels[:40]
    result = sj.training.attacked_accuracy(*arguments, (x, y), 0.3, steps=3)
    assert result.attacked < 0.3 < 0.8 < result.clean
    moved = sj.attack(*arguments, x, y, 2.0, sigma=0.2, weight_sigma=0.01, steps=4, draws=8)
    assert np.mean(sj.predict(*arguments, moved, 0.2, 0.01, n=100) == y) < 0.3
    assert 0.01 < sj.sharpness_sigma(*arguments, x, y, 0.1, draws=4, resolution=0.3) < 1


def interrupted_and_resumed(monkeypatch, *arguments, **options):
    save = resume.Run.save

    def stop(self, state, step, history):
        save(self, state, step, history)
        if history:
            raise _signals.Interrupted(2, False)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(resume.Run, "save", stop)
        sj.train(*arguments, checkpoint_seconds=0, **options)
    return sj.train(*arguments, **options).params


@pytest.mark.slow
def test_a_resume_equals_an_unbroken_run(run, digits, tmp_path, monkeypatch):
    _, _, model, params, trained = run
    arguments = KEY, model, digits[0], RECIPE
    resumed = interrupted_and_resumed(monkeypatch, *arguments, params=params, out=tmp_path)
    # The fixture was compiled with other optimisations.
    close = lambda a, b: np.testing.assert_allclose(a, b, atol=2e-3)  # noqa: E731
    jax.tree.map(close, variables(model, resumed), variables(model, trained.params))


@pytest.mark.slow
def test_muon_learns_and_resumes(run, digits, tmp_path, monkeypatch):
    _, _, model, params, _ = run
    arguments = KEY, model, digits[0], RECIPE.replace(optimizer="muon", learning_rate=0.03)
    whole = sj.train(*arguments, params=params)
    assert whole.history[-1]["accuracy"] > 0.7
    resumed = interrupted_and_resumed(monkeypatch, *arguments, params=params, out=tmp_path)
    assert_trees_equal(variables(model, resumed), variables(model, whole.params))


@pytest.mark.parametrize("kind", ["linen", "nnx", "equinox"])
def test_dropout_is_fresh_in_training_and_off_otherwise(kind, digits):
    x = digits[1].x[:4]
    classifier = adapters.adapter_for(*KINDS[kind]()).to_train(*KINDS[kind](), KEY, x)
    run = jax.jit(classifier.training_pass, static_argnums=(3, 4))
    a, b, c, d = (
        run(classifier.variables, x, jax.random.key(seed), train, None)
        for train in (True, False)
        for seed in (0, 1)
    )
    assert (a.logits != b.logits).any()
    np.testing.assert_array_equal(c.logits, d.logits)
    assert [features.shape for features in a.features] == [(4, 64), (4, 24)]


def test_relative_noise_takes_each_frameworks_output_axis(tmp_path):
    layer = eqx.nn.Linear(4, 3, key=KEY)
    expected = 0.1 * np.sqrt(np.square(layer.weight).mean(1, keepdims=True))
    nested = sj.relative_sigma({"own": layer, "flax": np.ones((4, 3))}, 0.1)
    for tree in (sj.relative_sigma(layer, 0.1), nested["own"]):
        np.testing.assert_allclose(tree.weight, expected, rtol=1e-5)
    assert nested["flax"].shape == (1, 3)
    convolution = sj.relative_sigma(eqx.nn.Conv2d(2, 5, 3, key=KEY), 0.1)
    assert (convolution.weight.shape, convolution.bias) == ((5, 1, 1, 1), None)
    x = np.eye(4, dtype=np.float32)
    options = {"sigma": 0.1, "weight_sigma": "100%", "n": 300}
    log = sj.certify_dataset(KEY, layer, None, (x, [0] * 4), tmp_path / "log", **options)
    votes = sj.sample_votes(KEY, layer, None, x, 0.1, sj.relative_sigma(layer, 1.0, 0), 300)
    np.testing.assert_array_equal(log["count"], votes[np.arange(4), log["selected"]])


def test_a_wrapped_function_is_still_a_function():
    wrapped = eqx.filter_jit(lambda w, x: x @ w)
    assert sj.predict(KEY, wrapped, np.eye(2), np.float32([[0, 5]]), 0.25, 0.01, n=20) == [1]


def test_weights_in_a_class_of_their_own_need_a_template(tmp_path):
    Pair = collections.namedtuple("Pair", "w b")
    params = Pair(np.eye(2, dtype=np.float32), np.ones(2, np.float32))
    sj.save_model(tmp_path, function, params, input_shape=(2,))
    with pytest.raises(ValueError, match="params="):
        sj.load_model(tmp_path, function)
    assert_trees_equal(
        sj.load_model(tmp_path, function, Pair(params.w * 0, params.b * 0))[1], params
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["equinox", "function"])
def test_penalties_s2o_and_posteriors_on_a_users_model(kind, digits):
    model, params = KINDS[kind]()
    recipe = RECIPE.replace(penalty="spectral", penalty_weight=0.01, s2o="exact", s2o_weight=0.01)
    posterior = sj.training.train_posterior(KEY, model, digits[0], recipe, epochs=1, params=params)
    (bound,) = posterior.bound(KEY, [0], n=200)
    assert bound.terms["kl"] > 0
    assert not bound.vacuous


FACTORIES = """
import equinox as eqx, flax.linen as nn, jax, jax.numpy as jnp
def equinox():
    network = eqx.nn.MLP(64, 10, 24, 1, key=jax.random.key(0))
    return eqx.nn.Sequential([eqx.nn.Lambda(jnp.ravel), network])
def linen():
    return nn.Sequential([lambda x: x.reshape(len(x), -1), nn.Dense(24), nn.relu, nn.Dense(10)])
"""


@pytest.mark.parametrize("factory", ["equinox", "linen"])
@pytest.mark.slow
def test_the_commands_take_a_factory(factory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / f"own_{factory}.py").write_text(FACTORIES)
    name = f"own_{factory}:{factory}"
    ok(
        "train",
        "digits",
        name,
        "m",
        "--sigma",
        0.25,
        "--weight-sigma",
        "5%",
        "--batch",
        64,
        "--epochs",
        8,
    )
    assert f"own_{factory}" not in (tmp_path / "m/model.json").read_text()
    assert "--arch module:factory" in refused("certify", "digits", "m", 0.25, "log")
    assert (
        "weight_sigma=5%"
        in ok("certify", "digits", "m", 0.25, "log", "--arch", name, "--N", 200).stdout
    )
    assert sj.results.read_log("log")["correct"].mean() > 0.8
    assert "Attacked" in ok("attack", "digits", "m", "--epsilon", 0.1, "--arch", name).stdout
    assert "held-out" in ok("bound", "m", "--arch", name, "--N", 200, "--method", "held-out").stdout
    ok("train", "digits", name, "tuned", "--sigma", 0.25, "--epochs", 1, "--init", "m")
