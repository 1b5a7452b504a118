"""The rows of a table, or curves of a plot: single logs, or the runs of a group at one sigma."""

import collections
import glob
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from smoothjax import _files
from smoothjax.results import logs as reading
from smoothjax.results import metrics, norms
from smoothjax.results.logs import Log

Source = Log | _files.PathLike
Sources = Source | Sequence[Source] | Mapping[str, Source | Sequence[Source]]
_SIDE_FILES = (".settings.json", ".partial")
_SIGMA_IN_NAME = re.compile(r"(?:sigma|noise(?:_sd)?|(?<![a-z])sd)[_=-]?(\d+\.\d+)", re.IGNORECASE)


class Row(NamedTuple):
    """Logs that are averaged.

    Attributes:
        grouped: Whether `label` names a group. Otherwise it is a short name of the only log.
        variant: The settings that tell it from the group's other rows at its sigma.
    """

    label: str
    logs: list[Log]
    grouped: bool
    variant: str = ""

    @property
    def name(self) -> str:
        """What a table or a legend calls it."""
        return f"{self.label} ({self.variant})" if self.variant else self.label

    @property
    def sigma(self) -> float | None:
        return sigma_of(self.logs[0])

    @property
    def unfinished(self) -> bool:
        return any(log.finished is False for log in self.logs)

    def curves(self, radii: Sequence[float] | np.ndarray) -> np.ndarray:
        """Certified accuracy as (logs, radii)."""
        return np.array([metrics.certified_accuracy(log, radii) for log in self.logs])


def sigma_of(log: Log) -> float | None:
    """The log's sigma. The field's scripts keep it in the path, as in noise_0.25 or sigma0.5."""
    if log.meta:
        return log.settings["sigma"]
    return next(map(float, reversed(_SIGMA_IN_NAME.findall(log.name))), None)


def matches(pattern: _files.PathLike) -> list[str]:
    """The logs that a path or a pattern names, without the files that stand beside each."""
    name = os.path.expanduser(pattern)
    found = [name] if os.path.isfile(name) else sorted(glob.glob(name, recursive=True))
    return [path for path in found if os.path.isfile(path) and not path.endswith(_SIDE_FILES)]


def _listed(sources: Source | Iterable[Source]) -> list[Source]:
    return [sources] if isinstance(sources, Log | str | os.PathLike) else list(sources)


def open_group(name: str, sources: Source | Sequence[Source]) -> list[Log]:
    """A group's logs, each once."""
    found: dict[object, Log] = {}
    for source in _listed(sources):
        if isinstance(source, Log):
            found[id(source)] = source
        elif paths := matches(source):
            found |= {os.path.realpath(path): reading.read_log(path) for path in paths}
        else:
            raise ValueError(f"The pattern {str(source)!r} of the group {name} matches no log.")
    if not found:
        raise ValueError(f"The group {name} has no logs.")
    return list(found.values())


def with_shards_joined(logs: Sequence[Log]) -> list[Log]:
    """One log for each run."""
    whole, by_key = [], collections.defaultdict(list)
    for log in logs:
        if log.meta and log.meta["shard"][1] > 1:
            run = [log.noise, *(log.meta[name] for name in reading.IDENTITY if name != "seed")]
            by_key[str(run), str(log.meta["seed"]), log.meta["shard"][1]].append(log)
        else:
            whole.append(log)
    by_run = collections.defaultdict[object, list[Log]](list)
    for (settings, key, count), shards in by_key.items():
        # Shards that were started without a seed each have a secret key of their own.
        by_run[settings, key if len(shards) == count else None] += shards
    return whole + [reading.merge_logs(shards) for shards in by_run.values()]


