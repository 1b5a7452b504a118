"""G as a file that needs no smoothjax."""

import jax
import numpy as np
import pandas as pd
import pytest
from support import KEY, finish, linear, ok, random_variables, refused, start

import smoothjax as sj
from smoothjax.statistics import decisions

pytestmark = pytest.mark.quick_compile

SERVICE = """
import sys, jax, numpy as np
g = jax.export.deserialize(bytearray(open("g.jax", "rb").read()))
assert g.platforms == ("cpu", "cuda")
x, key = np.load("x.npy"), jax.random.key_data(jax.random.key(0))
np.savez("answers.npz", *(g.call(key, x[:size]) for size in (1, 5, len(x))))
assert "smoothjax" not in sys.modules
"""


def test_the_thresholds_are_those_of_predict():
    least = decisions.least_winning_counts(200, 0.01)
    pairs = np.array(
        [(top, second) for top in range(201) for second in range(min(top, 200 - top) + 1)]
    )
    wins = decisions.majority(pairs, 0.01) != sj.ABSTAIN
    np.testing.assert_array_equal(pairs[:, 0] >= least[pairs[:, 1]], wins)


def test_another_process_gets_the_answers_of_predict(saved_model, trained, digits, tmp_path):
    ok("export", saved_model, 0.5, tmp_path / "g.jax", "--N", 100)
    assert "exists" in refused("export", saved_model, 0.5, tmp_path / "g.jax", code=3)
    np.save(tmp_path / "x.npy", x := digits[1].x[:150])
    finish(start("-c", SERVICE, cwd=tmp_path))
    with pytest.warns(sj.SmoothjaxWarning, match="trained at sigma"):
        expected = sj.Smoothed(*trained, 0.5, "5%").predict(KEY, x, n=100)
    assert 5 < (expected == sj.ABSTAIN).sum() < 100
    with np.load(tmp_path / "answers.npz") as answers:
        assert [len(found) for found in answers.values()] == [1, 5, 150]
        for found in answers.values():
            np.testing.assert_array_equal(found, expected[: len(found)])


@pytest.mark.slow
@pytest.mark.parametrize("weight_sigma", [0, 0.02])
def test_a_convolutional_model_goes_with_its_denoiser(weight_sigma, digits):
    model, x = sj.models.StridedNet(10, 4, 0), digits[1].x[:67]
    params = random_variables(model, (8, 8, 1), scale=3)
    g = sj.Smoothed(model, params, 0.25, weight_sigma, denoiser=lambda x, s: (x - s).clip(0, 1))
    program = jax.export.deserialize(g.export((8, 8, 1), n=30, alpha=0.1).serialize())
    expected = g.predict(KEY, x, n=30, alpha=0.1)
    assert len(set(expected.tolist())) > 2
    for size in (2, 27, 67):
        found = program.call(jax.random.key_data(KEY), x[:size])
        np.testing.assert_array_equal(found, expected[:size])


def test_inputs_that_predict_refuses_abstain_and_large_ones_keep_their_votes():
    weights = np.outer(np.ones(3072), [1, -1]).astype(np.float32)
    g = sj.Smoothed(lambda w, x: (x - 2000) @ w, weights, 0.25)
    x = np.full((4, 3072), 2000, np.float32) + np.float32([[0.05], [-0.05], [0], [np.nan]])
    found = g.export((3072,), n=100).call(jax.random.key_data(KEY), x)
    assert found.tolist() == [*g.predict(KEY, x[:3], n=100), -1] == [0, 1, -1, -1]


def test_a_standardised_table_is_served_in_its_own_units(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    income = np.random.default_rng(0).normal(50_000, 9000, 200).round()
    table = {"income": income, "age": np.arange(200) % 50, "label": 1 * (income > 50_000)}
    pd.DataFrame(table).to_csv("t.csv", index=False)
    ok("train", "t.csv", "mlp", "model", "--sigma", 0.25, "--standardize", "--batch", 20)
    assert "own units: income, age" in ok("export", "model", 0.25, "g.jax", "--N", 100).stdout
    g = jax.export.deserialize(bytearray((tmp_path / "g.jax").read_bytes()))
    assert g.call(np.uint32([1, 2]), np.float32([[35_000, 20], [65_000, 20]])).tolist() == [0, 1]


def test_what_runs_outside_jax_is_refused_with_what_to_do():
    def calling_back(w, x):
        return jax.pure_callback(np.negative, x, x, vmap_method="broadcast_all") @ w

    for g in (
        sj.Smoothed(sj.BlackBox(lambda x: x), None, 0.5),
        sj.Smoothed(linear, np.eye(2), 0.5, denoiser=lambda x, sigma: np.asarray(x)),
        sj.Smoothed(calling_back, np.eye(2), 0.5),
    ):
        with pytest.raises(TypeError, match="Serve it from Python"):
            g.export((2,))
