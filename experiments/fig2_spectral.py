"""Fig. 2: what the regularizer does to the spectral norms of the paper's MLP, over seeds.

The paper's regularizer is drawn first, and our variant beside it. The control is the network
without a regularizer, with its weights doubled: the same classifier, with other norms.
"""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np

from common import runner
from common.sweeps import CONTROL, Sweep, Variant, paper_mlps
from smoothjax.bounds import spectral
from smoothjax.results import plots
from smoothjax.training import DivergedError
from smoothjax.training.penalties.correlation import cosine_matrix

PLOTTED = {
    "whole_norm": "‖W‖₂, for W = Wₙ⋯W₁",
    "norm_product": "∏ ‖Wᵢ‖₂",
    "tolerated_sigma": "tolerated weight σ",
}
COLUMNS = ("correlation_sum", "whole_norm", "norm_product", "accuracy", "tolerated_sigma")
READINGS = {True: "the paper's: the sum, once an epoch", False: "ours: the mean, every step"}


def variants_of(weights: list[float]) -> list[Variant]:
    """The baseline, each reading at each weight, and the control."""
    return [Variant(), *(Variant(w, literal) for literal in READINGS for w in weights[1:]), CONTROL]


def measure(sweep: Sweep, variant: Variant, seed: int) -> dict[str, Any] | None:
    """One model's norms, cosines, test accuracy and tolerated noise, or None if it diverged."""

    def compute() -> dict[str, Any] | None:
        try:
            model, params = sweep.model(variant, seed, progress=False)
        except DivergedError:
            if variant.weight <= 0.1:  # Everything else is compared with these.
                raise
            return None
        layers = [np.float64(w).T for w in spectral.unit_matrices(params).values()]
        whole = np.linalg.multi_dot(layers).T
        cosines = np.asarray(cosine_matrix(jnp.asarray(whole)), np.float64)
        logits = model.apply(params, sweep.test.inputs(slice(None)))
        return {
            "correlation_sum": np.abs(cosines).sum(),
            "whole_norm": np.linalg.norm(whole, 2),
            "norm_product": np.prod([layer.spectral for layer in spectral.layer_norms(params)]),
            "accuracy": np.mean(np.argmax(np.asarray(logits), -1) == sweep.test.labels),
            "tolerated_sigma": sweep.tolerated_sigma(variant, seed),
            "cosines": cosines.round(3).tolist(),
        }

    return sweep.experiment.remember(sweep.folder(variant, seed) / "fig2.json", compute)


def draw(run: runner.Experiment, sweeps: list[Sweep], weights: list[float], seeds: range) -> None:
    figure, axes = plots.panels(3, 2 * len(sweeps), width=4.2, squeeze=False)
    figure.set_figheight(6.8 * len(sweeps))
    table: list[list[object]] = [
        [
            "data",
            "model",
            "diverged",
            *(f"{name} {part}" for name in COLUMNS for part in ("mean", "sd")),
        ]
    ]
    numbers = []
    for sweep, curves, matrices in zip(sweeps, axes[::2], axes[1::2], strict=True):
        data = runner.title_of(sweep.dataset)
        runs = {
            variant: [found for seed in seeds if (found := measure(sweep, variant, seed))]
            for variant in variants_of(weights)
        }
        for panel, (name, label) in zip(curves, PLOTTED.items(), strict=True):
            *looks, last = plots.styles(3)
            for (literal, reading), look in zip(READINGS.items(), looks, strict=True):
                each = [Variant(), *(Variant(weight, literal) for weight in weights[1:])]
                values = [[r[name] for r in runs[variant]] or [np.nan] for variant in each]
                mean, low, high = np.array([(np.mean(v), min(v), max(v)) for v in values]).T
                panel.plot(weights, mean, gid=reading, **look)
                panel.fill_between(weights, low, high, color=look["color"], alpha=0.2)
            control = [r[name] for r in runs[CONTROL]]
            panel.plot(
                [0] * len(control), control, gid=CONTROL.label, **last | {"linestyle": "none"}
            )
            panel.set(xlabel="α", ylabel=label, yscale="log" if "norm" in name else "linear")
            panel.set_title(f"{data}, trained at σ = {sweep.recipe.sigma:g}", fontsize=10)
            panel.grid(alpha=0.3, which="both")
        plots.legend(curves[1])
        shown = Variant(), Variant(weights[1], True), Variant(weights[1])
        for panel, variant in zip(matrices, shown, strict=True):
            image = panel.imshow(np.abs(runs[variant][0]["cosines"]), vmin=0, vmax=1, cmap="Blues")
            panel.set(xlabel="class", ylabel="class")
            panel.set_title(f"{data}, σ = {sweep.recipe.sigma:g}\n{variant.label}", fontsize=10)
        figure.colorbar(image, ax=panel, shrink=0.8, label="|cosine| between rows of W")
        for variant, results in runs.items():
            found = {name: [r[name] for r in results] for name in COLUMNS}
            numbers.append({"data": data, "model": variant.label} | found)
            cells = [
                f"{number:.4g}" if number != "" else ""
                for v in found.values()
                for number in (np.mean(v) if v else "", np.std(v, ddof=1) if len(v) > 1 else "")
            ]
            table.append([data, variant.label, len(seeds) - len(results), *cells])
    diverged = sum(len(seeds) - len(row["accuracy"]) for row in numbers)
    caption = (
        f"{sweeps[0].recipe.epochs} epochs, {len(seeds)} seeds (line: mean; band: range), "
        "cosines of seed 0" + f"; {diverged} runs diverged and are left out" * (diverged > 0)
    )
    run.publish(figure, caption, numbers, table)


def plan(run: runner.Experiment) -> runner.Steps:
    smoke = run.scale == "smoke"
    weights, seeds = ([0, 0.1], range(1)) if smoke else ([0, 0.1, 0.2, 0.3, 0.4, 0.5], range(3))
    datasets = [run.options.data] if run.options.data else ["mnist", "fashion_mnist"]
    sweeps = [paper_mlps(run, dataset) for dataset in datasets]
    steps = {}
    for sweep in sweeps:
        models = {
            f"{variant.label}, seed {seed}": functools.partial(measure, sweep, variant, seed)
            for variant in variants_of(weights)[:-1]  # The control is made from the baseline.
            for seed in seeds
        }
        steps[f"train-{run.folder(sweep.dataset).name}"] = functools.partial(
            run.in_parallel, models
        )
    return steps | {"figure": functools.partial(draw, run, sweeps, weights, seeds)}


if __name__ == "__main__":
    runner.main("fig2_spectral", __doc__, "paper", plan)
