"""Train the two denoisers that ship with smoothjax, stage by stage, and score each stage.

A ninth of the photos and a tenth of CIFAR-10's training set are held out. A score is the share of
denoised images, in %, to which a classifier gives its own class for the clean one. The photos are
too few for that, so their score is the mean probability of that class.
The photos' classifiers need the extra `hf`. The photos and the ResNet-56 are read from
$SMOOTHJAX_DATA_DIR/photos and /weights.
"""

import functools
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import special

import smoothjax as sj
from common import runner, shelf
from smoothjax import adapters
from smoothjax.adapters.in_jax import on_host
from smoothjax.checkpoints import pretrained
from smoothjax.training import defaults, watching

SIGMAS, LEAST, MOST = (0.25, 0.5), 0.1, 1.0
JUDGES = (shelf.RESNET50, shelf.VIT)


class Stage(NamedTuple):
    """A run of training. Without a classifier to go `through`, it has the squared error alone."""

    start: str | None
    epochs: int
    rate: float
    through: str | None = None
    loss: dict[str, Any] | None = None
    patch: int = 64
    batch: int = 32


STAGES: dict[str, dict[str, Stage]] = {
    "photos": {
        "squared": Stage(None, 6, 8e-3),
        "features": Stage("squared", 1, 3e-3, "ResNet-18", {"features": 16, "answers": 0}, 128, 8),
        "answers": Stage("squared", 1, 3e-3, "ResNet-18", {"features": 16, "answers": 2}, 128, 8),
        "vit": Stage("squared", 1, 1.5e-3, "ViT", {"features": 8, "answers": 1}, 224, 4),
        "longer": Stage("squared", 16, 6e-3),
        "longer-vit": Stage("longer", 3, 1.5e-3, "ViT", {"features": 16, "answers": 2}, 224, 4),
    },
    "cifar10-denoiser": {
        "squared": Stage(None, 2, 8e-3, batch=64),
        "resnet": Stage("squared", 4, 4e-3, "ResNet-56", {"features": 8, "answers": 3}, batch=64),
        "longer": Stage("resnet", 6, 4e-3, "ResNet-56", {"features": 8, "answers": 8}, batch=64),
    },
}
CLASSIFIERS: dict[str, Any] = {
    "ResNet-18": lambda: sj.models.import_weights("timm/resnet18.a1_in1k", "resnet18", "imagenet"),
    "ViT": lambda: sj.load_model(shelf.VIT)[:2],
    "ResNet-56": shelf.resnet56,
}
TERMS = {
    "photos": "803 ImageNet photos (Deng et al., 2009), which are licensed for non-commercial "
    "research and education only. It was tuned through google/vit-base-patch16-224 (Apache-2.0).",
    "cifar10-denoiser": "45,000 of CIFAR-10's training images (Krizhevsky, 2009), and the answers "
    "of Yerlan Idelbayev's ResNet-56 (BSD 2-clause). CIFAR-10 states no licence.",
}


@functools.cache
def parts(name: str) -> list[sj.data.Split]:
    """The images to train on, and those that are held out."""
    source, share = (shelf.DATA / "photos", 1 / 9) if name == "photos" else ("cifar10", 0.1)
    whole = sj.data.load_dataset(source, "train")
    return [whole.subset(indices) for indices in watching.held_out(len(whole), share)]


def trained(run: runner.Experiment, name: str, label: str) -> Path:
    """The folder of a stage, which is trained first if it has to be."""
    stage, folder = STAGES[name][label], run.folder(name) / label
    if not (folder / "model.json").exists():
        recipe = sj.training.denoiser_recipe(MOST)
        sj.training.train_denoiser(
            defaults.key_for("train", list(STAGES[name]).index(label)),
            parts(name)[0],
            recipe.replace(epochs=stage.epochs, learning_rate=stage.rate, batch_size=stage.batch),
            classifier=CLASSIFIERS[stage.through]() if stage.through else None,
            start=sj.load_model(trained(run, name, stage.start))[:2] if stage.start else None,
            patch=stage.patch,
            loss={"least_sigma": LEAST} | (stage.loss or {}),
            out=folder,
            checkpoint_seconds=120,
            progress=run.progress,
            callback=lambda epoch, record: print(f"  epoch {epoch}: {record}", flush=True),
        )
    return folder


