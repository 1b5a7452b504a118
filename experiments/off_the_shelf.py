"""Models that never saw noise, behind a denoiser: the accuracy of one vote, and certificates.

It needs the extra `hf`, and in $SMOOTHJAX_DATA_DIR the folders imagenet_sample, photos and weights.
The sample is easier than ImageNet, so its figures are not ImageNet accuracies.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

import smoothjax as sj
from common import runner, shelf
from common.intervals import with_interval
from smoothjax.results import Log, metrics
from smoothjax.training import defaults

SIGMAS = (0.25, 0.5)
DDPM = "hf:google/ddpm-cifar10-32"


class Case(NamedTuple):
    """A pipeline. One vote is scored on `scored` images, and `certified` ones get certificates."""

    model: str
    denoiser: str | None
    scored: int
    votes: int
    certified: int = 0


CASES = {
    "vit": Case("ViT-B/16", None, 125, 2),
    "vit-photos": Case("ViT-B/16", "pretrained:photos", 125, 4, 125),
    "resnet50": Case("ResNet-50", None, 125, 2),
    "resnet50-photos": Case("ResNet-50", "pretrained:photos", 125, 4),
    "adapted-photos": Case("ResNet-50, adapted", "pretrained:photos", 125, 4, 125),
    "resnet56": Case("ResNet-56", None, 10_000, 1),
    "resnet56-ours": Case("ResNet-56", "pretrained:cifar10-denoiser", 10_000, 1, 500),
    "resnet56-ddpm": Case("ResNet-56", DDPM, 1000, 1, 200),
}


def most_votes(name: str, sigma: float) -> int:
    """The one case that is the manual's command has that command's limit."""
    return 1000 if (name, sigma) == ("vit-photos", 0.5) else 200


def opened(run: runner.Experiment, case: Case, sigma: float) -> tuple[sj.Smoothed, sj.data.Split]:
    if case.model == "ResNet-56":
        (model, params), data = shelf.resnet56(), sj.data.load_dataset("cifar10")
    else:
        if "adapted" in case.model:
            folder = run.folder("shelf") / f"resnet50-{sigma}"
            model, params, info = shelf.adapted_resnet50(folder, sigma)
        else:
            model, params, info = sj.load_model(
                shelf.VIT if "ViT" in case.model else shelf.RESNET50
            )
        data = shelf.imagenet_sample(info)
    return sj.Smoothed(model, params, sigma, denoiser=case.denoiser), data


def one_vote(run: runner.Experiment, name: str, sigma: float) -> float:
    """The accuracy of one vote. Every image has noise of its own."""

    def compute() -> float:
        g, data = opened(run, case := CASES[name], sigma)
        voter, rng, hits = g.voter(data.inputs(slice(2))), np.random.default_rng(0), []
        rows = np.tile(data.evenly_spaced(case.scored), case.votes)
        for part in np.array_split(rows, -(-len(rows) // 50)):
            x = data.inputs(part)
            noisy = x + np.float32(sigma) * rng.standard_normal(x.shape, np.float32)
            hits += (voter.evaluate(noisy).argmax(1) == data.labels[part]).tolist()
        print(f"  {100 * np.mean(hits):.1f}%")
        return float(np.mean(hits))

    return run.remember(run.folder("shelf") / f"{name}-{sigma}.json", compute)


def certified(run: runner.Experiment, name: str, sigma: float) -> Log:
    g, data = opened(run, CASES[name], sigma)
    return g.run_dataset(
        sj.procedures.CertifyRadii([sigma / 2, sigma], n=most_votes(name, sigma)),
        defaults.key_for("certify", 0),
        data,
        run.folder("shelf") / f"{name}-{sigma}.tsv",
        indices=data.evenly_spaced(CASES[name].certified),
        progress=run.progress,
    )


def certificates(log: Log) -> list[object]:
    """A log's cells in the table. G's accuracy is estimated from the votes for selection."""
    found = metrics.summarize(log, None, 0.95)
    shares = map(with_interval, found["certified_accuracy"], found["intervals"])
    estimate = 100 * np.mean(log["selected"] == log["label"])
    return [len(log), log.settings["n"], round(log["n"].mean()), f"{estimate:.1f}", *shares]


def publish(run: runner.Experiment) -> None:
    headings = ["images", "most votes", "mean votes", "G, estimated", "r = sigma / 2", "r = sigma"]
    table: list[list[object]] = [["model", "denoiser", "sigma", "one vote", *headings]]
    for name, case in CASES.items():
        for sigma in SIGMAS:
            accuracy = f"{100 * one_vote(run, name, sigma):.1f}"
            row = [case.model, case.denoiser or "none", sigma, accuracy]
            if case.certified:
                table.append(row + certificates(certified(run, name, sigma)))
            else:
                table.append(row + [""] * len(headings))
    run.publish(None, "Accuracy in %, with 95% intervals", table[1:], table)


def plan(run: runner.Experiment) -> runner.Steps:
    steps: dict[str, Any] = {}
    for kind, step in (("score", one_vote), ("certify", certified)):
        names = [name for name, case in CASES.items() if case.certified or step is one_vote]
        for name in names:
            steps |= {f"{kind}-{name}-{s}": functools.partial(step, run, name, s) for s in SIGMAS}
    return steps | {"table": functools.partial(publish, run)}


if __name__ == "__main__":
    runner.main("off_the_shelf", __doc__, "paper", plan, scales=("paper",))
