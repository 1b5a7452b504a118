"""`smoothjax certify` and `smoothjax predict`."""

import dataclasses
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from smoothjax._reporting import say
from smoothjax.cli import options

if TYPE_CHECKING:
    from smoothjax.cli.opening import OpenedModel
    from smoothjax.data import Split
    from smoothjax.procedures import Procedure
    from smoothjax.results import Log

_LISTED = 20  # Up to this many inputs without labels, each answer is printed too.
_DENOISED_VOTES = 1000  # Each vote is slow there, and one close case would take all 100,000.


@dataclasses.dataclass(frozen=True)
class _Job:
    """Which model votes on which examples, and into which log."""

    reading: options.Reading
    source: options.Opening
    sigma: options.Sigma
    outfile: Annotated[Path, Argument(metavar="OUTFILE", help="The log to write or resume.")]
    selection: options.Selection
    hardware: options.Hardware
    weight_sigma: Annotated[
        str | None,
        Option(
            help="Weight noise: a standard deviation, a relative level such as 2%, or auto (the "
            "sharpness search, on training data). By default the checkpoint's."
        ),
    ] = None
    noise_kind: options.NoiseKind = None
    denoiser: options.Denoiser = None
    n: Annotated[
        int | None,
        Option(
            "--N",
            "--n",
            help="Votes for each input. By default 100,000, or for values 10,000 and for "
            "positions 300. Behind a denoiser, radii up to sigma take at most 1,000.",
        ),
    ] = None
    alpha: options.Alpha = 0.001
    seed: options.SecretSeed = None
    shard: Annotated[
        str | None, Option(metavar="I/K", help="Do part I of K, counted from 0 or from 1.")
    ] = None
    overwrite: options.Overwrite = False
    batch: Annotated[int | None, Option(min=1, help="Forward evaluations a step.")] = None
    sampler: options.Sampler = "auto"
    precision: Annotated[
        str, Option(help="Of products on accelerators: highest, high or default.")
    ] = "highest"
    checkpoint_seconds: Annotated[
        float, Option(min=0, help="Time between saves of partial counts.")
    ] = 10

    def run(self, choose: Callable[[str, bool], "Procedure"]) -> None:
        """Print the settings, and run the procedure that `choose(task, is_denoised)` gives."""
        parts = re.fullmatch(r"(\d+)/(\d+)", self.shard or "0/1")
        if not parts:
            raise ValueError(f"--shard takes I/K, such as 0/4; got {self.shard!r}.")
        self.hardware.start()
        import smoothjax as sj
        from smoothjax.certification import datasets
        from smoothjax.training import defaults

        if sj.devices.is_writer():
            with datasets.claim(self.outfile):  # Fail now, not after loading and searching.
                pass
        opened = self.source.open()
        dataset, split = self.reading.dataset, self.selection.split
        data = opened.data(self.reading, split)
        task = self.reading.task or opened.info.get("label_task") or data.task
        denoiser = opened.denoiser(self.denoiser)
        procedure = choose(task, denoiser is not None)
        indices = self.selection.indices(len(data))
        level, origin = self._weight_noise(opened)
        smoothing: dict[str, Any] = {"sampler": self.sampler, "precision": self.precision}
        smoothing["noise"] = opened.noise_kind(self.noise_kind)
        smoothing["denoiser"] = denoiser

        what = opened.examples_of(data, split)
        say(f"{len(indices):,} {what} of {dataset}, with {sj.devices.describe()}:")
        noise = level if isinstance(level, str | float) else "the prior's relative level"
        seed = "secret" if self.seed is None else self.seed
        more = {"seed": seed, "shard": self.shard, "weight_sigma": f"{noise} ({origin})"}
        asked = procedure.settings() | {"schedule": None}
        say(options.settings_line(sigma=self.sigma, **asked, **smoothing, **more))
        g = sj.Smoothed(
            opened.model, opened.params, self.sigma, level, batch_size=self.batch, **smoothing
        )
        log = g.run_dataset(
            procedure,
            None if self.seed is None else defaults.key_for("certify", self.seed),
            data,
            self.outfile,
            indices=indices,
            shard=(int(parts[1]), int(parts[2])),
            info={
                "model": self.source.short_name,
                "dataset": defaults.dataset_name(dataset),
                "split": split,
                "read_as": self._read_as(opened, data),
                "weight_sigma_origin": origin,
            },
            progress=options.show_progress(),
            overwrite=self.overwrite,
            checkpoint_seconds=self.checkpoint_seconds,
        )
        if sj.devices.is_writer():
            print(f"\n{sj.results.report([log])}", end="")
            if not log.has_labels and log.task == "classes" and len(log) <= _LISTED:
                print(f"\n{_answers(log)}", end="")

    def _read_as(self, opened: "OpenedModel", data: "Split") -> dict[str, Any]:
        """How the inputs were read, in the form of a model's `info`, so that a report can too."""
        own, reading = opened.info, self.reading
        found = {name: own.get(name) for name in ("image_size", "value_range", "ignored_label")}
        found |= options.given(image_size=reading.image_size, value_range=reading.limits)
        return found | options.given(ignored_label=reading.ignore, input_shape=data.input_shape)

    def _weight_noise(self, opened: "OpenedModel") -> tuple[Any, str]:
        """The level or tree, and where it came from."""
        from smoothjax.results.writing import LogWriter
        from smoothjax.training import defaults

        if self.weight_sigma is None and opened.weight_sigma is None:
            return 0.0, "the model records none"
        if self.weight_sigma is None:
            return opened.weight_sigma, "from the checkpoint"
        if self.weight_sigma != "auto":
            return self.weight_sigma, "given"
        stored = LogWriter.settings_to_resume(self.outfile, self.overwrite)
        if stored and stored.get("weight_sigma_origin") == "auto":
            return stored["settings"]["weight_sigma"], "auto"
        print("Searching for the weight noise on training data.", flush=True)
        training, dataset = opened.data(self.reading, "train"), self.reading.dataset
        if training.undivided:  # The search must not see the data that is then certified.
            raise ValueError(
                f"--weight-sigma auto searches on training data only, and {dataset} has no "
                "separate training split. Add x_train and y_train or a train/ folder, "
                "or give a level."
            )
        model = opened.model, opened.params
        # The search needs no secret, and every shard must find the same level.
        return defaults.tolerated_sigma(self.seed or 0, *model, dataset, training), "auto"


