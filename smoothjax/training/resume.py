"""A training run's folder: what it was started with, and how far it has come."""

import contextlib
import dataclasses
import shutil
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax

from smoothjax import _files, _trees
from smoothjax.backend import devices
from smoothjax.data.splits import ArraySplit, Split
from smoothjax.models import registry
from smoothjax.training import checkpoints, store
from smoothjax.training.recipes import Recipe
from smoothjax.training.step import State

History = list[dict[str, float]]


def describe_run(
    key: jax.Array,
    model: nn.Module,
    split: Split,
    recipe: Recipe,
    params: Any,
    weight_sigma: Any,
    custom: dict[str, Any],
) -> dict[str, Any]:
    """What must stay the same for a run to go on. Of a user's code, only its presence is known."""
    sample = split.x if isinstance(split, ArraySplit) else split.inputs(split.evenly_spaced(16))
    return {
        "recipe": dataclasses.asdict(recipe),
        "seed": jax.random.key_data(key).tolist(),
        "generator": str(jax.random.key_impl(key)),
        "model": registry.describe(model) or type(model).__name__,
        "data": _trees.digest([sample, split.labels]),
        "starting_weights": None if params is None else _trees.digest(params),
        "weight_sigma_tree": None if weight_sigma is None else _trees.digest(weight_sigma),
        "custom": [name for name, value in custom.items() if value],
    }


class Run:
    """Every process reads the folder, and the first writes."""

    def __init__(self, folder: Path, settings: dict[str, Any], overwrite: bool) -> None:
        self.folder, self.settings, self._overwrite = folder, settings, overwrite
        self._manifest = folder / "resume" / "state.json"

    def lock(self) -> contextlib.AbstractContextManager[None]:
        """Keep other runs out of the folder."""
        if not devices.is_writer():
            return contextlib.nullcontext()
        return _files.sole_writer(self.folder / ".lock", self.folder)

    def _require_same(self, stored: dict[str, Any] | None) -> None:
        if stored:  # A run from before a recipe field existed had that field's default.
            stored["recipe"] = dataclasses.asdict(Recipe(sigma=0)) | stored["recipe"]
        changed = (
            _files.differences(stored, self.settings) if stored else ["it was not trained here"]
        )
        if changed:
            raise ValueError(
                f"{self.folder} holds another run: {'; '.join(changed)}. "
                "Choose another folder, or pass --overwrite (overwrite=True)."
            )

    def finished(self, model: nn.Module) -> tuple[Any, History] | None:
        """The weights and history, if this very run has already ended here."""
        manifest = self.folder / checkpoints.MANIFEST
        # A resume state beside a model belongs to a run that was told to overwrite it.
        if self._overwrite or self._manifest.exists() or not manifest.exists():
            return None
        self._require_same(store.read_manifest(manifest).get("training"))
        _, params, info = checkpoints.load_model(self.folder, model)
        return params, info["history"]

    def resume(self, initial: State) -> tuple[State, History]:
        """The last saved state, or `initial` if there is none."""
        state, history = initial, []
        if not self._overwrite and self._manifest.exists():
            content = store.read_manifest(self._manifest)
            self._require_same(content.get("training"))
            arrays = store.read_arrays(self._manifest, content)
            leaves, structure = jax.tree.flatten(initial)
            stored = [arrays[name] for name in sorted(arrays)]
            if [leaf.shape for leaf in stored] != [jax.numpy.shape(leaf) for leaf in leaves]:
                raise ValueError(f"{self.folder} holds a run with another model or optimizer.")
            state, history = jax.tree.unflatten(structure, stored), content["history"]
        devices.agree(0)  # Nobody writes until everybody has read.
        return state, history

    def save(self, state: State, history: History) -> None:
        """Record the state, so that a later call can go on from it."""
        if devices.is_writer():
            arrays = {f"{index:06d}": leaf for index, leaf in enumerate(jax.tree.leaves(state))}
            content = {"step": int(state.step), "training": self.settings, "history": history}
            store.write(self._manifest, content, arrays)
        devices.agree(0)

    def close(self) -> None:
        """Drop the resume state, now that the model is saved."""
        if devices.is_writer():
            self._manifest.unlink(missing_ok=True)
            shutil.rmtree(self._manifest.parent, ignore_errors=True)
        devices.agree(0)
