"""Watching a run: validation, the best epoch, and telling a tracker."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from smoothjax import _checks, _files, devices
from smoothjax._types import Key, Variables
from smoothjax.data import Split, overlap
from smoothjax.data.splits import as_split
from smoothjax.training import estimates
from smoothjax.training.step import Stepper

Record = dict[str, float]
Callback = Callable[[int, Record], Any]
VOTES, MOST_EXAMPLES = 32, 2000


def held_out(size: int, share: float) -> tuple[np.ndarray, np.ndarray]:
    """The examples to train on and those to validate on. They are the same for every seed."""
    count = round(_checks.probability("validation", share) * size)
    if not 0 < count < size:
        raise ValueError(f"{size} examples are too few to hold out {share:g} of them.")
    order = np.random.RandomState(0).permutation(size)  # NumPy freezes this generator's stream.
    return np.sort(order[count:]), np.sort(order[:count])


class Validation(NamedTuple):
    """Examples that training looks at and does not learn from. See `train` for the fields."""

    split: Split
    share: float | None
    every: int
    keep_best: bool

    @classmethod
    def of(
        cls, split: Split, given: Any, every: int, keep_best: bool
    ) -> tuple[Split, "Validation | None"]:
        """The examples that are left to train on, and the validation if there is any."""
        every = _checks.whole("validate_every", every)
        if given is None:
            if keep_best:
                raise ValueError("Keeping the best epoch needs validation data, or a share of it.")
            return split, None
        if isinstance(given, int | float | np.floating):
            training, held = held_out(len(split), share := float(given))
            return split.subset(training), cls(split.subset(held), share, every, keep_best)
        own = as_split(given)
        if (own.input_shape, own.task) != (split.input_shape, split.task):
            raise ValueError(
                f"The validation data has {own.task} for inputs of shape {own.input_shape}, and "
                f"the training data {split.task} for {split.input_shape}."
            )
        return split, cls(own, None, every, keep_best)

    def describe(self) -> dict[str, Any]:
        """What must stay the same for a run to go on."""
        data = overlap.digest(self.split)
        return {"data": data, "share": self.share, "every": self.every, "keep_best": self.keep_best}

    def scores(self, key: Key, stepper: Stepper, variables: Variables) -> Record:
        """G's results by a few votes. They are estimates, and certify nothing."""
        g, rows = estimates.smoothed(stepper, variables), self.split.evenly_spaced(MOST_EXAMPLES)
        found, done = [], 0
        for tally in estimates.tallies(key, g, self.split, rows, VOTES):
            y = self.split.labels[rows[done : done + len(tally)]]
            done += len(tally)
            if self.split.task == "values":
                found.append(np.abs(np.median(tally, 1).reshape(y.shape) - y).reshape(-1, 1))
                continue
            own = np.take_along_axis(tally, np.maximum(y, 0)[..., None], -1)[..., 0]
            reaches_sigma = 1 - own / VOTES < g.noise.dissent_limit(1.0, 1.0)
            found.append(np.stack([tally.argmax(-1) == y, reaches_sigma], -1)[y >= 0])
        names = ["val_error"] if self.split.task == "values" else ["val_accuracy", "val_certified"]
        return dict(zip(names, np.concatenate(found).mean(0).tolist(), strict=True))


def best_epoch(history: list[Record]) -> int:
    """The validated epoch with the best score, counted from 1. A tie goes to the later one."""
    ranked = [
        (record.get("val_certified", 0) - record.get("val_error", 0), record.get("val_accuracy"), i)
        for i, record in enumerate(history, 1)
        if "val_certified" in record or "val_error" in record
    ]
    return max(ranked)[-1]


def tensorboard(folder: _files.PathLike) -> Callback:
    """A callback for `train` that writes each epoch's numbers for TensorBoard."""
    try:
        import tensorboardX
    except ImportError:
        raise ValueError(
            'Writing for TensorBoard needs an extra: pip install "smoothjax[tensorboard]".'
        ) from None

    def write(epoch: int, record: Record) -> None:
        if devices.is_writer():
            # After a resume, whatever came after the last checkpoint is purged.
            options = {"purge_step": epoch, "filename_suffix": f".{epoch:06d}"}
            with tensorboardX.SummaryWriter(str(folder), **options) as writer:
                for name, value in record.items():
                    writer.add_scalar(name, value, epoch)

    return write
