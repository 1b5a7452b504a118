"""The training loop: batches, checkpoints, resuming, and noticing failure."""

import contextlib
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import flax.core
import flax.linen as nn
import jax
import numpy as np
import optax

from smoothjax import _checks, _files, _reporting, _signals, _trees
from smoothjax.backend import devices
from smoothjax._progress import progress_bar
from smoothjax.data.splits import Split, as_split
from smoothjax.models.linear import mode
from smoothjax.smoothing import inputs
from smoothjax.training import checkpoints, resume
from smoothjax.training.feeding import Feeder
from smoothjax.training.objectives import Objective
from smoothjax.training.recipes import Recipe
from smoothjax.training.regularizers import Penalty
from smoothjax.training.step import Stepper

_LOSS_LIMIT = 1e8
_ADVICE = "Lower the learning rate, the weight noise or the penalty weight, or warm up for longer."


class DivergedError(ValueError):
    """Training produced a useless model."""

    exit_code = _reporting.DIVERGED


class Trained(NamedTuple):
    """The linen variables, and for each epoch its mean objective `loss` and noisy `accuracy`."""

    params: Any
    history: list[dict[str, float]]


def train(
    key: jax.Array,
    model: nn.Module,
    data: Any,
    recipe: Recipe,
    *,
    params: Any = None,
    objective: Objective | None = None,
    optimizer: optax.GradientTransformation | None = None,
    penalties: Sequence[Penalty] = (),
    weight_sigma: Any = None,
    out: _files.PathLike | None = None,
    overwrite: bool = False,
    checkpoint_seconds: float = 20.0,
    info: dict[str, Any] | None = None,
    progress: bool = False,
) -> Trained:
    """Train a linen model under fresh noise at every step, on all devices.

    Args:
        model: Any linen module. If its `__call__` has a parameter `train`, it is passed.
        data: A pair (x, labels), or a split from `load_dataset`.
        params: Variables to start from, instead of random ones.
        objective: Replaces the recipe's.
        optimizer: Replaces the recipe's.
        penalties: Are added to the recipe's.
        weight_sigma: A fixed tree of levels, as in `certify`, that replaces the recipe's level.
        out: A folder for the model. Progress is saved there every `checkpoint_seconds` and on
            SIGTERM or SIGINT. The same call again resumes, and ends with the same weights.
        overwrite: Start afresh, and replace what `out` holds once there is something new.
        info: Further JSON values to save with the model.

    Raises:
        DivergedError: If the loss blows up, or the model collapses to a constant.
    """
    key, split = inputs.as_key(key), as_split(data)
    if not isinstance(model, nn.Module):
        raise TypeError(f"train takes a linen module, got {type(model).__name__}.")
    if not isinstance(recipe, Recipe):
        raise TypeError(f"recipe must be a Recipe, such as Recipe(sigma=0.25); got {recipe!r}.")
    init_key, step_key, order_key = (jax.random.fold_in(key, tag) for tag in range(3))
    with contextlib.ExitStack() as stack:
        run = None
        if out is not None:
            custom = {"objective": objective, "optimizer": optimizer, "penalties": penalties}
            settings = resume.describe_run(key, model, split, recipe, params, weight_sigma, custom)
            run = resume.Run(Path(out), settings, overwrite)
            # Many jobs may read a finished run at once, so only an unfinished one is locked.
            if not (finished := run.finished(model)):
                stack.enter_context(run.lock())
            if finished := finished or run.finished(model):
                return Trained(*finished)

        variables = initial_variables(init_key, model, split, params)
        stepper = Stepper.of(
            model, variables, split, recipe, objective, optimizer, penalties, weight_sigma
        )
        steps = stepper.steps_per_epoch
        state = stepper.initial(variables)
        history: list[dict[str, float]] = []
        if run:
            state, history = run.resume(state)

        received = stack.enter_context(_signals.deferred(run is not None))
        total, step, saved = recipe.epochs * steps, int(state.step), time.monotonic()
        advance = stack.enter_context(progress_bar("train", total, progress, done=step))
        states = Feeder(stepper, split, step_key, order_key).run(state, total)
        for state in states:
            advance(int(state.step) - step)
            step = int(state.step)
            loss, accuracy = (np.asarray(state.sums) / ((step - 1) % steps + 1)).tolist()
            if not abs(loss) < _LOSS_LIMIT:
                raise DivergedError(f"Training diverged by step {step}: loss {loss:g}. {_ADVICE}")
            if step % steps == 0:
                history.append({"loss": loss, "accuracy": accuracy})
            if run and step < total:
                signal = int(devices.agree(received()))
                if signal or devices.agree(time.monotonic() - saved) >= checkpoint_seconds:
                    run.save(state, history)
                    saved = time.monotonic()
                if signal:
                    raise _signals.Interrupted(signal)

        trained = Trained(jax.device_put(jax.device_get(state.variables)), history)
        _check_result(model, trained, split, total)
        if run:
            level = recipe.weight_sigma if weight_sigma is None else None
            checkpoints.save_model(
                run.folder, model, trained.params, input_shape=split.input_shape,
                sigma=recipe.sigma, weight_sigma=level, input_range=split.input_range,
                classes=split.classes, overwrite=True,
                extra={**(info or {}), "training": run.settings, "history": history},
            )  # fmt: skip
            run.close()
        return trained


def initial_variables(key: jax.Array, model: nn.Module, split: Split, params: Any) -> Any:
    """`params`, checked against the model and the data, or random variables if it is None."""
    example = np.zeros((1, *split.input_shape), np.float32)

    def initialise(key: jax.Array) -> Any:
        return model.init_with_output(key, example, **mode(model, False))

    logits, shapes = jax.eval_shape(initialise, key)
    if logits.ndim != 2 or logits.shape[1] < 2:
        raise ValueError(f"Logits must be (batch, classes >= 2), got shape {logits.shape}.")
    inputs.as_labels(split.labels, len(split), logits.shape[1])
    if params is None:
        return flax.core.unfreeze(jax.jit(lambda key: initialise(key)[1])(key))
    wanted, given = (
        {_trees.show(path): leaf.shape for path, leaf in _trees.with_paths(tree)}
        for tree in (shapes, params)
    )
    for name in sorted(wanted | given):
        if wanted.get(name) != given.get(name):
            raise ValueError(
                f"The starting weights do not fit the model and data: {name} has shape "
                f"{given.get(name)}, where {wanted.get(name)} is needed."
            )
    return flax.core.unfreeze(params)


def _check_result(model: nn.Module, trained: Trained, split: Split, steps: int) -> None:
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(jax.device_get(trained.params))):
        raise DivergedError(f"Training diverged: the weights are not finite. {_ADVICE}")
    accuracy, chance = trained.history[-1]["accuracy"], np.bincount(split.labels).max() / len(split)
    if accuracy > chance + 0.02:
        return
    x = split.inputs(split.evenly_spaced(16))
    logits = np.asarray(
        jax.jit(lambda p, x: model.apply(p, x, **mode(model, False)))(trained.params, x)
    )
    if np.ptp(x, axis=0).any() and not np.ptp(logits, axis=0).any():
        raise DivergedError(f"Training diverged: the model ignores its input. {_ADVICE}")
    if steps >= 200:
        warnings.warn(
            f"Training ended at {accuracy:.1%} accuracy, no better than always giving the "
            f"commonest class. {_ADVICE}",
            _checks.SmoothjaxWarning,
            stacklevel=3,
        )
