"""Bounds on robust error on MNIST: the paper's, ours, and the rate observed on the test set.

The three PAC-Bayes bounds use no test image, and hold together with probability 0.95.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import stats

from common import runner
from common.sweeps import Sweep, Variant, paper_mlps
from smoothjax import bounds, certify_dataset, models
from smoothjax.results import metrics, plots
from smoothjax.training import Posterior, best_recipe, defaults, train_posterior

SIGMA, RADII = 0.5, [step / 20 for step in range(21)]
# The prior's recipe was chosen among fewer than this many, on images that the bound also uses.
TRIED = 64
NAMES = {
    "posterior": "posterior, learnt prior",
    "prior": "the learnt prior itself",
    "random": "posterior, random prior",
}
SIZES = {"smoke": (2, 1, 256, 200), "small": (10, 2, 2000, 2000), "paper": (None, 5, 10_000, None)}


def posterior(sweep: Sweep, kind: str) -> Posterior:
    run, (epochs, posterior_epochs, _, _) = sweep.experiment, SIZES[sweep.experiment.scale]
    recipe = best_recipe(sweep.dataset, "mlp", SIGMA)
    recipe, learnt = recipe.replace(epochs=epochs or recipe.epochs), kind != "random"
    trained = train_posterior(
        defaults.key_for("train", 0),
        models.MLP(),
        sweep.training,
        recipe if learnt else recipe.replace(weight_sigma=0.03),
        prior="learnt" if learnt else "random",
        radius=0.5,
        epochs=posterior_epochs * (1 if learnt else 6),
        out=run.folder(sweep.dataset) / f"pac-bayes-{'learnt' if learnt else 'random'}",
        progress=run.progress,
    )
    return trained.at_prior() if kind == "prior" else trained


def evaluate(sweep: Sweep, kind: str) -> dict[str, Any]:
    """One classifier's bound, and beside it the share of test images that it fails to certify."""
    run, (_, _, n, examples) = sweep.experiment, SIZES[sweep.experiment.scale]

    def compute() -> dict[str, Any]:
        chosen, share = posterior(sweep, kind), 0.05 / len(NAMES)
        found = chosen.bound(
            defaults.key_for("bound", 0),
            RADII,
            n=n,
            delta=0.8 * share,
            delta_votes=0.2 * share,
            tried=TRIED,
            progress=run.progress,
        )
        log = certify_dataset(
            defaults.key_for("certify", 0),
            chosen.model,
            chosen.params,
            sweep.test,
            run.folder(sweep.dataset) / f"pac-bayes-{kind}.tsv",
            sigma=SIGMA,
            weight_sigma=chosen.weight_sigma,
            n=n,
            indices=sweep.test.evenly_spaced(examples),
        )
        observed = 1 - metrics.certified_accuracy(log, RADII)
        return {"bounds": [bound._asdict() for bound in found], "observed": observed.tolist()}

    return run.remember(run.folder(sweep.dataset) / f"pac-bayes-{kind}.json", compute)


def theorems(sweep: Sweep) -> dict[str, Any]:
    """Theorem 3.2 for the posterior, and Psi beside the sharpness sigma for Fig. 2's models."""
    run, key = sweep.experiment, defaults.key_for("bound", 0)

    def both(model: Any, params: Any, data: Any) -> list[dict[str, Any]]:
        return [
            bounds.paper_bound(key, model, params, data, corrected=corrected, draws=2)._asdict()
            for corrected in (False, True)
        ]

    def compute() -> dict[str, Any]:
        chosen, pairs = posterior(sweep, "posterior"), []
        sample = sweep.training.subset(sweep.training.evenly_spaced(2000))
        weights, seeds = (
            ([0, 0.1], [0]) if run.scale == "smoke" else ([0, 0.1, 0.2, 0.3, 0.4, 0.5], range(3))
        )
        for weight in weights:
            for seed in seeds:
                psis = [
                    b["terms"]["psi"] for b in both(*sweep.model(Variant(weight), seed), sample)
                ]
                pairs.append(
                    [sweep.tolerated_sigma(Variant(weight), seed), *np.sqrt(psis).tolist()]
                )
        return {"paper": both(chosen.model, chosen.params, sweep.training), "remark4": pairs}

    return run.remember(run.folder(sweep.dataset) / "theorems.json", compute)


