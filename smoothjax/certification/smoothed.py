"""The smoothed Majority Vote classifier G, checked once and ready to vote."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from smoothjax import _checks, _files, _trees, adapters, inputs
from smoothjax._progress import progress_bar
from smoothjax._types import Counts, Data, Inputs, Key, Logits, Model, Params, WeightSigma
from smoothjax.adapters.denoised import Denoised
from smoothjax.backend.compiling import model_jit, standard_promotion
from smoothjax.certification import datasets, exporting, fingerprints, voters
from smoothjax.checkpoints.denoisers import load_denoiser
from smoothjax.data import Split, overlap
from smoothjax.data.splits import as_split
from smoothjax.noise import Noise, as_noise
from smoothjax.noise.levels import parse_level
from smoothjax.procedures import Procedure
from smoothjax.procedures.certify import Certificate, Certify
from smoothjax.procedures.positions import CertifiedPositions, CertifyPositions
from smoothjax.procedures.predict import Predict, SampleVotes
from smoothjax.procedures.radii import CertifiedRadii, CertifyAt, CertifyRadii, Decision
from smoothjax.procedures.top_k import CertifyTopK, TopK
from smoothjax.procedures.values import CertifiedValues, CertifyValues
from smoothjax.results import Log
from smoothjax.sampling.explanation import Explanation
from smoothjax.sampling.noisy import NoisyForward, NoisyModel, Operands
from smoothjax.sampling.sources import Poll, TracedVotes
from smoothjax.sampling.streams import Streams, group_size
from smoothjax.sampling.tallies import CLASSES, TALLIES
from smoothjax.sampling.voter import Sampling, Voter
from smoothjax.sampling.weight_noise import scales_for


class Smoothed:
    """G(x): the class that f(w + u, x + v) returns most often, for noise u and v.

    It is immutable. It checks the model once and keeps its compiled programs, so it suits many
    small calls. Its methods are the functions of the same names, with the same votes for the same
    key; see `certify` for the arguments and the guarantee.

    Args:
        feature_scale: Broadcasts to one input, whose noise is then `sigma * feature_scale`. A
            radius bounds the norm of the change divided by this scale. A feature whose scale is 0
            is fixed: it gets no noise, and no promise. By default it is a saved model's own.
        denoiser: What the noisy input passes through before the model. It is a function
            `(noisy x, sigma) -> x`, or whatever `load_denoiser` takes. It gets no weight noise.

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
        weight_sigma: WeightSigma = 0,
        noise: str | Noise = "gaussian",
        sampler: str = "auto",
        *,
        batch_size: int | None = None,
        precision: str = "highest",
        feature_scale: Any = None,
        denoiser: Any = None,
    ) -> None:
        if not _trees.is_traced(sigma):
            sigma = _checks.non_negative("sigma", sigma)
        elif sigma.shape:
            raise TypeError(f"sigma must be one number, got shape {sigma.shape}.")
        self.sigma, self.noise = sigma, as_noise(noise)
        self.noise_table = self.noise.table(sigma)
        self.sampling = Sampling(sampler, batch_size, precision).checked()
        given = adapters.adapt(model, params)
        self.provenance, self.classifier = given.provenance, given.frozen()
        self.denoiser = None if denoiser is None else load_denoiser(denoiser)
        if feature_scale is None and self.provenance:
            feature_scale = self.provenance.feature_scale
        self.feature_scale = inputs.as_feature_scale(feature_scale)
        self.scales = scales_for(weight_sigma, self.classifier)
        is_level = isinstance(weight_sigma, str | int | float)
        self.level = parse_level(weight_sigma) if is_level else None
        self._holds_tracers = _trees.is_traced(sigma, self.scales, self.classifier.variables)
        self._differentiable: dict[Any, NoisyModel] = {}
        self._voters: dict[Any, Voter] = {}

    def __setattr__(self, name: str, value: Any) -> None:
        if hasattr(self, "_voters"):
            raise AttributeError(f"A Smoothed is immutable. Make a new one with another {name}.")
        super().__setattr__(name, value)

    @standard_promotion
    def run(
        self, procedure: Procedure, key: Key, x: Inputs, progress: bool = False, labels: Any = None
    ) -> Any:
        """The result of any of the `procedures` for these inputs, with `labels` if it needs any."""
        procedure.check(None if _trees.is_traced(self.sigma) else self.sigma, self.noise)
        group = group_size(procedure.n)
        streams, batch = Streams.of(key, group), self._inputs(x)
        if procedure.certifies:
            inputs.check_not_fitted(self.classifier.fitted_on, [batch])
        # Streams come from a jitted function, so inside another they are tracers.
        if self._holds_tracers or _trees.is_traced(streams, batch):
            known = self._voters.get((batch.shape[1:], batch.dtype, CLASSES))
            voter, valid = voters.traced(self, batch, procedure, known)
            poll = Poll(procedure, voter, streams, self.sigma, len(x), group)
            return procedure.result(procedure.run(TracedVotes(poll, batch, valid)))
        voter = self._voter(batch, procedure)
        if procedure.needs_labels:
            if np.shape(labels)[:1] != (len(x),):
                raise ValueError(f"{len(x)} inputs need as many labels, got {labels!r}.")
            procedure.check_labels(labels := np.asarray(labels), voter.output_shape)
        size = min(len(x), procedure.most_inputs(voter.output_shape))
        poll = Poll(procedure, voter, streams, self.sigma, size, group)
        with progress_bar(getattr(procedure, "kind", "vote"), len(x), progress) as advance:
            return procedure.result(poll.run(batch, labels, advance))

    @standard_promotion
    def run_dataset(
        self,
        procedure: Procedure,
        key: Key | None,
        data: Data,
        out: _files.PathLike,
        *,
        indices: Any = None,
        shard: tuple[int, int] = (0, 1),
        overwrite: bool = False,
        checkpoint_seconds: float = 10.0,
        info: dict[str, Any] | None = None,
        progress: bool = False,
    ) -> Log:
        """Run any of the `procedures` on a data set, into a log. See `certify_dataset`."""
        procedure.check(self.sigma, self.noise)
        plan = datasets.Plan.of(split := as_split(data, labelled=False), indices, shard)
        g = self.for_data(split)
        voter = g._voter(g._inputs(split.inputs(plan.sample)), procedure)
        if procedure.certifies:
            inputs.check_not_fitted(self.classifier.fitted_on, split.blocks(plan.ids))
        if split.has_labels or procedure.needs_labels:
            procedure.check_labels(as_split(split).labels, voter.output_shape)
        output = datasets.Output(Path(out), overwrite, checkpoint_seconds, info or {}, progress)
        known = fingerprints.describe_smoothed(g, split, voter)
        return datasets.write_log(procedure, key, voter, plan, known, output, g.classifier)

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
        return self.run(Certify(n0, n, alpha, formula, runner_up), key, x, progress)

    def sample_votes(self, key: Key, x: Inputs, n: int = 100_000, progress: bool = False) -> Counts:
        """Counts of `n` votes on each input: the estimation votes of `certify`."""
        return self.run(SampleVotes(n), key, x, progress)

    def predict(
        self, key: Key, x: Inputs, n: int = 100_000, alpha: float = 0.001, progress: bool = False
    ) -> Any:
        """G(x) for each input, or `ABSTAIN`; another class with probability at most `alpha`."""
        return self.run(Predict(n, alpha), key, x, progress)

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
        return self.run(CertifyAt(radius, n0=n0, n=max_n, alpha=alpha), key, x, progress)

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
        return self.run(CertifyRadii(radii, n0=n0, n=max_n, alpha=alpha), key, x, progress)

    def certify_top_k(
        self,
        key: Key,
        x: Inputs,
        labels: Any,
        k: int,
        n: int = 100_000,
        alpha: float = 0.001,
        progress: bool = False,
    ) -> TopK:
        """The radius within which each input's label stays among G's `k` likeliest classes.

        Each radius fails with probability at most `alpha`. See `top_k_radius` for the formula.
        """
        return self.run(CertifyTopK(k, n, alpha), key, x, progress, labels)

    def certify_values(
        self,
        key: Key,
        x: Inputs,
        radius: float,
        n: int = 10_000,
        alpha: float = 0.001,
        progress: bool = False,
    ) -> CertifiedValues:
        """For a model of numbers, G is the median of each output. Bound it within `radius`.

        All of an input's intervals hold together, except with probability `alpha`. Its votes are
        kept in memory, so `n` times the number of outputs may be at most 2^26.
        """
        return self.run(CertifyValues(radius, n, alpha), key, x, progress)

    def certify_positions(
        self,
        key: Key,
        x: Inputs,
        radius: float,
        n0: int = 10,
        n: int = 300,
        alpha: float = 0.001,
        progress: bool = False,
    ) -> CertifiedPositions:
        """The class that G keeps at each position within `radius` of the input, or `ABSTAIN`.

        The model returns (batch, positions..., classes), and a PyTorch or ONNX model of images
        has its classes second. All of an input's positions hold together, except with probability
        `alpha`.
        """
        return self.run(CertifyPositions(radius, n0, n, alpha), key, x, progress)

    @standard_promotion
    def export(
        self, input_shape: Sequence[int], n: int = 100_000, alpha: float = 0.001
    ) -> jax.export.Exported:
        """`predict` as a program for CPU and CUDA, which runs wherever JAX does, on any batch.

        Its `call` takes `jax.random.key_data(key)` and float32 inputs, and gives the answers of
        `predict` for that key. An input that `predict` would refuse abstains. Give each request a
        fresh secret key: whoever knows the key knows the noise.
        """
        return exporting.export(self, input_shape, Predict(n, alpha))

    @standard_promotion
    def logits(self, key: Key, x: Inputs) -> Logits:
        """f(w + u, x + v) for one draw, which the rows share. It works under jit, vmap and grad."""
        x = inputs.as_inputs(x)
        if (model := self._differentiable.get((x.shape[1:], x.dtype))) is None:
            if self._is_traced(x):
                model = voters.noisy_model(self, x, differentiated=True)
            else:
                model, _ = self.checked(x, quiet=True, differentiated=True)
                self._differentiable[x.shape[1:], x.dtype] = model
        with jax.default_matmul_precision(self.sampling.precision):
            return _logits(model.function, model.operands, inputs.as_key(key), x)

    def explain(self, x: Inputs) -> Explanation:
        """Which weights take the fast path for inputs like `x`, and why the others do not."""
        return self.voter(x).explain(inputs.as_inputs(x))

    @standard_promotion
    def voter(self, x: Inputs, quiet: bool = True, procedure: Procedure | None = None) -> Voter:
        """What votes on inputs like `x`. `quiet` leaves out the advice on their use."""
        return self._voter(self._on_host(x, quiet), procedure or SampleVotes())

    @standard_promotion
    def checked(
        self, x: Inputs, quiet: bool = False, differentiated: bool = False
    ) -> tuple[NoisyModel, Any]:
        """The model and the inputs, checked on this host alone, for work other than voting."""
        x = self._on_host(x, quiet)
        return voters.probed(self, voters.noisy_model(self, x, differentiated), x, CLASSES), x

    def for_data(self, split: Split) -> "Smoothed":
        """This classifier, checked against a data set and with no noise on its fixed features."""
        inputs.check_split(self.provenance, split)
        classifier = self.classifier.for_data(split)
        if split.fixed is None and classifier is self.classifier:
            return self
        twin, scale = copy.copy(self), inputs.as_feature_scale(self.feature_scale, split.fixed)
        vars(twin).update(
            classifier=classifier, feature_scale=scale, _voters={}, _differentiable={}
        )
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
        """Whether `split` holds data that the model or its denoiser is known to have seen."""
        parts = (self.classifier, self.provenance, self.denoiser)
        return overlap.seen(split, frozenset().union(*(p.training_data for p in parts if p)))

    def base_model(self, shape: tuple[int, ...]) -> adapters.Classifier:
        """f for inputs of this shape: the classifier, behind any denoiser."""
        if self.denoiser is None:
            return self.classifier
        return Denoised.behind(self.denoiser.at(self.input_sigma(shape), shape), self.classifier)

    def _inputs(self, x: Inputs, quiet: bool = False) -> Any:
        x = inputs.as_inputs(x, self.classifier.expects.get("column_names"))
        if self.provenance:
            inputs.check_shape(self.provenance, x.shape[1:])
        if not _trees.is_traced(x, self.sigma):
            inputs.check_values(x, self.input_sigma(x.shape[1:]), self.noise)
            if self.provenance and not quiet:
                behind = self.denoiser and self.denoiser.name
                inputs.warn_of_misuse(self.provenance, x, self.sigma, self.noise, behind or None)
        return x

    def _on_host(self, x: Inputs, quiet: bool) -> np.ndarray:
        if self._is_traced(checked := self._inputs(x, quiet)):
            raise TypeError("This searches on the host. Call it outside jax.jit.")
        return checked

    def _is_traced(self, x: Inputs) -> bool:
        return _trees.inside_jit() or self._holds_tracers or _trees.is_traced(x)

    def _voter(self, x: np.ndarray, procedure: Procedure) -> Voter:
        tally = TALLIES[procedure.tally]
        if (voter := self._voters.get((x.shape[1:], x.dtype, tally))) is None:
            voter = voters.new(self, x, procedure)
            self._voters[x.shape[1:], x.dtype, tally] = voter
        procedure.check_output(voter.output_shape, self.sigma, self.noise)
        return voter


@model_jit
def _logits(function: NoisyForward, operands: Operands, key: Key, x: Inputs) -> Logits:
    return function.logits(function.prepare(operands), key, x)
