"""`train`: checking a run, going through its epochs, and saving the result."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from smoothjax import _checks, _files, _schemas, _trees, adapters, devices, inputs
from smoothjax._types import Data, Key, Model, Params, WeightSigma
from smoothjax.backend.compiling import standard_promotion
from smoothjax.checkpoints.folders import save_model
from smoothjax.data import overlap
from smoothjax.data.splits import ArraySplit, Split, as_split
from smoothjax.training import failures, probes, resume, teacher, watching
from smoothjax.training.epochs import Epochs
from smoothjax.training.objectives import Objective
from smoothjax.training.penalties import Penalty
from smoothjax.training.recipes import Recipe
from smoothjax.training.start import Start
from smoothjax.training.step import Custom, Stepper

# The entries of a saved model's `info` that are ours to write.
_RESERVED = (
    *("format_version", "smoothjax", "arrays", "containers", "architecture", "framework"),
    *("input_shape", "input_range", "classes", "sigma", "weight_sigma", "noise", "norm"),
    *("training", "training_data", "history", "table", "feature_scale", "fitted_on"),
)


class Trained(NamedTuple):
    """The result of `train`.

    Attributes:
        params: What `certify` takes as `params`: the linen variables, a function's weights, or a
            trained copy of an NNX or Equinox module (with its `State` in a pair, if it has one).
        history: For each epoch, its mean objective `loss`, and its noisy `accuracy` or mean
            absolute `error`. A validated epoch also has `val_accuracy` and `val_certified`, or
            `val_error`.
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
    validation: Any = None,
    validate_every: int = 1,
    keep_best: bool = False,
    callback: watching.Callback | None = None,
) -> Trained:
    """Train a model under fresh noise at every step, on all devices.

    Args:
        model: A linen, NNX or Equinox module, or a function `(params, x) -> logits`. It is left
            unchanged. Running statistics and dropout work as in its framework.
        data: A pair (x, labels), or a split from `load_dataset`. The labels are class numbers,
            masks of them with -1 to ignore, or floats to predict.
        params: The weights to start from, as in `certify`. A linen module gets random ones
            by default. Trained weights need small steps, as in `finetune_recipe`.
        objective: Replaces the recipe's.
        optimizer: Replaces the recipe's.
        penalties: Are added to the recipe's.
        weight_sigma: A fixed tree of levels, as in `certify`, that replaces the recipe's level.
        out: A folder for the model. Progress is saved there every `checkpoint_seconds` and on
            SIGTERM or SIGINT. The same call again resumes, and ends with the same weights.
        overwrite: Start afresh, and replace what `out` holds once there is something new.
        info: Further JSON values to save with the model.
        feature_scale: As for `Smoothed`. The saved model keeps it. A table's fixed columns get 0.
        validation: Further data, or a share of `data` to hold out. On up to 2,000 of its examples,
            32 votes estimate G's accuracy, and its certified accuracy at a radius of sigma. The
            bounds count it as seen.
        validate_every: The epochs between validations. The last epoch always has one.
        keep_best: End with the weights of the epoch whose estimate was best.
        callback: Is called after each epoch with its number, from 1, and its entry of the history.

    Raises:
        DivergedError: If the loss blows up, the model collapses to a constant, or weights that
            were given end up far worse than they began.

    Example:
        >>> import jax, smoothjax as sj
        >>> data, recipe = sj.data.load_dataset("digits", "train"), sj.training.Recipe(0.25, "5%")
        >>> params, history = sj.train(jax.random.key(0), sj.models.MLP((32,)), data, recipe)
        >>> history.pop()["accuracy"] > 0.7
        True
    """
    task = getattr(objective, "task", None)
    key, whole = inputs.as_key(key), as_split(data, labelled=task is None)
    adapters.adapter_for(model, params)
    _check_recipe(recipe)
    _files.check_extra("info", info or {}, _RESERVED, _schemas.SavedModel)
    if out is not None and not overwrite:
        recipe = resume.continuing(Path(out), recipe)
    split, validated = watching.Validation.of(whole, validation, validate_every, keep_best)
    custom = Custom(objective, optimizer, penalties, weight_sigma)
    init_key, step_key, order_key, teacher_key, vote_key = (
        jax.random.fold_in(key, i) for i in range(5)
    )
    start = _with_scale(Start.of(init_key, model, params, split, task), feature_scale)
    classifier, scale = start.classifier, start.feature_scale
    stepper = Stepper.of(start, recipe, custom)
    _check_objective(stepper)
    if validated:
        start.task.check(start.output_shape, validated.split)

    def settings() -> dict[str, Any]:
        described = resume.describe_run(key, model, params, split, recipe, custom)
        described["feature_scale"] = None if scale is None else _trees.digest(scale)
        return described | {"validation": validated and validated.describe()}

    devices.require_same(
        lambda: settings() | {"the saving of progress": (out is None, checkpoint_seconds)}
    )
    with contextlib.ExitStack() as stack:
        run = None
        if out is not None:
            _files.check_extra("objective_options", recipe.objective_options, (), _schemas.Anything)
            probed = probes.of_run(stepper, custom)
            run = resume.Run(Path(out), settings() | {"probes": probed}, overwrite)
            # Many jobs may read a finished run at once, so only an unfinished one is locked.
            if not (finished := run.finished(model, params)):
                stack.enter_context(run.lock())
            if finished := finished or run.finished(model, params):
                return Trained(*finished)

        _warn_if_uncertifiable(start, recipe.sigma)
        # A model has also seen whatever its starting weights and its teacher had.
        seen = classifier.training_data | getattr(stepper.objective, "training_data", frozenset())
        if wanted := getattr(stepper.objective, "learns_from", None):
            folder = run.folder / "teacher" if run else None

            def teach(key: Key, plain: Recipe) -> Params:
                options: dict[str, Any] = {"params": params, "info": info, "feature_scale": scale}
                options |= {"out": folder, "overwrite": overwrite, "progress": progress}
                return train(key, model, split, plain, **options).params

            lesson = teacher.consult(teacher_key, wanted, start, recipe, teach, folder, progress)
            stepper = Stepper.of(start._replace(targets=lesson.rates), recipe, custom)
            seen |= lesson.training_data

        epochs = Epochs(stepper, (step_key, order_key, vote_key), validated, callback)
        variables, history = epochs.run(run, checkpoint_seconds, progress)
        started_from = resume.starting_weights(model, params)
        failures.check_result(stepper, variables, history[-1], started_from is not None)
        for part in {whole.origin, split.origin, *([validated.split] if validated else [])}:
            seen |= overlap.marks(part) | {overlap.digest(part)}
        adapters.note_training_data(classifier.replace(variables), seen, started_from)
        if run:
            record: dict[str, Any] = {"training": run.settings, "history": history}
            record |= {"table": split.table} if split.table else {}
            record |= {} if split.task == "classes" else {"label_task": split.task}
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


