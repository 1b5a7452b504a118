"""Fig. 3: certified accuracy against radius, with and without the regularizer."""

import dataclasses
import functools
import math
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from scipy import stats

from common import estimates
from common.runner import Experiment, Steps
from common.sweeps import Sweep, paper_mlps
from smoothjax import _checks, certify_dataset
from smoothjax.results import Log, metrics, plots
from smoothjax.sampling import inputs
from smoothjax.training import defaults
from smoothjax.training.start import Start

SEPARATE = "separate"
_SEPARATE_SHARE = 0.5  # of the tolerated sigma, as the weight noise of our protocol
# Rounding swallows less noise on pixels, yet a ResNet-50 may tolerate less.
_LEAST_SIGMA = math.ceil(1e5 * inputs.least_sigma(1.0)) / 1e5


@dataclasses.dataclass(frozen=True)
class Figure3:
    """The paper's protocol and ours, on the same models.

    Paper: one sigma for weights and inputs, at each of `shares` of the tolerated sigma, with
    Eq. 63, and the upper envelope of those curves. Ours: input noise `sigma`, weight noise at
    half the tolerated sigma, and the tight radius.
    """

    sweep: Sweep
    sigma: float
    examples: int | None
    n: int
    n0: int = 100
    weights: tuple[float, ...] = (0.0, 0.1, 0.2)
    shares: tuple[float, ...] = (0.5, 1.0)

    @property
    def protocols(self) -> list[float | str]:
        return [*self.shares, SEPARATE]

    def steps(self) -> Steps:
        """Every training comes before every certification, so a job array can run them in turn."""
        steps: dict[str, Callable[[], object]] = {}
        options = self.sweep.experiment.options
        fresh = not self.sweep.folder(self.weights[-1], 0).joinpath("sharpness.json").exists()
        if (
            options.scale not in ("smoke", "small")
            and fresh
            and options.step is None
            and not options.list_steps
        ):
            steps["estimate"] = self._estimate
        for weight in self.weights:
            steps[f"{'train' if self.sweep.trains else 'sharpness'}-alpha{weight:g}"] = (
                functools.partial(self._train, weight)
            )
        for weight in self.weights:
            for protocol in self.protocols:
                name = f"certify-alpha{weight:g}-{_tag(protocol)}"
                steps[name] = functools.partial(self.log, weight, protocol)
        return steps | {"figure": self._draw}

    def _estimate(self) -> None:
        sweep, runs = self.sweep, len(self.weights) * (len(self.shares) + 1)
        votes = runs * len(sweep.test.evenly_spaced(self.examples)) * (self.n0 + self.n)
        model, params = sweep.start() if sweep.trains else sweep.model(self.weights[0])
        start = Start.of(jax.random.key(0), model, params, sweep.training)
        searched = (
            len(self.weights) * 40_000 * start.workload.convolutional
        )  # by the sharpness search
        estimates.announce(start, sweep.recipe, len(self.weights) * sweep.trains, votes + searched)

    def _train(self, weight: float) -> None:
        self.sweep.model(weight)
        self.sweep.tolerated_sigma(weight)

    def log(self, weight: float, protocol: float | str) -> Log:
        """The finished log of one model under one protocol."""
        sweep, tolerated = self.sweep, self.sweep.tolerated_sigma(weight)
        if isinstance(protocol, str):
            sigma, weight_sigma, formula = self.sigma, _SEPARATE_SHARE * tolerated, "gaussian"
        else:
            weight_sigma, formula = protocol * tolerated, "kl"
            sigma = max(weight_sigma, _LEAST_SIGMA)
        with warnings.catch_warnings():
            # Both protocols leave the training noise on purpose.
            warnings.filterwarnings("ignore", ".*was trained at", _checks.SmoothjaxWarning)
            return certify_dataset(
                defaults.key_for("certify", 0),
                *sweep.model(weight),
                sweep.test,
                sweep.folder(weight, 0) / f"{_tag(protocol)}.tsv",
                sigma=sigma,
                weight_sigma=weight_sigma,
                formula=formula,
                n0=self.n0,
                n=self.n,
                indices=sweep.test.evenly_spaced(self.examples),
                progress=sweep.experiment.progress,
            )

    def _draw(self) -> None:
        protocols = self.protocols
        logs = {weight: [self.log(weight, p) for p in protocols] for weight in self.weights}
        figure, (left, right) = plots.panels(2)
        paper_grid = plots.radius_grid([log for each in logs.values() for log in each[:-1]])
        our_grid = plots.radius_grid([each[-1] for each in logs.values()])
        table: list[list[object]] = [
            [
                "alpha",
                "protocol",
                "sigma",
                "weight_sigma",
                "accuracy",
                "95% interval",
                "abstained",
                "ACR",
                "ACR gain over alpha 0",
            ]
        ]
        numbers: list[dict[str, Any]] = []
        for index, (weight, (*papers, ours)) in enumerate(logs.items()):
            style: dict[str, Any] = {"color": f"C{index}", "gid": f"α = {weight:g}"}
            left.plot(paper_grid, metrics.envelope(papers, paper_grid), **style)
            right.plot(our_grid, metrics.certified_accuracy(ours, our_grid), **style)
            for protocol, log, plain in zip(
                protocols, (*papers, ours), logs[self.weights[0]], strict=True
            ):
                grid = our_grid if log is ours else paper_grid
                summary = metrics.summarize(log, grid[::20].round(4).tolist())
                kept = ("settings", "examples", "acr", "abstentions", "radii", "certified_accuracy")
                numbers.append(
                    {"alpha": weight, "protocol": _tag(protocol)} | {k: summary[k] for k in kept}
                )
                table.append(
                    [
                        weight,
                        _tag(protocol),
                        *(f"{log.settings[k]:.4g}" for k in ("sigma", "weight_sigma")),
                        f"{summary['accuracy']:.4f}",
                        "{:.3f} to {:.3f}".format(*summary["intervals"][0]),
                        summary["abstentions"],
                        f"{summary['acr']:.4f}",
                        "" if log is plain else _paired_gain(log, plain),
                    ]
                )
        plots.style_accuracy(
            left,
            "The paper's protocol: one σ, Eq. 63" + ", upper envelope" * (len(self.shares) > 1),
        )
        plots.style_accuracy(
            right, f"Separate noise levels (input σ = {self.sigma:g}), tight radius"
        )
        sweep = self.sweep
        caption = (
            f"{Path(sweep.dataset).name}, {sweep.arch}, {sweep.recipe.epochs} epochs on "
            f"{len(sweep.training):,} images, {len(ours):,} test images, n0 = {self.n0}, "
            f"n = {self.n:,}, one seed"
        )
        sweep.experiment.publish(figure, caption, numbers, table)


def _paired_gain(log: Log, other: Log) -> str:
    """The difference in ACR, with a 95% t-interval over the images that both logs hold."""
    gains = np.subtract(*(each["radius"] * each["correct"] for each in (log, other)))
    margin = stats.t.ppf(0.975, len(gains) - 1) * stats.sem(gains)
    return f"{gains.mean():.4f} ± {margin:.4f}"


def _tag(protocol: float | str) -> str:
    return protocol if isinstance(protocol, str) else f"paper{protocol:g}"


def mlp_steps(experiment: Experiment, dataset: str) -> Steps:
    """Fig. 3 for the paper's MLP."""
    sizes = {"smoke": (100, 1000), "small": (2000, 10_000), "paper": (None, 100_000)}
    sweep = paper_mlps(experiment, experiment.options.data or dataset)
    return Figure3(sweep, 0.25, *sizes[experiment.scale]).steps()
