"""The certifiers as functions. Each makes a `Smoothed` for one call."""

from collections.abc import Sequence
from typing import Any

from smoothjax import _checks, _files, _trees
from smoothjax._types import Counts, Data, Inputs, Key, Model, Params, WeightSigma
from smoothjax.certification.smoothed import Smoothed
from smoothjax.noise import Noise
from smoothjax.procedures import Certify, CertifyAt, CertifyRadii, Predict, Procedure
from smoothjax.procedures.certify import Certificate
from smoothjax.procedures.radii import CertifiedRadii, Decision
from smoothjax.results import Log


def certify(
    key: Key,
    model: Model,
    params: Params,
    x: Inputs,
    sigma: Any,
    weight_sigma: WeightSigma = 0,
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
    noise: str | Noise = "gaussian",
) -> Certificate:
    """Certify the smoothed Majority Vote classifier G at each input.

    G(x) is the class that f(w + u, x + v) returns most often, for the noises u and v. For each
    input, with probability at least 1 - alpha over the votes, either the result abstains or G
    returns `prediction` everywhere within `radius` of it. This holds in real arithmetic, for a
    key that the adversary does not know. Inputs share draws, so their failures are correlated.
    No L2 radius passes 5 sigma.

    Inside `jax.jit`, `n0`, `n` and `alpha` are static, one device is used, invalid values
    abstain, and `radius` and `p_lower` are float32, rounded down.

    Args:
        key: A JAX PRNG key.
        model: A linen, NNX, Equinox or PyTorch module, a function `(params, x_batch) -> logits`,
            a fitted scikit-learn estimator, an .onnx file or a `BlackBox`.
        params: The linen variables or the function's weights, and None for any other model.
        x: A batch of float inputs. Images are NHWC. Added noise is never clipped.
        sigma: Standard deviation of the input noise v.
        weight_sigma: Standard deviation of the weight noise u: a number, or a tree like `params`
            whose leaves broadcast (None for no noise). 0 gives Cohen et al.'s classifier, and
            "2%" stands for `relative_sigma(params, 0.02)`.
        n0: Votes that select the class. With early stopping, the most that it may take.
        n: Further votes that bound its probability.
        alpha: The failure probability of each certificate.
        formula: "gaussian" for the tight radius, "kl" for the paper's Eq. 63, which holds for
            Gaussian noise only.
        sampler: "auto", "dense", "shared" or "reference". All have the same distribution.
        batch_size: Forward evaluations a step. It does not change the votes.
        progress: Show a progress bar on stderr.
        runner_up: Spend half of `alpha` on bounding the runner-up class, instead of giving it
            all other votes. It helps when those are spread over several classes.
        precision: Matrix-product precision on accelerators: "highest", "high" or "default".
        noise: The kind of v. "gaussian" certifies L2, and "uniform" and "laplace" L1. "discrete"
            certifies L2 for inputs on the grid k/255, and holds in floating point too. One of
            your own is a `Noise`, or its "module:name".

    Example:
        >>> import jax, numpy as np, smoothjax as sj
        >>> cert = sj.certify(jax.random.key(0), lambda w, x: x @ w, np.eye(2),
        ...                   np.array([[0.0, 3.0]]), sigma=0.25, weight_sigma=0.01, n=1000)
        >>> int(cert.prediction[0]), round(float(cert.radius[0]), 2)
        (1, 0.62)
    """
    if not _trees.is_traced(sigma):
        _checks.positive("sigma", sigma)
    g = _smoothed(model, params, sigma, weight_sigma, noise, sampler, batch_size, precision)
    return g.certify(key, x, n0, n, alpha, formula, progress, runner_up=runner_up)


def sample_votes(
    key: Key,
    model: Model,
    params: Params,
    x: Inputs,
    sigma: Any,
    weight_sigma: WeightSigma = 0,
    n: int = 100_000,
    sampler: str = "auto",
    batch_size: int | None = None,
    progress: bool = False,
    *,
    precision: str = "highest",
    noise: str | Noise = "gaussian",
) -> Counts:
    """Counts, (inputs, classes), of `n` votes f(w + u, x + v) on each input.

    These are the estimation votes that `certify` draws from the same key; see there for the
    arguments. `sigma` may be 0. Inside `jax.jit`, an invalid input gets no votes.
    """
    g = _smoothed(model, params, sigma, weight_sigma, noise, sampler, batch_size, precision)
    return g.sample_votes(key, x, n, progress)


def predict(
    key: Key,
    model: Model,
    params: Params,
    x: Inputs,
    sigma: Any,
    weight_sigma: WeightSigma = 0,
    n: int = 100_000,
    alpha: float = 0.001,
    sampler: str = "auto",
    batch_size: int | None = None,
    progress: bool = False,
    *,
    precision: str = "highest",
    noise: str | Noise = "gaussian",
) -> Any:
    """G(x) for each input, or `ABSTAIN` where the vote is too close to call.

    A class other than G(x) is returned with probability at most `alpha` (Cohen et al., 2019,
    Proposition 1). See `certify` for the arguments.
    """
    g = _smoothed(model, params, sigma, weight_sigma, noise, sampler, batch_size, precision)
    return g.predict(key, x, n, alpha, progress)


