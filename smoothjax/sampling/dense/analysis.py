"""Finding the products whose weight noise can be drawn as noise on their results.

The model is traced on a batch of one input. If a noisy weight reaches nothing but one product,
and the other factor is a single vector h, then h does not depend on that weight's noise, and the
result is Gaussian given h. Whatever is not shown to be of that form keeps its explicit noise.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from smoothjax.adapters.forward import Forward
from smoothjax.backend.graphs import Atom, Equation, Graph, variables

_RESHAPES = ("reshape", "squeeze", "broadcast_in_dim", "copy", "convert_element_type")
AFFINE = ("add", "sub", "mul", "div", "neg")
_LOOPS = ("scan", "while", "cond")
_HEAVY = (*_LOOPS, "dot_general", "conv_general_dilated")
_ALGORITHMS = (jax.lax.DotAlgorithm, jax.lax.DotAlgorithmPreset)
Shape = tuple[int, ...]


class Level(NamedTuple):
    """Where a layer finds the noise level of each unit: `scales[leaf].ravel()[units]`."""

    leaf: int
    units: np.ndarray


class Layer(NamedTuple):
    """A product of one vector and a matrix, with the bias after it, if there is one."""

    product: Equation
    side: int  # which operand is the matrix
    bias: Atom | None
    result: Atom
    kernel_level: Level | None
    bias_level: Level | None

    @property
    def vector(self) -> Atom:
        return self.product.invars[1 - self.side]

    @property
    def invars(self) -> list[Atom]:
        return [self.vector]

    @property
    def outvars(self) -> list[Atom]:
        return [self.result]

    @property
    def units(self) -> int:
        return _size(self.result)

    @property
    def levels(self) -> list[Level]:
        return [level for level in (self.kernel_level, self.bias_level) if level]

    def as_matrix(self, kernel: Any) -> Any:
        """The matrix operand as (units, inputs)."""
        return _as_matrix(self.product, self.side, kernel)

    def as_column(self, vector: Any) -> Any:
        """The vector operand as (inputs, *rest), where `rest` are any axes added at its end."""
        own = len(self.vector.aval.shape)
        order = _summed_last(self.product, 1 - self.side)
        turned = vector.transpose(*order, *range(own, vector.ndim))
        return turned.reshape(-1, *vector.shape[own:])


class Plan(NamedTuple):
    """What the dense sampler does with a model.

    Attributes:
        steps: The graph's operations, with each layer in the place of its own.
        narrow: Whether the rest is cheap work on vectors: no convolution, product or loop.
        entry: In a narrow model, the layer that the input reaches as a⊙x + c, and nothing else.
        uniform_entry: Whether a, and the level of the input noise, are each one number.
        refusals: For each weight that keeps explicit noise, why.
    """

    graph: Graph
    layers: list[Layer]
    steps: list[Equation]
    narrow: bool
    entry: Layer | None
    uniform_entry: bool
    refusals: dict[int, str]

    @property
    def width(self) -> int:
        """The most numbers that one vote holds at a step."""
        known = [self.entry.result] if self.entry else []
        steps = self.graph.needed([self.graph.output], known, self.steps)
        varying = self.graph.downstream(self.graph.inputs[-1:])
        held = [atom for step in steps for atom in variables(step.invars) if atom in varying]
        return max(map(_size, [self.graph.output, *held]))


class Signature(NamedTuple):
    """The shapes and types that a plan depends on."""

    weights: tuple[Any, ...]
    state: tuple[Any, tuple[Any, ...]]  # its structure and its leaves
    x: Any  # one row
    scales: tuple[Shape | None, ...]
    splits_input: bool  # whether the input noise may be taken through the first layer by itself
    even_noise: bool  # whether all of the input's values get the same noise


@functools.lru_cache(maxsize=16)
def analyse(forward: Forward, signature: Signature, precision: str) -> Plan:
    """The plan for this model. A trace holds the precision of its products."""
    with jax.default_matmul_precision(precision):
        state = jax.tree.unflatten(*signature.state)
        graph = Graph(forward.function, list(signature.weights), state, signature.x)
    noisy = {i: graph.inputs[i] for i, scale in enumerate(signature.scales) if scale is not None}
    finder = _Finder(graph, noisy, signature.scales)
    products = (e for e in graph.equations if e.primitive.name == "dot_general")
    layers = list(filter(None, map(finder.layer, products)))
    for layer in layers:
        for level in layer.levels:
            del finder.refusals[level.leaf]
    by_result = {layer.result: layer for layer in layers}
    steps = [by_result.get(equation.outvars[0], equation) for equation in graph.equations]
    steps = graph.needed([graph.output], (), steps)
    narrow = all(isinstance(step, Layer) or step.primitive.name not in _HEAVY for step in steps)
    entry, uniform = finder.entry(layers) if narrow and signature.splits_input else (None, False)
    return Plan(
        graph, layers, steps, narrow, entry, uniform and signature.even_noise, finder.refusals
    )


def _size(atom: Atom) -> int:
    return math.prod(atom.aval.shape)


def _is_wide(atom: Atom) -> bool:
    return jnp.issubdtype(atom.aval.dtype, jnp.floating) and atom.aval.dtype.itemsize >= 4


def _is_view(equation: Equation, reorders: bool = True) -> bool:
    """Whether the equation gives each of its operand's numbers once, unrounded."""
    name = equation.primitive.name
    if name not in (*_RESHAPES, "transpose") or len(equation.invars) != 1:
        return False
    before, after = equation.invars[0], equation.outvars[0]
    if name == "transpose":
        moved = [axis for axis in equation.params["permutation"] if before.aval.shape[axis] > 1]
        return reorders or moved == sorted(moved)
    plain = name != "reshape" or equation.params["dimensions"] is None
    if name == "broadcast_in_dim":
        plain = list(axes := equation.params["broadcast_dimensions"]) == sorted(axes)
    widens = _is_wide(after) and after.aval.dtype.itemsize >= before.aval.dtype.itemsize
    return plain and widens and _size(before) == _size(after)


