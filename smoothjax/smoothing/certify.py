"""The certifier: sample, bound, radius (section C.3 of the paper)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from smoothjax import _checks, _trees
from smoothjax._progress import progress_bar
from smoothjax.smoothing import confidence
from smoothjax.smoothing.decisions import ABSTAIN, Rule, majority, split_counts
from smoothjax.smoothing.voter import MAX_VOTES, Voter, streams, warn_of_lost_votes


class Certificate(NamedTuple):
    """The result of `certify`, with one row per input.

    Attributes:
        prediction: The certified class, or `ABSTAIN`.
        radius: The L2 radius in the units of `x`; 0 on abstention, and never rounded up.
        selected: The class that the `n0` votes chose, kept on abstention.
        p_lower: The Clopper-Pearson lower bound on that class's probability.
        counts: The estimation votes, (inputs, classes). Votes with NaN logits are in no column.
        n: How many estimation votes were drawn.
    """

    prediction: Any
    radius: Any
    selected: Any
    p_lower: Any
    counts: Any
    n: int


def certify(
    key: jax.Array,
    model: Any,
    params: Any,
    x: Any,
    sigma: Any,
    weight_sigma: Any,
    n0: int = 100,
    n: int = 100_000,
    alpha: float = 0.001,
    formula: str = "gaussian",
    sampler: str = "auto",
    batch_size: int | None = None,
    progress: bool = False,
    *,
    runner_up: bool = False,
    precision: str = "highest",
) -> Certificate:
    """Certify the smoothed Majority Vote classifier G at each input.

    G(x) is the class that f(w + u, x + v) returns most often, for Gaussian u and v. For each
    input, with probability at least 1 - alpha over the votes, either the result abstains or G
    returns `prediction` everywhere within `radius` of it. This holds in real arithmetic, for a
    key that the adversary does not know. Inputs share draws, so their failures are correlated.

    Inside `jax.jit`, `n0`, `n` and `alpha` are static, one device is used, invalid values
    abstain, and `radius` and `p_lower` are float32, rounded down.

    Args:
        key: A JAX PRNG key.
        model: A linen module, an NNX module, or a function `(params, x_batch) -> logits`.
        params: The linen variables, None for NNX, or the function's weights.
        x: A batch of float inputs. Images are NHWC. Noise is never clipped.
        sigma: Standard deviation of the input noise v.
        weight_sigma: Standard deviation of the weight noise u: a number, or a tree like `params`
            whose leaves broadcast (None for no noise). 0 gives Cohen et al.'s classifier.
        n0: Votes that select the class.
        n: Further votes that bound its probability.
        alpha: The failure probability of each certificate.
        formula: "gaussian" for the tight radius, "kl" for the paper's Eq. 63.
        sampler: "auto", "dense", "shared" or "reference". All have the same distribution.
        batch_size: Forward evaluations a step. It does not change the votes.
        progress: Show a progress bar on stderr.
        runner_up: Spend half of `alpha` on bounding the runner-up class, instead of giving it
            all other votes. It helps when those are spread over several classes.
        precision: Matrix-product precision on accelerators: "highest", "high" or "default".

    Example:
        >>> import jax, numpy as np, smoothjax as sj
        >>> cert = sj.certify(jax.random.key(0), lambda w, x: x @ w, np.eye(2),
        ...                   np.array([[0.0, 3.0]]), sigma=0.25, weight_sigma=0.01, n=1000)
        >>> int(cert.prediction[0]), round(float(cert.radius[0]), 2)
        (1, 0.62)
    """
    n0 = _checks.whole("n0", n0, maximum=MAX_VOTES)
    rule = Rule(_checks.whole("n", n, maximum=MAX_VOTES), alpha, formula, runner_up).checked()
    if not _trees.is_traced(sigma):
        _checks.positive("sigma", sigma)
    selection, estimation = streams(key)
    voter = Voter(
        model, params, x, sigma=sigma, weight_sigma=weight_sigma, sampler=sampler,
        batch_size=batch_size, precision=precision, key=key,
    )  # fmt: skip
    layout = voter.layout(len(voter.x), max(n0, rule.n))
    total = len(voter.x) * (n0 + rule.n)
    with progress_bar("certify", total, progress and not voter.traced) as advance:
        selected = voter.count(selection, range(n0), layout, advance=advance).argmax(-1)
        counts = voter.count(estimation, range(rule.n), layout, advance=advance)
    if voter.traced:
        radius, p_lower = _apply_traced(rule, counts, selected, voter)
        prediction: Any = jnp.where(radius > 0, selected, ABSTAIN)
    else:
        warn_of_lost_votes(counts, rule.n)
        radius, p_lower = rule.apply(*split_counts(counts, selected), voter.sigma)
        prediction = np.where(radius > 0, selected, ABSTAIN)
    return Certificate(prediction, radius, selected, p_lower, counts, rule.n)


def sample_votes(
    key: jax.Array,
    model: Any,
    params: Any,
    x: Any,
    sigma: Any,
    weight_sigma: Any,
    n: int = 100_000,
    sampler: str = "auto",
    batch_size: int | None = None,
    progress: bool = False,
    *,
    precision: str = "highest",
) -> Any:
    """Counts, (inputs, classes), of `n` votes f(w + u, x + v) on each input.

    These are the estimation votes that `certify` draws from the same key; see there for the
    arguments. `sigma` may be 0. Inside `jax.jit`, an invalid input gets no votes.
    """
    n = _checks.whole("n", n, maximum=MAX_VOTES)
    _, estimation = streams(key)
    voter = Voter(
        model, params, x, sigma=sigma, weight_sigma=weight_sigma, sampler=sampler,
        batch_size=batch_size, precision=precision, key=key,
    )  # fmt: skip
    with progress_bar("vote", len(voter.x) * n, progress and not voter.traced) as advance:
        counts = voter.count(estimation, range(n), voter.layout(len(voter.x), n), advance=advance)
    if not voter.traced:
        warn_of_lost_votes(counts, n)
    return counts


def predict(
    key: jax.Array,
    model: Any,
    params: Any,
    x: Any,
    sigma: Any,
    weight_sigma: Any,
    n: int = 100_000,
    alpha: float = 0.001,
    sampler: str = "auto",
    batch_size: int | None = None,
    progress: bool = False,
    *,
    precision: str = "highest",
) -> Any:
    """G(x) for each input, or `ABSTAIN` where the vote is too close to call.

    A class other than G(x) is returned with probability at most `alpha` (Cohen et al., 2019,
    Proposition 1). See `certify` for the arguments.
    """
    alpha = _checks.probability("alpha", alpha)
    confidence.require_enough_votes(_checks.whole("n", n), alpha, 2, "predict")
    counts = sample_votes(
        key, model, params, x, sigma, weight_sigma, n, sampler, batch_size, progress,
        precision=precision,
    )  # fmt: skip
    if not _trees.is_traced(counts):
        return majority(counts, alpha)
    return jax.pure_callback(
        lambda counts: majority(np.asarray(counts), alpha).astype(np.int32),
        jax.ShapeDtypeStruct(counts.shape[:1], jnp.int32),
        counts,
        vmap_method="broadcast_all",
    )


def _apply_traced(rule: Rule, counts: jax.Array, selected: jax.Array, voter: Voter) -> Any:
    """`rule.apply` on the host, with its results rounded down to float32."""
    known_sigma = None if _trees.is_traced(voter.sigma) else voter.sigma

    def on_host(*arrays: Any) -> tuple[np.ndarray, ...]:
        counts, selected, valid, sigma = map(np.asarray, arrays)
        warn_of_lost_votes(counts[valid], rule.n)
        scale = known_sigma or np.where(sigma > 0, sigma, 0)[..., None]
        return tuple(map(_float32_below, rule.apply(*split_counts(counts, selected), scale)))

    shape = jax.ShapeDtypeStruct(selected.shape, jnp.float32)
    arguments = counts, selected, voter.valid, jnp.asarray(voter.sigma)
    return jax.pure_callback(on_host, (shape, shape), *arguments, vmap_method="broadcast_all")


def _float32_below(value: np.ndarray) -> np.ndarray:
    nearest = value.astype(np.float32)
    return np.where(nearest > value, np.nextafter(nearest, np.float32(0)), nearest)
