"""What a kind of input noise must know."""

import abc
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

DOWN = 1 - 1e-13  # Takes a float64 result to the safe side of its rounding.


class Noise(abc.ABC):
    """Noise that is independent for each coordinate of the input.

    A vote's input is `perturb(x, sample(...))`. Noise that is simply added needs only `draw`.
    To use one of your own, write a subclass with `norm`, `reach`, `draw`, `radius` and
    `dissent_limit`, and pass it as `noise=`. Its certificates are as sound as its `radius`.

    Attributes:
        norm: The norm that its radii are in.
        formulas: The names of its radius formulas. The tight one is called "gaussian" for all.
        reach: The largest radius, in standard deviations, that its draws can vouch for.
        spherical: Whether it is added, and a rotation leaves it unchanged, as the first-layer
            shortcut requires.
        additive: Whether `perturb` is a sum, through which gradients pass.
    """

    norm: str
    formulas: tuple[str, ...] = ("gaussian",)
    reach: float
    spherical: bool = False
    additive: bool = True

    @abc.abstractmethod
    def draw(self, key: Any, shape: tuple[int, ...], dtype: Any) -> Any:
        """A JAX array of noise with standard deviation 1. Training adds this."""

    @abc.abstractmethod
    def radius(
        self, formula: str, p_lower: ArrayLike, sigma: ArrayLike, p_upper: ArrayLike | None
    ) -> np.ndarray:
        """The radius that these bounds on the top two vote rates certify, never rounded up."""

    @abc.abstractmethod
    def dissent_limit(self, radius: float, sigma: float) -> float:
        """The radius holds if the other classes together get a lower vote rate than this."""

    def table(self, sigma: Any) -> Any:
        """Any arrays that `sample` and `perturb` need for this sigma."""
        return None

    def sample(self, key: Any, shape: tuple[int, ...], sigma: Any, table: Any) -> Any:
        """The noise v of a vote."""
        return sigma * self.draw(key, shape, sigma.dtype)

    def perturb(self, x: Any, v: Any, table: Any) -> Any:
        """What the model sees."""
        return x + v

    def voids(self, v: Any) -> Any:
        """Which entries of v make their vote count for no class, or None if none can."""
        return None

    def misfits(self, x: Any) -> Any:
        """Which entries of x it cannot take, or None if it takes any. x may be traced."""
        return None

    def explain_misfit(self, value: float) -> str:
        """Why it cannot take this value, and what to do."""
        return ""


def rates(p_lower: ArrayLike, p_upper: ArrayLike | None) -> tuple[np.ndarray, np.ndarray]:
    """The bounds on the top class's rate and on any other's, in float64."""
    top = np.asarray(p_lower, np.float64)
    other = 1 - top if p_upper is None else np.asarray(p_upper, np.float64)
    for name, value in (("p_lower", top), ("p_upper", other)):
        if ((value < 0) | (value > 1)).any():
            raise ValueError(f"{name} must lie in [0, 1], got {value}.")
    return top, np.minimum(other, 1 - top)
