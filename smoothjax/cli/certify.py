"""`smoothjax certify` and `smoothjax predict`."""

import dataclasses
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from smoothjax._reporting import say
from smoothjax.cli import options

if TYPE_CHECKING:
    from smoothjax.cli.opening import OpenedModel

Sigma = Annotated[float, Argument(metavar="SIGMA", help="Standard deviation of the input noise.")]
Outfile = Annotated[Path, Argument(metavar="OUTFILE", help="The log to write or resume.")]
WeightSigma = Annotated[
    str | None,
    Option(
        help="Weight noise: a standard deviation, a relative level such as 2%, or auto (the "
        "sharpness search, on training data). By default the checkpoint's."
    ),
]
Batch = Annotated[int | None, Option(min=1, help="Forward evaluations a step.")]
Votes = Annotated[int, Option("--N", "--n", help="Votes for each input.")]
Alpha = Annotated[float, Option(help="The failure probability for each input.")]
Shard = Annotated[
    str | None, Option(metavar="I/K", help="Do part I of K, counted from 0 or from 1.")
]
Sampler = Annotated[str, Option(help="auto, dense, shared or reference.")]
Precision = Annotated[str, Option(help="Of products on accelerators: highest, high or default.")]
CheckpointSeconds = Annotated[float, Option(min=0, help="Time between saves of partial counts.")]


def certify(
    dataset: options.Dataset,
    model: options.Model,
    sigma: Sigma,
    outfile: Outfile,
    weight_sigma: WeightSigma = None,
    batch: Batch = None,
    skip: options.Skip = 1,
    stop: options.Max = -1,
    split: options.SplitName = "test",
    n0: Annotated[int, Option("--N0", "--n0", help="Votes that select the class.")] = 100,
    n: Votes = 100_000,
    alpha: Alpha = 0.001,
    formula: Annotated[str, Option(help="gaussian (tight) or kl (the paper's).")] = "gaussian",
    runner_up: Annotated[
        bool, Option("--runner-up", help="Bound the runner-up class separately.")
    ] = False,
    radius: Annotated[
        float | None,
        Option("--radius", "--at", help="Decide only this radius, stopping early, within N votes."),
    ] = None,
    radii: Annotated[
        str | None, Option(help="Decide only these radii, such as 0.25,0.5, in the same way.")
    ] = None,
    seed: options.SecretSeed = None,
    shard: Shard = None,
    overwrite: options.Overwrite = False,
    sampler: Sampler = "auto",
    precision: Precision = "highest",
    checkpoint_seconds: CheckpointSeconds = 10,
    arch: options.Arch = None,
    normalization: options.Normalization = None,
    image_size: options.ImageSize = None,
    value_range: options.ValueRange = None,
    label: options.Label = None,
    standardize: options.Standardize = False,
    noise_kind: options.NoiseKind = None,
    gpu: options.Gpu = None,
    coordinator: options.Coordinator = None,
    num_processes: options.NumProcesses = 1,
    process_id: options.ProcessId = 0,
) -> None:
    """Certify a radius for each example. The same command again resumes the log.

    \b
    Examples:
      smoothjax certify mnist model 0.5 mnist.tsv
      smoothjax certify mnist model 0.5 table.tsv --radii 0.5,1,1.5
      smoothjax certify cifar10 checkpoint.pth.tar 0.25 out.tsv --skip 20 \\
        --normalization cifar10 --weight-sigma 2%
    """
    options.start_jax(gpu, coordinator, num_processes, process_id)
    source = (
        (model, arch, normalization),
        options.Reading(dataset, image_size, value_range, label, standardize),
    )
    job = _Job(*source, split, skip, stop, shard, outfile, weight_sigma, noise_kind, seed)
    how = {"batch_size": batch, "overwrite": overwrite, "checkpoint_seconds": checkpoint_seconds}
    settings: dict[str, Any] = {
        "sigma": sigma,
        "n0": n0,
        "n": n,
        "alpha": alpha,
        "formula": formula,
    }
    grid = None if radii is None else options.numbers("--radii", radii)
    settings |= options.given(runner_up=runner_up or None, radius=radius, radii=grid)
    job.run(settings | {"sampler": sampler, "precision": precision}, how)


