"""The recipes that choose_recipe.py compares, by data set and architecture."""

import math
from typing import Any

from common.distilling import Distilled
from common.recipes import adamw
from smoothjax.training import Recipe, best_recipe

UNCLAMPED = adamw("smoothadv", 40, clip=False)


def muon(objective: str, epochs: int, augment: str = "warp", **options: Any) -> Recipe:
    recipe = adamw(objective, epochs, **options).replace(batch_size=512, augment=augment)
    return recipe.replace(
        optimizer="muon", learning_rate=0.02, weight_decay=0.05, muon_kernels=False
    )


def strided(sigma: float = 0.5, step: float = 2, q: float = 0.7, **changes: Any) -> Recipe:
    """A short run of the best recipe without blending. Its attack takes `step` sigmas."""
    recipe = best_recipe("cifar10", "strided", sigma)
    options = recipe.objective_options | {"step_size": step * sigma, "q": q}
    recipe = recipe.replace(epochs=16, augment="shift_flip", objective_options=options)
    return recipe.replace(**changes)


def reweighted(sigma: float, q: float, epochs: int = 16, **changes: Any) -> Recipe:
    """`strided`, which drops examples by 16 votes and renews their weights three times."""
    every = math.ceil(epochs / 5)
    return strided(sigma, q=q, epochs=epochs, reweight_every=every, focus_votes=16, **changes)


TEACHER = ("cifar10", "strided80x1s2", "sun")  # The candidate that `Distilled` learns from
# Within a case, the epochs make the candidates about equally costly, except the long ones.
CANDIDATES: dict[tuple[str, str], dict[str, Recipe]] = {
    ("mnist", "mlp"): {
        "smoothadv": adamw("smoothadv", 40),
        "smoothadv-eps1.5": adamw("smoothadv", 40, epsilon=1.5),
        "consistency-lam10": adamw("consistency", 50, lam=10.0),
        "macer": adamw("macer", 10, lam=16.0),
        "smoothmix": adamw("smoothmix", 25),
        "catrs": adamw("catrs", 15),
        "smoothadv-rate0.01": adamw("smoothadv", 40).replace(learning_rate=0.01),
        "smoothadv-eps1.25": adamw("smoothadv", 40, epsilon=1.25),
        "smoothadv-step1": adamw("smoothadv", 50, steps=1),
        "smoothadv-long": adamw("smoothadv", 160),
        "smoothadv-unclamped": UNCLAMPED,
        **{
            f"smoothadv-unclamped-batch512-{optimizer}-rate{rate}": UNCLAMPED.replace(
                batch_size=512, optimizer=optimizer, learning_rate=rate, weight_decay=0.05
            )
            for optimizer, rate in (("adamw", 0.01), ("muon", 0.01), ("muon", 0.03))
        },
    },
    ("mnist", "lenet"): {
        "consistency": adamw("consistency", 12),
        "consistency-eta1.5-decay0.1": adamw("consistency", 12, eta=1.5).replace(weight_decay=0.1),
    },
    ("mnist", "convnet"): {
        "consistency": muon("consistency", 36, "none", eta=1.5),
        "consistency-warp": muon("consistency", 36, eta=1.5),
        "smoothadv-warp": muon("smoothadv", 18, steps=1, clip=False),
    },
    ("mnist", "convnet3"): {
        f"smoothadv-warp-eps{size:g}": muon("smoothadv", 18, steps=1, clip=False, epsilon=size)
        for size in (0.35, 0.6, 1.0)
    },
    ("fashion_mnist", "lenet"): {
        "consistency-lam15": adamw("consistency", 12, lam=15.0),
        "consistency-lam15-eta1.5-decay0.1": adamw("consistency", 12, lam=15.0, eta=1.5).replace(
            weight_decay=0.1
        ),
    },
    ("fashion_mnist", "convnet"): {
        name: recipe.replace(learning_rate=0.002, weight_decay=0.1)
        for name, recipe in {
            "consistency-lam15-eta1.5": adamw("consistency", 36, lam=15.0, eta=1.5),
            "catrs-step1": adamw("catrs", 9, steps=1),
        }.items()
    },
    ("cifar10", "strided64x1"): {
        "sun": strided(),
        "sun-step3": strided(step=3),
        "sun-q0": strided(q=0),
        "sun-q1.2": strided(q=1.2),
        "consistency-focus": strided(
            objective="consistency", objective_options={"lam": 10.0}, epochs=12
        ),
        "sun-distilled": strided(
            objective=Distilled, objective_options=strided().objective_options
        ),
        "sun-reweighted": reweighted(0.5, q=0.7),
        "sun-long": strided(epochs=48),
        "sun-long-blend": strided(epochs=48, augment="blend", weight_decay=0.1),
        "sigma0.25": strided(0.25),
        "sigma0.25-step3": strided(0.25, step=3),
        "sigma1": strided(1.0),
        "sigma1-q1.2": strided(1.0, q=1.2),
        "sigma1-q1.5": strided(1.0, q=1.5),
        "sigma1-step3": strided(1.0, step=3),
        "sigma1-q1.2-reweighted": reweighted(1.0, q=1.2),
        "sigma1-q1.5-reweighted": reweighted(1.0, q=1.5),
        "sigma1-long": reweighted(1.0, q=1.2, epochs=48),
        "sigma1-long-blend": reweighted(1.0, q=1.2, epochs=48, augment="blend"),
    },
    ("cifar10", "strided112x1"): {"sun": strided()},
    ("cifar10", "strided80x1s2"): {"sun": strided()},
}
