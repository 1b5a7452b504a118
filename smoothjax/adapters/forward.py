"""A classifier traced for one input shape: a function that compiled code can safely be keyed on.

A user's model may close over arrays, or read globals, that change between calls. So neither its
id nor its hash identifies it, and the text of its program does not either: since JAX 0.12 that
leaves out constants above 1 KiB, and it never showed what a callback does or a derivative rule.
"""

import contextlib
import dataclasses
import functools
import hashlib
import json
import math
import re
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import flax.errors
import jax
import jax.numpy as jnp

from smoothjax import _logits, _trees
from smoothjax._types import Inputs, Logits, Weights
from smoothjax.adapters.classifier import Classifier, NotInJaxError
from smoothjax.backend import compiling, jaxprs
from smoothjax.backend.policy import Workload

TRAINING_MODE_HINT = (
    "The model seems to be in training mode. Make it evaluate: batch norm with "
    "use_running_average=True, dropout with deterministic=True."
)
_ROWS = 3
_ABOUT_SHAPES = re.compile(r"shape|dimension|broadcast|\baxis\b|\brank\b|ndim", re.IGNORECASE)
_MISSING = (
    flax.errors.ScopeCollectionNotFound,
    flax.errors.ScopeParamNotFoundError,
    flax.errors.ScopeVariableNotFoundError,
)
Function = Callable[[Weights, Any, Inputs], Logits]


class Program(NamedTuple):
    """What a trace shows of a user's model."""

    text_sha256: str
    constants_sha256: str | None
    opaque: bool  # It calls back into Python, or reads mutable arrays.


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Forward:
    """The model as `(weights, state, x) -> logits`. Two are equal when their `identity` is.

    Attributes:
        output_shape: What it returns for one input.
        program: None for a known architecture, and inside the caller's `jax.jit`.
    """

    identity: Hashable
    function: Function = dataclasses.field(compare=False)
    output_shape: tuple[int, ...] = dataclasses.field(compare=False)
    workload: Workload = dataclasses.field(compare=False)
    program: Program | None = dataclasses.field(compare=False, default=None)

    @property
    def num_classes(self) -> int:
        """How many logits it returns. It is an error if it is no classifier."""
        return _logits.count_classes(self.output_shape)

    @property
    def fingerprint(self) -> Any:
        """What of `program` is the same in every process. A callback's text is not."""
        if self.program and self.program.opaque:
            return self.program.constants_sha256
        return self.program

    def __call__(self, weights: Weights, state: Any, x: Inputs) -> Logits:
        apply = functools.partial(self.function, weights, state)
        return _on_one_row(apply, x, self.output_shape) if len(x) == 1 else apply(x)


@compiling.model_jit
def evaluate(forward: Forward, weights: Weights, state: Any, x: Inputs) -> Logits:
    """The logits without noise, at full precision."""
    with jax.default_matmul_precision("highest"):
        return forward(weights, state, x)


def trace(
    classifier: Classifier,
    shape: tuple[int, ...],
    dtype: Any = jnp.float32,
    differentiated: bool = False,
) -> Forward:
    """Check the classifier against inputs of this shape, and give its `Forward`.

    Pass `differentiated` if gradients may be taken through it. Models that compute the same may
    have different derivative rules, and then need different compiled code.
    """
    structure = jax.tree.structure(classifier.variables["params"])
    blank = classifier.replace({})  # Caches keep the function, and must not keep the weights.

    def function(weights: Weights, state: Any, x: Inputs) -> Logits:
        return blank.apply(blank.join(jax.tree.unflatten(structure, weights), state), x)

    arrays = classifier.weights, classifier.state
    shapes = shapes_of((*arrays, jax.ShapeDtypeStruct((_ROWS, *shape), dtype)))
    with explained(shape):
        if classifier.architecture:
            identity: Hashable = json.dumps(classifier.architecture), structure
            known = Forward(identity, function, (), Workload(0, False))
            leaves, layout = jax.tree.flatten((known, *shapes))
            traced = compiling.for_structure(Forward.__call__, layout).trace(*leaves)
        else:
            identity, traced = object(), _trace(function, shapes)
    convolutional = jaxprs.contains(traced.jaxpr.jaxpr, "conv_general_dilated")
    kernel = max((weight.size for weight in classifier.weights if weight.ndim > 3), default=0)
    activations = jaxprs.total_size(traced.jaxpr.jaxpr, traced.jaxpr.jaxpr.invars[-1:]) // _ROWS
    work = Workload(math.prod(shape), convolutional, kernel, activations)
    facts = output_shape(traced.out_info, _ROWS), work
    # Under a transformation it may close over tracers, and the caller's jit does the caching.
    if classifier.architecture or _trees.inside_jit() or _trees.is_traced(arrays):
        return Forward(identity, function, *facts)
    program = _program(traced)
    if program.opaque:
        return Forward(identity, function, *facts, program)
    if program not in _repeatable and _program(_trace(function, shapes)) != program:
        raise ValueError(
            "The model's logits are not repeatable: two calls computed different things. Remove "
            "any randomness or state of its own."
        )
    _repeatable.add(program)
    identity = (program, _derivative(function, shapes)) if differentiated else program
    return Forward(identity, _pinned(function, shapes, program), *facts, program)


