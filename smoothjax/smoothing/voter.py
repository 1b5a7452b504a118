"""A smoothed classifier that has been checked and is ready to vote."""

import functools
import math
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from smoothjax import _checks, _trees
from smoothjax.backend import devices
from smoothjax.models import registry
from smoothjax.smoothing import inputs, kernels, probe, samplers
from smoothjax.smoothing.classifier import TRAINING_MODE_HINT, as_classifier
from smoothjax.smoothing.noise import resolve_scales
from smoothjax.smoothing.samplers.base import Layout, Operands

MAX_VOTES = 2_000_000_000  # Draws are numbered, and counted, in int32.
PRECISIONS = ("highest", "high", "default")
_CHUNK_SECONDS = 1.0


def streams(key: Any) -> tuple[jax.Array, jax.Array]:
    """The independent keys for selecting a class and for estimating its probability."""
    selection, estimation = jax.random.split(inputs.as_key(key))
    return selection, estimation


def warn_of_lost_votes(counts: np.ndarray, n: Any) -> None:
    """Warn if some of the `n` votes of an input went to no class."""
    lost = n - counts.sum(-1, dtype=np.int64)
    if lost.any():
        warnings.warn(
            f"{lost.sum():,} votes on {np.count_nonzero(lost):,} inputs had NaN logits and count "
            "for no class. Check the weights for NaN and the model for overflow.",
            _checks.SmoothjaxWarning,
            stacklevel=3,
        )


