"""`smoothjax report`."""

import contextlib
import json
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from smoothjax import _checks
from smoothjax.cli import options

_SIDE_FILES = (".settings.json", ".partial")


def report(
    paths: Annotated[
        list[Path] | None,
        Argument(metavar="LOG...", help="Our logs, the field's, or the folder of a training run."),
    ] = None,
    group: Annotated[
        list[str] | None,
        Option(metavar="NAME=GLOB", help="Average these logs, a row a sigma. It may be repeated."),
    ] = None,
    radii: Annotated[str | None, Option(help="Such as 0.25,0.5.")] = None,
    style: Annotated[
        str, Option("--format", help="text, markdown, latex, csv, json or html.")
    ] = "text",
    output: Annotated[
        Path | None,
        Option("--output", "--out", "-o", help="Write the report here, and not print it."),
    ] = None,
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
    published: Annotated[
        str | None, Option(help="Add the published rows for cifar10, mnist or fashion_mnist.")
    ] = None,
    tolerance: Annotated[
        float | None, Option(help="For values: the error that is good enough.")
    ] = None,
    data: Annotated[
        str | None, Option(metavar="DATASET", help="For positions: where the inputs to draw are.")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace existing files.")] = False,
) -> None:
    """Print and plot the results in logs, or a model's history. It never samples again.

    \b
    Examples:
      smoothjax report a.tsv b.tsv --radii 0.25,0.5 --plot curves.pdf
      smoothjax report --group 'plain=logs/plain-*' --group 'ours=logs/ours-*' --envelope
      smoothjax report shard*.tsv --merge --format latex
      smoothjax report a.tsv --format html -o report.html
      smoothjax report model --plot history.png
    """
    from smoothjax import results
    from smoothjax.results import groups

    if not paths and not group:
        raise ValueError("Name at least one LOG, or a --group NAME=GLOB.")
    paths = paths or []
    # A pattern such as logs/* also matches the files beside each log.
    beside = {Path(f"{path}{ending}") for path in paths for ending in _SIDE_FILES}
    paths = [path for path in paths if path not in beside]
    for path in (plot, plot_p_lower, output):
        options.require_new(path, overwrite)
    if len(paths) == 1 and (manifest := _manifest(paths[0])):
        _give(
            _history(manifest, "json" if as_json else style, plot or paths[0] / "history.png"),
            output,
        )
        return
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
        "published": published,
        "data": _inputs(everything[0], data) if plot or style == "html" else None,
    }
    text = results.report(
        named or logs,
        None if radii is None else options.numbers("--radii", radii),
        format="json" if as_json else style,
        per_class=per_class,
        tolerance=tolerance,
        **shown,
    )
    if plot or plot_p_lower:
        from smoothjax.results import plots

        if plot:
            plots.save(plots.plot_curves(named or logs, **shown), plot)
        if plot_p_lower:
            plots.save(plots.plot_p_lower(everything), plot_p_lower)
    _give(text, output)


def _give(text: str, output: Path | None) -> None:
    from smoothjax import _files

    if output is None:
        print(text, end="")
    else:
        _files.require_writable(output.parent)
        _files.write_text(output, text)


def _manifest(folder: Path) -> Path | None:
    """The file that holds a training run's history, finished or not."""
    return next(filter(Path.is_file, (folder / "resume/state.json", folder / "model.json")), None)


def _history(manifest: Path, style: str, plot: Path) -> str:
    """Draw a training run's history, and give it as a table."""
    from smoothjax import _files, _schemas
    from smoothjax.results import layout, plots, tables

    content = json.loads(manifest.read_bytes())
    if not (isinstance(content, dict) and content.get("history")):
        raise ValueError(f"{manifest} records no finished epoch of training.")
    _files.validate(content, _schemas.TrainedHere, manifest)
    plots.save(plots.plot_history(history := content["history"]), plot)
    print(_checks.printable(f"Drew the history in {plot}."), file=sys.stderr)
    if style == "json":
        return json.dumps(history, indent=1) + "\n"
    rows = [
        {"epoch": epoch} | {name: f"{value:.4g}" for name, value in record.items()}
        for epoch, record in enumerate(history, 1)
    ]
    table = layout.by_heading(rows)
    notes = [f"{name}: {plots.HISTORY[name]}." for name in table[0] if name in plots.HISTORY]
    return tables.render(table, style, notes)


def _inputs(log: Any, source: str | None) -> Any:
    """The split that a log of positions is about. By default it is looked for by its name."""
    if log.task != "positions" or not log.meta:
        return None
    from smoothjax.data import Expected, load_dataset
    from smoothjax.results.logs import planned_indices

    meta, name = log.meta, Path(str(log.meta.get("dataset"))).name
    planned = planned_indices(meta | {"shard": [0, 1]})
    expected = Expected.of(meta.get("read_as", {})).but(task="positions")

    def read(place: Path) -> Any:
        data = load_dataset(place, meta.get("split", "test"), expected)
        if planned.max() >= len(data) or data.digest(planned) != meta["data_sha256"]:
            raise ValueError(f"{place} is not the data that {log.name} was made from.")
        return data

    if source:
        return read(Path(source))
    for place in (Path(name), Path(log.name).parent / name):
        with contextlib.suppress(ValueError, OSError):
            return read(place)
    _checks.warn("A log holds no inputs. To draw them beside the masks, give --data DATASET.")
    return None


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
