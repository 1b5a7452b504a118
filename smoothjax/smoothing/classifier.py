"""Linen modules, NNX modules and plain functions, turned into one form."""

import dataclasses
import hashlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import flax.errors
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from smoothjax import _trees
from smoothjax.models import registry

TRAINING_MODE_HINT = (
    "The model seems to be in training mode. Make it evaluate: batch norm with "
    "use_running_average=True, dropout with deterministic=True."
)


@dataclasses.dataclass(frozen=True)
class Forward:
    """The model as `(weights, state, x) -> logits`.

    It is a static argument of compiled code, and two are equal when their `identity` is.
    """

    function: Callable[[Sequence[jax.Array], Any, jax.Array], jax.Array] = dataclasses.field(
        compare=False
    )
    identity: Hashable

    def __call__(self, weights: Sequence[jax.Array], state: Any, x: jax.Array) -> jax.Array:
        return self.function(weights, state, x)


@dataclasses.dataclass(frozen=True)
class Classifier:
    """A base classifier whose noisy and noiseless arrays are told apart."""

    model: Any
    forward: Forward
    weights: list[jax.Array]  # the leaves that get noise, in float32 or wider
    paths: list[_trees.Path]  # where each sits in the `params` argument
    state: Any  # the leaves that never do, such as batch statistics
    num_classes: int


def widened(array: Any) -> jax.Array:
    """`array` in float32 or wider: noise added in a 16-bit type would lose its tails."""
    array = jnp.asarray(array)
    return array.astype(jnp.float32) if array.dtype.itemsize < 4 else array


def as_classifier(model: Any, params: Any, row: jax.ShapeDtypeStruct) -> Classifier:
    """Check `model` against inputs like `row`, and bring it into the internal form."""
    apply, noisy, state = _take_apart(model, params)
    leaves = _trees.with_paths(noisy)
    for path, leaf in leaves:
        _check_weight(path, leaf)
    weights = [widened(leaf) for _, leaf in leaves]
    structure = jax.tree.structure(noisy)

    def function(weights: Sequence[jax.Array], state: Any, x: jax.Array) -> jax.Array:
        return apply(jax.tree.unflatten(structure, weights), state, x)

    batch = jax.ShapeDtypeStruct((3, *row.shape), row.dtype)
    try:
        identity = _identify(model, structure, function, weights, state, batch)
        forward = Forward(function, identity)
        logits = evaluate.eval_shape(forward, weights, state, batch)
    except (flax.errors.ModifyScopeVariableError, flax.errors.InvalidRngError) as error:
        raise ValueError(f"{TRAINING_MODE_HINT} Flax said: {error}") from error
    except (TypeError, ValueError, IndexError, flax.errors.FlaxError) as error:
        raise ValueError(
            f"The model cannot take inputs of shape {row.shape}. The first axis of x must be the "
            f"batch (for one input, pass x[None]), and images are NHWC. The model said: {error}"
        ) from error
    if identity is None:
        raise ValueError(
            "The model's logits are not repeatable: two calls computed different things. Remove "
            "any randomness or state of its own."
        )
    paths = [path for path, _ in leaves]
    return Classifier(model, forward, weights, paths, state, _count_classes(logits, 3))


def _evaluate(forward: Forward, weights: Any, state: Any, x: jax.Array) -> jax.Array:
    with jax.default_matmul_precision("highest"):
        return forward(weights, state, x)


evaluate = jax.jit(_evaluate, static_argnums=0)


def _take_apart(model: Any, params: Any) -> tuple[Callable[..., Any], Any, Any]:
    """(apply, noisy, state) such that `apply(noisy, state, x)` gives the logits."""
    if isinstance(model, nn.Module):
        if not isinstance(params, Mapping) or "params" not in params:
            found = list(params) if isinstance(params, Mapping) else type(params).__name__
            raise ValueError(
                f"A linen module needs its variables, as model.init returns them; got {found}. "
                'Wrap bare weights as {"params": weights}.'
            )
        rest = {name: tree for name, tree in params.items() if name != "params"}
        return (
            lambda noisy, state, x: model.apply({**noisy, **state}, x),
            {"params": params["params"]},
            rest,
        )
    if isinstance(model, nnx.Module):
        if params is not None:
            raise ValueError("An NNX module holds its own weights. Pass params=None.")
        copy = nnx.clone(model)
        copy.eval()
        parts: Any = nnx.split(copy, nnx.Param, ...)
        graph, noisy, rest = parts
        return lambda noisy, state, x: nnx.merge(graph, noisy, state, copy=True)(x), noisy, rest
    if not callable(model) or isinstance(model, type):
        raise TypeError(
            "model must be a linen module, an NNX module or a function (params, x) -> logits; "
            f"got {model!r}."
        )
    for path, _ in _trees.with_paths(params):
        if "batch_stats" in path:
            raise ValueError(
                f"params holds batch statistics at {_trees.show(path)}, and a function's params "
                "all get noise. Close over the statistics, or pass the linen module itself."
            )
    return lambda noisy, state, x: model(noisy, x), params, None


def _check_weight(path: _trees.Path, leaf: Any) -> None:
    dtype = np.dtype(float) if isinstance(leaf, float) else getattr(leaf, "dtype", None)
    if dtype is None or not jnp.issubdtype(dtype, jnp.floating):
        raise TypeError(
            f"params has a leaf of type {dtype or type(leaf).__name__} at {_trees.show(path)}, "
            "which cannot take Gaussian noise. Close over it, and pass float arrays only."
        )


def _identify(
    model: Any, structure: Any, function: Callable[..., jax.Array], *arguments: Any
) -> Hashable:
    """A value that is equal for two models only if they compute the same function.

    A user's model may close over arrays that change between calls, so neither its id nor its
    hash will do. It is traced afresh, and known by the program that comes out. None
    means that two traces differed.
    """
    if registry.is_builtin(model):
        return model, structure
    if _trees.inside_jit() or _trees.is_traced(arguments):
        return object()  # It may close over tracers, and the caller's jit does the caching.

    def program() -> str:
        shapes = jax.eval_shape(lambda *values: values, *arguments)
        shapes = jax.tree.map(lambda s: jax.ShapeDtypeStruct(s.shape, s.dtype), shapes)
        return jax.jit(lambda *values: function(*values), keep_unused=True).lower(*shapes).as_text()

    text = program()
    if "callback" in text:
        return object()  # The program does not show what a Python callback does.
    identity = hashlib.sha256(text.encode()).hexdigest()
    if identity not in _REPEATABLE:
        if program() != text:
            return None
        _REPEATABLE.add(identity)
    return identity


_REPEATABLE: set[str] = set()


def _count_classes(logits: Any, rows: int) -> int:
    shape = getattr(logits, "shape", None)
    if shape is None:
        raise TypeError(f"The model must return one array of logits, got {type(logits).__name__}.")
    if shape in ((rows,), (rows, 1)):
        raise ValueError(
            f"The model returns a single logit z (shape {shape} for {rows} inputs), which would "
            "always win. Return two columns, [0, z]. If x is one input, pass x[None]."
        )
    if len(shape) != 2 or shape[0] != rows or shape[1] == 0:
        raise ValueError(f"Logits must be (batch, classes); got shape {shape} for {rows} inputs.")
    return int(shape[1])
