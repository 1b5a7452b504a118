"""Fig. 2: what the regularizer does to the spectral norms of the paper's MLP, over seeds."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np

from common import runner
from common.sweeps import Sweep, Variant, paper_mlps
from smoothjax.bounds import spectral
from smoothjax.results import plots
from smoothjax.training.penalties.correlation import cosine_matrix

TITLES = {"whole_norm": "‖W‖₂, W = Wₙ⋯W₁", "norm_product": "∏ ‖Wᵢ‖₂"}
COLUMNS = ("correlation_sum", "whole_norm", "norm_product", "accuracy", "tolerated_sigma")


def measure(sweep: Sweep, weight: float, seed: int) -> dict[str, Any]:
    """The norms, cosines, clean test accuracy and tolerated noise of one trained model."""

    def compute() -> dict[str, Any]:
        model, params = sweep.model(Variant(weight), seed, progress=False)
        whole = np.linalg.multi_dot(
            [np.float64(w).T for w in spectral.unit_matrices(params).values()]
        ).T
        cosines = np.asarray(cosine_matrix(jnp.asarray(whole)), np.float64)
        logits = model.apply(params, sweep.test.inputs(slice(None)))
        return {
            "correlation_sum": np.abs(cosines).sum(),
            "whole_norm": np.linalg.norm(whole, 2),
            "norm_product": np.prod([layer.spectral for layer in spectral.layer_norms(params)]),
            "accuracy": np.mean(np.argmax(np.asarray(logits), -1) == sweep.test.labels),
            "tolerated_sigma": sweep.tolerated_sigma(Variant(weight), seed),
            "cosines": cosines.round(3).tolist(),
        }

    return sweep.experiment.remember(sweep.folder(Variant(weight), seed) / "fig2.json", compute)


def draw(run: runner.Experiment, sweeps: list[Sweep], weights: list[float], seeds: range) -> None:
    figure, axes = plots.panels(4, len(sweeps), width=3.6, squeeze=False)
    table: list[list[object]] = [
        ["data", "alpha", *(f"{name} {part}" for name in COLUMNS for part in ("mean", "sd"))]
    ]
    numbers = []
    for sweep, row in zip(sweeps, axes, strict=True):
        data = run.folder(sweep.dataset).name
        runs = [[measure(sweep, weight, seed) for seed in seeds] for weight in weights]
        values = {name: np.array([[r[name] for r in each] for each in runs]) for name in COLUMNS}
        for panel, (name, title) in zip(row, TITLES.items(), strict=False):
            panel.fill_between(weights, values[name].min(1), values[name].max(1), alpha=0.2)
            panel.plot(weights, values[name], "C0.", weights, values[name].mean(1), "C0-")
            panel.set(xlabel="α", ylim=(0, 1.1 * values[name].max()), title=f"{data}: {title}")
            panel.grid(alpha=0.3)
        for panel, index in zip(row[2:], (0, 1), strict=True):
            image = panel.imshow(np.abs(runs[index][0]["cosines"]), vmin=0, vmax=1, cmap="Blues")
            panel.set(title=f"|cos| of W's rows, α = {weights[index]:g}", xlabel="class")
        figure.colorbar(image, ax=row[2:], shrink=0.7)
        for index, weight in enumerate(weights):
            each = {name: values[name][index] for name in COLUMNS}
            numbers.append(
                {"data": data, "alpha": weight} | {k: v.tolist() for k, v in each.items()}
            )
            spread = [(v.mean(), v.std(ddof=1) if len(v) > 1 else 0) for v in each.values()]
            table.append([data, weight, *(f"{number:.4g}" for pair in spread for number in pair)])
    caption = (
        f"{sweeps[0].recipe.epochs} epochs, {len(seeds)} seeds (dots; line: mean; band: range), "
        "cosines of seed 0"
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
            f"alpha {weight:g}, seed {seed}": functools.partial(measure, sweep, weight, seed)
            for weight in weights
            for seed in seeds
        }
        steps[f"train-{run.folder(sweep.dataset).name}"] = functools.partial(
            run.in_parallel, models
        )
    return steps | {"figure": functools.partial(draw, run, sweeps, weights, seeds)}


if __name__ == "__main__":
    runner.main("fig2_spectral", __doc__, "paper", plan)
