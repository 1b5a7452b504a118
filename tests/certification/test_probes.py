"""A masked class, or an offset on all logits, neither fails a probe nor switches it off."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import KEY

import smoothjax as sj

pytestmark = pytest.mark.quick_compile

X = np.random.default_rng(0).normal(size=(4, 5)).astype(np.float32)
KERNEL = np.random.default_rng(1).normal(size=(5, 30)).astype(np.float32)
MASKS = {
    "-1e9": lambda z: z.at[:, -1].set(-1e9),
    "-1e4": lambda z: z.at[:, -1].add(-1e4),
    "-inf": lambda z: z.at[:, -1].set(-jnp.inf),
    "most classes": lambda z: z.at[:, 2:].set(-1e9),
    "by input": lambda z: jnp.where(z == z.min(1, keepdims=True), -1e9, z),
    "an offset": lambda z: z + 1e4,
}


@pytest.mark.parametrize("mask", MASKS)
def test_the_probe_of_rows(mask):
    hide, kernel = MASKS[mask], KERNEL[:, :4]
    counts = sj.sample_votes(KEY, lambda w, x: hide(x @ w), kernel, X, 0.25, 0, 50)
    assert counts.sum() == 200
    with pytest.raises(ValueError, match="other rows of its batch"):
        sj.certify(KEY, lambda w, x: hide((x - x.mean(0)) @ w), kernel, X, 0.25, 0)


@pytest.mark.parametrize("classes", [4, 30])
@pytest.mark.parametrize("mask", ["-1e9", "-inf"])
def test_the_probe_of_a_resume(mask, classes, tmp_path):
    kernel = KERNEL[:, :classes].copy()

    def model(_, x):
        shape = jax.ShapeDtypeStruct((len(x), classes), x.dtype)
        z = jax.pure_callback(lambda x: np.asarray(x) @ kernel, shape, x, vmap_method="expand_dims")
        return MASKS[mask](z)

    arguments = KEY, model, None, (X, [0] * 4), tmp_path / "log.tsv"
    for _ in range(2):
        assert sj.certify_dataset(*arguments, sigma=0.25, weight_sigma=0, n=20).finished
    kernel[:, 0] *= -1
    with pytest.raises(ValueError, match="other logits on the probe inputs"):
        sj.certify_dataset(*arguments, sigma=0.25, weight_sigma=0, n=20)


@pytest.mark.parametrize("sampler", ["auto", "reference"])
def test_a_model_that_squeezes_its_batch_of_one(sampler):
    def squeezing(w, x):
        return jax.nn.log_softmax((x @ w)[:, None].squeeze(), axis=1)

    x = np.float32([[3, 0]] * 15 + [[0.72, 0]])
    found = sj.certify_radii(KEY, squeezing, np.eye(2), x, [0.25, 0.45], 0.25, 0, sampler=sampler)
    assert found.radius.tolist() == [0.45] * 16
    assert found.votes[-1] > found.votes[0]
