"""The voter for a model outside JAX: JAX draws the noise, and the host calls the model.

The keys are those of the shared and the reference sampler, so the same model gets the same votes.
"""

import dataclasses
import math
import typing
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from smoothjax import _checks, _logits, _trees
from smoothjax._types import Key, Weights
from smoothjax.adapters import Classifier, probe
from smoothjax.adapters.host import BlackBox
from smoothjax.backend.compiling import model_jit
from smoothjax.backend.policy import Layout, even_block
from smoothjax.noise import Noise
from smoothjax.sampling.explanation import Explanation
from smoothjax.sampling.noisy import Operands
from smoothjax.sampling.streams import EVERYONE
from smoothjax.sampling.tallies import CLASSES, Tally
from smoothjax.sampling.voter import Sampling, Voter
from smoothjax.sampling.weight_noise import Flat, WeightNoise

_DRAWN_AT_ONCE = 2**17  # values of input noise
_BLOCK = 2**23  # values of the inputs that share one draw of the weights


class HostVoter(Voter):
    """It probes the model near the inputs `x` first."""

    stream_version, program, runs_in = 1, None, "host"

    def __init__(
        self,
        classifier: Classifier,
        operands: Operands,
        noise: Noise,
        options: Sampling,
        tally: Tally,
        x: np.ndarray,
    ) -> None:
        self.classifier, self.operands, self.noise = classifier, operands, noise
        self.options, self.tally = options, tally
        self.name = "reference" if options.sampler == "reference" else "shared"
        self._box = typing.cast(BlackBox, classifier.host)
        self._shape = x.shape[1:]
        self._rows = options.batch_size or self._box.batch_size(self._shape)
        if tally.keeps_draws and self._box.num_classes:
            raise ValueError(
                "The model is a classifier, and its classes have no median. For values give a "
                "regressor, or a BlackBox without num_classes."
            )
        sample = probe.on_host(self._box, tally.keeps_draws, x, np.asarray(operands.sigma))
        self._returned = self.output_shape = sample.shape[1:]
        self._returns_classes = sample.dtype.kind == "i" and tally is CLASSES
        if self._returns_classes:
            self.output_shape = (*self._returned, self._box.num_classes or _logits.UNKNOWN)
            self._classes_of(sample)
        weight_noise = WeightNoise.of(operands.weights, operands.scales)
        at_once = min(max(_DRAWN_AT_ONCE // x[0].size, 1), 1024)
        self._draws = _Draws(weight_noise, noise, (at_once, *self._shape), self.name == "reference")
        self._flat = _flatten(self._draws, operands) if weight_noise.size else None

    def layout(self, count: int, votes: int, group: int = EVERYONE) -> Layout:
        most = 1 if self.name == "reference" else min(count, group)
        if self._flat:  # A draw of the weights is dear, so many inputs share it.
            return Layout(even_block(most, max(self._rows, _BLOCK // math.prod(self._shape))), 1)
        inputs = even_block(most, self._rows)
        return Layout(inputs, min(votes, self._rows // inputs))

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return self._outputs(self._box, x.copy())

    def explain(self, x: np.ndarray) -> Explanation:
        pairs = zip(self.classifier.paths, self.operands.scales, strict=True)
        names = (_trees.show(path) for path, scale in pairs if scale is not None)
        why = "the model runs outside JAX, and only from_torch gives a module the fast path"
        return Explanation(self.name, [], dict.fromkeys(names, why), False)

    def chunks(
        self, key: Key, x: np.ndarray, ids: np.ndarray, draws: range, layout: Layout
    ) -> Iterator[tuple[int, np.ndarray]]:
        _, _, _, sigma, table = self.operands
        step = (
            1 if self._flat else max(layout.draws, self._rows // len(x))
        )  # The block may be short.
        ready, number = np.zeros((0, 1, *self._shape), np.int8), np.uint32(ids[0])
        for first in range(draws.start, draws.stop, step):
            made, parts = min(step, draws.stop - first), [ready]
            while (have := sum(map(len, parts))) < made:
                at = np.int32(first + have)
                parts.append(np.asarray(_input_noise(self._draws, key, at, number, sigma, table)))
            v, ready = np.split(np.concatenate(parts), [made])
            box = self._box
            if self._flat:
                weights = _weights(self._draws, key, np.int32(first), number, self._flat)
                box = box.with_weights(weights)
            noisy = np.require(self.noise.perturb(x, v, table), x.dtype, ["C", "W"])
            outputs = self._outputs(box, noisy.reshape(-1, *self._shape))
            yield made, self._tally(outputs.reshape(made, len(x), *self._returned), v)

    def _outputs(self, box: BlackBox, x: np.ndarray) -> np.ndarray:
        size = even_block(len(x), self._rows)
        batches = (x[first : first + size] for first in range(0, len(x), size))
        # A model may write its next outputs into the array that it has returned.
        return np.concatenate([box.checked(batch, self._returned).copy() for batch in batches])

    def _tally(self, outputs: np.ndarray, v: np.ndarray) -> np.ndarray:
        voids = self.noise.voids(v)
        is_void = (
            np.zeros(len(v), bool) if voids is None else np.reshape(voids, (len(v), -1)).any(1)
        )
        if self._returns_classes:
            classes, outputs[is_void] = self._classes_of(outputs), -1
            return CLASSES.of_numbers(outputs, classes)
        if is_void.any():
            outputs = outputs.astype(float)
            outputs[is_void] = np.nan
        return self.tally.on_host(outputs)

    def _classes_of(self, numbers: np.ndarray) -> int:
        """How many classes there are, as far as these outputs tell."""
        limit = self._box.num_classes or _checks.MAX_CLASSES
        if numbers.dtype.kind != "i":
            raise ValueError(f"The model returned class numbers, and now {numbers.dtype}.")
        if numbers.min() < 0 or numbers.max() >= limit:
            stray = numbers.min() if numbers.min() < 0 else numbers.max()
            raise ValueError(
                f"The model returned the class {stray}, and classes are numbered from 0 to "
                f"{limit - 1:,}. Scores must be floats."
            )
        return self._box.num_classes or int(numbers.max()) + 1


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False)
class _Draws:
    """What is static about drawing. `shape` is that of the input noise of several draws."""

    weight_noise: WeightNoise
    input_noise: Noise
    shape: tuple[int, ...]
    for_one_input: bool

    def _identity(self) -> Any:
        return self.weight_noise, id(self.input_noise), self.shape, self.for_one_input

    def __hash__(self) -> int:
        return hash(self._identity())

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, _Draws) and self._identity() == other._identity()

    def keys(self, key: Key, draw: jax.Array, number: jax.Array) -> jax.Array:
        """The keys of one draw's u and v. `number` is the input's."""
        key = jax.random.fold_in(key, draw)
        return jax.random.split(jax.random.fold_in(key, number) if self.for_one_input else key)


@model_jit
def _flatten(draws: _Draws, operands: Operands) -> Flat:
    return draws.weight_noise.flatten(operands.weights, operands.scales)


@model_jit
def _weights(draws: _Draws, key: Key, draw: jax.Array, number: jax.Array, flat: Flat) -> Weights:
    return draws.weight_noise.draw(draws.keys(key, draw, number)[0], flat)


@model_jit
def _input_noise(
    draws: _Draws, key: Key, first: jax.Array, number: jax.Array, sigma: jax.Array, table: Any
) -> jax.Array:
    def one(draw: jax.Array) -> jax.Array:
        own = draws.keys(key, draw, number)[1]
        return draws.input_noise.sample(own, (1, 1, *draws.shape[1:]), sigma, table)[0]

    return jax.vmap(one)(first + jnp.arange(draws.shape[0], dtype=jnp.int32))
