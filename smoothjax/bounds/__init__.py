"""Bounds on robust error, the paper's theorems as numbers, and weight statistics."""

from smoothjax.bounds.adversarial import Complexity, log_phi_adv, s2o_complexity
from smoothjax.bounds.bound import Bound
from smoothjax.bounds.correlation import (
    WeightCorrelation,
    correlation_of_matrix,
    laplace_correlation,
    log_det_lower_bound,
    sampled_correlation,
)
from smoothjax.bounds.held_out import held_out_bound
from smoothjax.bounds.margins import MarginLosses, margin_losses
from smoothjax.bounds.pac_bayes import pac_bayes_bound
from smoothjax.bounds.paper import (
    gibbs_bound,
    log_psi,
    majority_bound,
    paper_bound,
    phi,
    psi,
    tau,
    theorem_radius,
)
from smoothjax.bounds.spectral import LayerNorms, conv_operator_norm, layer_norms

__all__ = [
    "Bound",
    "Complexity",
    "LayerNorms",
    "MarginLosses",
    "WeightCorrelation",
    "conv_operator_norm",
    "correlation_of_matrix",
    "gibbs_bound",
    "held_out_bound",
    "laplace_correlation",
    "layer_norms",
    "log_det_lower_bound",
    "log_phi_adv",
    "log_psi",
    "majority_bound",
    "margin_losses",
    "pac_bayes_bound",
    "paper_bound",
    "phi",
    "psi",
    "s2o_complexity",
    "sampled_correlation",
    "tau",
    "theorem_radius",
]
