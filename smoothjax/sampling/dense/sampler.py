"""Votes from a `Plan`: many draws of one input at a time, or one draw of a block of inputs."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from smoothjax._types import Inputs, Key, Keys, Logits, Weights
from smoothjax.adapters.forward import shapes_of
from smoothjax.backend import graphs, jaxprs
from smoothjax.backend.cpu_rewrites import generated_once
from smoothjax.backend.policy import Layout, Policy
from smoothjax.sampling.base import Sampler, Step, for_each
from smoothjax.sampling.dense.analysis import AFFINE, Layer, Level, Plan, Signature, analyse
from smoothjax.sampling.dense.entry import Entry
from smoothjax.sampling.noisy import NoisyForward, NoisyModel, Operands
from smoothjax.sampling.shared import Shared
from smoothjax.sampling.tallies import Tally
from smoothjax.sampling.weight_noise import Flat, WeightNoise


class Arrays(NamedTuple):
    """One layer. Vectors are columns; a noise level has one row, or one per unit."""

    kernel: jax.Array  # (units, inputs)
    bias: jax.Array
    kernel_scale: jax.Array | None
    bias_scale: jax.Array | None

    def finish(self, product: jax.Array, squared: jax.Array, z: jax.Array) -> jax.Array:
        """The pre-activations as (units, draws), given hW and |h|^2 for each draw."""
        mean = product + self.bias
        if self.kernel_scale is None:
            return mean if self.bias_scale is None else mean + self.bias_scale * z
        # The real network may not overflow where |h|^2 does, so such a vote is for no class.
        squared = jnp.where(jnp.isfinite(squared), squared, jnp.nan)[None]
        if self.bias_scale is None:  # One root a draw, even where the level varies by unit.
            return mean + self.kernel_scale * jnp.sqrt(squared) * z
        return mean + jnp.sqrt(self.kernel_scale**2 * squared + self.bias_scale**2) * z


class Prepared(NamedTuple):
    layers: list[Arrays]
    entry: Entry | None
    flat: Flat  # the weights that keep explicit noise, and the noiseless ones
    state: list[Any]
    sigma: jax.Array
    table: Any


def _signature(model: NoisyModel) -> Signature:
    weights, scales, state, sigma, _ = model.operands
    leaves, structure = jax.tree.flatten(shapes_of(state))
    return Signature(
        tuple(jax.ShapeDtypeStruct(weight.shape, weight.dtype) for weight in weights),
        (structure, tuple(leaves)),
        jax.ShapeDtypeStruct((1, *model.input_shape), sigma.dtype),
        tuple(None if scale is None else scale.shape for scale in scales),
        model.function.input_noise.spherical,
        sigma.ndim == 0,
    )


def plan_of(model: NoisyModel) -> Plan | str:
    """The model's plan, or why it cannot have one."""
    try:
        plan = analyse(model.forward, _signature(model), "highest")
    except (TypeError, ValueError, IndexError) as error:
        return f"the model fails on a batch of one input ({error})"
    if plan.graph.output.aval.shape != (1, *model.forward.output_shape):
        return "the model's logits for a batch of one input have another shape"
    if plan.graph.jaxpr.effects or jaxprs.contains(plan.graph.jaxpr, "pure_callback"):
        return "the model calls back into Python or uses mutable arrays"
    return plan


