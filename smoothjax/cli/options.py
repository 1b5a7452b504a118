"""Arguments that several commands share, and small parsers."""

import functools
import os
import sys
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

from typer import Argument, Option

from smoothjax import _checks, _reporting

Dataset = Annotated[
    str,
    Argument(
        metavar="DATASET",
        help="mnist, fashion_mnist, cifar10, cifar100, svhn, imagenet, digits, tfds:NAME, a CSV, "
        "TSV or .npz file, or a folder of class folders.",
    ),
]
Model = Annotated[
    str,
    Argument(
        metavar="MODEL",
        help="A saved model, pretrained:NAME, a weights file with --normalization, or "
        "module:factory.",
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
ImageSize = Annotated[int | None, Option(min=1, help="Resize and crop images to this square.")]
ValueRange = Annotated[
    str | None,
    Option("--range", metavar="LOW,HIGH", help="The stored values for 0 and 1, such as 0,65535."),
]
Label = Annotated[
    str | None, Option(metavar="COLUMN", help="A table's label column, if it has no usual name.")
]
Standardize = Annotated[
    bool,
    Option(
        "--standardize",
        "--standardise",
        help="Put a table's noise and radii in standard deviations of each feature. A model "
        "keeps this.",
    ),
]
NoiseKind = Annotated[
    str | None,
    Option(
        help="gaussian or discrete (L2), or uniform or laplace (L1). By default a model's own, "
        "or else gaussian."
    ),
]
Skip = Annotated[int, Option(min=1, help="Take every this-many-th example.")]
Max = Annotated[int, Option("--max", min=-1, help="Stop before this index; -1 for the end.")]
SplitName = Annotated[str, Option("--split", help="train or test.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Coordinator = Annotated[
    str | None, Option(metavar="HOST:PORT", help="For several hosts: the address of process 0.")
]
NumProcesses = Annotated[int, Option(min=1, help="For several hosts: how many take part.")]
ProcessId = Annotated[int, Option(min=0, help="For several hosts: this one's number.")]
Gpu = Annotated[str | None, Option(help="The GPUs to use, as for CUDA_VISIBLE_DEVICES.")]


class Reading(NamedTuple):
    """DATASET, and the options on how to read it."""

    dataset: str
    image_size: int | None
    value_range: str | None
    label: str | None = None
    standardize: bool = False

    @property
    def limits(self) -> tuple[float, float] | None:
        """The value of --range."""
        if self.value_range is None:
            return None
        low, high = numbers("--range", self.value_range, 2)
        return low, high


def ignored(reason: str, **flags: Any) -> None:
    """Warn of those `flags` that were given, and so are not None or False."""
    for name, value in flags.items():
        if value is not None and value is not False:
            _checks.warn(f"--{name.replace('_', '-')} has no effect: {reason}.")


def plain(command: Callable[..., None]) -> Callable[..., None]:
    """The command, ending on bad input with one message and an exit code."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        with _reporting.plain_errors():
            command(**arguments)

    return run


def start_jax(
    gpu: str | None = None, coordinator: str | None = None, processes: int = 1, process: int = 0
) -> None:
    """Choose the devices, join the other hosts, and turn on the compilation cache."""
    if gpu is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu
    if (processes > 1 or process) and not coordinator:
        raise ValueError("--num-processes and --process-id need --coordinator HOST:PORT.")
    from smoothjax.backend import compiling, devices

    if coordinator:
        devices.initialize(coordinator, processes, process)
    compiling.use_disk_cache()
    if devices.on_cpu():
        ignored("JAX found no GPU", gpu=gpu)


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


def selected(size: int, skip: int, stop: int) -> range:
    """The examples that --skip and --max leave."""
    if stop == 0:
        raise ValueError("--max 0 leaves no examples. It is the index to stop before.")
    return range(0, size if stop < 0 else min(stop, size), skip)


def given(**values: Any) -> dict[str, Any]:
    """The values that the user set."""
    return {name: value for name, value in values.items() if value is not None}


def settings_line(**values: Any) -> str:
    """Settings as name=value."""
    return " ".join(f"{name}={value}" for name, value in given(**values).items())
