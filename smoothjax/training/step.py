"""The compiled part of training: updates on every device."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import chex
import flax.linen as nn
import jax
import jax.flatten_util
import jax.numpy as jnp
import numpy as np
import optax

from smoothjax import _trees
from smoothjax.backend import devices, policy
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
    convolutional: bool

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
        steps, convolutional = len(split) // batch_size, _trees.has_convolutions(variables)
        return cls(
            model, recipe, objective or recipe.make_objective(),
            optimizer or recipe.make_optimizer(steps),
            (*recipe.make_penalties(convolutional), *penalties),
            weight_sigma, split.input_shape, batch_size, steps, convolutional,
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

    @property
    def pieces(self) -> int:
        """Into how many parts a batch is cut. It never depends on the number of cores."""
        if devices.count() > 1:
            return devices.count()
        limit = self.recipe.piece_size
        if limit is None and getattr(self.objective, "per_example", False):
            limit = policy.current().training_piece(math.prod(self.input_shape), self.convolutional)
        return -(-self.batch_size // (limit or self.batch_size))

    def gradient(
        self, state: State, key: jax.Array, x: jax.Array, y: jax.Array, positions: jax.Array
    ) -> tuple[Any, Any]:
        """One piece's share of (gradient, [loss, accuracy]), and its running statistics.

        `positions` are those of its rows in the whole batch. Past the batch size they are
        padding, and have no weight in the loss.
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
        return (gradient, jnp.stack([value, accuracy])), updated

    def update(self, state: State, key: jax.Array, extras: list[Any], *piece: jax.Array) -> State:
        """One step, given this device's piece of the batch and the penalties' gradients."""
        shares, updated = self.gradient(state, key, *piece)
        if devices.count() > 1:
            updated = jax.tree.map(_device_mean, updated)
        return self.apply(state, *devices.total(shares), updated, extras)

    def apply(
        self, state: State, gradient: Any, metrics: jax.Array, updated: Any, extras: list[Any]
    ) -> State:
        """The state after a step whose whole batch gave this gradient."""
        params = state.variables["params"]
        gradient = functools.reduce(optax.tree.add, extras, gradient)
        change, optimizer = self.optimizer.update(gradient, state.optimizer, params)
        variables = state.variables | updated | {"params": optax.apply_updates(params, change)}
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
        if devices.count() > 1:
            update = devices.parallel(lambda own, common: self.update(*common, *own))
        else:
            update = self._in_pieces()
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

    def _in_pieces(self) -> Callable[[Any, Any], State]:
        """A step on one device: a gradient call for each piece, one a core, then the update."""

        def flat_gradient(*arguments: Any) -> tuple[jax.Array, Any]:
            shares, updated = self.gradient(*arguments)
            return jax.flatten_util.ravel_pytree(shares)[0], updated

        @jax.jit
        def finish(state: State, results: list[Any], extras: list[Any]) -> State:
            vectors, statistics = zip(*results, strict=True)
            _, unravel = jax.flatten_util.ravel_pytree((state.variables["params"], state.sums))
            # Added in the order of the pieces, whichever core finished first.
            gradient, metrics = unravel(functools.reduce(jnp.add, vectors))
            return self.apply(state, gradient, metrics, jax.tree.map(_mean, *statistics), extras)

        gradient = policy.current().compile_gradient(flat_gradient, self.convolutional)
        pool: list[ThreadPoolExecutor] = []

        def update(batch: Any, common: Any) -> State:
            state, key, extras = common

            def run(piece: Any) -> Any:
                return jax.block_until_ready(gradient(state, key, *piece))

            # The first step runs here, so that it is traced under the caller's JAX settings.
            results = list((pool[0].map if pool else map)(run, zip(*batch, strict=True)))
            if not pool and self.pieces > 1:
                pool.append(ThreadPoolExecutor(devices.cpu_cores()))
            return finish(state, results, extras)

        return update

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


def _mean(*leaves: jax.Array) -> jax.Array:
    floating = jnp.issubdtype(leaves[0].dtype, jnp.floating)
    return jnp.stack(leaves).mean(0) if floating else leaves[0]