@dataclasses.dataclass(frozen=True)
class Dense(Sampler):
    """Votes of any model that has a dense layer, with the distribution of the reference."""

    function: NoisyForward
    signature: Signature
    policy: Policy

    @classmethod
    def obstacle(cls, model: NoisyModel) -> str | None:
        if isinstance(plan := plan_of(model), str):
            return plan
        if plan.entry or any(layer.levels for layer in plan.layers):
            return None
        reasons = "; ".join(dict.fromkeys(plan.refusals.values()))
        obstacle = "no dense layer takes noise on its pre-activations"
        return f"{obstacle} ({reasons})" if reasons else obstacle

    @classmethod
    def of(cls, model: NoisyModel, policy: Policy) -> Sampler:
        signature = _signature(model)
        narrow = analyse(model.forward, signature, "highest").narrow
        return (ByInput if narrow else ByDraw)(model.function, signature, policy)

    @property
    def plan(self) -> Plan:
        precision = jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]
        return analyse(self.function.forward, self.signature, precision or "highest")

    @property
    def explicit(self) -> WeightNoise:
        """The noise that is still drawn on the weights."""
        shapes, kept = self.function.weight_noise.shapes, self.plan.refusals
        return WeightNoise(tuple(shape if i in kept else None for i, shape in enumerate(shapes)))

    def prepare(self, operands: Operands) -> Prepared:
        plan, (weights, scales, state, sigma, table) = self.plan, operands
        state = jax.tree.leaves(state)
        known = self.known(weights, state)

        def column(level: Level | None) -> jax.Array | None:
            return level and jnp.ravel(scales[level.leaf])[level.units][:, None]  # type: ignore[arg-type,return-value]

        layers, entry = [], None
        for layer in plan.layers:
            (kernel,) = plan.graph.evaluate([layer.product.invars[layer.side]], known)
            kernel = layer.as_matrix(jnp.asarray(kernel))
            bias = jnp.zeros((layer.units, 1), kernel.dtype)
            if layer.bias is not None:
                bias = jnp.reshape(plan.graph.evaluate([layer.bias], known)[0], (-1, 1))
            if layer is plan.entry:
                spread = jnp.broadcast_to(sigma, self.signature.x.shape)
                affine = functools.partial(_entry_vector, plan, known)
                entry = Entry.of(kernel, affine, spread, plan.uniform_entry, self.policy)
            layers.append(
                Arrays(kernel, bias, column(layer.kernel_level), column(layer.bias_level))
            )
        kept = [scale if i in plan.refusals else None for i, scale in enumerate(scales)]
        return Prepared(layers, entry, self.explicit.flatten(weights, kept), state, sigma, table)

    def widths(self, prepared: Prepared) -> list[int]:
        """A draw's normals: for the entry, for each layer, and for the explicit weight noise."""
        layers = (layer.units if layer.levels else 0 for layer in self.plan.layers)
        return [prepared.entry.normals if prepared.entry else 0, *layers, self.explicit.size]

    def draw(self, prepared: Prepared, key: Key) -> tuple[jax.Array, jax.Array]:
        """The normals of `widths`, and the entry's remainder or else the whole input noise."""
        entry, x = prepared.entry, self.signature.x
        normal_key, other_key = jax.random.split(key)
        dtype = jnp.result_type(x, *self.signature.weights)
        normals = jax.random.normal(normal_key, (sum(self.widths(prepared)),), dtype)
        if entry is None:
            return normals, self.function.input_noise.sample(
                other_key, x.shape, prepared.sigma, prepared.table
            )
        if entry.unseen and self.plan.entry.kernel_level:  # type: ignore[union-attr]
            return normals, jax.random.chisquare(other_key, entry.unseen, (), dtype)
        return normals, jnp.zeros((), dtype)

    def evaluate(
        self, prepared: Prepared, known: dict[Any, Any], z: Sequence[jax.Array], rule: graphs.Rule
    ) -> jax.Array:
        """One input's logits, (classes, *draws). Values may have an axis of draws at their end."""
        plan = self.plan
        places = {id(layer): place for place, layer in enumerate(plan.layers)}

        def step(equation: graphs.Equation, operands: list[Any]) -> Sequence[Any]:
            if not isinstance(equation, Layer):
                return rule(equation, operands)
            arrays, normals = prepared.layers[place := places[id(equation)]], z[place]
            h = equation.as_column(jnp.asarray(operands[0]))
            h = h.reshape(len(h), -1)
            product = jnp.matmul(arrays.kernel, h, precision=equation.product.params["precision"])
            product = self.policy.kept_apart(product)
            return [_as_result(equation, arrays, product, (h * h).sum(0), normals)]

        return plan.graph.evaluate([plan.graph.output], known, step, plan.steps)[0][0]

    def known(self, weights: Weights, state: list[Any]) -> dict[Any, Any]:
        """The graph's inputs other than x."""
        return dict(zip(self.plan.graph.inputs, [*weights, *state], strict=False))


def _entry_vector(plan: Plan, known: dict[Any, Any], x: Inputs) -> jax.Array:
    layer: Any = plan.entry
    (vector,) = plan.graph.evaluate([layer.vector], known | {plan.graph.inputs[-1]: x})
    return layer.as_column(vector)


def _entry_roundings(plan: Plan, known: dict[Any, Any], x: Inputs) -> list[jax.Array]:
    layer: Any = plan.entry
    graph, start = plan.graph, plan.graph.inputs[-1]
    varying = graph.downstream([start])
    steps = (e for e in graph.needed([layer.vector], ()) if e.primitive.name in AFFINE)
    results = [step.outvars[0] for step in steps if step.outvars[0] in varying]
    return graph.evaluate(results, known | {start: x})


def _as_result(layer: Layer, arrays: Arrays, product: Any, squared: Any, z: Any) -> jax.Array:
    """The layer's result in the graph's shape, followed by the axis of draws if `z` has one."""
    values = arrays.finish(product, squared, z if z.ndim > 1 else z[:, None])
    values = jnp.broadcast_to(values, (layer.units, *(z.shape[1:] or (1,))))
    return values.reshape(*layer.result.aval.shape, *z.shape[1:]).astype(layer.result.aval.dtype)


