"""G as one `jax.export` program, which needs neither smoothjax nor a call back to the host."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np

from smoothjax import _checks, inputs
from smoothjax._types import Counts, Inputs
from smoothjax.adapters.classifier import NotInJaxError
from smoothjax.backend import policy
from smoothjax.procedures import Predict
from smoothjax.sampling.compiled import CompiledVoter
from smoothjax.sampling.noisy import NoisyModel
from smoothjax.sampling.streams import Stream, Streams, group_size
from smoothjax.statistics.decisions import ABSTAIN, least_winning_counts

if TYPE_CHECKING:
    from smoothjax.certification.smoothed import Smoothed

_MOST_VOTES = 10_000_000  # The program holds a threshold for each count up to half of them.
_MEMORY = 2**32  # that the program for a GPU plans for
_BLOCK = 16  # inputs that share a step
_NOT_IN_JAX = (
    "The model or its denoiser runs outside JAX, as a black box or through a callback, so it "
    "cannot be exported. Serve it from Python: keep one Smoothed, and call "
    "g.predict(smoothjax.secret_key(), x) for each request."
)


def export(
    g: "Smoothed",
    input_shape: Sequence[int],
    procedure: Predict,
    standardize: Callable[[Inputs], Inputs] = lambda x: x,
) -> jax.export.Exported:
    """See `Smoothed.export`. The program applies `standardize` to its inputs before the noise."""
    shape = tuple(_checks.whole("A size in input_shape", size) for size in input_shape)
    n = _checks.whole("n", procedure.n, maximum=_MOST_VOTES)
    model = _checked_model(g, shape)
    procedure.check_output(model.forward.output_shape, g.sigma, g.noise)
    policies = {"cpu": policy.CpuPolicy(_MEMORY), "cuda": policy.Policy(_MEMORY)}
    voters = {
        platform: CompiledVoter(model, g.sampling, dataclasses.replace(own, owns_programs=False))
        for platform, own in policies.items()
    }
    for voter in voters.values():
        voter.prepare(voters["cpu"])
    thresholds = least_winning_counts(n, procedure.alpha).astype(np.int32)

    def predict(key_data: jax.Array, x: Inputs) -> jax.Array:
        x, key = standardize(x), jax.random.wrap_key_data(key_data, impl="threefry2x32")
        stream = Streams.of(key, group_size(n)).estimation
        count = {name: functools.partial(_count, own, stream, n) for name, own in voters.items()}
        counts = jax.lax.platform_dependent(x, **count)
        (top, second), (winner, _) = (part.T for part in jax.lax.top_k(counts, 2))
        wins = top >= jnp.asarray(thresholds)[second]
        usable = inputs.usable_rows(x, model.operands.sigma, g.noise)
        return jnp.where(wins & usable, winner, ABSTAIN)

    key_data = jax.ShapeDtypeStruct((2,), np.uint32)
    batch = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("batch"), *shape), np.float32)
    return jax.export.export(jax.jit(predict), platforms=tuple(voters))(key_data, batch)


def _checked_model(g: "Smoothed", shape: tuple[int, ...]) -> NoisyModel:
    example = np.random.default_rng(0).integers(256, size=(2, *shape)).astype(np.float32) / 255
    try:
        model, _ = g.checked(example, quiet=True)
    except NotInJaxError as error:
        raise NotInJaxError(_NOT_IN_JAX) from error
    if model.forward.program and model.forward.program.opaque:
        raise NotInJaxError(_NOT_IN_JAX)
    return model


def _count(voter: CompiledVoter, stream: Stream, n: int, x: Inputs) -> Counts:
    """Counts for a batch whose size is not known yet: in blocks, and then a last few singly."""
    size = jnp.asarray(x.shape[0], jnp.int32)

    def add_blocks(counts: Counts, first: jax.Array, stop: jax.Array, block: int) -> Counts:
        layout = voter.layout(block, n)._replace(inputs=block)

        def add(index: jax.Array, counts: Counts) -> Counts:
            rows = first + index * block + jnp.arange(block, dtype=jnp.int32)
            ids = jnp.where(rows < size, rows, -1)
            key = stream.key_of(rows[0] // stream.group_size)
            found = voter.count_block(key, x[jnp.maximum(ids, 0)], ids, range(n), layout, lanes=2)
            return counts.at[rows].set(found, mode="drop")

        return jax.lax.fori_loop(jnp.int32(0), (stop - first + block - 1) // block, add, counts)

    counts, zero = jnp.zeros((x.shape[0], voter.num_classes), jnp.int32), jnp.int32(0)
    if voter.sampler.skips_padding:  # No group is smaller than such a block.
        return add_blocks(counts, zero, size, group_size(1))
    if (block := min(_BLOCK, voter.layout(_BLOCK, n).inputs)) < _BLOCK:
        block = 1 << (block.bit_length() - 1)  # No block may reach into the next group.
    if block == 1:
        return add_blocks(counts, zero, size, block)
    in_blocks = jnp.where(size % block <= block // 4, size - size % block, size)
    return add_blocks(add_blocks(counts, zero, in_blocks, block), in_blocks, size, 1)
