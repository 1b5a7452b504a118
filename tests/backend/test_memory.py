"""A long process may meet any number of models."""

import gc
import weakref

import jax.numpy as jnp
import numpy as np
import pytest
from support import KEY

import smoothjax as sj


@pytest.mark.slow
@pytest.mark.quick_compile
def test_an_old_model_is_let_go():
    def vote(seed):
        closed = jnp.asarray(np.random.default_rng(seed).normal(size=(300, 2)), jnp.float32)
        sj.predict(
            KEY, lambda _, x: x @ closed, None, np.ones((1, 300)), 0.25, 0, 20, sampler="shared"
        )
        return weakref.ref(closed)

    arrays = [vote(seed) for seed in range(30)]
    gc.collect()
    assert arrays[0]() is None
