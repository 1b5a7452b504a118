"""Kinds of input noise, a file each. Importing them loads no JAX, so reports can use them."""

from smoothjax.noise.base import Noise
from smoothjax.noise.gaussian import GAUSSIAN

NOISES: dict[str, Noise] = {"gaussian": GAUSSIAN}
