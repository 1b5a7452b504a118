"""Our best models beside the published records, and an attack on their certificates.

At paper scale these are the models that ship with smoothjax. At other scales, or with --train,
they are trained anew, as by `smoothjax train DATASET ARCH OUT --sigma 0.5 --recipe best`.
"""

import argparse
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

import smoothjax as sj
from common import published, runner
from common.published import SIGMA
from smoothjax.checkpoints import pretrained
from smoothjax.results import Log, plots
from smoothjax.results.groups import Row
from smoothjax.training import defaults

# The share of the recipe's epochs, the most test images, and the most votes.
SIZES = {"smoke": (0, 100, 8192), "small": (0.1, 200, 20_000), "paper": (1, 10_000, 100_000)}


class Case(NamedTuple):
    """A model, its test images, and how many of them are attacked."""

    name: str
    dataset: str
    arch: str
    examples: int
    attacked: int


CASES = (
    Case("mnist-mlp", "mnist", "mlp", 10_000, 250),
    Case("mnist", "mnist", "convnet3", 10_000, 100),
    Case("mnist-lenet", "mnist", "lenet", 10_000, 100),
    Case("fashion_mnist", "fashion_mnist", "convnet", 10_000, 100),
    Case("fashion_mnist-lenet", "fashion_mnist", "lenet", 10_000, 100),  # It does not ship.
    Case("cifar10", "cifar10", "cifar_resnet20", 1000, 50),
)


def is_shipped(run: runner.Experiment, case: Case) -> bool:
    wanted = run.scale == "paper" and not run.options.train and not run.options.data
    return wanted and case.name in pretrained.names()


def stem(run: runner.Experiment, case: Case) -> str:
    return f"{'pretrained' if is_shipped(run, case) else 'best'}-{case.arch}"


def opened(run: runner.Experiment, case: Case) -> tuple[Any, Any, dict[str, Any]]:
    """The model, its weights and its record."""
    if is_shipped(run, case):
        return sj.load_model(f"pretrained:{case.name}")
    split = sj.data.load_dataset(case.dataset, "train")
    split = split.subset(split.evenly_spaced(2048)) if run.scale == "smoke" else split
    recipe = sj.training.best_recipe(case.dataset, case.arch, SIGMA)
    recipe = recipe.replace(epochs=max(1, round(recipe.epochs * SIZES[run.scale][0])))
    model = defaults.new_model(case.arch, case.dataset, split, SIGMA)
    key, out = defaults.key_for("train", 0), run.folder(case.dataset) / stem(run, case)
    info = {"dataset": defaults.dataset_name(case.dataset)}
    sj.train(key, model, split, recipe, out=out, info=info, progress=run.progress)
    return sj.load_model(out)


def certified(run: runner.Experiment, case: Case) -> Log:
    """The MLP's full log. The others' votes cost far more, so they stop early."""
    (model, params, info), test = opened(run, case), sj.data.load_dataset(case.dataset, "test")
    _, examples, n = SIZES[run.scale]
    return sj.certify_dataset(
        defaults.key_for("certify", 0),
        model,
        params,
        test,
        run.folder(case.dataset) / f"{stem(run, case)}.tsv",
        sigma=SIGMA,
        weight_sigma=info["weight_sigma"],
        n=n,
        radii=None if case.arch == "mlp" else published.RADII,
        indices=test.evenly_spaced(min(examples, case.examples)),
        progress=run.progress,
    )


def attacked(run: runner.Experiment, case: Case) -> dict[str, int]:
    """Attack certified images at their radius, and at twice that to show that the attack works."""

    def compute() -> dict[str, int]:
        (model, params, info), log = opened(run, case), certified(run, case)
        rows = np.flatnonzero(log["correct"])
        count = min(len(rows), 16 if run.scale == "smoke" else case.attacked)
        rows = rows[np.arange(count) * len(rows) // max(count, 1)]
        x = sj.data.load_dataset(case.dataset, "test").inputs(log["idx"][rows])
        y = log["label"][rows]
        noise = {"sigma": SIGMA, "weight_sigma": info["weight_sigma"]}
        found, keys = {"attacked": count}, jax.random.split(defaults.key_for("attack", 0))
        for name, factor in (("changed_inside", 1), ("changed_at_twice", 2)):
            moved = sj.attack(keys[0], model, params, x, y, factor * log["radius"][rows], **noise)
            answers = sj.predict(keys[1], model, params, np.asarray(moved), n=2000, **noise)
            found[name] = int(((answers != y) & (answers != sj.ABSTAIN)).sum())
        return found

    return run.remember(run.folder(case.dataset) / f"{stem(run, case)}-attacked.json", compute)


def draw(run: runner.Experiment, cases: list[Case]) -> None:
    radii = [f"r={radius:g}" for radius in published.RADII]
    table: list[list[object]] = [
        ["data", "model", "images", *radii, "ACR", "attacked", "changed inside", "at twice"]
    ]
    datasets, numbers = list(dict.fromkeys(case.dataset for case in cases)), {}
    figure, axes = plots.panels(len(datasets), width=4.4, squeeze=False)
    figure.set_figheight(4.6)
    looks = plots.styles(len(cases))
    for dataset, panel in zip(datasets, axes[0], strict=True):
        own, title = [case for case in cases if case.dataset == dataset], runner.title_of(dataset)
        capped = False
        for case, look in zip(own, looks, strict=False):
            log, attack = certified(run, case), attacked(run, case)
            summary = sj.results.summarize(log, published.RADII)
            kept = ("examples", "certified_accuracy", "intervals", "acr", "settings")
            numbers[case.name] = {name: summary[name] for name in kept} | attack
            pairs = zip(summary["certified_accuracy"], summary["intervals"], strict=True)
            shares = [f"{100 * s:.2f} ({100 * a:.1f} to {100 * b:.1f})" for s, (a, b) in pairs]
            acr = "" if summary["acr"] is None else f"{summary['acr']:.3f}"
            table.append([title, f"ours: {case.arch}", len(log), *shares, acr, *attack.values()])
            style = look | {"gid": f"ours: {case.arch}"}
            capped |= plots.draw_curve(
                panel, [Row("", [log], False)], np.linspace(0, 2, 400), style
            )
        for result in published.results(dataset):
            theirs = (result.percent[radius] for radius in published.RADII)
            table.append([title, result.name, "", *theirs, result.acr, "", "", ""])
        plots.draw_published(panel, published.results(dataset))
        if capped:
            plots.explain_caps(panel)
        plots.style_accuracy(panel, f"{title}, σ = {SIGMA}")
        panel.set_xlim(0, 2)
    caption = (
        f"up to {SIZES[run.scale][2]:,} votes; bars and bands: 95% intervals; "
        "only ours have weight noise"
    )
    run.publish(figure, caption, numbers, table)


def plan(run: runner.Experiment) -> runner.Steps:
    cases = list(CASES)
    if run.options.data or run.scale == "smoke":
        cases = [CASES[0]._replace(dataset=run.options.data or "mnist")]
    if any(is_shipped(run, case) for case in cases):
        print("Using the weights that ship with smoothjax. --train trains them anew.")
    steps: dict[str, Callable[[], object]] = {}
    for name, step in (("train", opened), ("certify", certified), ("attack", attacked)):
        steps |= {
            f"{name}-{c.arch}-{run.folder(c.dataset).name}": functools.partial(step, run, c)
            for c in cases
        }
    return steps | {"figure": lambda: draw(run, cases)}


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--train", action="store_true", help="train the models anew at paper scale")


if __name__ == "__main__":
    runner.main("records", __doc__, "small", plan, add_options)
