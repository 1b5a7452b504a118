"""What a log records of its model and its random stream, so that a resume can know them again."""

import importlib.metadata
import json
from typing import Any

import jax
import numpy as np

import smoothjax
from smoothjax import _trees
from smoothjax._types import Key
from smoothjax.adapters.forward import evaluate
from smoothjax.backend import devices
from smoothjax.certification.journal import Journal, Task
from smoothjax.results import Log
from smoothjax.sampling.noisy import NoisyModel
from smoothjax.sampling.voter import Voter

_PROBED_ROWS, _PROBED_CLASSES = 8, 16


def describe(key: Key, voter: Voter, sample: np.ndarray) -> dict[str, Any]:
    """The settings file's entries about the model. `sample` is a fixed few of the inputs."""
    classifier, program = voter.model.classifier, voter.model.forward.program
    layout = "" if jax.config.jax_threefry_partitionable else ", not partitionable"  # type: ignore[attr-defined]
    packages = ("jax", "jaxlib", "flax", "numpy", "scipy")
    return {
        "generator": f"{jax.random.key_impl(key)}{layout}, {sample.dtype}",
        "sampler": voter.name,
        "stream_version": voter.sampler.stream_version,
        "model_sha256": model_sha256(voter.model),
        "model_probe": None if classifier.architecture else _probe(voter.model, sample),
        # Where the hash can be trusted, leave room for a 16-bit model on other hardware.
        "model_probe_tolerance": 1e-3 if program and program.opaque else 5e-2,
        "num_classes": voter.model.forward.num_classes,
        "trained_sigma": classifier.provenance and classifier.provenance.sigma,
        "hardware": devices.describe(),
        "versions": {"smoothjax": smoothjax.__version__}
        | {name: importlib.metadata.version(name) for name in packages},
    }


def model_sha256(model: NoisyModel, constants: bool = True) -> str:
    """A hash of the architecture or program, the arrays, and unless left out, its constants."""
    program, (weights, _, state, *_) = model.forward.program, model.operands
    code: Any = model.classifier.architecture
    if program:
        code = not program.opaque and program.text_sha256
        code = [code, program.constants_sha256] if constants and program.constants_sha256 else code
    text = np.frombuffer(json.dumps(code, sort_keys=True).encode(), np.uint8)
    return _trees.digest([text, weights, state])


def _probe(model: NoisyModel, sample: np.ndarray) -> list[float]:
    """Logits at fixed noisy inputs. They show changes that no hash can, as inside a callback."""
    weights, _, state, sigma, _ = model.operands
    x, rng = sample[np.arange(_PROBED_ROWS) % len(sample)], np.random.RandomState(0)
    x = (x + float(sigma) * rng.normal(size=x.shape)).astype(x.dtype)
    logits = np.nan_to_num(np.asarray(evaluate(model.forward, weights, state, x), np.float32))
    if (classes := logits.shape[1]) > _PROBED_CLASSES:
        logits = logits @ rng.normal(size=(classes, _PROBED_CLASSES))
    return [float(f"{value:.6g}") for value in logits.ravel()]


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
    rows = np.argsort(closeness, kind="stable")[:3]
    again = Journal(task, log["idx"][rows]).rows()
    if "count" not in log.columns:
        return all((again[name] == log[name][rows]).all() for name in ("selected", "predict", "n"))
    # Rounding on other hardware can move a few votes.
    return bool((np.abs(again["count"] - log["count"][rows]) <= 2 + log["n"][rows] / 20_000).all())
