"""From counts of votes to decisions."""

import numpy as np

from smoothjax.statistics import confidence

ABSTAIN = -1
MAX_VOTES = 2_000_000_000  # Draws are numbered, and counted, in int32.


def split_counts(counts: np.ndarray, selected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The selected class's count, and the largest count of any other class."""
    chosen = np.arange(counts.shape[-1]) == selected[..., None]
    return np.where(chosen, counts, 0).sum(-1), np.where(chosen, 0, counts).max(-1)


def added(total: np.ndarray, rows: np.ndarray | slice, more: np.ndarray) -> np.ndarray:
    """`total` with `more` counts on these rows. A black box may show a new class at any vote."""
    if (new := more.shape[-1] - total.shape[-1]) > 0:
        total = np.concatenate([total, np.zeros((*total.shape[:-1], new), total.dtype)], -1)
    total[rows, ..., : more.shape[-1]] += more
    return total


def least_winning_counts(n: int, alpha: float) -> np.ndarray:
    """For each count of the runner-up, up to n / 2, the least count that `majority` accepts."""
    second = np.arange(n // 2 + 1)
    losing, winning = second, np.full_like(second, n + 1)
    while (winning - losing > 1).any():
        middle = (losing + winning) // 2
        wins = confidence.is_majority(middle, second, alpha)
        losing, winning = np.where(wins, losing, middle), np.where(wins, middle, winning)
    return winning


def majority(counts: np.ndarray, alpha: float) -> np.ndarray:
    """The class with the most votes where its lead is significant, else ABSTAIN."""
    top = counts.argmax(-1)
    return np.where(confidence.is_majority(*split_counts(counts, top), alpha), top, ABSTAIN)