def _answers(log: "Log") -> str:
    """A table of each input's answer."""
    from smoothjax.results import layout, tables

    rows = []
    for row, number in enumerate(log["predict"].tolist()):
        rows.append({"input": log.name_of(row), "answer": log.class_name(number) or "(abstained)"})
        if log.has_radius:
            rows[-1]["radius"] = f"{math.floor(1e4 * log['radius'][row]) / 1e4:g}"
    return tables.render(layout.by_heading(rows))


def certify(
    job: _Job,
    n0: Annotated[
        int | None,
        Option(
            "--N0", "--n0", help="Votes that select the class. By default 100; 10 for positions."
        ),
    ] = None,
    formula: Annotated[str, Option(help="gaussian (tight) or kl (the paper's).")] = "gaussian",
    runner_up: Annotated[
        bool, Option("--runner-up", help="Bound the runner-up class separately.")
    ] = False,
    radius: Annotated[
        float | None,
        Option(
            "--radius",
            "--at",
            help="Decide only this radius, stopping early, within N votes. Values and positions "
            "need one.",
        ),
    ] = None,
    radii: Annotated[
        str | None, Option(help="Decide only these radii, such as 0.25,0.5, in the same way.")
    ] = None,
    top_k: Annotated[
        int | None,
        Option(metavar="K", help="Certify that the label stays among the K likeliest classes."),
    ] = None,
) -> None:
    """Certify a radius for each example. The same command again resumes the log.

    \b
    Examples:
      smoothjax certify mnist model 0.5 mnist.tsv
      smoothjax certify photos/ hf:google/vit-base-patch16-224 0.5 out.tsv \\
        --denoiser pretrained:photos --radii 0.25,0.5
      smoothjax certify cifar10 model 0.5 top3.tsv --top-k 3
      smoothjax certify prices.csv model 0.5 prices.tsv --task values --radius 0.25
    """
    grid = None if radii is None else options.numbers("--radii", radii)

    def choose(task: str, is_denoised: bool) -> "Procedure":
        from smoothjax import procedures
        from smoothjax.certification.functions import procedure_for

        votes = options.given(n=job.n, alpha=job.alpha)
        selection = options.given(n0=n0)
        if task == "classes" and top_k is None:
            rule: dict[str, Any] = {"formula": formula, "runner_up": runner_up}
            asked = grid if radius is None else [radius]
            if is_denoised and asked and max(asked) <= job.sigma:
                votes.setdefault("n", _DENOISED_VOTES)
            return procedure_for(**selection, **votes, **rule, radius=radius, radii=grid)
        if formula != "gaussian" or runner_up or grid:
            raise ValueError(
                "--formula, --runner-up and --radii are for the top class. Values and positions "
                "take one --radius, and --top-k finds the largest radius by itself."
            )
        if task != "positions":
            options.ignored("no class is selected", n0=n0)
        if top_k is not None:
            if task != "classes" or radius is not None:
                raise ValueError("--top-k finds a radius for a class. Omit --radius and --task.")
            return procedures.CertifyTopK(top_k, **votes)
        if radius is None:
            raise ValueError(
                f"Certifying {task} needs a radius, such as --radius {job.sigma / 2:g}."
            )
        if task == "values":
            return procedures.CertifyValues(radius, **votes)
        return procedures.CertifyPositions(radius, **selection, **votes)

    job.run(choose)


def predict(job: _Job) -> None:
    """Predict each input's class, or abstain. The same command again resumes the log.

    \b
    Examples:
      smoothjax predict mnist model 0.5 predictions.tsv --N 1000
      smoothjax predict photo.jpg model 0.5 answer.tsv --N 1000
    """

    def choose(task: str, is_denoised: bool) -> "Procedure":
        from smoothjax import procedures

        if task != "classes":
            raise ValueError(f"predict gives one class. For {task}, use certify with --radius 0.")
        return procedures.Predict(**options.given(n=job.n, alpha=job.alpha))

    job.run(choose)
