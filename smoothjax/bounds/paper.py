"""The paper's lemmas and theorems as numbers, with the constants from their proofs."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import stats

from smoothjax import _checks, adapters
from smoothjax._types import (
    Data,
    Key,
    Model,
    Params,
)
from smoothjax.backend.compiling import standard_promotion
from smoothjax.bounds import spectral
from smoothjax.bounds.bound import Bound
from smoothjax.bounds.margins import margin_losses
from smoothjax.data.splits import as_split
from smoothjax.models import MLP
from smoothjax.noise.gaussian import kl_radius


def tau(dimension: int) -> float:
    """The sqrt(2)/2 quantile of chi-square with `dimension` degrees of freedom."""
    return float(stats.chi2.ppf(math.sqrt(0.5), _checks.whole("dimension", dimension)))


def log_psi(
    spectral_norms: Sequence[float],
    *,
    gamma: float,
    input_norm: float,
    width: int,
    dimension: int,
    corrected: bool = False,
) -> float:
    """ln Psi, the largest noise variance that Theorem 3.2 allows at margin `gamma`.

    sqrt(Psi) solves C s (B + sqrt(tau) s) = gamma, with C = 2^8 n sqrt(h ln(8nh)) beta^(n-1)
    and beta the geometric mean of the norms. The theorem prints 2^(8n); its proof derives 2^8 n.

    Args:
        input_norm: B, the largest norm of an input.
        width: h, the largest of the input dimension and the layers' widths.
        corrected: Add the term sqrt(tau) s beta^n, which Lemma B.5 lacks, to Eq. 24.
    """
    n, h = len(spectral_norms), _checks.whole("width", width)
    log_beta = sum(math.log(_checks.positive("A spectral norm", s)) for s in spectral_norms) / n
    log_c = math.log(2**8 * n * math.sqrt(h * math.log(8 * n * h))) + (n - 1) * log_beta
    log_root_tau = math.log(tau(dimension)) / 2
    log_a = math.log(_checks.positive("gamma", gamma)) - log_c
    log_b = math.log(_checks.positive("input_norm", input_norm))
    if corrected:
        log_b = np.logaddexp(log_b, math.log(8) + log_root_tau + n * log_beta - log_c)
    # The root of s (b + sqrt(tau) s) = a, rationalised: the printed form cancels to 0.
    log_root = np.logaddexp(2 * log_b, math.log(4) + log_root_tau + log_a) / 2
    return float(2 * (math.log(2) + log_a - np.logaddexp(log_b, log_root)))


def psi(spectral_norms: Sequence[float], **options: Any) -> float:
    """Psi of Theorem 3.2. See `log_psi`, which does not underflow."""
    return math.exp(log_psi(spectral_norms, **options))


def phi(spectral_norms: Sequence[float], frobenius_norms: Sequence[float], **options: Any) -> float:
    """Phi of Eq. 25: twice the KL of the rebalanced weights at variance Psi."""
    ranks = sum((f / s) ** 2 for s, f in zip(spectral_norms, frobenius_norms, strict=True))
    log_value = (
        math.log(ranks) + 2 * np.log(spectral_norms).mean() - log_psi(spectral_norms, **options)
    )
    return math.exp(log_value) if log_value < 700 else math.inf


def gibbs_bound(empirical: float, kl: float, examples: int, delta: float) -> float:
    """Lemma 2.1: the Gibbs classifier's error."""
    m, delta = _checks.whole("examples", examples, 2), _checks.probability("delta", delta)
    return empirical + 2 * math.sqrt(2 * (kl + math.log(2 * m / delta)) / (m - 1))


def majority_bound(empirical: float, kl: float, examples: int, delta: float) -> float:
    """Lemma 3.1: the smoothed Majority Vote's error, from its empirical margin loss."""
    m, delta = _checks.whole("examples", examples, 2), _checks.probability("delta", delta)
    return empirical + 4 * math.sqrt((kl + math.log(6 * m / delta)) / (m - 1))


