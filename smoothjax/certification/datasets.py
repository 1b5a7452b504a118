"""Certifying a whole data set into a log that can be resumed."""

import contextlib
import json
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from smoothjax import _checks, _files, _schemas, _signals, _trees
from smoothjax._progress import progress_bar
from smoothjax._types import Data, Key, Model, Params, WeightSigma
from smoothjax.adapters.forward import evaluate
from smoothjax.backend import devices
from smoothjax.backend.compiling import standard_promotion
from smoothjax.certification import fingerprints, procedures
from smoothjax.certification.journal import Journal, Task
from smoothjax.certification.sequential import Budget, SequentialTest
from smoothjax.certification.smoothed import Smoothed
from smoothjax.data.splits import as_split
from smoothjax.noise import named
from smoothjax.noise.levels import parse_level
from smoothjax.results import logs, metrics
from smoothjax.results.decisions import Rule
from smoothjax.results.writing import LogWriter
from smoothjax.sampling import inputs
from smoothjax.sampling.noisy import NoisyModel
from smoothjax.sampling.streams import EVERYONE, Streams, group_size, secret_key
from smoothjax.sampling.weight_noise import level_to_sigma


class _Output(NamedTuple):
    """Where a log goes, and how."""

    path: Path
    overwrite: bool
    checkpoint_seconds: float
    progress: bool


