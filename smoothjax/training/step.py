"""The compiled part of training: updates on every device."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from smoothjax import _trees, devices
from smoothjax.data.splits import Split, as_float
from smoothjax.smoothing.levels import level_to_sigma
from smoothjax.smoothing.noise import resolve_scales
from smoothjax.training.augment import augment
from smoothjax.training.network import Net
from smoothjax.training.objectives import Objective
from smoothjax.training.recipes import Recipe
from smoothjax.training.regularizers import Penalty

_PENALTY_TAG = 3  # `update` takes 0 to 2


class State(NamedTuple):
    """All that changes during training. Random draws follow from the step number."""

    variables: dict[str, Any]
    optimizer: Any
    step: jax.Array
    sums: jax.Array  # this epoch's mean losses and accuracies, added up


@dataclasses.dataclass(frozen=True)
class Stepper:
    """Updates for one model, recipe and batch size."""

    model: nn.Module
    recipe: Recipe
    objective: Objective
    optimizer: optax.GradientTransformation
    penalties: tuple[Penalty, ...]
    weight_sigma: Any  # a tree that overrides the recipe's level, or None
    input_shape: tuple[int, ...]
    batch_size: int
    steps_per_epoch: int

    @classmethod
    def of(
        cls,
        model: nn.Module,
        variables: Any,
        split: Split,
        recipe: Recipe,
        objective: Objective | None = None,
        optimizer: optax.GradientTransformation | None = None,
        penalties: Sequence[Penalty] = (),
        weight_sigma: Any = None,
    ) -> "Stepper":
        """The recipe's stepper, with any of its parts replaced."""
        batch_size = min(recipe.batch_size, len(split))
        steps = len(split) // batch_size
        return cls(
            model, recipe, objective or recipe.make_objective(),
            optimizer or recipe.make_optimizer(steps),
            (*recipe.make_penalties(_trees.has_convolutions(variables)), *penalties),
            weight_sigma, split.input_shape, batch_size, steps,
        )  # fmt: skip

    def initial(self, variables: dict[str, Any]) -> State:
        """The state before the first step."""
        optimizer = self.optimizer.init(variables["params"])
        return State(variables, optimizer, jnp.zeros((), jnp.int32), jnp.zeros(2, jnp.float32))

    def net(self, variables: dict[str, Any], key: jax.Array, step: Any) -> Net:
        """The network with the noise levels of this step."""
        warmup = self.recipe.warmup * self.recipe.epochs * self.steps_per_epoch
        ramp = jnp.minimum((step + 1) / max(warmup, 1), 1).astype(jnp.float32)
        trainable = {"params": variables["params"]}
        # A relative level follows the weights, gradient included, so that it cannot be
        # escaped by growing them.
        level = self.weight_sigma
        if level is None:
            level = level_to_sigma(self.recipe.weight_sigma, trainable)
        paths, weights = zip(*_trees.with_paths(trainable), strict=True)
        scales = [None if s is None else ramp * s for s in resolve_scales(level, paths, weights)]
        tree = jax.tree.unflatten(jax.tree.structure(variables["params"]), scales)
        return Net(self.model, variables, self.recipe.sigma, tree, key, ramp)

    def update(
        self,
        state: State,
        key: jax.Array,
        penalty_gradients: list[Any],
        x: jax.Array,
        y: jax.Array,
        positions: jax.Array,
    ) -> State:
        """One step, given this device's rows and their positions in the whole batch.

        Positions past the batch size are padding, and have no weight in the loss.
        """
        key = jax.random.fold_in(key, state.step)
        example_key, augment_key, weight_key = (jax.random.fold_in(key, tag) for tag in range(3))
        each = jax.vmap(jax.random.fold_in, (None, 0))
        x = augment(self.recipe.augment, each(augment_key, positions), as_float(x))
        keys = each(example_key, positions)
        share = (positions < self.batch_size) / jnp.float32(self.batch_size)
        params = state.variables["params"]
        rest = {name: tree for name, tree in state.variables.items() if name != "params"}

        def loss(params: Any) -> tuple[jax.Array, tuple[jax.Array, Any]]:
            net = self.net(rest | {"params": params}, weight_key, state.step)
            losses, passes = self.objective(net, keys, x, y)
            chex.assert_shape(losses, y.shape, custom_message="An objective gives one loss a row.")
            right = passes[0].logits[: len(y)].argmax(-1) == y
            return (losses * share).sum(), ((right * share).sum(), passes[0].state)

        (value, (accuracy, updated)), gradient = jax.value_and_grad(loss, has_aux=True)(params)
        gradient, metrics = devices.total((gradient, jnp.stack([value, accuracy])))
        if jax.device_count() > 1:
            updated = jax.tree.map(_device_mean, updated)
        gradient = functools.reduce(optax.tree.add, penalty_gradients, gradient)
        change, optimizer = self.optimizer.update(gradient, state.optimizer, params)
        variables = rest | updated | {"params": optax.apply_updates(params, change)}
        sums = jnp.where(state.step % self.steps_per_epoch == 0, 0, state.sums) + metrics
        return State(variables, optimizer, state.step + 1, sums.astype(jnp.float32))

    def _interval(self, penalty: Penalty) -> int:
        return self.steps_per_epoch if penalty.every == "epoch" else int(penalty.every)

    def penalty_gradient(self, penalty: Penalty, state: State, key: jax.Array) -> Any:
        """The gradient of one weighted penalty."""
        key = jax.random.fold_in(jax.random.fold_in(key, state.step), _PENALTY_TAG)

        def value(params: Any) -> jax.Array:
            variables = state.variables | {"params": params}
            return penalty.weight * penalty.function(self.model, variables, self.input_shape, key)

        return jax.grad(value)(state.variables["params"])

    @functools.cached_property
    def on_batch(self) -> Callable[[tuple[Any, Any, Any], State, jax.Array], State]:
        """`((x, y, positions), state, key) -> state`: one step on a batch from the host.

        The host decides which penalties are due, so the program has no branches or loops.
        """

        def compiled(penalty: Penalty) -> Any:
            return devices.parallel(lambda _, common: self.penalty_gradient(penalty, *common))

        gradients = [compiled(penalty) for penalty in self.penalties]
        update = devices.parallel(lambda own, common: self.update(*common, *own))
        zeros: list[Any] = []

        def step(batch: tuple[Any, Any, Any], state: State, key: jax.Array) -> State:
            if self.penalties and not zeros:
                blank = jax.tree.map(np.zeros_like, jax.device_get(state.variables["params"]))
                zeros.append(devices.replicate(blank))
            number = int(state.step)
            extras = [
                zeros[0] if number % self._interval(penalty) else gradient(batch[2], (state, key))
                for penalty, gradient in zip(self.penalties, gradients, strict=True)
            ]
            return update(batch, (state, key, extras))

        return step

    @functools.cached_property
    def on_resident_data(self) -> Any:
        """`((order, positions), (state, key, data, steps)) -> state`: many steps, no Python.

        `order` holds this device's example indices for each step of the epoch.
        """

        def run(own: Any, common: Any) -> State:
            (order, positions), (state, key, (x, y), steps) = own, common

            def one(_: jax.Array, state: State) -> State:
                rows = order[state.step % self.steps_per_epoch]
                extras = [
                    jax.lax.cond(
                        state.step % self._interval(penalty) == 0,
                        functools.partial(self.penalty_gradient, penalty, state, key),
                        lambda: optax.tree.zeros_like(state.variables["params"]),
                    )
                    for penalty in self.penalties
                ]
                return self.update(state, key, extras, x[rows], y[rows], positions)

            return jax.lax.fori_loop(0, steps, one, state)

        return devices.parallel(run)


def _device_mean(leaf: jax.Array) -> jax.Array:
    floating = jnp.issubdtype(leaf.dtype, jnp.floating)
    return devices.total(leaf) / jax.device_count() if floating else leaf
