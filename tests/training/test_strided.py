"""The strided networks, and the recipes that they get."""

import jax
import numpy as np
import pytest
from support import KEY, ok

import smoothjax as sj
from smoothjax.models import registry

pytestmark = pytest.mark.quick_compile


@pytest.mark.parametrize("arch", ["strided4x0", "strided4x2s2"])
def test_every_pixel_counts_whatever_the_size_of_the_image(arch):
    model, x = registry.build(arch, 3), np.random.default_rng(0).random((1, 17, 11, 2), np.float32)
    params = jax.jit(model.init)(KEY, x)
    gradient = jax.jit(jax.grad(lambda x: model.apply(params, x).sum()))(x)
    assert np.all(gradient != 0)


@pytest.mark.parametrize(("arch", "cause"), [("strided8x1s3", "stride"), ("strided1x1", "width")])
def test_an_impossible_name_is_refused(arch, cause):
    with pytest.raises(ValueError, match=cause):
        registry.build(arch, 10)


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["paper", "best"])
def test_it_learns_by_a_named_recipe(recipe, digits, tmp_path):
    settings = "--sigma", 0.25, "--recipe", recipe, "--epochs", 15
    ok("train", "digits", "strided16x1s2", tmp_path / "model", *settings)
    model, params, _ = sj.load_model(tmp_path / "model")
    logits = jax.jit(model.apply)(params, digits[1].x)
    assert np.mean(logits.argmax(-1) == digits[1].labels) > 0.8
