"""`smoothjax export`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from smoothjax._reporting import say
from smoothjax.cli import options


def export(
    source: options.Opening,
    sigma: options.Sigma,
    outfile: Annotated[Path, Argument(metavar="OUTFILE", help="The file to write.")],
    weight_sigma: options.WeightSigma = None,
    noise_kind: options.NoiseKind = None,
    denoiser: options.Denoiser = None,
    n: Annotated[int, Option("--N", "--n", help="Votes for each input.")] = 100_000,
    alpha: options.Alpha = 0.001,
    input_shape: Annotated[
        str | None, Option(metavar="H,W,C", help="One input's shape, if the model records none.")
    ] = None,
    sampler: options.Sampler = "auto",
    overwrite: options.Overwrite = False,
) -> None:
    """Write the smoothed classifier as one jax.export file, for CPU and CUDA.

    It takes a key's data and a batch of any size, and answers as predict does. It runs wherever
    JAX is installed.

    \b
    Example:
      smoothjax export pretrained:mnist 0.5 mnist.jax --N 1000
    """
    options.require_new(outfile, overwrite)
    import numpy as np

    import smoothjax as sj
    from smoothjax import _files
    from smoothjax.certification import exporting

    _files.require_writable(outfile.parent)
    opened = source.open()
    shape = opened.info.get("input_shape")
    shape = options.whole_numbers("--input-shape", input_shape) if input_shape else shape
    if not shape and not isinstance(opened.model, sj.BlackBox):
        raise ValueError(f"{source.model} records no input shape. Give --input-shape.")
    g = sj.Smoothed(
        opened.model,
        opened.params,
        sigma,
        opened.noise(weight_sigma),
        opened.noise_kind(noise_kind),
        sampler,
        denoiser=opened.denoiser(denoiser),
    )
    table = opened.info.get("table") or {}

    def standardize(x: Any) -> Any:
        if "std" not in table:
            return x
        mean, std = (np.array([table[name]], np.float32) for name in ("mean", "std"))
        return (x - mean) / std

    program = exporting.export(g, shape or (1,), sj.procedures.Predict(n, alpha), standardize)
    with _files.replacing(outfile) as temporary:
        temporary.write_bytes(program.serialize())
    say(f"Wrote {outfile}. It takes a fresh secret key's data, as two uint32, and then")
    say(f"{_inputs(opened.info, shape)}. It returns class numbers, or -1 to abstain.")
    if 0 < len(names := opened.info.get("classes") or ()) <= 20:
        say(f"The classes are, from 0: {'; '.join(map(str, names))}.")


def _inputs(info: dict[str, Any], shape: Any) -> str:
    """What the program's inputs must be."""
    batch = f"float32 inputs of shape (batch, {', '.join(map(str, shape))})"
    if not (table := info.get("table") or {}).get("columns"):
        return batch + (" in [0, 1]" if info.get("input_range") else "")
    columns = []
    for name in table["columns"]:
        words = table.get("categories", {}).get(name)
        columns += [f"{name}={word} (0 or 1)" for word in words] if words else [name]
    return f"{batch} in the table's own units: {', '.join(columns)}"
