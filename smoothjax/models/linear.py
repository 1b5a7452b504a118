"""The linearised network of the paper's section 4, and its matrix."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import nnx

from smoothjax.models.base import Network


def linearize(
    model: Any, functions_are_linear: bool = True
) -> Callable[[Any, jax.Array], jax.Array]:
    """The model without its non-linear parts, as `(params, x) -> logits`.

    A linen module must take `linear=True`. A plain function is taken to be linearised already,
    unless it is the model in training.
    """
    if (
        isinstance(model, nn.Module)
        and "linear" in inspect.signature(type(model).__call__).parameters
    ):
        if isinstance(model, Network) and getattr(model, "dtype", None) is not None:
            model = model.clone(dtype=None)
        return lambda params, x: model.apply(params, x, linear=True)
    if functions_are_linear and callable(model) and not isinstance(model, nn.Module | nnx.Module):
        return model
    raise TypeError(
        f"A {type(model).__name__} cannot be linearised automatically. Give a linen module's "
        "__call__ an argument `linear` that removes activations and averages instead of "
        "max-pooling, or pass that map to correlation_penalty as a function (params, x) -> logits. "
        "The cosine and spectral penalties work on any model."
    )


def whole_matrix(
    model: Any,
    params: Any,
    input_shape: Sequence[int],
    rows: int | None = None,
    key: jax.Array | None = None,
) -> jax.Array:
    """W, (classes, input size): the Jacobian of the linearised network, by one VJP a class.

    With `rows`, only that many classes, drawn with `key`.
    """
    linear = linearize(model)

    def logits(x: jax.Array) -> jax.Array:
        return linear(params, x)

    shape = jax.eval_shape(logits, jnp.zeros((1, *input_shape), jnp.float32))
    classes = jnp.arange(shape.shape[-1])
    if rows is not None and rows < len(classes):
        if key is None:
            raise ValueError(f"Choosing {rows} of {len(classes)} classes needs a key.")
        classes = jax.random.choice(key, classes, (rows,), replace=False)
    # Row i of the batch carries class i, so one backward pass gives every row of W.
    _, pull_back = jax.vjp(logits, jnp.zeros((len(classes), *input_shape), jnp.float32))
    (jacobian,) = pull_back(jax.nn.one_hot(classes, shape.shape[-1], dtype=shape.dtype))
    return jacobian.reshape(len(classes), -1)