def _conditions(log: Log, one_tree: bool) -> dict[str, Any]:
    """All that is known of how a log was made, other than the seeds of its training and votes."""
    meta = log.meta or {}
    found = {"kind": log.kind, "noise": log.noise, **log.settings}
    found.pop("schedule", None)  # It only saves votes.
    if meta.get("weight_sigma_origin") == "auto":
        found["weight_sigma"] = "auto"
    elif str(found.get("weight_sigma")).startswith("tree"):  # Each seed has its own tree.
        share = None if one_tree else meta.get("weight_sigma_share")
        found["weight_sigma"] = "a tree" if share is None else f"a tree of {100 * share:.2g}%"
    found |= {
        name: meta.get(name) for name in ("trained_sigma", "denoiser", "dataset", "split", "units")
    }
    return found | {"examples": log.planned, "data": meta.get("data_sha256", "")[:8] or None}


def _rows_at_one_sigma(name: str, logs: list[Log]) -> list[Row]:
    """A row for each set of logs that differ only in their seeds."""
    one_tree = len({log.settings.get("weight_sigma") for log in logs}) == 1
    conditions = [_conditions(log, one_tree) for log in logs]
    names = dict.fromkeys(name for each in conditions for name in each)
    varying = [name for name in names if len({str(each.get(name)) for each in conditions}) > 1]
    variants = collections.defaultdict(list)
    for log, own in zip(logs, conditions, strict=True):
        known = (f"{name}={own[name]}" for name in varying if own.get(name) is not None)
        variants[", ".join(known)].append(log)
    return [Row(name, members, True, variant) for variant, members in variants.items()]


def short_labels(names: Sequence[str]) -> list[str]:
    """The paths without the folders, and the endings, that they all share."""
    parts = [Path(name).parts or ("",) for name in names]
    for shared, kept in ((0, slice(1, None)), (-1, slice(-1))):
        while min(map(len, parts)) > 1 and len({each[shared] for each in parts}) == 1:
            parts = [each[kept] for each in parts]
    labels = [str(Path(*each)) for each in parts]
    if len(set(labels)) > 1 and {Path(label).suffix for label in labels} in ({".tsv"}, {".csv"}):
        return [label[:-4] for label in labels]
    return labels


def rows_of(sources: Sources, norm: str | None = None, dimension: int | None = None) -> list[Row]:
    """A row for each log, or for each sigma of each group, all in one norm."""
    rows = []
    if isinstance(sources, Mapping):
        for name, members in sources.items():
            levels = collections.defaultdict(list)
            for log in with_shards_joined(open_group(name, members)):
                if not len(log):
                    raise ValueError(f"{log.name}, of the group {name}, has no rows yet.")
                levels[sigma_of(log) is None, sigma_of(log) or 0].append(log)
            for level in sorted(levels):
                rows += _rows_at_one_sigma(str(name), levels[level])
    elif opened := [s if isinstance(s, Log) else reading.read_log(s) for s in _listed(sources)]:
        labels = short_labels([log.name for log in opened])
        rows = [Row(label, [log], False) for label, log in zip(labels, opened, strict=True)]
    if not rows:
        raise ValueError("A report needs at least one log.")
    if norm is not None:
        return [row._replace(logs=[g.in_norm(norm, dimension) for g in row.logs]) for row in rows]
    found = {log.norm: log.name for row in rows for log in row.logs if log.has_radius}
    if len(found) > 1:
        owners = " and ".join(f"{name} {norms.LABELS[own]}" for own, name in found.items())
        raise ValueError(f"The logs certify different norms: {owners}. Choose one with --norm.")
    return rows


def envelopes(rows: Sequence[Row]) -> dict[str | None, list[Row]]:
    """The rows that each envelope is taken over: a group's own, or under None all single logs."""
    found = collections.defaultdict(list)
    for row in rows:
        found[row.label if row.grouped else None].append(row)
    return found


def best_mean(rows: Sequence[Row], radii: Sequence[float] | np.ndarray) -> np.ndarray:
    """At each radius, the best of the rows' means. No lucky seed can win."""
    return np.fmax.reduce([row.curves(radii).mean(0) for row in rows])