def theorem_radius(p_a: Any, p_b: Any, psi: float) -> np.ndarray:
    """Theorem 3.3: the radius within which the bound holds, for votes at variance Psi."""
    return kl_radius(p_a, math.sqrt(psi), p_b)


def broken_assumptions(model: Any) -> tuple[str, ...]:
    """How this model lies outside the theorems: two classes, and ReLU layers without biases."""
    broken = []
    if type(model) is not MLP:
        broken.append("the model is not a plain stack of dense ReLU layers")
    elif model.use_bias:
        broken.append("the model has biases")
    if getattr(model, "num_classes", None) != 2:
        broken.append("the model does not have exactly two classes")
    return tuple(broken)


def rebalance(params: Any) -> Any:
    """An `MLP`'s variables with equal spectral norms in all layers, and the same logits."""
    norms = [layer.spectral for layer in spectral.layer_norms(params)]
    factors = np.exp(np.log(norms).mean()) / np.array(norms)
    layers = {}
    for index, (factor, so_far) in enumerate(zip(factors, np.cumprod(factors), strict=True)):
        layer = params["params"][f"Dense_{index}"]
        by_leaf = {"kernel": float(factor), "bias": float(so_far)}
        layers[f"Dense_{index}"] = {leaf: by_leaf[leaf] * value for leaf, value in layer.items()}
    return {"params": layers}


@standard_promotion
def paper_bound(
    key: Key,
    model: Model,
    params: Params,
    data: Data,
    *,
    gamma: float = 1.0,
    delta: float = 0.05,
    corrected: bool = False,
    draws: int = 10,
    alpha: float = 0.001,
    n: int = 100_000,
) -> Bound:
    """Theorems 3.2 and 3.3 on the training data. Expect a value far above 1.

    They speak of the rebalanced weights with variance Psi on weights and normalised inputs, not
    of the user's noise levels. B is taken from the data. The bound's `radius` is the most that
    Theorem 3.3 gives: that of `n` unanimous votes at level `alpha`, in the units of the inputs.
    """
    split, classifier = as_split(data), adapters.adapt(model, params)
    norms = spectral.layer_norms(classifier.noisy)
    normalize = model.normalize if classifier.architecture else np.asarray
    largest = max(
        float(np.linalg.norm(np.reshape(normalize(x), (len(x), -1)), axis=1).max())
        for x in split.blocks(np.arange(len(split)))
    )
    dimension, depth, m = math.prod(split.input_shape), len(norms), len(split)
    sizes: dict[str, Any] = {
        "gamma": gamma,
        "input_norm": largest,
        "dimension": dimension,
        "width": max(dimension, *map(len, spectral.unit_matrices(classifier.noisy).values())),
    }
    spectra = [layer.spectral for layer in norms]
    variance = psi(spectra, corrected=corrected, **sizes)
    complexity = phi(spectra, [layer.frobenius for layer in norms], corrected=corrected, **sizes)
    unit = float(np.min(getattr(model, "std", 1.0)))
    loss = margin_losses(
        key,
        model,
        rebalance(params) if classifier.mlp else params,
        split,
        gamma,
        sigma=unit * math.sqrt(variance),
        weight_sigma=math.sqrt(variance),
        draws=draws,
    ).majority
    cover = depth * m ** (1 / (2 * depth))  # The proof's union bound over a grid of priors.
    unanimous = _checks.probability("alpha", alpha) ** (1 / _checks.whole("n", n))
    terms = {
        "examples": m,
        **sizes,
        "depth": depth,
        "tau": tau(dimension),
        "norm_product": float(np.prod(spectra)),
        "psi": variance,
        "phi": complexity,
        "kl": complexity / 2,
        "margin_loss": loss,
    }
    return Bound(
        "paper-corrected" if corrected else "paper",
        unit * float(theorem_radius(unanimous, 1 - unanimous, variance)),
        majority_bound(loss, complexity / 2, m, delta / cover),
        delta,
        terms,
        broken_assumptions(model)
        + (() if corrected else ("it rests on Lemma B.5, which is false",)),
    )
