"""The training loop: batches, checkpoints, resuming, and noticing failure."""

import contextlib
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from smoothjax import (
    _checks,
    _files,
    _reporting,
    _schemas,
    _signals,
    _trees,
    adapters,
    devices,
    inputs,
)
from smoothjax._progress import progress_bar
from smoothjax._types import (
    Data,
    Key,
    Model,
    Params,
    Variables,
    WeightSigma,
)
from smoothjax.backend.compiling import standard_promotion
from smoothjax.checkpoints.folders import save_model
from smoothjax.data import overlap
from smoothjax.data.splits import ArraySplit, as_split
from smoothjax.training import probes, resume, teacher
from smoothjax.training.feeding import Feeder
from smoothjax.training.objectives import Objective
from smoothjax.training.penalties import Penalty
from smoothjax.training.recipes import Recipe
from smoothjax.training.start import Start
from smoothjax.training.step import Custom, Stepper

_LOSS_LIMIT = 1e8
# The entries of a saved model's `info` that are ours to write.
_RESERVED = (
    *("format_version", "smoothjax", "arrays", "containers", "architecture", "framework"),
    *("input_shape", "input_range", "classes", "sigma", "weight_sigma", "noise", "norm"),
    *("training", "training_data", "history", "table", "feature_scale"),
)
_ADVICE = "Lower the learning rate, the weight noise or the penalty weight, or warm up for longer."


class DivergedError(ValueError):
    """Training produced a useless model."""

    exit_code = _reporting.DIVERGED


class Trained(NamedTuple):
    """The result of `train`.

    Attributes:
        params: What `certify` takes as `params`: the linen variables, a function's weights, or a
            trained copy of an NNX or Equinox module (with its `State` in a pair, if it has one).
        history: For each epoch, its mean objective `loss` and noisy `accuracy`.
    """

    params: Params
    history: list[dict[str, float]]


