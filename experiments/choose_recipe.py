"""Candidates for the best recipes, trained on five sixths of a training set and scored on the rest.

The test set plays no part. To be quick, a score is not certified: it is the share of images whose
observed vote rate would give the radius, and the mean of those radii up to the cap of n = 100,000.
"""

import functools
from typing import Any

import numpy as np
from scipy import special

import smoothjax as sj
from common import published, runner
from common.published import SIGMA
from common.recipes import adamw
from smoothjax.training import Recipe, defaults

CAP = 3.81  # The largest radius at n = 100,000, in sigmas
UNCLAMPED = adamw("smoothadv", 40, clip=False)


def muon(objective: str, epochs: int, augment: str = "warp", **options: Any) -> Recipe:
    return adamw(objective, epochs, **options).replace(
        optimizer="muon", learning_rate=0.02, batch_size=512, weight_decay=0.05, augment=augment
    )


# Within a case, the epochs make the candidates about equally costly, except the long ones.
CANDIDATES: dict[tuple[str, str], dict[str, Recipe]] = {
    ("mnist", "mlp"): {
        "smoothadv": adamw("smoothadv", 40),
        "smoothadv-eps1.5": adamw("smoothadv", 40, epsilon=1.5),
        "consistency-lam10": adamw("consistency", 50, lam=10.0),
        "macer": adamw("macer", 10, lam=16.0),
        "smoothmix": adamw("smoothmix", 25),
        "catrs": adamw("catrs", 15),
        "smoothadv-rate0.01": adamw("smoothadv", 40).replace(learning_rate=0.01),
        "smoothadv-eps1.25": adamw("smoothadv", 40, epsilon=1.25),
        "smoothadv-step1": adamw("smoothadv", 50, steps=1),
        "smoothadv-long": adamw("smoothadv", 160),
        "smoothadv-unclamped": UNCLAMPED,
        **{
            f"smoothadv-unclamped-batch512-{optimizer}-rate{rate}": UNCLAMPED.replace(
                batch_size=512, optimizer=optimizer, learning_rate=rate, weight_decay=0.05
            )
            for optimizer, rate in (("adamw", 0.01), ("muon", 0.01), ("muon", 0.03))
        },
    },
    ("mnist", "lenet"): {
        "consistency": adamw("consistency", 12),
        "consistency-eta1.5-decay0.1": adamw("consistency", 12, eta=1.5).replace(weight_decay=0.1),
    },
    ("mnist", "convnet"): {
        "consistency": muon("consistency", 36, "none", eta=1.5),
        "consistency-warp": muon("consistency", 36, eta=1.5),
        "smoothadv-warp": muon("smoothadv", 18, steps=1, clip=False),
    },
    ("mnist", "convnet3"): {
        f"smoothadv-warp-eps{size:g}": muon("smoothadv", 18, steps=1, clip=False, epsilon=size)
        for size in (0.35, 0.6, 1.0)
    },
    ("fashion_mnist", "lenet"): {
        "consistency-lam15": adamw("consistency", 12, lam=15.0),
        "consistency-lam15-eta1.5-decay0.1": adamw("consistency", 12, lam=15.0, eta=1.5).replace(
            weight_decay=0.1
        ),
    },
    ("fashion_mnist", "convnet"): {
        name: recipe.replace(learning_rate=0.002, weight_decay=0.1)
        for name, recipe in {
            "consistency-lam15-eta1.5": adamw("consistency", 36, lam=15.0, eta=1.5),
            "catrs-step1": adamw("catrs", 9, steps=1),
        }.items()
    },
}


def score(run: runner.Experiment, dataset: str, arch: str, name: str) -> list[float]:
    """Shares in % at the published radii, then the mean radius."""
    data, smoke = run.options.data or dataset, run.scale == "smoke"
    folder, recipe = run.folder(data) / f"choose-{arch}-{name}", CANDIDATES[dataset, arch][name]

    def compute() -> list[float]:
        whole = sj.data.load_dataset(data, "train")
        cut = len(whole) * 5 // 6
        training = whole.subset(slice(min(cut, 1024) if smoke else cut))
        held = whole.subset(slice(cut, None))
        examples, n = (64, 100) if smoke else (None, 20_000) if arch == "mlp" else (4000, 512)
        model, rows = defaults.new_model(arch, data, training, SIGMA), held.evenly_spaced(examples)
        chosen = recipe.replace(epochs=1) if smoke else recipe
        params = sj.train(defaults.key_for("train", 0), model, training, chosen, out=folder).params
        noise, key = recipe.weight_sigma, defaults.key_for("certify", 0)
        counts = sj.sample_votes(key, model, params, held.inputs(rows), SIGMA, noise, n)
        rates = counts[np.arange(len(rows)), held.labels[rows]] / n
        radius = SIGMA * special.ndtri(rates).clip(0, CAP)
        return [*(100 * float(np.mean(radius > r)) for r in published.RADII), float(radius.mean())]

    return run.remember(folder / "score.json", compute)


def plan(run: runner.Experiment) -> runner.Steps:
    cases = [(*case, name) for case, recipes in CANDIDATES.items() for name in recipes]
    cases = cases[:1] if run.scale == "smoke" else cases

    def table() -> None:
        rows: list[list[object]] = [
            ["data", "model", "recipe", *(f"r={r:g}" for r in published.RADII), "mean radius"]
        ]
        for case in cases:
            *shares, radius = score(run, *case)
            rows.append([*case, *(f"{share:.1f}" for share in shares), f"{radius:.3f}"])
        run.publish(None, f"sigma {SIGMA}, on the last sixth of each training set", rows[1:], rows)

    return {"-".join(case): functools.partial(score, run, *case) for case in cases} | {
        "table": table
    }


if __name__ == "__main__":
    runner.main("choose_recipe", __doc__, "small", plan, scales=("smoke", "small"))
