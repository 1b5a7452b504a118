"""Denoisers, refitted batch norm and the scan of sigmas."""

import json

import flax.linen as nn
import jax
import numpy as np
import pytest
from flax import nnx
from scipy import stats
from support import KEY, linear, ok, refused, seeded_torch

import smoothjax as sj

pytestmark = pytest.mark.quick_compile

X = np.float32([[0.3, 0], [0, 0.5]])


def shrink(x, sigma):
    return x.at[:, 1].multiply(0) if isinstance(x, jax.Array) else x * [1, 0]


@pytest.mark.parametrize("model", ["function", "black box"])
@pytest.mark.parametrize("front", [shrink, lambda x, sigma: shrink(np.asarray(x), sigma)])
def test_the_denoiser_comes_between_the_noise_and_any_model(model, front):
    pair = (linear, np.eye(2)) if model == "function" else (sj.BlackBox(lambda x: x), None)
    counts = sj.Smoothed(*pair, 0.5, denoiser=front).sample_votes(KEY, X, 20_000)
    np.testing.assert_allclose(counts[:, 0] / 20_000, stats.norm.cdf([0.6, 0]), atol=0.015)


def test_a_denoiser_gets_no_weight_noise_and_passes_gradients():
    g = sj.Smoothed(linear, np.eye(2), 0.5, 0.2, denoiser=shrink)
    same = sj.Smoothed(lambda w, x: shrink(x, 0) @ w, np.eye(2), 0.5, 0.2)
    np.testing.assert_array_equal(g.sample_votes(KEY, X, 500), same.sample_votes(KEY, X, 500))
    moved = sj.attack(KEY, linear, np.eye(2), X[:1], [0], 0.1, sigma=0.5, denoiser=shrink)
    np.testing.assert_allclose(moved, [[0.2, 0]], atol=1e-5)


def test_a_log_records_its_denoiser_and_refuses_another(tmp_path):
    def run(denoiser):
        g = sj.Smoothed(linear, np.eye(2), 0.5, denoiser=denoiser)
        return g.run_dataset(sj.procedures.Certify(n=50), KEY, (X, [0, 1]), tmp_path / "log")

    assert "behind the denoiser" in sj.results.report([run(shrink)])
    with pytest.raises(ValueError, match="denoiser"):
        run(None)
    with pytest.raises(ValueError, match=r"The denoiser turned a batch"):
        run(lambda x, sigma: x[:, :1])


@pytest.mark.slow
def test_a_denoiser_trains_on_unlabelled_images_and_serves_every_command(
    saved_model, digits, tmp_path
):
    np.save(tmp_path / "x.npy", digits[0].x[:640])
    folder = tmp_path / "cleaner"
    ok("train", tmp_path / "x.npy", "denoiser", folder, "--sigma", 0.25, "--epochs", 3)
    clean = digits[1].x
    noisy = clean + 0.25 * np.random.default_rng(0).normal(size=clean.shape)
    denoised = sj.load_denoiser(folder)(noisy, 0.25)
    assert np.square(denoised - clean).mean() < 0.8 * np.square(noisy.clip(0, 1) - clean).mean()
    log, front = tmp_path / "log.tsv", ("--denoiser", folder, "--max", 20)
    ok("certify", "digits", saved_model, 0.25, log, "--radius", 0.1, "--N", 128, *front)
    assert sj.results.read_log(log).meta["denoiser"] == "cleaner"
    attack = "attack", "digits", saved_model, "--epsilon", 0.2, "--steps", 3, "--json"
    found = json.loads(ok(*attack, *front).stdout)
    assert found["attacked"] < found["clean"] - 0.2
    assert "is a denoiser" in refused("certify", "digits", folder, 0.25, tmp_path / "o")
    assert "not a denoiser" in refused(*attack, "--denoiser", saved_model)


@pytest.mark.parametrize(
    ("given", "n"),
    [("--radii 0.1,0.25", 1000), ("--radius 0.3", 100_000), ("--radius 0.1 --N 2000", 2000)],
)
def test_small_radii_behind_a_denoiser_take_fewer_votes_by_default(given, n, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "unchanging.py").write_text(
        "import smoothjax as sj\n"
        "def model(): return sj.BlackBox(lambda x: x)\n"
        "def denoiser(x, sigma): return x\n"
    )
    np.save("x.npy", np.float32([[9, 0], [0, 9]]))
    front = "--denoiser", "unchanging:denoiser"
    ok("certify", "x.npy", "unchanging:model", 0.25, "log.tsv", *front, *given.split())
    assert sj.results.read_log("log.tsv").settings["n"] == n