class ByInput(Dense):
    """For narrow models. Draws lie along the last axis, so that they fill the SIMD lanes."""

    threads = 16

    @property
    def skips_padding(self) -> bool:
        return self.policy.loops_over_inputs

    @property
    def may_decline(self) -> bool:
        return self.plan.entry is not None

    def declines(self, prepared: Prepared, x: Inputs) -> jax.Array:
        if not self.may_decline:
            return super().declines(prepared, x)
        entry: Any = prepared.entry
        known = self.known(prepared.flat.fixed, prepared.state)  # type: ignore[arg-type]
        affine = functools.partial(_entry_vector, self.plan, known)
        roundings = functools.partial(_entry_roundings, self.plan, known)
        return jax.vmap(
            lambda row: entry.rounds_visibly(affine, roundings, row[None], prepared.sigma)
        )(x)

    def layout(self, inputs: int, votes: int, batch_size: int | None) -> Layout:
        plan, work = self.plan, self.function.forward.workload
        step = self.policy.dense_layout(
            work, max(plan.width, 32), Layout(inputs, votes), batch_size
        )
        if plan.entry and not plan.uniform_entry:  # Its product h·e is as costly for padding.
            return step._replace(inputs=min(step.inputs, 1 << (inputs - 1).bit_length()))
        return step

    def bind(self, prepared: Prepared, x: Inputs, ids: jax.Array, tally: Tally) -> Step:
        plan, entry, explicit = self.plan, prepared.entry, self.explicit
        noise, output = self.function.input_noise, self.function.forward.output_shape
        if entry:
            known = self.known(prepared.flat.fixed, prepared.state)  # type: ignore[arg-type]
            clean, point = entry.of_inputs(functools.partial(_entry_vector, plan, known), x)

        def step(keys: Keys, live: jax.Array) -> jax.Array:
            drawn = jax.vmap(functools.partial(self.draw, prepared), out_axes=-1)(keys)
            normals, other = jax.lax.optimization_barrier(drawn)
            g, *z, u = jnp.split(normals, np.cumsum(self.widths(prepared))[:-1])
            z = jax.lax.optimization_barrier(z)
            known = self.known(explicit.perturbed(prepared.flat, u), prepared.state)
            if entry:
                shift, squared = entry.of_draws(point, g, other)
            voids, shape = None if entry else noise.voids(other), (*output, len(live))

            def votes(i: jax.Array) -> jax.Array:
                if plan.entry:
                    place = next(k for k, layer in enumerate(plan.layers) if layer is plan.entry)
                    product, arrays = clean[i][:, None] + shift, prepared.layers[place]
                    first = _as_result(plan.entry, arrays, product, squared[i], z[place])
                    start = {plan.entry.result: first}
                else:
                    start = {
                        plan.graph.inputs[-1]: noise.perturb(
                            x[i][None, ..., None], other, prepared.table
                        )
                    }
                logits = self.evaluate(prepared, known | start, z, self._over_draws)
                if voids is not None:
                    logits = jnp.where(voids.reshape(-1, len(live)).any(0), jnp.nan, logits)
                return tally.of_one(jnp.broadcast_to(logits.reshape(*output, -1), shape), live)

            if not self.skips_padding:
                return jax.vmap(votes)(jnp.arange(len(x)))
            one = jax.eval_shape(tally.of_one, jnp.zeros(shape), live)
            zeros = jnp.zeros((len(x), *one.shape), one.dtype)
            return jax.lax.fori_loop(0, (ids >= 0).sum(), lambda i, c: c.at[i].set(votes(i)), zeros)

        return step

    def _over_draws(self, equation: graphs.Equation, operands: list[Any]) -> Sequence[Any]:
        """The operation for each draw. One vmap around them all would move the draws first."""
        pairs = zip(operands, equation.invars, strict=True)
        axes = [-1 if np.ndim(value) > atom.aval.ndim else None for value, atom in pairs]
        if not any(axes):
            return jaxprs.bind(equation, operands)
        each = jax.vmap(lambda *values: jaxprs.bind(equation, values), tuple(axes), -1)
        if equation.primitive.name.startswith("reduce"):
            each = self.policy.tuned(each, self.function.forward.workload)
        return each(*operands)


class ByDraw(Dense):
    """For the dense head of a larger network. A step is an ordinary batch, as in `Shared`."""

    threads = Shared.threads

    @property
    def _shared(self) -> Shared:
        return Shared(dataclasses.replace(self.function, weight_noise=self.explicit), self.policy)

    @property
    def draw_cost(self) -> float:
        return self._shared.draw_cost

    def layout(self, inputs: int, votes: int, batch_size: int | None) -> Layout:
        return self._shared.layout(inputs, votes, batch_size)

    def bind(self, prepared: Prepared, x: Inputs, ids: jax.Array, tally: Tally) -> Step:
        def forward(prepared: Prepared, weights: Weights, z: Any, rows: Inputs) -> Logits:
            known, start = self.known(weights, prepared.state), self.plan.graph.inputs[-1]
            return jax.vmap(
                lambda row: self.evaluate(prepared, known | {start: row[None]}, z, jaxprs.bind)
            )(rows)

        def logits(key: Key) -> Logits:
            normals, v = generated_once(lambda: self.draw(prepared, key))
            _, *z, u = jnp.split(normals, np.cumsum(self.widths(prepared))[:-1])
            weights = self.explicit.perturbed(prepared.flat, u)
            arrays, used = (prepared, weights, z), (ids >= 0).sum()
            model = functools.partial(self._shared.in_tiles, forward, arrays, used)
            return self.function.under(v, prepared.table, x, model)

        return lambda keys, live: tally.of(for_each(keys, logits), live)
