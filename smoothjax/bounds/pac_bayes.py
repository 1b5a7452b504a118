"""A PAC-Bayes bound on robust error that needs no test set. docs/bounds.md derives it.

Let q(x) be the chance that one vote at x is wrong. G can be wrong within radius r of x only if
q(x) >= t = Phi(-r / sigma). With L the chance that at least j of k votes on a random example are
wrong, P[q >= t] <= L / P[Bin(k, t) >= j], and PAC-Bayes-kl bounds L.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike
from scipy import special, stats

from smoothjax import _checks, _logits, _trees, adapters, inputs
from smoothjax._progress import progress_bar
from smoothjax._types import (
    Data,
    Key,
    Model,
    Params,
    WeightSigma,
)
from smoothjax.adapters import provenance
from smoothjax.backend.compiling import standard_promotion
from smoothjax.backend.policy import even_block
from smoothjax.bounds.bound import Bound
from smoothjax.certification.smoothed import Smoothed
from smoothjax.data import overlap
from smoothjax.data.splits import Split, as_split
from smoothjax.sampling.streams import Stream
from smoothjax.sampling.tallies import warn_of_lost_votes
from smoothjax.sampling.weight_noise import resolve_scales
from smoothjax.statistics.decisions import MAX_VOTES

# Fixed in advance, and paid for in both failure probabilities. No radius has t above 1/2.
# Past k = 64, each j is about 9% above the last.
GRID = (
    *((k, j) for k in (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64) for j in range(1, (k + 3) // 2)),
    *(
        (k, j)
        for k in (96, 128, 192, 256, 384, 512, 768, 1024, 2048, 4096)
        for j in sorted({math.ceil(k * 2 ** (-step / 8)) for step in range(8, 105)})
    ),
)
GROUP = 256  # How many examples share their draws, by default.
_UP = 1 + 1e-10


def kl_upper(observed: ArrayLike, budget: ArrayLike) -> np.ndarray:
    """The largest p with kl(observed || p) <= budget, rounded up."""
    rate, room = np.broadcast_arrays(np.asarray(observed, np.float64), np.asarray(budget))
    low, high = rate.copy(), np.ones(rate.shape)
    for _ in range(60):
        middle = (low + high) / 2
        inside = special.rel_entr(rate, middle) + special.rel_entr(1 - rate, 1 - middle) <= room
        low, high = np.where(inside, middle, low), np.where(inside, high, middle)
    return np.minimum(high * _UP, 1)


def confidence_term(examples: int, delta: float) -> float:
    """ln(2 sqrt(m) / delta) of Maurer's PAC-Bayes-kl inequality, with delta split over the grid."""
    return math.log(2 * math.sqrt(examples) * len(GRID) / delta)


def gaussian_kl(model: Model, params: Params, prior: Params, weight_sigma: WeightSigma) -> float:
    """KL between N(params, s²) and N(prior, s²). Infinite if anything without noise differs."""
    ours, theirs = adapters.adapt(model, params), adapters.adapt(model, prior)
    if [(p, w.shape) for p, w in zip(ours.paths, ours.weights, strict=True)] != [
        (p, w.shape) for p, w in zip(theirs.paths, theirs.weights, strict=True)
    ]:
        raise ValueError("prior must have the same structure and shapes as params.")
    if _trees.digest(ours.state) != _trees.digest(theirs.state):
        return math.inf
    if isinstance(weight_sigma, str):
        raise TypeError(
            f"weight_sigma cannot be {weight_sigma!r} here, since the prior's noise must not "
            "depend on the posterior's weights. Use a number, or relative_sigma(prior, level)."
        )
    scales, total = resolve_scales(weight_sigma, ours.paths, ours.weights), 0.0
    for weight, centre, scale in zip(ours.weights, theirs.weights, scales, strict=True):
        gap = np.asarray(weight, np.float64) - np.asarray(centre, np.float64)
        with np.errstate(divide="ignore", invalid="ignore"):
            ratio = np.where(gap == 0, 0, gap / (0.0 if scale is None else np.float64(scale)))
        total += float(np.square(ratio).sum()) / 2
    return total * _UP if math.isfinite(total) else math.inf


