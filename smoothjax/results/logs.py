"""Certification logs in memory, and the settings file beside ours."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from smoothjax import _checks, _files, _logits, _schemas
from smoothjax.noise import NOISES
from smoothjax.procedures import PROCEDURES, Certify, Procedure
from smoothjax.results import norms, parsing

FORMAT_VERSION = 2
PROBED_ROWS = 8  # on which a settings file records the logits of a user's model
_PROBES = ("model_probe", "model_probe_top")
_RADII = ("radius", "at_radius", "top_radius")
# How the logs that record no schedule looked at their votes.
_COARSE = {"fine_until": 0, "lead": None}
_FIRST_SCHEDULES = {
    "certify_at": {"growth": 1.5, "give_up": 0.01, "last_stake": 0} | _COARSE,
    "certify_radii": {"growth": 1.15, "give_up": 0.05, "last_stake": 0.5} | _COARSE,
}
# Entries of the settings file that decide the rows. A resume or a merge needs them all equal.
IDENTITY = (
    "kind",
    "settings",
    "seed",
    "generator",
    "sampler",
    "stream_version",
    "model_sha256",
    "indices",
    "data_sha256",
)


def format_version(noise: str) -> int:
    """A reader of version 1 takes every log to be Gaussian, so it must refuse the others."""
    return 1 if noise == "gaussian" else FORMAT_VERSION


def settings_path(log: Path) -> Path:
    """Where a log's settings file is. Not LOG.json, where `report --json` is often sent."""
    return log.with_name(log.name + ".settings.json")


def read_settings(log: Path) -> dict[str, Any] | None:
    """The settings file of this log, if it has one."""
    path = settings_path(log)
    if not path.is_file():
        return None
    meta = _files.read_versioned(path, FORMAT_VERSION, _schemas.LogSettings)
    if meta["kind"] in _FIRST_SCHEDULES:
        meta["settings"].setdefault("schedule", _FIRST_SCHEDULES[meta["kind"]])
    if meta["kind"] in PROCEDURES:
        _files.validate(meta["settings"], PROCEDURES[meta["kind"]], path)
    return meta


def procedure_of(meta: Mapping[str, Any] | None) -> Procedure | None:
    """The procedure that a settings file records, if this process knows its kind."""
    if meta is None or meta["kind"] not in PROCEDURES:
        return None
    return msgspec.convert(meta["settings"], PROCEDURES[meta["kind"]])


def differences(stored: Mapping[str, Any], wanted: Mapping[str, Any], *more: str) -> list[str]:
    """What keeps two runs from giving the same rows, among `IDENTITY` and `more`."""
    stored, wanted = ({"noise": "gaussian", **meta} for meta in (stored, wanted))
    levels, now = (meta.get("weight_sigma_probe") for meta in (stored, wanted))
    if levels and now and len(levels) == len(now) and np.allclose(levels, now, 1e-5, 0):
        # A tree's name is a digest, which another version of JAX changes by rounding.
        same = {"weight_sigma": stored["settings"]["weight_sigma"]}
        wanted["settings"] = wanted["settings"] | same
    names = ("noise", *IDENTITY, *more)
    changed = _files.differences(stored, {name: wanted[name] for name in names})
    if not changed and any(_probes_differ(name, stored, wanted) for name in _PROBES):
        changed = ["the model gives other logits on the probe inputs"]
    # A denoiser is part of the model. Its name, which may be a folder's, only explains a change.
    return changed and _files.differences(stored, {"denoiser": wanted.get("denoiser")}) + changed


