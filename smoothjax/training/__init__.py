"""Smooth training: the loop, objectives, regularizers, attacks, recipes and checkpoints."""

from smoothjax.training.loop import DivergedError, Trained, train
from smoothjax.training.network import Net, Pass
from smoothjax.training.objectives import Consistency, Gaussian, SmoothAdv
from smoothjax.training.recipes import Recipe, paper_recipe
from smoothjax.training.regularizers import (
    Penalty,
    correlation_penalty,
    cosine_penalty,
    spectral_penalty,
)

__all__ = [
    "Consistency", "DivergedError", "Gaussian", "Net", "Pass", "Penalty", "Recipe", "SmoothAdv",
    "Trained", "correlation_penalty", "cosine_penalty", "paper_recipe", "spectral_penalty", "train",
]  # fmt: skip
