"""Training a denoiser on images without labels, alone or through a frozen classifier."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from smoothjax import _checks, adapters
from smoothjax._types import Inputs, Key, Keys, Labels, Model, Params
from smoothjax.adapters import Classifier, layers
from smoothjax.adapters.denoised import Convolutional
from smoothjax.backend import policy
from smoothjax.data import Split, overlap
from smoothjax.data.patches import Patches
from smoothjax.data.splits import as_split
from smoothjax.losses import kl_divergence
from smoothjax.models.unet import Denoiser, with_level
from smoothjax.training.loop import train
from smoothjax.training.network import MIXING, Net, fork
from smoothjax.training.objectives.base import Outcome
from smoothjax.training.recipes import Recipe
from smoothjax.training.tasks import Task

_PATCH = 64
_LAYERS = 8  # The most layers of a classifier that are compared. They are evenly spaced.
_OPTIONS = ("least_sigma", "pixels", "features", "answers", "depth")
_SPREAD = 0.25  # about the standard deviation of a photo's pixels


class _Restoring(Task):
    metric = "error"

    def check(self, shape: tuple[int, ...], split: Split) -> None:
        if shape != (wanted := (*split.input_shape[:2], split.input_shape[2] - 1)):
            raise ValueError(f"A denoiser must return images of shape {wanted}, got {shape}.")

    def score(self, outputs: jax.Array, x: Inputs, y: Labels) -> jax.Array:
        return jnp.abs(outputs - x[..., :-1]).mean((1, 2, 3))


@dataclasses.dataclass(frozen=True, eq=False)
class Denoising:
    """The objective of `train_denoiser`: squared error, and two terms through any classifier.

    Attributes:
        least_sigma: Each image gets a noise level between this and the recipe's, uniformly in its
            logarithm. By default all get the recipe's.
        pixels: The weight of the squared error, which is scaled to be near 1 at every level.
        features: The weight of the squared change in the classifier's layers, in units of each
            channel's variance.
        answers: The weight of KL(its prediction on the clean image || on the denoised one).
        depth: `features` looks at up to 8 of this many first layers; by default, of all.
    """

    classifier: Classifier | None = None
    least_sigma: float | None = None
    pixels: float = 1.0
    features: float = 4.0
    answers: float = 1.0
    depth: int | None = None
    per_example = True
    task = _Restoring()

    def __post_init__(self) -> None:
        for name in ("pixels", "features", "answers"):
            _checks.non_negative(name, getattr(self, name))
        if self.least_sigma is not None:
            _checks.positive("least_sigma", self.least_sigma)
        if self.depth is not None:
            _checks.whole("depth", self.depth)

    @property
    def training_data(self) -> overlap.Marks:
        """What the denoiser comes to know through its classifier."""
        return self.classifier.training_data if self.classifier else frozenset()

    def __call__(self, net: Net, keys: Keys, x: Inputs, y: Labels) -> Outcome:
        clean, lowest = x[..., :-1], (self.least_sigma or net.sigma) / net.sigma
        shares = lowest ** jax.vmap(jax.random.uniform)(fork(keys, MIXING)).astype(jnp.float32)
        shares = shares[:, None, None, None]
        result = net(keys, with_level(clean + shares * net.noise(keys, clean), shares * net.sigma))
        # A good denoiser's squared error on photos is about 0.006 sigma.
        squared = jnp.square(result.logits - clean) / (0.006 * shares * net.sigma)
        losses = self.pixels * squared.mean((1, 2, 3))
        if self.classifier:
            losses += self._through_classifier(net, clean, result.logits.clip(-0.1, 1.1))
        return losses, (result,)

    def _through_classifier(self, net: Net, clean: Inputs, denoised: Inputs) -> jax.Array:
        def run(x: Inputs) -> tuple[jax.Array, list[jax.Array]]:
            classifier, found = self.classifier, []
            assert classifier

            def visit(layer: layers.Layer, result: jax.Array) -> jax.Array:
                channels_last = jnp.moveaxis(result, layer.output_axis, -1)
                found.append(channels_last.reshape(len(x), -1, channels_last.shape[-1]))
                return result

            variables = jax.tree.map(jnp.asarray, classifier.variables)
            logits = layers.visiting(visit, classifier.apply, variables, x)
            last_first = found[: self.depth][::-1]
            return logits, last_first[:: len(last_first) // _LAYERS + 1]

        if net.start:
            run = policy.current().tuned(run, net.start.workload, differentiated=True)
        (wanted, own), (logits, changed) = jax.lax.stop_gradient(run(clean)), run(denoised)
        changes = [_change(*pair) for pair in zip(own, changed, strict=True)]
        losses = self.features * sum(changes, jnp.zeros(len(clean))) / max(len(changes), 1)
        if self.answers:
            divergence = kl_divergence(jax.nn.log_softmax(wanted), jax.nn.log_softmax(logits))
            losses += self.answers * divergence.reshape(len(clean), -1).mean(1)
        return losses


def _change(own: jax.Array, other: jax.Array) -> jax.Array:
    """The mean squared change of a layer's results, (batch, positions, channels), in variances."""
    variances = own.var((0, 1))
    return (jnp.square(other - own).mean(1) / (variances + 0.01 * variances.mean() + 1e-12)).mean(1)


