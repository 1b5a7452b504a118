"""Train a small classifier under both noises, certify it, and draw its curve, in about a minute."""

import sys

import smoothjax as sj
from common import runner
from smoothjax.results import plots
from smoothjax.training import defaults

SIGMA = 0.25
SIZES = {"smoke": (2, 200, 1000), "small": (10, 2000, 100_000), "paper": (30, None, 100_000)}


def demo(run: runner.Experiment) -> None:
    dataset, (epochs, examples, n) = run.options.data or "fashion_mnist", SIZES[run.scale]
    try:
        training, test = (sj.data.load_dataset(dataset, split) for split in ("train", "test"))
    except sj.data.DataUnavailableError as error:
        print(f"{error}\nUsing scikit-learn's digits instead.", file=sys.stderr)
        dataset, epochs = "digits", 10 * epochs
        training, test = (sj.data.load_dataset(dataset, split) for split in ("train", "test"))
    model = defaults.new_model("mlp", dataset, training, SIGMA)
    recipe = sj.training.best_recipe(dataset, "mlp", SIGMA).replace(epochs=epochs)
    folder = run.folder(dataset) / "demo"
    key = defaults.key_for("train", 0)
    sj.train(key, model, training, recipe, out=folder, progress=run.progress)
    model, params, info = sj.load_model(folder)
    log = sj.certify_dataset(
        defaults.key_for("certify", 0),
        model,
        params,
        test,
        folder / "log.tsv",
        sigma=SIGMA,
        weight_sigma=info["weight_sigma"],
        n=n,
        indices=test.evenly_spaced(examples),
        progress=run.progress,
    )
    summary = sj.results.summarize(log, [0, 0.25, 0.5, 0.75])
    table: list[list[object]] = [["L2 radius", "certified accuracy"]]
    table += [
        [r, f"{s:.1%}"]
        for r, s in zip(summary["radii"], summary["certified_accuracy"], strict=True)
    ]
    name = runner.title_of(dataset)
    caption = (
        f"{name}, {len(log):,} test images, sigma {SIGMA}, "
        f"{info['weight_sigma']} weight noise, n = {n:,}, "
        f"average certified radius {summary['acr']:.3f}"
    )
    run.publish(plots.plot_curves({"MLP": [log]}, title=name), caption, summary, table)


if __name__ == "__main__":
    runner.main("demo", __doc__, "small", lambda run: {"train and certify": lambda: demo(run)})
