"""Arguments that several commands share, and small parsers."""

import dataclasses
import functools
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from smoothjax import _checks, _reporting

if TYPE_CHECKING:
    from smoothjax.cli.opening import OpenedModel

Dataset = Annotated[
    str,
    Argument(
        metavar="DATASET",
        help="mnist, fashion_mnist, cifar10, cifar100, svhn, imagenet, digits, tfds:NAME, a table "
        "(.csv, .tsv, .data, .csv.gz, .xlsx, .parquet), an .npz or .npy file, an image, or a "
        "folder of images, of class folders, or of images/ and masks/.",
    ),
]
Model = Annotated[
    str,
    Argument(
        metavar="MODEL",
        help="A saved model, pretrained:NAME, hf:NAME, an .onnx file, a weights file with "
        "--normalization, or module:factory.",
    ),
]
Arch = Annotated[
    str | None,
    Option(
        "--arch",
        "--factory",
        "--model",
        help="The architecture of a weights file, or the module:factory of your own saved model.",
    ),
]
Normalization = Annotated[
    str | None,
    Option(
        "--normalization",
        "--normalisation",
        help="What a weights file was trained with: none, mnist, fashion_mnist, cifar10, "
        "cifar10-mean, imagenet, imagenet-mean, or MEAN/STD.",
    ),
]
Seed = Annotated[int, Option(help="Decides every random draw.")]
SecretSeed = Annotated[
    int | None,
    Option(
        help="Makes the run repeatable, and its noise known to whoever knows the seed. By default "
        "the key is a secret one from the operating system."
    ),
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace earlier results.")]
NoiseKind = Annotated[
    str | None,
    Option(
        help="gaussian or discrete (L2), uniform or laplace (L1), or your own as module:name. By "
        "default a model's own, or else gaussian."
    ),
]
Denoiser = Annotated[
    str | None,
    Option(
        help="Goes before the model: pretrained:photos, pretrained:cifar10-denoiser, a saved one, "
        "hf:NAME of a diffusion model, module:function, or none. By default the shipped one that "
        "the model was adapted to."
    ),
]
Sigma = Annotated[float, Argument(metavar="SIGMA", help="Standard deviation of the input noise.")]
WeightSigma = Annotated[
    str | None,
    Option(
        help="Weight noise: a standard deviation, or a level such as 2%. By default the model's."
    ),
]
Alpha = Annotated[float, Option(help="The failure probability for each input.")]
Sampler = Annotated[str, Option(help="auto, dense, shared or reference.")]
Outdir = Annotated[Path, Argument(metavar="OUTDIR", help="The folder for the model.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


@dataclasses.dataclass(frozen=True)
class Reading:
    """DATASET, and the options on how to read it."""

    dataset: Dataset
    image_size: Annotated[
        int | None, Option(min=1, help="Resize and crop images to this square.")
    ] = None
    value_range: Annotated[
        str | None,
        Option(
            "--range", metavar="LOW,HIGH", help="The stored values for 0 and 1, such as 0,65535."
        ),
    ] = None
    label: Annotated[
        str | None,
        Option(
            metavar="COLUMN",
            help="A table's label column: its name, its number from 1, last, or none.",
        ),
    ] = None
    task: Annotated[
        str | None,
        Option(
            help="What the labels are: classes, values (numbers to predict) or positions (masks). "
            "A saved model keeps this."
        ),
    ] = None
    ignore: Annotated[
        int | None, Option(help="The value in masks for a position without a label, such as 255.")
    ] = None
    standardize: Annotated[
        bool,
        Option(
            "--standardize",
            "--standardise",
            help="Put a table's noise and radii in standard deviations of each feature. A model "
            "keeps this.",
        ),
    ] = False
    drop: Annotated[
        list[str] | None, Option(metavar="COLUMNS", help="Leave these out, such as Name,Ticket.")
    ] = None
    fixed: Annotated[
        list[str] | None,
        Option(metavar="COLUMNS", help="Give these no noise, and no promise. Text never gets any."),
    ] = None
    drop_missing: Annotated[
        bool,
        Option("--drop-missing", help="Leave out rows with a missing cell or an unknown category."),
    ] = False
    encoding: Annotated[str | None, Option(help="A table's, if not UTF-8. Such as cp1252.")] = None
    decimal: Annotated[
        str | None,
        Option(metavar="MARK", help="A table's decimal mark, if it cannot show it: . or ,"),
    ] = None
    header: Annotated[
        bool | None, Option(help="Whether a table has a header. By default its first rows tell.")
    ] = None

    @property
    def limits(self) -> tuple[float, float] | None:
        """The value of --range."""
        if self.value_range is None:
            return None
        low, high = numbers("--range", self.value_range, 2)
        return low, high

    @property
    def arguments(self) -> dict[str, Any]:
        """The options that `load_dataset` takes by name."""
        names = "label", "standardize", "drop_missing", "encoding", "decimal", "header"
        found = {name: getattr(self, name) for name in (*names, "task", "ignore")}
        for name in ("drop", "fixed"):
            found[name] = [part for text in getattr(self, name) or () for part in text.split(",")]
        return found


@dataclasses.dataclass(frozen=True)
class Opening:
    """MODEL, and the options on how to open it."""

    model: Model
    arch: Arch = None
    normalization: Normalization = None

    @property
    def short_name(self) -> str:
        """MODEL, without the path that leads to it."""
        path = Path(self.model.removeprefix("hf:"))
        return path.resolve().name if path.exists() else self.model

    def open(self) -> "OpenedModel":
        """The model."""
        from smoothjax.cli import opening

        return opening.open_model(self.model, self.arch, self.normalization)


@dataclasses.dataclass(frozen=True)
class Selection:
    """Which examples to take."""

    skip: Annotated[int, Option(min=1, help="Take every this-many-th example.")] = 1
    stop: Annotated[
        int, Option("--max", min=-1, help="Stop before this index; -1 for the end.")
    ] = -1
    split: Annotated[str, Option("--split", help="train, val or test, or all of a table.")] = "test"

    def indices(self, size: int) -> range:
        """The examples that --skip and --max leave."""
        if self.stop == 0:
            raise ValueError("--max 0 leaves no examples. It is the index to stop before.")
        return range(0, size if self.stop < 0 else min(self.stop, size), self.skip)


@dataclasses.dataclass(frozen=True)
class Hardware:
    """The devices and hosts to work on."""

    gpu: Annotated[str | None, Option(help="The GPUs to use, as for CUDA_VISIBLE_DEVICES.")] = None
    coordinator: Annotated[
        str | None, Option(metavar="HOST:PORT", help="For several hosts: the address of process 0.")
    ] = None
    num_processes: Annotated[int, Option(min=1, help="For several hosts: how many take part.")] = 1
    process_id: Annotated[int, Option(min=0, help="For several hosts: this one's number.")] = 0

    def start(self) -> None:
        """Choose the devices, join the other hosts, and turn on the compilation cache."""
        if self.gpu is not None:
            os.environ["CUDA_VISIBLE_DEVICES"] = self.gpu
        if (self.num_processes > 1 or self.process_id) and not self.coordinator:
            raise ValueError("--num-processes and --process-id need --coordinator HOST:PORT.")
        from smoothjax import devices
        from smoothjax.backend import compiling

        if self.coordinator:
            devices.initialize(self.coordinator, self.num_processes, self.process_id)
        compiling.use_disk_cache()
        if devices.on_cpu():
            ignored("JAX found no GPU", gpu=self.gpu)


def ignored(reason: str, **flags: Any) -> None:
    """Warn of those `flags` that were given, and so are not None or False."""
    for name, value in flags.items():
        if value is not None and value is not False:
            _checks.warn(f"--{name.replace('_', '-')} has no effect: {reason}.")


def plain(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer takes it, ending on bad input with one message and an exit code.

    A parameter whose type is a dataclass is a group of options, and Typer gets its fields instead.
    """

    def run(**values: Any) -> None:
        with _reporting.plain_errors():
            _call(command, values)

    functools.update_wrapper(run, command, ("__module__", "__name__", "__doc__"))
    parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in _flattened(command)]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def _flattened(function: Any) -> Iterator[inspect.Parameter]:
    for parameter in inspect.signature(function).parameters.values():
        if dataclasses.is_dataclass(parameter.annotation):
            yield from _flattened(parameter.annotation)
        else:
            yield parameter


def _call(function: Any, values: dict[str, Any]) -> Any:
    arguments = {}
    for name, parameter in inspect.signature(function).parameters.items():
        is_group = dataclasses.is_dataclass(parameter.annotation)
        arguments[name] = _call(parameter.annotation, values) if is_group else values[name]
    return function(**arguments)


def show_progress() -> bool:
    """Bars are for people, not for the log of a batch job."""
    return sys.stderr.isatty()


def numbers(name: str, text: str, count: int | None = None) -> list[float]:
    """Comma-separated numbers."""
    try:
        values = [float(part) for part in text.split(",")]
    except ValueError:
        values = []
    if not values or count not in (None, len(values)):
        raise ValueError(
            f"{name} takes {count or 'one or more'} numbers between commas, got {text!r}."
        )
    return values


def whole_numbers(name: str, text: str) -> tuple[int, ...]:
    """Comma-separated whole numbers of 1 or more."""
    values = numbers(name, text)
    if not all(value.is_integer() and value >= 1 for value in values):
        raise ValueError(f"{name} takes whole numbers of 1 or more, got {text!r}.")
    return tuple(map(int, values))


def given(**values: Any) -> dict[str, Any]:
    """The values that the user set."""
    return {name: value for name, value in values.items() if value is not None}


def settings_line(**values: Any) -> str:
    """Settings as name=value."""
    return " ".join(f"{name}={value}" for name, value in given(**values).items())


def require_new(path: Path | None, overwrite: bool) -> None:
    """Refuse to replace a file, unless that was asked for."""
    if path and path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists. Choose another name, or pass --overwrite.")
