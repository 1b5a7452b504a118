"""The smoothed Majority Vote classifier G, checked once and ready to vote."""

import contextlib
import copy
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from smoothjax import _checks, _trees, adapters
from smoothjax import noise as noises
from smoothjax._progress import progress_bar
from smoothjax._types import Counts, Inputs, Key, Logits, Model, Params, WeightSigma
from smoothjax.adapters import forward, probe
from smoothjax.backend import devices, policy
from smoothjax.backend.compiling import model_jit, standard_promotion
from smoothjax.certification import on_host
from smoothjax.certification.outcomes import Certificate, CertifiedRadii, Decision
from smoothjax.certification.sequential import Budget, SequentialTest
from smoothjax.data import Split, overlap
from smoothjax.noise.levels import parse_level
from smoothjax.results import confidence
from smoothjax.results.decisions import MAX_VOTES, Rule
from smoothjax.sampling import inputs
from smoothjax.sampling.explanation import Explanation, explain
from smoothjax.sampling.noisy import NoisyForward, NoisyModel, Operands
from smoothjax.sampling.streams import Stream, Streams, group_size
from smoothjax.sampling.voter import Sampling, Voter, warn_of_lost_votes
from smoothjax.sampling.weight_noise import WeightNoise, level_to_sigma, resolve_scales


class Ballot(NamedTuple):
    """Checked inputs with their voter.

    Attributes:
        valid: Inside a JAX transformation, which inputs passed the checks. Otherwise None.
    """

    voter: Voter
    x: Any
    valid: jax.Array | None