def _probes_differ(name: str, stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
    old, new = stored.get(name), wanted.get(name)
    if not old or not new:
        return False
    if len(old) != len(new) or len(old) % PROBED_ROWS:
        return True
    before, after = np.reshape([old, new], (2, PROBED_ROWS, -1))
    return bool(_logits.differ(before, after, wanted.get("model_probe_tolerance", 0), 2e-5))


def class_name(meta: Mapping[str, Any] | None, number: int) -> str:
    """The name that a settings file has for a class, or else its number. Abstention has none."""
    names = (meta or {}).get("class_names") or ()
    if number < 0:
        return ""
    return str(names[number] if number < len(names) else number)


def has_a_chosen_seed(meta: Mapping[str, Any]) -> bool:
    """Whether the key is `jax.random.key(seed)`, which leaves its first word at 0."""
    return meta["seed"][:1] == [0]


def pack_indices(indices: np.ndarray) -> Any:
    """Indices as JSON: a range where they are one, else a list."""
    steps = set(np.diff(indices).tolist()) or {1}
    if len(steps) == 1 and (step := steps.pop()) > 0:
        return {"start": int(indices[0]), "stop": int(indices[-1]) + 1, "step": step}
    return indices.tolist()


def planned_indices(meta: Mapping[str, Any]) -> np.ndarray:
    """The rows that a finished log holds: its shard of the indices."""
    packed = meta["indices"]
    if isinstance(packed, dict):
        packed = range(packed["start"], packed["stop"], packed["step"])
        _files.check_size(8 * len(packed), "The list of planned indices")
    first, shards = meta["shard"]
    return np.asarray(packed[first::shards], np.int64)


@dataclasses.dataclass(frozen=True)
class Log:
    """One row for each input that was certified or predicted.

    Attributes:
        columns: Arrays by column name. `time` is not read.
        meta: The settings file, or None for a log without one.
        cut_off: Whether an incomplete last line was left out.
        converted: After `in_norm`, the norm that was certified and the factor on its radii.
    """

    name: str
    columns: dict[str, np.ndarray]
    meta: dict[str, Any] | None = None
    cut_off: bool = False
    converted: tuple[str, float] | None = None

    def __len__(self) -> int:
        return len(self.columns["idx"])

    def __getitem__(self, column: str) -> np.ndarray:
        return self.columns[column]

    @property
    def kind(self) -> str:
        """The procedure's name, such as "certify". Without settings, the columns tell it."""
        return self.meta["kind"] if self.meta else parsing.kind_of(self.columns)

    @property
    def task(self) -> str:
        """What its labels are: "classes", "values" or "positions"."""
        return PROCEDURES.get(self.kind, Procedure).task

    @property
    def has_labels(self) -> bool:
        """Whether its inputs came with labels."""
        labels = self["label"]
        if self.task == "positions":
            return not all(mask.partition("x")[2] == "-1" for mask in labels)
        return not len(self) or not (np.isnan(labels) if labels.ndim > 1 else labels < 0).all()

    @property
    def plain_score(self) -> float | None:
        """The model's accuracy or error on these inputs without any noise, if that is recorded."""
        total, count = (self.meta or {}).get("plain_score", (0, 0))
        return total / count if count else None

    def name_of(self, row: int) -> str:
        """An input's file name or row ID, or else its index."""
        return str(self["name" if "name" in self.columns else "idx"][row])

    def class_name(self, number: int) -> str:
        """A class's name, or else its number."""
        if not self.meta and "class_name" in self.columns:
            return next(iter(self["class_name"][self["predict"] == number]), str(number))
        return class_name(self.meta, number)

    @property
    def has_radius(self) -> bool:
        """Whether its rows have radii, and not only predictions."""
        return "radius" in self.columns

    @property
    def is_full(self) -> bool:
        """Whether it answers for every radius, and so has an average radius."""
        return self.has_radius and self.radii is None

    @property
    def noise(self) -> str:
        """The kind of input noise. An L2 log that records none is Gaussian."""
        own = self.converted[0] if self.converted else self.norm
        return (self.meta or {}).get("noise", "gaussian" if own == "l2" else "unknown")

    @property
    def norm(self) -> str:
        """The norm of its radii: "l1", "l2" or "linf"."""
        if "norm" in self.columns and len(self):
            return str(self["norm"][0])
        return (self.meta or {}).get("norm", "l2")

    def in_norm(self, norm: str, dimension: int | None = None) -> "Log":
        """The radii in another norm that its own imply.

        A larger norm, such as L-infinity from L2, needs the number of values in one input. Give
        it as `dimension` if the log does not record it.
        """
        meta, _ = self.meta or {}, _checks.one_of("norm", norm, norms.LABELS)
        if norm == self.norm or self.columns.keys().isdisjoint(_RADII):
            return self
        size = meta.get("input_size") or norms.INPUT_SIZES.get(meta.get("dataset", ""))
        if dimension is not None and _checks.whole("dimension", dimension) != (size or dimension):
            raise ValueError(f"{self.name} is about inputs of {size} values, not {dimension}.")
        if (factor := norms.factor(self.norm, norm, size or dimension)) is None:
            raise ValueError(
                f"{self.name} does not record the size of an input, which {norms.LABELS[norm]} "
                "radii need. Give it with --dimension, such as 3072 for CIFAR-10."
            )
        columns = {name: factor * self[name] for name in _RADII if name in self.columns}
        asked = [name for name in ("radius", "radii") if name in self.settings]
        settings = {name: np.multiply(factor, self.settings[name]).tolist() for name in asked}
        source, before = self.converted or (self.norm, 1.0)
        return dataclasses.replace(
            self,
            columns=self.columns | columns | {"norm": np.full(len(self), norm)},
            meta=self.meta and meta | {"norm": norm, "settings": self.settings | settings},
            converted=(source, before * factor),
        )

    @property
    def radii(self) -> list[float] | None:
        """The only radii that a log with early stopping answers for; None for any other log."""
        return PROCEDURES.get(self.kind, Procedure).only_radii(self.settings, self.columns)

    @property
    def settings(self) -> dict[str, Any]:
        """What is known of sigma, n, alpha and so on."""
        if self.meta:
            return self.meta["settings"]
        if len(self) and "at_radius" in self.columns:
            return {"radius": self["at_radius"][0].item()}
        if not len(self) or PROCEDURES[self.kind].stops_early:
            return {}
        constant = {"n": "n", "k": "top_k"}
        return {key: self[name][0].item() for key, name in constant.items() if name in self.columns}

    @property
    def cap(self) -> float | None:
        """The radius of a unanimous vote, if its procedure and its noise are known."""
        procedure = procedure_of(self.meta)
        if procedure is None or self.noise not in NOISES:
            return None
        cap = procedure.cap(self.settings["sigma"], NOISES[self.noise])
        return cap and cap * self._factor

    @property
    def _factor(self) -> float:
        return self.converted[1] if self.converted else 1

    @property
    def planned(self) -> int | None:
        """How many rows the run set out to write, if that is known."""
        return len(planned_indices(self.meta)) if self.meta else None

    @property
    def finished(self) -> bool | None:
        """Whether the run reached its end; None if nothing tells."""
        if self.cut_off or not len(self):
            return False
        return len(self) == self.planned if self.meta else None

    @property
    def rule(self) -> Certify | None:
        """How counts became radii, for our own `certify` logs."""
        procedure = procedure_of(self.meta)
        return procedure if isinstance(procedure, Certify) else None

    def recompute(self, formula: str | None = None, alpha: float | None = None) -> "Log":
        """The same votes under another formula or alpha. Choose them for all inputs at once."""
        if self.meta is None or self.rule is None or "runner_up_count" not in self.columns:
            raise ValueError(
                f"{self.name}: radii can be recomputed only for a smoothjax certify log with its "
                "vote counts and its settings file."
            )
        if self.noise not in NOISES:
            raise ValueError(
                f"{self.name} has the noise {self.noise}, whose radii are not known here."
            )
        changes: dict[str, Any] = {"formula": formula, "alpha": alpha}
        changes = {name: value for name, value in changes.items() if value is not None}
        rule, sigma = dataclasses.replace(self.rule, **changes), self.settings["sigma"]
        rule.check(sigma, NOISES[self.noise])
        columns = self.columns | rule.judge(self.columns, sigma, NOISES[self.noise])
        columns["radius"] = self._factor * columns["radius"]
        columns["correct"] = (columns["predict"] == self["label"]) & (self["label"] >= 0)
        before = {name: self.settings[name] for name in changes} | self.meta.get("recomputed", {})
        meta = self.meta | {"settings": self.settings | changes, "recomputed": before}
        return dataclasses.replace(self, columns=columns, meta=meta)


def read_log(path: _files.PathLike) -> Log:
    """Read one of our logs or one from the field's scripts, also after a spreadsheet saved it."""
    path = Path(path)
    meta = read_settings(path)
    columns, cut_off = parsing.parse(path, meta["kind"] if meta else None)
    if meta and (strays := np.setdiff1d(columns["idx"], planned_indices(meta))).size:
        raise ValueError(
            f"{path} has a row for idx {strays[0]}, which {settings_path(path).name} does not "
            "plan. The two do not belong together; join shards with `smoothjax report --merge`."
        )
    return Log(str(path), columns, meta, cut_off)


def merge_logs(logs: Sequence[Log]) -> Log:
    """Join the shards of one run, after checking their settings, overlaps and gaps."""
    first = logs[0]
    for log in logs[1:]:
        if (log.meta is None) != (first.meta is None) or set(log.columns) != set(first.columns):
            raise ValueError(f"{first.name} and {log.name} are not the same kind of log.")
        if first.meta and log.meta:
            # Each shard may have a secret key of its own. Two chosen seeds are two runs.
            chosen = has_a_chosen_seed(first.meta) and has_a_chosen_seed(log.meta)
            seed = {} if chosen else {"seed": first.meta["seed"]}
            changed = differences(first.meta, log.meta | seed)
        else:
            changed = _files.differences(first.settings, log.settings)
        if log.norm != first.norm:
            changed.append("their norms differ")
        if changed:
            raise ValueError(f"{log.name} does not belong with {first.name}: {'; '.join(changed)}.")
    for a, b in itertools.combinations(logs, 2):
        if (both := np.intersect1d(a["idx"], b["idx"])).size:
            raise ValueError(
                f"{a.name} and {b.name} overlap in {both.size} inputs, first at idx {both[0]}."
            )
    columns = {name: np.concatenate([log[name] for log in logs]) for name in first.columns}
    order = np.argsort(columns["idx"])
    meta = first.meta and first.meta | {"shard": [0, 1]}
    if meta:
        scores = [(log.meta or {}).get("plain_score", (0, 0)) for log in logs]
        meta["plain_score"] = np.sum(scores, 0).tolist() if all(n for _, n in scores) else (0, 0)
        covered = np.concatenate([planned_indices(log.meta) for log in logs if log.meta])
        if (gap := np.setdiff1d(planned_indices(meta), covered)).size:
            raise ValueError(
                f"The shards leave a gap: {gap.size} planned inputs are missing from all of them, "
                f"first idx {gap[0]}. Pass every shard of the run."
            )
    return Log(
        f"{first.name} and {len(logs) - 1} more" if len(logs) > 1 else first.name,
        {name: column[order] for name, column in columns.items()},
        meta,
        any(log.cut_off for log in logs),
        first.converted,
    )
