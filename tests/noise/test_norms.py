"""L1 noises, and how logs, checkpoints and reports keep track of the norm."""

import json

import jax
import numpy as np
import pytest
from scipy import stats
from support import KEY, ROOT, linear, ok, refused, rows_without_time

import smoothjax as sj
from smoothjax import results
from smoothjax.noise import NOISES
from smoothjax.results.writing import LogWriter

pytestmark = pytest.mark.quick_compile

# Class 1 wins where x is above 0, so the true radius in every norm is x.
THRESHOLD, X, SIGMA = np.float32([[0, 1]]), np.float32([[0.05], [0.2], [0.4]]), 0.25
LAWS = {
    "uniform": stats.uniform(-(3**0.5), 2 * 3**0.5),
    "laplace": stats.laplace(scale=0.5**0.5),
}
FORMAT_1 = ROOT / "tests/fixtures/format1/log.tsv"


@pytest.mark.parametrize("name", LAWS)
def test_the_radius_of_a_threshold_is_just_under_its_distance(name):
    g = sj.Smoothed(linear, THRESHOLD, SIGMA, 0, name)
    for runner_up in (False, True):
        radius = g.certify(KEY, X, runner_up=runner_up).radius
        assert ((X[:, 0] - 0.012 < radius) & (radius < X[:, 0])).all()
    assert g.certify_radii(KEY, X, [0.18, 0.22, 0.37, 0.42]).radius.tolist() == [0, 0.18, 0.37]


@pytest.mark.parametrize("name", LAWS)
def test_the_draw_the_radius_and_the_dissent_limit_agree(name):
    noise, law, distance = NOISES[name], LAWS[name], np.array([0.01, 0.5, 1.7])
    assert law.std() == pytest.approx(1)
    assert stats.kstest(noise.draw(KEY, (50_000,), "float32"), law.cdf).pvalue > 1e-4
    radius = noise.radius("gaussian", law.cdf(distance), 2.0, None)
    np.testing.assert_allclose(radius, 2 * distance)
    assert (radius <= 2 * distance).all()
    assert noise.dissent_limit(1.0, 2.0) == pytest.approx(law.sf(0.5))
    # A band of the top class, with the runner-up 1.2 away on one side and 0.4 nearer.
    assert noise.radius("gaussian", law.cdf(0.4), 1.0, law.sf(1.2)) == pytest.approx(0.8)
    assert noise.radius("gaussian", 0.4, 1.0, None) == 0


def test_no_radius_passes_what_the_draws_can_reach():
    assert NOISES["laplace"].radius("gaussian", 1.0, 1.0, None) == pytest.approx(9)
    assert stats.laplace.ppf(1 - 2.0**-22, scale=0.5**0.5) > 9  # Float32 resolves that tail.
    with pytest.raises(ValueError, match="past 1.732 sigma"):
        sj.certify_at(KEY, linear, THRESHOLD, X, 3**0.5, 1.0, 0, noise="uniform")


@pytest.mark.parametrize("name", [*LAWS, "discrete"])
def test_what_holds_for_gaussian_noise_only_is_refused_or_not_used(name, digits):
    x = np.ones((1, 1), np.float32)
    with pytest.raises(ValueError, match="Gaussian noise only"):
        sj.certify(KEY, linear, THRESHOLD, x, SIGMA, 0, formula="kl", noise=name)
    assert not sj.Smoothed(linear, THRESHOLD, SIGMA, 0.1, name).explain(x).input_shortcut
    with pytest.raises(ValueError, match="for Gaussian noise"):
        sj.training.train_posterior(
            KEY, sj.models.MLP(), digits[0], sj.training.Recipe(1, 1, noise=name)
        )


