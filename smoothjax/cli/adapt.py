"""`smoothjax adapt`."""

from typing import Annotated

from typer import Option

from smoothjax._reporting import say
from smoothjax.cli import options

# What a saved model knows of its data, and an adapted copy must know too.
_KEPT = (
    *("dataset", "image_size", "value_range", "table", "label_task", "ignored_label"),
    *("imported_from", "tried"),
)


def adapt(
    reading: options.Reading,
    source: options.Opening,
    outdir: options.Outdir,
    hardware: options.Hardware,
    sigma: Annotated[float, Option(help="Standard deviation of the input noise.")],
    denoiser: options.Denoiser = None,
    noise_kind: options.NoiseKind = None,
    split: Annotated[str, Option(help="train or val: anything but what is certified.")] = "train",
    examples: Annotated[int, Option(min=1, help="The most inputs to take.")] = 512,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
) -> None:
    """Refit a model's batch norm to noisy inputs, without labels or gradients, and save it.

    The saved model refuses to certify the inputs that it was fitted on.

    \b
    Example:
      smoothjax adapt other-photos/ hf:microsoft/resnet-50 model --sigma 0.5 \\
        --denoiser pretrained:photos
    """
    options.require_new(outdir / "model.json", overwrite)
    hardware.start()
    import smoothjax as sj
    from smoothjax import _files
    from smoothjax.models import registry
    from smoothjax.training import defaults

    _files.require_writable(outdir)
    opened = source.open()
    data = opened.data(reading, split, labelled=False)
    data = data.subset(data.evenly_spaced(examples))
    noise, name = opened.noise_kind(noise_kind), opened.denoiser(denoiser)
    front = sj.load_denoiser(name) if name else None
    model, params = sj.adapt_to_noise(
        defaults.key_for("adapt", seed),
        opened.model,
        opened.params,
        data,
        sigma,
        front,
        noise=noise,
        progress=options.show_progress(),
    )
    info = opened.info | options.given(image_size=reading.image_size, value_range=reading.limits)
    sj.save_model(
        outdir,
        model,
        params,
        input_shape=data.input_shape,
        sigma=sigma,
        weight_sigma=info.get("weight_sigma"),
        input_range=data.input_range,
        classes=info.get("classes"),
        extra={name: info[name] for name in _KEPT if name in info}
        | {"denoiser": front and front.name},
        overwrite=overwrite,
        noise=noise,
    )
    more = f" --denoiser {name}" if name else ""
    if registry.describe(model) is None and "preprocessor" not in info:
        more += f" --arch {source.arch or source.model}"
    say(f"Saved the model in {outdir}, adapted on {len(data):,} inputs. Certify other inputs:")
    say(f"  smoothjax certify DATASET {outdir} {sigma:g} OUTFILE{more}")
