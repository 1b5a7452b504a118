"""`smoothjax report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from smoothjax.cli import options

_SIDE_FILES = (".settings.json", ".partial")


def report(
    paths: Annotated[list[Path], Argument(metavar="LOG...", help="Our logs, or the field's.")],
    radii: Annotated[str | None, Option(help="Such as 0.25,0.5.")] = None,
    style: Annotated[str, Option("--format", help="text, markdown, latex, csv or json.")] = "text",
    as_json: options.Json = False,
    plot: Annotated[Path | None, Option(help="Draw the curves in a .png, .pdf or .svg.")] = None,
    plot_p_lower: Annotated[Path | None, Option(help="Draw the distribution of p_lower.")] = None,
    per_class: Annotated[bool, Option("--per-class", help="Add a row for each class.")] = False,
    envelope: Annotated[
        bool, Option("--envelope", help="Add the best of the logs at each radius.")
    ] = False,
    merge: Annotated[bool, Option("--merge", help="Join the shards of one run.")] = False,
    formula: Annotated[str | None, Option(help="Recompute radii: gaussian or kl.")] = None,
    alpha: Annotated[float | None, Option(help="Recompute radii at this alpha.")] = None,
    level: Annotated[float, Option(help="The confidence level of the intervals.")] = 0.95,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace existing plots.")] = False,
) -> None:
    """Print certified accuracy, ACR and abstentions from logs. It never samples again.

    \b
    Examples:
      smoothjax report a.tsv b.tsv --radii 0.25,0.5 --plot curves.pdf
      smoothjax report shard*.tsv --merge --format latex
      smoothjax report a.tsv --formula kl --json
    """
    from smoothjax import results

    # A pattern such as logs/* also matches the files beside each log.
    beside = {Path(f"{path}{ending}") for path in paths for ending in _SIDE_FILES}
    paths = [path for path in paths if path not in beside]
    for picture in (plot, plot_p_lower):
        if picture and picture.exists() and not overwrite:
            raise FileExistsError(f"{picture} exists. Choose another name, or pass --overwrite.")
    if as_json:
        options.ignored("--json was given too", format=style not in ("text", "json"))
    logs = [results.read_log(path) for path in paths]
    if merge:
        logs = [results.merge_logs(logs)]
    if formula or alpha is not None:
        logs = [log.recompute(formula, alpha) for log in logs]
    text = results.report(
        logs,
        None if radii is None else options.numbers("--radii", radii),
        format="json" if as_json else style,
        per_class=per_class,
        envelope=envelope,
        level=level,
    )
    if plot or plot_p_lower:
        from smoothjax.results import plots

        if plot:
            plots.save(plots.plot_curves(logs, envelope), plot)
        if plot_p_lower:
            plots.save(plots.plot_p_lower(logs), plot_p_lower)
    print(text, end="")
