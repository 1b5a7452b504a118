import runpy
import sys

import jax
import numpy as np
import pytest
from sklearn.datasets import load_sample_image
from support import ROOT, assert_trees_equal, ok

import smoothjax as sj
from smoothjax.checkpoints import pretrained

pytestmark = pytest.mark.quick_compile

DENOISERS = ["photos", "cifar10-denoiser"]
CLASSIFIERS = [name for name in pretrained.names() if name not in DENOISERS]


def test_a_shipped_model_opens_by_name_with_its_record(saved_model, trained, tmp_path, monkeypatch):
    monkeypatch.setattr(pretrained, "FOLDER", tmp_path / "weights")
    monkeypatch.setattr(
        sys, "argv", ["", str(saved_model), "digits", "--command", "smoothjax train"]
    )
    runpy.run_path(str(ROOT / "experiments/ship_model.py"), run_name="__main__")
    model, params, info = sj.load_model("pretrained:digits")
    assert (model, info["command"], info["training"]["recipe"]["sigma"]) == (
        trained[0],
        "smoothjax train",
        0.25,
    )
    assert_trees_equal(params, trained[1])
    assert 0.8 < info["accuracy"]["under_noise"] < info["accuracy"]["clean"]
    ok("certify", "digits", "pretrained:digits", 0.25, tmp_path / "log", "--N", 100)
    assert np.mean(sj.results.read_log(tmp_path / "log")["correct"]) > 0.8
    with pytest.raises(ValueError, match=r"called '\.\./digits'.*has: digits\."):
        sj.load_model("pretrained:../digits")


def test_the_shipped_weights_are_small_and_each_has_its_record():
    assert sum(file.stat().st_size for file in pretrained.FOLDER.iterdir()) < 20e6
    records = {"mnist", "mnist-lenet", "mnist-mlp", "fashion_mnist", "cifar10"}
    strided = {"cifar10-0.25", "cifar10-0.5", "cifar10-1.0"}
    assert records | strided | {"cifar10-plain", "cifar10-regularized"} <= set(CLASSIFIERS)
    for name in CLASSIFIERS:
        info = sj.load_model(f"pretrained:{name}")[2]
        assert info["command"].startswith(f"smoothjax train {info['dataset']} ")
        assert len(info["history"]) == info["training"]["recipe"]["epochs"]


@pytest.mark.slow
@pytest.mark.quick_compile(False)
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_shipped_model_is_as_accurate_as_its_record_says(name, real_data):
    model, params, info = sj.load_model(f"pretrained:{name}")
    real_data(info["dataset"])
    test, claimed = sj.data.load_dataset(info["dataset"]), info["accuracy"]["clean"]
    found = np.mean(
        jax.jit(model.apply)(params, test.inputs(slice(500))).argmax(1) == test.labels[:500]
    )
    assert abs(found - claimed) < 4.5 * np.sqrt(claimed * (1 - claimed) / 500)


@pytest.mark.parametrize("name", DENOISERS)
def test_a_shipped_denoiser_cleans_a_photo_and_says_what_it_saw(name):
    clean = load_sample_image("flower.jpg")[None, 120:205, 200:291] / 255
    noisy = clean + 0.5 * np.random.default_rng(0).normal(size=clean.shape)
    denoised = sj.load_denoiser(f"pretrained:{name}")(noisy, 0.5)
    assert np.square(denoised - clean).mean() < 0.06 * 0.5**2
    assert "licen" in sj.load_model(f"pretrained:{name}")[2]["trained_on"]


@pytest.mark.slow
@pytest.mark.quick_compile(False)
def test_a_resnet_whose_shortcuts_have_no_parameters(real_data):
    real_data("cifar10")
    weights, test = (
        real_data("weights/cifar10_resnet56.safetensors"),
        sj.data.load_dataset("cifar10"),
    )
    model, params = sj.models.import_weights(weights, "cifar_resnet56", "imagenet")
    answers = jax.jit(model.apply)(params, test.inputs(slice(100))).argmax(1)
    assert np.mean(answers == test.labels[:100]) >= 0.9
