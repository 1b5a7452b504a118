"""Training settings, and the named ones."""

import dataclasses
import os
from typing import Any

import optax

from smoothjax import _checks, _imports
from smoothjax.models.registry import SMALL
from smoothjax.noise import Noise, as_noise, name_of
from smoothjax.noise.levels import Level, parse_level
from smoothjax.training import objectives
from smoothjax.training.objectives import Objective
from smoothjax.training.objectives.s2o import S2O
from smoothjax.training.penalties import PENALTIES, Penalty

DEEP_PENALTY_INTERVAL = 8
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


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How to train. The defaults are those of the paper's MLPs (section C.1).

    Attributes:
        sigma: Standard deviation of the input noise.
        weight_sigma: Weight noise: a standard deviation, or a relative level such as "5%".
        warmup: The fraction of training over which weight noise, attack radii and consistency
            terms rise from 0. Above 1, it counts epochs.
        optimizer: "sgd" with momentum, "adamw", or Optax's "muon". Muon orthogonalises the updates
            of matrices and decays only those. It gives every other weight to Adam, and `momentum`
            is Adam's.
        schedule: "step" multiplies the rate by `gamma` every `lr_step_size` epochs. "cosine"
            rises for 5% of training and then decays to 0. "late" multiplies it by `gamma` at a
            half and at three quarters of training.
        objective: "gaussian", "consistency", "smoothadv", "macer", "smoothmix", "catrs",
            "adversarial" or "trades". One of your own is an object, or its "module:name".
        objective_options: Fields of that objective's class.
        penalty: "correlation" (the mean of |R|), "correlation_sum" (Eq. 12 to the letter),
            "cosine" or "spectral".
        penalty_weight: The paper's alpha.
        penalty_every: Apply the penalty on every this many steps, with its weight multiplied to
            match; or with "epoch", once an epoch and unmultiplied, as the paper does. By default
            1, and 8 for convolutional networks.
        augment: "none", "shift" (up to a 14th of the side), "crop_flip" (pad 4, crop, mirror) or
            "warp" (a smooth random distortion of about a 40th of the side).
        s2o: "none", or the "exact" or "fast" form of the S²O penalty.
        s2o_weight: Its weight; None for that form's default.
        piece_size: One device takes a batch in pieces of at most this many examples, and batch
            norm sees one piece. By default only a CPU cuts batches, for convolutional networks.
        noise: The kind of input noise, as in `certify`. "discrete" trains with the Gaussian that
            it rounds.
    """

    sigma: float
    weight_sigma: Level = 0.0
    epochs: int = 30
    batch_size: int = 256
    learning_rate: float = 0.1
    optimizer: str = "sgd"
    momentum: float = 0.9
    weight_decay: float = 1e-4
    schedule: str = "step"
    lr_step_size: int = 10
    gamma: float = 0.1
    warmup: float = 0.2
    objective: Any = "gaussian"
    objective_options: dict[str, Any] = dataclasses.field(default_factory=dict)
    penalty: str = "correlation"
    penalty_weight: float = 0.0
    penalty_every: int | str | None = None
    augment: str = "none"
    s2o: str = "none"
    s2o_weight: float | None = None
    piece_size: int | None = None
    noise: str | Noise = "gaussian"

    def __post_init__(self) -> None:
        for name in ("sigma", "momentum", "weight_decay", "gamma", "warmup", "penalty_weight"):
            object.__setattr__(self, name, _checks.non_negative(name, getattr(self, name)))
        for name in ("epochs", "batch_size", "lr_step_size"):
            object.__setattr__(self, name, _checks.whole(name, getattr(self, name)))
        object.__setattr__(self, "weight_sigma", parse_level(self.weight_sigma))
        _checks.positive("learning_rate", self.learning_rate)
        _checks.one_of("optimizer", self.optimizer, ("sgd", "adamw", "muon"))
        _checks.one_of("schedule", self.schedule, ("step", "cosine", "late"))
        as_noise(self.noise)
        _checks.one_of("penalty", self.penalty, PENALTIES)
        _checks.one_of("augment", self.augment, ("none", "shift", "crop_flip", "warp"))
        if self.penalty_every not in (None, "epoch"):
            _checks.whole("penalty_every", self.penalty_every)
        if self.piece_size is not None:
            _checks.whole("piece_size", self.piece_size)
        paths = {
            k: os.fspath(v) for k, v in self.objective_options.items() if isinstance(v, os.PathLike)
        }
        object.__setattr__(
            self, _OPTIONS, dict(self.objective_options) | paths
        )  # It is saved as JSON.
        self.make_objective()

    def replace(self, **changes: Any) -> "Recipe":
        """A copy with these fields changed."""
        if changes.get("objective", self.objective) != self.objective:
            changes.setdefault("objective_options", {})
        return dataclasses.replace(self, **changes)

    def to_json(self) -> dict[str, Any]:
        """The fields as JSON values, with names in place of a user's objects."""
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        objective = (
            self.objective if isinstance(self.objective, str) else _imports.name_of(self.objective)
        )
        return fields | {"objective": objective, "noise": name_of(as_noise(self.noise))}

    @property
    def warmup_epochs(self) -> float:
        """How long the warm-up lasts."""
        return self.warmup if self.warmup > 1 else self.warmup * self.epochs

    def make_objective(self) -> Objective:
        """The objective named, with its options."""
        objective = objectives.make(self.objective, self.objective_options)
        return objective if self.s2o == "none" else S2O(objective, self.s2o, self.s2o_weight)

    def make_optimizer(self, steps_per_epoch: int) -> optax.GradientTransformation:
        """The optimizer named. SGD's weight decay joins the gradient, as in PyTorch."""
        total = self.epochs * steps_per_epoch
        rate = optax.exponential_decay(
            self.learning_rate, self.lr_step_size * steps_per_epoch, self.gamma, staircase=True
        )
        if self.schedule == "cosine":
            rate = optax.warmup_cosine_decay_schedule(0, self.learning_rate, total // 20, total)
        elif self.schedule == "late":
            drops = {total // 2: self.gamma, 3 * total // 4: self.gamma}
            rate = optax.piecewise_constant_schedule(self.learning_rate, drops)
        if self.optimizer == "adamw":
            return optax.adamw(rate, b1=self.momentum, weight_decay=self.weight_decay)
        if self.optimizer == "muon":
            return optax.contrib.muon(rate, adam_b1=self.momentum, weight_decay=self.weight_decay)
        return optax.chain(
            optax.add_decayed_weights(self.weight_decay), optax.sgd(rate, self.momentum)
        )

    def make_penalties(self, convolutional: bool) -> tuple[Penalty, ...]:
        """The penalty named, if it has any weight."""
        if not self.penalty_weight:
            return ()
        every = self.penalty_every or (DEEP_PENALTY_INTERVAL if convolutional else 1)
        weight = self.penalty_weight * (every if isinstance(every, int) else 1)
        return (Penalty(PENALTIES[self.penalty], weight, every),)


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
    `convnet` on Fashion-MNIST. Elsewhere it is a starting point, with the Consistency objective.
    The weight noise is 2% for those five and for ResNets on CIFAR and SVHN, and 5% otherwise.
    """
    recipe = _starting_point(dataset, arch, sigma)
    if (dataset, arch) in _RECORDS:
        changes = _RECORDS[dataset, arch]
        options = recipe.objective_options | changes[_OPTIONS]
        return recipe.replace(weight_sigma="2%", **changes | {_OPTIONS: options})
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