def _on_one_row(apply: Callable[[Inputs], Logits], x: Inputs, shape: tuple[int, ...]) -> Logits:
    """A model that squeezes its arrays loses the batch axis on one row, so it gets that twice."""
    with contextlib.suppress(Exception):  # Any other fault shows again on two rows.
        logits = apply(x)
        if logits.shape == (1, *shape):
            return logits
    return apply(jnp.concatenate([x, x]))[:1]


def _derivative(function: Function, shapes: Any) -> Hashable:
    """What identifies the function's gradient for its weights and inputs."""

    def gradient(weights: Weights, state: Any, x: Inputs) -> Any:
        logits, pull_back = jax.vjp(lambda weights, x: function(weights, state, x), weights, x)
        return pull_back(logits)

    try:
        program = _program(_trace(gradient, shapes))
    except (TypeError, ValueError, NotImplementedError):  # JAX has no such gradient.
        return object()
    return object() if program.opaque else program


_repeatable: set[Program] = set()


@contextlib.contextmanager
def explained(shape: tuple[int, ...]) -> Iterator[None]:
    """Turn what a model raises on inputs of this shape into an error that names the cause."""
    try:
        yield
    except NotInJaxError:
        raise
    except (TypeError, ValueError, IndexError, flax.errors.FlaxError) as error:
        raise ValueError(_explain(error, shape)) from error


def _explain(error: Exception, shape: tuple[int, ...]) -> str:
    """Why a model failed on inputs of this shape, as far as its error tells."""
    if isinstance(error, flax.errors.ModifyScopeVariableError | flax.errors.InvalidRngError):
        return f"{TRAINING_MODE_HINT} Flax said: {error}"
    if isinstance(error, _MISSING):
        return (
            "params lacks variables that the model needs. Pass every collection that model.init "
            f'returns, such as "batch_stats". Flax said: {error}'
        )
    if isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError):
        return (
            "JAX cannot trace the model: it needs the values of its arrays. To run it outside "
            f"JAX, pass smoothjax.BlackBox(f) for a function f(x). JAX said: {error}"
        )
    if _ABOUT_SHAPES.search(str(error)):
        return (
            f"The model cannot take inputs of shape {shape}. The first axis of x must be the "
            f"batch (for one input, pass x[None]), and images are NHWC. The model said: {error}"
        )
    if "positional argument" in str(error):
        return (
            "A model is called as (params, x). For a function f(x) on NumPy arrays, pass "
            f"smoothjax.BlackBox(f). Python said: {error}"
        )
    return f"The model raised {type(error).__name__}: {error}"


def shapes_of(tree: Any) -> Any:
    """The tree with a shape and a type in the place of each array."""
    abstract = jax.eval_shape(_same, tree)
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), abstract)


def _same(tree: Any) -> Any:
    return tree


def _trace(function: Function, shapes: Any) -> Any:
    # Logs store a hash of this very text, the lambda's name included.
    return jax.jit(lambda *values: function(*values), keep_unused=True).trace(*shapes)


def _program(traced: Any) -> Program:
    text, constants = compiling.text_of(traced), jaxprs.constants(traced.jaxpr)
    mutable = any(isinstance(constant, jax.Ref) for constant in constants)
    digest = _trees.digest(constants) if constants and not mutable else None
    return Program(hashlib.sha256(text.encode()).hexdigest(), digest, mutable or "callback" in text)


def _pinned(function: Function, shapes: Any, program: Program) -> Function:
    """`function` as it is now. Whenever it is traced again, it must still be `program`."""
    precision = jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]

    @functools.cache
    def snapshot(structure: Any, leaves: tuple[Any, ...], _precision: Any) -> Any:
        with jax.default_matmul_precision(precision):
            if _program(_trace(function, shapes)) != program:
                raise ValueError(
                    "An array or a global that the model reads has changed since the model was "
                    "checked. Make a new Smoothed."
                )
        return jaxprs.with_own_constants(function, jax.tree.unflatten(structure, leaves))

    def run(*arguments: Any) -> Logits:
        leaves, structure = jax.tree.flatten(shapes_of(arguments))
        now = jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]
        return snapshot(structure, tuple(leaves), now)(*arguments)

    return run


def output_shape(outputs: Any, rows: int) -> tuple[int, ...]:
    """The shape for one input, given what a model returned for a batch of `rows`."""
    shape = getattr(outputs, "shape", None)
    if shape is None:
        raise TypeError(f"The model must return one array of logits, got {type(outputs).__name__}.")
    if shape[:1] != (rows,) or 0 in shape:
        raise ValueError(f"Logits must be (batch, classes); got shape {shape} for {rows} inputs.")
    return tuple(shape[1:])
