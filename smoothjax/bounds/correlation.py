"""Second-order statistics of a layer's weights (the S²O supplement).

For noise U of shape (outputs, inputs), with each entry scaled to unit variance: R is the
correlation matrix of vec(U), R' = E[U'U] and R'' = E[UU']. No estimator here builds R.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from smoothjax import _checks, adapters, inputs
from smoothjax._types import (
    Inputs,
    Key,
    Model,
    Params,
)
from smoothjax.adapters.layers import Layer, visiting
from smoothjax.backend.compiling import standard_promotion

DAMPING = 0.01  # of the mean diagonal entry


class WeightCorrelation(NamedTuple):
    """What the bound needs of one layer.

    Attributes:
        input_norm: The spectral norm of R'. Without correlation, the number of outputs.
        output_norm: The spectral norm of R''. Without correlation, the number of inputs.
        log_det: ln det R: 0 without correlation, and negative with it.
        input_correlation: R' / outputs, the mean correlation between weights into one unit.
        shrinkage: `log_det` is that of (1 - shrinkage) R + shrinkage I.
    """

    input_norm: float
    output_norm: float
    log_det: float
    input_correlation: np.ndarray
    shrinkage: float = 0.0


def _summary(
    r1: np.ndarray, r2: np.ndarray, log_det: float, shrinkage: float = 0
) -> WeightCorrelation:
    norms = (float(np.linalg.eigvalsh(r)[-1]) for r in (r1, r2))
    return WeightCorrelation(next(norms), next(norms), float(log_det), r1 / len(r2), shrinkage)


def correlation_of_matrix(matrix: Any, shape: tuple[int, int]) -> WeightCorrelation:
    """The statistics of an explicit R, for row-major U of this (outputs, inputs) shape."""
    blocks = np.asarray(matrix, np.float64).reshape(*shape, *shape)
    log_det = np.linalg.slogdet(matrix)[1]
    return _summary(np.einsum("aiaj->ij", blocks), np.einsum("aibi->ab", blocks), log_det)


def log_det_lower_bound(matrix: Any) -> float:
    """ln of Lmin^k Lmax^(N-k), with k = N (Lmax - 1) / (Lmax - Lmin), for R of size N.

    The eigenvalues average 1 and ln is concave, so this is at most ln det R.
    """
    eigenvalues = np.linalg.eigvalsh(matrix)
    low, high, size = eigenvalues[0], eigenvalues[-1], len(eigenvalues)
    if low <= 0:
        return -np.inf
    k = size * (high - 1) / (high - low) if high - low > 1e-12 else 0
    return float(k * np.log(low) + (size - k) * np.log(high))


@standard_promotion
def sampled_correlation(kernels: Any, shrinkage: float | None = None) -> WeightCorrelation:
    """Estimate from samples of one Flax kernel, stacked as (samples, ..., outputs).

    With no more samples than weights, the sample determinant is 0. `shrinkage` then defaults
    to 0.1, and `log_det` mostly reflects that and the sample count: compare it only between
    estimates that share both. Few samples also inflate the two norms.
    """
    samples = np.asarray(kernels, np.float64)
    if samples.ndim < 3 or len(samples) < 2:
        raise ValueError(f"Pass two or more kernels stacked on a first axis, got {samples.shape}.")
    count = len(samples)
    u = samples.reshape(count, -1, samples.shape[-1])
    spread = u.std(0)
    if not (spread > 0).all():
        raise ValueError("Some weights are equal in all samples, or NaN, and have no correlation.")
    u = (u - u.mean(0)) / (spread * np.sqrt(count))
    flat, size = u.reshape(count, -1), spread.size
    if shrinkage is None:
        shrinkage = 0.0 if count > size else 0.1
    if not 0 <= shrinkage <= 1:
        raise ValueError(f"shrinkage must lie in [0, 1], got {shrinkage}.")
    # R = flat' flat has the squared singular values of flat as eigenvalues, and zeros after them.
    known = np.linalg.svd(flat, compute_uv=False)[: min(count - 1, size)] ** 2
    with np.errstate(divide="ignore"):
        log_det = np.log((1 - shrinkage) * np.pad(known, (0, size - len(known))) + shrinkage).sum()
    r1, r2 = np.tensordot(u, u, ((0, 2), (0, 2))), np.tensordot(u, u, ((0, 1), (0, 1)))
    return _summary(r1, r2, log_det, shrinkage)


def second_moment(rows: jax.Array) -> jax.Array:
    """E[a a'] over all leading axes."""
    rows = rows.reshape(-1, rows.shape[-1]).astype(jnp.float32)
    return jnp.matmul(rows.T, rows, precision="highest") / len(rows)


def inverse_correlation(moment: Any, damping: float = DAMPING) -> jax.Array:
    """The inverse of a damped second moment, scaled to unit diagonal."""
    scaled = moment / jnp.maximum(jnp.trace(moment) / len(moment), 1e-30)
    inverse = jnp.linalg.inv(scaled + damping * jnp.eye(len(moment)))
    scale = jax.lax.rsqrt(jnp.diag(inverse))
    return scale[:, None] * inverse * scale[None]


@standard_promotion
def laplace_correlation(
    key: Key,
    model: Model,
    params: Params,
    x: Inputs,
    layers: Sequence[str] | None = None,
    damping: float = DAMPING,
    batch_size: int = 256,
) -> dict[str, WeightCorrelation]:
    """Estimate by a Kronecker-factored Laplace approximation, for each Dense and Conv layer.

    The covariance is inv(E[a a']) (x) inv(E[g g']), both damped, for a layer's inputs a and the
    gradients g at its outputs, with labels drawn from the model. Pass clean or adversarial `x`.

    Args:
        layers: Paths such as "Dense_3" or "layer1_0/conv1"; by default all.
    """
    key, x, damping = inputs.as_key(key), inputs.as_inputs(x), _checks.positive("damping", damping)

    classifier = adapters.adapt(model, params)

    def run(variables: Any, offsets: dict[str, jax.Array], x: jax.Array) -> tuple[Any, Any]:
        """The logits, and each layer's inputs and outputs. `offsets` are added to those outputs."""
        seen = {}

        def visit(layer: Layer, output: jax.Array) -> jax.Array:
            name = "/".join(layer.path[:-1])
            if layers is not None and name not in layers:
                return output
            units_last = jnp.moveaxis(output, layer.output_axis, -1)
            seen[name] = layer.rows(), units_last
            return jnp.moveaxis(units_last + offsets.get(name, 0), -1, layer.output_axis)

        return visiting(visit, classifier.apply, variables, x), seen

    @jax.jit
    def moments(variables: Any, key: Key, x: jax.Array) -> dict[str, tuple[jax.Array, jax.Array]]:
        logits, seen = run(variables, {}, x)
        labels = jax.nn.one_hot(jax.random.categorical(key, logits), logits.shape[-1])

        def likelihood(offsets: dict[str, jax.Array]) -> jax.Array:
            return (labels * jax.nn.log_softmax(run(variables, offsets, x)[0])).sum()

        slopes = jax.grad(likelihood)({name: 0 * output for name, (_, output) in seen.items()})
        return {
            name: (second_moment(a), second_moment(slopes[name])) for name, (a, _) in seen.items()
        }

    total = None
    for first in range(0, len(x), _checks.whole("batch_size", batch_size)):
        batch = x[first : first + batch_size]
        part = moments(classifier.variables, jax.random.fold_in(key, first), batch)
        part = optax.tree.scale(len(batch) / len(x), part)
        total = part if total is None else jax.tree.map(jnp.add, total, part)
    if not total or set(layers or ()) - set(total):
        raise ValueError(f"The model has no Dense or Conv layers at {layers or 'all'}.")
    found = {}
    for name, pair in total.items():
        a, g = (np.asarray(inverse_correlation(moment, damping), np.float64) for moment in pair)
        log_det = len(g) * np.linalg.slogdet(a)[1] + len(a) * np.linalg.slogdet(g)[1]
        found[name] = _summary(len(g) * a, len(a) * g, log_det)
    return found
