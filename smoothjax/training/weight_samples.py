"""Sampling weights around a trained model (section C of the S²O supplement)."""

from typing import Any

import jax
import numpy as np
import optax

from smoothjax import _checks, inputs
from smoothjax._types import (
    Data,
    Key,
    Model,
    Params,
)
from smoothjax.backend.compiling import standard_promotion
from smoothjax.data.splits import as_split
from smoothjax.training.feeding import Feeder
from smoothjax.training.recipes import Recipe
from smoothjax.training.start import Start
from smoothjax.training.step import Custom, Stepper


@standard_promotion
def sample_weights(
    key: Key,
    model: Model,
    params: Params,
    data: Data,
    recipe: Recipe,
    *,
    noise: float,
    samples: int = 50,
    steps: int | None = None,
    learning_rate: float = 1e-4,
    tolerance: float = 0.05,
) -> Any:
    """Weights that fit the data about as well as `params`, stacked along a new first axis.

    Each sample starts from `params` plus Gaussian `noise`, and is trained on the recipe's
    objective for `steps` steps (by default an epoch). It is kept if that objective, on 1,024
    fixed examples, is within `tolerance` of its value at `params`. Starting afresh each time
    keeps the samples independent, which successive epochs of one run are not.
    """
    key, split = inputs.as_key(key), as_split(data)
    noise, samples = _checks.positive("noise", noise), _checks.whole("samples", samples, 2)
    recipe = recipe.replace(warmup=0, weight_sigma=0, penalty_weight=0, s2o="none")
    sgd = optax.sgd(_checks.positive("learning_rate", learning_rate), recipe.momentum)
    stepper = Stepper.of(Start.of(key, model, params, split), recipe, Custom(optimizer=sgd))
    params, feeder = stepper.start.classifier.variables, Feeder(stepper)
    steps = _checks.whole("steps", steps or stepper.steps_per_epoch)
    rows = split.evenly_spaced(1024)
    x, y, loss_key = split.inputs(rows), split.labels[rows], jax.random.fold_in(key, 0)

    @jax.jit
    def loss(variables: Any, x: jax.Array, y: jax.Array) -> jax.Array:
        net = stepper.net(variables, loss_key, np.int32(0))
        keys = jax.vmap(jax.random.fold_in, (None, 0))(loss_key, np.arange(len(y)))
        return stepper.objective(net, keys, x, y)[0].mean()

    centre, kept, misses = float(loss(params, x, y)), [], []
    for attempt in range(1, 3 * samples + 1):
        start_key, step_key, order_key = jax.random.split(jax.random.fold_in(key, attempt), 3)
        offset = optax.tree.random_like(start_key, params["params"])
        start = {**params, "params": optax.tree.add_scale(params["params"], noise, offset)}
        *_, state = feeder.run(stepper.initial(start), steps, step_key, order_key)
        variables = state.variables
        reached = float(loss(variables, x, y))
        if abs(reached - centre) <= tolerance:
            kept.append(variables["params"])
        else:
            misses.append(reached)
        if len(kept) == samples:
            return {"params": jax.tree.map(lambda *leaves: np.stack(leaves), *kept)}
        if attempt >= 5 and not kept:
            break
    advice = f"Lower noise={noise:g}, or train each sample for more steps."
    if (usual := float(np.median(misses))) < centre:
        advice = (
            f"It fell from {centre:.3g} to about {usual:.3g}, so the weights are not at a minimum "
            "of the recipe's objective. Train them further on it first."
        )
    raise ValueError(
        f"Only {len(kept)} of {attempt} samples stayed within {tolerance:g} of the loss. {advice}"
    )
