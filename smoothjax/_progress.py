"""A progress bar on stderr."""

import contextlib
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def progress_bar(
    label: str, total: float, enabled: bool, done: float = 0
) -> Iterator[Callable[[float], None]]:
    """Yield a function that advances the bar, or does nothing when it is not enabled."""
    if not enabled:
        yield lambda amount: None
        return
    from rich import console, progress

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("left"),
        progress.TimeRemainingColumn(),
        console=console.Console(stderr=True),
        redirect_stdout=False,
        refresh_per_second=2,
        speed_estimate_period=300,
    ) as bar:
        task = bar.add_task(label, total=total, completed=int(done))
        yield lambda amount: bar.advance(task, amount)
