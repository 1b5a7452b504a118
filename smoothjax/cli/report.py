"""`smoothjax report`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from smoothjax.cli import options

_SIDE_FILES = (".settings.json", ".partial")


def report(
    paths: Annotated[
        list[Path] | None, Argument(metavar="LOG...", help="Our logs, or the field's.")
    ] = None,
    group: Annotated[
        list[str] | None,
        Option(metavar="NAME=GLOB", help="Average these logs, a row a sigma. It may be repeated."),
    ] = None,
    radii: Annotated[str | None, Option(help="Such as 0.25,0.5.")] = None,
    style: Annotated[str, Option("--format", help="text, markdown, latex, csv or json.")] = "text",
    as_json: options.Json = False,
    plot: Annotated[Path | None, Option(help="Draw the curves in a .png, .pdf or .svg.")] = None,
    plot_p_lower: Annotated[Path | None, Option(help="Draw the distribution of p_lower.")] = None,
    per_class: Annotated[bool, Option("--per-class", help="Add a row for each class.")] = False,
    envelope: Annotated[
        bool,
        Option("--envelope", help="Add the best log, or each group's best sigma, at each radius."),
    ] = False,
    merge: Annotated[bool, Option("--merge", help="Join the shards of one run.")] = False,
    formula: Annotated[str | None, Option(help="Recompute radii: gaussian or kl.")] = None,
    alpha: Annotated[float | None, Option(help="Recompute radii at this alpha.")] = None,
    norm: Annotated[str | None, Option(help="Convert the radii to l1, l2 or linf.")] = None,
    dimension: Annotated[
        int | None, Option(min=1, help="The values in one input, for --norm on another tool's log.")
    ] = None,
    level: Annotated[float, Option(help="The confidence level of the intervals.")] = 0.95,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace existing plots.")] = False,
) -> None:
    """Print certified accuracy, ACR and abstentions from logs. It never samples again.

    \b
    Examples:
      smoothjax report a.tsv b.tsv --radii 0.25,0.5 --plot curves.pdf
      smoothjax report --group 'plain=logs/plain-*' --group 'ours=logs/ours-*' --envelope
      smoothjax report shard*.tsv --merge --format latex
      smoothjax report a.tsv --formula kl --json
    """
    from smoothjax import results
    from smoothjax.results import groups

    if not paths and not group:
        raise ValueError("Name at least one LOG, or a --group NAME=GLOB.")
    paths = paths or []
    # A pattern such as logs/* also matches the files beside each log.
    beside = {Path(f"{path}{ending}") for path in paths for ending in _SIDE_FILES}
    paths = [path for path in paths if path not in beside]
    for picture in (plot, plot_p_lower):
        if picture and picture.exists() and not overwrite:
            raise FileExistsError(f"{picture} exists. Choose another name, or pass --overwrite.")
    if as_json:
        options.ignored("--json was given too", format=style not in ("text", "json"))
    if norm is None:
        options.ignored("only --norm converts radii", dimension=dimension)
    logs = [results.read_log(path) for path in paths]
    logs = [results.merge_logs(logs)] if merge and logs else logs
    named = {name: groups.open_group(name, each) for name, each in _patterns(group or []).items()}
    if formula or alpha is not None:
        for members in (logs, *named.values()):
            members[:] = [log.recompute(formula, alpha) for log in members]
    everything = [*logs, *(log for members in named.values() for log in members)]
    for log in logs if named else ():  # Beside groups, a log is a group of its own.
        named.setdefault(log.name, []).append(log)
    shown: dict[str, Any] = {
        "envelope": envelope,
        "level": level,
        "norm": norm,
        "dimension": dimension,
    }
    text = results.report(
        named or logs,
        None if radii is None else options.numbers("--radii", radii),
        format="json" if as_json else style,
        per_class=per_class,
        **shown,
    )
    if plot or plot_p_lower:
        from smoothjax.results import plots

        if plot:
            plots.save(plots.plot_curves(named or logs, **shown), plot)
        if plot_p_lower:
            plots.save(plots.plot_p_lower(everything), plot_p_lower)
    print(text, end="")


def _patterns(groups: list[str]) -> dict[str, list[str]]:
    """Each name's patterns. Either may hold an equals sign, so a cut that matches logs wins."""
    from smoothjax.results.groups import matches

    found: dict[str, list[str]] = {}
    for text in groups:
        cuts = [(text[:i], text[i + 1 :]) for i in range(1, len(text) - 1) if text[i] == "="]
        if not cuts:
            raise ValueError(
                f"--group takes NAME=GLOB, such as 'plain=logs/plain-*'; got {text!r}."
            )
        name, pattern = next((cut for cut in cuts if matches(cut[1])), cuts[0])
        found.setdefault(name, []).append(pattern)
    return found
