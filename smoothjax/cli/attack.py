"""`smoothjax attack`."""

import json
from typing import Annotated

from typer import Option

from smoothjax.cli import options


def attack(
    reading: options.Reading,
    source: options.Opening,
    selection: options.Selection,
    hardware: options.Hardware,
    epsilon: Annotated[float, Option(help="The attack's radius, in the units of the inputs.")],
    norm: Annotated[str, Option(help="linf or l2.")] = "linf",
    method: Annotated[str, Option(help="pgd or fgm.")] = "pgd",
    steps: Annotated[int, Option(min=1, help="Of PGD.")] = 20,
    step_size: Annotated[float | None, Option(help="By default 2.5 epsilon / steps.")] = None,
    batch: Annotated[int, Option(min=1)] = 500,
    denoiser: options.Denoiser = None,
    sigma: Annotated[
        float | None, Option(help="The noise level to tell the denoiser. No noise is added.")
    ] = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Measure the base classifier's accuracy, clean and under attack. This is no certificate.

    \b
    Example:
      smoothjax attack fashion_mnist model --epsilon 0.1 --norm linf --steps 20
    """
    hardware.start()
    from smoothjax import Smoothed
    from smoothjax.training import attacked_accuracy, defaults

    if method == "fgm":
        options.ignored("fgm takes one step of epsilon", steps=steps != 20, step_size=step_size)
    opened = source.open()
    data = opened.data(reading, selection.split)
    model, params = opened.model, opened.params
    if denoiser := opened.denoiser(denoiser):
        if not (sigma := sigma or opened.info.get("sigma")):
            raise ValueError("A denoiser needs to be told a noise level. Give --sigma.")
        base = Smoothed(model, params, sigma, denoiser=denoiser).base_model(data.input_shape)
        model, params = base.export(base.variables)
    result = attacked_accuracy(
        defaults.key_for("attack", seed),
        model,
        params,
        data.subset(selection.indices(len(data))),
        epsilon,
        norm=norm,
        method=method,
        steps=steps,
        step_size=step_size,
        batch_size=batch,
        progress=options.show_progress(),
    )
    name = f"{'FGM' if method == 'fgm' else f'PGD-{steps}'}, {norm} radius {epsilon:g}"
    if as_json:
        print(json.dumps(result._asdict() | {"attack": name}))
        return
    print(f"{result.examples:,} examples. Clean accuracy: {result.clean:.2%}.")
    if "trained on" in (what := opened.examples_of(data, selection.split)):
        print(f"These are {what}.")
    print(f"Attacked accuracy ({name}): {result.attacked:.2%}. A stronger attack may lower it.")
