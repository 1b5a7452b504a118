import runpy
import sys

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
