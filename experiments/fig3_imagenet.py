"""Fig. 3 on ImageNet: a fine-tuned ResNet-50, with and without the paper's regularizer.

ImageNet is read from $IMAGENET_DIR (train/ and val/), or from --data. At paper scale, give the
weights to start from: the paper uses Salman et al.'s, with --normalization imagenet-mean.
"""

import argparse
import functools
import os
from pathlib import Path
from typing import Any

from common import runner
from common.fig3 import Figure3
from common.sweeps import Sweep, Variant
from smoothjax import models
from smoothjax.data import Expected, Split, load_dataset
from smoothjax.training import paper_recipe

DEFAULT_WEIGHTS = "timm/resnet50.a1_in1k"
# Epochs, batch size, training images, and the sharpness search's examples, draws and resolution.
SEARCHES = {
    "smoke": (1, 4, 8, (4, 1, 0.9)),
    "small": (1, 16, 256, (32, 2, 0.2)),
    "sample": (2, 16, 256, (63, 4, 0.2)),
}
# Test images, n, n0, the models, and the shares of the tolerated sigma in the paper's protocol.
FIGURES = {
    "smoke": (4, 10, 2, (Variant(),), (0.25,)),
    "small": (16, 64, 8, (Variant(), Variant(0.1)), (0.5, 1.0)),
    "sample": (62, 200, 16, (Variant(), Variant(0.1)), (1.0,)),
}


class FineTuned(Sweep):
    """Starts from imported weights."""

    @functools.cached_property
    def _splits(self) -> tuple[Split, Split]:
        smoke = self.experiment.scale == "smoke"
        expected = Expected(num_classes=1000, image_size=128 if smoke else 224)
        test = load_dataset(self.dataset, "test", expected)
        try:
            training = load_dataset(self.dataset, "train", expected)
        except ValueError:
            if self.experiment.scale == "paper":
                raise
            training = test
        if training is test or training.undivided:
            print("There is no training split: every other image is used for fine-tuning.")
            training, test = test.subset(slice(0, None, 2)), test.subset(slice(1, None, 2))
        return training.subset(training.evenly_spaced(self.train_examples)), test

    @functools.cached_property
    def training(self) -> Split:
        return self._splits[0]

    @functools.cached_property
    def test(self) -> Split:
        return self._splits[1]

    @functools.cached_property
    def _imported(self) -> tuple[Any, Any]:
        options = self.experiment.options
        if options.weights is None and options.scale == "paper":
            raise ValueError("At paper scale, give the weights to fine-tune with --weights.")
        normalization = options.normalization if options.weights else "imagenet"
        model, params = models.import_weights(
            options.weights or DEFAULT_WEIGHTS, "resnet50", normalization
        )
        return model.clone(provenance=None), params

    def start(self) -> tuple[Any, Any]:
        return self._imported


def _source(run: runner.Experiment) -> str:
    """ImageNet; or at smoke and sample scale, the folder imagenet_sample among the data sets."""
    root = Path(os.environ.get("SMOOTHJAX_DATA_DIR", "."))
    absent = "IMAGENET_DIR" not in os.environ and not (root / "imagenet").is_dir()
    if run.scale in ("smoke", "sample") and absent and (root / "imagenet_sample").is_dir():
        return str(root / "imagenet_sample")
    return "imagenet"


def plan(run: runner.Experiment) -> runner.Steps:
    data, recipe = run.options.data or _source(run), paper_recipe("imagenet")
    if run.scale == "paper":
        sweep = FineTuned(run, data, "resnet50", recipe, sharpness={"examples": 2000, "draws": 50})
        return Figure3(sweep, recipe.sigma, examples=1000, n=10_000).steps()
    epochs, batch, images, search = SEARCHES[run.scale]
    recipe = recipe.replace(epochs=epochs, batch_size=batch)
    names = ("examples", "draws", "resolution")
    sweep = FineTuned(run, data, "resnet50", recipe, images, dict(zip(names, search, strict=True)))
    return Figure3(sweep, recipe.sigma, *FIGURES[run.scale]).steps()


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--weights", help=f"a weights file or timm name; default: {DEFAULT_WEIGHTS}"
    )
    parser.add_argument("--normalization", help="what --weights was trained with")


if __name__ == "__main__":
    runner.main("fig3_imagenet", __doc__, "small", plan, add_options, (*runner.SCALES, "sample"))
