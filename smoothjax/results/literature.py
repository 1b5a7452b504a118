"""Published results to compare with. All were recomputed from their authors' logs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from smoothjax import _checks
from smoothjax.results.groups import Row

PROTOCOL = "Gaussian noise on the inputs only, n = 100,000 and alpha = 0.001"
_SUN = "the logs in eth-sri/acr-weakness, on all 10,000 test images"
_JEONG = (
    "the logs in alinlab/smoothing-catrs, jh-jeong/smoothmix and jh-jeong/smoothing-consistency"
)


class Result(NamedTuple):
    """One model. `percent` is its certified accuracy at each L2 radius."""

    method: str
    architecture: str
    sigma: float
    percent: dict[float, float]
    acr: float | None
    source: str

    @property
    def name(self) -> str:
        """What a table or a legend calls it."""
        return f"published: {self.method}, {self.architecture}"


def _resnet110(sigma: float, method: str, *percent: float) -> Result:
    by_radius = dict(zip((0, 0.25, 0.5, 0.75, 1, 1.5, 2), percent, strict=False))
    return Result(method, "ResNet-110", sigma, by_radius, None, _SUN)


def _small(architecture: str, method: str, acr: float, *percent: float) -> Result:
    by_radius = dict(zip((0.5, 1, 1.5), percent, strict=True))
    return Result(method, architecture, 0.5, by_radius, acr, _JEONG)


_CATRS_MNIST = {0: 98.6, 0.25: 98.0, 0.5: 97.0, 0.75: 95.4, 1: 92.8, 1.25: 88.7, 1.5: 82.5}
RESULTS = {
    "cifar10": [
        _resnet110(0.25, "Gaussian", 80.4, 66.8, 50.5, 32.7),
        _resnet110(0.25, "CAT-RS", 76.3, 68.1, 58.8, 48.2),
        _resnet110(0.25, "Sun et al.", 76.6, 69.0, 59.3, 48.3),
        _resnet110(0.5, "Gaussian", 68.8, 58.2, 46.2, 34.5, 24.5, 10.2),
        _resnet110(0.5, "CAT-RS", 62.3, 56.8, 50.5, 44.6, 38.5, 27.1),
        _resnet110(0.5, "Sun et al.", 59.3, 54.8, 49.6, 44.4, 38.9, 29.0),
        _resnet110(1.0, "Gaussian", 50.9, 43.5, 36.5, 30.0, 23.9, 13.7, 6.6),
        _resnet110(1.0, "CAT-RS", 43.2, 40.2, 37.2, 34.3, 31.0, 24.9, 19.3),
        _resnet110(1.0, "Sun et al.", 42.0, 39.4, 36.5, 33.9, 31.1, 25.6, 20.6),
        _small("ResNet-20", "Gaussian", 0.524, 42.8, 22.0, 8.1),
        _small("ResNet-20", "MACER", 0.661, 48.2, 32.6, 18.7),
        _small("ResNet-20", "Consistency", 0.686, 47.7, 34.4, 22.2),
        _small("ResNet-20", "SmoothAdv", 0.692, 48.9, 34.9, 21.3),
    ],
    "mnist": [
        _small("LeNet", "Gaussian", 1.557, 96.9, 89.8, 67.8),
        _small("LeNet", "Consistency", 1.655, 97.4, 93.0, 78.4),
        Result("CAT-RS", "LeNet", 0.5, _CATRS_MNIST, 1.700, _JEONG),
    ],
    "fashion_mnist": [
        _small("LeNet", "Gaussian", 1.056, 73.2, 55.5, 35.0),
        _small("LeNet", "Consistency", 1.212, 76.4, 65.2, 49.3),
        _small("LeNet", "CAT-RS", 1.274, 76.2, 67.8, 56.7),
    ],
}


def beside(dataset: str, rows: Sequence[Row]) -> list[Result]:
    """The results on a data set at the rows' sigmas, or all of them if none is at those."""
    results = RESULTS[_checks.one_of("published", dataset, RESULTS)]
    for log in (log for row in rows for log in row.logs):
        own = (log.meta or {}).get("dataset", dataset)
        if own != dataset and not own.startswith(("./", "tfds:")):
            raise ValueError(f"{log.name} is about {own}, and the published rows about {dataset}.")
        if log.norm != "l2" or log.kind == "certify_top_k":
            raise ValueError(f"The published rows are top-1 results in L2, and {log.name} is not.")
    sigmas = {row.sigma for row in rows}
    return [result for result in results if result.sigma in sigmas] or results


def summary(result: Result, radii: Sequence[float]) -> dict[str, Any]:
    """The result in the form of a log's summary."""
    shares = {radius: round(percent / 100, 3) for radius, percent in result.percent.items()}
    return {
        "log": result.name,
        "label": result.name,
        "kind": "published",
        "finished": None,
        "examples": None,
        "sigma": result.sigma,
        "acr": result.acr,
        "accuracy": shares.get(0),
        "radii": radii,
        "certified_accuracy": [shares.get(radius) for radius in radii],
        "notes": [f"The {result.architecture} rows are from {result.source}, with {PROTOCOL}."],
    }
