"""The published results, and the sigma and the radii at which all three data sets have them."""

from smoothjax.results import literature

SIGMA, RADII = 0.5, (0.5, 1.0, 1.5)


def results(dataset: str) -> list[literature.Result]:
    """The published rows at that sigma which have an average radius."""
    return [result for result in literature.RESULTS.get(dataset, ()) if result.acr]


def best(dataset: str, sigma: float) -> literature.Result | None:
    """The published row at a sigma that certifies the most at radii of twice that and more."""
    rivals = [result for result in literature.RESULTS.get(dataset, ()) if result.sigma == sigma]
    radii = [r for r in (2 * sigma, 3 * sigma) if all(r in rival.percent for rival in rivals)]
    return max(rivals, key=lambda result: sum(result.percent[r] for r in radii), default=None)
