"""The radius within which a given label stays among G's k likeliest classes (Jia et al., 2020)."""

import dataclasses
import math
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from smoothjax import _checks, _logits
from smoothjax.noise import GAUSSIAN, Noise, name_of
from smoothjax.noise.base import DOWN
from smoothjax.procedures.base import ESTIMATION, Findings, Procedure, Source
from smoothjax.statistics import confidence
from smoothjax.statistics.decisions import ABSTAIN, MAX_VOTES


class TopK(NamedTuple):
    """The result of `certify_top_k`, with one row per input.

    Attributes:
        radius: The L2 radius within which the label stays in the top k, or 0 for no certificate.
        counts: The votes, (inputs, classes).
        n: How many votes were drawn.
    """

    radius: np.ndarray
    counts: np.ndarray
    n: int


def top_k_radius(
    counts: ArrayLike, labels: ArrayLike, k: int, sigma: float, alpha: float = 0.001, n: Any = None
) -> np.ndarray:
    """The L2 radius within which each label stays among the k likeliest classes, or else 0.

    Every class's rate is bounded at alpha / classes: the label's from below by p, and its rivals'
    from above. With S the sum for the t weakest of the k strongest rivals, the radius is the
    largest R for which some t has Phi(Phi^-1(p) - R / sigma) > Phi(Phi^-1(S) + R / sigma) / t
    (Jia et al., 2020, Theorem 1). It holds for Gaussian noise, and never passes 5 sigma.

    Args:
        counts: Votes, as (inputs, classes), or as (classes,) for one input.
        labels: They must be fixed before the votes are seen.
        n: How many votes were drawn. Give it if some may have counted for no class.

    Example:
        >>> import smoothjax as sj
        >>> sj.top_k_radius([[600, 390, 10], [600, 390, 10]], [1, 2], 2, 0.5).round(2).tolist()
        [0.38, 0.0]
    """
    votes, sigma = np.asarray(counts), _checks.positive("sigma", sigma)
    if votes.ndim == 1:
        return top_k_radius(votes[None], np.ravel(labels), k, sigma, alpha, n)[0]
    if votes.ndim != 2 or votes.dtype.kind not in "iuf" or (votes != np.round(votes)).any():
        raise ValueError(f"counts must be whole numbers, (inputs, classes); got {counts!r}.")
    size, classes = votes.shape
    _check_k(k, classes)
    is_label = np.arange(classes) == _logits.as_labels(labels, size, classes)[:, None]
    total = np.reshape(votes.sum(1) if n is None else n, (-1, 1))
    level = _checks.probability("alpha", alpha) / classes

    own = confidence.lower_bound(votes[is_label][:, None], total, level)
    strongest = np.sort(votes[~is_label].reshape(size, -1))[:, -k:]
    rivals = np.minimum(confidence.upper_bound(strongest, total, level).cumsum(1), 1 - own)
    own, rivals = np.minimum(special.ndtri(own), GAUSSIAN.reach), special.ndtri(rivals)
    rivals, shared_by = np.maximum(rivals, -GAUSSIAN.reach), np.arange(1, k + 1)

    holds, fails = np.zeros((size, k)), np.full((size, k), GAUSSIAN.reach)
    for _ in range(40):
        middle = (holds + fails) / 2
        leads = DOWN * special.ndtr(own - middle) > special.ndtr(rivals + middle) / shared_by
        holds, fails = np.where(leads, middle, holds), np.where(leads, fails, middle)
    return sigma * holds.max(1) * DOWN


def _check_k(k: int, classes: int) -> None:
    if _checks.whole("k", k) >= classes:
        raise ValueError(
            f"k={k} is not below the number of classes, {classes}, so every label is in the top k. "
            f"Use k <= {classes - 1}."
        )


@dataclasses.dataclass(frozen=True)
class CertifyTopK(Procedure):
    """See `Smoothed.certify_top_k`. The label is given, so no votes go into selecting a class."""

    k: int
    n: int = 100_000
    alpha: float = 0.001

    kind, needs_labels = "certify_top_k", True
    columns: ClassVar = {"count": int, "n": int, "top_k": int}

    def __post_init__(self) -> None:
        self._set(
            k=_checks.whole("k", self.k),
            n=_checks.whole("n", self.n, maximum=MAX_VOTES),
            alpha=_checks.probability("alpha", self.alpha),
        )

    def run(self, source: Source) -> Findings:
        counts, labels = source.count(ESTIMATION, range(self.n)), np.asarray(source.labels)
        radius = top_k_radius(counts, labels, self.k, source.sigma, self.alpha, self.n)
        return {
            "predict": np.where(radius > 0, labels, ABSTAIN),
            "radius": radius,
            "counts": counts,
            "count": counts[np.arange(source.size), labels],
            "n": np.full(source.size, self.n),
            "top_k": np.full(source.size, self.k),
        }

    def result(self, findings: Findings) -> TopK:
        return TopK(findings["radius"], findings["counts"], self.n)

    def scores(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        if outputs.ndim == 1:
            return outputs == labels
        return (np.argsort(-outputs, 1)[:, : self.k] == labels[:, None]).any(1)

    def check(self, sigma: float | None, noise: Noise) -> None:
        super().check(sigma, noise)
        if name_of(noise) != "gaussian":
            raise ValueError(
                f'Top-k radii hold for noise="gaussian" only, and this is {name_of(noise)} noise.'
            )

    def check_output(self, shape: tuple[int, ...], sigma: Any, noise: Noise) -> None:
        if (classes := _logits.count_classes(shape)) == _logits.UNKNOWN:
            raise ValueError(
                "Top-k needs the number of classes. Give it as BlackBox(f, num_classes=...)."
            )
        _check_k(self.k, classes)
        needed = math.floor(math.log(classes / self.alpha) / math.log(self.k + 1)) + 1
        if self.n < needed:
            raise ValueError(
                f"n={self.n} votes cannot certify the top {self.k} of {classes} classes at "
                f"alpha={self.alpha:g}. Use n >= {needed}, or a larger alpha."
            )
