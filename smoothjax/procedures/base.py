"""What a procedure is, and what it asks of a source of votes."""

import abc
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np

from smoothjax import _checks, _logits
from smoothjax.noise import Noise
from smoothjax.statistics.decisions import split_counts

SELECTION, ESTIMATION = 0, 1  # two independent streams of votes

Findings = dict[str, Any]  # arrays with a row for each input
PROCEDURES: dict[str, type["Procedure"]] = {}  # by kind


class Source(abc.ABC):
    """Votes on some inputs. A vote depends only on its input, its stream and its number.

    Attributes:
        size: How many inputs there are.
        sigma: The input noise. Inside `jax.jit` it has a value only in `on_host`.
        output_shape: What the model returns for one input.
        labels: The inputs' labels, if they are known.
    """

    size: int
    sigma: Any
    noise: Noise
    output_shape: tuple[int, ...]
    labels: np.ndarray | None = None

    @abc.abstractmethod
    def count(self, stream: int, draws: range, rows: np.ndarray | None = None) -> Any:
        """The procedure's tally of these votes, on all inputs or on rising `rows` of them."""

    def on_host(self, judge: Callable[..., Findings], *arrays: Any) -> Findings:
        """`judge(sigma, *arrays)` on NumPy arrays, also when the counts are traced."""
        return judge(self.sigma, *arrays)


class Procedure(abc.ABC):
    """A way to draw votes and decide from them: a frozen dataclass of its settings.

    Defining a subclass with a `kind` is all that logs and reports need to know of it.

    Attributes:
        kind: Its name in a log.
        task: What an input's label is: one of the "classes", "values" to predict, or a class for
            each of its "positions".
        columns: What its logs hold after the usual columns of `header`, with each column's type:
            `int`, `float`, `str`, or `list` for any number of floats. It may also give `label`
            and `predict` other types.
        tally: "classes" counts the votes for each class, as (rows, *output_shape). "values" keeps
            the model's outputs, as (rows, draws, *output_shape).
        has_radius: Whether it finds a radius.
        certifies: Whether it promises anything about other inputs than those given.
        needs_labels: Whether it cannot do without them.
        stops_early: Whether the votes that an input gets depend on those that it has had.
        works_in_jit: Whether it looks at its votes only through `Source.on_host`.
        note: What every report on one of its logs should say.
        n: The most estimation votes for one input.
    """

    kind: ClassVar[str]
    task: ClassVar[str] = "classes"
    columns: ClassVar[Mapping[str, type]] = {}
    tally: ClassVar[str] = "classes"
    has_radius: ClassVar[bool] = True
    certifies: ClassVar[bool] = True
    needs_labels: ClassVar[bool] = False
    stops_early: ClassVar[bool] = False
    works_in_jit: ClassVar[bool] = False
    note: ClassVar[str | None] = None
    n: int

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            PROCEDURES[cls.kind] = cls

    @abc.abstractmethod
    def run(self, source: Source) -> Findings:
        """`predict`, any `radius`, and the `columns`, for each of the source's inputs."""

    def result(self, findings: Findings) -> Any:
        """What a caller gets for arrays."""
        return findings

    @classmethod
    def header(cls) -> list[str]:
        """The columns of its logs, in order."""
        radius = ["radius"] if cls.has_radius else []
        correct = ["correct"] if cls.task == "classes" else []
        usual = ["idx", "label", "predict", *radius, *correct, "time"]
        return usual + [name for name in cls.columns if name not in usual]

    def rows(self, findings: Findings, labels: np.ndarray | None) -> Findings:
        """What a log gets for inputs with these labels, or without any."""
        predict = findings["predict"]
        if labels is None:
            return findings | {"label": np.full_like(predict, -1), "correct": 0 * predict}
        return findings | {"label": labels, "correct": predict == labels}

    def scores(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Numbers whose mean tells how well a model does that returns these outputs."""
        return _logits.classes_of(outputs) == labels

    def most_inputs(self, output_shape: tuple[int, ...]) -> int:
        """How many inputs it may take at once, as far as memory goes."""
        return 2**31

    def check(self, sigma: float | None, noise: Noise) -> None:
        """Refuse noise that it cannot work with. `sigma` is None inside `jax.jit`."""
        if self.has_radius and sigma is not None:
            _checks.positive("sigma", sigma)

    def check_output(self, shape: tuple[int, ...], sigma: Any, noise: Noise) -> None:
        """Refuse a model whose output for one input has a shape that it cannot work with."""
        _logits.count_classes(shape)

    def check_labels(self, labels: np.ndarray, output_shape: tuple[int, ...]) -> None:
        """Refuse labels that do not fit the model's output."""
        _logits.as_labels(labels, len(labels), output_shape[-1])

    @property
    def votes(self) -> int:
        """The most votes for one input, of all streams together."""
        return self.n

    def continuing(self, begun: Self) -> Self:
        """This procedure, to go on with a log that `begun` began."""
        return self

    def cap(self, sigma: float, noise: Noise) -> float | None:
        """The largest radius that it can find, if that limits a curve."""
        return None

    @classmethod
    def only_radii(cls, settings: Mapping[str, Any], columns: Findings) -> list[float] | None:
        """The radii that a log answers for, or None for all. `settings` may have been lost."""
        return None

    def settings(self) -> dict[str, Any]:
        """Its fields, as a log records them."""
        return dataclasses.asdict(self)  # type: ignore[call-overload]

    def _set(self, **fields: Any) -> None:
        """Give fields their checked values, in `__post_init__`."""
        for name, value in fields.items():
            object.__setattr__(self, name, value)


VOTE_COLUMNS = dict.fromkeys(("selected", "count", "runner_up_count", "n"), int)


def vote_columns(counts: np.ndarray, selected: np.ndarray, n: int) -> Findings:
    """The values of `VOTE_COLUMNS`, from `n` votes."""
    own, other = split_counts(counts, selected)
    return {"selected": selected, "count": own, "runner_up_count": other, "n": np.full_like(own, n)}


def dissent_limit(radius: float, sigma: float, noise: Noise) -> float:
    """`noise.dissent_limit`, for a radius that some number of votes can certify."""
    if radius > noise.reach * sigma or (limit := float(noise.dissent_limit(radius, sigma))) <= 0:
        raise ValueError(
            f"Radius {radius:g} is past {noise.reach:.4g} sigma (sigma={sigma:g}), which no number "
            "of votes can certify: the noise has no tail there. Use a smaller radius or a larger "
            "sigma."
        )
    return limit


def only_radius(settings: Mapping[str, Any], columns: Findings) -> list[float]:
    """`Procedure.only_radii`, for one that has a `radius` and the column `at_radius`."""
    return [settings["radius"]] if "radius" in settings else columns["at_radius"][:1].tolist()
