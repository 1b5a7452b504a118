"""Time and memory of the file readers, at a usual size and at ten times that."""

import pickle
import tempfile
import time
import tracemalloc
from pathlib import Path

import harness
import numpy as np
from scipy.io import savemat

from smoothjax.data import load_dataset
from smoothjax.results import tables

RNG = np.random.default_rng(0)


def table(folder: Path, rows: int) -> Path:
    values, header = RNG.normal(size=(rows, 31)), ",".join([*map("f{}".format, range(30)), "label"])
    values[:, -1] = values[:, -1] > 0
    np.savetxt(folder / "table.csv", values, "%.6g", ",", header=header, comments="")
    return folder / "table.csv"


def cifar(folder: Path, rows: int) -> Path:
    batch = {"data": RNG.integers(256, size=(rows, 3072), dtype=np.uint8), "labels": [0] * rows}
    (folder / "test_batch").write_bytes(pickle.dumps(batch))
    return folder


def svhn(folder: Path, rows: int) -> Path:
    images = RNG.integers(256, size=(32, 32, 3, rows), dtype=np.uint8)
    savemat(folder / "test_32x32.mat", {"X": images, "y": np.ones((rows, 1), np.uint8)})
    return folder


def measure(path: Path) -> tuple[float, float]:
    """The best seconds of three readings, and the peak MB of a fourth."""
    seconds = []
    for _ in range(3):
        began = time.perf_counter()
        load_dataset(path)
        seconds.append(time.perf_counter() - began)
    tracemalloc.start()
    load_dataset(path)
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return min(seconds), peak


def main() -> None:
    harness.announce("readers")
    rows: list[list[object]] = [["reader", "examples", "seconds", "peak MB"]]
    targets: list[harness.Target] = []
    for write, usual in ((table, 10_000), (cifar, 10_000), (svhn, 26_000)):
        found = []
        for size in (usual, 10 * usual):
            with tempfile.TemporaryDirectory() as folder:
                found.append(measure(write(Path(folder), size)))
            rows.append([write.__name__, f"{size:,}", *(f"{value:.2f}" for value in found[-1])])
        for what, ratio in zip(("time", "memory"), np.divide(found[1], found[0]), strict=True):
            targets.append((f"{write.__name__}: {what} for 10 times the rows", ratio, "<=", 13))
    print(tables.render(rows))
    harness.print_targets(targets)


if __name__ == "__main__":
    main()
