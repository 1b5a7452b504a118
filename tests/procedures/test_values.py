"""Certified intervals for models of numbers."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LinearRegression, LogisticRegression
from support import KEY, assert_rarely, linear, ok, refused

import smoothjax as sj
from smoothjax.noise import GAUSSIAN
from smoothjax.procedures import CertifyValues, Source, values
from smoothjax.statistics import quantiles

pytestmark = pytest.mark.quick_compile

A = np.float32([3, -4])
X = np.float32([[1, 2], [0, 0], [-1, 0.5]])


def assert_encloses(found, centre, reach, slack=0.12):
    assert found.lower.shape == found.upper.shape == found.median.shape == centre.shape
    for end in (found.upper - centre, centre - found.lower):
        assert (end >= reach).all()
        assert (end <= (1 + slack) * reach).all()
    assert (np.abs(found.median - centre) < slack * reach).all()


@pytest.mark.parametrize("sampler", ["auto", "shared", "reference"])
def test_a_linear_model_gets_its_true_ends(sampler):
    weights = np.stack([A, 2 * A], 1)
    found = sj.Smoothed(linear, weights, 0.5, sampler=sampler).certify_values(KEY, X, 0.5, 20_000)
    assert_encloses(found, X @ weights, 0.5 * np.array([5, 10]))


@pytest.mark.parametrize(
    "model",
    [lambda _, x: x @ A, sj.BlackBox(lambda x: x @ A), LinearRegression().fit(X, X @ A)],
    ids=["function", "black box", "estimator"],
)
def test_any_model_takes_a_scale_and_a_denoiser(model):
    g = sj.Smoothed(model, None, 0.5, feature_scale=[2, 0], denoiser=lambda x, sigma: x / 2)
    assert_encloses(g.certify_values(KEY, X, 0.5, 20_000), X @ A / 2, 1.5)


def test_weight_noise_widens_the_interval():
    found = sj.Smoothed(linear, A[:, None], 0.5, 1.0).certify_values(KEY, X[:1], 0.5, 20_000)
    spread = np.sqrt(0.25 * 25 + X[0] @ X[0] + 2 * 0.25)
    assert_encloses(found, (X[:1] @ A)[:, None], 0.95 * spread, slack=0.2)


@pytest.mark.parametrize("noise", ["uniform", "laplace"])
def test_other_noises_bound_a_change_in_l1(noise):
    g = sj.Smoothed(lambda _, x: 3 * x[:, 0], None, 0.5, noise=noise)
    assert_encloses(g.certify_values(KEY, X, 0.4, 20_000), 3 * X[:, 0], 3 * 0.4)


def test_the_order_statistic_is_the_smallest_that_will_do():
    for n, radius in ((100, 0.5), (1000, 1.5), (37, 0)):
        j = n - quantiles.most_misses(n, stats.norm.sf(radius), 0.005)
        below = stats.binom(n, stats.norm.cdf(radius)).cdf
        assert below(j - 1) >= 0.995 > below(j - 2)


class Normal(Source):
    """Independent standard normal outputs, whose median moves by r within a radius r."""

    size, sigma, noise, output_shape = 20_000, 1.0, GAUSSIAN, (3,)

    def count(self, stream, draws, rows=None):
        return np.random.default_rng(0).normal(size=(self.size, len(draws), 3))


def test_all_ends_hold_together_but_for_alpha():
    found = CertifyValues(0.5, n=100, alpha=0.2).run(Normal())
    failures = ((found["upper"] < 0.5) | (found["lower"] > -0.5)).any(1).sum()
    assert failures > 0.1 * Normal.size
    assert_rarely(failures, Normal.size, 0.2)


def test_nan_counts_against_both_ends():
    samples = np.array([[*range(8), np.nan, np.nan], [*range(7), np.nan, np.nan, np.nan]])
    lower, median, upper = quantiles.trimmed_range(samples, 2)
    assert (lower.tolist(), median.tolist(), upper.tolist()) == ([0, -np.inf], [3, 3], [7, np.inf])


def test_inputs_in_pieces_get_the_same_votes(monkeypatch):
    g, x = sj.Smoothed(linear, A, 0.5), np.resize(X, (70, 2))
    whole = g.certify_values(KEY, x, 0.1, 100)
    monkeypatch.setattr(values, "_AT_ONCE", 900)
    np.testing.assert_allclose(g.certify_values(KEY, x, 0.1, 100), whole, atol=1e-5)


def test_what_cannot_work_says_what_would():
    g = sj.Smoothed(linear, A, 0.5)
    with pytest.raises(ValueError, match="Use n >= 44"):
        g.certify_values(KEY, X, 0.5, n=43)
    assert np.isfinite(g.certify_values(KEY, X, 0.5, n=44)).all()
    with pytest.raises(ValueError, match="past 5 sigma"):
        g.certify_values(KEY, X, 2.6)
    with pytest.raises(ValueError, match="Use n <= 67,108"):
        sj.Smoothed(linear, np.ones((2, 1000)), 0.5).certify_values(KEY, X, 0.5, n=10**6)
    with pytest.raises(ValueError, match="certify_values"):
        g.certify(KEY, X)
    with pytest.raises(ValueError, match="is a classifier"):
        sj.Smoothed(LogisticRegression().fit(X, [0, 1, 1]), None, 0.5).certify_values(KEY, X, 0.5)


def test_a_log_of_several_outputs_resumes_and_survives_a_spreadsheet(tmp_path):
    weights, calls = np.stack([A, -A], 1), []

    def failing(x):
        calls.append(len(x))
        if len(x) == 300 and calls.count(300) == 4:
            raise RuntimeError("out of quota")
        return x @ weights

    def run(model, name):
        g = sj.Smoothed(sj.BlackBox(model), None, 0.5, batch_size=300)
        return g.run_dataset(CertifyValues(0.25, 600), KEY, (X, X @ weights), tmp_path / name)

    with pytest.raises(RuntimeError):
        run(failing, "log.tsv")
    log, whole = run(failing, "log.tsv"), run(lambda x: x @ weights, "whole.tsv")
    assert calls.count(300) == 3 * 600 / 300 + 1
    np.testing.assert_array_equal(log["upper"], whole["upper"])
    pd.read_csv(log.name, sep="\t", dtype=str).to_csv(tmp_path / "saved.csv", sep=";", index=False)
    saved = sj.results.read_log(tmp_path / "saved.csv")
    np.testing.assert_array_equal(saved["lower"], log["lower"])
    summary = sj.results.summarize(saved, tolerance=2)
    assert (
        summary["worst_error"]
        == np.maximum(log["upper"] - X @ weights, X @ weights - log["lower"]).mean()
    )
    assert summary["certified_within_tolerance"] == 1
    assert sj.results.summarize(log, tolerance=1)["certified_within_tolerance"] == 0


def test_a_table_with_a_continuous_target_trains_and_certifies(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = load_diabetes(as_frame=True, scaled=False).frame
    table.to_csv("diabetes.csv", index=False)
    training = "train", "diabetes.csv", "mlp", "model", "--sigma", 0.5, "--standardize"
    assert "--task values" in refused(*training)
    ok(*training, "--task", "values", "--validation", 0.1)
    assert "--radius" in refused("certify", "diabetes.csv", "model", 0.5, "log.tsv")
    ok("certify", "diabetes.csv", "model", 0.5, "log.tsv", "--radius", 0.25, "--N", 500)
    (found,) = json.loads(ok("report", "log.tsv", "--json", "--plot", "log.png").stdout)
    assert found["error"] < 0.85 * found["baseline_error"]
    assert found["error"] < found["worst_error"]
    assert found["plain_error"] == pytest.approx(found["error"], rel=0.1)
    assert "interval" in ok("report", "log.tsv", "--format", "html").stdout
    table.drop(columns="target")[:5].to_csv("new.csv", index=False)
    found = ok("certify", "new.csv", "model", 0.5, "new.tsv", "--radius", 0.25, "--N", 500)
    assert "no targets" in found.stdout
    assert sj.results.read_log("new.tsv")["name"].tolist() == [f"line {i}" for i in range(2, 7)]
