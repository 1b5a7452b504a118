"""Fig. 4 of the S²O supplement: weight statistics of adversarial training with and without S²O.

`small` trains an MLP on Fashion-MNIST at L-infinity 0.1, and `convnet` a LeNet, which takes
under two hours on one core. `paper` is the CIFAR-10 setting, with a PreAct-ResNet-18 for 200
epochs, and needs accelerators. Statistics are those of the last layer.
"""

import functools
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import smoothjax as sj
from common import runner
from common.intervals import seeds_margin
from smoothjax import bounds, training
from smoothjax.training import defaults

METHODS = {
    "plain": "plain",
    "none": "adversarial",
    "exact": "adv. + S²O exact",
    "fast": "adv. + S²O fast",
}
STATISTICS = {"input_norm": "‖R′‖₂", "output_norm": "‖R″‖₂", "log_det": "−ln det R"}
ESTIMATES = [f"{e}, {kind}" for kind in ("clean", "adversarial") for e in ("Laplace", "sampling")]
# Seeds, test images, and the weight samples with their steps (None for an epoch).
SIZES = {
    "smoke": (1, 200, 4, 2),
    "small": (3, None, 20, 20),
    "convnet": (3, 2000, 12, 10),
    "paper": (3, None, 50, None),
}
LAST_LAYERS = {"mlp": "Dense_2", "lenet": "fc2", "preact_resnet18": "fc"}


def setting(run: runner.Experiment) -> tuple[str, str, dict[str, Any], training.Recipe]:
    """The data set, the architecture with its options, and the adversarial recipe."""
    if run.scale == "paper":
        return run.options.data or "cifar10", "preact_resnet18", {}, training.s2o_recipe()
    recipe = training.s2o_recipe().replace(
        epochs={"small": 6, "convnet": 4}.get(run.scale, 1),
        optimizer="adamw",
        learning_rate=3e-3,
        schedule="cosine",
        augment="none",
        warmup=0.2,
        objective_options={"epsilon": 0.1, "steps": 4},
    )
    if run.scale == "convnet":
        return run.options.data or "fashion_mnist", "lenet", {}, recipe
    return run.options.data or "fashion_mnist", "mlp", {"hidden": (128, 64)}, recipe


def measure(run: runner.Experiment, method: str, seed: int) -> dict[str, Any]:
    dataset, arch, fields, recipe = setting(run)
    folder, epsilon = (
        run.folder(dataset) / f"s2o-{method}-seed{seed}",
        recipe.objective_options["epsilon"],
    )
    recipes = {"clean": recipe.replace(objective="gaussian", s2o="none"), "adversarial": recipe}
    _, examples, samples, steps = SIZES[run.scale]

    def compute() -> dict[str, Any]:
        split, test = (sj.data.load_dataset(dataset, name) for name in ("train", "test"))
        split = split.subset(split.evenly_spaced(2048)) if run.scale == "smoke" else split
        model, key = (
            defaults.new_model(arch, dataset, split, 0, **fields),
            defaults.key_for("attack", seed),
        )
        chosen = recipes["clean"] if method == "plain" else recipe.replace(s2o=method)
        params = sj.train(defaults.key_for("train", seed), model, split, chosen, out=folder).params
        test = test.subset(test.evenly_spaced(examples))
        result: dict[str, Any] = training.attacked_accuracy(
            key, model, params, test, epsilon
        )._asdict()
        if method == "plain":
            return result
        layer, rows = LAST_LAYERS[arch], split.evenly_spaced(2048)
        x, y = split.inputs(rows), split.labels[rows]
        batches = {
            "clean": x,
            "adversarial": training.attack_base(key, model, params, x, y, epsilon),
        }
        for kind, batch in batches.items():
            estimates = {
                "Laplace": bounds.laplace_correlation(key, model, params, batch, [layer])[layer]
            }
            if run.scale != "smoke" or kind == "clean":
                under = recipes["clean"] if kind == "clean" else chosen
                try:
                    drawn = training.sample_weights(
                        key, model, params, split, under, noise=0.003, samples=samples, steps=steps
                    )
                except ValueError as error:  # Adversarial training need not settle the clean loss.
                    result.setdefault("unsampled", []).append(f"{kind}: {error}")
                else:
                    kernels = drawn["params"][layer]["kernel"]
                    estimates["sampling"] = bounds.sampled_correlation(kernels)
            for estimator, found in estimates.items():
                result[f"{estimator}, {kind}"] = {name: getattr(found, name) for name in STATISTICS}
            matrix = estimates["Laplace"].input_correlation
            result[f"penalty, {kind}"] = float(np.square(matrix).sum())
            result.setdefault("matrix", np.abs(matrix[:64, :64]).round(3).tolist())
        return result

    return run.remember(folder / "statistics.json", compute)