def certify_at(
    key: Key,
    model: Model,
    params: Params,
    x: Inputs,
    radius: float,
    sigma: float,
    weight_sigma: WeightSigma = 0,
    max_n: int = 100_000,
    alpha: float = 0.001,
    n0: int = 100,
    sampler: str = "auto",
    batch_size: int | None = None,
    progress: bool = False,
    *,
    precision: str = "highest",
    noise: str | Noise = "gaussian",
) -> Decision:
    """Answer "is G constant within `radius`?" for each input, with as few votes as that takes.

    An input is wrongly certified with probability at most `alpha`. One that is not certified
    may still be robust. See `certify` for the other arguments. It does not work inside `jax.jit`.

    Args:
        radius: In the noise's norm, and fixed before any vote is seen.
        max_n: The most estimation votes for one input.
    """
    g = _smoothed(model, params, sigma, weight_sigma, noise, sampler, batch_size, precision)
    return g.certify_at(key, x, radius, max_n, alpha, n0, progress)


def certify_radii(
    key: Key,
    model: Model,
    params: Params,
    x: Inputs,
    radii: Sequence[float],
    sigma: float,
    weight_sigma: WeightSigma = 0,
    max_n: int = 100_000,
    alpha: float = 0.001,
    n0: int = 100,
    sampler: str = "auto",
    batch_size: int | None = None,
    progress: bool = False,
    *,
    precision: str = "highest",
    noise: str | Noise = "gaussian",
) -> CertifiedRadii:
    """Find the largest of `radii` within which G is constant, with as few votes as that takes.

    All radii are decided on the same votes. An input gets a radius that does not hold with
    probability at most `alpha`, however many radii there are. See `certify` for the other
    arguments. It does not work inside `jax.jit`.

    Args:
        radii: In the noise's norm and in any order, and fixed before any vote is seen.
        max_n: The most estimation votes for one input.

    Example:
        >>> import jax, numpy as np, smoothjax as sj
        >>> found = sj.certify_radii(jax.random.key(0), lambda w, x: x @ w, np.eye(2),
        ...                          np.array([[0.0, 0.9]]), [0.25, 0.5, 0.75], 0.5, 0.01)
        >>> found.prediction.tolist(), found.radius.tolist()
        ([1], [0.5])
    """
    g = _smoothed(model, params, sigma, weight_sigma, noise, sampler, batch_size, precision)
    return g.certify_radii(key, x, radii, max_n, alpha, n0, progress)


def certify_dataset(
    key: Key | None,
    model: Model,
    params: Params,
    data: Data,
    out: _files.PathLike,
    *,
    sigma: float,
    weight_sigma: WeightSigma = 0,
    n0: int = 100,
    n: int = 100_000,
    alpha: float = 0.001,
    formula: str = "gaussian",
    runner_up: bool = False,
    radius: float | None = None,
    radii: Sequence[float] | None = None,
    predict: bool = False,
    indices: Any = None,
    shard: tuple[int, int] = (0, 1),
    sampler: str = "auto",
    batch_size: int | None = None,
    precision: str = "highest",
    overwrite: bool = False,
    checkpoint_seconds: float = 10.0,
    info: dict[str, Any] | None = None,
    progress: bool = False,
    noise: str | Noise = "gaussian",
) -> Log:
    """Certify a data set of any size, a block at a time, into the log `out`.

    The same call again resumes, with any batch size and devices, and ends with the rows of an
    unbroken run. Other settings, weights or data are refused. See `certify` for most arguments.

    Args:
        key: None takes a `secret_key`, or on a resume the key that the log stores.
        data: A pair (x, labels), or a split from `load_dataset`.
        weight_sigma: As in `certify`, or a relative level such as "2%".
        radius: Decide this one radius as `certify_at` does, with at most `n` votes.
        radii: Decide these radii as `certify_radii` does, with at most `n` votes. An input whose
            selected class is wrong stops there, and abstains.
        predict: Record predictions only, as `predict` does.
        indices: The examples to certify; by default all.
        shard: (I, K) takes every K-th of them, starting at I. I may count from 0 or from 1.
        overwrite: Replace what `out` holds.
        checkpoint_seconds: How often the counts of an unfinished block are saved.
        info: Further JSON values for the settings file.
    """
    procedure = procedure_for(n0, n, alpha, formula, runner_up, radius, radii, predict)
    g = _smoothed(model, params, sigma, weight_sigma, noise, sampler, batch_size, precision)
    return g.run_dataset(
        procedure,
        key,
        data,
        out,
        indices=indices,
        shard=shard,
        overwrite=overwrite,
        checkpoint_seconds=checkpoint_seconds,
        info=info,
        progress=progress,
    )


def procedure_for(
    n0: int = 100,
    n: int = 100_000,
    alpha: float = 0.001,
    formula: str = "gaussian",
    runner_up: bool = False,
    radius: float | None = None,
    radii: Sequence[float] | None = None,
    predict: bool = False,
) -> Procedure:
    """The procedure that these arguments of `certify_dataset` ask for."""
    asked = sum([predict, radius is not None, radii is not None])
    if asked > 1:
        raise ValueError("Choose either predict or a radius or radii, not two of them.")
    if asked and (formula != "gaussian" or runner_up):
        raise ValueError("formula and runner_up apply to full certification, not to given radii.")
    if radius is not None:
        return CertifyAt(radius, n0=n0, n=n, alpha=alpha)
    if radii is not None:
        return CertifyRadii(radii, n0=n0, n=n, alpha=alpha)
    return Predict(n, alpha) if predict else Certify(n0, n, alpha, formula, runner_up)


def _smoothed(*arguments: Any) -> Smoothed:
    *leading, batch_size, precision = arguments
    return Smoothed(*leading, batch_size=batch_size, precision=precision)
