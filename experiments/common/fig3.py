"""Fig. 3: certified accuracy against radius, with and without the regularizer."""

import dataclasses
import functools
import math
import warnings
from collections.abc import Callable

import jax
import numpy as np

from common import estimates
from common.intervals import seeds_margin
from common.runner import Experiment, Steps, title_of
from common.sweeps import CONTROL, Sweep, Variant, paper_mlps
from smoothjax import _checks, certify_dataset, inputs
from smoothjax.results import Log, compare, metrics, plots
from smoothjax.results.groups import Row
from smoothjax.training import defaults
from smoothjax.training.start import Start

SEPARATE = "separate"
_COLUMNS = (
    "protocol",
    "model",
    "sigma",
    "weight sigma",
    "certified % at 0 (band)",
    "r",
    "certified % at r (band)",
    "ACR at that sigma",
    "ACR gain",
    "95% interval from",
    "to",
)
_SEPARATE_SHARE = 0.5  # of the tolerated sigma, as the weight noise of our protocol
# Rounding swallows less noise on pixels, yet a ResNet-50 may tolerate less.
_LEAST_SIGMA = math.ceil(1e5 * inputs.least_sigma(1.0)) / 1e5


@dataclasses.dataclass(frozen=True)
class Figure3:
    """The paper's protocol and ours, on the same models.

    The paper's: one sigma for weights and inputs, at each of `shares` of the tolerated sigma, with
    Eq. 63, and the upper envelope of those curves. Ours: input noise `sigma`, weight noise at
    half the tolerated sigma, and the tight radius.
    """

    sweep: Sweep
    sigma: float
    examples: int | None
    n: int
    n0: int = 100
    variants: tuple[Variant, ...] = (Variant(), Variant(0.1), Variant(0.2))
    shares: tuple[float, ...] = (0.5, 1.0)
    seeds: int = 1

    def steps(self) -> Steps:
        """Every training comes before every certification, so a job array can run them in turn."""
        steps: dict[str, Callable[[], object]] = {}
        options = self.sweep.experiment.options
        fresh = not self.sweep.folder(self.variants[-1], 0).joinpath("sharpness.json").exists()
        whole = options.step is None and not options.list_steps
        if options.scale not in ("smoke", "small") and fresh and whole:
            steps["estimate"] = self._estimate
        for variant in self.variants:
            name = f"{'train' if self.sweep.trains else 'sharpness'}-{variant.tag}"
            steps[name] = functools.partial(self._train, variant)
        protocols: list[float | str] = [*self.shares, SEPARATE]
        for variant in self.variants:
            for protocol in protocols:
                name = f"certify-{variant.tag}-{_tag(protocol)}"
                steps[name] = functools.partial(self.row, variant, protocol)
        return steps | {"figure": self._draw}

    def _estimate(self) -> None:
        sweep, models = self.sweep, len(self.variants) * self.seeds
        logs = models * (len(self.shares) + 1)
        votes = logs * len(sweep.test.evenly_spaced(self.examples)) * (self.n0 + self.n)
        model, params = sweep.start() if sweep.trains else sweep.model(self.variants[0])
        start = Start.of(jax.random.key(0), model, params, sweep.training)
        if start.workload.convolutional:  # The sharpness search tries about eight levels.
            search = sweep.sharpness
            votes += models * 8 * search.get("examples", 500) * search.get("draws", 10)
        estimates.announce(start, sweep.recipe, models * sweep.trains, votes)

    def _train(self, variant: Variant) -> None:
        if self.seeds == 1:
            self.sweep.model(variant)  # With a progress bar.
            self.sweep.tolerated_sigma(variant)
            return
        search = functools.partial(self.sweep.tolerated_sigma, variant)
        jobs = {f"seed {seed}": functools.partial(search, seed) for seed in range(self.seeds)}
        self.sweep.experiment.in_parallel(jobs)

    def row(self, variant: Variant, protocol: float | str) -> Row:
        """The finished logs of one variant under one protocol, one for each seed."""
        return Row(
            variant.label, [self._log(variant, protocol, s) for s in range(self.seeds)], True
        )

    def _log(self, variant: Variant, protocol: float | str, seed: int) -> Log:
        sweep, tolerated = self.sweep, self.sweep.tolerated_sigma(variant, seed)
        if isinstance(protocol, str):
            sigma, weight_sigma, formula = self.sigma, _SEPARATE_SHARE * tolerated, "gaussian"
        else:
            weight_sigma, formula = protocol * tolerated, "kl"
            sigma = max(weight_sigma, _LEAST_SIGMA)
        with warnings.catch_warnings():
            # Both protocols leave the training noise on purpose.
            warnings.filterwarnings("ignore", ".*was trained at", _checks.SmoothjaxWarning)
            return certify_dataset(
                defaults.key_for("certify", seed),
                *sweep.model(variant, seed),
                sweep.test,
                sweep.folder(variant, seed) / f"{_tag(protocol)}.tsv",
                sigma=sigma,
                weight_sigma=weight_sigma,
                formula=formula,
                n0=self.n0,
                n=self.n,
                indices=sweep.test.evenly_spaced(self.examples),
                progress=sweep.experiment.progress,
            )

    def _draw(self) -> None:
        sweep, (figure, axes) = self.sweep, plots.panels(2)
        figure.set_figheight(4.4 + 0.15 * len(self.variants))
        panels = {
            "the paper's": [[self.row(v, share) for share in self.shares] for v in self.variants],
            "ours": [[self.row(variant, SEPARATE)] for variant in self.variants],
        }
        grids = [
            plots.radius_grid([log for rows in curves for row in rows for log in row.logs])
            for curves in panels.values()
        ]
        envelope = "\nUpper envelope over σ, up to the legend's" if len(self.shares) > 1 else ""
        titles = (
            f"The paper's protocol: one σ for all noise, Eq. 63{envelope}",
            f"Our protocol: input σ = {self.sigma:g}, the tight radius",
        )
        table: list[list[object]] = [list(_COLUMNS)]
        numbers = []
        for (name, curves), panel, grid, title in zip(
            panels.items(), axes, grids, titles, strict=True
        ):
            capped, noise = False, "weight σ" if name == "ours" else "σ"
            for rows, look in zip(curves, plots.styles(len(curves)), strict=True):
                label = f"{rows[0].label} ({noise} = {_level(rows[-1], 'weight_sigma'):.2g})"
                capped |= plots.draw_curve(panel, rows, grid, look | {"gid": label})
                # The radius of the table's second accuracy: half of the baseline's range.
                half = float(f"{plots.radius_grid(curves[0][-1].logs)[-1] / 2:.1g}")
                table.append([name, *_cells(rows, curves[0][-1], half)])
                numbers += [
                    {"protocol": name, "variant": row.label, "settings": log.settings}
                    | {"acr": metrics.average_radius(log)}
                    for row in rows
                    for log in row.logs
                ]
            if capped:
                plots.explain_caps(panel)
            span = f"L2 radius (this panel: 0 to {grid[-1]:.2g})"
            plots.style_accuracy(panel, "", span)
            panel.set_title(title, fontsize=10)  # `style_accuracy` would join its two lines.
            panel.set_xlim(0, grid[-1])
        bands = "one seed, bands: 95% intervals"
        if self.seeds > 1:
            bands = f"bands: standard deviation over {self.seeds} seeds"
        figure.suptitle(f"{title_of(sweep.dataset)}. The two panels have different radius axes.")
        caption = (
            f"{sweep.arch}, {sweep.recipe.epochs} epochs on {len(sweep.training):,} images, "
            f"{len(panels['ours'][0][0].logs[0]):,} test images, n0 = {self.n0}, n = {self.n:,}, "
            f"{bands}"
        )
        sweep.experiment.publish(figure, caption, numbers, table)


