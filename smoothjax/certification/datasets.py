"""Running a procedure on a whole data set, a block at a time, into a log that can be resumed."""

import contextlib
import dataclasses
import datetime
import json
import math
import time
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from smoothjax import _checks, _files, _logits, _schemas, _signals, _trees, devices, inputs
from smoothjax._progress import progress_bar
from smoothjax._types import Key
from smoothjax.adapters import Classifier
from smoothjax.adapters.in_jax import on_host
from smoothjax.certification import fingerprints
from smoothjax.certification.journal import Journal
from smoothjax.data import Split
from smoothjax.noise import name_of
from smoothjax.procedures import Procedure
from smoothjax.results import logs, metrics
from smoothjax.results.writing import LogWriter
from smoothjax.sampling.sources import Poll, Votes
from smoothjax.sampling.streams import EVERYONE, Streams, group_size, secret_key
from smoothjax.sampling.voter import Voter

_SAMPLE = 16  # inputs, on which the model is probed
_BLOCK_NUMBERS = 2**22  # in the tallies of one block, and in its inputs if it has over 256


class Plan(NamedTuple):
    """Which examples a log is to hold.

    Attributes:
        ids: The examples of the whole run, in the order that forms the groups which share draws.
        positions: The places in `ids` that belong to this shard.
    """

    split: Split
    ids: np.ndarray
    positions: range

    @classmethod
    def of(cls, split: Split, indices: Any, shard: tuple[int, int]) -> "Plan":
        """See `certify_dataset` for the arguments."""
        ids = np.arange(len(split)) if indices is None else np.asarray(indices)
        if ids.ndim != 1 or not ids.size or ids.dtype.kind not in "iu":
            raise ValueError(f"indices must be a non-empty list of integers, got {indices!r}.")
        if ids.min() < 0 or ids.max() >= len(split) or len(np.unique(ids)) < len(ids):
            raise ValueError(f"indices must be distinct and lie in 0..{len(split) - 1}.")
        shards = _checks.whole("The number of shards", shard[1], maximum=len(ids))
        first = _checks.whole("The shard's number", shard[0], 0, shards) % shards
        return cls(split, ids.astype(np.int64), range(first, len(ids), shards))

    @property
    def sample(self) -> np.ndarray:
        """A few of the examples, the same for every shard."""
        count = min(_SAMPLE, len(self.ids))
        return self.ids[np.arange(count) * len(self.ids) // count]


class Output(NamedTuple):
    """Where a log goes, and how. See `certify_dataset` for the fields."""

    path: Path
    overwrite: bool
    checkpoint_seconds: float
    info: dict[str, Any]
    progress: bool


def claim(path: Path) -> contextlib.AbstractContextManager[None]:
    """Lock a log for writing, or say why it cannot be written."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Name a file for the log.")
    return _files.sole_writer(path.with_name(f".{path.name}.lock"), path)


def write_log(
    procedure: Procedure,
    key: Key | None,
    voter: Voter,
    plan: Plan,
    known: dict[str, Any],
    output: Output,
    plain: Classifier,
) -> logs.Log:
    """Begin the log or go on with it.

    `known` has the settings file's entries about G, and `plain` is the model without any noise or
    denoiser.
    """
    with claim(output.path) if devices.is_writer() else contextlib.nullcontext():
        stored = LogWriter.settings_to_resume(output.path, output.overwrite)
        key = _own_key(stored) if key is None else inputs.as_key(key)
        group = group_size(procedure.n)
        if stored:
            group = stored.get("group_size") or EVERYONE  # In early logs, all inputs share draws.
            if voter.options.sampler == "auto":  # A faster one may apply by now.
                voter = voter.preferring(stored["sampler"])
            if type(begun := logs.procedure_of(stored)) is type(procedure):
                procedure = procedure.continuing(begun)  # type: ignore[arg-type]
        sample = inputs.as_inputs(plan.split.inputs(plan.sample))
        meta = _describe(procedure, key, group, voter, plan, known) | fingerprints.describe(
            key, voter, sample
        )
        _files.check_extra("info", output.info, meta, _schemas.LogSettings)
        obstacle = stored and fingerprints.obstacle(stored, voter)
        meta = json.loads(_files.to_json(meta | output.info))
        writer, saved = _open(output, meta, obstacle or None)
        sharing = -(-group // plan.positions.step)
        streams, sigma = Streams.of(key, group), meta["settings"]["sigma"]
        poll = Poll(procedure, voter, streams, sigma, len(plan.positions), sharing)
        _fill(writer, saved, poll, plan, output)
        devices.agree(0)
        log = logs.read_log(output.path)
        # Earlier releases wrote no date, and their logs are left as they are.
        if log.has_labels and "begun_on" in writer.meta and "plain_score" not in writer.meta:
            found = _plain_score(procedure, plain, plan)
            if metrics.likely_cause(log):
                found |= _diagnose(log, voter, sample, plan.split.labels[plan.sample])
            log = dataclasses.replace(log, meta=(log.meta or {}) | found)
            if devices.is_writer():
                _files.write_json(logs.settings_path(output.path), writer.meta | found)
            if cause := metrics.likely_cause(log):
                _checks.warn(cause)
    return log


def _describe(
    procedure: Procedure, key: Key, group: int, voter: Voter, plan: Plan, known: dict[str, Any]
) -> dict[str, Any]:
    """The settings file, apart from the model's fingerprint."""
    noise, sigma = voter.noise, np.asarray(voter.operands.sigma)
    settings = {"sigma": known["settings"]["sigma"], **procedure.settings(), **known["settings"]}
    return known | {
        "format_version": logs.format_version(name_of(noise)),
        "kind": procedure.kind,
        "settings": settings | fingerprints.describe_noise(noise, settings["sigma"]),
        "seed": jax.random.key_data(key).tolist(),
        "group_size": group,
        "indices": logs.pack_indices(plan.ids),
        "shard": [plan.positions.start, plan.positions.step],
        "data_sha256": plan.split.digest(plan.ids, lambda x: inputs.check_values(x, sigma, noise)),
        "noise": name_of(noise),
        "norm": noise.norm,
        "input_size": math.prod(plan.split.input_shape),
        "output_shape": voter.output_shape,
        "has_names": plan.split.names is not None or not plan.split.has_labels,
        "begun_on": datetime.date.today().isoformat(),
    }


def _own_key(stored: dict[str, Any] | None) -> Key:
    """The key that a log was begun with, or a secret one for a new log."""
    if stored is None:
        return secret_key()
    kind = stored["generator"].partition(",")[0]
    return jax.random.wrap_key_data(jax.numpy.array(stored["seed"], np.uint32), impl=kind)


def _open(
    output: Output, meta: dict[str, Any], obstacle: str | None
) -> tuple[LogWriter, dict[str, Any] | None]:
    """The writer, ready to append, and the saved votes of its next block."""
    writer = LogWriter(output.path, meta, output.overwrite, obstacle)
    saved, shared = (
        writer.load_partial(),
        f"what they see in {output.path.name}, which they must share",
    )
    devices.require_same(
        lambda: (
            {name: meta[name] for name in (*logs.IDENTITY, "shard")}
            | {shared: (writer.done, _trees.digest(saved))}
        )
    )
    if devices.is_writer():
        writer.begin()
    return writer, saved


def _block_size(poll: Poll, input_size: int) -> int:
    """How many inputs are certified, and then written, together."""
    voter, n = poll.voter, poll.procedure.n
    size = voter.layout(poll.usual, n).inputs
    if poll.procedure.stops_early:  # Inputs drop out, and a large block keeps the batches full.
        size = max(size, 256, min(poll.sharing, _BLOCK_NUMBERS // input_size))
    tally = math.prod(voter.tally.zeros(0, n, voter.output_shape).shape[1:])
    most = poll.procedure.most_inputs(voter.output_shape)
    size = min(size, most, max(1, _BLOCK_NUMBERS // tally))
    return size if size < poll.sharing else size - size % poll.sharing


def _fill(
    writer: LogWriter, saved: dict[str, Any] | None, poll: Poll, plan: Plan, output: Output
) -> None:
    """Write the planned rows that are still missing."""
    size = _block_size(poll, math.prod(plan.split.input_shape))
    planned, done = plan.positions, writer.done
    last_saved = time.monotonic()
    has_labels, names = plan.split.has_labels, plan.split.names
    if poll.procedure.stops_early or size < poll.layout(size, poll.procedure.n).inputs:
        poll = poll._replace(usual=size)

    def save() -> None:
        nonlocal last_saved
        if devices.is_writer():
            writer.save_partial(journal.state())
        last_saved = time.monotonic()

    def tick(progress: float) -> None:
        advance(progress)
        if signal := int(devices.agree(received())):
            raise _signals.Interrupted.after_saving(signal, output.overwrite)
        if time.monotonic() - last_saved >= output.checkpoint_seconds:
            save()

    bar = progress_bar(poll.procedure.kind, len(planned), output.progress, done)
    with _signals.deferred() as received, bar as advance:
        while done < len(planned):
            positions = np.array(planned[done : done + (saved["inputs"] if saved else size)])
            ids, last_saved = plan.ids[positions], time.monotonic()
            votes = Votes(poll, inputs.as_inputs(plan.split.inputs(ids)), tick, positions, ids)
            labels = plan.split.labels[ids] if has_labels else None
            journal = Journal(votes, labels, saved)
            try:
                findings = poll.procedure.run(journal)
            except (Exception, _signals.Interrupted):  # The journal is whole between chunks.
                save()
                raise
            advance(votes.close())
            if devices.is_writer():
                which = {"idx": ids, "name": ids if names is None else names[ids]}
                writer.append(poll.procedure.rows(findings, labels) | which, journal.seconds)
            done, saved = done + len(ids), None


def _plain_score(procedure: Procedure, model: Classifier, plan: Plan) -> dict[str, Any]:
    """The settings file's entry on the model without noise: its scores' sum and their number."""
    box, ids, total, count = on_host(model), plan.ids[plan.positions], 0.0, 0
    size = box.batch_size(plan.split.input_shape)
    for part in np.split(ids, range(size, len(ids), size)):
        outputs = box(np.array(inputs.as_inputs(plan.split.inputs(part))))
        scores = procedure.scores(outputs, plan.split.labels[part])
        total, count = total + float(scores.sum()), count + scores.size
    return {"plain_score": [total, count] if math.isfinite(total) else [0, 0]}


def _diagnose(log: logs.Log, voter: Voter, x: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    """The entry on how a few inputs fare with less noise, which tells causes of failure apart."""

    def accuracy(x: Any) -> float:
        return float(np.mean(_logits.classes_of(voter.evaluate(np.asarray(x))) == labels))

    without = {"any_noise": accuracy(x)}
    has_weight_noise = any(scale is not None for scale in voter.operands.scales)
    if has_weight_noise and metrics.least_radius(log) == 0:
        noise = voter.noise.draw(jax.random.key(0), x.shape, x.dtype)
        without["weight_noise"] = accuracy(x + voter.operands.sigma * noise)
    return {"accuracy_without": without}
