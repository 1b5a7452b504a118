"""Fig. 3 on CIFAR-10: certified accuracy of a ResNet, with and without the paper's regularizer.

`resnet20` certifies the two ResNet-20s that ship with smoothjax, on 500 images. `small` trains
ResNet-8s for two epochs. `resnet110` trains the paper's network for 20 epochs, which a CPU can do.
`paper` trains it for 150 epochs, and needs accelerators.
"""

import argparse
from pathlib import Path
from typing import Any

from common import runner
from common.fig3 import Figure3
from common.sweeps import Sweep, Variant
from smoothjax import load_model
from smoothjax.training import paper_recipe

SHIPPED = {Variant(): "cifar10-plain", Variant(0.1): "cifar10-regularized"}
SHIPPED_RECIPE = paper_recipe("cifar10").replace(
    epochs=30, batch_size=128, schedule="cosine", weight_decay=5e-4, piece_size=16
)


class Shipped(Sweep):
    """The models in the package, which `SHIPPED_RECIPE` made."""

    trains = False

    def folder(self, variant: Variant, seed: int) -> Path:
        return self.experiment.folder(self.dataset) / f"pretrained-{SHIPPED[variant]}"

    def model(self, variant: Variant, seed: int = 0, progress: bool = True) -> tuple[Any, Any]:
        return load_model(f"pretrained:{SHIPPED[variant]}")[:2]


def plan(run: runner.Experiment) -> runner.Steps:
    data, recipe = run.options.data or "cifar10", paper_recipe("cifar10")
    if run.scale == "resnet20":
        kind = Sweep if run.options.train or data != "cifar10" else Shipped
        if kind is Shipped:
            print("Using the weights that ship with smoothjax. --train trains them anew.")
        sweep = kind(run, data, "cifar_resnet20", SHIPPED_RECIPE)
        return Figure3(sweep, recipe.sigma, 500, 1000, 32, tuple(SHIPPED), (1.0,)).steps()
    if run.scale == "resnet110":
        sweep = Sweep(run, data, "cifar_resnet110", SHIPPED_RECIPE.replace(epochs=20))
        return Figure3(sweep, recipe.sigma, 500, 1000, 32, tuple(SHIPPED), (1.0,)).steps()
    if run.scale == "paper":
        search = {"examples": 5000, "draws": 50, "resolution": 0.05}
        sweep = Sweep(run, data, "cifar_resnet110", recipe, sharpness=search)
        return Figure3(sweep, recipe.sigma, examples=None, n=10_000).steps()
    if run.scale == "small":
        short = recipe.replace(epochs=2, batch_size=64, schedule="cosine")
        search = {"examples": 500, "draws": 8, "resolution": 0.05}
        sweep = Sweep(run, data, "cifar_resnet8", short, sharpness=search)
        return Figure3(sweep, recipe.sigma, examples=250, n=300, n0=32).steps()
    short = recipe.replace(epochs=1, batch_size=32, schedule="cosine")
    search = {"examples": 128, "draws": 2, "resolution": 0.5}
    sweep = Sweep(run, data, "cifar_resnet8", short, 2048, search)
    return Figure3(
        sweep, recipe.sigma, 20, n=20, n0=4, variants=tuple(SHIPPED), shares=(1.0,)
    ).steps()


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--train", action="store_true", help="train the ResNet-20s anew, as other scales always do"
    )


if __name__ == "__main__":
    runner.main(
        "fig3_cifar",
        __doc__,
        "resnet20",
        plan,
        add_options,
        (*runner.SCALES, "resnet20", "resnet110"),
    )
