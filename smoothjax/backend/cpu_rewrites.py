"""Operations rearranged for XLA's CPU backend. Each computes the same sums as the plain one."""

import collections
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from smoothjax.backend import jaxprs

_CONVOLUTION = "conv_general_dilated"
_POOLS = {"reduce_window_max": jax.lax.max, "reduce_window_sum": jax.lax.add}
_NHWC = ("NHWC", "HWIO", "NHWC")
# (NHWC images, HWIO kernel, padding, precision) -> the convolution, or None to decline
Form = Callable[[jax.Array, jax.Array, Any, Any], jax.Array | None]


def materialized(x: jax.Array) -> jax.Array:
    """`x` itself, stored once for all that read it.

    XLA would otherwise compute it again in each reader. Its CPU backend drops optimization
    barriers before it fuses, but it cannot fuse through a branch whose condition it does not know.
    """
    return jax.lax.cond(
        jax.lax.optimization_barrier(jnp.bool_(True)), lambda x: x, jnp.zeros_like, x
    )


def generated_once(generate: Callable[[], Any]) -> Any:
    """Random numbers, kept from being generated again in every operation that reads them.

    XLA cannot fuse through a loop whose trip count it does not know.
    """
    like, once = jax.eval_shape(generate), jax.lax.optimization_barrier(jnp.int32(1))
    return jax.lax.fori_loop(0, once, lambda *_: generate(), jax.tree.map(jnp.zeros_like, like))


def _side_by_side(kernel: jax.Array, count: int) -> jax.Array:
    """One wider HWIO kernel whose output channels are those of `count` neighbouring pixels."""
    shifted = [jnp.pad(kernel, ((0, 0), (j, count - 1 - j), (0, 0), (0, 0))) for j in range(count)]
    return jnp.concatenate(shifted, 3)


def banded_product(x: jax.Array, kernel: jax.Array, padding: Any, precision: Any) -> Any:
    """A wide kernel on small images, as strips of image rows times one banded matrix.

    It multiplies many zeros, yet it beats XLA's own convolution, in the gradient most of all.
    """
    (tall, wide), count = kernel.shape[:2], len(x)
    if wide < 5 or count < 8 or np.any(padding) or x.shape[2] > (32 if x.shape[3] < 4 else 16):
        return None
    rows, columns = x.shape[1] - tall + 1, x.shape[2] - wide + 1
    if min(rows, columns) < 1:
        return None
    strips = jnp.concatenate([x[:, i : i + rows].reshape(count * rows, -1) for i in range(tall)], 1)
    band = _side_by_side(kernel, columns).reshape(strips.shape[1], -1)
    return jnp.matmul(strips, band, precision=precision).reshape(count, rows, columns, -1)


def several_pixels(x: jax.Array, kernel: jax.Array, padding: Any, precision: Any) -> Any:
    """A convolution to few channels, several pixels at a time, so that no SIMD lane is idle."""
    width = x.shape[2] + sum(padding[1]) - kernel.shape[1] + 1
    if kernel.shape[3] > 16 or kernel.shape[1] < 3 or width < 4 or width % 4:
        return None
    count = 4 if kernel.shape[2] < 8 else 2
    y = jax.lax.conv_general_dilated(
        x, _side_by_side(kernel, count), (1, count), padding, None, None, _NHWC, precision=precision
    )
    return y.reshape(*y.shape[:2], width, kernel.shape[3])


