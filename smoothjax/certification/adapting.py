"""Refitting a model's batch norm to noisy inputs, without labels or gradients."""

import math
import re
from typing import Any

import jax
import numpy as np

from smoothjax import _checks, _trees, inputs
from smoothjax._progress import progress_bar
from smoothjax._types import Key, Model, Params
from smoothjax.adapters import provenance
from smoothjax.adapters.in_jax import on_host
from smoothjax.backend.compiling import standard_promotion
from smoothjax.certification.smoothed import Smoothed
from smoothjax.data import overlap
from smoothjax.data.splits import as_split
from smoothjax.noise import Noise

_VARIANCE = re.compile("var(?=(/value)?$)")  # at the end of a path
_LEAST_PASSES = 256  # A few inputs are taken several times, with fresh noise.
# Denoised inputs are nearly clean, so the model's own statistics still say much about them.
_KEPT_BEHIND_A_DENOISER = 0.5


@standard_promotion
def adapt_to_noise(
    key: Key,
    model: Model,
    params: Params,
    x: Any,
    sigma: float,
    denoiser: Any = None,
    *,
    noise: str | Noise = "gaussian",
    feature_scale: Any = None,
    progress: bool = False,
) -> tuple[Model, Params]:
    """A copy of the model whose batch norm has the statistics of noisy, or denoised, inputs.

    Behind a denoiser, each statistic moves only half of the way from the model's own.
    It takes linen, NNX and PyTorch modules, and changes no weight. The copy remembers the inputs
    `x`, also when it is saved, and refuses to certify them. See `Smoothed` for the other arguments.

    Args:
        x: A few hundred inputs like those to certify, or a split from `load_dataset`.
    """
    key, sigma = inputs.as_key(key), _checks.positive("sigma", sigma)
    split = as_split(inputs.as_inputs(x) if hasattr(x, "shape") else x, labelled=False)
    g = Smoothed(model, params, sigma, 0, noise, feature_scale=feature_scale, denoiser=denoiser)
    g = g.for_data(split)
    level, classifier = g.input_sigma(split.input_shape), g.classifier
    front = g.denoiser and on_host(g.denoiser.at(level, split.input_shape))

    size = min(max(2**22 // math.prod(split.input_shape), 16), 128)
    batches = -(-max(len(split), _LEAST_PASSES) // size)
    order = np.random.default_rng(jax.random.key_data(key).tolist()).permutation(len(split))
    # Statistics from an earlier fit may live on, so its inputs stay refused.
    states, hashes = [], set(classifier.fitted_on)
    with progress_bar("adapt", batches, progress) as advance:
        for index, rows in enumerate(np.resize(order, (batches, size))):
            inputs.check_values(clean := split.inputs(rows), level, g.noise)
            hashes.update(overlap.row_hashes(clean))
            drawn = g.noise.draw(jax.random.fold_in(key, index), clean.shape, clean.dtype)
            noisy = (clean + level * np.asarray(drawn)).astype(clean.dtype)
            states.append(classifier.with_statistics_of(front(noisy) if front else noisy))
            advance(1)

    state = _pooled(classifier.state, states, _KEPT_BEHIND_A_DENOISER if front else 0)
    provenance.note_fitted_inputs(state, hashes)
    return classifier.replace(classifier.join(classifier.variables["params"], state)).own_form()


def _pooled(before: Any, states: list[Any], kept: float) -> Any:
    """The means and variances of all batches together, mixed with the share `kept` of the old."""
    old, each = _trees.by_name(before), [_trees.by_name(state) for state in states]
    changed = [name for name in old if not np.array_equal(old[name], each[0][name])]
    if not changed:
        raise ValueError(
            "The model has no batch norm to refit. Put a denoiser before it, or fine-tune it."
        )
    found = {name: np.mean([state[name] for state in each], 0) for name in changed}
    for name in changed:
        if (mean := _VARIANCE.sub("mean", name)) != name and mean in found:
            found[name] += np.var([state[mean] for state in each], 0)
        if not np.isfinite(found[name]).all():
            raise ValueError(f"The statistic {name} is not finite under this noise.")
    mixed = {name: kept * np.asarray(old[name]) + (1 - kept) * found[name] for name in changed}
    return _trees.filled(before, old | {name: _trees.snapshot(mixed[name]) for name in changed})
