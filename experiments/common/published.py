"""The sigma and the radii at which the published results on all three data sets were taken."""

from smoothjax.results import literature

SIGMA, RADII = 0.5, (0.5, 1.0, 1.5)


def results(dataset: str) -> list[literature.Result]:
    """The published rows at that sigma which have an average radius."""
    return [result for result in literature.RESULTS.get(dataset, ()) if result.acr]
