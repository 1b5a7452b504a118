"""A new penalty, noise, sampler or kind of model is one definition and one registry line."""

import dataclasses

import jax
import numpy as np
import pytest
from support import KEY, linear

import smoothjax as sj
from smoothjax import adapters, noise, sampling
from smoothjax.sampling.shared import Shared

pytestmark = pytest.mark.quick_compile

THRESHOLD, X = np.float32([[0, 1]]), np.float32([[0.3]])


def test_a_penalty(monkeypatch):
    def pull(model, variables, input_shape, key):
        return jax.numpy.square(variables["params"] - 5).sum()

    monkeypatch.setitem(sj.training.PENALTIES, "pull", pull)
    recipe = sj.training.Recipe(
        0, epochs=40, momentum=0, lr_step_size=99, penalty="pull", penalty_weight=1
    )
    np.testing.assert_allclose(
        sj.train(KEY, linear, (X, [1]), recipe, params=THRESHOLD).params, 5, atol=0.1
    )


def test_a_noise(monkeypatch):
    class Uniform(noise.Noise):
        norm, formulas, reach = "l1", ("gaussian",), 3**0.5

        def draw(self, key, shape, dtype):
            return jax.random.uniform(key, shape, dtype, -self.reach, self.reach)

        def radius(self, formula, p_lower, sigma, p_upper):
            return 2 * self.reach * sigma * np.maximum(p_lower - 0.5, 0)

        def dissent_limit(self, radius, sigma):
            return 0.5 - radius / (2 * self.reach * sigma)

    monkeypatch.setitem(noise.NOISES, "uniform", Uniform())
    params = {"params": {"Dense_0": {"kernel": THRESHOLD}}}
    g = sj.Smoothed(sj.models.MLP((), 2, False), params, 0.25, 0, "uniform")
    assert 0.29 < g.certify(KEY, X).radius[0] < 0.3
    assert g.certify_radii(KEY, X, [0.28, 0.31]).radius[0] == 0.28


def test_a_sampler(monkeypatch, tmp_path):
    @dataclasses.dataclass(frozen=True)
    class Revised(Shared):
        stream_version = 7

    monkeypatch.setitem(sampling.SAMPLERS, "revised", Revised)
    options = {"sigma": 0.25, "weight_sigma": 0, "n": 100, "sampler": "revised"}
    log = sj.certify_dataset(KEY, linear, THRESHOLD, (X, [1]), tmp_path / "log", **options)
    assert (log.meta["sampler"], log.meta["stream_version"], log["correct"][0]) == (
        "revised",
        7,
        True,
    )


def test_a_kind_of_model(monkeypatch, tmp_path):
    class Matrix(adapters.Classifier):
        framework = "matrix"

        @classmethod
        def accepts(cls, model, params):
            return isinstance(model, np.ndarray | jax.Array)

        @classmethod
        def of(cls, model, params):
            return cls(model, {"params": model if params is None else params})

        def apply(self, variables, x):
            return x @ variables["params"]

        def export(self, variables):
            return variables["params"], None

    monkeypatch.setattr(adapters, "ADAPTERS", [Matrix, *adapters.ADAPTERS])
    sj.train(KEY, THRESHOLD, (X, [0]), sj.training.Recipe(0.01, learning_rate=1), out=tmp_path)
    assert sj.predict(KEY, *sj.load_model(tmp_path, THRESHOLD)[:2], X, 0.01, 0.01, n=50) == [0]
