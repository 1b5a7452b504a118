import numpy as np
import pytest
from support import ok

import smoothjax as sj
from smoothjax.checkpoints import pretrained

pytestmark = pytest.mark.quick_compile


def test_every_shipped_model_says_how_it_was_made():
    assert sum(file.stat().st_size for file in pretrained.FOLDER.iterdir()) < 12e6
    assert "cifar10-plain" in pretrained.names()
    for name in pretrained.names():
        model, _, info = sj.load_model(f"pretrained:{name}")
        assert info["command"].startswith(f"smoothjax train {info['dataset']} ")
        assert sj.training.Recipe(**info["training"]["recipe"]).sigma == model.provenance.sigma
        assert info["accuracy"]["under_noise"] >= 0.78


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(ValueError, match="one of .*cifar10-plain.*got '../cifar'"):
        sj.load_model("pretrained:../cifar")


@pytest.mark.slow
@pytest.mark.quick_compile(False)
@pytest.mark.parametrize("name", [name for name in pretrained.names() if "cifar10" in name])
def test_a_shipped_model_certifies_real_images(name, real_data, tmp_path):
    real_data("cifar10")
    ok(
        "certify",
        "cifar10",
        f"pretrained:{name}",
        0.12,
        tmp_path / "log",
        "--N0",
        8,
        "--N",
        32,
        "--skip",
        100,
    )
    assert np.mean(sj.results.read_log(tmp_path / "log")["correct"]) > 0.6