@standard_promotion
def pac_bayes_bound(
    key: Key,
    model: Model,
    params: Params,
    prior: Any,
    data: Data,
    radii: Sequence[float],
    *,
    sigma: float,
    weight_sigma: WeightSigma,
    n: int = 10_000,
    delta: float = 0.04,
    delta_votes: float = 0.01,
    tried: int = 1,
    progress: bool = False,
    group: int = GROUP,
) -> list[Bound]:
    """Bound G's robust error at all radii, except with probability `delta + delta_votes`.

    `params` may have been trained on `data`. The prior, both noise levels and the model's
    normalisation must not depend on it; `train_posterior` sees to that.

    Args:
        prior: The prior's mean, shaped like `params` (for NNX and Equinox, a module).
        n: Votes for each example.
        delta: The failure probability over the draw of the data.
        delta_votes: The failure probability over the votes.
        tried: How many priors or noise levels were compared on this data. Both deltas are
            divided by it.
        group: The most examples that share their draws. Halving it tightens the bound as
            doubling `n` does, and costs less where a vote is dear beside a draw of the weights.
    """
    split, radii, key = as_split(data), _checks.radii(radii), inputs.as_key(key)
    sigma, tried = _checks.positive("sigma", sigma), _checks.whole("tried", tried)
    n = _checks.whole("n", n, maximum=MAX_VOTES)
    delta = _checks.probability("delta", delta)
    delta_votes = _checks.probability("delta_votes", delta_votes)
    m = _checks.whole("The number of examples", len(split), minimum=8)
    _check_prior(model, prior, split)
    g = Smoothed(model, params, sigma, weight_sigma).for_data(split)
    voter = g.voter(split.inputs([0]), quiet=False)
    labels = _logits.as_labels(split.labels, m, voter.num_classes)
    kl = gaussian_kl(model, params, prior, weight_sigma)

    group, wrong = even_block(m, _checks.whole("group", group)), np.zeros(m, np.int64)
    layout = voter.layout(group, n)
    with progress_bar("PAC-Bayes bound", m * n, progress) as advance:
        for index, first in enumerate(range(0, m, group)):
            rows = np.arange(first, min(first + group, m))
            x = split.inputs(rows)
            inputs.check_values(x, g.input_sigma(split.input_shape))
            stream = Stream(jax.random.fold_in(key, index))
            counts = voter.count(stream, x, range(n), layout)
            warn_of_lost_votes(n - counts.sum(1))
            advance(n * len(rows))
            wrong[rows] = n - counts[np.arange(len(rows)), labels[rows]]
    bounds = from_votes(wrong, n, group, kl, radii, sigma, delta / tried, delta_votes / tried)
    return [bound._replace(failure_probability=delta + delta_votes) for bound in bounds]


def _check_prior(model: Model, prior: Params, split: Split) -> None:
    """Refuse a prior that is missing, or that is known to have seen the bound's examples."""
    # Where `params` lacks weights, a module's own stand in, and those may be the trained ones.
    given = sum(np.size(leaf) for leaf in jax.tree.leaves(adapters.weights_of(prior)))
    if not given or given < sum(w.size for w in adapters.adapt(model, prior).weights):
        raise ValueError(
            "prior holds no weights. Give weights that never saw this data, shaped like params "
            "(for NNX and Equinox, a module), or let train_posterior make them."
        )
    if overlap.seen(split, provenance.training_data_of(adapters.adapt(model, prior).weights)):
        raise ValueError(
            "The prior was trained on this data, so no bound would hold. Give examples that it "
            "never saw, or let train_posterior split the data."
        )


def from_votes(
    wrong: np.ndarray,
    n: int,
    group: int,
    kl: float,
    radii: Sequence[float],
    sigma: float,
    delta: float,
    delta_votes: float,
) -> list[Bound]:
    """The bounds, given how many of `n` votes were wrong on each example.

    Runs of `group` consecutive examples may share draws. Different runs must not.
    """
    m = len(wrong)
    k, j = np.array([pair for pair in GRID if pair[0] <= n]).T
    values, repeats = np.unique(wrong, return_counts=True)
    estimate = np.minimum(_tails(values, n, k, j) @ repeats / m, 1)
    # A group counts as n // k samples, however many inputs it has. A short last group is
    # filled with zeros, which scales the mean by `filled`.
    groups = -(-m // group)
    filled, samples = m / (groups * group), groups * (n // k)
    empirical = kl_upper(estimate * filled, math.log(len(GRID) / delta_votes) / samples) / filled
    empirical = np.minimum(empirical, 1)
    true = kl_upper(empirical, (k * kl + confidence_term(m, delta)) / m)
    bounds = []
    for radius in radii:
        threshold = float(special.ndtr(-radius / sigma))
        detected = stats.binom.sf(j - 1, k, threshold)
        with np.errstate(divide="ignore", over="ignore"):
            ratios = true * _UP / detected
        best = int(ratios.argmin())
        terms = {
            "examples": m,
            "kl": kl,
            "k": int(k[best]),
            "j": int(j[best]),
            "n": n,
            "threshold": threshold,
            "estimated_loss": float(estimate[best]),
            "empirical_loss_bound": float(empirical[best]),
            "true_loss_bound": float(true[best]),
            "binomial_tail": float(detected[best]),
        }
        bounds.append(Bound("pac-bayes", radius, float(ratios[best]), delta + delta_votes, terms))
    return bounds


def _tails(wrong: np.ndarray, n: int, k: np.ndarray, j: np.ndarray) -> np.ndarray:
    """P[at least j of k votes, chosen from the n, are wrong], as (pairs, counts).

    This hypergeometric tail is unbiased for the binomial one, which a plug-in rate is not.
    """
    steps = np.arange(int(k.max()))[:, None]

    def falling(top: Any) -> np.ndarray:
        """ln(top (top - 1) ...) with 0, 1, ... factors, as (factors, counts)."""
        with np.errstate(divide="ignore"):
            return np.pad(np.log(np.maximum(top - steps, 0)).cumsum(0), ((1, 0), (0, 0)))

    tails = np.zeros((len(k), len(wrong)))
    for first in range(0, len(wrong), 256):  # A few counts at a time, to bound the memory.
        part = slice(first, first + 256)
        bad, good, either = falling(wrong[part]), falling(n - wrong[part]), falling(n)
        for size in np.unique(k):
            ways = falling(size)[: size + 1] - special.gammaln(np.arange(size + 1) + 1)[:, None]
            mass = np.exp(ways + bad[: size + 1] + good[size::-1] - either[size])
            tails[k == size, part] = np.cumsum(mass[::-1], 0)[::-1][j[k == size]]
    return tails * (1 + 1e-8)  # The sums of logarithms are good to about 1e-10.
