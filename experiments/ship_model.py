"""Measure a trained model on its test set, and add it to the package as pretrained:NAME."""

import argparse
from typing import Any

import jax
import numpy as np

import smoothjax as sj
from smoothjax.checkpoints import pretrained
from smoothjax.statistics import confidence


def accuracies(model: Any, params: Any, test: sj.data.Split, sigma: float) -> dict[str, Any]:
    """The base classifier's accuracy, clean and with one draw of input noise for each image."""
    rng, apply, found = np.random.default_rng(0), jax.jit(model.apply), dict[str, Any]()
    for name, level in (("clean", 0), ("under_noise", sigma)):
        hits = 0
        for rows in np.array_split(np.arange(len(test)), -(-len(test) // 50)):
            x = test.inputs(rows)
            logits = apply(params, x + np.float32(level) * rng.standard_normal(x.shape, np.float32))
            hits += int((np.argmax(logits, -1) == test.labels[rows]).sum())
        bounds = (
            bound(hits, len(test), 0.025) for bound in (sj.lower_bound, confidence.upper_bound)
        )
        found[name] = hits / len(test)
        found[f"{name}_interval"] = [round(float(bound), 4) for bound in bounds]
    return found | {"examples": len(test)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="what `smoothjax train` saved")
    parser.add_argument("name")
    parser.add_argument("--command", required=True, help="the command that trained it")
    parser.add_argument(
        "--tried", type=int, default=1, help="how many models were compared on the test set"
    )
    parser.add_argument("--dtype", choices=["float32", "float16"], default="float32")
    options = parser.parse_args()
    model, params, info = sj.load_model(options.folder)
    params = jax.tree.map(lambda w: np.float32(np.asarray(w, options.dtype)), params)
    test = sj.data.load_dataset(info["dataset"], "test")
    measured = accuracies(model, params, test, info["sigma"])
    more = {"tried": options.tried, "command": options.command, "accuracy": measured}
    pretrained.write(options.name, params, info | more, options.dtype)
    print(f"pretrained:{options.name}: {measured}")


if __name__ == "__main__":
    main()
