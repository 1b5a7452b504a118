"""Fig. 3: certified accuracy against radius, with and without the regularizer."""

import dataclasses
import functools
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from smoothjax import _checks
from smoothjax.results import Log, metrics, plots
from smoothjax.studies import estimates, setups
from smoothjax.studies.certification import certify_dataset
from smoothjax.studies.experiment import Experiment, Steps
from smoothjax.studies.regularized import Family, paper_mlps

SEPARATE = "separate"
_SEPARATE_SHARE = 0.5  # of the tolerated sigma, as the weight noise of our protocol
_LEAST_SIGMA = 1.2e-4  # Rounding swallows less noise on pixels, yet a ResNet-50 may tolerate less.


@dataclasses.dataclass(frozen=True)
class Figure3:
    """The paper's protocol and ours, on the same models.

    Paper: one sigma for weights and inputs, at each of `shares` of the tolerated sigma, with
    Eq. 63, and the upper envelope of those curves. Ours: input noise `sigma`, weight noise at
    half the tolerated sigma, and the tight radius.
    """

    family: Family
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
        options = self.family.experiment.options
        fresh = not self.family.folder(self.weights[-1], 0).joinpath("sharpness.json").exists()
        if options.scale == "paper" and fresh and options.step is None and not options.list_steps:
            steps["estimate"] = self._estimate
        for weight in self.weights:
            steps[f"train-alpha{weight:g}"] = functools.partial(self._train, weight)
        for weight in self.weights:
            for protocol in self.protocols:
                name = f"certify-alpha{weight:g}-{_tag(protocol)}"
                steps[name] = functools.partial(self.log, weight, protocol)
        return steps | {"figure": self._draw}

    def _estimate(self) -> None:
        family, runs = self.family, len(self.weights) * (len(self.shares) + 1)
        votes = runs * len(family.test.evenly_spaced(self.examples)) * (self.n0 + self.n)
        estimates.announce(
            *family.start(), family.training, family.recipe, len(self.weights), votes
        )

    def _train(self, weight: float) -> None:
        self.family.model(weight)
        self.family.tolerated_sigma(weight)

    def log(self, weight: float, protocol: float | str) -> Log:
        """The finished log of one model under one protocol."""
        family, tolerated = self.family, self.family.tolerated_sigma(weight)
        if isinstance(protocol, str):
            sigma, weight_sigma, formula = self.sigma, _SEPARATE_SHARE * tolerated, "gaussian"
        else:
            weight_sigma, formula = protocol * tolerated, "kl"
            sigma = max(weight_sigma, _LEAST_SIGMA)
        with warnings.catch_warnings():
            # Both protocols leave the training noise on purpose.
            warnings.filterwarnings("ignore", ".*was trained at", _checks.SmoothjaxWarning)
            return certify_dataset(
                setups.key_for("certify", 0), *family.model(weight), family.test,
                family.folder(weight, 0) / f"{_tag(protocol)}.tsv", sigma=sigma,
                weight_sigma=weight_sigma, formula=formula, n0=self.n0, n=self.n,
                indices=family.test.evenly_spaced(self.examples),
                progress=family.experiment.progress,
            )  # fmt: skip

    def _draw(self) -> None:
        protocols = self.protocols
        logs = {weight: [self.log(weight, p) for p in protocols] for weight in self.weights}
        figure, (left, right) = plots.panels(2)
        paper_grid = plots.radius_grid([log for each in logs.values() for log in each[:-1]])
        our_grid = plots.radius_grid([each[-1] for each in logs.values()])
        table: list[list[object]] = [
            ["alpha", "protocol", "sigma", "weight_sigma", "accuracy", "abstained", "ACR"]
        ]
        numbers: list[dict[str, Any]] = []
        for index, (weight, (*papers, ours)) in enumerate(logs.items()):
            style: dict[str, Any] = {"color": f"C{index}", "gid": f"α = {weight:g}"}
            left.plot(paper_grid, metrics.envelope(papers, paper_grid), **style)
            right.plot(our_grid, metrics.certified_accuracy(ours, our_grid), **style)
            for protocol, log in zip(protocols, (*papers, ours), strict=True):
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
                        summary["abstentions"],
                        f"{summary['acr']:.4f}",
                    ]
                )
        plots.style_accuracy(left, "Paper: one σ, Eq. 63, upper envelope")
        plots.style_accuracy(
            right, f"Separate noise levels (input σ = {self.sigma:g}), tight radius"
        )
        family = self.family
        caption = (
            f"{Path(family.dataset).name}, {family.arch}, {family.recipe.epochs} epochs on "
            f"{len(family.training):,} images, {len(ours):,} test images, n0 = {self.n0}, "
            f"n = {self.n:,}, one seed"
        )
        family.experiment.publish(figure, caption, numbers, table)


def _tag(protocol: float | str) -> str:
    return protocol if isinstance(protocol, str) else f"paper{protocol:g}"


def mlp_steps(experiment: Experiment, dataset: str) -> Steps:
    """Fig. 3 for the paper's MLP."""
    sizes = {"smoke": (100, 1000), "small": (2000, 10_000), "paper": (None, 100_000)}
    family = paper_mlps(experiment, experiment.options.data or dataset)
    return Figure3(family, 0.25, *sizes[experiment.scale]).steps()