class Voter:
    """Checks every argument once, then counts votes for any inputs shaped like `x`.

    Attributes:
        x: The inputs given, in the working type.
        traced: Whether this is inside a JAX transformation, where values cannot be checked.
        valid: When traced, which inputs passed the checks.
    """

    def __init__(
        self,
        model: Any,
        params: Any,
        x: Any,
        *,
        sigma: Any,
        weight_sigma: Any,
        sampler: str = "auto",
        batch_size: int | None = None,
        precision: str = "highest",
        key: Any = None,
    ) -> None:
        self.x = x = inputs.as_inputs(x)
        self.precision = _checks.one_of("precision", precision, PRECISIONS)
        self.batch_size = None if batch_size is None else _checks.whole("batch_size", batch_size)
        self.traced = _trees.inside_jit() or _trees.is_traced(key, params, x, sigma, weight_sigma)
        if not _trees.is_traced(sigma):
            sigma = _checks.non_negative("sigma", sigma)
        elif sigma.shape:
            raise TypeError(f"sigma must be one number, got shape {sigma.shape}.")
        self.sigma = sigma
        provenance = model.provenance if registry.is_builtin(model) else None
        if provenance:
            inputs.check_shape(provenance, x.shape[1:])
        if not _trees.is_traced(x, sigma):
            inputs.check_values(x, sigma)
            if provenance:
                inputs.warn_of_misuse(provenance, x, sigma)

        self.classifier = as_classifier(model, params, jax.ShapeDtypeStruct(x.shape[1:], x.dtype))
        forward, weights, state = (
            getattr(self.classifier, name) for name in ("forward", "weights", "state")
        )
        self.scales = resolve_scales(weight_sigma, self.classifier.paths, weights)
        self.sampler = samplers.choose(
            sampler, self.classifier, self.scales, math.prod(x.shape[1:])
        )
        self._operands = Operands(weights, self.scales, state, jnp.asarray(sigma, x.dtype))

        usable = inputs.usable_rows(x, self._operands.sigma) if self.traced else None
        sound: Any = True
        if not registry.is_builtin(model):
            row = x[0] if usable is None else jnp.asarray(x)[jnp.argmax(usable)]
            sound = probe.rows_are_independent(forward, weights, state, row, self._operands.sigma)
        if not _trees.is_traced(sound) and not sound:
            raise ValueError(
                "The logits of one input change with the other rows of its batch, or with its "
                f"position there, so no certificate would hold. {TRAINING_MODE_HINT}"
            )
        if usable is not None:
            for level in jax.tree.leaves((sigma, self.scales)):
                if _trees.is_traced(level):
                    sound &= (jnp.isfinite(level) & (level >= 0)).all()
            self.valid = usable & sound

    @property
    def sampler_name(self) -> str:
        """The sampler in use, with "auto" resolved."""
        return type(self.sampler).__name__.lower()

    def layout(self, count: int, votes: int) -> Layout:
        """The step for `votes` votes on each of `count` inputs."""
        return self.sampler.layout(count, votes, self.batch_size)

    def shrunk_layout(self, count: int, left: int, votes: int) -> Layout:
        """The step for `left` of `count` inputs, from a short list so that few are compiled."""
        votes = 128 if votes < 2048 else 2048
        block = self.layout(count, votes).inputs
        if not self.sampler.skips_padding:
            while block > 1 and left < 2 * block and left % block:
                block = -(-block // 4)
        return self.layout(count if self.sampler.skips_padding else block, votes)

    @functools.cached_property
    def prepared(self) -> Any:
        """What the sampler computes once for all inputs."""
        prepared = kernels.prepare(self.sampler, self.precision, self._operands)
        return prepared if self.traced else devices.replicate(prepared)

    def kernel(self, layout: Layout) -> kernels.Kernel:
        """The static half of counting votes in this layout."""
        return kernels.Kernel(
            self.sampler, self.precision, self.classifier.num_classes, layout.draws
        )

    def chunks(
        self, key: jax.Array, x: np.ndarray, ids: np.ndarray, draws: range, layout: Layout
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Vote on one block, yielding (draws made, their counts) about once a second."""
        padding = layout.inputs - len(x)
        kernel = self.kernel(layout)
        launch = kernels.launcher(
            kernel,
            (
                self.prepared,
                key,
                np.pad(x, [(0, padding)] + [(0, 0)] * (x.ndim - 1)),
                np.pad(ids.astype(np.int32), (0, padding), constant_values=-1),
            ),
        )
        unit = layout.draws * kernels.workers(kernel)
        start, units = draws.start, 1
        while start < draws.stop:
            stop = min(start + units * unit, draws.stop)
            began = time.perf_counter()
            counts = launch(start, stop)
            seconds = devices.agree(time.perf_counter() - began)
            yield stop - start, counts[: len(x)]
            start, units = stop, max(1, int(units * min(64, _CHUNK_SECONDS / (seconds + 1e-6))))

    def count(
        self,
        key: jax.Array,
        draws: range,
        layout: Layout,
        rows: np.ndarray | None = None,
        advance: Callable[[float], None] = lambda votes: None,
        x: np.ndarray | None = None,
    ) -> Any:
        """Counts, (inputs, classes), of the given draws on the inputs, or on `rows` of them.

        `x` stands in for the inputs given at first. The caller checks its values.
        """
        if self.traced:
            return self._count_traced(key, draws, layout)
        x = self.x if x is None else x
        rows = np.arange(len(x)) if rows is None else rows
        counts = np.zeros((len(rows), self.classifier.num_classes), np.int64)
        for first in range(0, len(rows), layout.inputs):
            ids = rows[first : first + layout.inputs]
            for made, more in self.chunks(key, x[ids], ids, draws, layout):
                counts[first : first + len(ids)] += more
                advance(made * len(ids))
        return counts

    def _count_traced(self, key: jax.Array, draws: range, layout: Layout) -> jax.Array:
        size = len(self.x)
        block = min(size, layout.inputs)
        ids = np.pad(np.arange(size, dtype=np.int32), (0, -size % block), constant_values=-1)
        kernel, prepared, x = self.kernel(layout), self.prepared, jnp.asarray(self.x)
        span = jnp.array([draws.start, draws.stop], jnp.int32)
        counts = jax.lax.map(
            lambda ids: kernel.count(span, (prepared, key, x[ids], ids)), ids.reshape(-1, block)
        )
        return jnp.where(self.valid[:, None], counts.reshape(len(ids), -1)[:size], 0)
