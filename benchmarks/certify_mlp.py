"""Votes a second on the paper's MLP: our samplers, PyTorch, ART, and the matrix-product ceiling.

Speed does not depend on the values, so weights and inputs are random and nothing is downloaded.
"""

import functools

import harness
import jax
import jax.numpy as jnp
import numpy as np

import smoothjax as sj

MULTIPLY_ADDS = 2368  # for one vote of the dense sampler: 32 * 32 + 32 * 32 + 32 * 10
MODEL = sj.models.MLP(mean=0.1307, std=0.3081)


def certifier(
    inputs: int,
    n: int,
    sampler: str,
    batch_size: int | None = None,
    generator: str = "threefry2x32",
) -> harness.Case:
    """A whole call of `certify`: checks, selection, estimation and bounds."""
    x = np.random.default_rng(0).random((inputs, 28, 28, 1), np.float32)
    key, params = jax.random.key(0, impl=generator), MODEL.init(jax.random.key(0), x[:1])

    def case() -> float:
        sj.certify(key, MODEL, params, x, 0.25, 0.03, n=n, sampler=sampler, batch_size=batch_size)
        return inputs * (n + 100)

    return case


def seconds_for(inputs: int, n: int) -> float:
    """The time of certifying, after compiling."""
    certifier(inputs, 2048, "dense")()  # From there on, n leaves the steps as they are.
    return harness.timed(certifier(inputs, n, "dense"))[1]


def main() -> None:
    sizes = [(10_000, 100_000), (10_000, 10_000), (1000, 100_000)]
    used = [harness.in_a_fresh_process(seconds_for, *size) for size in sizes]
    harness.announce("certify_mlp")
    for (inputs, n), (seconds, peak) in zip(sizes, used, strict=True):
        print(f"{inputs:,} inputs, n = {n:,}: {seconds:.1f} s, peak memory {peak:.2f} GB")

    cpu = sj.devices.on_cpu()
    more, batches = (1, (2, 4, 16, 64)) if cpu else (30, (256, 1024, 4096))
    batch, reference = harness.fastest(
        {b: certifier(1, 3000 * more, "reference", b) for b in batches}
    )
    square = jnp.ones((2048 if cpu else 8192,) * 2)
    product = jax.jit(functools.partial(jnp.matmul, precision="highest"))
    cases = {
        "dense, 1024 inputs": certifier(1024, 40_000 * more, "dense"),
        "dense, 256 inputs": certifier(256, 100_000 * more, "dense"),
        "dense, 1 input": certifier(1, 500_000 * more, "dense"),
        "dense, 1 input, philox key": certifier(1, 500_000 * more, "dense", generator="philox4x32"),
        "shared, 256 inputs": certifier(256, 2000 * more, "shared"),
        "reference": reference,
        "ceiling": harness.repeated(
            lambda: product(square, square), len(square) ** 3 / MULTIPLY_ADDS, 20
        ),
    }
    tuned = {"reference": batch}
    if torch := harness.pytorch():
        options = {
            b: torch.case("batched_literal", "MLP", b, 2000 * more // b + 1)
            for b in (*batches, 256)
        }
        tuned["PyTorch"], cases["PyTorch, section C.3"] = harness.fastest(options)
        if torch.has_art:
            options = {
                b: torch.case("art", "MLP", (1, 28, 28), 20_000, b) for b in (256, 2048, 20_000)
            }
            tuned["ART"], cases["ART, input noise only"] = harness.fastest(options)
    print(f"\nBest batch sizes of the baselines: {tuned}\n")
    measured = harness.rates(cases, rounds=3)
    harness.print_rates(measured)

    rate = {name: pair[0] for name, pair in measured.items()}
    targets = [
        (
            "dense, 256 inputs / reference",
            rate["dense, 256 inputs"] / rate["reference"],
            ">=",
            1000,
        ),
        ("dense, 1 input / reference", rate["dense, 1 input"] / rate["reference"], ">=", 50),
        ("dense, 1024 inputs / ceiling", rate["dense, 1024 inputs"] / rate["ceiling"], ">=", 0.6),
        ("peak GB for a whole test set", used[0][1], "<=", 2),
        ("time for 10 times the votes", used[0][0] / used[1][0], "<=", 11),
        ("time for 10 times the inputs", used[0][0] / used[2][0], "<=", 11),
        ("memory for 10 times the votes", used[0][1] / used[1][1], "<=", 1.1),
    ]
    if "ART" in tuned:
        targets.append(
            (
                "dense, 256 inputs / ART",
                rate["dense, 256 inputs"] / rate["ART, input noise only"],
                ">=",
                100,
            )
        )
    harness.print_targets(targets)


if __name__ == "__main__":
    main()
