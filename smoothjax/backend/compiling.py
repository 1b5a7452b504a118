"""Compiling: XLA's options, the settings that we trace under, and the cache on disk."""

import contextlib
import dataclasses
import functools
import inspect
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np

from smoothjax import _files, devices

# oneDNN's convolutions. The second option keeps XLA's other library from claiming them first.
ONEDNN = {
    "xla_cpu_experimental_onednn_custom_call": True,
    "xla_cpu_experimental_ynn_fusion_type": "",
}
_KEPT = 64  # pairs of a function and a model, whose programs stay in memory
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def standard_promotion(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """An entry point, run under NumPy's rules for types and ranks, whatever the caller has set."""

    @functools.wraps(function)
    def run(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
            return function(*arguments, **options)

    return run


@functools.lru_cache(maxsize=_KEPT)
def for_structure(function: Callable[..., Any], structure: Any, jit: Any = jax.jit) -> Any:
    """`function`, compiled to take the leaves of arguments that have this structure.

    A model is a static part of the structure, and holds the arrays that it closes over. JAX would
    keep every model that it was shown, and its programs, for as long as `function` lives. So it is
    shown none, and each structure gets a copy of the function, of which the oldest are let go.
    """

    def of_leaves(*leaves: Any) -> Any:
        return function(*jax.tree.unflatten(structure, leaves))

    of_leaves.__name__ = getattr(function, "__name__", "program")
    return jit(of_leaves)


def model_jit(function: Callable[..., _Result]) -> Callable[..., _Result]:
    """`jax.jit`, for a function that has a model among its arguments."""

    @functools.wraps(function)
    def run(*arguments: Any) -> _Result:
        leaves, structure = jax.tree.flatten(arguments)
        return for_structure(function, structure)(*leaves)

    return run


@dataclasses.dataclass(frozen=True)
class Program:
    """A compiled function of leaves, which is called with whole arguments."""

    compiled: jax.stages.Compiled

    def __call__(self, *arguments: Any) -> Any:
        return self.compiled(*jax.tree.leaves(arguments))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.compiled, name)  # such as `as_text`


def lowered(function: Callable[..., Any], arguments: Any, jit: Any = jax.jit) -> jax.stages.Lowered:
    """`function` of the leaves of arguments like these, ready to be compiled into a `Program`."""
    leaves, structure = jax.tree.flatten(tuple(arguments))
    # Keeping a method would keep its object, and with that a training run's data.
    make = for_structure if inspect.isfunction(function) else for_structure.__wrapped__
    return make(function, structure, jit).lower(*leaves)


def text_of(traced: Any) -> str:
    """The program of a traced function that keeps its unused arguments."""
    text = traced.lower().as_text()
    # JAX 0.12 caches such a jaxpr under a weak reference to itself, so that it and the arrays that
    # it closes over would live for good. No public call removes that one entry.
    with contextlib.suppress(AttributeError, KeyError):
        sys.modules["jax._src.interpreters.pxla"]._dce_jaxpr.evict_weakref(traced.jaxpr)
    return text


def compile_lowered(lowered: jax.stages.Lowered, options: Mapping[str, Any]) -> Any:
    """`lowered.compile(options)`. The options only save time, so XLA may reject them."""
    if options:
        try:
            return lowered.compile(dict(options))
        except jax.errors.JaxRuntimeError:
            pass  # If the program is at fault, the plain path says so.
    return lowered.compile()


@functools.cache
def has_onednn() -> bool:
    """Whether this JAX gives convolutions to oneDNN when asked, and can keep the programs."""
    # JAX 0.10 ignores the options. Then, up to 0.12.0, saving such a program raises bad_alloc.
    if jax.__version_info__ < (0, 12, 1):
        return False
    shape = jax.ShapeDtypeStruct((16, 16, 16, 16), np.float32)
    convolve = functools.partial(
        jax.lax.conv_general_dilated,
        window_strides=(1, 1),
        padding="SAME",
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    )
    with jax.disable_jit(False):
        return "onednn$" in compile_lowered(jax.jit(convolve).lower(shape, shape), ONEDNN).as_text()


def onednn_options() -> dict[str, Any]:
    """`ONEDNN`, with a mark that tells programs for different numbers of threads apart.

    oneDNN's scratch space is sized for the threads of the process that compiles, and a process
    with more of them aborts. JAX's cache on disk ignores the threads but not the options, so
    whatever sizes XLA's thread pool goes into an option that a CPU never reads.
    """
    overrides = (os.environ.get(name) for name in ("PJRT_NPROC", "NPROC"))
    threads = (devices.cpu_cores(), jax.local_device_count(), *overrides)
    return ONEDNN | {"xla_gpu_algorithm_denylist_path": repr(threads)}


def has_onednn_relu(program: Any) -> bool:
    """Whether a oneDNN kernel of this program ends in a ReLU or a ReLU6, which turn NaN into 0."""
    return '"RELU' in program.as_text()


def use_disk_cache() -> None:
    """Keep compiled programs between runs, unless JAX has been told where to do so already."""
    if jax.config.jax_compilation_cache_dir is not None or jax.process_count() > 1:  # type: ignore[attr-defined]
        return
    import pooch

    folder = Path(pooch.os_cache("smoothjax")) / "compiled"
    try:
        _files.require_writable(folder)
    except OSError:
        return  # The cache only saves time.
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.3)
