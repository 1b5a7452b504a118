"""A training run's folder: what it was started with, and how far it has come."""

import contextlib
from pathlib import Path
from typing import Any, TypeVar

import jax

from smoothjax import _files, _schemas, _trees, adapters, devices
from smoothjax._types import Key, Model, Params
from smoothjax.checkpoints import folders, store
from smoothjax.data import Split, overlap
from smoothjax.models import registry
from smoothjax.training import probes
from smoothjax.training.recipes import Recipe
from smoothjax.training.step import Custom

History = list[dict[str, float]]
_Arrays = TypeVar("_Arrays")


def starting_weights(model: Model, params: Params) -> str | None:
    """A digest of the weights that training is given, or None if it makes its own."""
    weights = adapters.weights_of(model if params is None else params)
    return None if weights is model else _trees.digest(weights)


def latest_manifest(folder: Path) -> Path | None:
    """The manifest of the folder's unfinished run, or else that of its model."""
    names = folders.RESUME_MANIFEST, folders.MANIFEST
    return next(filter(Path.exists, (folder / name for name in names)), None)


def continuing(folder: Path, recipe: Recipe) -> Recipe:
    """The recipe to go on with. Up to release 0.2, Muon took no kernels, and no run said so."""
    if recipe.optimizer != "muon" or not (manifest := latest_manifest(folder)):
        return recipe
    training = store.read_manifest(manifest, _schemas.Versioned).get("training")
    stored = training.get("recipe") if isinstance(training, dict) else None
    is_earlier = isinstance(stored, dict) and stored.get("muon_kernels") is not True
    return recipe.replace(muon_kernels=False) if is_earlier else recipe


def describe_run(
    key: Key, model: Model, params: Params, split: Split, recipe: Recipe, custom: Custom
) -> dict[str, Any]:
    """What must stay the same for a run to go on. `probes` tells more of a user's code."""
    tree = custom.weight_sigma
    return {
        "recipe": recipe.to_json(),
        "seed": jax.random.key_data(key).tolist(),
        "generator": str(jax.random.key_impl(key)),
        "model": registry.describe(model) or type(model).__name__,
        "data": overlap.digest(split),
        "starting_weights": starting_weights(model, params),
        "weight_sigma_tree": None if tree is None else _trees.digest(tree),
        "custom": [
            name for name in ("objective", "optimizer", "penalties") if getattr(custom, name)
        ],
    }


class Run:
    """Every process reads the folder, and the first writes."""

    def __init__(self, folder: Path, settings: dict[str, Any], overwrite: bool) -> None:
        self.folder, self.settings, self.overwrite = folder, settings, overwrite
        self._manifest = folder / folders.RESUME_MANIFEST

    def lock(self) -> contextlib.AbstractContextManager[None]:
        """Keep other runs out of the folder."""
        if not devices.is_writer():
            return contextlib.nullcontext()
        return _files.sole_writer(self.folder / ".lock", self.folder)

    def _read(self, manifest: Path, schema: Any) -> dict[str, Any]:
        """The manifest, if it is this run's."""
        content, changed = store.read_manifest(manifest, schema), ["it was not trained here"]
        if stored := content.get("training"):
            _files.validate(content, _schemas.TrainedHere, manifest)
            # A run from before a recipe field existed had that field's default.
            earlier = {"muon_kernels": stored["recipe"].get("optimizer") != "muon"}
            stored["recipe"] = Recipe(sigma=0).to_json() | earlier | stored["recipe"]
            wanted, probed = dict(self.settings), stored.get("probes", {})
            changed = probes.differences(probed, wanted.pop("probes"))
            if "weight_sigma" in probed:  # Its digest differs between versions of JAX.
                del wanted["weight_sigma_tree"]
            changed = _files.differences(stored, wanted) or changed
        if changed:
            raise ValueError(
                f"{self.folder} holds another run: {'; '.join(changed)}. Choose another folder, "
                + _files.OR_OVERWRITE.format(command="train")
            )
        return content

    def finished(self, model: Model, template: Params) -> tuple[Params, History] | None:
        """The weights and history, if this very run has already ended here."""
        manifest = self.folder / folders.MANIFEST
        # A resume state beside a model belongs to a run that was told to overwrite it.
        if self.overwrite or self._manifest.exists() or not manifest.exists():
            return None
        history = self._read(manifest, _schemas.SavedModel)["history"]
        classifier, _ = folders.open_classifier(self.folder, model, template)
        # A copy, so that a finished run returns what a fresh one does: no provenance.
        return classifier.trained(jax.tree.map(jax.numpy.copy, classifier.variables)), history

    def resume(self, initial: _Arrays) -> tuple[_Arrays, History]:
        """The last saved arrays, or `initial` if there is none."""
        state, history = initial, []
        if not self.overwrite and self._manifest.exists():
            content = self._read(self._manifest, _schemas.TrainedHere)
            if method := _changed_since_first_release(content["training"]):
                raise ValueError(
                    f"{self.folder} holds a run that smoothjax 0.1 began, and {method} has changed "
                    "since. Finish it with that version, choose another folder, "
                    + _files.OR_OVERWRITE.format(command="train")
                )
            arrays = store.read_arrays(self._manifest, content)
            leaves, structure = jax.tree.flatten(initial)
            stored = [arrays[name] for name in sorted(arrays)]
            shapes = [jax.numpy.shape(_trees.plain(leaf)) for leaf in leaves]
            if [leaf.shape for leaf in stored] != shapes:
                raise ValueError(f"{self.folder} holds a run with another model or optimizer.")
            state = jax.tree.unflatten(structure, map(_trees.like, leaves, stored))
            history = content["history"]
        devices.agree(0)  # Nobody writes until everybody has read.
        return state, history

    def save(self, state: Any, step: int, history: History) -> None:
        """Record the state, so that a later call can go on from it."""
        if devices.is_writer():
            arrays = {
                f"{i:06d}": _trees.plain(leaf) for i, leaf in enumerate(jax.tree.leaves(state))
            }
            content = {"step": step, "training": self.settings, "history": history}
            store.write(self._manifest, content, arrays)
        devices.agree(0)

    def close(self) -> None:
        """Drop the resume state, now that the model is saved."""
        if devices.is_writer():
            store.remove(self._manifest)
        devices.agree(0)


def _changed_since_first_release(stored: dict[str, Any]) -> str | None:
    """The method of a run from release 0.1 that today's code would go on with differently."""
    if "probes" in stored or stored.get("revision", 1) > 1:  # Later releases wrote one of these.
        return None
    if stored["recipe"]["objective"] == "smoothadv":
        return "SmoothAdv"
    return "the fast form of S²O" if stored["recipe"]["s2o"] == "fast" else None
