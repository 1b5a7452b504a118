"""A class for each pixel or token, all of which hold together (Fischer et al., 2021)."""

import dataclasses
import math
from typing import Any, ClassVar, NamedTuple

import numpy as np

from smoothjax import _checks, _logits
from smoothjax.noise import Noise
from smoothjax.procedures import base
from smoothjax.procedures.base import ESTIMATION, SELECTION, Findings, Procedure, Source
from smoothjax.statistics import quantiles
from smoothjax.statistics.decisions import ABSTAIN, MAX_VOTES

_AT_ONCE = 2**22  # counts


class CertifiedPositions(NamedTuple):
    """The result of `certify_positions`. Each field has the shape (inputs, *positions).

    Attributes:
        prediction: The class that G keeps at that position within the radius, or `ABSTAIN`.
        selected: The class that the `n0` votes chose, kept on abstention.
        count: How many of the `n` further votes were for it.
    """

    prediction: np.ndarray
    selected: np.ndarray
    count: np.ndarray  # type: ignore[assignment]


@dataclasses.dataclass(frozen=True)
class CertifyPositions(Procedure):
    """See `Smoothed.certify_positions`."""

    radius: float
    n0: int = 10
    n: int = 300
    alpha: float = 0.001

    kind, task, has_radius = "certify_positions", "positions", False
    columns: ClassVar = {
        "label": str,
        "predict": str,
        "at_radius": float,
        "n": int,
        "positions": int,
        "abstentions": int,
    }

    def __post_init__(self) -> None:
        self._set(
            radius=_checks.non_negative("radius", self.radius),
            n0=_checks.whole("n0", self.n0, maximum=MAX_VOTES),
            n=_checks.whole("n", self.n, maximum=MAX_VOTES),
            alpha=_checks.probability("alpha", self.alpha),
        )

    def run(self, source: Source) -> Findings:
        """Select each position's class, test its rate afresh, and correct for testing so many."""
        selected = source.count(SELECTION, range(self.n0)).argmax(-1)
        counts = source.count(ESTIMATION, range(self.n))
        count = np.where(np.arange(counts.shape[-1]) == selected[..., None], counts, 0).sum(-1)
        limit = base.dissent_limit(self.radius, source.sigma, source.noise)
        distinct, places = np.unique(count, return_inverse=True)
        p_values = quantiles.p_value(self.n - distinct, self.n, limit)[places]
        holds = quantiles.holm(p_values.reshape(source.size, -1), self.alpha)
        predict = np.where(holds.reshape(selected.shape), selected, ABSTAIN)
        return {"predict": predict, "selected": selected, "count": count}

    def result(self, findings: Findings) -> CertifiedPositions:
        return CertifiedPositions(findings["predict"], findings["selected"], findings["count"])

    def rows(self, findings: Findings, labels: np.ndarray | None) -> Findings:
        masks = findings["predict"].reshape(len(findings["predict"]), -1)
        return {
            "label": [*map(packed, np.full_like(masks, -1) if labels is None else labels)],
            "predict": [*map(packed, masks)],
            "at_radius": np.full(len(masks), self.radius),
            "n": np.full(len(masks), self.n),
            "positions": np.full(len(masks), masks.shape[1]),
            "abstentions": np.count_nonzero(masks == ABSTAIN, 1),
        }

    def scores(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return (_logits.classes_of(outputs) == labels)[labels >= 0]

    def most_inputs(self, output_shape: tuple[int, ...]) -> int:
        return max(1, _AT_ONCE // (math.prod(output_shape[:-1]) * (output_shape[-1] or 32)))

    def check(self, sigma: float | None, noise: Noise) -> None:
        if sigma is not None:
            base.dissent_limit(self.radius, _checks.positive("sigma", sigma), noise)

    def check_output(self, shape: tuple[int, ...], sigma: Any, noise: Noise) -> None:
        if len(shape) < 2 or shape[-1] == 1:
            raise ValueError(
                "Positions need logits of shape (batch, positions..., classes), with at least two "
                f"classes; got {shape} for each input. For a single logit z, return [0, z]. For "
                "one class an input, use certify."
            )
        limit, positions = base.dissent_limit(self.radius, sigma, noise), math.prod(shape[:-1])
        if self.n < (needed := quantiles.least_trials(limit, self.alpha / positions)):
            raise ValueError(
                f"n={self.n} votes cannot certify radius {self.radius:g} on {positions:,} "
                f"positions at sigma={sigma:g} and alpha={self.alpha:g}. Use n >= {needed}, a "
                "smaller radius or a larger sigma."
            )

    def check_labels(self, labels: np.ndarray, output_shape: tuple[int, ...]) -> None:
        _logits.check_masks(labels, output_shape)

    @property
    def votes(self) -> int:
        return self.n0 + self.n

    @classmethod
    def only_radii(cls, settings: Any, columns: Findings) -> list[float]:
        return base.only_radius(settings, columns)


def packed(mask: np.ndarray) -> str:
    """A mask as runs in row-major order, such as "5x0 3x2" for five 0s and then three 2s."""
    flat = mask.ravel()
    starts = np.flatnonzero(np.append(True, flat[1:] != flat[:-1]))
    runs = zip(np.diff(starts, append=len(flat)).tolist(), flat[starts].tolist(), strict=True)
    return " ".join(f"{length}x{value}" for length, value in runs)


def unpacked(text: str, positions: int) -> np.ndarray:
    """The inverse of `packed`, as a flat array of this many positions."""
    lengths, values = np.array([run.split("x") for run in text.split()], np.int64).T
    if lengths.sum() != positions or values.min() < ABSTAIN or values.max() >= _checks.MAX_CLASSES:
        raise ValueError(f"it is no mask of {positions:,} positions")
    return values.repeat(lengths)
