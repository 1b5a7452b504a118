"""Going through a run's epochs: its history, its validation, its focus and its checkpoints."""

import dataclasses
import time
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from smoothjax import _signals, _trees, devices
from smoothjax._progress import progress_bar
from smoothjax._types import Key, Variables
from smoothjax.training import failures, watching
from smoothjax.training.feeding import Feeder
from smoothjax.training.focus import Focus
from smoothjax.training.resume import History, Run
from smoothjax.training.step import State, Stepper


class Progress(NamedTuple):
    """All the arrays that a resume needs.

    Attributes:
        best: The variables of the best epoch so far, if they are kept.
        weights: How often each example is drawn, if the recipe has a focus.
    """

    state: State
    best: Variables | None
    weights: np.ndarray | None


@dataclasses.dataclass
class Epochs:
    """`keys` are those of the steps, of the order of the examples, and of any votes."""

    stepper: Stepper
    keys: tuple[Key, Key, Key]
    validation: watching.Validation | None
    callback: watching.Callback | None

    def run(
        self, run: Run | None, checkpoint_seconds: float, bar: bool
    ) -> tuple[Variables, History]:
        """Train to the end, from wherever `run` has come, and give the variables to keep."""
        stepper, focus = self.stepper, Focus.of(self.stepper)
        variables, steps = stepper.start.classifier.variables, stepper.steps_per_epoch
        now = Progress(
            stepper.initial(variables),
            variables if self.validation and self.validation.keep_best else None,
            np.ones(len(stepper.start.split), np.float32) if focus.epochs else None,
        )
        now, history = run.resume(now) if run else (now, [])
        step, total, saved = int(now.state.step), stepper.recipe.epochs * steps, time.monotonic()
        with (
            _signals.deferred(run is not None) as received,
            progress_bar("train", total, bar, done=step) as advance,
        ):
            for state, weights in self._states(now, focus):
                advance(int(state.step) - step)
                now, step = now._replace(state=state, weights=weights), int(state.step)
                loss, score = (np.asarray(state.sums) / ((step - 1) % steps + 1)).tolist()
                failures.check_loss(loss, step)
                if step % steps == 0:
                    history.append({"loss": loss, stepper.start.task.metric: score})
                    now = self._end_epoch(now, history)
                if run and step < total:
                    signal = int(devices.agree(received()))
                    if signal or devices.agree(time.monotonic() - saved) >= checkpoint_seconds:
                        run.save(now, step, history)
                        saved = time.monotonic()
                    if signal:
                        raise _signals.Interrupted.after_saving(signal, run.overwrite)
        return _on_one_device(now.state.result if now.best is None else now.best), history

    def _states(self, now: Progress, focus: Focus) -> Iterator[tuple[State, np.ndarray | None]]:
        """The state every few seconds and at each epoch's end, with the examples' weights."""
        (state, _, weights), (step_key, order_key, vote_key) = now, self.keys
        steps, epochs = self.stepper.steps_per_epoch, self.stepper.recipe.epochs
        if focus.epochs and int(state.step) < focus.epochs[0] * steps:
            early = Feeder(dataclasses.replace(self.stepper, is_late=False))
            for later in early.run(state, focus.epochs[0] * steps, step_key, order_key):
                yield (state := later), weights
        feeder, starts = Feeder(self.stepper), list(focus.epochs or [0])
        for first, end in zip(starts, [*starts[1:], epochs], strict=True):
            if weights is not None and int(state.step) == first * steps:
                weights = focus.weights(vote_key, first, _on_one_device(state.result), weights)
            feeder.weights = weights
            for later in feeder.run(state, end * steps, step_key, order_key):
                yield (state := later), weights

    def _end_epoch(self, now: Progress, history: History) -> Progress:
        epoch, validation = len(history), self.validation
        if validation and (epoch % validation.every == 0 or epoch == self.stepper.recipe.epochs):
            # Every epoch gets the same votes, so that their differences are the model's.
            key, result = (
                jax.random.fold_in(self.keys[2], 2**31 - 1),
                _on_one_device(now.state.result),
            )
            history[-1] |= validation.scores(key, self.stepper, result)
            if validation.keep_best and watching.best_epoch(history) == epoch:
                now = now._replace(best=result)
        if self.callback:
            self.callback(epoch, dict(history[-1]))
        return now


def _on_one_device(variables: Variables) -> Variables:
    def moved(leaf: jax.Array) -> jax.Array:
        return _trees.like(leaf, jax.device_put(np.asarray(_trees.plain(leaf))))

    return jax.tree.map(moved, variables)
