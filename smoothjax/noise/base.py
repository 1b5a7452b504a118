"""What a kind of input noise must know."""

import abc
from typing import Any

import numpy as np
from numpy.typing import ArrayLike


class Noise(abc.ABC):
    """Noise that is independent for each coordinate of the input.

    Attributes:
        norm: The norm that its radii are in.
        formulas: The names of its radius formulas.
        reach: The largest radius, in standard deviations, that its float32 draws can vouch for.
        spherical: Whether a rotation leaves it unchanged, as the dense sampler requires.
    """

    norm: str
    formulas: tuple[str, ...]
    reach: float
    spherical: bool = False

    @abc.abstractmethod
    def draw(self, key: Any, shape: tuple[int, ...], dtype: Any) -> Any:
        """A JAX array of noise with standard deviation 1."""

    @abc.abstractmethod
    def radius(
        self, formula: str, p_lower: ArrayLike, sigma: ArrayLike, p_upper: ArrayLike | None
    ) -> np.ndarray:
        """The radius that these bounds on the top two vote rates certify, never rounded up."""

    @abc.abstractmethod
    def dissent_limit(self, radius: float, sigma: float) -> float:
        """The radius holds if the other classes together get a lower vote rate than this."""
