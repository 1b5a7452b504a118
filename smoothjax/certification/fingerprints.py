"""What a log records of its model and its random stream, so that a resume can know them again."""

import importlib.metadata
import json
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

import smoothjax
from smoothjax import _trees
from smoothjax._types import Key
from smoothjax.adapters.forward import evaluate
from smoothjax.backend import devices
from smoothjax.certification.journal import Journal, Task
from smoothjax.data import Split
from smoothjax.results import norms
from smoothjax.results.logs import PROBED_ROWS, Log
from smoothjax.sampling.noisy import NoisyModel
from smoothjax.sampling.voter import Voter

_PROBED_CLASSES = 16


def describe(key: Key, voter: Voter, sample: np.ndarray) -> dict[str, Any]:
    """The settings file's entries about the model. `sample` is a fixed few of the inputs."""
    classifier, program = voter.model.classifier, voter.model.forward.program
    packages = ("jax", "jaxlib", "flax", "numpy", "scipy")
    return {
        "generator": f"{_generator(key)}, {sample.dtype}",
        "sampler": voter.name,
        "stream_version": voter.sampler.stream_version,
        "model_sha256": model_sha256(voter.model),
        **({"model_probe": None} if classifier.architecture else _probe(voter.model, sample)),
        # Where the hash can be trusted, leave room for a 16-bit model on other hardware.
        "model_probe_tolerance": 1e-3 if program and program.opaque else 5e-2,
        "num_classes": voter.model.forward.num_classes,
        "trained_sigma": classifier.provenance and classifier.provenance.sigma,
        "hardware": devices.describe(),
        "versions": {"smoothjax": smoothjax.__version__}
        | {name: importlib.metadata.version(name) for name in packages},
    }


def _generator(key: Key) -> str:
    """The key's kind, with those of JAX's settings that change its draws and have been set."""
    words, settings = [str(jax.random.key_impl(key))], jax.config.values
    if not settings["jax_threefry_partitionable"]:
        words.append("not partitionable")
    if (mode := settings.get("jax_random_normal_mode", "low")) != "low":
        words.append(f"normal mode {mode}")
    if not settings.get("jax_legacy_random_uniform", True):
        words.append("new uniform")
    return ", ".join(words)


def describe_data(split: Split, scale: np.ndarray | None, norm: str) -> dict[str, Any]:
    """The settings file's entries about what a radius means, and what it does not cover."""
    units, fixed = f"{norms.LABELS[norm]} distance {split.units}", []
    if scale is not None:
        scale = np.broadcast_to(scale, split.input_shape).ravel()
        if not np.isin(scale, (0, 1)).all():
            units += ", with each feature's change divided by its scale"
        places, names = np.flatnonzero(scale == 0), split.feature_names
        if names or len(places) <= 20:
            fixed = list(dict.fromkeys(names[i] if names else f"feature {i}" for i in places))
        else:
            fixed = [f"{len(places):,} of an input's {len(scale):,} values"]
    return {"units": units, "fixed_features": fixed, "data_notes": split.notes}


def describe_levels(model: NoisyModel) -> dict[str, Any]:
    """The settings file's entries about weight noise that was given as a tree."""
    pairs = zip(model.operands.weights, model.operands.scales, strict=True)
    noisy = [
        (np.asarray(w, np.float64), np.broadcast_to(s, w.shape)) for w, s in pairs if s is not None
    ]
    noise = sum(np.square(scale, dtype=np.float64).sum() for _, scale in noisy)
    weight = sum(np.square(weight).sum() for weight, _ in noisy)
    return {
        "weight_sigma_probe": levels_probe(model.operands.scales),
        "weight_sigma_share": float(np.sqrt(noise / weight)) if weight else 0.0,
    }


def levels_probe(scales: Sequence[Any]) -> list[float]:
    """Two means of each leaf's levels. Unlike a hash, they survive another JAX's rounding."""
    rng, found = np.random.RandomState(0), []
    for scale in scales:
        levels = np.ravel(0.0 if scale is None else np.asarray(scale, np.float64))
        found += [levels.mean(), np.mean(levels * rng.exponential(size=levels.size))]
    return [float(value) for value in found]


def model_sha256(model: NoisyModel, constants: bool = True) -> str:
    """A hash of the architecture or program, the arrays, and unless left out, its constants."""
    program, (weights, _, state, *_) = model.forward.program, model.operands
    code: Any = model.classifier.architecture
    if program:
        code = not program.opaque and program.text_sha256
        code = [code, program.constants_sha256] if constants and program.constants_sha256 else code
    text = np.frombuffer(json.dumps(code, sort_keys=True).encode(), np.uint8)
    return _trees.digest([text, weights, state])


def _probe(model: NoisyModel, sample: np.ndarray) -> dict[str, list[float]]:
    """Logits at fixed noisy inputs. They show changes that no hash can, as inside a callback."""
    weights, _, state, sigma, _ = model.operands
    x, rng = sample[np.arange(PROBED_ROWS) % len(sample)], np.random.RandomState(0)
    x = (x + np.asarray(sigma, np.float64) * rng.normal(size=x.shape)).astype(x.dtype)
    logits = np.nan_to_num(np.asarray(evaluate(model.forward, weights, state, x), np.float32))
    probes: dict[str, np.ndarray] = {"model_probe": logits}
    if (classes := logits.shape[1]) > _PROBED_CLASSES:
        # Random sums show every class, unless a masked one swamps them. The largest logits do not
        # suffer from that.
        probes["model_probe"] = logits @ rng.normal(size=(classes, _PROBED_CLASSES))
        probes["model_probe_top"] = np.sort(logits)[:, -_PROBED_CLASSES:]
    return {name: [float(f"{v:.6g}") for v in values.flat] for name, values in probes.items()}


def is_first_release(stored: dict[str, Any] | None) -> bool:
    """Whether these settings are from release 0.1, which probed no model."""
    return stored is not None and "model_probe" not in stored


def may_have_changed_unseen(model: NoisyModel) -> bool:
    """Whether the model holds anything that release 0.1's hash may have missed."""
    program = model.forward.program
    return program is not None and (program.opaque or program.constants_sha256 is not None)


def repeats_its_rows(task: Task, log: Log) -> bool:
    """Whether the model gives the log's three closest votes again."""
    closeness = log["count"] if "count" in log.columns else -log["n"]
    rows = np.sort(np.argsort(closeness, kind="stable")[:3])
    again = Journal(task, np.array(task.positions)[rows]).rows()
    if "count" not in log.columns:
        return all((again[name] == log[name][rows]).all() for name in ("selected", "predict", "n"))
    # Rounding on other hardware can move a few votes.
    return bool((np.abs(again["count"] - log["count"][rows]) <= 2 + log["n"][rows] / 20_000).all())
