"""Kinds of input noise, a file each. Importing them loads no JAX, so reports can use them."""

from smoothjax import _checks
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


def named(name: str) -> Noise:
    """The noise of this name."""
    return NOISES[_checks.one_of("noise", name, NOISES)]


def name_of(noise: Noise) -> str:
    """The name that logs and checkpoints know it by."""
    return next(name for name, known in NOISES.items() if known is noise)
