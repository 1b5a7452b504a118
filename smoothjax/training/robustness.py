"""Attacking trained models: upper bounds on robustness, to set beside the certified lower ones."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from smoothjax import _checks
from smoothjax._progress import progress_bar
from smoothjax.data.splits import as_split
from smoothjax.smoothing import inputs
from smoothjax.smoothing.certify import predict
from smoothjax.smoothing.classifier import Forward, as_classifier, evaluate
from smoothjax.smoothing.decisions import ABSTAIN
from smoothjax.smoothing.noise import WeightNoise, normal_once
from smoothjax.smoothing.samplers.base import even_block
from smoothjax.smoothing.voter import Voter
from smoothjax.training import attacks
from smoothjax.training.objectives import cross_entropy, log_mean_softmax

_WEIGHT_DRAWS = 8


def attack(
    key: jax.Array,
    model: Any,
    params: Any,
    x: Any,
    y: Any,
    epsilon: Any,
    *,
    sigma: float,
    weight_sigma: Any,
    steps: int = 20,
    draws: int = 64,
) -> np.ndarray:
    """Inputs within L2 distance `epsilon` of `x` that push the smoothed classifier away from `y`.

    PGD on the mean softmax over `draws` fresh noise draws a step. Use `predict` to see whether
    the class changed. `epsilon` is one number, or one for each input. Inputs are not clipped.
    """
    key, steps = inputs.as_key(key), _checks.whole("steps", steps)
    copies = -(-_checks.whole("draws", draws) // _WEIGHT_DRAWS)
    voter = Voter(model, params, x, sigma=sigma, weight_sigma=weight_sigma, sampler="shared")
    classifier, x = voter.classifier, voter.x
    labels = inputs.as_labels(y, len(x), classifier.num_classes)
    radii = np.asarray(epsilon, x.dtype)
    if radii.shape not in ((), (len(x),)) or not (np.isfinite(radii) & (radii >= 0)).all():
        raise ValueError(f"epsilon must be 0 or more, one number or one per input; got {epsilon}.")
    radii = np.broadcast_to(radii, len(x))
    noise = WeightNoise.of(classifier.weights, voter.scales)
    arrays = noise.flatten(classifier.weights, voter.scales), classifier.state, voter.sigma
    block = even_block(len(x), max(1, voter.layout(10**6, 1).inputs // copies))
    found = []
    for first in range(0, len(x), block):
        rows = np.arange(first, first + block) % len(x)
        point, batch = x[rows], (x[rows], labels[rows], radii[rows])
        for step in range(steps):
            stride = np.float32(2.5 / steps)
            point = _smoothed_step(
                classifier.forward, noise, copies, arrays, jax.random.fold_in(key, step), batch,
                point, stride,
            )  # fmt: skip
        found.append(np.asarray(point))
    return np.concatenate(found)[: len(x)]


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _smoothed_step(
    forward: Forward,
    noise: WeightNoise,
    copies: int,
    arrays: Any,
    key: jax.Array,
    batch: Any,
    point: jax.Array,
    stride: jax.Array,
) -> jax.Array:
    (flat, state, sigma), (x, y, epsilon) = arrays, batch

    def logits(key: jax.Array, moved: jax.Array) -> jax.Array:
        weight_key, input_key = jax.random.split(key)
        v = normal_once(input_key, (copies, 1, *x.shape[1:]), x.dtype)
        noisy = moved[None] + sigma * v
        return forward(noise.draw(weight_key, flat), state, noisy.reshape(-1, *x.shape[1:]))

    def loss(moved: jax.Array, _: jax.Array) -> jax.Array:
        keys = jax.random.split(key, _WEIGHT_DRAWS)
        if any(len(shape or ()) > 2 for shape in noise.shapes):  # Kernels are slow under vmap.
            stacked = jnp.stack([logits(key, moved) for key in keys])
        else:
            stacked = jax.vmap(logits, (0, None))(keys, moved)
        # The margin of the mean prediction keeps its gradient where cross-entropy saturates.
        logs = log_mean_softmax(stacked, _WEIGHT_DRAWS * copies)
        own = jax.nn.one_hot(y, logs.shape[-1], dtype=bool)
        return jax.nn.logsumexp(logs, -1, where=~own) - jnp.where(own, logs, 0).sum(-1)

    return attacks.pgd(
        loss,
        x,
        epsilon,
        norm="l2",
        steps=1,
        step_size=stride * epsilon,
        start=point - x,
        unroll=True,
    )


def attack_radius(
    key: jax.Array,
    model: Any,
    params: Any,
    x: Any,
    y: Any,
    *,
    sigma: float,
    weight_sigma: Any,
    max_radius: float | None = None,
    rounds: int = 7,
    n: int = 1000,
    alpha: float = 0.001,
    steps: int = 20,
    draws: int = 64,
) -> np.ndarray:
    """For each input, a distance at which G was made to return another class than `y`.

    It bounds the true radius from above, except with probability `alpha`, and is infinite where
    no attack up to `max_radius` (by default 10 sigma) succeeded. Each of `rounds` bisection
    steps runs `attack`, and confirms the result with `predict` on `n` votes.
    """
    key, rounds = inputs.as_key(key), _checks.whole("rounds", rounds)
    top = _checks.positive("max_radius", 10 * sigma if max_radius is None else max_radius)
    x = inputs.as_inputs(x)
    if getattr(model, "provenance", None):  # Attacked inputs may leave the range of the data.
        model = model.clone(provenance=model.provenance._replace(input_range=None))
    low, high, found = np.zeros(len(x)), np.full(len(x), top), np.full(len(x), np.inf)
    noise: dict[str, Any] = {"sigma": sigma, "weight_sigma": weight_sigma}
    for index, round_key in enumerate(jax.random.split(key, rounds + 1)):
        attack_key, vote_key = jax.random.split(round_key)
        radius, moved = (low + high) / 2 * bool(index), x
        if index:
            moved = attack(
                attack_key, model, params, x, y, radius, steps=steps, draws=draws, **noise
            )
        answer = predict(vote_key, model, params, moved, n=n, alpha=alpha / (rounds + 1), **noise)
        changed = (answer != np.asarray(y)) & (answer != ABSTAIN)
        distance = np.linalg.norm((moved - x).reshape(len(x), -1).astype(np.float64), axis=1)
        found = np.where(changed, np.minimum(found, distance), found)
        low, high = np.where(changed, low, radius), np.where(changed, radius, high)
    return found


class AttackedAccuracy(NamedTuple):
    """Accuracy of the base classifier. `attacked` is an upper bound on its robust accuracy."""

    clean: float
    attacked: float
    examples: int


def attack_base(
    key: jax.Array,
    model: Any,
    params: Any,
    x: Any,
    y: Any,
    epsilon: float,
    *,
    norm: str = "linf",
    method: str = "pgd",
    steps: int = 20,
    step_size: float | None = None,
    clip: tuple[float, float] | None = (0.0, 1.0),
) -> jax.Array:
    """Adversarial examples for the base classifier, without noise, by "pgd" or "fgm"."""
    _checks.one_of("norm", norm, attacks.NORMS)
    epsilon, x = _checks.non_negative("epsilon", epsilon), inputs.as_inputs(x)
    inputs.check_values(x, 0)
    if clip and (x.min() < clip[0] or x.max() > clip[1]):
        raise ValueError(f"x ranges over [{x.min():g}, {x.max():g}], outside clip={clip}.")
    classifier = as_classifier(model, params, jax.ShapeDtypeStruct(x.shape[1:], x.dtype))
    batch = jax.device_put((x, inputs.as_labels(y, len(x), classifier.num_classes)))
    if _checks.one_of("method", method, ("pgd", "fgm")) == "fgm":
        point, steps, step_size = x, 1, epsilon
    else:
        keys = jax.random.split(inputs.as_key(key), len(x))
        point = x + attacks.random_start(keys, x, epsilon, norm)
    stride = step_size or 2.5 * epsilon / _checks.whole("steps", steps)
    arrays, clip = (classifier.weights, classifier.state), clip and (clip[0], clip[1])
    for _ in range(steps):  # One compiled step at a time: see `devices.loops_are_fast`.
        point = _base_step(classifier.forward, norm, clip, arrays, batch, point, epsilon, stride)
    return point


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _base_step(
    forward: Forward,
    norm: str,
    clip: Any,
    arrays: Any,
    batch: Any,
    point: jax.Array,
    epsilon: jax.Array,
    stride: jax.Array,
) -> jax.Array:
    (weights, state), (x, y) = arrays, batch
    return attacks.pgd(
        lambda moved, _: cross_entropy(forward(weights, state, moved), y), x, epsilon, norm=norm,
        steps=1, step_size=stride, start=point - x, clip=clip, unroll=True,
    )  # fmt: skip


def attacked_accuracy(
    key: jax.Array,
    model: Any,
    params: Any,
    data: Any,
    epsilon: float,
    *,
    batch_size: int = 500,
    progress: bool = False,
    **options: Any,
) -> AttackedAccuracy:
    """Clean accuracy, and the share that is right both before and after `attack_base`.

    This certifies nothing: a stronger attack may find more. `options` go to `attack_base`.
    """
    split, key = as_split(data), inputs.as_key(key)
    options.setdefault("clip", split.input_range)
    classifier = as_classifier(model, params, jax.ShapeDtypeStruct(split.input_shape, np.float32))
    block = even_block(len(split), _checks.whole("batch_size", batch_size))
    right = []
    with progress_bar("attack", len(split), progress) as advance:
        for first in range(0, len(split), block):
            rows = np.arange(first, first + block) % len(split)
            x, y = split.inputs(rows), split.labels[rows]
            moved = attack_base(
                jax.random.fold_in(key, first), model, params, x, y, epsilon, **options
            )
            arrays = classifier.forward, classifier.weights, classifier.state
            right.append([np.argmax(evaluate(*arrays, batch), -1) == y for batch in (x, moved)])
            advance(block)
    clean, attacked = np.concatenate(right, axis=1)[:, : len(split)]
    return AttackedAccuracy(float(clean.mean()), float((clean & attacked).mean()), len(split))
