"""Training a posterior that minimises the PAC-Bayes bound on robust error."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from smoothjax import _checks, _files, _schemas, adapters, devices, inputs
from smoothjax._types import (
    Data,
    Inputs,
    Key,
    Keys,
    Labels,
    Model,
    Params,
    WeightSigma,
)
from smoothjax.backend.compiling import standard_promotion
from smoothjax.bounds import held_out, pac_bayes
from smoothjax.bounds.bound import Bound
from smoothjax.certification.smoothed import Smoothed
from smoothjax.checkpoints import folders, store
from smoothjax.data import overlap
from smoothjax.data.normalization import fit_normalization, statistics
from smoothjax.data.splits import ArraySplit, Split, as_split
from smoothjax.losses import cross_entropy, log_mean_softmax
from smoothjax.models import MLP, registry
from smoothjax.sampling.weight_noise import level_to_sigma, resolve_scales
from smoothjax.training.loop import train
from smoothjax.training.network import Net, copies
from smoothjax.training.objectives.base import Outcome
from smoothjax.training.recipes import Recipe
from smoothjax.training.resume import latest_manifest, starting_weights
from smoothjax.training.start import Start

PRIORS = ("learnt", "random")
_COPIES = 4
_OVERWRITING = ".overwriting"


@dataclasses.dataclass(frozen=True)
class Posterior:
    """A Gaussian posterior, its prior, and the examples that the prior never saw.

    Attributes:
        params: The posterior's mean. Certify it with this `sigma` and `weight_sigma`.
        prior: The prior's mean.
    """

    model: Model
    params: Params
    prior: Params
    sigma: float
    weight_sigma: Any
    unseen: Split

    def bound(self, key: jax.Array, radii: Sequence[float], **options: Any) -> list[Bound]:
        """`pac_bayes_bound` for this posterior, on the examples that it may use."""
        return pac_bayes.pac_bayes_bound(
            key,
            self.model,
            self.params,
            self.prior,
            self.unseen,
            radii,
            sigma=self.sigma,
            weight_sigma=self.weight_sigma,
            **options,
        )

    def both_bounds(
        self,
        key: jax.Array,
        radii: Sequence[float],
        *,
        n: int = 10_000,
        delta: float = 0.05,
        tried: int = 1,
        progress: bool = False,
        group: int = pac_bayes.GROUP,
    ) -> tuple[list[Bound], list[Bound]]:
        """`bound`, and the plain held-out bound of the prior on the same examples.

        They share `delta`, so all hold together, and the better classifier may be taken afterwards.
        """
        half = _checks.probability("delta", delta) / 2
        own = self.bound(
            key,
            radii,
            n=n,
            delta=0.8 * half,
            delta_votes=0.2 * half,
            tried=tried,
            progress=progress,
            group=group,
        )
        g, each = (
            Smoothed(self.model, self.prior, self.sigma, self.weight_sigma).for_data(self.unseen),
            half / tried,
        )
        reached = held_out.certified_radii(key, g, self.unseen, n, 0.2 * each, progress)
        plain = held_out.from_radii(reached, _checks.radii(radii), 0.8 * half, 0.2 * half, n, tried)
        return (
            [bound._replace(failure_probability=delta) for bound in own],
            [bound._replace(method="prior-held-out", failure_probability=delta) for bound in plain],
        )

    def at_prior(self) -> "Posterior":
        """The prior as its own posterior. KL is 0, so its bound is a held-out bound in disguise."""
        return dataclasses.replace(self, params=self.prior)


@standard_promotion
def train_posterior(
    key: Key,
    model: Model,
    data: Data,
    recipe: Recipe,
    *,
    prior: str = "learnt",
    prior_fraction: float = 0.7,
    radius: float | None = None,
    epochs: int = 10,
    learning_rate: float | None = None,
    out: _files.PathLike | None = None,
    overwrite: bool = False,
    info: dict[str, Any] | None = None,
    progress: bool = False,
    params: Params = None,
) -> Posterior:
    """Split the data, make a prior from one part, and train the posterior on all of it.

    Whatever the bound needs to be fixed comes from the prior's part alone: the prior's mean, a
    relative weight noise, batch statistics, and the normalisation of our own modules, which is
    fitted anew (or removed, for a random prior). A user's module must not be fitted to the data.
    A standardised table is standardised anew too, so read more rows `like=posterior.unseen.table`.

    Args:
        recipe: Gives both noise levels, and trains a learnt prior. Choose it without looking
            at this data, or pay for the choice with `tried` in the bound.
        prior: "learnt" from `prior_fraction` of the data, or "random", which uses none.
        radius: The radius whose bound is minimised; by default sigma.
        epochs: Passes over the data for the posterior.
        learning_rate: Adam's step for the posterior, in units of the weight noise.
        out: A folder for the posterior, with the prior in its `prior/`. Training resumes there.
        params: Weights for the prior to start from, which must not depend on the data.
    """
    key, split = inputs.as_key(key), as_split(data)
    learnt = _checks.one_of("prior", prior, PRIORS) == "learnt"
    radius = _checks.non_negative("radius", recipe.sigma if radius is None else radius)
    if recipe.noise != "gaussian":
        raise ValueError(f"The PAC-Bayes bound is for Gaussian noise, not {recipe.noise} noise.")
    if not recipe.weight_sigma or not recipe.sigma:
        raise ValueError(
            "A PAC-Bayes posterior needs both noises: give the recipe a sigma, and a weight_sigma "
            'such as "10%".'
        )
    if (
        learnt
        and (teacher := getattr(recipe.make_objective(), "learns_from", None))
        and teacher.source
    ):
        raise ValueError(
            f"The teacher {teacher.source} may have seen the examples that the bound needs to be "
            "new to the prior. Leave that option out, and a teacher is trained without them."
        )
    split_key, prior_key, pilot_key, posterior_key = (jax.random.fold_in(key, i) for i in range(4))
    seen = round(_checks.probability("prior_fraction", prior_fraction) * len(split)) * learnt
    if len(split) - seen < 8 or (learnt and seen < 2):
        raise ValueError(f"{len(split)} examples are too few to split at {prior_fraction:g}.")
    record = {
        "prior": prior,
        "prior_examples": seen,
        "radius": radius,
        "order_seed": jax.random.key_data(split_key).tolist(),
        "weight_sigma": recipe.weight_sigma,
    }
    known, unseen = _parts(split, record)
    if params is None and registry.describe(model):  # Nothing of a loaded module's past is kept.
        model = model.clone(provenance=None)
    if starting_weights(model, params) and overlap.seen(
        split.subset(unseen), adapters.adapt(model, params).training_data
    ):
        raise ValueError(
            "The starting weights were trained on this data, and a prior must not have seen the "
            "bound's examples. Start from other weights, or from none."
        )
    split = _standardized_on(known, split)
    record["data_sha256"] = split.digest(np.arange(len(split)))
    if registry.describe(model):
        fitted = (
            fit_normalization(split.subset(known), recipe.sigma, type(model) is MLP)
            if learnt
            else (0.0, 1.0)
        )
        model = model.clone(mean=fitted[0], std=fitted[1])
    folder = None if out is None else Path(out) / "prior"
    common: dict[str, Any] = {"overwrite": overwrite, "progress": progress}
    if folder and learnt and overwrite and devices.is_writer():
        _files.require_writable(folder)
        (folder / _OVERWRITING).touch()  # The old posterior must go too, even after a resume.
    if learnt:
        mean = train(
            prior_key,
            model,
            split.subset(known),
            recipe,
            params=params,
            out=folder,
            info=info,
            **common,
        ).params
    else:
        blank = Start.of(prior_key, model, params, split).classifier
        mean = blank.trained(blank.variables)
    centre, scales = adapters.adapt(model, mean), level_to_sigma(recipe.weight_sigma, model, mean)
    if folder and _is_still_to_overwrite(folder, starting_weights(model, mean)):
        common["overwrite"] = True
    start = Posterior(model, mean, mean, recipe.sigma, scales, split.subset(unseen))

    # The posterior may depend on all the data, so a pilot run may choose its target.
    terms = start.bound(pilot_key, [radius], n=256)[0].terms if learnt else {"k": 1, "j": 1}
    objective = _BoundObjective(
        centre.variables["params"], len(unseen), int(terms["k"]), int(terms["j"]), learnt
    )
    second = recipe.replace(
        epochs=epochs,
        penalty_weight=0,
        s2o="none",
        augment="none",
        objective="gaussian",
        warmup=0 if learnt else 0.5,
        objective_options={},
        learning_rate=learning_rate or (0.003 if learnt else 0.03),
    )
    steps = epochs * (len(split) // min(recipe.batch_size, len(split)))
    rate = optax.cosine_decay_schedule(second.learning_rate, steps)
    params = train(
        posterior_key,
        model,
        split,
        second,
        params=mean,
        objective=objective,
        optimizer=optax.chain(optax.adam(rate), _in_units_of(scales, centre)),
        weight_sigma=scales,
        out=out,
        info={**(info or {}), "pac_bayes": record},
        **common,
    ).params
    if folder and not learnt:
        folders.save_model(folder, model, mean, input_shape=split.input_shape, overwrite=True)
    if folder and devices.is_writer():
        (folder / _OVERWRITING).unlink(missing_ok=True)
    return dataclasses.replace(start, params=params)


def _is_still_to_overwrite(folder: Path, prior: str | None) -> bool:
    """Whether a run that was told to overwrite stopped before it saved any of its posterior."""
    manifest = latest_manifest(folder.parent)
    if manifest is None or not (folder / _OVERWRITING).exists():
        return False
    training = store.read_manifest(manifest, _schemas.Versioned).get("training") or {}
    return training.get("starting_weights") != prior


def _open(path: Path, model: Model, template: Params) -> tuple[Model, Params, dict[str, Any]]:
    classifier, info = folders.open_classifier(path, model, template)
    return classifier.model, classifier.trained(classifier.variables), info


def stored_weight_sigma(
    path: _files.PathLike, info: dict[str, Any], model: Model = None, template: Params = None
) -> Any:
    """The weight noise that a saved model was trained with: a level, a tree, or None."""
    if "pac_bayes" not in info:
        return info.get("weight_sigma")
    model, prior, _ = _open(Path(path) / "prior", model, template)
    return level_to_sigma(info["pac_bayes"]["weight_sigma"], model, prior)


@standard_promotion
def load_posterior(
    path: _files.PathLike, data: Data, model: Model = None, params: Params = None
) -> Posterior:
    """Open what `train_posterior` saved. `data` must be the data that it was given.

    `model` and `params` are as for `load_model`.
    """
    opened, weights, info = _open(Path(path), model, params)
    record, split = info.get("pac_bayes"), as_split(data)
    if record is None:
        raise ValueError(
            f"{path} has no prior. Use train_posterior, or `smoothjax train --prior learnt`."
        )
    known, unseen = _parts(split, record)
    as_given, split = split, _standardized_on(known, split)
    if split.digest(np.arange(len(split))) != record["data_sha256"]:
        if as_given.digest(np.arange(len(split))) == record["data_sha256"]:
            raise ValueError(
                f"{path} was standardised with the help of the bound's examples, so no PAC-Bayes "
                "bound holds for it. Train it again."
            )
        raise ValueError(f"{path} was trained on other data, so its prior's examples are unknown.")
    _files.validate(info, _schemas.TrainedHere, Path(path) / folders.MANIFEST)
    prior = _open(Path(path) / "prior", model, params)[1]
    if starting_weights(opened, prior) != info["training"]["starting_weights"]:
        raise ValueError(f"{path}/prior is not the prior that this posterior was trained from.")
    scales = level_to_sigma(record["weight_sigma"], opened, prior)
    return Posterior(opened, weights, prior, info["sigma"], scales, split.subset(unseen))


def _parts(split: Split, record: dict[str, Any]) -> list[np.ndarray]:
    """The prior's examples, and the others."""
    # NumPy freezes the legacy generator's stream, so a saved split stays the same split.
    order = np.random.RandomState(record["order_seed"]).permutation(len(split))
    return [np.sort(part) for part in np.split(order, [record["prior_examples"]])]