class Normed(nn.Module):
    @nn.compact
    def __call__(self, x, train=False):
        return nn.Dense(2)(nn.BatchNorm(not train)(x))


def with_norm(kind):
    if kind == "linen":
        return Normed(), Normed().init(KEY, X)
    if kind == "nnx":
        rngs = nnx.Rngs(0)
        module = nnx.Sequential(nnx.BatchNorm(2, rngs=rngs), nnx.Linear(2, 2, rngs=rngs))
    else:
        torch = seeded_torch()
        module = torch.nn.Sequential(torch.nn.BatchNorm1d(2), torch.nn.Linear(2, 2))
    module.eval()
    return module, None


@pytest.mark.parametrize("kind", ["linen", "nnx", "torch"])
def test_adapting_takes_noisy_statistics_whole_and_denoised_ones_by_half(kind, tmp_path):
    x = np.random.default_rng(0).normal([3, -1], 1, (2000, 2)).astype(np.float32)
    model, params = with_norm(kind)
    adapted = sj.adapt_to_noise(KEY, model, params, x, 2.0, lambda x, sigma: x / sigma)

    def statistics(pair):
        leaves = jax.tree.leaves(sj.Smoothed(*pair, 1.0).classifier.state)
        return [leaf for leaf in leaves if leaf.shape == (2,)]

    halfway = np.mean([[[0, 0], [1, 1]], [[1.5, -0.5], [1.25, 1.25]]], 0)
    np.testing.assert_allclose(statistics(adapted), halfway, atol=0.06)
    without_denoiser = sj.adapt_to_noise(KEY, model, params, x, 0.5)
    np.testing.assert_allclose(statistics(without_denoiser), [[3, -1], [1.25, 1.25]], atol=0.12)
    np.testing.assert_array_equal(statistics((model, params)), [[0, 0], [1, 1]])
    sj.save_model(tmp_path, *adapted, input_shape=(2,), input_range=None)
    g = sj.Smoothed(*sj.load_model(tmp_path, *with_norm(kind))[:2], 2.0)
    with pytest.raises(ValueError, match="was adapted on 3 of these"):
        g.certify(KEY, x[:3], n=20)
    with pytest.raises(ValueError, match="adapted on 1 of these inputs.* number 2"):
        g.certify(KEY, np.stack([x[0] + 1, x[1]]), n=20)
    with pytest.raises(ValueError, match="was adapted on 3 of these"):
        jax.jit(lambda key: g.certify(key, x[:3], n=20))(KEY)
    with pytest.raises(TypeError, match="outside jax.jit"):
        jax.jit(lambda x: g.certify(KEY, x, n=20))(x[:3])
    assert g.certify(KEY, x[:3] + 1, n=20).counts.sum() == 60
    twice = sj.adapt_to_noise(KEY, *adapted, x + 1, 2.0, lambda x, sigma: x / sigma)
    with pytest.raises(ValueError, match="was adapted on 3 of these"):
        sj.Smoothed(*twice, 2.0).certify(KEY, x[:3], n=20)


def test_a_model_without_batch_norm_is_told_what_to_do(saved_model, tmp_path):
    assert "no batch norm" in refused("adapt", "digits", saved_model, tmp_path, "--sigma", 0.25)


def test_a_scan_takes_training_data_and_recommends_a_sigma(saved_model, tmp_path):
    arguments = "scan", "digits", saved_model, "--examples", 100, "--N", 128
    found = json.loads(ok(*arguments, "--json").stdout)
    accuracies = [level["accuracy"] for level in found["levels"]]
    assert found["split"] == "train"
    assert accuracies[0] == pytest.approx(found["clean_accuracy"], abs=0.03)
    assert accuracies[-1] < accuracies[0]
    assert found["recommended"] in (0.25, 0.5)
    text = ok(*arguments, "--sigmas", "20,40", "--plot", tmp_path / "scan.png").stdout
    assert "estimates" in text
    assert "No sigma here" in text
    assert (tmp_path / "scan.png").stat().st_size > 10_000