def patch_product(x: jax.Array, kernel: jax.Array, padding: Any, precision: Any) -> Any:
    """A convolution whose stride is its size, as at the start of a ViT, as one matrix product.

    XLA's own gradient for the images would multiply almost nothing but zeros.
    """
    (tall, wide), (count, height, width, _) = kernel.shape[:2], x.shape
    if tall * wide < 16 or np.any(padding) or height % tall or width % wide:
        return None
    patches = x.reshape(count, height // tall, tall, width // wide, -1).swapaxes(2, 3)
    patches = patches.reshape(*patches.shape[:3], -1)
    return jnp.matmul(patches, kernel.reshape(-1, kernel.shape[3]), precision=precision)


def _convolve(equation: core.JaxprEqn, x: Any, kernel: Any, forms: Sequence[Form]) -> Any:
    """The first of `forms` that takes this convolution, whatever its layout, or None."""
    options = equation.params
    steps = (*options["lhs_dilation"], *options["rhs_dilation"])
    groups = options["feature_group_count"], options["batch_group_count"]
    types = {x.dtype, kernel.dtype, np.dtype(options["preferred_element_type"] or x.dtype)}
    if x.ndim != 4 or {*steps, *groups} != {1} or types != {np.dtype(np.float32)}:
        return None
    images, weights, output = options["dimension_numbers"]  # Batch or output channel first.
    x = jnp.transpose(x, (images[0], *images[2:], images[1]))
    kernel = jnp.transpose(kernel, (*weights[2:], weights[1], weights[0]))
    if options["window_strides"] != (1, 1):
        forms = [patch_product] if options["window_strides"] == kernel.shape[:2] else []
    for form in forms:
        if (y := form(x, kernel, options["padding"], options["precision"])) is not None:
            return y.transpose(np.argsort((output[0], *output[2:], output[1])))
    return None


def padded_first(equation: core.JaxprEqn, x: Any, kernel: Any) -> tuple[core.JaxprEqn, Any]:
    """A convolution and its images, with the padding moved into images smaller than the kernel.

    XLA would let the two trade places, in a form that it runs about 30 times slower. That befalls
    deep layers on small images, and the gradient of any layer that enlarges its image.
    """
    options = equation.params
    images, weights, _ = options["dimension_numbers"]
    if math.prod(x.shape[i] for i in images[2:]) >= math.prod(kernel.shape[i] for i in weights[2:]):
        return equation, x
    margins = [(0, 0, 0)] * x.ndim
    for axis, ends, step in zip(
        images[2:], options["padding"], options["lhs_dilation"], strict=True
    ):
        margins[axis] = (*ends, step - 1)
    x = jax.lax.optimization_barrier(jax.lax.pad(x, jnp.zeros((), x.dtype), margins))
    plain = {"padding": ((0, 0),) * (x.ndim - 2), "lhs_dilation": (1,) * (x.ndim - 2)}
    return equation.replace(params=options | plain), x


def channels_last(equation: core.JaxprEqn, x: Any, kernel: Any) -> jax.Array | None:
    """A convolution of channels-first images, such as PyTorch's, done with channels last.

    oneDNN would turn the images and turn them back. XLA fuses that into the passes in between.
    """
    images, weights, output = equation.params["dimension_numbers"]
    if x.ndim != 4 or images[1] == 3:
        return None
    x = jnp.transpose(x, (images[0], *images[2:], images[1]))
    kernel = jnp.transpose(kernel, (*weights[2:], weights[1], weights[0]))
    layout = jax.lax.conv_dimension_numbers(x.shape, kernel.shape, _NHWC)
    turned = equation.replace(params=equation.params | {"dimension_numbers": layout})
    (y,) = jaxprs.bind(turned, [x, kernel])
    return y.transpose(np.argsort((output[0], *output[2:], output[1])))


def sum_over_pixels(x: jax.Array, axes: Sequence[int]) -> jax.Array | None:
    """One sum a channel, as batch norm and biases need, from a product with ones.

    XLA adds these up one number at a time.
    """
    if x.dtype != np.float32 or x.ndim != 4 or sorted(axes) != [0, 1, 2] or x.size < 4096:
        return None
    ones = jax.lax.optimization_barrier(jnp.ones((1, math.prod(x.shape[:2])), x.dtype))
    columns = jnp.matmul(ones, x.reshape(ones.size, -1), precision="highest")
    return columns.reshape(x.shape[2:]).sum(0)


def pool_by_slices(equation: core.JaxprEqn, x: jax.Array) -> jax.Array | None:
    """Small pooling windows that do not overlap. XLA's own, and its gradient, are far slower."""
    options = equation.params
    window, steps = options["window_dimensions"], options["window_strides"]
    plain = {*options["base_dilation"], *options["window_dilation"]} == {1}
    sizes = [size // step for size, step in zip(x.shape, window, strict=True)]
    if window != steps or math.prod(window) > 9 or np.any(options["padding"]) or not plain:
        return None
    if not all(sizes) or not jnp.issubdtype(x.dtype, jnp.floating):
        return None
    # Each axis becomes two: which window, and where in it.
    cells = x[tuple(slice(size * step) for size, step in zip(sizes, steps, strict=True))]
    cells = cells.reshape(np.ravel([sizes, steps], order="F"))
    inner = tuple(range(1, cells.ndim, 2))

    def fold(combine: Callable[..., jax.Array], cells: jax.Array) -> jax.Array:
        places = (sum(((slice(None), i) for i in place), ()) for place in np.ndindex(*window))
        return functools.reduce(combine, (cells[place] for place in places))

    pool = jax.custom_jvp(functools.partial(fold, _POOLS[equation.primitive.name]))

    @pool.defjvp
    def _(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
        # Written as one sum, the gradient is a broadcast, where slices would give many pads.
        (cells,), (change,), pooled = primals, tangents, pool(*primals)
        if equation.primitive.name == "reduce_window_max":
            won = (cells == jnp.expand_dims(pooled, inner)).astype(cells.dtype)
            change *= won / jnp.expand_dims(fold(jnp.add, won), inner)
        return pooled, change.sum(inner)

    return pool(cells)


def rewriter(forms: Sequence[Form], final: bool) -> jaxprs.Rewriter:
    """Rewrites convolutions by `forms`, and pooling.

    A `final` function will not be differentiated. In it, sums over pixels are rewritten too, and
    an array that both a convolution and a sum read is stored: XLA would otherwise add up a
    residual stage's whole chain of shortcuts again in every block.
    """

    def for_jaxpr(jaxpr: core.Jaxpr) -> Any:
        readers: dict[int, set[str]] = collections.defaultdict(set)
        for equation in reversed(jaxpr.eqns):
            names = {equation.primitive.name}
            if names == {"reshape"}:  # vmap puts one before each convolution.
                names |= readers[id(equation.outvars[0])] & {_CONVOLUTION}
            for atom in equation.invars:
                readers[id(atom)] |= names

        def replace(equation: core.JaxprEqn, operands: list[Any]) -> Sequence[Any]:
            name, result = equation.primitive.name, None
            if name == "jit" and jaxprs.contains(equation.params["jaxpr"].jaxpr, _CONVOLUTION):
                return jaxprs.evaluate(equation.params["jaxpr"], operands, for_jaxpr)
            if name == _CONVOLUTION:
                equation, images = padded_first(equation, *operands)
                operands = [images, operands[1]]
                result = _convolve(equation, operands[0], operands[1], forms)
                result = channels_last(equation, *operands) if result is None else result
            elif name in _POOLS:
                result = pool_by_slices(equation, jnp.asarray(operands[0]))
            elif name == "reduce_sum" and final:
                result = sum_over_pixels(jnp.asarray(operands[0]), equation.params["axes"])
            return jaxprs.bind(equation, operands) if result is None else [result]

        def rewrite(equation: core.JaxprEqn, operands: list[Any]) -> Sequence[Any]:
            return [
                materialized(result)
                if final and readers[id(atom)] >= {_CONVOLUTION, "add"}
                else result
                for atom, result in zip(equation.outvars, replace(equation, operands), strict=True)
            ]

        return rewrite

    return for_jaxpr


def householder_qr(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The reduced QR factors of a tall matrix, with LAPACK's signs.

    LAPACK would wake the BLAS threads, which then spin for a tenth of a second on every core.
    """
    rows, width = jnp.arange(len(matrix)), matrix.shape[1]

    def reflect(v: jax.Array, a: jax.Array) -> jax.Array:
        return a - 2 * jnp.outer(v, jnp.matmul(v, a, precision="highest"))

    def reduce_column(a: jax.Array, j: jax.Array) -> tuple[jax.Array, jax.Array]:
        column = jnp.where(rows >= j, a[:, j], 0)
        column /= jnp.maximum(jnp.abs(column).max(), jnp.finfo(a.dtype).tiny)  # No underflow.
        v = column.at[j].add(jnp.copysign(jnp.linalg.norm(column), column[j]))
        v = jnp.where(((rows > j) & (column != 0)).any(), v / jnp.linalg.norm(v), 0)
        return reflect(v, a), v

    triangle, mirrors = jax.lax.scan(reduce_column, matrix, jnp.arange(width))
    start = jnp.eye(len(matrix), width, dtype=matrix.dtype)
    basis, _ = jax.lax.scan(lambda q, v: (reflect(v, q), None), start, mirrors, reverse=True)
    return basis, jnp.triu(triangle[:width])