def _standardized_on(known: np.ndarray, split: Split) -> Split:
    """A standardised table, standardised anew by the prior's examples. Other data as it is."""
    if not isinstance(split, ArraySplit) or split.raw is None:
        return split
    if not len(known):
        raise ValueError(
            "A random prior may use nothing of the data, not even the statistics that standardise "
            "it. Use a learnt prior, or leave the table in its own units."
        )
    return split.standardized(statistics({}, split.raw[known], "The table"))


def _in_units_of(
    weight_sigma: WeightSigma, centre: adapters.Classifier
) -> optax.GradientTransformation:
    """Multiply updates by the weight noise. Noiseless leaves stay put, or KL would be infinite."""
    scales = resolve_scales(weight_sigma, centre.paths, centre.weights)

    def scaled(updates: Any, params: Any) -> Any:
        leaves, structure = jax.tree.flatten(updates)
        pairs = zip(leaves, scales, strict=True)
        return jax.tree.unflatten(
            structure, [u * (0 if scale is None else scale) for u, scale in pairs]
        )

    return optax.stateless(scaled)


@dataclasses.dataclass(frozen=True)
class _BoundObjective:
    """The PAC-Bayes-quadratic relaxation of the bound, with softmax in place of votes."""

    prior: Any
    examples: int
    k: int
    j: int
    near_optimum: bool

    def __call__(self, net: Net, keys: Keys, x: Inputs, y: Labels) -> Outcome:
        count = _COPIES if self.near_optimum else 1
        keys, x = copies(keys, x, count)
        result = net(
            keys, x + net.noise(keys, x), train=False
        )  # Batch statistics stay the prior's.
        surprise = cross_entropy(log_mean_softmax(result.logits, count), y)
        if self.near_optimum:
            wrong = jnp.clip(-jnp.expm1(-surprise), 1e-6, 1 - 1e-6)
            losses = jax.scipy.special.betainc(self.j, self.k - self.j + 1, wrong)
        else:  # Far from a solution, a bounded loss has too little gradient.
            losses = surprise / math.log(result.logits.shape[-1])
        means = map(jax.tree.leaves, (net.variables["params"], self.prior))
        triples = zip(*means, net.flat_scales(), strict=True)
        kl = sum(
            jnp.square((w - w0) / jnp.where(s > 0, s, 1)).sum() / 2
            for w, w0, s in triples
            if s is not None
        )
        # `net.scales` rise with the ramp. While they do, KL counts for less: at full weight it
        # would hold a random network where it starts.
        kl *= net.ramp**4
        half = (self.k * kl + pac_bayes.confidence_term(self.examples, 0.025)) / (2 * self.examples)
        bound = jnp.square(jnp.sqrt(losses.mean() + half) + jnp.sqrt(half))
        return jnp.broadcast_to(bound, y.shape), (result,)
