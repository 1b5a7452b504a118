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
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Measure the base classifier's accuracy, clean and under attack. This is no certificate.

    \b
    Example:
      smoothjax attack fashion_mnist model --epsilon 0.1 --norm linf --steps 20
    """
    hardware.start()
    from smoothjax.cli import opening
    from smoothjax.training import attacked_accuracy, defaults

    if method == "fgm":
        options.ignored("fgm takes one step of epsilon", steps=steps != 20, step_size=step_size)
    opened = opening.open_model(source.model, source.arch, source.normalization)
    data = opened.data(reading, selection.split)
    result = attacked_accuracy(
        defaults.key_for("attack", seed),
        opened.model,
        opened.params,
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
