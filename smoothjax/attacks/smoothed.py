"""Attacking the smoothed classifier G."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from smoothjax import _checks, _logits, inputs
from smoothjax._types import (
    Inputs,
    Key,
    Labels,
    Logits,
    Model,
    Params,
    WeightSigma,
)
from smoothjax.attacks import gradient
from smoothjax.backend import policy
from smoothjax.backend.compiling import standard_promotion
from smoothjax.certification.smoothed import Smoothed
from smoothjax.losses import log_mean_softmax
from smoothjax.noise import Noise
from smoothjax.sampling.noisy import NoisyForward, NoisyModel, Operands
from smoothjax.sampling.streams import Streams, group_size
from smoothjax.statistics import confidence
from smoothjax.statistics.decisions import ABSTAIN, majority

_WEIGHT_DRAWS = 8
_ORDERS = {"l1": 1, "l2": 2, "linf": np.inf}


@standard_promotion
def attack(
    key: Key,
    model: Model,
    params: Params,
    x: Inputs,
    y: Labels,
    epsilon: Any,
    *,
    sigma: float,
    weight_sigma: WeightSigma = 0,
    steps: int = 20,
    draws: int = 64,
    noise: str | Noise = "gaussian",
    denoiser: Any = None,
) -> np.ndarray:
    """Inputs within `epsilon` of `x`, in the noise's norm, that push G away from `y`.

    PGD on the mean softmax over `draws` fresh noise draws a step. Use `predict` to see whether
    the class changed. `epsilon` is one number, or one for each input. Inputs are not clipped.
    Distances are divided by a saved model's `feature_scale`, as its radii are. Gradients pass
    through any `denoiser`.
    """
    g = Smoothed(model, params, sigma, weight_sigma, noise, denoiser=denoiser)
    noisy, x = g.checked(x, differentiated=True)
    labels = _logits.as_labels(y, len(x), noisy.forward.num_classes)
    radii = np.asarray(epsilon, x.dtype)
    if radii.shape not in ((), (len(x),)) or not (np.isfinite(radii) & (radii >= 0)).all():
        raise ValueError(f"epsilon must be 0 or more, one number or one per input; got {epsilon}.")
    batch = x, labels, np.broadcast_to(radii, len(x)), _scales(g, x)
    return _Search.of(noisy, steps, draws).run(inputs.as_key(key), noisy.operands, batch)


def _scales(g: Smoothed, x: np.ndarray) -> np.ndarray:
    """The feature scale of each value of `x`."""
    return np.broadcast_to(
        np.asarray(1 if g.feature_scale is None else g.feature_scale, x.dtype), x.shape
    )


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Search:
    """PGD with fresh noise at each step, `copies` input draws to each weight draw."""

    function: NoisyForward
    steps: int
    copies: int

    @classmethod
    def of(cls, model: NoisyModel, steps: int, draws: int) -> "_Search":
        if not model.function.input_noise.additive:
            raise ValueError(
                "This noise has no gradient, and an attack would leave its grid. Attack with "
                'noise="gaussian", which it rounds.'
            )
        draws = _checks.whole("draws", draws, maximum=_WEIGHT_DRAWS * _checks.MAX_COPIES)
        return cls(model.function, _checks.whole("steps", steps), -(-draws // _WEIGHT_DRAWS))

    def run(self, key: Key, operands: Operands, batch: tuple[np.ndarray, ...]) -> np.ndarray:
        """The attacked inputs, given (inputs, labels, radii, feature scales)."""
        hardware, work, size = policy.current(), self.function.forward.workload, len(batch[0])
        # A step keeps the activations of all its draws for the backward pass.
        rows = min(hardware.rows(work), hardware.gradient_rows(work) // _WEIGHT_DRAWS)
        block, found = policy.even_block(size, max(1, rows // self.copies)), []
        for first in range(0, size, block):
            part = tuple(array[np.arange(first, first + block) % size] for array in batch)
            x, _, _, scale = part
            move = np.zeros_like(x)
            ascend = hardware.compile_gradient(_Search.step, work, self, operands, key, part, move)
            for step in range(self.steps):
                move = ascend(self, operands, jax.random.fold_in(key, step), part, move)
            found.append(x + scale * np.asarray(move))
        return np.concatenate(found)[:size]

    def step(self, operands: Operands, key: Key, batch: Any, move: Inputs) -> Inputs:
        """The next move from the inputs, in units of their feature scales."""
        (x, y, epsilon, scale), function = batch, self.function
        prepared, work, hardware = (
            function.prepare(operands),
            function.forward.workload,
            policy.current(),
        )
        forward = hardware.tuned(function.forward, work, differentiated=True)

        def logits(key: Key, moved: Inputs) -> Logits:
            weights, v = function.draw(prepared, key, x, self.copies)
            return forward(weights, prepared.state, (moved[None] + v).reshape(-1, *x.shape[1:]))

        def loss(move: jax.Array, _: jax.Array) -> jax.Array:
            moved = x + scale * move
            keys = jax.random.split(key, _WEIGHT_DRAWS)
            if hardware.draws(work, function.weight_noise.size) > 1:
                stacked = jax.vmap(logits, (0, None))(keys, moved)
            else:
                stacked = jnp.stack([logits(key, moved) for key in keys])
            # The margin of the mean prediction keeps its gradient where cross-entropy saturates.
            logs = log_mean_softmax(stacked, _WEIGHT_DRAWS * self.copies)
            own = jax.nn.one_hot(y, logs.shape[-1], dtype=bool)
            return jax.nn.logsumexp(logs, -1, where=~own) - jnp.where(own, logs, 0).sum(-1)

        stride, norm = np.float32(2.5 / self.steps) * epsilon, function.input_noise.norm
        return gradient.pgd(
            loss, 0 * x, epsilon, norm=norm, steps=1, step_size=stride, start=move, unroll=True
        )


@standard_promotion
def attack_radius(
    key: Key,
    model: Model,
    params: Params,
    x: Inputs,
    y: Labels,
    *,
    sigma: float,
    weight_sigma: WeightSigma = 0,
    max_radius: float | None = None,
    rounds: int = 7,
    n: int = 1000,
    alpha: float = 0.001,
    steps: int = 20,
    draws: int = 64,
    noise: str | Noise = "gaussian",
    denoiser: Any = None,
) -> np.ndarray:
    """For each input, a distance in the noise's norm at which G was moved away from `y`.

    It bounds the true radius from above, except with probability `alpha`, and is infinite where
    no attack up to `max_radius` (by default 10 sigma) succeeded. Each of `rounds` bisection
    steps runs `attack`, and confirms the result with `predict` on `n` votes.
    """
    key, rounds = inputs.as_key(key), _checks.whole("rounds", rounds)
    top = _checks.positive("max_radius", 10 * sigma if max_radius is None else max_radius)
    level = _checks.probability("alpha", alpha) / (rounds + 1)
    confidence.require_enough_votes(_checks.whole("n", n), level, 2, "predict")
    g = Smoothed(model, params, sigma, weight_sigma, noise, denoiser=denoiser)
    noisy, x = g.checked(x, differentiated=True)
    voter, search = g.voter(x), _Search.of(noisy, steps, draws)
    labels = _logits.as_labels(y, len(x), voter.num_classes)
    layout = voter.layout(len(x), n, group_size(n))
    scale = _scales(g, x)
    low, high, found = np.zeros(len(x)), np.full(len(x), top), np.full(len(x), np.inf)
    for index, round_key in enumerate(jax.random.split(key, rounds + 1)):
        attack_key, vote_key = jax.random.split(round_key)
        radius, moved = (low + high) / 2 if index else low, x
        if index:
            batch = x, labels, radius.astype(x.dtype), scale
            moved = search.run(attack_key, noisy.operands, batch)
        # Attacked inputs may leave the range of the data, so they go to the voter unchecked.
        stream = Streams.of(vote_key, group_size(n)).estimation
        answer = majority(voter.count(stream, moved, range(n), layout), level)
        changed = (answer != labels) & (answer != ABSTAIN)
        change = ((moved.astype(np.float64) - x) / np.where(scale > 0, scale, 1)).reshape(
            len(x), -1
        )
        distance = np.linalg.norm(change, _ORDERS[g.noise.norm], axis=1)
        found = np.where(changed, np.minimum(found, distance), found)
        low, high = np.where(changed, low, radius), np.where(changed, radius, high)
    return found
