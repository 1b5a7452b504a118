"""Sun et al.'s training for large radii."""

import dataclasses

import jax
import jax.numpy as jnp

from smoothjax import _checks
from smoothjax._types import Inputs, Keys, Labels
from smoothjax.losses import cross_entropy
from smoothjax.training.network import Net, copies, repeat
from smoothjax.training.objectives.base import MAX_STEPS, Outcome

# The authors' steps and their size, for a sigma up to each of these.
_ATTACKS = {0.375: (3, 0.25), 0.75: (6, 0.25), float("inf"): (4, 0.5)}


@dataclasses.dataclass(frozen=True)
class Sun:
    """Sun et al. (2025): Gaussian noise, and late in training, noise that is as likely but harder.

    Once the recipe's focus has begun, each draw moves up the cross-entropy's gradient and back to
    its old length, until it is misclassified or has taken `steps` steps. `steps` and `step_size`
    are by default the authors' for the nearest sigma.

    A `q` above 0 makes the late loss (1 - p^q) / q, where p is the label's probability (Zhang and
    Sabuncu, 2018). It spends less than the authors' cross-entropy on draws that are far from right.
    """

    copies: int = 4
    steps: int | None = None
    step_size: float | None = None
    q: float = 0.0
    per_example = True
    focus_from = 0.45

    def __post_init__(self) -> None:
        _checks.whole("copies", self.copies, maximum=_checks.MAX_COPIES)
        _checks.non_negative("q", self.q)
        if self.steps is not None:
            _checks.whole("steps", self.steps, maximum=MAX_STEPS)
        if self.step_size is not None:
            _checks.positive("step_size", self.step_size)

    def __call__(self, net: Net, keys: Keys, x: Inputs, y: Labels) -> Outcome:
        keys, x = copies(keys, x, self.copies)
        noise = net.noise(keys, x)
        if net.is_late and net.sigma:
            noise = self.harder(net.frozen(), keys, x, repeat(y, self.copies), noise)
        result = net(keys, x + noise)
        return self.loss(net, result.logits, y), (result,)

    def loss(self, net: Net, logits: jax.Array, y: Labels) -> jax.Array:
        """Each example's loss, given the logits of its copies."""
        if not (net.is_late and self.q):
            return cross_entropy(logits, y)
        losses = cross_entropy(logits, repeat(y, self.copies)).reshape(self.copies, -1)
        return -jnp.expm1(-self.q * losses).mean(0) / self.q

    def harder(self, net: Net, keys: Keys, x: Inputs, y: Labels, noise: jax.Array) -> jax.Array:
        """The noise after the attack."""
        steps, size = next(usual for most, usual in _ATTACKS.items() if net.sigma <= most)
        steps, size, length = self.steps or steps, self.step_size or size, _lengths(noise)

        def loss(noise: jax.Array) -> tuple[jax.Array, jax.Array]:
            logits = net(keys, x + noise, train=False).logits
            # The margin has the cross-entropy's direction, and keeps it where that saturates.
            own = jax.nn.one_hot(y, logits.shape[-1], dtype=bool)
            margins = jax.nn.logsumexp(logits, -1, where=~own) - jnp.where(own, logits, 0).sum(-1)
            return margins.sum(), logits.argmax(-1) == y

        def ascend(_: jax.Array, noise: jax.Array) -> jax.Array:
            gradient, is_right = jax.grad(loss, has_aux=True)(noise)
            moved = noise + size * gradient / _lengths(gradient)
            is_right = is_right.reshape(length.shape)
            return jnp.where(is_right, moved * length / _lengths(moved), noise)

        if net.loops_are_fast:
            return jax.lax.stop_gradient(jax.lax.fori_loop(0, steps, ascend, noise))
        for step in range(steps):
            noise = ascend(jnp.int32(step), noise)
        return jax.lax.stop_gradient(noise)


def _lengths(x: jax.Array) -> jax.Array:
    squares = jnp.square(x).sum(tuple(range(1, x.ndim)), keepdims=True)
    return jnp.sqrt(jnp.maximum(squares, 1e-30))
