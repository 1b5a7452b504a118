"""Fig. 3 of the S²O supplement: how the bound's terms follow ||R||_F² for random correlations.

The supplement does not say how its matrices are drawn. Ours are sample correlation matrices of
Gaussian data, whose number of rows is log-uniform so that weak and strong correlation both occur.
"""

import numpy as np
from scipy import stats

from common import runner
from smoothjax import bounds
from smoothjax.results import plots

COUNTS = {"smoke": 300, "small": 10_000, "paper": 10_000}


def simulate(width: int, count: int) -> np.ndarray:
    """Rows of ||R||_F², the larger of Lambda' and Lambda'', and the determinant's lower bound."""
    rng, size, rows = np.random.default_rng(width), width**2, []
    for _ in range(count):
        observations = round((size + 2) * 30 ** rng.random())
        matrix = np.corrcoef(rng.normal(size=(size, observations)))
        found = bounds.correlation_of_matrix(matrix, (width, width))
        largest = np.sqrt(max(found.input_norm, found.output_norm))
        rows.append([np.square(matrix).sum(), largest, np.exp(bounds.log_det_lower_bound(matrix))])
    return np.array(rows)


def draw(run: runner.Experiment) -> None:
    figure, axes = plots.panels(4, width=3.6)
    table: list[list[object]] = [["dimension", "term", "rank correlation with ||R||_F^2"]]
    numbers = {}
    for width, pair in zip((3, 4), axes.reshape(2, 2), strict=True):
        frobenius, *terms = simulate(width, COUNTS[run.scale]).T
        labels = {"spectral": "max(Λ′, Λ″)", "determinant": "Λmin^k Λmax^(h²−k)"}
        for panel, values, (name, label) in zip(pair, terms, labels.items(), strict=True):
            rank = float(stats.spearmanr(frobenius, values).statistic)
            panel.plot(frobenius, values, ".", markersize=1.5, alpha=0.4, rasterized=True)
            panel.set(xlabel="‖R‖_F²", ylabel=label, title=f"{width**2} dimensions, ρ = {rank:.2f}")
            table.append([width**2, name, f"{rank:.3f}"])
            numbers[f"{width**2} {name}"] = rank
    run.publish(figure, f"{COUNTS[run.scale]:,} random correlation matrices each", numbers, table)


if __name__ == "__main__":
    runner.main("s2o_fig3_simulation", __doc__, "paper", lambda run: {"figure": lambda: draw(run)})