def scores(run: runner.Experiment, name: str, stage: str) -> dict[str, float]:
    """A stage's PSNR and each judge's score, at each sigma, on the images that are held out."""
    denoiser, held = sj.load_denoiser(trained(run, name, stage)), parts(name)[1]
    clean = held.inputs(held.evenly_spaced(2000))
    clean = clean[:, 16:-16, 16:-16] if name == "photos" else clean
    noise, found = np.random.default_rng(0).standard_normal(clean.shape, np.float32), {}
    denoised = {sigma: denoiser(clean + sigma * noise, sigma) for sigma in SIGMAS}
    for sigma, images in denoised.items():
        found[f"dB at {sigma}"] = -10 * float(np.log10(np.mean((images - clean) ** 2)))
    for judge in JUDGES if name == "photos" else ("resnet56",):
        model = sj.load_model(judge)[:2] if name == "photos" else shelf.resnet56()
        box = on_host(adapters.adapt(*model))
        path = run.folder(name) / f"answers-{Path(judge).name}.json"
        own = run.remember(path, lambda box=box: logits(box, clean).argmax(1).tolist())  # type: ignore[misc]
        for sigma, images in denoised.items():
            chances = special.softmax(logits(box, images), 1)
            each = (
                chances[np.arange(len(own)), own] if name == "photos" else chances.argmax(1) == own
            )
            found[f"{Path(judge).name} at {sigma}"] = 100 * float(each.mean())
    print(f"  {stage}: { ({key: round(value, 1) for key, value in found.items()}) }", flush=True)
    return found


def logits(model: sj.BlackBox, images: np.ndarray) -> np.ndarray:
    size = model.batch_size(images.shape[1:])
    return np.concatenate([model(images[i : i + size]) for i in range(0, len(images), size)])


def scored(run: runner.Experiment, name: str, stage: str) -> dict[str, float]:
    return run.remember(run.folder(name) / f"{stage}.json", lambda: scores(run, name, stage))


def ship(run: runner.Experiment, name: str) -> None:
    """Write the table of all stages, and put the one with the best mean score into the package."""
    found = {stage: scored(run, name, stage) for stage in STAGES[name]}
    best = max(found, key=lambda stage: sum(v for k, v in found[stage].items() if "dB" not in k))
    table: list[list[object]] = [["stage", "after", "epochs", "through", "weights", *found[best]]]
    for label, stage in STAGES[name].items():
        weights = ", ".join(f"{term} {weight}" for term, weight in (stage.loss or {}).items())
        numbers = (f"{value:.1f}" for value in found[label].values())
        table.append(
            [label, stage.start or "", stage.epochs, stage.through or "", weights, *numbers]
        )
    run.part(name).publish(None, f"Held-out images. The stage {best} ships.", found, table)
    _, variables, info = sj.load_model(trained(run, name, best))
    about = {"trained_on": TERMS[name], "command": "python experiments/train_denoisers.py"}
    pretrained.write(name, variables, info | about, "float16")


def plan(run: runner.Experiment) -> runner.Steps:
    steps: dict[str, Any] = {}
    for name, stages in STAGES.items():
        for stage in stages:
            steps[f"{name}-{stage}"] = functools.partial(trained, run, name, stage)
            steps[f"{name}-{stage}-score"] = functools.partial(scored, run, name, stage)
        steps[f"{name}-ship"] = functools.partial(ship, run, name)
    return steps


if __name__ == "__main__":
    runner.main("train_denoisers", __doc__, "paper", plan, scales=("paper",))
