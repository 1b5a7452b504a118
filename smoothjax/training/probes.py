"""Numbers that tell a user's model, objective, penalties and optimizer from other ones.

A run must not go on with other code, and no hash of code is the same under every version of JAX.
So each part is tried on fixed arguments, and a resume compares the results within rounding.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from smoothjax._types import Params, Variables
from smoothjax.certification.fingerprints import levels_probe
from smoothjax.losses import by_task
from smoothjax.noise import as_noise
from smoothjax.training.start import Start
from smoothjax.training.step import Custom, Piece, Stepper

Probes = dict[str, list[float]]
_ROWS, _STAGES = 4, 16
_TOLERANCE = 2e-3


def of_run(stepper: Stepper, custom: Custom) -> Probes:
    """A probe for each part of the run that the recipe's names do not fix."""
    parts: dict[str, Callable[[Stepper, Variables], Any]] = {}
    if stepper.start.classifier.architecture is None:
        parts["model"] = _model
    if (
        custom.objective
        or not isinstance(stepper.recipe.objective, str)
        or not is_ours(stepper.objective)
    ):
        parts["objective"] = _objective
    if not is_ours(as_noise(stepper.recipe.noise)):
        parts["noise"] = _objective
    if not all(is_ours(penalty.function) for penalty in stepper.penalties) or custom.penalties:
        parts["penalty"] = _penalties
    if custom.optimizer:
        parts["optimizer"] = _optimizer
    found = {}
    if parts:
        run = jax.jit(lambda values: {name: part(stepper, values) for name, part in parts.items()})
        with jax.default_matmul_precision("highest"):
            results = run(_shaken(stepper.start.classifier.variables))
        found = {name: np.nan_to_num(values).tolist() for name, values in results.items()}
    if custom.weight_sigma is not None:
        found["weight_sigma"] = levels_probe(jax.tree.leaves(custom.weight_sigma))
    return found


def differences(stored: Probes, now: Probes) -> list[str]:
    """The parts that behave otherwise than they did."""
    return [
        f"its {name} computed something else"
        for name in stored
        if len(stored[name]) != len(now.get(name, ()))
        or not np.allclose(stored[name], now[name], rtol=_TOLERANCE, atol=0)
    ]


def is_ours(code: Any) -> bool:
    """Whether an objective, a penalty or a noise is the library's own in all its parts."""
    code = getattr(code, "func", code)  # Inside functools.partial
    parts = vars(code).values() if dataclasses.is_dataclass(code) else ()
    ours = getattr(code, "__module__", "").startswith("smoothjax.")
    return ours and all(is_ours(part) for part in parts if callable(part))


def _like(tree: Params, seed: int) -> Params:
    rng = np.random.RandomState(seed)  # NumPy freezes this generator's stream.
    return jax.tree.map(lambda leaf: rng.normal(size=np.shape(leaf)).astype(leaf.dtype), tree)


def _shaken(variables: Variables) -> Variables:
    """The variables with no weight at 0, where it would hide the layers before it."""
    noise = _like(variables["params"], 0)
    return variables | {"params": optax.tree.add_scale(variables["params"], 0.02, noise)}


def _piece(start: Start) -> Piece:
    rows = np.arange(_ROWS) * len(start.split) // _ROWS
    x, y = start.split.inputs(rows), start.split.labels[rows]
    targets = jnp.full((_ROWS, *start.output_shape), 1 / math.prod(start.output_shape))
    return Piece(jnp.asarray(x), jnp.asarray(y), jnp.arange(_ROWS), targets)


def _size(tree: Any) -> jax.Array:
    return optax.tree.norm(optax.tree.cast(tree, jnp.float32))


def _key() -> jax.Array:
    return jax.random.key(0, impl="threefry2x32")


def _model(stepper: Stepper, variables: Variables) -> jax.Array:
    (x, y, _, _), classifier = _piece(stepper.start), stepper.start.classifier

    def loss(params: Params) -> tuple[jax.Array, jax.Array]:
        logits, _ = classifier.run(variables | {"params": params}, x, _key(), True)
        return by_task(logits, y).sum(), logits

    (value, logits), gradient = jax.value_and_grad(loss, has_aux=True)(variables["params"])
    return jnp.stack([value, _size(logits), _size(gradient)])


def _last_state(stepper: Stepper, variables: Variables) -> Any:
    last = stepper.recipe.epochs * stepper.steps_per_epoch - 1
    return stepper.initial(variables)._replace(step=jnp.int32(last))


def _objective(stepper: Stepper, variables: Variables) -> jax.Array:
    state, piece = _last_state(stepper, variables), _piece(stepper.start)
    (gradient, (loss, _)), _ = stepper.gradient(state, _key(), piece)
    return jnp.stack([loss, _size(gradient)])


def _penalties(stepper: Stepper, variables: Variables) -> jax.Array:
    state, found = _last_state(stepper, variables), []
    for penalty in stepper.penalties:
        every = stepper.steps_per_epoch if penalty.every == "epoch" else penalty.every
        found += [_size(stepper.penalty_gradient(penalty, state, _key())), every]
    return jnp.array(found)


def _optimizer(stepper: Stepper, variables: Variables) -> jax.Array:
    """The size of its updates, from the last step to the first, for gradients of many sizes."""
    params, total = variables["params"], stepper.recipe.epochs * stepper.steps_per_epoch
    direction = _like(params, 1)

    def update(state: Any, stage: Any) -> tuple[Any, jax.Array]:
        step, scale = stage
        state = jax.tree.map(lambda leaf: step if _is_counter(leaf) else leaf, state)
        gradient = jax.tree.map(lambda leaf: scale.astype(leaf.dtype) * leaf, direction)
        change, state = stepper.optimizer.update(gradient, state, params)
        return state, _size(change)

    steps = np.linspace(0.9 * total, 0, _STAGES).astype(np.int32)
    # A first gradient of 0 shows the weight decay alone.
    scales = np.append(0, np.logspace(-4, 1, _STAGES - 1)).astype(np.float32)
    return jax.lax.scan(update, stepper.optimizer.init(params), (steps, scales))[1]


def _is_counter(leaf: Any) -> bool:
    return leaf.shape == () and leaf.dtype == jnp.int32
