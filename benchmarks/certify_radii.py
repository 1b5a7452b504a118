"""What `certify_radii` saves and loses against taking every vote, on published vote rates.

Each row's rate is read back from its radius, and votes are simulated at that rate, with all others
for one rival. The logs are read from $SMOOTHJAX_DATA_DIR/logs; docs/performance.md names them.
"""

import os
from pathlib import Path
from typing import Any

import harness
import numpy as np

from smoothjax.noise import GAUSSIAN
from smoothjax.procedures import Certify, CertifyRadii, Procedure, Source
from smoothjax.procedures.radii import Schedule
from smoothjax.results import read_log

N = 100_000
# sigma, and how many times fewer votes a whole grid should take
LOGS = {
    "cohen_cifar10_0.5.tsv": (0.5, 10),
    "smoothadv_cifar10_0.25.tsv": (0.25, 10),
    "catrs_mnist_0.5.tsv": (0.5, 8),
}
# The most votes an input for radii 0.25 and 0.5, with at most 1,000
FEW_VOTES = {"cohen_cifar10_0.5.tsv": 150, "catrs_mnist_0.5.tsv": 100}


class Simulated(Source):
    """Votes for class 0 at given rates, and otherwise for class 1."""

    def __init__(self, rates: np.ndarray, sigma: float) -> None:
        self.rates, self.size, self.sigma, self.noise = rates, len(rates), sigma, GAUSSIAN
        self._rng = np.random.default_rng(0)

    def count(self, stream: int, draws: range, rows: np.ndarray | None = None) -> np.ndarray:
        own = self._rng.binomial(len(draws), self.rates if rows is None else self.rates[rows])
        return np.stack([own, len(draws) - own], 1)


def published_rates(path: Path, sigma: float) -> Simulated:
    """A log's inputs, each as often as it takes to make 40,000."""
    log, rng = read_log(path), np.random.default_rng(1)
    radius, correct = (np.resize(log[name], 40_000) for name in ("radius", "correct"))
    counts = np.arange(N // 2, N + 1)
    place = np.searchsorted(Certify(n=N).radius(counts, 0, sigma)[0], radius)
    # Logs round their radii, so the largest is a unanimous vote. An abstention tells no rate.
    rates = np.where(radius == radius.max(), 1, counts[place.clip(0, len(counts) - 1)] / N)
    source = Simulated(np.where(radius > 0, rates, rng.uniform(0.3, 0.5, len(rates))), sigma)
    source.labels = np.where(correct, 0, 2)
    return source


def votes_and_loss(source: Source, early: CertifyRadii, other: Procedure) -> tuple[float, float]:
    """The votes an input, and the most points of certified accuracy lost against `other`."""
    own, theirs = early.run(source), other.run(source)

    def accuracy(found: dict[str, np.ndarray], radius: float) -> float:
        return 100 * np.mean((found["predict"] == source.labels) & (found["radius"] >= radius))

    return own["votes"].mean(), max(accuracy(theirs, r) - accuracy(own, r) for r in early.radii)


def whole_grid(path: Path, sigma: float) -> tuple[float, float]:
    """How many times fewer votes than `certify` a grid of radii takes, and the points lost."""
    early = CertifyRadii(np.arange(0, 3 * sigma + 0.01, 0.25).tolist(), n=N)
    source = published_rates(path, sigma)
    _, lost = votes_and_loss(source, early, Certify(n=N))
    source.labels = None  # As in a call on arrays, where a wrong class gets its votes too.
    return (N + 100) / early.run(source)["votes"].mean(), lost


def two_radii(path: Path, sigma: float) -> tuple[float, float]:
    """The votes an input within 1,000, and the points lost against looks every 128 votes."""
    coarse = CertifyRadii([0.25, 0.5], n=1000, schedule=Schedule(1.15, 0.05, 0.5, 0, None))
    return votes_and_loss(published_rates(path, sigma), CertifyRadii([0.25, 0.5], n=1000), coarse)


if __name__ == "__main__":
    folder, targets = Path(os.environ.get("SMOOTHJAX_DATA_DIR", ".")) / "logs", list[Any]()
    for name, (sigma, wanted) in LOGS.items():
        if not (folder / name).exists():
            print(f"{name} is not in $SMOOTHJAX_DATA_DIR/logs, so it is skipped.")
            continue
        fewer, lost = whole_grid(folder / name, sigma)
        targets += [(f"{name}: times fewer votes", fewer, ">=", wanted)]
        targets += [(f"{name}: most points lost", lost, "<=", 1)]
        if name in FEW_VOTES:
            votes, lost = two_radii(folder / name, sigma)
            targets += [(f"{name}, two radii: votes an input", votes, "<=", FEW_VOTES[name])]
            targets += [(f"{name}, two radii: most points lost", lost, "<=", 0.5)]
    harness.print_targets(targets)