class Smoothed:
    """G(x): the class that f(w + u, x + v) returns most often, for noise u and v.

    It is immutable. It checks the model once and keeps its compiled programs, so it suits many
    small calls. Its methods are the functions of the same names, with the same votes for the same
    key; see `certify` for the arguments and the guarantee.

    Args:
        feature_scale: Broadcasts to one input, whose noise is then `sigma * feature_scale`. A
            radius bounds the norm of the change divided by this scale. A feature whose scale is 0
            is fixed: it gets no noise, and no promise. By default it is a saved model's own.

    Example:
        >>> import jax, numpy as np, smoothjax as sj
        >>> g = sj.Smoothed(lambda w, x: x @ w, np.eye(2), sigma=0.25, weight_sigma=0.01)
        >>> g.predict(jax.random.key(0), np.array([[0.0, 3.0]]), n=100).tolist()
        [1]
    """

    @standard_promotion
    def __init__(
        self,
        model: Model,
        params: Params,
        sigma: Any,
        weight_sigma: WeightSigma,
        noise: str = "gaussian",
        sampler: str = "auto",
        *,
        batch_size: int | None = None,
        precision: str = "highest",
        feature_scale: Any = None,
    ) -> None:
        if not _trees.is_traced(sigma):
            sigma = _checks.non_negative("sigma", sigma)
        elif sigma.shape:
            raise TypeError(f"sigma must be one number, got shape {sigma.shape}.")
        self.sigma, self.noise = sigma, noises.named(noise)
        self._table = self.noise.table(sigma)
        self.sampling = Sampling(sampler, batch_size, precision).checked()
        self.classifier = adapters.adapt(model, params)
        self.provenance = self.classifier.provenance
        if feature_scale is None and self.provenance:
            feature_scale = self.provenance.feature_scale
        self.feature_scale = inputs.as_feature_scale(feature_scale)
        if isinstance(weight_sigma, str) and weight_sigma.endswith("%"):
            weight_sigma = level_to_sigma(parse_level(weight_sigma), model, params)
        self.scales = resolve_scales(weight_sigma, self.classifier.paths, self.classifier.weights)
        self._state = jax.tree.map(_trees.snapshot, self.classifier.state)
        arrays = sigma, self.scales, self.classifier.weights, self._state
        self._holds_tracers = _trees.is_traced(arrays)
        self._differentiable: dict[Any, NoisyModel] = {}
        self._voters: dict[Any, Voter] = {}

    def __setattr__(self, name: str, value: Any) -> None:
        if hasattr(self, "_voters"):
            raise AttributeError(f"A Smoothed is immutable. Make a new one with another {name}.")
        super().__setattr__(name, value)

    @standard_promotion
    def certify(
        self,
        key: Key,
        x: Inputs,
        n0: int = 100,
        n: int = 100_000,
        alpha: float = 0.001,
        formula: str = "gaussian",
        progress: bool = False,
        *,
        runner_up: bool = False,
    ) -> Certificate:
        """Section C.3 of the paper: select a class, count its votes, bound them for a radius."""
        n0 = _checks.whole("n0", n0, maximum=MAX_VOTES)
        rule = Rule(n, alpha, formula, runner_up).checked(self.noise)
        if not _trees.is_traced(self.sigma):
            _checks.positive("sigma", self.sigma)
        streams = Streams.of(key, group_size(rule.n))
        ballot = self.ballot(x, streams)
        with _counter(ballot, "certify", (n0, rule.n), progress) as count:
            selected = count(streams.selection, n0).argmax(-1)
            counts = count(streams.estimation, rule.n)
        return on_host.certificate(rule, self.noise, self.sigma, counts, selected, ballot.valid)

    @standard_promotion
    def sample_votes(self, key: Key, x: Inputs, n: int = 100_000, progress: bool = False) -> Counts:
        """Counts of `n` votes on each input: the estimation votes of `certify`."""
        n = _checks.whole("n", n, maximum=MAX_VOTES)
        streams = Streams.of(key, group_size(n))
        ballot = self.ballot(x, streams)
        with _counter(ballot, "vote", (n,), progress) as count:
            counts = count(streams.estimation, n)
        if ballot.valid is None:
            warn_of_lost_votes(counts, n)
        return counts

    def predict(
        self, key: Key, x: Inputs, n: int = 100_000, alpha: float = 0.001, progress: bool = False
    ) -> Any:
        """G(x) for each input, or `ABSTAIN`; another class with probability at most `alpha`."""
        alpha = _checks.probability("alpha", alpha)
        confidence.require_enough_votes(_checks.whole("n", n), alpha, 2, "predict")
        return on_host.prediction(self.sample_votes(key, x, n, progress), alpha)

    def certify_at(
        self,
        key: Key,
        x: Inputs,
        radius: float,
        max_n: int = 100_000,
        alpha: float = 0.001,
        n0: int = 100,
        progress: bool = False,
    ) -> Decision:
        """Whether G is constant within `radius` of each input, from as few votes as that takes."""
        test = SequentialTest.of_one(radius, self.sigma, Budget(n0, max_n, alpha), self.noise)
        found = self._stop_early(key, x, test, progress)
        return Decision(found.prediction, found.prediction >= 0, found.votes, found.selected)

    def certify_radii(
        self,
        key: Key,
        x: Inputs,
        radii: Sequence[float],
        max_n: int = 100_000,
        alpha: float = 0.001,
        n0: int = 100,
        progress: bool = False,
    ) -> CertifiedRadii:
        """The largest of `radii` that holds for each input, from as few votes as that takes."""
        test = SequentialTest.of_grid(radii, self.sigma, Budget(n0, max_n, alpha), self.noise)
        return self._stop_early(key, x, test, progress)

    @standard_promotion
    def logits(self, key: Key, x: Inputs) -> Logits:
        """f(w + u, x + v) for one draw, which the rows share. It works under jit, vmap and grad."""
        x = inputs.as_inputs(x)
        if (model := self._differentiable.get((x.shape[1:], x.dtype))) is None:
            if self._is_traced(None, x):
                model = self.noisy_model(x, differentiated=True)
            else:
                model, _ = self.checked(x, quiet=True, differentiated=True)
                self._differentiable[x.shape[1:], x.dtype] = model
        with jax.default_matmul_precision(self.sampling.precision):
            return _logits(model.function, model.operands, inputs.as_key(key), x)

    @standard_promotion
    def checked(
        self, x: Inputs, quiet: bool = False, differentiated: bool = False
    ) -> tuple[NoisyModel, Any]:
        """The model and the inputs, checked on this host alone, for work other than voting."""
        if self._is_traced(None, x := self._inputs(x, quiet)):
            raise TypeError("This searches on the host. Call it outside jax.jit.")
        return self._probed(x, differentiated), x

    @standard_promotion
    def ballot(self, x: Inputs, streams: Streams | None = None, quiet: bool = False) -> Ballot:
        """Check the inputs, and the model for them. `quiet` leaves out the advice on their use."""
        x = self._inputs(x, quiet)
        known = self._voters.get((x.shape[1:], x.dtype))
        if not self._is_traced(streams, x):
            voter = known or self._voters.setdefault((x.shape[1:], x.dtype), self._voter(x))
            return Ballot(voter, x, None)
        model = known.model if known else self.noisy_model(x)
        valid = inputs.usable_rows(x, model.operands.sigma, self.noise)
        if not known:
            valid &= _rows_are_independent(model, jnp.asarray(x)[jnp.argmax(valid)])
        for level in jax.tree.leaves((self.sigma, self.scales)):
            if _trees.is_traced(level):
                valid &= (jnp.isfinite(level) & (level >= 0)).all()
        hardware = dataclasses.replace(policy.current(), owns_programs=False)
        return Ballot(Voter(model, self.sampling, hardware), x, valid)

    def explain(self, x: Inputs) -> Explanation:
        """Which weights take the fast path for inputs like `x`, and why the others do not."""
        voter, x, _ = self.ballot(x, quiet=True)
        found = explain(voter.model, voter.name)
        if found.input_shortcut and voter.declines(x).any():
            return found._replace(input_shortcut=False)
        return found

    def for_data(self, split: Split) -> "Smoothed":
        """This classifier, checked against a data set and with no noise on its fixed features."""
        inputs.check_split(self.provenance, split)
        if split.fixed is None:
            return self
        twin, scale = copy.copy(self), inputs.as_feature_scale(self.feature_scale, split.fixed)
        vars(twin).update(feature_scale=scale, _voters={}, _differentiable={})
        return twin

    def input_sigma(self, shape: tuple[int, ...]) -> Any:
        """The noise on an input of this shape: one number, or with a scale one for each value."""
        if self.feature_scale is None:
            return self.sigma
        if not self.noise.additive:
            raise ValueError(
                "This noise has one level for all features, so it cannot take a feature_scale or "
                'fixed features. Use noise="gaussian".'
            )
        return self.sigma * inputs.broadcast_scale(self.feature_scale, shape)

    def was_trained_on(self, split: Split) -> bool:
        """Whether `split` holds data that the model is known to have seen."""
        return overlap.seen(split, self.classifier.training_data)

    def _inputs(self, x: Inputs, quiet: bool) -> Inputs:
        x = inputs.as_inputs(x)
        if self.provenance:
            inputs.check_shape(self.provenance, x.shape[1:])
        if not _trees.is_traced(x, self.sigma):
            inputs.check_values(x, self.input_sigma(x.shape[1:]), self.noise)
            if self.provenance and not quiet:
                inputs.warn_of_misuse(self.provenance, x, self.sigma, self.noise)
        return x

    def _is_traced(self, streams: Streams | None, x: Inputs) -> bool:
        # Streams come from a jitted function, so inside another they are tracers.
        staged = _trees.inside_jit() if streams is None else _trees.is_traced(streams)
        return staged or self._holds_tracers or _trees.is_traced(x)

    def noisy_model(self, x: Inputs, differentiated: bool = False) -> NoisyModel:
        """The model traced for inputs like `x`, with no check of their values."""
        weights, scales = self.classifier.weights, self.scales
        traced = forward.trace(self.classifier, x.shape[1:], x.dtype, differentiated)
        function = NoisyForward(traced, WeightNoise.of(weights, scales), self.noise)
        sigma = jnp.asarray(self.input_sigma(x.shape[1:]), x.dtype)
        operands = Operands(weights, scales, self._state, sigma, self._table)
        return NoisyModel(self.classifier, function, operands, x.shape[1:])

    def _probed(self, x: Inputs, differentiated: bool = False) -> NoisyModel:
        model = self.noisy_model(x, differentiated)
        self.classifier.check_near(x, self.input_sigma(x.shape[1:]), self.noise.reach)
        _rows_are_independent(model, x[0])
        return model

    def _voter(self, x: Inputs) -> Voter:
        model = self._probed(x)
        devices.require_same(
            lambda: {
                "sigma": (self.sigma, type(self.noise).__name__),
                "feature_scale": _trees.digest(self.feature_scale),
                "weight_sigma": _trees.digest(self.scales),
                "the weights": _trees.digest([self.classifier.weights, self._state]),
                "the model": self.classifier.architecture or model.forward.fingerprint,
                "the sampler, batch size or precision": self.sampling,
            }
        )
        return Voter(model, self.sampling, policy.agreed())

    def _stop_early(
        self, key: Key, x: Inputs, test: SequentialTest, progress: bool
    ) -> CertifiedRadii:
        group = group_size(test.budget.max_n)
        streams = Streams.of(key, group)
        voter, x, valid = self.ballot(x, streams)
        if valid is not None:
            raise TypeError("Early stopping drops inputs as it goes, so it cannot run in jax.jit.")
        undecided = len(x)
        with progress_bar("certify", len(x), progress) as advance:

            def count(stream: int, draws: range, rows: np.ndarray) -> np.ndarray:
                nonlocal undecided
                advance(undecided - len(rows))
                undecided = len(rows)
                layout = voter.shrunk_layout(len(x), len(rows), len(draws), group)
                return voter.count(streams[stream], x, draws, layout, rows)

            found = test.run(count, len(x))
            advance(undecided)
        return found


