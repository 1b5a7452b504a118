"""The numbers that a report gives for logs."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from smoothjax import _checks
from smoothjax.procedures import PROCEDURES, Procedure
from smoothjax.results import norms
from smoothjax.results.logs import Log
from smoothjax.statistics import confidence
from smoothjax.statistics.decisions import ABSTAIN

DEFAULT_RADII = (0.0, 0.25, 0.5, 0.75, 1.0, 1.25, 1.5)
_LINF_RADII = tuple(levels / 255 for levels in (0, 1, 2, 4, 8, 16))
_UNKNOWN_UNITS = "L2 distance in the units of the certified inputs (not recorded in this log)"


def certified_accuracy(log: Log, radii: Sequence[float] | np.ndarray) -> np.ndarray:
    """The share of inputs that are correct with a radius of at least r, for each r.

    NaN where the log cannot tell: one with early stopping answers for its own radii only.
    """
    wanted = np.asarray(radii, np.float64)
    if not log.has_radius or not len(log) or not log.has_labels:
        return np.full(wanted.shape, np.nan)
    ordered, own = np.sort(log["radius"][log["correct"]]), np.array(log.radii or [np.nan])
    if log.radii is not None:  # 3 * 0.1 stands for 0.3.
        near = np.isclose(wanted[..., None], own, rtol=1e-12, atol=0)
        wanted = np.where(near.any(-1), own[near.argmax(-1)], np.nan)
    shares = (len(ordered) - np.searchsorted(ordered, wanted)) / len(log)
    return np.where(np.isnan(wanted), np.nan, shares)


def average_radius(log: Log) -> float | None:
    """ACR: the mean of `correct * radius`. Only a full `certify` log has one."""
    if not log.is_full or not len(log) or not log.has_labels:
        return None
    return float(np.mean(log["radius"] * log["correct"]))


def envelope(logs: Sequence[Log], radii: Sequence[float] | np.ndarray) -> np.ndarray:
    """At each radius, the best of the logs' curves. It is no single classifier, and has no ACR."""
    return np.fmax.reduce([certified_accuracy(log, radii) for log in logs])


def radius_cap(log: Log) -> float | None:
    """The radius of a unanimous vote. Where that is not known, the largest radius if it recurs."""
    if (cap := log.cap) is not None:
        return cap
    if not log.is_full or not len(log):
        return None
    largest = float(log["radius"].max())
    return largest if largest and np.count_nonzero(log["radius"] == largest) > 1 else None


def _listed(values: np.ndarray) -> list[float | None]:
    return [None if np.isnan(value) else value for value in values.tolist()]


def interval(share: float | None, size: int, level: float) -> list[float] | None:
    """The Clopper-Pearson interval of a share of `size` inputs."""
    if share is None:
        return None
    hits, tail = round(share * size), (1 - level) / 2
    bounds = confidence.lower_bound(hits, size, tail), confidence.upper_bound(hits, size, tail)
    return [float(bound) for bound in bounds]


def default_radii(logs: Sequence[Log]) -> list[float]:
    """Up to seven round radii within the reach of sigma and n, and those of early stopping."""
    own = {radius for log in logs for radius in log.radii or ()}
    full = [log for log in logs if log.is_full]
    if any(log.norm == "linf" for log in full):
        return sorted(own | set(_LINF_RADII))
    reach = max((radius_cap(log) or log["radius"].max(initial=0) for log in full), default=0)
    if not reach:
        return sorted(own | set(DEFAULT_RADII if full else ()))
    unit = 10.0 ** math.floor(math.log10(reach / 8))
    step = next(size * unit for size in (1, 2.5, 5, 10) if 8 * size * unit > reach)
    return sorted(own | {float(f"{i * step:.3g}") for i in range(7) if i * step <= reach})


def units(log: Log) -> str:
    """What a radius of 1 means, as a phrase that begins with the norm."""
    scale = (log.meta or {}).get("units", _UNKNOWN_UNITS).partition(" ")[2]
    origin = f", converted from {norms.LABELS[log.converted[0]]}" if log.converted else ""
    return f"{norms.LABELS[log.norm]} {scale}{origin}"


def overview(log: Log) -> dict[str, Any]:
    """The entries of a summary that every kind of log has."""
    return {
        "log": log.name,
        "kind": log.kind,
        "finished": log.finished,
        "planned": log.planned,
        "examples": len(log),
        "units": units(log),
        "noise": log.noise,
        "norm": log.norm,
        "settings": log.settings,
        "notes": _notes(log),
    }


def summarize(log: Log, radii: Sequence[float] | None, level: float) -> dict[str, Any]:
    """The results of a log with a class for each input, and with labels."""
    level = _checks.probability("level", level)
    radii = default_radii([log]) if radii is None else radii
    radii = _checks.radii(list(radii)) if len(radii) else []
    shares, cap = _listed(certified_accuracy(log, radii)), radius_cap(log)
    per_class = []
    for label in np.unique(log["label"]).tolist():
        rows = log["label"] == label
        part = dataclasses.replace(log, columns={k: v[rows] for k, v in log.columns.items()})
        per_class.append({"label": label, "name": log.class_name(label)} | _basics(part, radii))
    return overview(log) | {
        "radii": radii,
        **_basics(log, radii),
        "plain_accuracy": log.plain_score,
        "intervals": [interval(share, len(log), level) for share in shares],
        "interval_level": level,
        "majority_baseline": max((part["examples"] / len(log) for part in per_class), default=None),
        "radius_cap": cap,
        "past_cap": [cap is not None and radius > cap for radius in radii],
        "per_class": per_class,
    }


