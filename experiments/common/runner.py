"""What every script in experiments/ shares: its flags, its steps and its output files."""

import argparse
import dataclasses
import json
import signal
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from smoothjax import _files, _reporting, devices
from smoothjax.backend import compiling
from smoothjax.results import plots, tables

SCALES = ("smoke", "small", "paper")
_SHORTENED = {"smoke": "A test of the script, and no result. ", "small": "A shortened run. "}
DATA_NAMES = {
    "mnist": "MNIST",
    "fashion_mnist": "Fashion-MNIST",
    "cifar10": "CIFAR-10",
    "imagenet": "ImageNet",
    "imagenet_sample": "A sample of ImageNet",
}
Steps = Mapping[str, Callable[[], object]]


def title_of(dataset: str) -> str:
    """A data set's name as a reader knows it."""
    return DATA_NAMES.get(name := Path(dataset).name, name)


@dataclasses.dataclass(frozen=True)
class Experiment:
    """One run of a script. Work goes to `out/<scale>/`, where other scripts can reuse it."""

    name: str
    options: argparse.Namespace

    @property
    def scale(self) -> str:
        return self.options.scale

    @property
    def progress(self) -> bool:
        return sys.stderr.isatty() and devices.is_writer()

    def part(self, name: str) -> "Experiment":
        """The same run, for a further table or figure with a name of its own."""
        return Experiment(f"{self.name}_{name}", self.options)

    def folder(self, dataset: str) -> Path:
        """Where the models and logs for this data set go."""
        return self.options.out / self.scale / Path(dataset.replace(":", "-")).name

    def remember(self, path: Path, compute: Callable[[], Any]) -> Any:
        """The JSON value in `path`, which is computed first if it is not there."""
        if not devices.agree(not path.exists()):
            return json.loads(path.read_text())
        value = compute()
        if devices.is_writer():
            _files.require_writable(path.parent)
            _files.write_json(path, value)
        return value

    def in_parallel(self, steps: Steps) -> None:
        """Run steps that are each too small to fill a CPU, one a core."""
        # Threads cannot be interrupted, so Ctrl-C ends the process. Checkpoints survive that.
        threaded = devices.on_cpu() and devices.count() == 1
        previous = signal.signal(signal.SIGINT, signal.SIG_DFL)
        pool = ThreadPoolExecutor(min(4, devices.cpu_cores()))
        try:
            done = (pool.map if threaded else map)(lambda step: step(), steps.values())
            for name, _ in zip(steps, done, strict=True):
                print(f"  {name}", flush=True)
        finally:
            pool.shutdown(cancel_futures=True)
            signal.signal(signal.SIGINT, previous)

    def publish(
        self, figure: Figure | None, caption: str, numbers: Any, table: Sequence[Sequence[object]]
    ) -> None:
        """Write the figure as PNG and PDF with its caption on it, and the numbers beside it."""
        if not devices.is_writer():
            return
        stem = self.options.out / f"{self.name}_{self.scale}"
        stamp = _SHORTENED.get(self.scale, "") + caption
        if figure is not None:
            stamp = " ".join(filter(None, [figure.get_supxlabel(), stamp]))
            figure.supxlabel(stamp, fontsize=8, color="0.3", parse_math=False, wrap=True)
            for suffix in (".png", ".pdf"):
                plots.save(figure, f"{stem}{suffix}")
        about = {"scale": self.scale, "caption": caption, "hardware": devices.describe()}
        _files.write_json(Path(f"{stem}.json"), about | {"results": numbers})
        _files.write_text(Path(f"{stem}.csv"), tables.render(table, "csv"))
        print(f"\n{tables.render(table, notes=[stamp])}Wrote {stem}.*")


def main(
    name: str,
    description: str | None,
    default_scale: str,
    plan: Callable[[Experiment], Steps],
    add_options: Callable[[argparse.ArgumentParser], None] = lambda parser: None,
    scales: Sequence[str] = SCALES,
) -> None:
    """Parse the command line, then run or list the steps that `plan` gives.

    A step does nothing if it is finished, and first does any earlier step that it needs.
    """
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--scale",
        choices=scales,
        default=default_scale,
        help="default: %(default)s",
    )
    parser.add_argument("--out", type=Path, default=Path("runs"), help="default: %(default)s")
    parser.add_argument("--data", help="another data set, file or folder to run on")
    parser.add_argument("--list-steps", action="store_true", help="list the steps and exit")
    parser.add_argument("--step", help="run only this step, by name or number")
    parser.add_argument("--coordinator", metavar="HOST:PORT", help="for several hosts: the first")
    parser.add_argument("--num-processes", type=int, default=1)
    parser.add_argument("--process-id", type=int, default=0)
    add_options(parser)
    options = parser.parse_args()
    print(f"{name}: scale {options.scale}", flush=True)
    with _reporting.plain_errors():
        if options.coordinator:
            devices.initialize(options.coordinator, options.num_processes, options.process_id)
        steps = dict(plan(Experiment(name, options)))
        if options.list_steps:
            print("\n".join(f"{number}\t{step}" for number, step in enumerate(steps)))
            return
        if options.step is not None:
            by_number = {str(number): step for number, step in enumerate(steps)}
            chosen = by_number.get(options.step, options.step)
            if chosen not in steps:
                raise ValueError(f"There is no step {chosen!r}. See --list-steps.")
            steps = {chosen: steps[chosen]}
        _files.require_writable(options.out)
        compiling.use_disk_cache()
        for step, run in steps.items():
            began = time.monotonic()
            print(f"{step} ...", flush=True)
            run()
            print(f"{step}: {time.monotonic() - began:.0f} s", flush=True)