def train_denoiser(
    key: Key,
    data: Any,
    recipe: Recipe,
    *,
    classifier: tuple[Model, Params] | None = None,
    start: tuple[Denoiser, Params] | None = None,
    patch: int | None = None,
    loss: Mapping[str, Any] | None = None,
    info: dict[str, Any] | None = None,
    **options: Any,
) -> Convolutional:
    """Train a convolutional denoiser, and return it as a function `(noisy x, sigma) -> x`.

    Args:
        data: NHWC images in [0, 1], or a split from `load_dataset`. Labels are not used.
        recipe: Such as `denoiser_recipe(sigma)`. Its objective is not used.
        loss: Fields of `Denoising`, such as `least_sigma`.
        classifier: `(model, params)` of a model with gradients, to tune the denoiser for. It is
            left unchanged.
        start: `(model, params)` of a saved denoiser, to go on from.
        patch: The side of the squares that are cut from the images. By default it is 64, or the
            whole image if that is smaller or if there is a classifier.
        options: `out`, `overwrite`, `checkpoint_seconds`, `progress` and `callback`, as in `train`.
    """
    split, sigma = as_split(data, labelled=False), _checks.positive("sigma", recipe.sigma)
    if len(split.input_shape) != 3 or split.input_range is None:
        raise ValueError(
            f"A denoiser is trained on NHWC images in [0, 1]. These have shape {split.input_shape}."
        )
    height, width, channels = split.input_shape
    if patch is None and not classifier:
        patch = _PATCH
    sides = (
        (height, width)
        if patch is None
        else (min(_checks.whole("patch", patch), height), min(patch, width))
    )
    widths = (64, 96, 128) if max(height, width) <= _PATCH else Denoiser.widths
    model, params = start or (Denoiser(channels, widths, mean=0.45, std=_SPREAD), None)
    if not isinstance(model, Denoiser):
        raise ValueError(f"The model to start from is a {type(model).__name__}, not a denoiser.")
    for name in loss or {}:
        _checks.one_of("An option of a denoiser's loss", name, _OPTIONS)
    objective = Denoising(classifier and adapters.adapt(*classifier), **(loss or {}))
    record = {"sigma_range": [min(objective.least_sigma or sigma, sigma), sigma]}
    trained = train(
        key,
        model,
        Patches(split, sides),
        recipe,
        params=params,
        objective=objective,
        info=(info or {}) | record,
        **options,
    )
    seen = adapters.adapt(model, trained.params).training_data
    return Convolutional(model, trained.params, record["sigma_range"], training_data=seen)