def _basics(log: Log, radii: Sequence[float]) -> dict[str, Any]:
    return {
        "examples": len(log),
        "accuracy": float(log["correct"].mean()) if log.radii is None and len(log) else None,
        "abstentions": int(np.count_nonzero(log["predict"] == ABSTAIN)),
        "acr": average_radius(log),
        "certified_accuracy": _listed(certified_accuracy(log, radii)),
    }


def _notes(log: Log) -> list[str]:
    notes = []
    if log.cut_off:
        notes.append("Unfinished: the last line is cut off and was left out.")
    if log.planned is not None and len(log) < log.planned:
        notes.append(f"Unfinished: {len(log):,} of {log.planned:,} planned inputs.")
    elif not len(log):
        notes.append("Unfinished: it has no rows yet.")
    if log.meta and log.meta.get("training_data"):
        seen = "validated" if log.meta.get("split") == "val" else "trained"
        notes.append(f"The model was {seen} on these examples, so this is no test accuracy.")
    if denoiser := (log.meta or {}).get("denoiser"):
        notes.append(f"The model is behind the denoiser {denoiser}.")
    if fixed := (log.meta or {}).get("fixed_features"):
        notes.append(
            f"The certificates do not cover a change in these fixed features: {', '.join(fixed)}."
        )
    notes += (log.meta or {}).get("data_notes", [])
    if shares_all_draws(log) and len(log) > max(64, log.settings["n"] / 2):
        notes.append("All inputs shared their noise, so the intervals are too narrow for this n.")
    if before := (log.meta or {}).get("recomputed"):
        changes = (f"{k}={log.settings[k]} (the run had {old})" for k, old in before.items())
        notes.append(f"Radii recomputed from the stored votes with {' and '.join(changes)}.")
    if k := log.settings.get("k"):
        notes.append(
            f"Top-{k}: an input counts as correct where its label is certified to be among the {k} "
            "likeliest classes, and otherwise as an abstention."
        )
    if (note := PROCEDURES.get(log.kind, Procedure).note) and log.has_labels:
        notes.append(note)
    if log.meta and log.meta["shard"][1] > 1:
        notes.append(
            "Shard {}/{} of a larger run; join them with `smoothjax report --merge`.".format(
                *log.meta["shard"]
            )
        )
    if cause := likely_cause(log):
        notes.append(cause)
    return notes


def shares_all_draws(log: Log) -> bool:
    """Whether all of the log's inputs had the same noise, and not only those of one group."""
    meta = log.meta or {}
    return meta.get("sampler", "reference") != "reference" and not meta.get("group_size")


def least_radius(log: Log) -> float:
    """The radius that an input must reach, or else abstain."""
    return log.radii[0] if log.radii else 0


def likely_cause(log: Log) -> str | None:
    """One line on why nearly every input abstains or is wrong, if that is so."""
    if len(log) < 5 or log.task != "classes" or not log.has_labels:
        return None
    abstained = np.mean(log["predict"] == ABSTAIN)
    chance = np.unique(log["label"], return_counts=True)[1].max() / len(log)
    if log["correct"].mean() > min(0.25, 1.5 * chance):
        return None
    meta, settings = log.meta or {}, log.settings
    sigma, trained = settings.get("sigma"), meta.get("trained_sigma")
    quiet = meta.get("accuracy_without", {})
    if quiet.get("weight_noise", 0) > 0.4:
        cause = (
            f"the weight noise ({settings['weight_sigma']}) is too large; lower it, or use "
            "`smoothjax certify --weight-sigma auto`"
        )
    elif (
        sigma
        and trained is not None
        and "denoiser" not in meta
        and not trained / 1.5 <= sigma <= trained * 1.5
    ):
        cause = f"a sigma mismatch: sigma={sigma:g}, for a model trained at {trained:g}"
    elif quiet.get("any_noise", 1) <= 0.4:
        cause = "the model is wrong even without noise; check its normalisation and the labels"
    elif radius := least_radius(log):
        cause = f"radius {radius:g} is too large for this sigma and n"
    elif abstained > 0.5 and settings.get("n", 1000) < 100:
        cause = f"n={settings['n']} is too small"
    elif "any_noise" in quiet:
        cause = f"sigma={sigma:g} is too large for this model; use a denoiser, or train under it"
    else:
        cause = "weight noise too large, a sigma mismatch with training, or n too small"
    what = "abstains" if abstained > 0.9 else "abstains or is wrong"
    return f"Almost every input {what}. Likely cause: {cause}."


def on_the_same_inputs(logs: Sequence[Log]) -> bool:
    """Whether the logs hold the same examples, as far as their rows and settings tell."""
    examples = {frozenset(zip(g["idx"].tolist(), map(str, g["label"]), strict=True)) for g in logs}
    # A digest covers the planned inputs of all shards, in their order.
    digests = {(str(g.meta["indices"]), g.meta["data_sha256"]) for g in logs if g.meta}
    return len(examples) == 1 and len(digests) == len(dict(digests))


def comparison_notes(logs: Sequence[Log]) -> list[str]:
    """What keeps these logs from being compared like for like."""
    notes = []
    for name in ("n", "alpha", "formula", "runner_up", "k"):
        values = {log.settings[name] for log in logs if name in log.settings}
        if len(values) > 1:
            notes.append(f"The logs differ in {name}: {', '.join(map(str, sorted(values)))}.")
    if any(log.meta for log in logs) and not all(log.meta for log in logs):
        notes.append("Some logs record no settings, so their n, alpha and formula may differ.")
    if len(kinds := dict.fromkeys(log.noise for log in logs)) > 1:
        notes.append(f"The logs differ in noise: {', '.join(kinds)}.")
    if not on_the_same_inputs(logs):
        sizes = ", ".join(dict.fromkeys(f"{len(log):,}" for log in logs))
        notes.append(f"The logs cover different inputs ({sizes} examples); mind the intervals.")
    return notes
