"""Early stopping against n = 100,000 at radius = sigma, on a trained MLP.

It uses MNIST's test set if that is on disk, and scikit-learn's digits otherwise.
"""

import os
import time

import harness
import jax

import smoothjax as sj
from smoothjax.training import defaults

SIGMA = 0.5


def main() -> None:
    os.environ["SMOOTHJAX_OFFLINE"] = "1"
    try:
        dataset, epochs, training = "mnist", 5, sj.data.load_dataset("mnist", "train")
    except sj.data.DataUnavailableError:
        dataset, epochs, training = "digits", 100, sj.data.load_dataset("digits", "train")
    harness.announce(f"certify_at ({dataset})")
    model, key = defaults.new_model("mlp", dataset, training, SIGMA), jax.random.key(0)
    recipe = sj.training.Recipe(
        sigma=SIGMA,
        weight_sigma="5%",
        epochs=epochs,
        batch_size=128,
        learning_rate=3e-3,
        optimizer="adamw",
        weight_decay=0.01,
        schedule="cosine",
        objective="smoothadv",
    )
    params = sj.train(defaults.key_for("train", 0), model, training, recipe).params
    test = sj.data.load_dataset(dataset, "test")
    x, y, noise = test.inputs(slice(None)), test.labels, sj.relative_sigma(params, 0.05)

    began = time.perf_counter()
    sj.certify_at(key, model, params, x, SIGMA, SIGMA, noise)
    sj.certify(key, model, params, x[:100], SIGMA, noise, n=1000)
    print(f"Warming up, with compilation: {time.perf_counter() - began:.1f} s")
    began = time.perf_counter()
    early = sj.certify_at(key, model, params, x, SIGMA, SIGMA, noise)
    middle = time.perf_counter()
    full = sj.certify(key, model, params, x, SIGMA, noise)
    seconds = middle - began, time.perf_counter() - middle
    shares = (
        (early.prediction == y).mean(),
        ((full.prediction == y) & (full.radius >= SIGMA)).mean(),
    )
    for name, votes, took, share in zip(
        ("certify_at", "certify"), (early.votes.mean(), 100_100), seconds, shares, strict=True
    ):
        print(f"{name}: {votes:,.0f} votes an input, {took:.2f} s, {share:.2%} certified")
    print()
    harness.print_targets(
        [
            ("times fewer votes", 100_100 / early.votes.mean(), ">=", 50),
            ("times less time", seconds[1] / seconds[0], ">=", 15),
            ("points of certified accuracy lost", 100 * (shares[1] - shares[0]), "<=", 0.5),
        ]
    )


if __name__ == "__main__":
    main()
