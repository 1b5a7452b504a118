"""`smoothjax bound`."""

import dataclasses
import json
import math
from typing import Annotated, Any

from typer import Argument, Option

from smoothjax.cli import options

_METHODS = ("paper", "held-out", "pac-bayes")


@dataclasses.dataclass(frozen=True)
class _Reading(options.Reading):
    dataset: Annotated[
        str | None,
        Argument(metavar="[DATASET]", help="By default the named set that it was trained on."),
    ] = None  # type: ignore[assignment]


def bound(
    source: options.Opening,
    reading: _Reading,
    hardware: options.Hardware,
    method: Annotated[
        list[str] | None,
        Option(help="paper, held-out or pac-bayes; may be repeated. By default all that apply."),
    ] = None,
    radii: Annotated[str, Option(help="Such as 0.25,0.5.")] = "0,0.25,0.5",
    sigma: Annotated[float | None, Option(help="By default the checkpoint's.")] = None,
    weight_sigma: Annotated[str | None, Option(help="By default the checkpoint's.")] = None,
    delta: Annotated[float, Option(help="Each method's total failure probability.")] = 0.05,
    n: Annotated[int, Option("--N", "--n", help="Votes for each example.")] = 10_000,
    gamma: Annotated[float, Option(help="The margin in the paper's bound.")] = 1.0,
    tried: Annotated[
        int,
        Option(
            min=1,
            help="How many models or priors were compared on this data. "
            "A shipped model knows its own count.",
        ),
    ] = 1,
    seed: options.SecretSeed = None,
    as_json: options.Json = False,
    group: Annotated[
        int, Option(min=1, help="Examples that share draws in pac-bayes. Fewer tighten it.")
    ] = 256,
    noise_kind: options.NoiseKind = None,
    denoiser: options.Denoiser = None,
) -> None:
    """Bound the robust error on new inputs, and print each bound with its terms.

    pac-bayes needs no test set, and a model from `train --prior`. A learnt prior's own held-out
    bound on the same examples comes with it, and shares --delta. held-out uses the test split.
    paper evaluates Theorem 3.2, which is usually vacuous. The example's recipe was chosen from
    under 64 with the help of MNIST's training images, which --tried pays for.

    \b
    Example:
      smoothjax train mnist mlp model --sigma 0.5 --recipe best --prior learnt
      smoothjax bound model --radii 0.25,0.5 --tried 64
    """
    hardware.start()
    from smoothjax import _checks, bounds, secret_key
    from smoothjax.data.sources import NAMED
    from smoothjax.noise import as_noise
    from smoothjax.results import tables
    from smoothjax.training import defaults, load_posterior

    model, dataset = source.model, reading.dataset
    opened = source.open()
    if dataset is None and (dataset := opened.info.get("dataset")) not in NAMED:
        raise ValueError(f"{model} was not trained on a named data set. Give DATASET.")
    as_trained = "pac_bayes" in opened.info and sigma is None and weight_sigma is None
    methods = [_checks.one_of("--method", name, _METHODS) for name in method or ()]
    noise = opened.noise_kind(noise_kind)
    if (denoiser := opened.denoiser(denoiser)) or noise != "gaussian":
        why = "There is a denoiser" if denoiser else f"The noise is {noise}"
        methods = methods or ["held-out"]
        if set(methods) != {"held-out"}:
            raise ValueError(f"{why}, and only --method held-out holds for that.")
    methods = methods or list(_METHODS if as_trained else _METHODS[:2])
    if "pac-bayes" in methods and (sigma is not None or weight_sigma is not None):
        raise ValueError(
            "A PAC-Bayes bound holds for the prior's noise levels only. Leave them unset."
        )
    wanted = options.numbers("--radii", radii)
    key = secret_key() if seed is None else defaults.key_for("bound", seed)
    delta = _checks.probability("--delta", delta)
    reading = dataclasses.replace(reading, dataset=dataset)
    if "pac-bayes" not in methods:
        options.ignored("only --method pac-bayes has groups", group=group != 256)
    if "paper" not in methods:
        options.ignored("only --method paper has a margin", gamma=gamma != 1)
    elif len(set(methods)) == 1:
        unused = {"radii": radii != "0,0.25,0.5", "n": n != 10_000, "tried": tried != 1}
        options.ignored(
            "the paper's bound sets its own", sigma=sigma, weight_sigma=weight_sigma, **unused
        )
    common: dict[str, Any] = {"n": n, "progress": options.show_progress()}
    found, of_prior = [], list[Any]()
    if "pac-bayes" in methods:
        posterior = load_posterior(model, opened.data(reading, "train"), *opened.own)
        chosen: dict[str, Any] = common | {"tried": tried, "group": group}
        if opened.info["pac_bayes"]["prior"] == "learnt":
            own, of_prior = posterior.both_bounds(key, wanted, delta=delta, **chosen)
            found += own
        else:
            found += posterior.bound(
                key, wanted, delta=0.8 * delta, delta_votes=0.2 * delta, **chosen
            )
    if "held-out" in methods:
        sigma = opened.info.get("sigma") if sigma is None else sigma
        if not sigma:
            raise ValueError(f"{model} records no input noise. Give --sigma.")
        test = opened.data(reading, "test")
        if test.undivided and opened.info.get("dataset") == defaults.dataset_name(str(dataset)):
            raise ValueError(
                f"The model was trained on all of {dataset}, so none of it is held out. Give other "
                "data, or choose another --method."
            )
        held = bounds.held_out_bound(
            key,
            opened.model,
            opened.params,
            test,
            wanted,
            sigma=sigma,
            weight_sigma=opened.noise(weight_sigma),
            delta=0.8 * delta,
            alpha=0.2 * delta,
            tried=tried,
            noise=noise,
            denoiser=denoiser,
            **common,
        )
        found += [result._replace(failure_probability=delta) for result in held]
    if "paper" in methods:
        training = opened.data(reading, "train")
        found += [
            bounds.paper_bound(
                key,
                opened.model,
                opened.params,
                training,
                gamma=gamma,
                delta=delta,
                corrected=corrected,
            )
            for corrected in (False, True)
        ]

    found += of_prior
    norm = as_noise(noise).norm
    if as_json:
        print(
            json.dumps(
                [_finite(b._asdict() | {"vacuous": b.vacuous, "norm": norm}) for b in found],
                indent=1,
            )
        )
        return
    rows: list[list[object]] = [
        ["method", f"{norm.upper()} radius", "robust error at most", "fails with", ""]
    ]
    notes = []
    if of_prior:
        notes.append(
            "prior-held-out is about the prior, on the examples of pac-bayes. Both hold at once."
        )
    if fixed := (opened.info.get("table") or {}).get("fixed"):
        notes.append(
            f"The radii do not cover a change in these fixed features: {', '.join(fixed)}."
        )
    for b in found:
        mark = "vacuous" if b.vacuous else "outside its assumptions" if b.caveats else ""
        rows.append(
            [b.method, f"{b.radius:.4g}", _rounded_up(b.value), f"{b.failure_probability:g}", mark]
        )
        terms = options.settings_line(**{name: f"{value:.5g}" for name, value in b.terms.items()})
        caveats = f" No guarantee: {'; '.join(b.caveats)}." if b.caveats else ""
        notes.append(f"{b.method} at radius {b.radius:.4g}: {terms}.{caveats}")
    print(tables.render(rows, notes=notes), end="")


def _rounded_up(value: float) -> str:
    return f"{math.ceil(value * 1e4) / 1e4:.4f}" if value < 1 else f"{value:.4g}"


def _finite(value: Any) -> Any:
    """JSON has no infinity, so that becomes null."""
    if isinstance(value, dict):
        return {name: _finite(item) for name, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value
