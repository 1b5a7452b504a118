"""A user's own noise or objective is an object or a module:name, in Python and in commands."""

import json
import runpy
import sys

import numpy as np
import pytest
from support import KEY, linear, ok, refused

import smoothjax as sj

pytestmark = pytest.mark.quick_compile

CODE = """
import dataclasses
import jax, numpy as np, optax, smoothjax as sj

@dataclasses.dataclass
class Box(sj.Noise):
    half: float = 3**0.5
    norm, reach = "l1", 3**0.5

    def draw(self, key, shape, dtype):
        return jax.random.uniform(key, shape, dtype, -self.half, self.half)

    def radius(self, formula, p_lower, sigma, p_upper):
        return 2 * self.half * sigma * np.maximum(p_lower - 0.5, 0)

    def dissent_limit(self, radius, sigma):
        return 0.5 - radius / (2 * self.half * sigma)

def softened(net, keys, x, y, smoothing=0.1):
    result = net(keys, x + net.noise(keys, x))
    targets = optax.smooth_labels(jax.nn.one_hot(y, result.logits.shape[1]), smoothing)
    return optax.softmax_cross_entropy(result.logits, targets), (result,)
"""
THRESHOLD, X = np.float32([[0, 1]]), np.float32([[0.3]])


@pytest.fixture
def own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my_parts.py").write_text(CODE)
    monkeypatch.syspath_prepend(tmp_path)
    yield runpy.run_module("my_parts")
    sys.modules.pop("my_parts", None)


def test_a_noise_that_changes_never_gets_stale_votes(own, tmp_path):
    noise = own["Box"]()
    g = sj.Smoothed(linear, THRESHOLD, 0.25, noise=noise)
    options = {"sigma": 0.25, "n": 100, "noise": noise}
    sj.certify_dataset(KEY, linear, THRESHOLD, (X, [1]), tmp_path / "log", **options)
    noise.half = 5
    for smoothed in (g, sj.Smoothed(linear, THRESHOLD, 0.25, noise=noise)):
        assert 0.28 < smoothed.certify(KEY, X).radius[0] < 0.3
    with pytest.raises(ValueError, match="cannot resume.*noise_probe"):
        sj.certify_dataset(KEY, linear, THRESHOLD, (X, [1]), tmp_path / "log", **options)


def test_an_objective_as_an_object(own, digits):
    recipe = sj.training.Recipe(0.25, epochs=2, objective=own["softened"])
    recipe = recipe.replace(objective_options={"smoothing": 1.0})  # Every class is as good.
    history = sj.train(KEY, sj.models.MLP((8,)), digits[0], recipe).history
    assert history[-1]["loss"] == pytest.approx(np.log(10), abs=0.03)


def test_on_the_command_line(own, tmp_path):
    noise, objective = ("--noise-kind", "my_parts:Box"), ("--objective", "my_parts:softened")
    ok(
        "train",
        "digits",
        "mlp",
        "m",
        "--sigma",
        0.25,
        *noise,
        *objective,
        "--option",
        "smoothing=0.2",
    )
    command = "certify", "digits", "m", 0.25, "log.tsv", "--N", 300
    ok(*command, *noise)
    assert "Cannot import my_parts:Ball" in refused(*command, "--noise-kind", "my_parts:Ball")

    # Neither a checkpoint nor a log chooses code to import.
    del sys.modules["my_parts"]
    assert "--noise-kind" in refused(*command)
    assert "--noise-kind" in refused("bound", "m", "digits")
    (summary,) = json.loads(ok("report", "log.tsv", "--json", "--radii", 0.1).stdout)
    assert (summary["noise"], summary["norm"]) == ("my_parts:Box", "l1")
    assert summary["certified_accuracy"][0] > 0.6
    assert "not known here" in refused("report", "log.tsv", "--alpha", 0.01)
    assert "my_parts" not in sys.modules
