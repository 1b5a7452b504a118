"""The paper's regularizer: the correlation between the linearised network's logits."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from smoothjax import _checks, adapters
from smoothjax._types import Key, Model, Params, Variables
from smoothjax.adapters import Classifier, FunctionClassifier
from smoothjax.backend.compiling import standard_promotion
from smoothjax.models import registry

_ROWS_A_STEP = 16


def whole_matrix(
    classifier: Classifier,
    input_shape: Sequence[int],
    rows: int | None = None,
    key: jax.Array | None = None,
) -> jax.Array:
    """W, (classes, input size): the Jacobian of the linearised network, by one VJP a class.

    With `rows`, only that many classes, drawn with `key`.
    """
    pair = jnp.zeros((2, *input_shape), jnp.float32)
    count = jax.eval_shape(lambda x: classifier.apply(classifier.variables, x), pair).shape[-1]
    classes = jnp.arange(count)
    if rows is not None and rows < count:
        if key is None:
            raise ValueError(f"Choosing {rows} of {count} classes needs a key.")
        classes = jax.random.choice(key, classes, (rows,), replace=False)
    # Row i of the batch carries class i, so one backward pass gives every row of W.
    linear = functools.partial(classifier.apply_linear, classifier.variables)
    logits, pull_back = jax.vjp(linear, jnp.zeros((len(classes), *input_shape), jnp.float32))
    (jacobian,) = pull_back(jax.nn.one_hot(classes, count, dtype=logits.dtype))
    return jacobian.reshape(len(classes), -1)


def cosine_matrix(rows: jax.Array) -> jax.Array:
    """The cosines between the rows of a matrix; 0 for a row of zeros."""
    # A fresh ResNet-110 has entries near 1e16, whose squares would overflow.
    largest = jax.lax.stop_gradient(jnp.abs(rows).max(1, keepdims=True))
    rows = rows / jnp.where(largest > 0, largest, 1)
    squared = jnp.square(rows).sum(1, keepdims=True)
    unit = rows * jax.lax.rsqrt(jnp.where(largest > 0, squared, 1))
    return jnp.matmul(unit, unit.T, precision="highest")


@standard_promotion
def correlation_penalty(
    model: Model,
    params: Params,
    input_shape: Sequence[int],
    *,
    rows: int | None = None,
    key: jax.Array | None = None,
) -> jax.Array:
    """||R||_{1,1} of the paper's Eq. 12. Differentiable, and usable inside `jax.jit`.

    R is the correlation matrix of the linearised network's logits under spherical input noise.
    By Eq. 11 it holds the cosines between the rows of the whole matrix W, so nothing is sampled.
    The result lies between the number of classes and its square.

    Args:
        model: Any model that `certify` takes, with its `params`. Its activations become the
            identity, and max-pooling becomes average-pooling. A linen module that has an argument
            `linear` is passed `linear=True` instead.
        input_shape: One input's shape, without the batch axis.
        rows: Use only this many classes, drawn with `key`.

    Raises:
        ValueError: If an operation, such as layer norm or attention, has no linear reading.
    """
    shape = tuple(_checks.whole("input_shape", size) for size in input_shape)
    # A user's model may close over arrays that change, so only ours are cached.
    compute = _compiled_correlation if registry.describe(model) else _correlation
    return compute(model, params, shape, rows, key)


def _correlation(
    model: Model, params: Any, shape: tuple[int, ...], rows: int | None, key: jax.Array | None
) -> jax.Array:
    kind = adapters.adapter_for(model, params)
    # Nothing gets noise here, so a function's params may hold running statistics.
    classifier = (
        kind(model, {"params": params}) if kind is FunctionClassifier else kind.of(model, params)
    )
    return jnp.abs(cosine_matrix(whole_matrix(classifier, shape, rows, key))).sum()


_compiled_correlation = jax.jit(_correlation, static_argnums=(0, 2, 3))


def of_a_step(
    model: Model,
    variables: Variables,
    input_shape: tuple[int, ...],
    key: Key,
    mean: bool,
    classifier: Classifier | None = None,
) -> jax.Array:
    """The sum or the mean of |R| over a few classes, for the model in training."""
    now = classifier.replace(variables) if classifier else adapters.adapt(model, variables)
    cosines = cosine_matrix(whole_matrix(now, input_shape, _ROWS_A_STEP, key))
    return jnp.abs(cosines).mean() if mean else jnp.abs(cosines).sum()