def _level(row: Row, name: str) -> float:
    return float(np.mean([log.settings[name] for log in row.logs]))


def _cells(rows: list[Row], baseline: Row, radius: float) -> list[object]:
    """A curve's line of the table. An envelope has no ACR, so that is the one of its last row."""
    last, (mean, low, high) = rows[-1], 100 * plots.best_band(rows, np.array([0, radius]))
    shares = [f"{m:.1f} ({a:.1f} to {b:.1f})" for m, a, b in zip(mean, low, high, strict=True)]
    own, plain = ([metrics.average_radius(log) for log in row.logs] for row in (last, baseline))
    if len(own) > 1:  # Equal seeds share their start and their batches.
        gains = np.subtract(own, plain)  # type: ignore[arg-type]
        margin = seeds_margin(gains)
        gain, ends = gains.mean(), gains.mean() + np.array([-margin, margin])
    else:
        found = compare(baseline.logs[0], last.logs[0], [0])
        gain, ends = found["acr"], found["acr_interval"]
    levels = (f"{_level(last, name):.3g}" for name in ("sigma", "weight_sigma"))
    digits = max(4, 2 - math.floor(math.log10(radius)))  # Radii can be far below 0.01.
    acr, *change = (f"{value:.{digits}f}" for value in (np.mean(own), gain, *ends))  # type: ignore[arg-type]
    change = [""] * len(change) if last is baseline else change
    return [last.label, *levels, shares[0], radius, shares[1], acr, *change]


def _tag(protocol: float | str) -> str:
    return protocol if isinstance(protocol, str) else f"paper{protocol:g}"


def mlp_steps(experiment: Experiment, dataset: str) -> Steps:
    """Fig. 3 for the paper's MLP."""
    sizes = {"smoke": (100, 1000), "small": (2000, 10_000), "paper": (None, 100_000)}
    sweep = paper_mlps(experiment, experiment.options.data or dataset)
    variants = Variant(), Variant(0.1, literal=True), Variant(0.1), CONTROL
    seeds = 1 if experiment.scale == "smoke" else 3
    return Figure3(sweep, 0.25, *sizes[experiment.scale], variants=variants, seeds=seeds).steps()
