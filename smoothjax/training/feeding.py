"""Getting batches to the devices, in an order that depends only on the key and the step."""

import time
from collections.abc import Iterator

import jax
import numpy as np

from smoothjax.backend import devices, policy
from smoothjax.data.splits import ArraySplit, Split, prefetch
from smoothjax.training.step import State, Stepper

_CHUNK_SECONDS = 2.0


class Feeder:
    """Runs a `Stepper` over a split. Each epoch is shuffled, and drops its last partial batch."""

    def __init__(
        self, stepper: Stepper, split: Split, key: jax.Array, order_key: jax.Array
    ) -> None:
        self.stepper, self.split = stepper, split
        self.key = devices.replicate(key)
        self.seed = tuple(jax.random.key_data(order_key).tolist())
        pieces = stepper.pieces
        everyone = np.arange(-(-stepper.batch_size // pieces) * pieces, dtype=np.int32)
        self.positions = everyone.reshape(pieces, -1)
        if devices.count() > 1:
            self.positions = self.positions[devices.local_ranks()]

    def _order(self, epoch: int) -> np.ndarray:
        """Example indices as (local pieces, steps, rows). Padding repeats the first rows."""
        size, steps = self.stepper.batch_size, self.stepper.steps_per_epoch
        shuffled = np.random.default_rng([*self.seed, epoch]).permutation(len(self.split))
        batches = shuffled[: steps * size].reshape(steps, size).astype(np.int32)
        return batches[:, self.positions % size].swapaxes(0, 1)

    def run(self, state: State, total: int) -> Iterator[State]:
        """Step up to `total`, yielding the state every few seconds and at each epoch's end."""
        state = devices.replicate(state)
        split = self.split
        fits = isinstance(split, ArraySplit) and split.x.nbytes <= devices.memory_bytes() // 4
        looped = policy.current().loops_are_fast(self.stepper.convolutional)
        looped &= self.stepper.pieces == devices.count()
        if isinstance(split, ArraySplit) and fits and looped:
            return self._resident(split, state, total)
        return self._streamed(state, total)

    def _resident(self, split: ArraySplit, state: State, total: int) -> Iterator[State]:
        data = devices.replicate((split.x, split.labels))
        steps, step, chunk = self.stepper.steps_per_epoch, int(state.step), 1
        while step < total:
            count = min(chunk, steps - step % steps, total - step)
            own = self._order(step // steps), self.positions
            began = time.perf_counter()
            state = self.stepper.on_resident_data(own, (state, self.key, data, np.int32(count)))
            step = int(state.step)
            seconds = devices.agree(time.perf_counter() - began)
            chunk = max(1, min(64 * chunk, int(count * _CHUNK_SECONDS / (seconds + 1e-6))))
            yield state

    def _streamed(self, state: State, total: int) -> Iterator[State]:
        steps, start = self.stepper.steps_per_epoch, int(state.step)

        def requests() -> Iterator[tuple[int, np.ndarray]]:
            for step in range(start, total):
                if step == start or step % steps == 0:
                    order = self._order(step // steps)
                yield step // steps, order[:, step % steps]

        def load(request: tuple[int, np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            epoch, rows = request
            x = self.split.inputs(rows.ravel(), (*self.seed, epoch))
            return x.reshape(*rows.shape, *x.shape[1:]), self.split.labels[rows], self.positions

        for batch in prefetch(load, requests()):
            state = self.stepper.on_batch(batch, state, self.key)
            yield state
