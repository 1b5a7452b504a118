"""What `certify_radii` saves and loses against n = 100,000, on the vote rates of published logs.

Each row's rate is read back from its radius, and votes are simulated at that rate. Labels are not
used to stop. The logs are read from $SMOOTHJAX_DATA_DIR/logs; docs/performance.md names them.
"""

import os
from pathlib import Path

import harness
import numpy as np

from smoothjax.certification.sequential import Budget, SequentialTest
from smoothjax.results import read_log
from smoothjax.results.decisions import Rule

N, ALPHA = 100_000, 0.001
# sigma, and how many times fewer votes are wanted
LOGS = {
    "cohen_cifar10_0.5.tsv": (0.5, 10),
    "smoothadv_cifar10_0.25.tsv": (0.25, 10),
    "catrs_mnist_0.5.tsv": (0.5, 8),
}


def simulate(path: Path, sigma: float) -> tuple[float, float]:
    """How many times fewer votes are spent, and the most points lost at any radius."""
    log, rng, rule = read_log(path), np.random.default_rng(0), Rule(N, ALPHA)
    radius, correct = (np.resize(log[name], 10_000) for name in ("radius", "correct"))
    counts = np.arange(N // 2, N + 1)
    place = np.searchsorted(rule.apply(counts, 0, sigma)[0], radius).clip(0, len(counts) - 1)
    # Logs round their radii, so the largest is a unanimous vote. An abstention tells no rate.
    rates = np.where(radius == radius.max(), 1, counts[place] / N)
    rates = np.where(radius > 0, rates, rng.uniform(0.3, 0.5, len(rates)))

    def count(stream: int, draws: range, rows: np.ndarray) -> np.ndarray:
        own = rng.binomial(len(draws), rates[rows] if stream else np.ones(len(rows)))
        return np.stack([own, len(draws) - own], 1)

    radii = np.arange(0, 3 * sigma + 0.01, 0.25).tolist()
    early = SequentialTest.of_grid(radii, sigma, Budget(100, N, ALPHA)).run(count, len(rates))
    full = rule.apply(rng.binomial(N, rates), 0, sigma)[0]
    pairs = (full > 0, full), (early.prediction == 0, early.radius)
    shares = [[np.mean(correct & held & (found >= r)) for r in radii] for held, found in pairs]
    return (N + 100) / early.votes.mean(), 100 * np.subtract(shares[0], shares[1]).max()


if __name__ == "__main__":
    folder, targets = Path(os.environ.get("SMOOTHJAX_DATA_DIR", ".")) / "logs", []
    for name, (sigma, wanted) in LOGS.items():
        if not (folder / name).exists():
            print(f"{name} is not in $SMOOTHJAX_DATA_DIR/logs, so it is skipped.")
            continue
        fewer, lost = simulate(folder / name, sigma)
        targets += [(f"{name}: times fewer votes", fewer, ">=", wanted)]
        targets += [(f"{name}: most points lost", lost, "<=", 1)]
    harness.print_targets(targets)
