"""The published results, and the sigma and the radii at which all three data sets have them."""

from smoothjax.results import literature

SIGMA, RADII = 0.5, (0.5, 1.0, 1.5)


def results(dataset: str) -> list[literature.Result]:
    """The published rows at that sigma which have an average radius."""
    return [result for result in literature.RESULTS.get(dataset, ()) if result.acr]


def best(dataset: str, sigma: float) -> literature.Result | None:
    """The published row at a sigma with the highest certified accuracy at twice that radius."""
    rivals = [result for result in literature.RESULTS.get(dataset, ()) if result.sigma == sigma]
    return max(rivals, key=lambda result: result.percent[2 * sigma], default=None)
