"""What a log records of its model and its random stream, so that a resume can know them again."""

import importlib.metadata
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

import smoothjax
from smoothjax import _trees, adapters, devices, inputs
from smoothjax._types import Key
from smoothjax.adapters import probe
from smoothjax.data import Split
from smoothjax.noise import NOISES, Noise, name_of
from smoothjax.results import norms
from smoothjax.results.logs import PROBED_ROWS
from smoothjax.sampling.voter import Voter

if TYPE_CHECKING:
    from smoothjax.certification.smoothed import Smoothed

_PROBED_CLASSES = 16


def describe_smoothed(g: "Smoothed", split: Split, voter: Voter) -> dict[str, Any]:
    """The settings file's entries about the noise levels, and about this model with this data."""
    model, level = g.classifier.model, g.level
    known: dict[str, Any] = {
        "training_data": g.was_trained_on(split),
        "model_source": g.classifier.expects.get("source"),
        "model_type": getattr(model, "__name__", type(model).__name__),
        "class_names": g.classifier.class_names or split.classes,
        "trained_sigma": g.provenance.sigma if g.provenance else None,
    }
    if g.denoiser:
        front = g.denoiser.at(g.input_sigma(split.input_shape), split.input_shape)
        arrays = jax.tree.leaves(front.variables)
        known["denoiser"] = g.denoiser.name
        known["denoiser_sha256"] = _trees.digest(arrays) if arrays else None
    if level is None:
        level = f"tree {_trees.digest(g.scales)[:16]}"
        known |= _describe_levels(voter)
    settings = {"sigma": g.sigma, "weight_sigma": level, "precision": g.sampling.precision}
    if g.feature_scale is not None:
        scale = inputs.broadcast_scale(g.feature_scale, split.input_shape)
        settings["feature_scale"] = _trees.digest(scale.astype(np.float32))[:16]
    return {"settings": settings, **known, **_describe_data(split, g.feature_scale, g.noise.norm)}


def describe(key: Key, voter: Voter, sample: np.ndarray) -> dict[str, Any]:
    """The settings file's entries about the model. `sample` is a fixed few of the inputs."""
    classifier, program = voter.classifier, voter.program
    packages = ("jax", "jaxlib", "flax", "numpy", "scipy")
    is_hashed = program and not program.opaque
    return {
        "generator": f"{_generator(key)}, {sample.dtype}",
        "sampler": voter.name,
        "stream_version": voter.stream_version,
        "model_runs_in": voter.runs_in,
        "model_sha256": _model_sha256(voter, sample),
        **({"model_probe": None} if classifier.architecture else _probe(voter, sample)),
        # Where the hash can be trusted, leave room for a 16-bit model on other hardware.
        "model_probe_tolerance": 5e-2 if is_hashed or classifier.architecture else 1e-3,
        "num_classes": None if voter.tally.keeps_draws else voter.output_shape[-1] or None,
        "hardware": devices.describe(),
        "versions": {"smoothjax": smoothjax.__version__}
        | {name: importlib.metadata.version(name) for name in packages},
    }


def describe_noise(noise: Noise, sigma: float) -> dict[str, Any]:
    """For a user's noise, a few numbers that tell it from another of the same name."""
    if name_of(noise) in NOISES:
        return {}
    key, level = jax.random.key(0, impl="threefry2x32"), jax.numpy.float32(sigma)
    drawn = np.asarray(noise.sample(key, (1, 1, 1024), level, noise.table(sigma)), float)
    radii = noise.radius("gaussian", np.array([0.6, 0.999]), sigma, None)
    numbers = np.abs(drawn).mean(), np.abs(drawn).max(), *radii
    return {"noise_probe": " ".join(f"{number:.4g}" for number in numbers)}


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


def _describe_data(split: Split, scale: np.ndarray | None, norm: str) -> dict[str, Any]:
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


def _describe_levels(voter: Voter) -> dict[str, Any]:
    """The settings file's entries about weight noise that was given as a tree."""
    pairs = zip(voter.operands.weights, voter.operands.scales, strict=True)
    noisy = [
        (np.asarray(w, np.float64), np.broadcast_to(s, w.shape)) for w, s in pairs if s is not None
    ]
    noise = sum(np.square(scale, dtype=np.float64).sum() for _, scale in noisy)
    weight = sum(np.square(weight).sum() for weight, _ in noisy)
    return {
        "weight_sigma_probe": levels_probe(voter.operands.scales),
        "weight_sigma_share": float(np.sqrt(noise / weight)) if weight else 0.0,
    }


