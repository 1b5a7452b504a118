"""`smoothjax attack`."""

import json
from typing import Annotated

from typer import Option

from smoothjax.cli import options
from smoothjax.cli.certify import Max, Skip, SplitName


def attack(
    dataset: options.Dataset,
    model: options.Model,
    epsilon: Annotated[float, Option(help="The attack's radius, in the units of the inputs.")],
    norm: Annotated[str, Option(help="linf or l2.")] = "linf",
    method: Annotated[str, Option(help="pgd or fgm.")] = "pgd",
    steps: Annotated[int, Option(min=1, help="Of PGD.")] = 20,
    step_size: Annotated[float | None, Option(help="By default 2.5 epsilon / steps.")] = None,
    batch: Annotated[int, Option(min=1)] = 500,
    skip: Skip = 1,
    stop: Max = -1,
    split: SplitName = "test",
    seed: options.Seed = 0,
    as_json: options.Json = False,
    arch: options.Arch = None,
    normalization: options.Normalization = None,
    value_range: options.ValueRange = None,
    gpu: options.Gpu = None,
) -> None:
    """Measure the base classifier's accuracy, clean and under attack. This is no certificate.

    \b
    Example:
      smoothjax attack fashion_mnist model --epsilon 0.1 --norm linf --steps 20
    """
    options.start_jax(gpu)
    from smoothjax.studies import setups, subjects
    from smoothjax.training import attacked_accuracy

    subject = subjects.open_subject(model, arch, normalization)
    data = subject.data(dataset, split, None, options.value_range(value_range))
    result = attacked_accuracy(
        setups.key_for("attack", seed), subject.model, subject.params,
        data.subset(slice(0, None if stop < 0 else stop, skip)), epsilon, norm=norm, method=method,
        steps=steps, step_size=step_size, batch_size=batch, progress=options.show_progress(),
    )  # fmt: skip
    name = f"{'FGM' if method == 'fgm' else f'PGD-{steps}'}, {norm} radius {epsilon:g}"
    if as_json:
        print(json.dumps(result._asdict() | {"attack": name}))
        return
    print(f"{result.examples:,} examples. Clean accuracy: {result.clean:.2%}.")
    print(f"Attacked accuracy ({name}): {result.attacked:.2%}. A stronger attack may lower it.")
