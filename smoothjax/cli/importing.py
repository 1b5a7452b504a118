"""`smoothjax import`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from smoothjax._reporting import say
from smoothjax.cli import options


def import_weights(
    weights: Annotated[
        str, Argument(metavar="WEIGHTS", help="A .pth.tar or safetensors file, or a timm name.")
    ],
    outdir: options.Outdir,
    arch: Annotated[str | None, Option(help="The architecture, if the file does not say.")] = None,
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
    from smoothjax import _checks, _files, save_model
    from smoothjax.cli import opening

    shape = options.whole_numbers("--input-shape", input_shape) if input_shape else None
    sigma = None if sigma is None else _checks.non_negative("sigma", sigma)
    _files.require_writable(outdir)
    opened, names = opening.import_model(weights, arch, normalization, shape), None
    model = opened.model
    if classes:
        lines = classes.read_text(encoding="utf-8-sig").splitlines()
        names = [line.strip() for line in lines if line.strip()]
        if len(set(names)) != len(names) or len(names) != model.num_classes:
            raise ValueError(
                f"{classes} must list {model.num_classes} different classes, one a line."
            )
    save_model(
        outdir,
        model,
        opened.params,
        input_shape=opened.info["input_shape"],
        sigma=sigma,
        classes=names,
        extra={"imported_from": Path(weights).name, "image_size": opened.info["image_size"]},
        overwrite=overwrite,
    )
    say(
        f"Saved a {type(model).__name__} with {model.num_classes} classes in {outdir}. It takes "
        f"inputs in [0, 1], and normalises them with mean {model.mean} and std {model.std}."
    )
