"""Logs, metrics and tables. Plots are in `smoothjax.results.plots`, which loads Matplotlib."""

from smoothjax.results.logs import Log, merge_logs, read_log
from smoothjax.results.metrics import average_radius, certified_accuracy, envelope
from smoothjax.results.paired import compare
from smoothjax.results.reports import report, summarize

__all__ = [
    "Log",
    "average_radius",
    "certified_accuracy",
    "compare",
    "envelope",
    "merge_logs",
    "read_log",
    "report",
    "summarize",
]
