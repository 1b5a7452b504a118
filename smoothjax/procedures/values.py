"""The interval that the median of a model's outputs cannot leave (Chiang et al., 2020).

If outputs above some value are rarer than the noise's `dissent_limit`, they stay a minority
everywhere within the radius, and so the median stays at or below that value.
"""

import dataclasses
import math
from typing import Any, ClassVar, NamedTuple

import numpy as np

from smoothjax import _checks, _logits
from smoothjax.noise import Noise
from smoothjax.procedures import base
from smoothjax.procedures.base import ESTIMATION, Findings, Procedure, Source
from smoothjax.statistics import quantiles

MAX_VALUES = 2**26  # outputs that are kept for one input. They and their sorted copy take 1 GiB.
_AT_ONCE = 2**22


class CertifiedValues(NamedTuple):
    """The result of `certify_values`. Each field is shaped as the model's output.

    Attributes:
        median: The median of the votes, which estimates G(x).
        lower: Everywhere within the radius, G is at least this.
        upper: Everywhere within the radius, G is at most this.
    """

    median: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


@dataclasses.dataclass(frozen=True)
class CertifyValues(Procedure):
    """See `Smoothed.certify_values`."""

    radius: float
    n: int = 10_000
    alpha: float = 0.001

    kind, task, tally, has_radius = "certify_values", "values", "values", False
    columns: ClassVar = dict.fromkeys(("label", "predict", "lower", "upper"), list) | {
        "at_radius": float,
        "n": int,
    }

    def __post_init__(self) -> None:
        self._set(
            radius=_checks.non_negative("radius", self.radius),
            n=_checks.whole("n", self.n),
            alpha=_checks.probability("alpha", self.alpha),
        )

    def run(self, source: Source) -> Findings:
        outside = self._outside(source.output_shape, source.sigma, source.noise)
        outputs = np.moveaxis(source.count(ESTIMATION, range(self.n)), 1, -1)
        lower, median, upper = quantiles.trimmed_range(outputs, outside)
        return {
            "predict": median,
            "lower": lower,
            "upper": upper,
            "at_radius": np.full(source.size, self.radius),
            "n": np.full(source.size, self.n),
        }

    def _outside(self, shape: tuple[int, ...], sigma: float, noise: Noise) -> int:
        """How many votes may lie beyond each end. All ends of all outputs share alpha."""
        limit = base.dissent_limit(self.radius, sigma, noise)
        level = self.alpha / 2 / math.prod(shape)
        if (outside := quantiles.most_misses(self.n, limit, level)) < 0:
            raise ValueError(
                f"n={self.n} votes cannot certify radius {self.radius:g} at sigma={sigma:g} and "
                f"alpha={self.alpha:g}. Use n >= {quantiles.least_trials(limit, level)}, a smaller "
                "radius or a larger sigma."
            )
        return outside

    def result(self, findings: Findings) -> CertifiedValues:
        return CertifiedValues(findings["predict"], findings["lower"], findings["upper"])

    def rows(self, findings: Findings, labels: np.ndarray | None) -> Findings:
        median = findings["predict"]
        return findings | {"label": np.full_like(median, np.nan) if labels is None else labels}

    def scores(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.abs(outputs.reshape(labels.shape) - labels)

    def most_inputs(self, output_shape: tuple[int, ...]) -> int:
        return max(1, _AT_ONCE // (self.n * math.prod(output_shape)))

    def check(self, sigma: float | None, noise: Noise) -> None:
        if sigma is not None:
            base.dissent_limit(self.radius, _checks.positive("sigma", sigma), noise)

    def check_output(self, shape: tuple[int, ...], sigma: Any, noise: Noise) -> None:
        if self.n * (outputs := math.prod(shape)) > MAX_VALUES:
            raise ValueError(
                f"All n={self.n:,} votes on an input are kept, each with {outputs:,} outputs, and "
                f"the limit on memory is {MAX_VALUES:,} numbers. Use n <= "
                f"{MAX_VALUES // outputs:,}, or fewer outputs."
            )
        self._outside(shape, sigma, noise)

    def check_labels(self, labels: np.ndarray, output_shape: tuple[int, ...]) -> None:
        _logits.check_targets(labels, output_shape)

    @classmethod
    def only_radii(cls, settings: Any, columns: Findings) -> list[float]:
        return base.only_radius(settings, columns)
