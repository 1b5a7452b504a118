"""What our JSON files must hold. Entries that are not named here may hold anything."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

Natural = Annotated[int, Meta(ge=0, le=2**62)]
Whole = Annotated[int, Meta(ge=1, le=2**62)]
Level = Annotated[float, Meta(ge=0)]
Norm = Literal["l1", "l2", "linf"]


class Anything(Struct):
    """Any entries."""


class Versioned(Struct):
    format_version: Whole


class _Settings(Struct):
    """A procedure's own settings are checked by making it."""

    sigma: Level
    weight_sigma: float | str
    n: Whole


class _Range(Struct):
    start: Natural
    stop: Natural
    step: Whole


class LogSettings(Struct, kw_only=True):
    kind: str
    settings: _Settings
    seed: list[int]
    generator: str
    sampler: str
    stream_version: int
    model_sha256: str
    data_sha256: str
    indices: _Range | list[Natural]
    shard: tuple[Natural, Whole]
    model_probe: list[float] | None = None
    model_probe_top: list[float] | None = None
    model_probe_tolerance: Level = 0
    weight_sigma_probe: list[float] | None = None
    weight_sigma_share: Level | None = None
    group_size: Whole | None = None
    fixed_features: list[str] = []
    data_notes: list[str] = []
    trained_sigma: float | None = None
    accuracy_without: dict[str, float] = {}
    units: str = ""
    noise: str = "gaussian"
    norm: Norm = "l2"
    input_size: Whole | None = None
    model_runs_in: str = "JAX"
    denoiser: str | None = None
    output_shape: list[Natural] = []
    class_names: list[Any] | None = None
    has_names: bool = False
    plain_score: tuple[float, Natural] = (0, 0)


class _Block(Struct):
    inputs: Whole
    seconds: Level
    stages: list[tuple[list[Natural], str | list[list[Natural]]]]


class PartialCounts(Struct):
    run: str
    done: Natural
    state: _Block


class _Arrays(Struct):
    folder: str
    files: dict[str, str]


class _Training(Struct):
    recipe: dict[str, Any]
    data: str
    starting_weights: str | None
    revision: int = 1
    probes: dict[str, list[float]] = {}
    validation: dict[str, Any] | None = None


class _Epoch(Struct):
    loss: float


class _PacBayes(Struct):
    prior: Literal["learnt", "random"]
    prior_examples: Natural
    order_seed: list[Natural]
    weight_sigma: float | str
    data_sha256: str


class Grid(Struct, frozen=True):
    """What `data.grids` keeps of a table's rows."""

    columns: tuple[Natural, ...]
    widths: tuple[Annotated[float, Meta(gt=0)], ...]
    cells: tuple[Annotated[str, Meta(pattern="^[0-9a-f]{12}$")], ...]
    chance: Annotated[float, Meta(ge=0, le=1)]  # that a fresh row falls into a given one of them


class _Table(Struct):
    label: str | None = None
    columns: list[str] = []
    categories: dict[str, list[str]] = {}
    fixed: list[str] = []
    classes: list[str] | None = None
    num_classes: Whole | None = None
    rows: list[str] = []
    grid: Grid | None = None
    mean: list[float] = []
    std: list[Annotated[float, Meta(gt=0)]] = []


class SavedModel(Struct):
    arrays: _Arrays
    architecture: dict[str, Any] | None
    input_shape: list[Whole]
    input_range: tuple[float, float] | None
    classes: list[Any] | None
    sigma: Level | None
    weight_sigma: float | str | None
    pac_bayes: _PacBayes | None = None
    noise: str = "gaussian"
    table: _Table | None = None
    training_data: list[str | Grid] = []
    tried: Whole = 1
    feature_scale: list[Any] | float | None = None
    fitted_on: list[str] = []
    sigma_range: tuple[Level, Level] = (0, 0)


class TrainedHere(Struct):
    """What a `SavedModel` from `train` has as well, and so does an unfinished run."""

    arrays: _Arrays
    training: _Training
    history: list[_Epoch]
