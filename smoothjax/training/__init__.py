"""Smooth training: the loop, objectives, penalties, recipes and posteriors."""

from smoothjax.attacks.base import AttackedAccuracy, attack_base, attacked_accuracy
from smoothjax.attacks.gradient import fgm, pgd
from smoothjax.training.denoisers import Denoising, train_denoiser
from smoothjax.training.failures import DivergedError
from smoothjax.training.loop import Trained
from smoothjax.training.named_recipes import (
    best_recipe,
    denoiser_recipe,
    finetune_recipe,
    paper_recipe,
    s2o_recipe,
    task_recipe,
)
from smoothjax.training.network import Net, Pass
from smoothjax.training.objectives import (
    OBJECTIVES,
    Adversarial,
    CatRs,
    Consistency,
    Gaussian,
    Macer,
    SmoothAdv,
    SmoothMix,
    Sun,
    Trades,
)
from smoothjax.training.objectives.s2o import S2O, s2o_penalty
from smoothjax.training.penalties import PENALTIES, Penalty, cosine_penalty, spectral_penalty
from smoothjax.training.posterior import Posterior, load_posterior, train_posterior
from smoothjax.training.recipes import Recipe
from smoothjax.training.watching import tensorboard
from smoothjax.training.weight_samples import sample_weights

__all__ = [
    "OBJECTIVES",
    "PENALTIES",
    "S2O",
    "Adversarial",
    "AttackedAccuracy",
    "CatRs",
    "Consistency",
    "Denoising",
    "DivergedError",
    "Gaussian",
    "Macer",
    "Net",
    "Pass",
    "Penalty",
    "Posterior",
    "Recipe",
    "SmoothAdv",
    "SmoothMix",
    "Sun",
    "Trades",
    "Trained",
    "attack_base",
    "attacked_accuracy",
    "best_recipe",
    "cosine_penalty",
    "denoiser_recipe",
    "fgm",
    "finetune_recipe",
    "load_posterior",
    "paper_recipe",
    "pgd",
    "s2o_penalty",
    "s2o_recipe",
    "sample_weights",
    "spectral_penalty",
    "task_recipe",
    "tensorboard",
    "train_denoiser",
    "train_posterior",
]
