"""`smoothjax import`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from smoothjax.cli import options


def import_weights(
    weights: Annotated[
        str, Argument(metavar="WEIGHTS", help="A .pth.tar or safetensors file, or a timm name.")
    ],
    outdir: Annotated[Path, Argument(metavar="OUTDIR", help="The folder for the model.")],
    arch: options.Arch = None,
    normalization: options.Normalization = None,
    sigma: Annotated[float | None, Option(help="The input noise it was trained with.")] = None,
    input_shape: Annotated[
        str | None, Option(metavar="H,W,C", help="If not the architecture's usual one.")
    ] = None,
    classes: Annotated[
        Path | None, Option(help="A file of class folder names in label order.")
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Convert PyTorch weights into a saved model.

    \b
    Examples:
      smoothjax import checkpoint.pth.tar model --normalization cifar10 --sigma 0.25
      smoothjax import timm/resnet50.a1_in1k model --arch resnet50 --normalization imagenet
    """
    from smoothjax import _files
    from smoothjax.models.importing import parse_normalization
    from smoothjax.studies import subjects

    parse_normalization(normalization)
    shape = tuple(map(int, options.numbers("--input-shape", input_shape))) if input_shape else None
    _files.require_writable(outdir)
    model = subjects.import_model(
        weights, outdir, arch, normalization, input_shape=shape, sigma=sigma, classes=classes,
        overwrite=overwrite,
    )  # fmt: skip
    print(
        f"Saved a {type(model).__name__} with {model.num_classes} classes in {outdir}. It takes "
        f"inputs in [0, 1], and normalises them with mean {model.mean} and std {model.std}."
    )
