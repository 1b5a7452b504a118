"""Bounds on robust error on MNIST: the paper's, ours, and the rate observed on the test set.

Our three bounds use no test image, and hold together with probability 0.95.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import stats

from common import runner
from common.published import SIGMA
from common.recipes import adamw
from common.sweeps import Sweep, Variant, paper_mlps
from smoothjax import bounds, certify_dataset, models
from smoothjax.results import metrics, plots
from smoothjax.training import Posterior, defaults, train_posterior

RADII = [step / 20 for step in range(21)]
# The prior's recipe was chosen among fewer than this many, on images that the bound also uses.
TRIED = 64
NAMES = {
    "posterior": "PAC-Bayes, learnt prior",
    "prior": "that prior, held out",
    "random": "PAC-Bayes, random prior",
}
# The epochs of the prior and of the posterior, votes, test images.
SIZES = {"smoke": (2, 1, 256, 200), "small": (10, 2, 2000, 2000), "paper": (60, 5, 10_000, None)}


def posterior(sweep: Sweep, kind: str) -> Posterior:
    run, (epochs, posterior_epochs, _, _) = sweep.experiment, SIZES[sweep.experiment.scale]
    recipe = adamw("smoothadv", epochs, epsilon=1.0).replace(weight_sigma="5%")
    learnt = kind != "random"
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


def bounds_of(sweep: Sweep, kind: str) -> list[dict[str, Any]]:
    """One classifier's bounds, which get a third of the failure probability."""
    run, learnt, share = sweep.experiment, kind != "random", 0.05 / len(NAMES)
    options: dict[str, Any] = {"n": SIZES[run.scale][2], "tried": TRIED, "progress": run.progress}

    def compute() -> dict[str, Any]:
        key, chosen = (
            defaults.key_for("bound", 0),
            posterior(sweep, "posterior" if learnt else kind),
        )
        if learnt:
            own, plain = chosen.both_bounds(key, RADII, delta=2 * share, **options)
            found = {"posterior": own, "prior": plain}
        else:
            found = {
                kind: chosen.bound(
                    key, RADII, delta=0.8 * share, delta_votes=0.2 * share, **options
                )
            }
        return {name: [bound._asdict() for bound in each] for name, each in found.items()}

    path = run.folder(sweep.dataset) / f"bounds-{'learnt' if learnt else 'random'}.json"
    return run.remember(path, compute)[kind]


def evaluate(sweep: Sweep, kind: str) -> dict[str, Any]:
    """One classifier's bound, and beside it the share of test images that it fails to certify."""
    run, (_, _, n, examples) = sweep.experiment, SIZES[sweep.experiment.scale]

    def compute() -> list[float]:
        chosen = posterior(sweep, kind)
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
        return (1 - metrics.certified_accuracy(log, RADII)).tolist()

    path = run.folder(sweep.dataset) / f"uncertified-{kind}.json"
    return {"bounds": bounds_of(sweep, kind), "observed": run.remember(path, compute)}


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
    figure.set_figheight(5.4)
    table: list[list[object]] = [["classifier", "radius", "bound", "", "test rate", "KL", "k", "j"]]
    for (kind, result), look in zip(results.items(), plots.styles(len(results)), strict=True):
        left.plot(RADII, [b["value"] for b in result["bounds"]], gid=NAMES[kind], **look)
        look |= {"linewidth": 0.8, "markerfacecolor": "none"}
        if kind != "prior":  # Its rate lies on the posterior's.
            left.plot(RADII, result["observed"], gid="its uncertified test images", **look)
        for b, observed in list(zip(result["bounds"], result["observed"], strict=True))[::5]:
            value, mark = f"{np.ceil(b['value'] * 1e3) / 1e3:.3f}", "vacuous" * (b["value"] >= 1)
            terms = (f"{b['terms'][n]:.4g}" if n in b["terms"] else "" for n in ("kl", "k", "j"))
            table.append([NAMES[kind], b["radius"], value, mark, f"{observed:.3f}", *terms])
    for b in paper["paper"]:
        mark, kl = "vacuous" * (b["value"] >= 1), f"{b['terms']['kl']:.2g}"
        table.append([b["method"], f"{b['radius']:.2g}", f"{b['value']:.2g}", mark, "", kl, "", ""])
    first = paper["paper"][0]
    label = f"Theorem 3.3: {first['value']:.1e} (off the scale) at radius {first['radius']:.0e}"
    left.plot([first["radius"]], [min(first["value"], 1.05)], "k^", clip_on=False, gid=label)
    left.axhspan(1, 1.1, color="0.85")
    left.text(0.99, 1.045, "vacuous", ha="right", fontsize=8)
    left.set(xlabel="L2 radius", ylabel="robust error", xlim=(0, 1), ylim=(0, 1.1))
    name = runner.title_of(sweep.dataset)
    left.set_title(f"{name}, σ = {SIGMA}")
    left.grid(alpha=0.3)
    plots.legend(left)
    tolerated, plain, corrected = np.array(paper["remark4"]).T
    rank = float(stats.spearmanr(tolerated, plain).statistic) if len(plain) > 2 else None
    right.plot(tolerated, plain, "o", gid="√Ψ as derived")
    right.plot(tolerated, corrected, "x", gid="√Ψ with Lemma B.5 corrected")
    title = f"{name}, trained at σ = {sweep.recipe.sigma:g}: Remark 4"
    title += "" if rank is None else f"\nrank correlation {rank:.2f}, one point a model"
    right.set(xlabel="tolerated weight σ", ylabel="√Ψ at γ = 1", title=title)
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
