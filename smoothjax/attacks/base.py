"""Attacking the base classifier f, without noise."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from smoothjax import _checks, _logits, adapters, inputs
from smoothjax._progress import progress_bar
from smoothjax._types import (
    Data,
    Inputs,
    Key,
    Labels,
    Model,
    Params,
)
from smoothjax.adapters.forward import Forward, evaluate, trace
from smoothjax.attacks import gradient
from smoothjax.backend import policy
from smoothjax.backend.compiling import standard_promotion
from smoothjax.data.splits import as_split
from smoothjax.losses import cross_entropy


class AttackedAccuracy(NamedTuple):
    """Accuracy of the base classifier. `attacked` is an upper bound on its robust accuracy."""

    clean: float
    attacked: float
    examples: int


@standard_promotion
def attack_base(
    key: Key,
    model: Model,
    params: Params,
    x: Inputs,
    y: Labels,
    epsilon: float,
    *,
    norm: str = "linf",
    method: str = "pgd",
    steps: int = 20,
    step_size: float | None = None,
    clip: tuple[float, float] | None = (0.0, 1.0),
    fixed: Any = None,
) -> jax.Array:
    """Adversarial examples for the base classifier, without noise, by "pgd" or "fgm".

    `fixed` marks the values of an input that the attack may not change.
    """
    _checks.one_of("norm", norm, gradient.NORMS)
    epsilon, x = _checks.non_negative("epsilon", epsilon), inputs.as_inputs(x)
    steps = _checks.whole("steps", steps)
    stride = (
        2.5 * epsilon / steps if step_size is None else _checks.positive("step_size", step_size)
    )
    inputs.check_values(x, 0)
    if clip and inputs.is_far_outside(clip, x):
        raise ValueError(f"x ranges over [{x.min():g}, {x.max():g}], outside clip={clip}.")
    classifier = adapters.adapt(model, params)
    forward = trace(classifier, x.shape[1:], x.dtype, differentiated=True)
    fixed = np.broadcast_to(False if fixed is None else fixed, x.shape[1:])
    batch = jax.device_put((x, _logits.as_labels(y, len(x), forward.num_classes), fixed))
    if _checks.one_of("method", method, ("pgd", "fgm")) == "fgm":
        point, steps, stride = batch[0], 1, epsilon
    else:
        keys = jax.random.split(inputs.as_key(key), len(x))
        point = x + gradient.random_start(keys, x, epsilon, norm)
    ball = _Ball(forward, norm, (clip[0], clip[1]) if clip else None)
    arguments = (
        ball,
        (classifier.weights, classifier.state),
        batch,
        np.array([epsilon, stride], x.dtype),
    )
    # One compiled step at a time, because a CPU runs convolutions' gradients slowly in a loop.
    ascend = policy.current().compile_gradient(_Ball.step, forward.workload, *arguments, point)
    for _ in range(steps):
        point = ascend(*arguments, point)
    return jax.numpy.where(fixed, x, point)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Ball:
    """Where an attack on `forward` may go."""

    forward: Forward
    norm: str
    clip: tuple[float, float] | None

    def step(self, arrays: Any, batch: Any, sizes: jax.Array, point: Inputs) -> Inputs:
        (x, y, fixed), (epsilon, stride) = batch, sizes
        forward = policy.current().tuned(self.forward, self.forward.workload, differentiated=True)
        options: dict[str, Any] = {"norm": self.norm, "clip": self.clip, "unroll": True}

        def loss(moved: jax.Array, _: jax.Array) -> jax.Array:
            return cross_entropy(forward(*arrays, jax.numpy.where(fixed, x, moved)), y)

        return gradient.pgd(loss, x, epsilon, steps=1, step_size=stride, start=point - x, **options)


@standard_promotion
def attacked_accuracy(
    key: Key,
    model: Model,
    params: Params,
    data: Data,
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
    classifier = adapters.adapt(model, params)
    inputs.check_split(known := classifier.provenance, split)
    options.setdefault("fixed", split.fixed)
    options.setdefault("clip", split.input_range or (known and known.input_range))
    arrays = trace(classifier, split.input_shape), classifier.weights, classifier.state
    block = policy.even_block(len(split), _checks.whole("batch_size", batch_size))
    right = []
    with progress_bar("attack", len(split), progress) as advance:
        for first in range(0, len(split), block):
            rows = np.arange(first, first + block) % len(split)
            x, y = split.inputs(rows), split.labels[rows]
            moved = attack_base(
                jax.random.fold_in(key, first), model, params, x, y, epsilon, **options
            )
            right.append([np.argmax(evaluate(*arrays, batch), -1) == y for batch in (x, moved)])
            advance(block)
    clean, attacked = np.concatenate(right, axis=1)[:, : len(split)]
    return AttackedAccuracy(float(clean.mean()), float((clean & attacked).mean()), len(split))
