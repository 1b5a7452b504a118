"""Reports on the logs that have no certified accuracy, a file for each kind.

Each has `summarize(log, request)`, which gives JSON values; `cells(summary)`, a table's row by its
headings; `explain(summary)`, the sentences under that table; and `plot(logs, inputs)`.
"""

from collections.abc import Sequence
from types import ModuleType

from smoothjax.results.forms import positions, unlabelled, values
from smoothjax.results.logs import Log


def of(logs: Sequence[Log]) -> ModuleType | None:
    """The form that these logs share, or None if they hold labelled classes."""
    by_task = {"values": values, "positions": positions}
    found = {by_task.get(log.task, None if log.has_labels else unlabelled): log for log in logs}
    if len(found) > 1:
        first, second, *_ = found.values()
        raise ValueError(
            f"{first.name} and {second.name} differ in their task, or only one has labels, so they "
            "cannot share a table. Report on them separately."
        )
    return next(iter(found))
