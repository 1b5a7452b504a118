"""How work is cut up and compiled: one policy for the CPU and one for accelerators.

A policy steers speed and memory. It never changes the distribution of a vote.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

from smoothjax.backend import compiling, cpu_rewrites, devices, jaxprs

# oneDNN's convolutions. The second option keeps XLA's other library from claiming them first.
ONEDNN = {
    "xla_cpu_experimental_onednn_custom_call": True,
    "xla_cpu_experimental_ynn_fusion_type": "",
}


@dataclasses.dataclass(frozen=True)
class Accelerator:
    """Large steps, compiled as they are written."""

    def compiler_options(self, convolutional: bool) -> dict[str, Any]:
        """XLA's options for a program that runs such a model."""
        return {}

    def loops_are_fast(self, convolutional: bool) -> bool:
        """Whether such a model's gradients may sit inside a compiled loop or branch."""
        return True

    def training_piece(self, input_size: int, convolutional: bool) -> int | None:
        """The most examples for one gradient call, or None for no limit."""
        return None

    def tuned_gradient(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A function that holds a model's backward pass, rearranged for this hardware."""
        return function

    def compile_gradient(self, function: Callable[..., Any], convolutional: bool) -> Any:
        """Such a function, tuned and compiled for one device and the shapes of its first call."""
        tuned = self.tuned_gradient(function) if convolutional else function
        return compiling.on_first_call(tuned, self.compiler_options(convolutional))


@dataclasses.dataclass(frozen=True)
class Cpu(Accelerator):
    """Steps that stay in a core's cache, one call a core."""

    def compiler_options(self, convolutional: bool) -> dict[str, Any]:
        return ONEDNN if convolutional else {}

    def loops_are_fast(self, convolutional: bool) -> bool:
        return not convolutional  # There, XLA runs their gradients about 30 times slower.

    def training_piece(self, input_size: int, convolutional: bool) -> int | None:
        if not convolutional:
            return None
        return max(16, 2**16 >> (input_size - 1).bit_length())

    def tuned_gradient(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return jaxprs.rewritten(function, cpu_rewrites.rewriter([], store_shortcuts=True))


Policy = Accelerator
_chosen: list[Policy] = []


def current() -> Policy:
    """The policy for JAX's default devices."""
    return _chosen[-1] if _chosen else Cpu() if devices.on_cpu() else Accelerator()


@contextlib.contextmanager
def using(policy: Policy) -> Iterator[None]:
    """Follow `policy` whatever the hardware, as a test of the other one must."""
    _chosen.append(policy)
    try:
        yield
    finally:
        _chosen.pop()
