"""Compiled steps on a split's batches, in an order that depends only on the key and the step."""

import functools
import operator
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.flatten_util
import jax.numpy as jnp
import numpy as np
import optax

from smoothjax import devices
from smoothjax._types import Key, Params
from smoothjax.backend import parallel, policy
from smoothjax.data.splits import ArraySplit, prefetch
from smoothjax.training.penalties import Penalty
from smoothjax.training.step import Piece, State, Stepper

_CHUNK_SECONDS = 2.0


class Feeder:
    """Runs a `Stepper` over its split. Each epoch is shuffled, and drops its last partial batch."""

    def __init__(self, stepper: Stepper) -> None:
        self.stepper, self.split, self.policy = stepper, stepper.start.split, policy.agreed()
        everyone = np.arange(-(-stepper.batch_size // stepper.pieces) * stepper.pieces)
        self.positions = everyone.astype(np.int32).reshape(stepper.pieces, -1)
        if devices.count() > 1:
            self.positions = self.positions[devices.local_ranks()]
        self._programs: dict[Any, Any] = {}
        self.weights: np.ndarray | None = None  # how often to draw each example, if not once

    def run(self, state: State, total: int, key: Key, order_key: Key) -> Iterator[State]:
        """Step up to `total`, yielding the state every few seconds and at each epoch's end."""
        state, key = parallel.replicate((state, key))
        seed, split = tuple(jax.random.key_data(order_key).tolist()), self.split
        looped = self.policy.loops_are_fast(self.stepper.start.workload)
        looped &= self.stepper.pieces == devices.count()
        if looped and isinstance(split, ArraySplit) and split.x.nbytes <= self.policy.memory // 4:
            return self._resident(
                parallel.replicate((split.x, split.labels, self.stepper.start.targets)),
                state,
                total,
                key,
                seed,
            )
        return self._streamed(state, total, key, seed)

    def _order(self, seed: tuple[int, ...], epoch: int) -> np.ndarray:
        """Example indices as (local pieces, steps, rows). Padding repeats the first rows."""
        size, steps = self.stepper.batch_size, self.stepper.steps_per_epoch
        rng = np.random.default_rng([*seed, epoch])
        shuffled = rng.permutation(len(self.split))
        if self.weights is not None:  # Each is drawn as often as its share says, give or take one.
            ends = np.cumsum(self.weights, dtype=np.float64)
            shuffled = np.searchsorted(
                ends, (shuffled + rng.random()) * ends[-1] / len(ends), "right"
            )
        batches = shuffled[: steps * size].reshape(steps, size).astype(np.int32)
        return batches[:, self.positions % size].swapaxes(0, 1)

    def _resident(
        self, data: Any, state: State, total: int, key: Key, seed: tuple[int, ...]
    ) -> Iterator[State]:
        steps, step, chunk = self.stepper.steps_per_epoch, int(state.step), 1
        while step < total:
            count = min(chunk, steps - step % steps, total - step)
            own = self._order(seed, step // steps), self.positions
            began = time.perf_counter()
            state = self.many_steps(own, (state, key, data, np.int32(count)))
            step = int(state.step)
            seconds = devices.agree(time.perf_counter() - began)
            chunk = max(1, min(64 * chunk, int(count * _CHUNK_SECONDS / (seconds + 1e-6))))
            yield state

    @functools.cached_property
    def many_steps(self) -> Any:
        """`((order, positions), (state, key, data, steps)) -> state`, with no Python between.

        `order` holds this device's example indices for each step of the epoch.
        """
        stepper = self.stepper

        def run(own: Any, common: Any) -> State:
            (order, positions), (state, key, data, steps) = own, common

            def one(_: jax.Array, state: State) -> State:
                rows = order[state.step % stepper.steps_per_epoch]
                extras = [
                    jax.lax.cond(
                        stepper.is_due(penalty, state.step),
                        functools.partial(stepper.penalty_gradient, penalty, state, key),
                        lambda: optax.tree.zeros_like(state.variables["params"]),
                    )
                    for penalty in stepper.penalties
                ]
                x, y, targets = jax.tree.map(lambda column: column[rows], data)
                return stepper.update(state, key, extras, Piece(x, y, positions, targets))

            return jax.lax.fori_loop(0, steps, one, state)

        return parallel.on_devices(run)

    def _streamed(
        self, state: State, total: int, key: Key, seed: tuple[int, ...]
    ) -> Iterator[State]:
        """The host decides which penalties are due, so no program has a branch or a loop."""
        stepper, steps, start = self.stepper, self.stepper.steps_per_epoch, int(state.step)

        def requests() -> Iterator[tuple[int, np.ndarray]]:
            for step in range(start, total):
                if step == start or step % steps == 0:
                    order = self._order(seed, step // steps)
                yield step // steps, order[:, step % steps]

        def load(request: tuple[int, np.ndarray]) -> Piece:
            epoch, rows = request
            x = self.split.inputs(rows.ravel(), (*seed, epoch))
            x = x.reshape(*rows.shape, *x.shape[1:])
            targets = jax.tree.map(lambda rates: rates[rows], stepper.start.targets)
            return Piece(x, self.split.labels[rows], self.positions, targets)

        zeros = parallel.replicate(jax.tree.map(np.zeros_like, state.variables["params"]))
        for step, batch in enumerate(prefetch(load, requests()), start):
            extras = [
                self.penalty_gradient(penalty, state, key)
                if stepper.is_due(penalty, step)
                else zeros
                for penalty in stepper.penalties
            ]
            if devices.count() > 1:
                state = self._across_devices(batch, (state, key, extras))
            else:
                state = self._in_pieces(batch, state, key, extras)
            yield state

    def penalty_gradient(self, penalty: Penalty, state: State, key: Key) -> Params:
        """`Stepper.penalty_gradient`, compiled."""
        gradient = functools.partial(self.stepper.penalty_gradient, penalty)
        if devices.count() == 1:
            return self._compiled(id(penalty), gradient, state, key)(state, key)
        across = parallel.on_devices(lambda _, common: gradient(*common))
        return self._programs.setdefault(id(penalty), across)(self.positions, (state, key))

    def _compiled(self, name: Any, function: Callable[..., Any], *arguments: Any) -> Any:
        """Compiling here keeps tracing on the caller's thread, where its JAX settings hold."""
        if name not in self._programs:
            work = self.stepper.start.workload
            self._programs[name] = self.policy.compile_gradient(function, work, *arguments)
        return self._programs[name]

    @functools.cached_property
    def _across_devices(self) -> Any:
        def update(piece: Piece, common: Any) -> State:
            state, key, extras = common
            return self.stepper.update(state, key, extras, piece)

        return parallel.on_devices(update)

    def _in_pieces(self, batch: Piece, state: State, key: Key, extras: list[Params]) -> State:
        """A step on one device: a gradient call for each piece, one a core, then the update."""
        pieces = [jax.tree.map(operator.itemgetter(i), batch) for i in range(len(batch.y))]
        gradient = self._compiled("gradient", self._flat_gradient, state, key, pieces[0])
        results = parallel.on_cores(
            lambda piece: jax.block_until_ready(gradient(state, key, piece)), pieces
        )
        return self._finish(state, results, extras)

    def _flat_gradient(self, state: State, key: Key, piece: Piece) -> tuple[jax.Array, Any]:
        shares, updated = self.stepper.gradient(state, key, piece)
        return jax.flatten_util.ravel_pytree(shares)[0], updated

    @functools.cached_property
    def _finish(self) -> Any:
        def finish(state: State, results: list[Any], extras: list[Params]) -> State:
            vectors, updates = zip(*results, strict=True)
            _, unravel = jax.flatten_util.ravel_pytree((state.variables["params"], state.sums))
            # Added in the order of the pieces, whichever core finished first.
            totals = unravel(functools.reduce(jnp.add, vectors))
            return self.stepper.apply(state, totals, jax.tree.map(_mean, *updates), extras)

        return jax.jit(finish)


def _mean(*leaves: jax.Array) -> jax.Array:
    floating = jnp.issubdtype(leaves[0].dtype, jnp.floating)
    return jnp.stack(leaves).mean(0) if floating else leaves[0]