def _check_recipe(recipe: Recipe) -> None:
    if not isinstance(recipe, Recipe):
        raise TypeError(f"recipe must be a Recipe, such as Recipe(sigma=0.25); got {recipe!r}.")
    if recipe.warmup_epochs > recipe.epochs:
        _checks.warn(
            f"warmup={recipe.warmup:g} counts epochs, and there are only {recipe.epochs}, so the "
            "weight noise and attacks never reach their full size."
        )


def _check_objective(stepper: Stepper) -> None:
    objective, task = stepper.objective, stepper.start.split.task
    if task == "positions" and stepper.recipe.augment != "none":
        raise ValueError('augment would move the images and not their masks. Use "none".')
    if task != "classes" and probes.is_ours(objective) and not hasattr(objective, "any_task"):
        raise ValueError(
            f"{type(objective).__name__} needs one class for each example, and the labels are "
            f'{task}. Use the objective "gaussian".'
        )


def _with_scale(start: Start, feature_scale: Any) -> Start:
    if feature_scale is None and start.classifier.provenance:
        feature_scale = start.classifier.provenance.feature_scale
    if (scale := inputs.as_feature_scale(feature_scale, start.split.fixed)) is not None:
        inputs.broadcast_scale(scale, start.split.input_shape)
    return start._replace(feature_scale=scale)


def _warn_if_uncertifiable(start: Start, sigma: float) -> None:
    split: Split = start.split
    if isinstance(split, ArraySplit) and sigma and split.input_range is None:
        scale = np.ones(()) if start.feature_scale is None else start.feature_scale
        try:
            inputs.check_values(split.x, sigma * inputs.broadcast_scale(scale, split.input_shape))
        except ValueError as error:
            _checks.warn(f"certify will refuse this data at this sigma. {error}")
