"""`smoothjax attack`."""

import json
from typing import Annotated

from typer import Option

from smoothjax.cli import options


def attack(
    dataset: options.Dataset,
    model: options.Model,
    epsilon: Annotated[float, Option(help="The attack's radius, in the units of the inputs.")],
    norm: Annotated[str, Option(help="linf or l2.")] = "linf",
    method: Annotated[str, Option(help="pgd or fgm.")] = "pgd",
    steps: Annotated[int, Option(min=1, help="Of PGD.")] = 20,
    step_size: Annotated[float | None, Option(help="By default 2.5 epsilon / steps.")] = None,
    batch: Annotated[int, Option(min=1)] = 500,
    skip: options.Skip = 1,
    stop: options.Max = -1,
    split: options.SplitName = "test",
    seed: options.Seed = 0,
    as_json: options.Json = False,
    arch: options.Arch = None,
    normalization: options.Normalization = None,
    image_size: options.ImageSize = None,
    value_range: options.ValueRange = None,
    label: options.Label = None,
    gpu: options.Gpu = None,
) -> None:
    """Measure the base classifier's accuracy, clean and under attack. This is no certificate.

    \b
    Example:
      smoothjax attack fashion_mnist model --epsilon 0.1 --norm linf --steps 20
    """
    options.start_jax(gpu)
    from smoothjax.cli import opening
    from smoothjax.training import attacked_accuracy, defaults

    if method == "fgm":
        options.ignored("fgm takes one step of epsilon", steps=steps != 20, step_size=step_size)
    opened = opening.open_model(model, arch, normalization)
    data = opened.data(options.Reading(dataset, image_size, value_range, label), split)
    result = attacked_accuracy(
        defaults.key_for("attack", seed),
        opened.model,
        opened.params,
        data.subset(options.selected(len(data), skip, stop)),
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
    if "trained on" in (what := opened.examples_of(data, split)):
        print(f"These are {what}.")
    print(f"Attacked accuracy ({name}): {result.attacked:.2%}. A stronger attack may lower it.")
