"""A log in plain words: what it claims, how it was made, and what it does not promise.

Nothing here gives away the log's key.
"""

from collections.abc import Sequence

from smoothjax.results import layout, logs, metrics, norms
from smoothjax.results.groups import Row
from smoothjax.results.logs import Log

UNKNOWN = "not recorded"


def settings(rows: Sequence[Row]) -> list[tuple[str, str]]:
    """Each setting's name and value. Where the logs differ, a value names its rows."""
    each = [(row.name, _settings_of(log)) for row in rows for log in row.logs]
    found = []
    for name in dict.fromkeys(name for _, own in each for name in own):
        values = dict.fromkeys((label, own.get(name) or UNKNOWN) for label, own in each)
        lines = layout.once_each([(label, [value]) for label, value in values], len(values))
        found.append((name, "; ".join(lines)))
    return found


def _settings_of(log: Log) -> dict[str, str | None]:
    meta, given = log.meta or {}, log.settings
    names = dict.fromkeys(filter(None, map(meta.get, ("model", "model_source", "model_type"))))
    found = {
        "Model": ", ".join(map(str, names)),
        "Model SHA-256": meta.get("model_sha256"),
        "Denoiser": meta.get("denoiser", "none") if meta else None,
    }
    if meta.get("denoiser"):
        found["Denoiser SHA-256"] = meta.get("denoiser_sha256") or "covered by the model's"
    source = ", split ".join(str(meta[name]) for name in ("dataset", "split") if meta.get(name))
    found |= {
        "Data": f"{len(log):,} inputs" + (f" of {source}" if source else ""),
        "Data SHA-256": meta.get("data_sha256"),
        "Procedure": log.kind,
        "Input noise": f"{log.noise}, sigma = {given['sigma']:g}" if "sigma" in given else None,
        "Weight noise": meta and str(given["weight_sigma"] or "none"),
        "Votes for each input": _votes(log),
        "Failure probability": f"alpha = {given['alpha']:g}" if "alpha" in given else None,
        "Key": meta and ("from a chosen seed" if logs.has_a_chosen_seed(meta) else "secret"),
        "Date": meta.get("begun_on"),
        "Versions": ", ".join(f"{name} {v}" for name, v in meta.get("versions", {}).items()),
        "Hardware": meta.get("hardware"),
    }
    return {name: str(value) if value else None for name, value in found.items()}


def _votes(log: Log) -> str | None:
    if "n" not in (given := log.settings):
        return None
    most = "at most " if "schedule" in given else ""
    selection = f", after {most}n0 = {given['n0']:,} to select a class" if "n0" in given else ""
    return f"{most}n = {given['n']:,}{selection}"


def claim(log: Log) -> str:
    """What one row of the log promises."""
    alpha, distance = log.settings.get("alpha"), metrics.units(log)
    chance = f"of at most {100 * alpha:g}%" if alpha else "that the log does not record"
    doubt = (
        f"This comes from random trials, so for each input it fails with a probability {chance}."
    )
    if log.task == "values":
        promise = "stays inside the interval that is given for that input"
    elif log.task == "positions":
        promise = "keeps its class at every position where it did not abstain"
    elif k := log.settings.get("k"):
        promise = f"keeps the input's label among its {k} likeliest classes"
    elif log.has_radius:
        promise = "gives the same answer"
    else:
        return f"Each answer is the smoothed model's own. No radius is certified. {doubt}"
    return (
        f"However a certified input is changed, the smoothed model {promise}, as long as the "
        f"change is smaller than the radius. The size of a change is its {distance}. {doubt}"
    )


def limits(opened: Sequence[Log]) -> list[str]:
    """What these logs do not promise."""
    used = " or ".join(dict.fromkeys(norms.LABELS[log.norm] for log in opened))
    lines = [
        "Nothing is promised about the plain model. The certificates hold only if the smoothed "
        "model is the one in service, with the same noise and the same preprocessing.",
        "A certified answer is stable, which does not make it right.",
        f"Nothing is promised beyond the radius, or about changes that are large in {used} "
        "distance and look small, such as turning or shifting an image. A radius applies to the "
        "input after any resizing.",
        "Where the model abstains, there is no certificate, and there need not be an attack.",
        "The figures describe these inputs. They carry over to others only if those are drawn in "
        "the same way, and only if the model was neither trained nor chosen on these.",
        "An attacker who knows the key knows the noise, and the certificates do not hold against "
        "one. This report leaves the key out, but the settings file beside the log holds it.",
    ]
    if any(log.noise != "discrete" for log in opened):
        lines.append(
            "The proof is for exact arithmetic. It does not cover an attack on the computer's "
            "rounding of numbers."
        )
    return lines
