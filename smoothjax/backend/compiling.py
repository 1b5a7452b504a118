"""Compiling: XLA's options, the settings that we trace under, and the cache on disk."""

import functools
import os
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np

from smoothjax import _files
from smoothjax.backend import devices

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
def jitted(function: Callable[..., Any], model: Hashable, jit: Any = jax.jit) -> Any:
    """`jit(function)`, for use with one `model` alone.

    JAX keeps every program of a function for as long as that lives, and a program holds the arrays
    that its model closes over. So each model gets a copy of the function, and old copies go.
    """
    return jit(functools.wraps(function)(lambda *arguments: function(*arguments)))


def model_jit(function: Callable[..., _Result]) -> Callable[..., _Result]:
    """`jax.jit`, for a function whose first argument is a model that JAX takes as static."""

    @functools.wraps(function)
    def run(model: Hashable, *arguments: Any) -> _Result:
        return jitted(function, model)(model, *arguments)

    return run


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