def table_of(results: dict[str, list[dict[str, Any]]]) -> list[list[object]]:
    """Means and deviations over seeds, and each penalty's gain under attack, paired by seed."""
    factors = {"clean": 100, "attacked": 100, "penalty, clean": 1, "penalty, adversarial": 1}
    gain = "gain", "its 95% margin"
    table: list[list[object]] = [
        ["training", "clean %", "PGD-20 %", "penalty, clean", "penalty, adversarial", *gain]
    ]
    for method, runs in results.items():
        cells = dict.fromkeys([*factors, *gain], "")
        for name in factors.keys() & runs[0].keys():
            values = [factors[name] * r[name] for r in runs]
            cells[name] = f"{np.mean(values):.2f} ± {np.std(values, ddof=len(runs) > 1):.2f}"
        if method in ("exact", "fast") and len(runs) > 1:
            pairs = zip(runs, results["none"], strict=True)
            gains = [100 * (own["attacked"] - other["attacked"]) for own, other in pairs]
            cells.update(
                zip(gain, (f"{np.mean(gains):.2f}", f"{seeds_margin(gains):.2f}"), strict=True)
            )
        table.append([METHODS[method], *cells.values()])
    return table


def draw(run: runner.Experiment, methods: list[str], seeds: range) -> None:
    results = {method: [measure(run, method, seed) for seed in seeds] for method in methods}
    dataset, arch, _, recipe = setting(run)
    robust = methods[1:]
    figure = Figure(figsize=(12, 7.5), layout="constrained")
    grid = figure.add_gridspec(2, len(robust))
    bars = figure.add_subplot(grid[0, :])
    groups = [(e, s) for e in ESTIMATES if any(e in r for r in results["none"]) for s in STATISTICS]
    measured = {
        m: np.ma.masked_invalid([[r.get(e, {}).get(s, np.nan) for e, s in groups] for r in runs])
        for m, runs in results.items()
    }
    for index, method in enumerate(robust):
        ratio = measured[method] / measured["none"].mean(0)
        bars.bar(
            np.arange(len(groups)) + 0.27 * (index - 1),
            ratio.mean(0).filled(np.nan),
            0.27,
            yerr=ratio.std(0, ddof=1).filled(0),
            label=METHODS[method],
            hatch=("", "//", "..")[index],
        )
        panel = figure.add_subplot(grid[1, index])
        image = panel.imshow(results[method][0]["matrix"], vmin=0, vmax=0.5, cmap="Blues")
        panel.set(xlabel="input of the last layer", ylabel="input of the last layer")
        panel.set_title(f"{METHODS[method]}: seed 0, the first 64 inputs", fontsize=10)
    figure.colorbar(image, ax=panel, label="|correlation|")
    names = [f"{STATISTICS[s]}\n{e.replace(', ', chr(10))}" for e, s in groups]
    bars.set_xticks(range(len(groups)), names, fontsize=8)
    bars.set(ylabel="relative to adversarial training", title=f"{runner.title_of(dataset)}, σ = 0")
    figure.legend(loc="outside upper center", ncols=len(robust), frameon=False)
    caption = (
        f"{runner.title_of(dataset)}, {arch}, {recipe.epochs} epochs, L-infinity "
        f"{recipe.objective_options['epsilon']:.3g}, {len(seeds)} seeds (± standard deviation), "
        "last layer"
    )
    for method, runs in results.items():
        for seed, result in zip(seeds, runs, strict=True):
            for reason in result.get("unsampled", ()):
                caption += f". No sampling estimate for {METHODS[method]}, seed {seed}, "
                caption += reason.partition(":")[0]
    numbers = {
        method: [{name: value for name, value in r.items() if name != "matrix"} for r in runs]
        for method, runs in results.items()
    }
    run.publish(figure, caption, numbers, table_of(results))


def plan(run: runner.Experiment) -> runner.Steps:
    seeds, methods = (
        range(SIZES[run.scale][0]),
        list(METHODS)[: 3 if run.scale == "smoke" else None],
    )
    steps = {
        f"seed{seed}": functools.partial(
            run.in_parallel,
            {method: functools.partial(measure, run, method, seed) for method in methods[::-1]},
        )
        for seed in seeds
    }
    return steps | {"figure": functools.partial(draw, run, methods, seeds)}


if __name__ == "__main__":
    runner.main("s2o_fig4_statistics", __doc__, "small", plan, scales=(*runner.SCALES, "convnet"))