@model_jit
def _logits(function: NoisyForward, operands: Operands, key: Key, x: Inputs) -> Logits:
    return function.logits(function.prepare(operands), key, x)


def _rows_are_independent(model: NoisyModel, row: Any) -> Any:
    """True, or an error; inside a JAX transformation, a traced answer."""
    if model.classifier.architecture:
        return True
    weights, _, state, sigma, _ = model.operands
    sound = probe.rows_are_independent(model.forward, weights, state, row, sigma)
    if not _trees.is_traced(sound) and not sound:
        raise ValueError(
            "The logits of one input change with the other rows of its batch, or with its "
            f"position there, so no certificate would hold. {forward.TRAINING_MODE_HINT}"
        )
    return sound


@contextlib.contextmanager
def _counter(
    ballot: Ballot, label: str, votes: Sequence[int], progress: bool
) -> Iterator[Callable[[Stream, int], Counts]]:
    """Yield `(stream, n) -> counts`, with one layout and one progress bar for all the `votes`."""
    voter, x, valid = ballot
    with progress_bar(label, len(x) * sum(votes), progress and valid is None) as advance:

        def count(stream: Stream, n: int) -> Counts:
            if valid is not None:
                return jnp.where(valid[:, None], voter.count_traced(stream, x, range(n)), 0)
            layout = voter.layout(len(x), max(votes), stream.group_size)
            return voter.count(stream, x, range(n), layout, advance=advance)

        yield count