def draw(sweep: Sweep) -> None:
    results, paper = {kind: evaluate(sweep, kind) for kind in NAMES}, theorems(sweep)
    figure, (left, right) = plots.panels(2, width=5.8)
    table: list[list[object]] = [["classifier", "radius", "bound", "", "test rate", "KL", "k", "j"]]
    for index, (kind, result) in enumerate(results.items()):
        values, kl = [b["value"] for b in result["bounds"]], result["bounds"][0]["terms"]["kl"]
        width = 4 if kind == "posterior" else 1.5  # The prior's lines lie on top of these.
        left.plot(
            RADII, values, f"C{index}-", lw=width, gid=f"bound: {NAMES[kind]} (KL = {kl:.4g})"
        )
        left.plot(RADII, result["observed"], f"C{index}:", lw=width, gid="test rate")
        for b, observed in list(zip(result["bounds"], result["observed"], strict=True))[::5]:
            table.append(
                [
                    NAMES[kind],
                    b["radius"],
                    f"{np.ceil(b['value'] * 1e3) / 1e3:.3f}",
                    "vacuous" * (b["value"] >= 1),
                    f"{observed:.3f}",
                    f"{kl:.4g}",
                    b["terms"]["k"],
                    b["terms"]["j"],
                ]
            )
    for b in paper["paper"]:
        mark, kl = "vacuous" * (b["value"] >= 1), f"{b['terms']['kl']:.2g}"
        table.append([b["method"], f"{b['radius']:.2g}", f"{b['value']:.2g}", mark, "", kl, "", ""])
    first = paper["paper"][0]
    label = f"Theorem 3.3: {first['value']:.1e} (off the scale) at radius {first['radius']:.0e}"
    left.plot([first["radius"]], [min(first["value"], 1.02)], "k^", clip_on=False, gid=label)
    left.axhspan(1, 1.05, color="0.85")
    left.text(0.99, 1.012, "vacuous", ha="right", fontsize=8)
    left.set(xlabel="L2 radius", ylabel="robust error", xlim=(0, 1), ylim=(0, 1.05))
    left.grid(alpha=0.3)
    plots.legend(left, loc="upper center", bbox_to_anchor=(0.5, -0.18), ncols=2)
    tolerated, plain, corrected = np.array(paper["remark4"]).T
    rank = float(stats.spearmanr(tolerated, plain).statistic) if len(plain) > 2 else None
    right.plot(tolerated, plain, "o", gid="√Ψ as derived")
    right.plot(tolerated, corrected, "x", gid="√Ψ with Lemma B.5 corrected")
    title = "Remark 4" + ("" if rank is None else f": rank correlation {rank:.2f}")
    right.set(xlabel="sharpness σ", ylabel="√Ψ at γ = 1", title=title)
    plots.legend(right)
    caption = f"MLP, sigma {SIGMA}, {len(sweep.training):,} training images, 95% confidence in all"
    numbers = {kind: {k: v[::5] for k, v in result.items()} for kind, result in results.items()}
    sweep.experiment.publish(figure, caption, numbers | paper | {"rank_correlation": rank}, table)


def plan(run: runner.Experiment) -> runner.Steps:
    sweep = paper_mlps(run, run.options.data or "mnist")
    steps: dict[str, Callable[[], object]] = {
        f"bound-{kind}": functools.partial(evaluate, sweep, kind) for kind in NAMES
    }
    return steps | {"theorems": lambda: theorems(sweep), "figure": lambda: draw(sweep)}


if __name__ == "__main__":
    runner.main("bounds_mnist", __doc__, "paper", plan)
