import runpy
import sys

import jax
import numpy as np
import pytest
from support import ROOT, assert_trees_equal, ok

import smoothjax as sj
from smoothjax.checkpoints import pretrained

pytestmark = pytest.mark.quick_compile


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
    assert sum(file.stat().st_size for file in pretrained.FOLDER.iterdir()) < 12e6
    records = {"mnist", "mnist-lenet", "mnist-mlp", "fashion_mnist", "cifar10"}
    assert records | {"cifar10-plain", "cifar10-regularized"} <= set(pretrained.names())
    for name in pretrained.names():
        info = sj.load_model(f"pretrained:{name}")[2]
        assert info["command"].startswith(f"smoothjax train {info['dataset']} ")
        assert len(info["history"]) == info["training"]["recipe"]["epochs"]


@pytest.mark.slow
@pytest.mark.quick_compile(False)
@pytest.mark.parametrize("name", pretrained.names())
def test_a_shipped_model_is_as_accurate_as_its_record_says(name, real_data):
    model, params, info = sj.load_model(f"pretrained:{name}")
    real_data(info["dataset"])
    test, claimed = sj.data.load_dataset(info["dataset"]), info["accuracy"]["clean"]
    found = np.mean(
        jax.jit(model.apply)(params, test.inputs(slice(500))).argmax(1) == test.labels[:500]
    )
    assert abs(found - claimed) < 4.5 * np.sqrt(claimed * (1 - claimed) / 500)