@standard_promotion
def train(
    key: Key,
    model: Model,
    data: Data,
    recipe: Recipe,
    *,
    params: Params = None,
    objective: Objective | None = None,
    optimizer: optax.GradientTransformation | None = None,
    penalties: Sequence[Penalty] = (),
    weight_sigma: WeightSigma = None,
    out: _files.PathLike | None = None,
    overwrite: bool = False,
    checkpoint_seconds: float = 20.0,
    info: dict[str, Any] | None = None,
    progress: bool = False,
    feature_scale: Any = None,
) -> Trained:
    """Train a model under fresh noise at every step, on all devices.

    Args:
        model: A linen, NNX or Equinox module, or a function `(params, x) -> logits`. It is left
            unchanged. Running statistics and dropout work as in its framework.
        data: A pair (x, labels), or a split from `load_dataset`.
        params: The weights to start from, as in `certify`. A linen module gets random ones
            by default.
        objective: Replaces the recipe's.
        optimizer: Replaces the recipe's.
        penalties: Are added to the recipe's.
        weight_sigma: A fixed tree of levels, as in `certify`, that replaces the recipe's level.
        out: A folder for the model. Progress is saved there every `checkpoint_seconds` and on
            SIGTERM or SIGINT. The same call again resumes, and ends with the same weights.
        overwrite: Start afresh, and replace what `out` holds once there is something new.
        info: Further JSON values to save with the model.
        feature_scale: As for `Smoothed`. The saved model keeps it. A table's fixed columns get 0.

    Raises:
        DivergedError: If the loss blows up, or the model collapses to a constant.

    Example:
        >>> import jax, smoothjax as sj
        >>> data, recipe = sj.data.load_dataset("digits", "train"), sj.training.Recipe(0.25, "5%")
        >>> params, history = sj.train(jax.random.key(0), sj.models.MLP((32,)), data, recipe)
        >>> history.pop()["accuracy"] > 0.7
        True
    """
    key, split = inputs.as_key(key), as_split(data)
    adapters.adapter_for(model, params)
    if not isinstance(recipe, Recipe):
        raise TypeError(f"recipe must be a Recipe, such as Recipe(sigma=0.25); got {recipe!r}.")
    if recipe.warmup_epochs > recipe.epochs:
        _checks.warn(
            f"warmup={recipe.warmup:g} counts epochs, and there are only {recipe.epochs}, so the "
            "weight noise and attacks never reach their full size."
        )
    custom = Custom(objective, optimizer, penalties, weight_sigma)
    init_key, step_key, order_key, teacher_key = (jax.random.fold_in(key, i) for i in range(4))

    _files.check_extra("info", info or {}, _RESERVED, _schemas.SavedModel)
    start = Start.of(init_key, model, params, split)
    if feature_scale is None and start.classifier.provenance:
        feature_scale = start.classifier.provenance.feature_scale
    scale = inputs.as_feature_scale(feature_scale, split.fixed)
    levels = recipe.sigma * inputs.broadcast_scale(
        np.ones(()) if scale is None else scale, split.input_shape
    )
    start = start._replace(feature_scale=scale)

    def settings() -> dict[str, Any]:
        described = resume.describe_run(key, model, params, split, recipe, custom)
        scaled = None if scale is None else _trees.digest(scale)
        return described | {"feature_scale": scaled}

    devices.require_same(
        lambda: settings() | {"the saving of progress": (out is None, checkpoint_seconds)}
    )
    with contextlib.ExitStack() as stack:
        run = None
        if out is not None:
            probed = probes.of_run(Stepper.of(start, recipe, custom), custom)
            run = resume.Run(Path(out), settings() | {"probes": probed}, overwrite)
            # Many jobs may read a finished run at once, so only an unfinished one is locked.
            if not (finished := run.finished(model, params)):
                stack.enter_context(run.lock())
            if finished := finished or run.finished(model, params):
                return Trained(*finished)

        if isinstance(split, ArraySplit) and recipe.sigma and split.input_range is None:
            _warn_if_uncertifiable(split.x, levels)
        # A model has also seen whatever its starting weights and its teacher had.
        classifier = start.classifier
        seen = classifier.training_data
        if wanted := getattr(objective or recipe.make_objective(), "learns_from", None):
            folder = run.folder / "teacher" if run else None

            def teach(key: Key, plain: Recipe) -> Params:
                options = {
                    "out": folder,
                    "overwrite": overwrite,
                    "progress": progress,
                    "feature_scale": scale,
                }
                return train(key, model, split, plain, params=params, info=info, **options).params  # type: ignore[arg-type]

            lesson = teacher.consult(teacher_key, wanted, start, recipe, teach, folder, progress)
            start, seen = start._replace(targets=lesson.rates), seen | lesson.training_data
        stepper = Stepper.of(start, recipe, custom)
        state = stepper.initial(classifier.variables)
        state, history = run.resume(state) if run else (state, [])
        received = stack.enter_context(_signals.deferred(run is not None))
        steps, step, saved = stepper.steps_per_epoch, int(state.step), time.monotonic()
        total = recipe.epochs * steps
        advance = stack.enter_context(progress_bar("train", total, progress, done=step))
        states = Feeder(stepper).run(state, total, step_key, order_key)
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
                    raise _signals.Interrupted.after_saving(signal, overwrite)

        variables = jax.tree.map(_on_one_device, state.variables)
        _check_result(start, variables, history[-1]["accuracy"], total)
        seen |= overlap.marks(split) | {overlap.digest(split)}
        started_from = resume.starting_weights(model, params)
        adapters.note_training_data(classifier.replace(variables), seen, started_from)
        if run:
            record: dict[str, Any] = {"training": run.settings, "history": history}
            record |= {"table": split.table} if split.table else {}
            record["training_data"] = overlap.to_json(seen)
            save_model(
                run.folder,
                *classifier.export(variables),
                input_shape=split.input_shape,
                sigma=recipe.sigma,
                weight_sigma=recipe.weight_sigma if weight_sigma is None else None,
                input_range=split.input_range,
                classes=split.classes,
                extra=(info or {}) | record,
                overwrite=True,
                noise=recipe.noise,
                feature_scale=scale,
            )
            run.close()
        return Trained(classifier.trained(variables), history)


def _warn_if_uncertifiable(x: np.ndarray, sigma: np.ndarray) -> None:
    try:
        inputs.check_values(x, sigma)
    except ValueError as error:
        _checks.warn(f"certify will refuse this data at this sigma. {error}")


def _on_one_device(leaf: jax.Array) -> jax.Array:
    return _trees.like(leaf, jax.device_put(np.asarray(_trees.plain(leaf))))


def _check_result(start: Start, variables: Variables, accuracy: float, steps: int) -> None:
    classifier, split = start.classifier, start.split
    if not all(np.isfinite(_trees.plain(leaf)).all() for leaf in jax.tree.leaves(variables)):
        raise DivergedError(f"Training diverged: the weights are not finite. {_ADVICE}")
    if accuracy > np.bincount(split.labels).max() / len(split) + 0.02:
        return
    x = split.inputs(split.evenly_spaced(16))
    logits = np.asarray(jax.jit(lambda *arrays: classifier.apply(*arrays))(variables, x))
    if np.ptp(x, axis=0).any() and not np.ptp(logits, axis=0).any():
        raise DivergedError(f"Training diverged: the model ignores its input. {_ADVICE}")
    _checks.warn(
        f"Training ended at {accuracy:.1%} accuracy after {steps:,} steps, no better than always "
        f"giving the commonest class. {_ADVICE} A short run may only need more epochs."
    )
