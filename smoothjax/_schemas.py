"""What our JSON files must hold. Entries that are not named here may hold anything."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

Natural = Annotated[int, Meta(ge=0, le=2**62)]
Whole = Annotated[int, Meta(ge=1, le=2**62)]
Level = Annotated[float, Meta(ge=0)]
Norm = Literal["l1", "l2", "linf"]
Probability = Annotated[float, Meta(gt=0, lt=1)]


class Versioned(Struct):
    format_version: Whole


class _Votes(Struct):
    sigma: Level
    weight_sigma: float | str
    n: Whole
    alpha: Probability


class _Certify(_Votes):
    n0: Whole
    formula: str
    runner_up: bool


class _OneRadius(_Votes):
    radius: Level


class _Radii(_Votes):
    radii: Annotated[list[Level], Meta(min_length=1)]


class _Range(Struct):
    start: Natural
    stop: Natural
    step: Whole


class LogEntries(Struct, tag_field="kind", kw_only=True):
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


class _CertifyLog(LogEntries, tag="certify"):
    settings: _Certify


class _OneRadiusLog(LogEntries, tag="certify_at"):
    settings: _OneRadius


class _RadiiLog(LogEntries, tag="certify_radii"):
    settings: _Radii


class _PredictLog(LogEntries, tag="predict"):
    settings: _Votes


LogSettings = _CertifyLog | _OneRadiusLog | _RadiiLog | _PredictLog


class _Block(Struct):
    inputs: Whole
    seconds: Level
    stages: list[tuple[list[Natural], list[list[Natural]]]]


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
    revision: Whole = 1
    probes: dict[str, list[float]] = {}


class _Epoch(Struct):
    loss: float
    accuracy: float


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


class TrainedHere(Struct):
    """What a `SavedModel` from `train` has as well, and so does an unfinished run."""

    arrays: _Arrays
    training: _Training
    history: list[_Epoch]