def predict(
    dataset: options.Dataset,
    model: options.Model,
    sigma: Sigma,
    outfile: Outfile,
    weight_sigma: WeightSigma = None,
    batch: Batch = None,
    skip: options.Skip = 1,
    stop: options.Max = -1,
    split: options.SplitName = "test",
    n: Votes = 100_000,
    alpha: Alpha = 0.001,
    seed: options.SecretSeed = None,
    shard: Shard = None,
    overwrite: options.Overwrite = False,
    sampler: Sampler = "auto",
    precision: Precision = "highest",
    checkpoint_seconds: CheckpointSeconds = 10,
    arch: options.Arch = None,
    normalization: options.Normalization = None,
    image_size: options.ImageSize = None,
    value_range: options.ValueRange = None,
    label: options.Label = None,
    standardize: options.Standardize = False,
    noise_kind: options.NoiseKind = None,
    gpu: options.Gpu = None,
    coordinator: options.Coordinator = None,
    num_processes: options.NumProcesses = 1,
    process_id: options.ProcessId = 0,
) -> None:
    """Predict each example's class, or abstain. The same command again resumes the log.

    \b
    Example:
      smoothjax predict mnist model 0.5 predictions.tsv --N 1000
    """
    options.start_jax(gpu, coordinator, num_processes, process_id)
    source = (
        (model, arch, normalization),
        options.Reading(dataset, image_size, value_range, label, standardize),
    )
    job = _Job(*source, split, skip, stop, shard, outfile, weight_sigma, noise_kind, seed)
    how = {"batch_size": batch, "overwrite": overwrite, "checkpoint_seconds": checkpoint_seconds}
    settings = {"sigma": sigma, "n": n, "alpha": alpha, "sampler": sampler, "precision": precision}
    job.run(settings, how | {"predict": True})


@dataclasses.dataclass(frozen=True)
class _Job:
    """Which model votes on which examples, and into which log."""

    model: tuple[str, str | None, str | None]  # MODEL, --arch and --normalization
    reading: options.Reading
    split: str
    skip: int
    stop: int
    shard: str | None
    outfile: Path
    weight_sigma: str | None
    noise: str | None
    seed: int | None

    def run(self, settings: dict[str, Any], how: dict[str, Any]) -> None:
        """Print `settings`, and give them and `how` to `certify_dataset`."""
        parts = re.fullmatch(r"(\d+)/(\d+)", self.shard or "0/1")
        if not parts:
            raise ValueError(f"--shard takes I/K, such as 0/4; got {self.shard!r}.")
        import smoothjax as sj
        from smoothjax.certification import datasets
        from smoothjax.cli import opening
        from smoothjax.training import defaults

        if sj.devices.is_writer():
            with datasets.claim(self.outfile):  # Fail now, not after loading and searching.
                pass
        opened, dataset = opening.open_model(*self.model), self.reading.dataset
        settings = settings | {"noise": self.noise or opened.info.get("noise", "gaussian")}
        data = opened.data(self.reading, self.split)
        indices = options.selected(len(data), self.skip, self.stop)
        level, origin = self._weight_noise(opened, how["overwrite"])
        noise = level if isinstance(level, str | float) else "the prior's relative level"
        what = opened.examples_of(data, self.split)
        say(f"{len(indices):,} {what} of {dataset}, with {sj.devices.describe()}:")
        seed = "secret" if self.seed is None else self.seed
        more = {"seed": seed, "shard": self.shard, "weight_sigma": f"{noise} ({origin})"}
        say(options.settings_line(**settings, **more))
        info = {"dataset": defaults.dataset_name(dataset), "split": self.split}
        log = sj.certify_dataset(
            None if self.seed is None else defaults.key_for("certify", self.seed),
            opened.model,
            opened.params,
            data,
            self.outfile,
            weight_sigma=level,
            indices=indices,
            shard=(int(parts[1]), int(parts[2])),
            info=info | {"weight_sigma_origin": origin},
            progress=options.show_progress(),
            **settings | how,
        )
        if sj.devices.is_writer():
            print(f"\n{sj.results.report([log])}", end="")

    def _weight_noise(self, opened: "OpenedModel", overwrite: bool) -> tuple[Any, str]:
        """The level or tree, and where it came from."""
        from smoothjax.results.writing import LogWriter
        from smoothjax.training import defaults

        if self.weight_sigma is None and opened.weight_sigma is None:
            return 0.0, "the model records none"
        if self.weight_sigma is None:
            return opened.weight_sigma, "from the checkpoint"
        if self.weight_sigma != "auto":
            return self.weight_sigma, "given"
        stored = LogWriter.settings_to_resume(self.outfile, overwrite)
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
