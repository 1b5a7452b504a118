"""`smoothjax scan`."""

import contextlib
import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from smoothjax._reporting import say
from smoothjax.cli import options

if TYPE_CHECKING:
    from smoothjax.certification.scanning import Scan
    from smoothjax.cli.opening import OpenedModel
    from smoothjax.data import Split

_EARLY_VOTES = 150  # what deciding two small radii usually takes
_FULL_VOTES = 100_000


def scan(
    reading: options.Reading,
    source: options.Opening,
    hardware: options.Hardware,
    denoiser: options.Denoiser = None,
    sigmas: Annotated[
        str | None, Option(help="Such as 0.25,0.5. By default five that suit the data.")
    ] = None,
    weight_sigma: options.WeightSigma = None,
    noise_kind: options.NoiseKind = None,
    split: Annotated[
        str | None, Option(help="By default val if there is one, and otherwise train.")
    ] = None,
    examples: Annotated[
        int | None, Option(min=1, help="How many inputs. By default these and --N fill a minute.")
    ] = None,
    n: Annotated[int | None, Option("--N", "--n", help="Votes for each input.")] = None,
    plot: Annotated[Path | None, Option(help="Draw the results in a .png, .pdf or .svg.")] = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Estimate how the model does at several sigmas, and recommend one. It certifies nothing.

    \b
    Example:
      smoothjax scan photos/ hf:google/vit-base-patch16-224 --denoiser pretrained:photos \\
        --plot scan.png
    """
    options.require_new(plot, overwrite)
    hardware.start()
    import smoothjax as sj
    from smoothjax.results import plots, tables
    from smoothjax.training import defaults

    if plot:
        plots.check_format(plot)
    opened = source.open()
    data, split = (opened.data(reading, split), split) if split else _unseen_part(opened, reading)
    found = sj.scan(
        defaults.key_for("scan", seed),
        opened.model,
        opened.params,
        data,
        options.numbers("--sigmas", sigmas) if sigmas else None,
        weight_sigma=opened.noise(weight_sigma),
        denoiser=opened.denoiser(denoiser),
        examples=examples,
        votes=n,
        progress=options.show_progress(),
        noise=opened.noise_kind(noise_kind),
    )
    if plot:
        plots.save(_figure(found), plot)
    if as_json:
        levels = [level._asdict() for level in found.levels]
        print(json.dumps(found._asdict() | {"levels": levels, "split": split}, indent=1))
        return
    what = opened.examples_of(data, split)
    say(f"Estimates from {found.votes} votes on each of {found.examples} {what}:")
    print(
        tables.render(_table(found), notes=_notes(found, data.undivided or split == "test")), end=""
    )


def _unseen_part(opened: "OpenedModel", reading: options.Reading) -> tuple["Split", str]:
    """A split other than the test set, wherever there is one."""
    for split in ("val", "train"):
        with contextlib.suppress(ValueError):
            data = opened.data(reading, split)
            if split == "train" or not _serves_as_test(opened, reading, data):
                return data, split
    return opened.data(reading, "test"), "test"


def _serves_as_test(opened: "OpenedModel", reading: options.Reading, val: "Split") -> bool:
    from smoothjax.data import overlap

    return overlap.digest(val) == overlap.digest(opened.data(reading, "test"))


def _duration(seconds: float) -> str:
    for unit, size in (("h", 3600), ("min", 60), ("s", 1)):
        if seconds >= size:
            return f"{float(f'{seconds / size:.2g}'):g} {unit}"
    return f"{float(f'{1000 * seconds:.2g}'):g} ms"


def _table(found: "Scan") -> list[list[str]]:
    accuracy = "G's agreement %" if found.clean_accuracy is None else "G's accuracy %"
    rows = [
        ["sigma", accuracy, "typical radius", "largest radius", "time, two radii", "time, full"]
    ]
    for level in found.levels:
        times = (_duration(votes / level.votes_per_second) for votes in (_EARLY_VOTES, _FULL_VOTES))
        radii = f"{level.radius:.2g}", f"{level.largest_radius:.2g}"
        rows.append([f"{level.sigma:g}", f"{100 * level.accuracy:.0f}", *radii, *times])
    return rows


def _notes(found: "Scan", is_test_data: bool) -> list[str]:
    clean = "There are no labels, so G is compared with the model's answers without noise."
    if found.clean_accuracy is not None:
        clean = f"The clean accuracy, of the model without noise, is {found.clean_accuracy:.0%}."
    notes = [
        clean,
        "The typical radius is the median among the inputs that G gets right. So few votes cannot "
        f"show a large one. The largest is the most that {_FULL_VOTES:,} votes can certify.",
        f"Times are for one input: with --radii at sigma / 2 and sigma (about {_EARLY_VOTES} "
        f"votes), and with all {_FULL_VOTES:,}.",
        "All figures are estimates, and none is a certificate.",
    ]
    if is_test_data:
        notes.append("This data has no training part. To report a result, certify other inputs.")
    if found.recommended is None:
        return [
            *notes,
            "No sigma here keeps three quarters of the clean accuracy. Try smaller --sigmas, a "
            "--denoiser, `smoothjax adapt`, or training under noise.",
        ]
    return [
        *notes,
        f"Recommended: sigma {found.recommended:g}. It has the largest average radius among those "
        "that keep three quarters of the clean accuracy.",
    ]


def _figure(found: "Scan") -> Any:
    from smoothjax.results import plots

    figure, (accuracy, radius, time) = plots.panels(3, width=3.8)
    sigmas, right, typical, _, largest, speeds = zip(*found.levels, strict=True)
    label = "G, against the model without noise" if found.clean_accuracy is None else "G"
    accuracy.plot(sigmas, [100 * share for share in right], "o-", gid=label)
    if found.clean_accuracy is not None:
        accuracy.axhline(100 * found.clean_accuracy, color="0.4", ls="--", gid="without noise")
    accuracy.set(ylabel="estimated accuracy, %", ylim=(0, 102))
    radius.plot(sigmas, typical, "o-", gid="typical, where G is right")
    radius.plot(sigmas, largest, "s--", gid=f"the most that {_FULL_VOTES:,} votes certify")
    radius.set(ylabel="estimated radius", ylim=(0, None))
    for votes, style, name in ((_EARLY_VOTES, "o-", "two radii"), (_FULL_VOTES, "s--", "full")):
        time.plot(
            sigmas, [votes / speed for speed in speeds], style, gid=f"{name}: {votes:,} votes"
        )
    time.set(ylabel="estimated seconds for a certificate", yscale="log")
    for axes in (accuracy, radius, time):
        if found.recommended:
            axes.axvline(found.recommended, color="tab:green", ls=":", gid="recommended")
        axes.set(xlabel="sigma", xscale="log")
        axes.set_xticks(sigmas, [f"{sigma:g}" for sigma in sigmas])
        axes.set_xticks([], minor=True)
        plots.legend(axes, ncols=1)
    return figure
