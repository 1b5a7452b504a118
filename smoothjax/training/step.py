"""One training step as pure functions: gradients, penalties and the update."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax

from smoothjax import _trees, adapters, devices
from smoothjax._types import Inputs, Key, Labels, Params, Variables, WeightSigma
from smoothjax.adapters.function import keywords
from smoothjax.backend import parallel, policy
from smoothjax.data.splits import as_float
from smoothjax.noise import as_noise
from smoothjax.sampling.weight_noise import relative_sigma, resolve_scales
from smoothjax.training.augment import augment
from smoothjax.training.network import Net
from smoothjax.training.objectives import Objective
from smoothjax.training.penalties import Penalty
from smoothjax.training.recipes import Recipe
from smoothjax.training.start import Start

_PENALTY_TAG = 3  # `gradient` takes 0 to 2


class State(NamedTuple):
    """All that changes during training. Random draws follow from the step number."""

    variables: Variables
    optimizer: Any
    step: jax.Array
    sums: jax.Array  # this epoch's mean losses and scores, added up
    average: Variables | None = None

    @property
    def result(self) -> Variables:
        """What training would end with now."""
        return self.variables if self.average is None else self.average


class Piece(NamedTuple):
    """Rows of a batch. Past the batch size, `positions` mark padding, which has no weight."""

    x: Inputs
    y: Labels
    positions: Any  # in the whole batch
    targets: Any = None


class Custom(NamedTuple):
    """What a caller brings beside the recipe. See `train` for the fields."""

    objective: Objective | None = None
    optimizer: optax.GradientTransformation | None = None
    penalties: Sequence[Penalty] = ()
    weight_sigma: WeightSigma = None


@dataclasses.dataclass(frozen=True, eq=False)
class Stepper:
    """Updates for one model, recipe and batch size."""

    start: Start
    recipe: Recipe
    objective: Objective
    optimizer: optax.GradientTransformation
    penalties: tuple[Penalty, ...]
    weight_sigma: WeightSigma  # overrides the recipe's level, unless it is None
    batch_size: int
    steps_per_epoch: int
    is_late: bool = True  # see `Net`

    @classmethod
    def of(cls, start: Start, recipe: Recipe, custom: Custom | None = None) -> "Stepper":
        """The recipe's stepper, with any of its parts replaced."""
        custom, batch_size = custom or Custom(), min(recipe.batch_size, len(start.split))
        steps = len(start.split) // batch_size
        own = recipe.make_penalties(_trees.has_convolutions(start.classifier.variables))
        objective = custom.objective or recipe.make_objective()
        optimizer = custom.optimizer or recipe.make_optimizer(
            steps, adapters.output_axes(start.classifier.noisy)
        )
        penalties = (*own, *custom.penalties)
        return cls(
            start, recipe, objective, optimizer, penalties, custom.weight_sigma, batch_size, steps
        )

    @property
    def pieces(self) -> int:
        """Into how many parts a batch is cut. It never depends on the number of cores."""
        if devices.count() > 1:
            return devices.count()
        limit = self.recipe.piece_size
        if limit is None and getattr(self.objective, "per_example", False):
            limit = policy.current().training_piece(self.start.workload)
        return -(-self.batch_size // (limit or self.batch_size))

    def initial(self, variables: Variables) -> State:
        """The state before the first step."""
        optimizer = self.optimizer.init(variables["params"])
        step, sums = jnp.zeros((), jnp.int32), jnp.zeros(2, jnp.float32)
        return State(variables, optimizer, step, sums, variables if self.recipe.average else None)

    def net(self, variables: Variables, key: Key, step: Any) -> Net:
        """The network with the noise levels of this step."""
        warmup = self.recipe.warmup_epochs * self.steps_per_epoch
        ramp = jnp.minimum((step + 1) / max(warmup, 1), 1).astype(jnp.float32)
        classifier = self.start.classifier.replace(variables)
        level = self.recipe.weight_sigma if self.weight_sigma is None else self.weight_sigma
        if isinstance(level, str):
            # It follows the weights, gradient included, so that growing them is no escape.
            level = relative_sigma(classifier.noisy, float(level[:-1]) / 100)
        weights, structure = jax.tree.flatten(variables["params"])
        levels = resolve_scales(level, classifier.paths, weights)
        scales = jax.tree.unflatten(structure, [None if s is None else ramp * s for s in levels])
        net = Net(classifier.model, variables, self.recipe.sigma, scales, key, ramp, self.start)
        return dataclasses.replace(
            net, input_noise=as_noise(self.recipe.noise), is_late=self.is_late
        )

    def gradient(self, state: State, key: Key, piece: Piece) -> tuple[Any, Any]:
        """One piece's share of (gradient, [loss, score]), and the variables that it updates."""
        key, (x, y, positions, targets) = jax.random.fold_in(key, state.step), piece
        example_key, augment_key, weight_key = (jax.random.fold_in(key, tag) for tag in range(3))
        each = jax.vmap(jax.random.fold_in, (None, 0))
        x = augment(self.recipe.augment, each(augment_key, positions), as_float(x))
        keys = each(example_key, positions)
        share = (positions < self.batch_size) / jnp.float32(self.batch_size)

        def loss(params: Params) -> tuple[jax.Array, tuple[jax.Array, Any]]:
            net = self.net(state.variables | {"params": params}, weight_key, state.step)
            net = dataclasses.replace(net, targets=targets)
            losses, passes = self.objective(net, keys, net.in_own_units(x), y)
            chex.assert_shape(
                losses, (len(y),), custom_message="An objective gives one loss a row."
            )
            scores = self.start.task.score(passes[0].logits[: len(y)], x, y)
            return (losses * share).sum(), ((scores * share).sum(), passes[0].state)

        differentiate = jax.value_and_grad(loss, has_aux=True)
        (value, (score, updated)), gradient = differentiate(state.variables["params"])
        return (gradient, jnp.stack([value, score])), updated

    def update(self, state: State, key: Key, extras: list[Params], piece: Piece) -> State:
        """One step, given this device's piece of the batch and the penalties' gradients."""
        shares, updated = self.gradient(state, key, piece)
        if devices.count() > 1:
            updated = jax.tree.map(_device_mean, updated)
        return self.apply(state, parallel.total(shares), updated, extras)

    def apply(self, state: State, totals: Any, updated: Any, extras: list[Params]) -> State:
        """The state after a step whose whole batch gave `totals` of (gradient, metrics)."""
        params, (gradient, metrics) = state.variables["params"], totals
        gradient = functools.reduce(optax.tree.add, extras, gradient)
        change, optimizer = self.optimizer.update(gradient, state.optimizer, params)
        variables = state.variables | updated | {"params": optax.apply_updates(params, change)}
        sums = jnp.where(state.step % self.steps_per_epoch == 0, 0, state.sums) + metrics
        average = self._averaged(state, variables) if self.recipe.average else None
        return State(variables, optimizer, state.step + 1, sums.astype(jnp.float32), average)

    def _averaged(self, state: State, variables: Variables) -> Variables:
        """The moving average. Early on it looks back less far, so that it forgets the start."""
        steps = jnp.minimum(self.recipe.average * self.steps_per_epoch, state.step / 4)

        def moved(old: jax.Array, new: jax.Array) -> jax.Array:
            if not jnp.issubdtype(new.dtype, jnp.floating):
                return new
            return (old + (new - old) / jnp.maximum(steps, 1)).astype(new.dtype)

        return jax.tree.map(moved, state.average, variables)

    def is_due(self, penalty: Penalty, step: Any) -> Any:
        """Whether the penalty applies on this step."""
        return step % (self.steps_per_epoch if penalty.every == "epoch" else penalty.every) == 0

    def penalty_gradient(self, penalty: Penalty, state: State, key: Key) -> Params:
        """The gradient of one weighted penalty."""
        key = jax.random.fold_in(jax.random.fold_in(key, state.step), _PENALTY_TAG)
        classifier, shape = self.start.classifier, self.start.split.input_shape
        options = keywords(penalty.function, classifier=classifier)

        def value(params: Params) -> jax.Array:
            variables = state.variables | {"params": params}
            return penalty.weight * penalty.function(
                classifier.model, variables, shape, key, **options
            )

        return jax.grad(value)(state.variables["params"])


def _device_mean(leaf: jax.Array) -> jax.Array:
    floating = jnp.issubdtype(leaf.dtype, jnp.floating)
    return parallel.total(leaf) / devices.count() if floating else leaf
