"""Estimating, from a few votes at several noise levels, which sigma suits a model."""

import time
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from smoothjax import _checks, _logits
from smoothjax._progress import progress_bar
from smoothjax._types import Key, Model, Params, WeightSigma
from smoothjax.certification.smoothed import Smoothed
from smoothjax.checkpoints.denoisers import load_denoiser
from smoothjax.data import Split
from smoothjax.data.splits import as_split
from smoothjax.procedures import Certify

_SECONDS = 60  # that all the votes should take, unless even the fewest take longer
_FEWEST, _MOST = (24, 8), (500, 256)  # examples, and votes on each
_KEPT = 0.75  # the share of the clean accuracy that a recommended sigma keeps


class Level(NamedTuple):
    """Estimates for one sigma. They certify nothing.

    Attributes:
        accuracy: The share of inputs whose commonest vote is right.
        radius: The median radius that the vote rates of those inputs would give.
        average_radius: The mean of that radius over all inputs, with 0 for a wrong one.
        largest_radius: The most that 100,000 votes can certify.
        votes_per_second: On this hardware, once any compiling is done.
    """

    sigma: float
    accuracy: float
    radius: float
    average_radius: float
    largest_radius: float
    votes_per_second: float


class Scan(NamedTuple):
    """The result of `scan`.

    Attributes:
        clean_accuracy: The model's own, without noise or denoiser. Where there are no labels, its
            answers stand in for them, and this is None.
        recommended: The sigma with the largest average radius, among those at which G keeps three
            quarters of the clean accuracy. It is None if none does.
    """

    levels: list[Level]
    clean_accuracy: float | None
    recommended: float | None
    examples: int
    votes: int


def scan(
    key: Key,
    model: Model,
    params: Params,
    data: Any,
    sigmas: Sequence[float] | None = None,
    *,
    weight_sigma: WeightSigma = 0,
    denoiser: Any = None,
    examples: int | None = None,
    votes: int | None = None,
    progress: bool = False,
    **options: Any,
) -> Scan:
    """Take a few votes on a sample of inputs at each sigma, and recommend one.

    Give it training or validation data: a sigma that is chosen on the test set has seen it.

    Args:
        data: A pair (x, labels), x alone, or a split from `load_dataset`.
        sigmas: By default 0.06 to 1 for images, and otherwise such multiples of a typical
            feature's standard deviation.
        examples: How many inputs to take. By default this and `votes` fill about a minute.
        options: They go to `Smoothed`.
    """
    split, denoiser = as_split(data, labelled=False), denoiser and load_denoiser(denoiser)
    if split.task != "classes":
        raise ValueError(f"scan needs one class for each input, and the labels are {split.task}.")
    sigmas = _usual_sigmas(split) if sigmas is None else sigmas
    if np.ndim(sigmas) != 1 or not len(sigmas):
        raise ValueError(f"sigmas must be a non-empty list, such as [0.25, 0.5]; got {sigmas!r}.")
    sigmas = sorted({_checks.positive("sigma", sigma) for sigma in sigmas})

    def smoothed(sigma: float, denoiser: Any = denoiser) -> Smoothed:
        g = Smoothed(model, params, sigma, weight_sigma, denoiser=denoiser, **options)
        return g.for_data(split)

    def count(g: Smoothed, x: np.ndarray, votes: int) -> tuple[Any, float]:
        began = time.perf_counter()
        return g.sample_votes(key, x, votes), len(x) * votes / (time.perf_counter() - began)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "sigma=.* but the")  # Other levels are the point here.
        g, trial = smoothed(sigmas[0]), split.inputs(split.evenly_spaced(4))
        rate = max(count(g, trial, 2)[1] for _ in range(2))
        rate = max(count(g, trial, 256)[1] for _ in range(2)) if rate > 1000 else rate
        size, votes = _effort(rate * _SECONDS / len(sigmas), examples, votes)
        x = split.inputs(rows := split.evenly_spaced(size))
        plain = smoothed(sigmas[0], None).voter(x)
        answers = _answers(plain.evaluate, x)
        y = (
            _logits.as_labels(split.labels[rows], len(x), plain.num_classes)
            if split.has_labels
            else answers
        )
        levels: list[Level] = []
        with progress_bar("scan", len(sigmas), progress) as advance:
            for sigma in sigmas:
                g = smoothed(sigma)
                g.voter(x)
                counts, speed = count(g, x, votes)
                if not levels and rate > 100:  # That call compiled, and another costs little.
                    counts, speed = count(g, x, votes)
                levels.append(_level(g, counts, y, votes, speed))
                advance(1)
    clean = float(np.mean(answers == y))
    good = [level for level in levels if level.accuracy >= _KEPT * clean and level.radius]
    best = max(good, key=lambda level: level.average_radius).sigma if good else None
    return Scan(levels, clean if split.has_labels else None, best, len(x), votes)


def _usual_sigmas(split: Split) -> list[float]:
    usual = [0.06, 0.12, 0.25, 0.5, 1.0]
    if split.input_range:
        return usual
    spreads = split.inputs(split.evenly_spaced(1000)).std(0)
    varying = spreads[(spreads > 0) & (True if split.fixed is None else ~split.fixed)]
    typical = float(np.median(varying)) if varying.size else 1
    return [float(f"{typical * sigma:.2g}") for sigma in usual]


def _effort(affordable: float, examples: int | None, votes: int | None) -> tuple[int, int]:
    """The examples and the votes on each, if about this many votes are `affordable`."""
    side = np.sqrt(affordable / 3)
    size, each = np.clip([3 * side, side], _FEWEST, _MOST).astype(int).tolist()
    size = size if examples is None else _checks.whole("examples", examples)
    return size, each if votes is None else _checks.whole("votes", votes, 2)


def _answers(evaluate: Any, x: np.ndarray) -> np.ndarray:
    outputs = np.concatenate([evaluate(x[first : first + 32]) for first in range(0, len(x), 32)])
    return _logits.classes_of(outputs)


def _level(g: Smoothed, counts: np.ndarray, y: np.ndarray, votes: int, speed: float) -> Level:
    right = counts.argmax(1) == y
    rates = (counts.max(1) + 0.5) / (votes + 1)  # A few unanimous votes do not show a rate of 1.
    radii = np.where(right, g.noise.radius("gaussian", rates, g.sigma, None), 0)
    typical = float(np.median(radii[right])) if right.any() else 0.0
    largest = Certify().cap(g.sigma, g.noise)
    return Level(g.sigma, float(right.mean()), typical, float(radii.mean()), largest, speed)
