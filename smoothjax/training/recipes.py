"""Training settings."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

import optax

from smoothjax import _checks, _imports
from smoothjax.noise import Noise, as_noise, name_of
from smoothjax.noise.levels import Level, parse_level
from smoothjax.training import objectives
from smoothjax.training.augment import AUGMENTATIONS
from smoothjax.training.matrices import on_matrices
from smoothjax.training.objectives import Objective
from smoothjax.training.objectives.s2o import S2O
from smoothjax.training.penalties import PENALTIES, Penalty

DEEP_PENALTY_INTERVAL = 8
_OPTIONS = "objective_options"


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How to train. The defaults are those of the paper's MLPs (section C.1).

    Attributes:
        sigma: Standard deviation of the input noise.
        weight_sigma: Weight noise: a standard deviation, or a relative level such as "5%".
        warmup: The fraction of training over which weight noise, attack radii and consistency
            terms rise from 0. Above 1, it counts epochs.
        optimizer: "sgd" with momentum, "adamw", or Optax's "muon". Muon orthogonalises the updates
            of matrices and of convolutions' kernels, and decays only those. It gives every other
            weight to Adam, and `momentum` is Adam's.
        schedule: "step" multiplies the rate by `gamma` every `lr_step_size` epochs. "cosine"
            rises for 5% of training and then decays to 0. "late" multiplies it by `gamma` at a
            half and at three quarters of training.
        objective: "gaussian", "consistency", "smoothadv", "macer", "smoothmix", "catrs", "sun",
            "adversarial" or "trades". One of your own is an object, or its "module:name".
        objective_options: Fields of that objective's class.
        penalty: "correlation" (the mean of |R|), "correlation_sum" (Eq. 12 to the letter),
            "cosine" or "spectral".
        penalty_weight: The paper's alpha.
        penalty_every: Apply the penalty on every this many steps, with its weight multiplied to
            match; or with "epoch", once an epoch and unmultiplied, as the paper does. By default
            1, and 8 for convolutional networks.
        augment: "none", "shift" (up to a 14th of the side), "shift_flip" (the same with reflected
            borders, and half the images mirrored), "blend" (that, and up to 45% of another image
            of the same piece, under the first one's label), "crop_flip" (pad with 4 zeros, crop,
            mirror) or "warp" (a smooth random distortion of about a 40th of the side).
        s2o: "none", or the "exact" or "fast" form of the S²O penalty.
        s2o_weight: Its weight; None for that form's default.
        piece_size: One device takes a batch in pieces of at most this many examples, and batch
            norm sees one piece. By default only a CPU cuts batches, for convolutional networks.
        noise: The kind of input noise, as in `certify`. "discrete" trains with the Gaussian that
            it rounds.
        muon_kernels: False gives convolutions' kernels to Adam.
        average: End with a moving average of the weights over about this many epochs; 0 for none.
        focus_from: From this fraction of training on, leave out the examples that are too hard to
            certify, and draw the others more often the larger their radius (Sun et al., 2025). By
            default that is never, or 0.45 with the objective "sun".
        drop_below: The vote rate under which an example is too hard. By default it is 0.4, and 0.5
            for a sigma of 0.25 or less.
        focus_votes: How many votes tell that rate.
        reweight_every: The epochs between estimates of the radii; 0 draws all examples alike.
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
    muon_kernels: bool = True
    average: float = 0.0
    focus_from: float | None = None
    drop_below: float | None = None
    focus_votes: int = 100
    reweight_every: int = 10

    def __post_init__(self) -> None:
        for name in (
            "sigma",
            "momentum",
            "weight_decay",
            "gamma",
            "warmup",
            "penalty_weight",
            "average",
        ):
            object.__setattr__(self, name, _checks.non_negative(name, getattr(self, name)))
        for name in ("epochs", "batch_size", "lr_step_size", "focus_votes"):
            object.__setattr__(self, name, _checks.whole(name, getattr(self, name)))
        object.__setattr__(self, "weight_sigma", parse_level(self.weight_sigma))
        _checks.positive("learning_rate", self.learning_rate)
        _checks.one_of("optimizer", self.optimizer, ("sgd", "adamw", "muon"))
        _checks.one_of("schedule", self.schedule, ("step", "cosine", "late"))
        as_noise(self.noise)
        _checks.one_of("penalty", self.penalty, PENALTIES)
        _checks.one_of("augment", self.augment, AUGMENTATIONS)
        if self.penalty_every not in (None, "epoch"):
            _checks.whole("penalty_every", self.penalty_every)
        _checks.truth("muon_kernels", self.muon_kernels)
        _checks.whole("reweight_every", self.reweight_every, 0)
        for name in ("focus_from", "drop_below"):
            if _checks.non_negative(name, getattr(self, name) or 0) >= 1:
                raise ValueError(f"{name} must be less than 1, got {getattr(self, name):g}.")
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

    def make_optimizer(
        self, steps_per_epoch: int, output_axes: Sequence[int] | None = None
    ) -> optax.GradientTransformation:
        """The optimizer named. SGD's weight decay joins the gradient, as in PyTorch.

        `output_axes` has each weight's axis of output channels, if that is not always the last.
        """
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
            muon = optax.contrib.muon(rate, adam_b1=self.momentum, weight_decay=self.weight_decay)
            return on_matrices(muon, output_axes) if self.muon_kernels else muon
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
