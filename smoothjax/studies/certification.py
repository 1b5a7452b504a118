"""Certifying a whole data set into a log that can be resumed."""

import contextlib
import importlib.metadata
import json
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

import smoothjax
from smoothjax import _checks, _files, _signals, _trees
from smoothjax.backend import devices
from smoothjax._progress import progress_bar
from smoothjax.data.splits import UNIT_RANGE, Split, as_split
from smoothjax.models import registry
from smoothjax.results import logs, metrics
from smoothjax.results.writing import LogWriter
from smoothjax.smoothing import inputs, levels
from smoothjax.smoothing.classifier import evaluate
from smoothjax.smoothing.decisions import Rule
from smoothjax.smoothing.samplers import STREAM_VERSION
from smoothjax.smoothing.samplers.base import Layout
from smoothjax.smoothing.voter import Voter, streams
from smoothjax.studies import procedures
from smoothjax.studies.journal import Journal


def certify_dataset(
    key: jax.Array,
    model: Any,
    params: Any,
    data: Any,
    out: _files.PathLike,
    *,
    sigma: float,
    weight_sigma: Any,
    n0: int = 100,
    n: int = 100_000,
    alpha: float = 0.001,
    formula: str = "gaussian",
    runner_up: bool = False,
    radius: float | None = None,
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
) -> logs.Log:
    """Certify a data set of any size, a block at a time, into the log `out`.

    The same call again resumes, with any batch size and devices, and ends with the rows of an
    unbroken run. Other settings, weights or data are refused. See `certify` for most arguments.

    Args:
        data: A pair (x, labels), or a split from `load_dataset`.
        weight_sigma: As in `certify`, or a relative level such as "2%".
        radius: Decide this one radius as `certify_at` does, with at most `n` votes.
        predict: Record predictions only, as `predict` does.
        indices: The examples to certify; by default all.
        shard: (I, K) takes every K-th of them, starting at I. I may count from 0 or from 1.
        overwrite: Replace what `out` holds.
        checkpoint_seconds: How often the counts of an unfinished block are saved.
        info: Further JSON values for the settings file.
    """
    if (predict or radius is not None) and (formula != "gaussian" or runner_up):
        raise ValueError("formula and runner_up apply to full certification, not to one radius.")
    if predict and radius is not None:
        raise ValueError("Choose either predict or a radius, not both.")
    if predict:
        procedure = procedures.predicting(sigma, n, alpha)
    elif radius is not None:
        procedure = procedures.certifying_at(radius, sigma, n0, n, alpha)
    else:
        procedure = procedures.certifying(sigma, n0, Rule(n, alpha, formula, runner_up))
    key, split, path = inputs.as_key(key), as_split(data), Path(out)
    chosen = _as_indices(indices, len(split))
    shards = _checks.whole("The number of shards", shard[1], maximum=len(chosen))
    first = _checks.whole("The shard's number", shard[0], 0, shards) % shards
    if isinstance(weight_sigma, str | int | float):
        level = levels.parse_level(weight_sigma)
        weight_sigma = levels.level_to_sigma(level, model if params is None else params)
    else:
        level = None

    with contextlib.ExitStack() as stack:
        if devices.is_writer():
            stack.enter_context(claim(path))
        sample = chosen[np.arange(min(16, len(chosen))) * len(chosen) // min(16, len(chosen))]
        data_sha256 = split.digest(chosen, _inspector(model, procedure.settings["sigma"]))
        voter = Voter(
            model, params, split.inputs(sample), sigma=sigma, weight_sigma=weight_sigma,
            sampler=sampler, batch_size=batch_size, precision=precision,
        )  # fmt: skip
        inputs.as_labels(split.labels, len(split), voter.classifier.num_classes)
        if level is None:
            level = f"tree {_trees.digest(voter.scales)[:16]}"
        meta = {
            "format_version": logs.FORMAT_VERSION,
            "kind": procedure.kind,
            "settings": procedure.settings | {"weight_sigma": level, "precision": precision},
            "seed": jax.random.key_data(key).tolist(),
            "indices": logs.pack_indices(chosen),
            "shard": [first, shards],
            "data_sha256": data_sha256,
            "units": "L2 distance in the inputs' own units"
            if split.input_range != UNIT_RANGE
            else "L2 distance between images with pixels in [0, 1]",
            **_describe(key, voter),
            **(info or {}),
        }
        writer = LogWriter(path, json.loads(json.dumps(meta)), overwrite)
        saved = writer.load_partial()
        if devices.agree(writer.done) != -devices.agree(-writer.done):
            raise ValueError(f"The hosts see different contents in {path}. They must share it.")
        if devices.is_writer():
            writer.begin()
        worked = writer.done < len(logs.planned_indices(meta))
        _fill(writer, saved, voter, key, split, procedure, checkpoint_seconds, progress)
        devices.agree(0)
        log = logs.read_log(path)
        if worked and metrics.likely_cause(log):
            log = _diagnose(log, path, voter, split.labels[sample])
            warnings.warn(str(metrics.likely_cause(log)), _checks.SmoothjaxWarning, stacklevel=2)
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


def _inspector(model: Any, sigma: float) -> Callable[[np.ndarray], None]:
    """A check for each block of inputs, so that a bad one stops the run before it starts."""
    provenance = model.provenance if registry.is_builtin(model) else None

    def inspect(x: np.ndarray) -> None:
        if provenance:
            inputs.check_shape(provenance, x.shape[1:])
            if message := inputs.range_mismatch(provenance, x):
                raise ValueError(message)
        inputs.check_values(x, sigma)

    return inspect


def _describe(key: jax.Array, voter: Voter) -> dict[str, Any]:
    classifier = voter.classifier
    program = classifier.forward.identity
    architecture = registry.describe(classifier.model) or (isinstance(program, str) and program)
    text = np.frombuffer(json.dumps(architecture, sort_keys=True).encode(), np.uint8)
    provenance = classifier.model.provenance if registry.is_builtin(classifier.model) else None
    layout = "" if jax.config.jax_threefry_partitionable else ", not partitionable"  # type: ignore[attr-defined]
    packages = ("jax", "jaxlib", "flax", "numpy", "scipy")
    return {
        "generator": f"{jax.random.key_impl(key)}{layout}, {voter.x.dtype}",
        "sampler": voter.sampler_name,
        "stream_version": STREAM_VERSION,
        "model_sha256": _trees.digest([text, classifier.weights, classifier.state]),
        "num_classes": classifier.num_classes,
        "trained_sigma": provenance and provenance.sigma,
        "hardware": devices.describe(),
        "versions": {"smoothjax": smoothjax.__version__}
        | {name: importlib.metadata.version(name) for name in packages},
    }


def _fill(
    writer: LogWriter,
    saved: dict[str, Any] | None,
    voter: Voter,
    key: jax.Array,
    split: Split,
    procedure: procedures.Procedure,
    checkpoint_seconds: float,
    progress: bool,
) -> None:
    """Write the planned rows that are still missing."""
    planned, done, keys = logs.planned_indices(writer.meta), writer.done, streams(key)
    full = voter.layout(len(planned), procedure.settings["n"])
    # With early stopping, a large block keeps the batches full as inputs drop out.
    size = full.inputs if procedure.votes else max(full.inputs, 256)
    worth, last_saved = procedure.votes or 1, time.monotonic()

    def layout_for(rows: int, votes: int) -> Layout:
        return full if procedure.votes else voter.shrunk_layout(size, rows, votes)

    def tick(journal: Journal, votes: int) -> None:
        nonlocal last_saved
        advance(votes if procedure.votes else 0)
        signal = int(devices.agree(received()))
        if signal or time.monotonic() - last_saved >= checkpoint_seconds:
            if devices.is_writer():
                writer.save_partial(journal.state())
            last_saved = time.monotonic()
        if signal:
            raise _signals.Interrupted(signal)

    bar = progress_bar(procedure.kind, len(planned) * worth, progress, done * worth)
    with _signals.deferred() as received, bar as advance:
        while done < len(planned):
            ids = planned[done : done + (saved["inputs"] if saved else size)]
            journal = Journal(voter, keys, split.inputs(ids), ids, layout_for, tick, saved)
            advance(journal.votes if procedure.votes else 0)
            columns = procedure.run(journal.count, np.arange(len(ids)))
            labels = split.labels[ids]
            columns |= {"idx": ids, "label": labels, "correct": columns["predict"] == labels}
            if devices.is_writer():
                writer.append(columns, journal.seconds)
            advance(0 if procedure.votes else len(ids))
            done, saved, last_saved = done + len(ids), None, time.monotonic()


def _diagnose(log: logs.Log, path: Path, voter: Voter, labels: np.ndarray) -> logs.Log:
    """Record how a few inputs fare with less noise, which tells the causes of failure apart."""
    classifier, x = voter.classifier, voter.x
    noisy = x + voter.sigma * jax.random.normal(jax.random.key(0), x.shape, x.dtype)

    def accuracy(x: Any) -> float:
        logits = evaluate(classifier.forward, classifier.weights, classifier.state, x)
        return float(np.mean(np.argmax(logits, -1) == labels))

    without = {"any_noise": accuracy(x)}
    if log.kind != "certify_at" and any(scale is not None for scale in voter.scales):
        without["weight_noise"] = accuracy(noisy)
    meta = (log.meta or {}) | {"accuracy_without": without}
    if devices.is_writer():
        _files.write_json(logs.settings_path(path), meta)
    return logs.Log(log.name, log.columns, meta)