def _summed_last(product: Equation, side: int) -> list[int]:
    summed = list(product.params["dimension_numbers"][0][side])
    rank = len(product.invars[side].aval.shape)
    return [axis for axis in range(rank) if axis not in summed] + summed


def _as_matrix(product: Equation, side: int, kernel: Any) -> Any:
    return kernel.transpose(_summed_last(product, side)).reshape(_size(product.outvars[0]), -1)


class _Trail(NamedTuple):
    """How a noisy weight gets to the only operation that computes with it."""

    leaf: int
    views: list[Equation]


class _Finder:
    """Follows values through a graph."""

    def __init__(
        self, graph: Graph, noisy: dict[int, Atom], scales: Sequence[Shape | None]
    ) -> None:
        self.graph, self.scales = graph, scales
        self.varying = graph.downstream([*noisy.values(), graph.inputs[-1]])
        self.trails: dict[int, _Trail] = {}  # by the id of the variable where each ends
        self.refusals: dict[int, str] = {}
        for leaf, start in noisy.items():
            end, views = self.follow(start)
            self.refusals[leaf] = self.why_not(end)
            if graph.sole_reader(end):
                self.trails[id(end)] = _Trail(leaf, views)

    def follow(self, start: Any, reorders: bool = True) -> tuple[Atom, list[Equation]]:
        """Where a value is after the views that alone read it, and those views."""
        views = []
        while (reader := self.graph.sole_reader(start)) and _is_view(reader, reorders):
            views.append(reader)
            start = reader.outvars[0]
        return start, views

    def is_fixed(self, atom: Atom) -> bool:
        """Whether it is the same in every vote of every input."""
        return self.varying.isdisjoint(variables([atom]))

    def why_not(self, end: Atom) -> str:
        if not (reader := self.graph.sole_reader(end)):
            return "it is used more than once" if self.graph.readers(end) else "it is not used"
        name = reader.primitive.name
        if name in _LOOPS:
            return "it is used inside a loop or a branch"
        return {
            "conv_general_dilated": "it is a convolution's kernel",
            "convert_element_type": "it is rounded to a narrower type",
            "dot_general": "the product's other factor takes the fast path",
            "add": "it is not the bias of a layer on the fast path",
        }.get(name, f"it goes into {name}, not straight into a matrix product")

    def level(self, atom: Atom, arrange: Any) -> Level | None:
        """The noise level of each unit, if the inputs of a unit share theirs."""
        leaf, views = self.trails[id(atom)]
        shape: Any = self.scales[leaf]
        if math.prod(shape) == 1:
            return Level(leaf, np.zeros(1, np.int32))
        places = np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
        places = np.broadcast_to(places, self.graph.inputs[leaf].aval.shape)
        for view in views:
            places = places.transpose(view.params.get("permutation", range(places.ndim)))
            places = places.reshape(view.outvars[0].aval.shape)
        places = arrange(places)
        return Level(leaf, places[:, 0].copy()) if (places == places[:, :1]).all() else None

    def layer(self, product: Equation) -> Layer | None:
        """The layer that begins with this product, if it is one."""
        for side in sorted((0, 1), key=lambda side: -_size(product.invars[side])):
            kernel, vector, level = product.invars[side], product.invars[1 - side], None
            if trail := self.trails.get(id(kernel)):
                objection = _objection(product, side)
                if not objection:
                    level = self.level(kernel, functools.partial(_as_matrix, product, side))
                if not level:
                    reason = objection or "weight_sigma varies along its input axis"
                    self.refusals[trail.leaf] = reason
                    continue
            elif not self.is_fixed(kernel) or self.is_fixed(vector) or _objection(product, side):
                continue
            return self.with_bias(Layer(product, side, None, product.outvars[0], level, None))
        return None

    def with_bias(self, layer: Layer) -> Layer:
        end, _ = self.follow(layer.result, reorders=False)
        addition = self.graph.sole_reader(end)
        if not addition or addition.primitive.name != "add":
            return layer
        bias, result = addition.invars[addition.invars[0] is end], addition.outvars[0]
        if {_size(bias), _size(result)} != {layer.units}:
            return layer
        if id(bias) in self.trails:
            level = self.level(bias, lambda places: places.reshape(-1, 1))
            return layer._replace(bias=bias, result=result, bias_level=level)
        return layer._replace(bias=bias, result=result) if self.is_fixed(bias) else layer

    def entry(self, layers: Sequence[Layer]) -> tuple[Layer | None, bool]:
        """`Plan.entry` and `Plan.uniform_entry`."""
        value, uniform = self.graph.inputs[-1], True
        while True:
            value, _ = self.follow(value)
            if not (reader := self.graph.sole_reader(value)):
                return None, False
            name, others = reader.primitive.name, [a for a in reader.invars if a is not value]
            if name == "dot_general":
                found = (each for each in layers if each.product is reader and each.vector is value)
                return next(found, None), uniform
            affine = name in AFFINE and (name != "div" or reader.invars[0] is value)
            kept = _size(reader.outvars[0]) == _size(value) and _is_wide(reader.outvars[0])
            if not (affine and kept and all(map(self.is_fixed, others))):
                return None, False
            uniform &= name not in ("mul", "div") or _size(others[0]) == 1
            value = reader.outvars[0]


def _objection(product: Equation, side: int) -> str | None:
    """Why the product is not one unrounded vector times the operand `side`, if it is not."""
    vector: Any = product.invars[1 - side]
    summed = product.params["dimension_numbers"][0][1 - side]
    if not 0 < _size(vector) == math.prod(vector.aval.shape[axis] for axis in summed):
        return "it is applied to several rows of one input, as over tokens or pixels"
    rounds = isinstance(product.params["precision"], _ALGORITHMS)
    sizes = [atom.aval.dtype.itemsize for atom in (*product.invars, *product.outvars)]
    if rounds or sizes[2] < max(sizes) or not all(map(_is_wide, product.invars)):
        return "its product is computed in a narrower type"
    return None
