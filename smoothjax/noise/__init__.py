"""Kinds of input noise, a file each. Importing them loads no JAX, so reports can use them."""

import copy

from smoothjax import _checks, _imports
from smoothjax.noise.base import Noise
from smoothjax.noise.discrete import DiscreteNoise
from smoothjax.noise.gaussian import GAUSSIAN
from smoothjax.noise.laplace import LaplaceNoise
from smoothjax.noise.uniform import UniformNoise

NOISES: dict[str, Noise] = {
    "gaussian": GAUSSIAN,
    "discrete": DiscreteNoise(),
    "uniform": UniformNoise(),
    "laplace": LaplaceNoise(),
}


def as_noise(noise: str | Noise) -> Noise:
    """The noise, given one of our names, a user's `module:name` or itself.

    A user's object is copied, so that no later change can part its draws from its radius.
    """
    found = _imports.load(str(noise)) if _imports.is_name(noise) else noise
    if isinstance(found, type) and issubclass(found, Noise):
        found = found()
    if not isinstance(found, Noise):
        return NOISES[_checks.one_of("noise", noise, NOISES)]
    _checks.one_of(
        f"The norm of {name_of(found)}", getattr(found, "norm", None), ("l1", "l2", "linf")
    )
    _checks.positive(f"The reach of {name_of(found)}", getattr(found, "reach", None))
    return NOISES.get(name_of(found)) or copy.deepcopy(found)


def name_of(noise: Noise) -> str:
    """The name that logs and checkpoints know it by. Reading one never imports it."""
    ours = (name for name, known in NOISES.items() if type(known) is type(noise))
    return next(ours, None) or _imports.name_of(noise)