@standard_promotion
def certify_dataset(
    key: Key | None,
    model: Model,
    params: Params,
    data: Data,
    out: _files.PathLike,
    *,
    sigma: float,
    weight_sigma: WeightSigma,
    n0: int = 100,
    n: int = 100_000,
    alpha: float = 0.001,
    formula: str = "gaussian",
    runner_up: bool = False,
    radius: float | None = None,
    radii: Sequence[float] | None = None,
    predict: bool = False,
    indices: Any = None,
    shard: tuple[int, int] = (0, 1),
    sampler: str = "auto",
    batch_size: int | None = None,
    precision: str = "highest",
    overwrite: bool = False,
    checkpoint_seconds: float = 10.0,
    info: dict[str, Any] | None = None,
    progress: bool = False,
    noise: str = "gaussian",
) -> logs.Log:
    """Certify a data set of any size, a block at a time, into the log `out`.

    The same call again resumes, with any batch size and devices, and ends with the rows of an
    unbroken run. Other settings, weights or data are refused. See `certify` for most arguments.

    Args:
        key: None takes a `secret_key`, or on a resume the key that the log stores.
        data: A pair (x, labels), or a split from `load_dataset`.
        weight_sigma: As in `certify`, or a relative level such as "2%".
        radius: Decide this one radius as `certify_at` does, with at most `n` votes.
        radii: Decide these radii as `certify_radii` does, with at most `n` votes. An input whose
            selected class is wrong stops there, and abstains.
        predict: Record predictions only, as `predict` does.
        indices: The examples to certify; by default all.
        shard: (I, K) takes every K-th of them, starting at I. I may count from 0 or from 1.
        overwrite: Replace what `out` holds.
        checkpoint_seconds: How often the counts of an unfinished block are saved.
        info: Further JSON values for the settings file.
    """
    if sum([predict, radius is not None, radii is not None]) > 1:
        raise ValueError("Choose either predict or a radius or radii, not two of them.")
    kind, early = named(noise), radius is not None or radii is not None
    if (predict or early) and (formula != "gaussian" or runner_up):
        raise ValueError("formula and runner_up apply to full certification, not to given radii.")
    if predict:
        procedure = procedures.predicting(sigma, n, alpha)
    elif radius is not None:
        test = SequentialTest.of_one(radius, sigma, Budget(n0, n, alpha), kind)
        procedure = procedures.stopping_early(sigma, test, grid=False)
    elif radii is not None:
        test = SequentialTest.of_grid(radii, sigma, Budget(n0, n, alpha), kind)
        procedure = procedures.stopping_early(sigma, test, grid=True)
    else:
        procedure = procedures.certifying(sigma, kind, n0, Rule(n, alpha, formula, runner_up))
    split = as_split(data)
    output = _Output(Path(out), overwrite, checkpoint_seconds, progress)
    chosen = _as_indices(indices, len(split))
    shards = _checks.whole("The number of shards", shard[1], maximum=len(chosen))
    first = _checks.whole("The shard's number", shard[0], 0, shards) % shards

    with claim(output.path) if devices.is_writer() else contextlib.nullcontext():
        stored = LogWriter.settings_to_resume(output.path, overwrite)
        key = _own_key(stored) if key is None else inputs.as_key(key)
        level = parse_level(weight_sigma) if isinstance(weight_sigma, str | int | float) else None
        if level is not None:
            # A run ends with the noise that began it, and release 0.1 always took the last axis.
            axis = -1 if fingerprints.is_first_release(stored) and params is not None else None
            weight_sigma = level_to_sigma(level, model, params, axis)
        g = Smoothed(
            model,
            params,
            sigma,
            weight_sigma,
            noise,
            sampler,
            batch_size=batch_size,
            precision=precision,
        ).for_data(split)
        input_sigma = g.input_sigma(split.input_shape)
        data_sha256 = split.digest(chosen, lambda x: inputs.check_values(x, input_sigma, g.noise))
        sample = chosen[np.arange(min(16, len(chosen))) * len(chosen) // min(16, len(chosen))]
        voter, x, _ = g.ballot(split.inputs(sample))
        if sampler == "auto" and stored:  # A faster one may apply by now.
            voter = voter.preferring(stored["sampler"])
        inputs.as_labels(split.labels, len(split), voter.model.forward.num_classes)
        levels = fingerprints.describe_levels(voter.model) if level is None else {}
        level = f"tree {_trees.digest(g.scales)[:16]}" if level is None else level
        group = group_size(procedure.settings["n"])
        if stored:  # In a log that records no groups, all inputs share their draws.
            group = stored.get("group_size") or EVERYONE
        meta: dict[str, Any] = {
            "format_version": logs.format_version(noise),
            "kind": procedure.kind,
            "settings": procedure.settings | {"weight_sigma": level, "precision": precision},
            "seed": jax.random.key_data(key).tolist(),
            "group_size": group,
            "indices": logs.pack_indices(chosen),
            "shard": [first, shards],
            "data_sha256": data_sha256,
            "training_data": g.was_trained_on(split),
            "noise": noise,
            "norm": kind.norm,
            "input_size": math.prod(split.input_shape),
            **fingerprints.describe_data(split, g.feature_scale, kind.norm),
            **fingerprints.describe(key, voter, x),
            **levels,
        }
        if g.feature_scale is not None:
            scale = inputs.broadcast_scale(g.feature_scale, split.input_shape)
            meta["settings"]["feature_scale"] = _trees.digest(scale.astype(np.float32))[:16]
        _files.check_extra("info", info or {}, meta, _schemas.LogEntries)
        positions = range(first, len(chosen), shards)
        task = Task(voter, Streams.of(key, group), split, procedure, chosen, positions)
        writer, saved = _open(output, json.loads(json.dumps(meta | (info or {}))), stored, task)
        worked = writer.done < len(positions)
        _fill(writer, saved, task, output)
        devices.agree(0)
        log = logs.read_log(output.path)
        if worked and metrics.likely_cause(log):
            log = _diagnose(log, voter.model, x, split.labels[sample])
            _checks.warn(str(metrics.likely_cause(log)))
    return log


def claim(path: Path) -> contextlib.AbstractContextManager[None]:
    """Lock a log for writing, or say why it cannot be written."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Name a file for the log.")
    return _files.sole_writer(path.with_name(f".{path.name}.lock"), path)


def _as_indices(indices: Any, size: int) -> np.ndarray:
    chosen = np.arange(size) if indices is None else np.asarray(indices)
    if chosen.ndim != 1 or not chosen.size or chosen.dtype.kind not in "iu":
        raise ValueError(f"indices must be a non-empty list of integers, got {indices!r}.")
    if chosen.min() < 0 or chosen.max() >= size or len(np.unique(chosen)) < len(chosen):
        raise ValueError(f"indices must be distinct and lie in 0..{size - 1}.")
    return chosen.astype(np.int64)


def _own_key(stored: dict[str, Any] | None) -> Key:
    """The key that a log was begun with, or a secret one for a new log."""
    if stored is None:
        return secret_key()
    kind = stored["generator"].partition(",")[0]
    return jax.random.wrap_key_data(jax.numpy.array(stored["seed"], np.uint32), impl=kind)


def _open(
    output: _Output, meta: dict[str, Any], stored: dict[str, Any] | None, task: Task
) -> tuple[LogWriter, dict[str, Any] | None]:
    """The writer, ready to append, and the saved counts of its next block."""
    model = task.voter.model
    unproven = fingerprints.is_first_release(stored) and fingerprints.may_have_changed_unseen(model)
    if unproven:
        meta["model_sha256"] = fingerprints.model_sha256(model, constants=False)
    writer = LogWriter(output.path, meta, output.overwrite)
    saved = None if unproven else writer.load_partial()
    devices.require_same(
        lambda: (
            {name: meta[name] for name in (*logs.IDENTITY, "shard")}
            | {f"what they see in {output.path.name}, which they must share": (writer.done, saved)}
        )
    )
    if unproven and writer.done and not fingerprints.repeats_its_rows(task, writer.read()):
        raise writer.refusal("the model no longer gives its rows")
    if devices.is_writer():
        writer.begin()
    return writer, saved


def _fill(writer: LogWriter, saved: dict[str, Any] | None, task: Task, output: _Output) -> None:
    """Write the planned rows that are still missing."""
    planned, done, votes = task.positions, writer.done, task.procedure.votes
    last_saved = time.monotonic()

    def tick(made: int) -> None:
        nonlocal last_saved
        advance(made if votes else 0)
        signal = int(devices.agree(received()))
        if signal or time.monotonic() - last_saved >= output.checkpoint_seconds:
            if devices.is_writer():
                writer.save_partial(journal.state())
            last_saved = time.monotonic()
        if signal:
            raise _signals.Interrupted.after_saving(signal, output.overwrite)

    worth = votes or 1
    bar = progress_bar(task.procedure.kind, len(planned) * worth, output.progress, done * worth)
    with _signals.deferred() as received, bar as advance:
        while done < len(planned):
            block = planned[done : done + (saved["inputs"] if saved else task.block)]
            journal = Journal(task, block, saved)
            advance(journal.votes if votes else 0)
            columns = journal.rows(tick)
            if devices.is_writer():
                writer.append(columns, journal.seconds)
            advance(0 if votes else len(block))
            done, saved, last_saved = done + len(block), None, time.monotonic()


def _diagnose(log: logs.Log, model: NoisyModel, x: np.ndarray, labels: np.ndarray) -> logs.Log:
    """Record how a few inputs fare with less noise, which tells the causes of failure apart."""
    weights, scales, state, sigma, _ = model.operands

    def accuracy(x: Any) -> float:
        return float(np.mean(np.argmax(evaluate(model.forward, weights, state, x), -1) == labels))

    without = {"any_noise": accuracy(x)}
    if log.radii is None and any(scale is not None for scale in scales):
        noise = model.function.input_noise.draw(jax.random.key(0), x.shape, x.dtype)
        without["weight_noise"] = accuracy(x + sigma * noise)
    meta = (log.meta or {}) | {"accuracy_without": without}
    if devices.is_writer():
        _files.write_json(logs.settings_path(Path(log.name)), meta)
    return logs.Log(log.name, log.columns, meta)
