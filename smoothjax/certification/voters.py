"""From a `Smoothed` to what votes for it: tracing its model, probing it, and choosing a voter."""

import dataclasses
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from smoothjax import _trees, devices, inputs
from smoothjax._types import Inputs
from smoothjax.adapters import Classifier, forward, probe
from smoothjax.backend import policy
from smoothjax.noise import name_of
from smoothjax.procedures import Procedure
from smoothjax.sampling.compiled import CompiledVoter
from smoothjax.sampling.host import HostVoter
from smoothjax.sampling.noisy import NoisyForward, NoisyModel, Operands
from smoothjax.sampling.tallies import CLASSES, TALLIES, Tally
from smoothjax.sampling.voter import Voter
from smoothjax.sampling.weight_noise import WeightNoise

if TYPE_CHECKING:
    from smoothjax.certification.smoothed import Smoothed


def new(g: "Smoothed", x: np.ndarray, procedure: Procedure) -> Voter:
    """A voter for inputs like `x`, whose model has passed the probes."""
    f, tally = g.base_model(x.shape[1:]), TALLIES[procedure.tally]
    if g.sampling.sampler != "dense" and jax.process_count() == 1 and f.host:
        return HostVoter(f, _operands(g, f, x), g.noise, g.sampling, tally, x)
    model = _trace(g, f, x, differentiated=False)
    procedure.check_output(model.forward.output_shape, g.sigma, g.noise)
    probed(g, model, x, tally)
    devices.require_same(
        lambda: {
            "sigma": (g.sigma, name_of(g.noise)),
            "feature_scale": _trees.digest(g.feature_scale),
            "weight_sigma": _trees.digest(g.scales),
            "the weights": _trees.digest([f.weights, f.state]),
            "the model": f.architecture or model.forward.fingerprint,
            "the sampler, batch size or precision": g.sampling,
        }
    )
    return CompiledVoter(model, g.sampling, policy.agreed(), tally)


def traced(
    g: "Smoothed", x: Inputs, procedure: Procedure, known: Voter | None
) -> tuple[Voter, jax.Array]:
    """The voter inside a JAX transformation, and which inputs pass the checks.

    `known` is a voter that was made outside, whose model needs no probe again.
    """
    if not procedure.works_in_jit:
        raise TypeError(
            f"{procedure.kind} looks at its votes on the host, so it cannot run in jax.jit."
        )
    model = known.model if isinstance(known, CompiledVoter) else noisy_model(g, x)
    procedure.check_output(model.forward.output_shape, g.sigma, g.noise)
    valid = inputs.usable_rows(x, model.operands.sigma, g.noise)
    if not isinstance(known, CompiledVoter):
        valid &= _rows_are_independent(model, jnp.asarray(x)[jnp.argmax(valid)], CLASSES)
    for level in jax.tree.leaves((g.sigma, g.scales)):
        if _trees.is_traced(level):
            valid &= (jnp.isfinite(level) & (level >= 0)).all()
    hardware = dataclasses.replace(policy.current(), owns_programs=False)
    return CompiledVoter(model, g.sampling, hardware), valid


def noisy_model(g: "Smoothed", x: Inputs, differentiated: bool = False) -> NoisyModel:
    """The model traced for inputs like `x`, with no check of their values."""
    return _trace(g, g.base_model(x.shape[1:]), x, differentiated)


def probed(g: "Smoothed", model: NoisyModel, x: np.ndarray, tally: Tally) -> NoisyModel:
    """`model`, once it has been tried near `x`."""
    model.classifier.check_near(x, g.input_sigma(x.shape[1:]), g.noise.reach)
    _rows_are_independent(model, x[0], tally)
    return model


def _trace(g: "Smoothed", f: Classifier, x: Inputs, differentiated: bool) -> NoisyModel:
    traced = forward.trace(f, x.shape[1:], x.dtype, differentiated)
    function = NoisyForward(traced, WeightNoise.of(f.weights, g.scales), g.noise)
    return NoisyModel(f, function, _operands(g, f, x), x.shape[1:])


def _operands(g: "Smoothed", f: Classifier, x: Inputs) -> Operands:
    sigma = jnp.asarray(g.input_sigma(x.shape[1:]), x.dtype)
    return Operands(f.weights, g.scales, f.state, sigma, g.noise_table)


def _rows_are_independent(model: NoisyModel, row: Any, tally: Tally) -> Any:
    """True, or an error; inside a JAX transformation, a traced answer."""
    if model.classifier.architecture:
        return True
    weights, _, state, sigma, _ = model.operands
    sound = probe.rows_are_independent(model.forward, tally.keeps_draws, weights, state, row, sigma)
    if not _trees.is_traced(sound) and not sound:
        raise ValueError(f"{probe.MIXES_ROWS} {forward.TRAINING_MODE_HINT}")
    return sound
