"""The complexity term of S²O's adversarial bound. Its constants are unknown: it is no probability.

Everything is computed in logarithms, because products of norms overflow quickly.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from smoothjax import _checks
from smoothjax.bounds.correlation import WeightCorrelation
from smoothjax.bounds.spectral import LayerNorms


def log_phi_adv(
    norms: Sequence[LayerNorms],
    *,
    kappa: float,
    epsilon: float | None = None,
    step_size: float | None = None,
    steps: int | None = None,
    layer_sigma: str = "scaled",
) -> float:
    """ln Phi^adv: Eq. 31 for FGM with `epsilon`, or Eq. 22 for PGM with `step_size` and `steps`.

    Both are P² (1 + A)² S, for P the product of the spectral norms. With the Lipschitz bound
    lip = P * sum_l prod_{j<=l} ||W_j||, A is (epsilon / kappa) lip for FGM, and
    (Z / kappa) lip (1 - g^r) / (1 - g) with g = 2 Z lip / kappa for r steps of size Z. Our copy
    of Eq. 22 is garbled; this reading is the one that equals Eq. 31 at one step.

    Args:
        norms: From `layer_norms`, in the order of the layers.
        kappa: A lower bound on the norm of the loss's gradient with respect to the input.
        layer_sigma: Section A's choice of noise. "scaled" is sigma_l proportional to ||W_l||,
            for which S = sum ||W_l||_F² / ||W_l||². "equal" is one sigma for all layers, for which
            S = sum ||W_l||_F² / min ||W_l||². They agree once the layers are rebalanced.
    """
    _checks.one_of("layer_sigma", layer_sigma, ("scaled", "equal"))
    if (epsilon is None) == (step_size is None) or (step_size is None) != (steps is None):
        raise ValueError("Give epsilon for FGM, or step_size and steps for PGM.")
    stride = _checks.non_negative("The attack's step", epsilon if step_size is None else step_size)
    spectral = np.array([_checks.positive("A spectral norm", layer.spectral) for layer in norms])
    partial = np.cumsum(np.log(spectral))
    growth = -math.inf
    if stride:
        first = (
            math.log(stride / _checks.positive("kappa", kappa))
            + partial[-1]
            + special.logsumexp(partial)
        )
        powers = np.arange(_checks.whole("steps", 1 if steps is None else steps))
        growth = first + special.logsumexp(powers * (math.log(2) + first))
    divisors = spectral if layer_sigma == "scaled" else spectral.min()
    ranks = np.square(np.array([layer.frobenius for layer in norms]) / divisors).sum()
    return float(2 * partial[-1] + 2 * np.logaddexp(0, growth) + np.log(ranks))


class Complexity(NamedTuple):
    """The bound's complexity term, up to an unknown factor. Use it to compare models only.

    Attributes:
        log_value: ln of the whole term.
        norm_term: sum_l c1 sqrt(||R'_l||) + c2 sqrt(||R''_l||).
        determinant_term: -1/2 sum_l ln det R_l.
    """

    log_value: float
    log_phi: float
    norm_term: float
    determinant_term: float


def s2o_complexity(
    log_phi: float,
    correlations: Sequence[WeightCorrelation],
    *,
    c1: float,
    c2: float,
    input_norm: float,
    epsilon: float,
    gamma: float,
    examples: int,
    delta: float = 0.05,
) -> Complexity:
    """sqrt(((B + eps)² Phi^adv norm_term² + determinant_term + ln(m / delta)) / (gamma² m)).

    This is the term after Eq. 30, with the factor 1/2 on ln det R that the Gaussian KL has and
    Eq. 30 lacks. `c1` and `c2` are the supplement's unknown constants.
    """
    c1, c2, m = (
        _checks.positive("c1", c1),
        _checks.positive("c2", c2),
        _checks.whole("examples", examples),
    )
    reach = _checks.positive("input_norm", input_norm) + _checks.non_negative("epsilon", epsilon)
    norm_term = sum(
        c1 * math.sqrt(r.input_norm) + c2 * math.sqrt(r.output_norm) for r in correlations
    )
    determinant_term = -sum(r.log_det for r in correlations) / 2
    rest = determinant_term + math.log(m / _checks.probability("delta", delta))
    top = np.logaddexp(log_phi + 2 * math.log(reach * norm_term), math.log(rest))
    log_value = (top - math.log(_checks.positive("gamma", gamma) ** 2 * m)) / 2
    return Complexity(float(log_value), log_phi, norm_term, determinant_term)
