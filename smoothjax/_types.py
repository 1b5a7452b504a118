"""Names for the arrays that pass through the library. Each annotation gives the shape."""

from typing import Annotated, Any, TypeAlias

import jax

Array: TypeAlias = jax.Array | Any  # NumPy's serve wherever JAX's do.
Key: TypeAlias = Annotated[jax.Array, "(), a PRNG key"]
Keys: TypeAlias = Annotated[jax.Array, "(rows,), PRNG keys"]
Inputs: TypeAlias = Annotated[Array, "(inputs, *input_shape), floats; images are NHWC"]
Labels: TypeAlias = Annotated[Array, "(inputs,), class indices"]
Logits: TypeAlias = Annotated[jax.Array, "(inputs, classes)"]
Counts: TypeAlias = Annotated[Array, "(inputs, classes), votes"]
Weights: TypeAlias = Annotated[list[jax.Array], "the leaves that get noise, in float32 or wider"]
Scales: TypeAlias = Annotated[list[Any], "for each weight, an array that broadcasts to it, or None"]

Model: TypeAlias = Annotated[Any, "a linen, NNX or Equinox module, or (params, x) -> logits"]
Params: TypeAlias = Annotated[Any, "a tree of arrays; None for a module that holds its own"]
Variables: TypeAlias = Annotated[dict[str, Any], 'the weights at "params", and what gets no noise']
WeightSigma: TypeAlias = Annotated[
    Any, 'a number, "2%", or a tree like Params with None for no noise'
]
Data: TypeAlias = Annotated[Any, "a Split, or a pair (Inputs, Labels)"]
