"""Train the two denoisers that ship with smoothjax, stage by stage, and score each stage.

A ninth of the photos and a tenth of CIFAR-10's training set are held out. A score is the mean
probability, in %, that a classifier gives on a denoised image to its own class for the clean one.
The photos are read from $SMOOTHJAX_DATA_DIR/photos.
"""

import functools
import os
from pathlib import Path
from typing import Any, NamedTuple

import smoothjax as sj
from common import runner
from smoothjax.training import defaults, watching

DATA = Path(os.environ.get("SMOOTHJAX_DATA_DIR", "."))
SIGMAS, LEAST, MOST = (0.25, 0.5), 0.1, 1.0


class Stage(NamedTuple):
    """A run of training. Without a `loss` it has the squared error alone."""

    start: str | None
    epochs: int
    rate: float
    loss: dict[str, Any] | None = None


STAGES: dict[str, dict[str, Stage]] = {
    "photos": {
        "squared": Stage(None, 6, 8e-3),
    },
    "cifar10-denoiser": {
        "squared": Stage(None, 4, 8e-3),
    },
}


@functools.cache
def parts(name: str) -> list[sj.data.Split]:
    """The images to train on, and those that are held out."""
    source, share = (DATA / "photos", 1 / 9) if name == "photos" else ("cifar10", 0.1)
    whole = sj.data.load_dataset(source, "train")
    return [whole.subset(indices) for indices in watching.held_out(len(whole), share)]


@functools.cache
def classifier(name: str) -> tuple[Any, Any]:
    """The classifier that a denoiser is tuned through."""
    if name == "photos":
        return sj.models.import_weights("timm/resnet18.a1_in1k", "resnet18", "imagenet")
    weights = DATA / "weights/cifar10_resnet56.safetensors"
    return sj.models.import_weights(weights, "cifar_resnet56", "imagenet")


def trained(run: runner.Experiment, name: str, stage: str) -> Path:
    """The folder of a stage, which is trained first if it has to be."""
    (start, epochs, rate, loss), folder = STAGES[name][stage], run.folder(name) / stage
    if not (folder / "model.json").exists():
        recipe = sj.training.denoiser_recipe(MOST).replace(epochs=epochs, learning_rate=rate)
        sj.training.train_denoiser(
            defaults.key_for("train", list(STAGES[name]).index(stage)),
            parts(name)[0],
            recipe.replace(batch_size=32 if name == "photos" else 64),
            classifier=classifier(name) if loss else None,
            start=sj.load_model(trained(run, name, start))[:2] if start else None,
            patch=64,
            loss={"least_sigma": LEAST} | (loss or {}),
            out=folder,
            checkpoint_seconds=120,
            progress=run.progress,
            callback=lambda epoch, record: print(f"  epoch {epoch}: {record}", flush=True),
        )
    return folder


def plan(run: runner.Experiment) -> runner.Steps:
    cases = [(name, stage) for name, stages in STAGES.items() for stage in stages]
    return {"-".join(case): functools.partial(trained, run, *case) for case in cases}


if __name__ == "__main__":
    runner.main("train_denoisers", __doc__, "paper", plan, scales=("paper",))
