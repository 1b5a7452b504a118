"""The recipes that have names."""

from typing import Any

from smoothjax.models.registry import SMALL
from smoothjax.training.recipes import Recipe

_OPTIONS = "objective_options"
_RECORDS: dict[tuple[str, str], dict[str, Any]] = {
    ("mnist", "mlp"): {
        "epochs": 480,
        "batch_size": 512,
        "optimizer": "muon",
        "learning_rate": 0.03,
        "weight_decay": 0.05,
        _OPTIONS: {"clip": False},
    },
    ("mnist", "lenet"): {"epochs": 90, "weight_decay": 0.1, _OPTIONS: {"eta": 1.5}},
    ("mnist", "convnet3"): {
        "epochs": 120,
        "batch_size": 512,
        "optimizer": "muon",
        "learning_rate": 0.02,
        "weight_decay": 0.05,
        "muon_kernels": False,
        "augment": "warp",
        "objective": "smoothadv",
        _OPTIONS: {"steps": 1, "clip": False, "epsilon": 0.6},
    },
    ("fashion_mnist", "lenet"): {"weight_decay": 0.1, _OPTIONS: {"eta": 1.5}},
    ("fashion_mnist", "convnet"): {
        "epochs": 120,
        "learning_rate": 2e-3,
        "weight_decay": 0.1,
        "objective": "catrs",
        _OPTIONS: {"steps": 1},
    },
}


def paper_recipe(dataset: str, sigma: float | None = None) -> Recipe:
    """The recipe of section C.1 for this data set, without the regularizer."""
    recipe = Recipe(sigma=0.12)
    if dataset in ("cifar10", "cifar100", "svhn"):  # A mirrored digit is no digit.
        augment = "shift" if dataset == "svhn" else "crop_flip"
        recipe = recipe.replace(epochs=150, lr_step_size=50, augment=augment)
    elif dataset == "imagenet":
        recipe = Recipe(sigma=0.25, epochs=10, batch_size=128, learning_rate=1e-4, gamma=1.0)
    return recipe if sigma is None else recipe.replace(sigma=sigma)


def best_recipe(dataset: str, arch: str, sigma: float) -> Recipe:
    """Our best recipe for certified radius.

    It was chosen at sigma 0.5, for `mlp` and `convnet3` on MNIST, `lenet` on both MNISTs and
    `convnet` on Fashion-MNIST. Strided networks get Sun et al.'s method, as tuned on CIFAR-10 for
    a radius of twice sigma. Elsewhere it is a starting point, with the Consistency objective. The
    weight noise is 2% for those five, for strided networks and for ResNets on CIFAR and SVHN, and
    5% otherwise.
    """
    recipe = _starting_point(dataset, arch, sigma)
    if (dataset, arch) in _RECORDS:
        changes = _RECORDS[dataset, arch]
        options = recipe.objective_options | changes[_OPTIONS]
        return recipe.replace(weight_sigma="2%", **changes | {_OPTIONS: options})
    if arch.startswith("strided"):
        return _strided_recipe(dataset, sigma)
    if arch not in SMALL and dataset in ("cifar10", "cifar100", "svhn"):
        return recipe.replace(
            weight_sigma="2%",
            epochs=30,
            batch_size=128,
            schedule="cosine",
            weight_decay=5e-4,
            objective_options={"lam": 10.0},
        )
    return recipe


def _strided_recipe(dataset: str, sigma: float) -> Recipe:
    """Sun et al.'s method, made cheap: one copy of an image, and one long step of the attack."""
    augment = paper_recipe(dataset).augment
    return Recipe(
        sigma=sigma,
        weight_sigma="2%",
        epochs=150,
        batch_size=256,
        piece_size=128,
        optimizer="muon",
        learning_rate=0.02,
        weight_decay=0.05,
        schedule="cosine",
        warmup=0.05,
        augment="blend" if augment == "crop_flip" else augment,
        objective="sun",
        objective_options={"copies": 1, "steps": 1, "step_size": 2 * sigma or None, "q": 1.0},
        focus_from=0.4,
        focus_votes=8,
        reweight_every=0,
    )


def _starting_point(dataset: str, arch: str, sigma: float) -> Recipe:
    """The recipe for any data, which the tuned ones change."""
    if arch not in SMALL:
        return paper_recipe(dataset, sigma).replace(weight_sigma="5%", objective="consistency")
    recipe = Recipe(
        sigma=sigma,
        weight_sigma="5%",
        epochs=60 if arch == "mlp" else 16,
        batch_size=128,
        optimizer="adamw",
        learning_rate=3e-3,
        weight_decay=0.01,
        schedule="cosine",
        objective="consistency",
    )
    if (dataset, arch) == ("mnist", "mlp"):
        return recipe.replace(objective="smoothadv", objective_options={"epsilon": 2 * sigma})
    if (dataset, arch) == ("fashion_mnist", "lenet"):
        return recipe.replace(epochs=30, objective_options={"lam": 15.0})
    return recipe


def s2o_recipe() -> Recipe:
    """The CIFAR-10 setting of S²O: adversarial training at L-infinity 8/255, with the penalty."""
    return Recipe(
        sigma=0,
        epochs=200,
        batch_size=128,
        weight_decay=5e-4,
        schedule="late",
        warmup=0,
        augment="crop_flip",
        objective="adversarial",
        objective_options={"epsilon": 8 / 255, "steps": 10, "step_size": 2 / 255},
        s2o="fast",
    )


def finetune_recipe(sigma: float) -> Recipe:
    """For weights that are already trained: small steps, which rise from 0 and fall back to it."""
    return Recipe(
        sigma=sigma,
        epochs=10,
        batch_size=64,
        optimizer="adamw",
        learning_rate=2e-4,
        weight_decay=0.01,
        schedule="cosine",
    )


def task_recipe(sigma: float, examples: int) -> Recipe:
    """For masks and for numbers to predict. A small data set gets more epochs."""
    return Recipe(
        sigma=sigma,
        epochs=min(max(30_000 // examples, 10), 100),
        batch_size=32,
        optimizer="adamw",
        learning_rate=3e-3,
        weight_decay=0.05,
        schedule="cosine",
    )


def denoiser_recipe(sigma: float) -> Recipe:
    """For `train_denoiser`."""
    return Recipe(
        sigma=sigma,
        epochs=10,
        batch_size=32,
        optimizer="muon",
        learning_rate=8e-3,
        weight_decay=0.02,
        schedule="cosine",
        warmup=0,
    )