def test_training_adds_the_recipes_noise():
    seen = []

    def model(w, x):
        jax.debug.callback(seen.append, x)
        return x @ w

    data = np.zeros((4000, 1), np.float32), np.ones(4000, int)
    recipe = sj.training.Recipe(2, epochs=1, batch_size=4000, noise="uniform")
    sj.train(KEY, model, data, recipe, params=THRESHOLD)
    assert stats.kstest(seen[0].ravel() / 2, LAWS["uniform"].cdf).pvalue > 1e-4
    with pytest.raises(ValueError, match="MACER's radius"):
        sj.train(KEY, linear, data, recipe.replace(objective="macer"), params=THRESHOLD)


@pytest.mark.parametrize("name", ["uniform", "discrete"])
def test_a_log_resumes_only_with_its_noise(name, tmp_path, monkeypatch):
    data, append = (
        (np.arange(40, dtype=np.float32)[:, None] / 255, np.ones(40, int)),
        LogWriter.append,
    )

    def certify(file, noise=name):
        options = {"sigma": 0.1, "weight_sigma": 0, "n": 500, "batch_size": 16, "noise": noise}
        return sj.certify_dataset(KEY, linear, THRESHOLD, data, tmp_path / file, **options)

    def append_and_stop(*arguments):
        append(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(LogWriter, "append", append_and_stop)
        certify("broken")
    with pytest.raises(ValueError, match=f"noise was {name}, now gaussian"):
        certify("broken", "gaussian")
    log = certify("broken")
    assert rows_without_time(log.name) == rows_without_time(certify("whole").name)
    assert (log.noise, log.norm, log.meta["format_version"]) == (name, NOISES[name].norm, 2)
    np.testing.assert_array_equal(log.recompute(alpha=0.001)["radius"], log["radius"])
    (tmp_path / "broken.settings.json").unlink()
    assert results.read_log(log.name).norm == log.norm


@pytest.mark.slow
def test_a_model_keeps_its_noise_and_a_report_its_norm(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ok("train", "digits", "mlp", "model", "--sigma", 0.25, "--noise-kind", "laplace", "--epochs", 8)
    assert [sj.load_model("model")[2][name] for name in ("noise", "norm")] == ["laplace", "l1"]
    assert (
        "Radius: L1 distance" in ok("certify", "digits", "model", 0.25, "l1.tsv", "--N", 500).stdout
    )
    other = ok("certify", "digits", "model", 0.25, "l2.tsv", "--N", 500, "--noise-kind", "gaussian")
    assert "trained with laplace noise" in other.stderr
    assert "l1.tsv L1 and l2.tsv L2. Choose one with --norm" in refused(
        "report", "l1.tsv", "l2.tsv"
    )
    own = [results.average_radius(results.read_log(name)) for name in ("l1.tsv", "l2.tsv")]
    for norm, factors in {"l1": [1, 1], "l2": [1 / 8, 1], "linf": [1 / 64, 1 / 8]}.items():
        found = json.loads(ok("report", "l1.tsv", "l2.tsv", "--norm", norm, "--json").stdout)
        assert [each["acr"] for each in found] == pytest.approx(np.multiply(own, factors))
        assert {each["norm"] for each in found} == {norm}
    assert "only --method held-out" in refused("bound", "model", "--method", "paper")
    assert "L1 radius" in ok("bound", "model", "--N", 200).stdout


def test_a_log_that_records_nothing_is_gaussian_and_l2(tmp_path):
    log = results.read_log(FORMAT_1)
    assert (log.noise, log.norm) == ("gaussian", "l2")
    (bare := tmp_path / "bare.tsv").write_text(FORMAT_1.read_text())
    assert "--dimension" in refused("report", bare, "--norm", "linf")
    (found,) = json.loads(ok("report", bare, "--norm", "linf", "--dimension", 64, "--json").stdout)
    assert found["acr"] == pytest.approx(results.average_radius(log) / 8)
    assert found["units"].startswith("L-infinity distance")
    assert found["units"].endswith("converted from L2")
    converted = log.in_norm("linf", 64)
    assert (converted["radius"] <= log["radius"] / 8).all()
    np.testing.assert_allclose(converted.recompute()["radius"], converted["radius"])
