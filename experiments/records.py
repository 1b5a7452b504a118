"""Our best models beside the published records, and an attack on their certificates.

At paper scale these are the models that ship with smoothjax. At other scales, or with --train,
they are trained anew, as by `smoothjax train DATASET ARCH OUT --sigma SIGMA --recipe best`.
"""

import argparse
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import smoothjax as sj
from common import best_models, published, runner
from common.best_models import Case
from common.intervals import with_interval
from smoothjax.results import literature, plots

AT_ONE_SIGMA: tuple[Case, ...] = (
    Case("mnist-mlp", "mnist", "mlp", radii=None, attacked=250),
    Case("mnist", "mnist", "convnet3"),
    Case("mnist-lenet", "mnist", "lenet"),
    Case("fashion_mnist", "fashion_mnist", "convnet"),
    Case("fashion_mnist-lenet", "fashion_mnist", "lenet"),  # It does not ship.
    Case("cifar10", "cifar10", "cifar_resnet20", examples=1000, attacked=50),
)
CIFAR10 = tuple(
    Case(f"cifar10-{sigma}", "cifar10", "strided88x1s2", sigma, radii=(2 * sigma,))
    for sigma in (0.25, 0.5, 1.0)
)
DRAWN: tuple[Case, ...] = (AT_ONE_SIGMA[1], AT_ONE_SIGMA[3])
ATTACK = ["attacked", "changed inside", "at twice"]


def measured(log: sj.results.Log, radii: Any) -> tuple[dict[str, Any], list[str]]:
    """What to store of a log, and its cells in a table."""
    summary = sj.results.summarize(log, radii)
    kept = ("examples", "radii", "certified_accuracy", "intervals", "acr", "settings")
    cells = map(with_interval, summary["certified_accuracy"], summary["intervals"])
    return {name: summary[name] for name in kept}, list(cells)


def publish_table(run: runner.Experiment, cases: tuple[Case, ...]) -> None:
    """The models at the one sigma that all data sets have results for."""
    radii, numbers = [f"r={radius:g}" for radius in published.RADII], {}
    table: list[list[object]] = [["data", "model", "images", *radii, "ACR", *ATTACK]]
    for dataset in dict.fromkeys(case.dataset for case in cases):
        title = runner.title_of(dataset)
        for case in (case for case in cases if case.dataset == dataset):
            log, attack = best_models.certified(run, case), best_models.attacked(run, case)
            found, shares = measured(log, published.RADII)
            numbers[case.name] = found | attack
            acr = "" if found["acr"] is None else f"{found['acr']:.3f}"
            table.append([title, f"ours: {case.arch}", len(log), *shares, acr, *attack.values()])
        for result in published.results(dataset):
            theirs = (result.percent[radius] for radius in published.RADII)
            table.append([title, result.name, "", *theirs, result.acr, "", "", ""])
    run.part("table").publish(None, caption(run), numbers, table)


def publish_cifar10(run: runner.Experiment, cases: tuple[Case, ...]) -> None:
    """The models for CIFAR-10, each at twice its sigma."""
    table: list[list[object]] = [["sigma", "model", "r=0", "r=2 sigma", "seconds", *ATTACK]]
    numbers = {}
    for case in cases:
        log, attack = best_models.certified(run, case), best_models.attacked(run, case)
        _, at_zero = measured(best_models.curve(run, case), [0])
        found, shares = measured(log, case.radii)
        seconds = best_models.seconds_to_certify(run, case)
        numbers[case.name] = found | attack | {"seconds": seconds, "votes": int(log["n"].sum())}
        ours = [case.sigma, f"ours: {case.arch}", *at_zero, *shares, seconds]
        table.append([*ours, *attack.values()])
        for result in literature.RESULTS["cifar10"]:
            if (result.architecture, result.sigma) == ("ResNet-110", case.sigma):
                theirs = result.percent[0], result.percent[2 * case.sigma]
                table.append([case.sigma, result.name, *theirs, "", "", "", ""])
    note = "; our r=0 is on every tenth test image"
    run.part("cifar10").publish(None, caption(run) + note, numbers, table)


def draw(run: runner.Experiment, cases: tuple[Case, ...]) -> None:
    """A panel for each model. Dots mark the radii that were certified on all test images."""
    table: list[list[object]] = [["model", *(f"r={step:g} sigma" for step in best_models.CURVE)]]
    numbers = {}
    figure, axes = plots.panels(len(cases), width=3.9, squeeze=False)
    figure.set_figheight(4.2)
    for case, panel in zip(cases, axes[0], strict=True):
        log = best_models.curve(run, case)
        found, shares = measured(log, log.radii)
        numbers[case.name] = found
        table.append([case.name, *shares])
        label = f"ours at σ = {case.sigma:g}, on {len(log):,} test images"
        panel.plot(found["radii"], found["certified_accuracy"], color="C0", gid=label)
        band = np.transpose(found["intervals"])
        panel.fill_between(found["radii"], *band, color="C0", alpha=0.18, linewidth=0)
        whole, _ = measured(best_models.certified(run, case), case.radii or published.RADII)
        dots, label = whole["certified_accuracy"], f"ours, on {whole['examples']:,}"
        panel.plot(whole["radii"], dots, "o", color="C0", markersize=5, gid=label)
        if rival := published.best(case.dataset, case.sigma):
            points = list(rival.percent), np.divide(list(rival.percent.values()), 100)
            panel.plot(*points, "--x", color="0.2", markersize=4, linewidth=1, gid=rival.name)
        plots.style_accuracy(panel, runner.title_of(case.dataset))
    run.publish(figure, caption(run), numbers, table)


def caption(run: runner.Experiment) -> str:
    votes = best_models.SIZES[run.scale].votes
    return f"Up to {votes:,} votes an image, with 95% intervals; only ours have weight noise"


def plan(run: runner.Experiment) -> runner.Steps:
    tabled, drawn, cifar10 = AT_ONE_SIGMA, DRAWN, CIFAR10
    if run.options.data or run.scale == "smoke":
        tabled = drawn = (AT_ONE_SIGMA[0]._replace(dataset=run.options.data or "mnist"),)
        cifar10 = ()
    cases = tabled + cifar10
    if any(best_models.is_shipped(run, case) for case in cases):
        print("Using the weights that ship with smoothjax. --train trains them anew.")
    steps: dict[str, Callable[[], object]] = {}
    for name, step, chosen in (
        ("train", best_models.opened, cases),
        ("certify", best_models.certified, cases),
        ("curve", best_models.curve, drawn + cifar10),
        ("attack", best_models.attacked, cases),
    ):
        steps |= {f"{name}-{case.name}": functools.partial(step, run, case) for case in chosen}
    steps["table"] = functools.partial(publish_table, run, tabled)
    if cifar10:
        steps["table-cifar10"] = functools.partial(publish_cifar10, run, cifar10)
        steps["figure-cifar10"] = functools.partial(draw, run.part("cifar10_curves"), cifar10)
    return steps | {"figure": functools.partial(draw, run, drawn)}


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--train", action="store_true", help="train the models anew at paper scale")


if __name__ == "__main__":
    runner.main("records", __doc__, "small", plan, add_options)
