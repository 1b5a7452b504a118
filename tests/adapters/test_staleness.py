"""Nothing that a model closes over, reads or calls can give it another model's result."""

import jax
import numpy as np
import pytest
from support import KEY, finish, start

import smoothjax as sj

pytestmark = pytest.mark.quick_compile

X = np.ones((2, 512), np.float32)
SETTINGS = {"sigma": 0.25, "weight_sigma": 0, "n": 50}


def favouring(winner):
    """4 KiB of weights that give logits of 512 and -512."""
    return np.where(np.arange(2) == winner, 1, -1).astype(np.float32) * np.ones(
        (512, 1), np.float32
    )


CLOSURES = {
    "NumPy": lambda w: lambda _, x: x @ w,
    "JAX": lambda w: (lambda w: lambda _, x: x @ w)(jax.numpy.asarray(w)),
    "inside jit": lambda w: jax.jit(lambda _, x: x @ w),
    "inside a loop": lambda w: lambda _, x: jax.lax.map(lambda row: row @ w, x),
}


@pytest.mark.parametrize("closure", CLOSURES)
def test_functions_that_differ_in_a_large_closed_over_array(closure, tmp_path):
    hashes = set()
    for winner in (0, 1):
        model = CLOSURES[closure](favouring(winner))
        data, out = (X, [winner] * 2), tmp_path / f"{winner}.tsv"
        log = sj.certify_dataset(KEY, model, None, data, out, **SETTINGS)
        assert log["predict"].tolist() == [winner] * 2
        hashes.add(log.meta["model_sha256"])
    assert len(hashes) == 2


def test_a_write_to_a_closed_over_array_reaches_no_other_model():
    first, second = 2 * favouring(0), 2 * favouring(0)
    assert sj.predict(KEY, lambda _, x: x @ first, None, X, **SETTINGS)[0] == 0
    first *= -1
    for x in (X, np.ones((40, 512), np.float32)):
        assert (sj.predict(KEY, lambda _, x: x @ second, None, x, **SETTINGS) == 0).all()


@pytest.mark.parametrize("sampler", ["shared", "dense"])
def test_a_smoothed_keeps_its_model_or_says_that_it_changed(sampler):
    closed, weights = 3 * favouring(0), np.zeros((512, 2), np.float32)
    g = sj.Smoothed(lambda w, x: x @ (w + closed), weights, 0.25, 0, sampler=sampler)
    assert g.predict(KEY, X, 50)[0] == 0
    closed *= -1
    weights += 9 * favouring(1)
    assert g.predict(KEY, X, 50)[0] == 0
    if sampler == "dense":  # It traces one input, so a new batch size needs no new trace.
        assert not g.predict(KEY, np.ones((300, 512), np.float32), 50).any()
        return
    with pytest.raises(ValueError, match="has changed.*new Smoothed"):
        g.predict(KEY, np.ones((300, 512), np.float32), 50)


def test_a_changed_callback_cannot_resume_a_log(tmp_path):
    weights = favouring(0)

    def model(_, x):
        shape = jax.ShapeDtypeStruct((len(x), 2), x.dtype)
        return jax.pure_callback(
            lambda x: np.asarray(x) @ weights, shape, x, vmap_method="expand_dims"
        )

    arguments = KEY, model, None, (X, [0, 0]), tmp_path / "log.tsv"
    for _ in range(2):
        assert sj.certify_dataset(*arguments, **SETTINGS)["correct"].all()
    weights = favouring(1)
    with pytest.raises(ValueError, match="other logits on the probe inputs"):
        sj.certify_dataset(*arguments, **SETTINGS)


REBOUND_GLOBAL = """
import jax, numpy as np, smoothjax as sj
A = np.float32([[1, -1]])
W = A
def f(_, x): return x @ W
def g(_, x): return x @ A
def winner(model, rows):
    return sj.predict(jax.random.key(0), model, None, np.full((rows, 1), 5.0), 0.25, 0, n=2000)[0]
assert winner(f, 2) == 0
W = -A
assert (winner(g, 3), winner(f, 3), jax.device_count()) == (0, 1, 2)
"""


@pytest.mark.slow
def test_a_rebound_global_on_two_devices():
    finish(start("-c", REBOUND_GLOBAL, devices=2))