def levels_probe(scales: Sequence[Any]) -> list[float]:
    """Two means of each leaf's levels. Unlike a hash, they survive another JAX's rounding."""
    rng, found = np.random.RandomState(0), []
    for scale in scales:
        levels = np.ravel(0.0 if scale is None else np.asarray(scale, np.float64))
        found += [levels.mean(), np.mean(levels * rng.exponential(size=levels.size))]
    return [float(value) for value in found]


def _model_sha256(voter: Voter, sample: np.ndarray) -> str:
    """A hash of the arrays, and of the architecture, the program or what a black box shows."""
    program, (weights, _, state, *_) = voter.program, voter.operands
    code: Any = voter.classifier.architecture
    if program:
        code = not program.opaque and program.text_sha256
        code = [code, program.constants_sha256] if program.constants_sha256 else code
    elif voter.runs_in == "host" and (box := voter.classifier.host):
        code = [box.digest, _class_numbers(voter, sample)]
    text = np.frombuffer(json.dumps(code, sort_keys=True).encode(), np.uint8)
    return _trees.digest([text, weights, state])


def _class_numbers(voter: Voter, sample: np.ndarray) -> list[int] | None:
    """The answers of a model that returns no scores, at many points between the inputs."""
    if voter.evaluate(sample[:2]).dtype.kind == "f":
        return None
    sigma, rng = np.asarray(voter.operands.sigma), np.random.RandomState(0)
    rows = probe.near(sample, 2 * sigma, int(np.clip(2**20 // sample[0].size, 64, 4096)), rng)
    others = rows[rng.permutation(len(rows))]
    mixed = np.where(sigma > 0, (rows + others) / 2, rows)
    return voter.evaluate(np.concatenate([rows, mixed])).ravel().tolist()


def _probe(voter: Voter, sample: np.ndarray) -> dict[str, list[float]]:
    """Logits at fixed noisy inputs. They show changes that no hash can, as inside a callback."""
    x, rng = sample[np.arange(PROBED_ROWS) % len(sample)], np.random.RandomState(0)
    x = (x + np.asarray(voter.operands.sigma, np.float64) * rng.normal(size=x.shape)).astype(
        x.dtype
    )
    logits = np.nan_to_num(np.asarray(voter.evaluate(x), np.float32)).reshape(PROBED_ROWS, -1)
    if logits.shape[1] == 1:  # Differences are measured against the spread within a row.
        logits = np.hstack([logits, np.roll(logits, 1)])
    probes: dict[str, np.ndarray] = {"model_probe": logits}
    if (classes := logits.shape[1]) > _PROBED_CLASSES:
        # Random sums show every class, unless a masked one swamps them. The largest logits do not
        # suffer from that.
        probes["model_probe"] = logits @ rng.normal(size=(classes, _PROBED_CLASSES))
        probes["model_probe_top"] = np.sort(logits)[:, -_PROBED_CLASSES:]
    return {name: [float(f"{v:.6g}") for v in values.flat] for name, values in probes.items()}


def obstacle(stored: dict[str, Any], voter: Voter) -> str | None:
    """Why a log from an earlier release cannot go on with this voter, if it cannot."""
    if stored.get("model_runs_in", "JAX") == "JAX" and voter.runs_in == "host":
        return (
            "it was begun on a model in JAX. If that was a PyTorch module, which now runs in "
            "PyTorch, finish it with smoothjax.from_torch(module, input_shape)"
        )
    if "model_probe" in stored:  # Release 0.1 wrote none.
        return None
    if voter.program and (voter.program.opaque or voter.program.constants_sha256):
        return "smoothjax 0.1 began it, and did not record the arrays that the model closes over"
    axes = set(adapters.output_axes(voter.classifier.noisy))
    if str(stored["settings"]["weight_sigma"]).endswith("%") and axes - {-1}:
        return "smoothjax 0.1 began it, and took relative weight noise along another axis"
    return None
