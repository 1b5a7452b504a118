"""How work is cut up and compiled: one policy for accelerators, and the CPU's departures from it.

A policy steers speed and memory. It never changes the distribution of a vote.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from smoothjax import devices
from smoothjax.backend import allocator, compiling, cpu_rewrites, jaxprs, nan_guards

Function = Callable[..., Any]


class Workload(NamedTuple):
    """What a policy knows about a model.

    Attributes:
        largest_kernel: How many weights its largest convolution has.
        activations: How many numbers its operations give for one input, all told.
    """

    input_size: int
    convolutional: bool
    largest_kernel: int = 0
    activations: int = 0


class Layout(NamedTuple):
    """The shape of one sampling step."""

    inputs: int  # how many inputs are voted on together
    draws: int  # how many votes each of them gets in one step


def even_block(count: int, limit: int) -> int:
    """The block size up to `limit` that covers `count` with the least padding."""
    return -(-count // -(-count // limit))


@dataclasses.dataclass(frozen=True)
class Policy:
    """For accelerators: large steps, compiled as they are written.

    Attributes:
        memory: The bytes that one device can hold.
        owns_programs: False inside the caller's `jax.jit`, where no compiler option can be set.
    """

    memory: int
    owns_programs: bool = True
    loops_over_inputs = False  # whether the dense sampler takes one input at a time

    def workers(self, threads: int) -> int:
        """Into how many concurrent calls to cut work that could keep `threads` cores busy."""
        return devices.count()

    def rows(self, work: Workload) -> int:
        """Forward evaluations a step: enough to fill the hardware, few enough to fit in it."""
        # A convolutional network's activations are some tens of times its input.
        per_row = 4 * work.input_size * (128 if work.convolutional else 16)
        return max(1, min(2**14, self.memory // (4 * per_row)))

    def gradient_rows(self, work: Workload) -> int:
        """The most forward evaluations whose activations can wait for one backward pass."""
        return max(1, self.memory // 2 // (4 * max(1, work.activations)))

    def draws(self, work: Workload, noisy_weights: int, shared: bool = True) -> int:
        """The most draws to make at once. Unless `shared`, each serves one input."""
        most = max(1, self.memory // 64 // max(1, noisy_weights))
        # vmap over kernels gives a convolution with a group for each draw.
        return min(most, 32) if work.convolutional and noisy_weights else most

    def tile(self, work: Workload) -> int | None:
        """How many inputs of a block to pass through the model at a time, or None for all."""
        return None

    def dense_layout(self, work: Workload, width: int, wanted: Layout, rows: int | None) -> Layout:
        """The dense sampler's step for all the inputs and draws `wanted`, and layers this wide."""
        rows = rows or min(2**22, self.memory // (128 * width))
        block = even_block(wanted.inputs, max(1, min(1024, rows // 256)))
        return Layout(block, min(wanted.draws, max(1, rows // block)))

    def qr(self, matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The reduced QR factors by Householder's method, orthonormal whatever the rank."""
        basis, triangle = jnp.linalg.qr(matrix)
        return basis, triangle

    def training_piece(self, work: Workload) -> int | None:
        """The most examples for one gradient call, or None for no limit."""
        return None

    def loops_are_fast(self, work: Workload) -> bool:
        """Whether the model's gradients may sit inside a compiled loop or branch."""
        return True

    def tuned(self, function: Function, work: Workload, differentiated: bool = False) -> Function:
        """A forward pass, rearranged for this hardware."""
        if differentiated:
            return function
        return jaxprs.rewritten(function, nan_guards.around(nan_guards.PRODUCTS))

    def kept_apart(self, product: jax.Array) -> jax.Array:
        """A product of our own, which no library may fuse with a ReLU that would drop a NaN."""
        return jax.lax.optimization_barrier(product)

    def compile(self, function: Function, work: Workload, *arguments: Any) -> Function:
        """`function` on one device, for arguments like these. JAX keeps the program."""
        return compiling.Program(compiling.lowered(function, arguments).compile())

    def compile_gradient(self, function: Function, work: Workload, *arguments: Any) -> Function:
        """`compile`, for a function that holds a backward pass."""
        return self.compile(function, work, *arguments)


@dataclasses.dataclass(frozen=True)
class CpuPolicy(Policy):
    """Steps that stay in a core's cache, one call a core."""

    loops_over_inputs = True

    def workers(self, threads: int) -> int:
        return devices.count() if devices.count() > 1 else min(devices.cpu_cores(), threads)

    def rows(self, work: Workload) -> int:
        room = 2**18 * _reuse(work) if work.convolutional else 2**19
        return max(16, min(1024, room // work.input_size))

    def draws(self, work: Workload, noisy_weights: int, shared: bool = True) -> int:
        if work.convolutional and noisy_weights:
            return 1  # vmap over kernels gives grouped convolutions, which are slower.
        if not shared:  # Each vote has its own weights, and they should stay in cache.
            return max(1, 2**17 // (noisy_weights + work.input_size))
        return max(1, 2**21 // max(1, noisy_weights))

    def tile(self, work: Workload) -> int | None:
        piece = self.training_piece(work)
        return piece and min(piece * _reuse(work), self.rows(work))

    def dense_layout(self, work: Workload, width: int, wanted: Layout, rows: int | None) -> Layout:
        # One input at a time, and as many draws as keep its activations in the core's cache.
        draws = min(
            rows or max(min(128, 2**24 // width + 1), 2**14 // width), -(-wanted.draws // 128) * 128
        )
        block = min(1024 if wanted.inputs > 16 else 16, max(1, 2**22 // work.input_size))
        return Layout(block, draws)

    def qr(self, matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
        small = matrix.size * matrix.shape[1] <= 2**24
        return cpu_rewrites.householder_qr(matrix) if small else super().qr(matrix)

    def training_piece(self, work: Workload) -> int | None:
        return max(16, 2**16 >> (work.input_size - 1).bit_length()) if work.convolutional else None

    def loops_are_fast(self, work: Workload) -> bool:
        return not work.convolutional  # There, XLA runs their gradients about 30 times slower.

    def tuned(self, function: Function, work: Workload, differentiated: bool = False) -> Function:
        onednn = self.owns_programs and devices.count() == 1 and bool(self._options(work))
        if work.convolutional:
            forms: list[cpu_rewrites.Form] = []  # oneDNN does better without them.
            if not onednn:
                forms.append(cpu_rewrites.banded_product)
            if not onednn and not differentiated:  # It is strided, and so has a slow gradient.
                forms.append(cpu_rewrites.several_pixels)
            function = jaxprs.rewritten(function, cpu_rewrites.rewriter(forms, not differentiated))
        guarded = nan_guards.REDUCTIONS + (nan_guards.PRODUCTS if onednn else ())
        if guarded and not differentiated:
            function = jaxprs.rewritten(function, nan_guards.around(guarded))
        return function

    def kept_apart(self, product: jax.Array) -> jax.Array:
        return product  # `compile` checks that none was.

    def compile(self, function: Function, work: Workload, *arguments: Any) -> Function:
        lowered = compiling.lowered(function, arguments)
        program = self._compiled(lowered, work)
        # `tuned` keeps oneDNN from hiding a NaN, except where `jaxprs.descend` cannot go.
        hides_nan = self._options(work) and compiling.has_onednn_relu(program)
        return compiling.Program(lowered.compile() if hides_nan else program)

    def compile_gradient(self, function: Function, work: Workload, *arguments: Any) -> Function:
        jit = _jit_gradient if work.convolutional else jax.jit
        return compiling.Program(self._compiled(compiling.lowered(function, arguments, jit), work))

    def _compiled(self, lowered: jax.stages.Lowered, work: Workload) -> Any:
        if work.convolutional:
            allocator.keep_freed_memory()
        return compiling.compile_lowered(lowered, self._options(work))

    def _options(self, work: Workload) -> dict[str, Any]:
        return compiling.onednn_options() if work.convolutional and compiling.has_onednn() else {}


def _reuse(work: Workload) -> int:
    """Each call of a convolution rearranges its kernel, so a large one should meet more images."""
    return 2 if work.largest_kernel > 2**18 else 1


def _jit_gradient(function: Function) -> Any:
    return jax.jit(jaxprs.rewritten(function, cpu_rewrites.rewriter([], final=True)))


_chosen: list[Policy] = []


def current() -> Policy:
    """The policy for this host's default devices."""
    if _chosen:
        return _chosen[-1]
    return (CpuPolicy if devices.on_cpu() else Policy)(devices.memory_bytes())


def agreed() -> Policy:
    """`current`, within the least memory of any host, so that all lay out their work alike."""
    policy = current()
    return dataclasses.replace(policy, memory=int(-devices.agree(-policy.memory)))


@contextlib.contextmanager
def using(policy: Policy) -> Iterator[None]:
    """Follow `policy` whatever the hardware, as a test of the other one must."""
    _chosen.append(policy)
    try:
        yield
    finally:
        _chosen.pop()
